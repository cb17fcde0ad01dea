//! Reading what a writer in another process has made durable.

use std::io::ErrorKind::{InvalidInput, ReadOnlyFilesystem};

use cairnlog_base::{Damage, IoContext, Result};
use cairnlog_disk::Open;

use super::judge::Evidence;
use super::listing::{Listing, read_watermark};
use super::load::last_seq;
use super::scan::{Frame, Scanner, Stop};
use crate::file::{SegmentFile, missing};
use crate::format::name::Name;
use crate::format::watermark::Watermark;
use crate::format::{Flaw, Seq};
use crate::segment::{Maker, Segment};
use crate::shared::Shared;

/// Hands `take` the frames from `from` on that a power cut cannot take back. Those before
/// `vouched` are known to be so. `file` reads past the page cache.
pub(super) fn read_durable_frames(
    file: &SegmentFile,
    from: u32,
    vouched: u32,
    mut take: impl FnMut(&Frame<'_>) -> Result<(), Flaw>,
) -> Result<Stop> {
    let mut scanner = Scanner::new(file);
    let known = scanner.scan(from, vouched, &mut take)?;
    if known.obstacle.is_some() {
        return Ok(known);
    }
    let written = scanner.scan(known.end, u32::MAX, |_| Ok(()))?;
    if written.end == known.end {
        return Ok(written);
    }
    match file.file.sync_data() {
        // Nothing can be unsynced on a read-only file system.
        Err(error) if matches!(error.kind(), ReadOnlyFilesystem | InvalidInput) => {}
        synced => synced.at("sync", &file.path)?,
    }
    let synced = Scanner::new(file).scan(known.end, written.end, take)?;
    Ok(Stop { obstacle: synced.obstacle.or(written.obstacle), ..synced })
}

impl Shared {
    /// Brings a read-only journal up to date. Calls may overlap: each skips what another has done.
    pub(crate) fn catch_up(&self) -> Result<()> {
        self.core().check_open()?;
        let watermark = read_watermark(&self.disk, &self.dir)?;
        let watermark = watermark.ok_or_else(|| missing(&Name::Watermark.within(&self.dir)))?;
        // The bounds keep a writer that is faster than this from holding it for ever.
        if self.catch_up_through(watermark.place.segment.next(), &watermark)? {
            // The watermark lags far while the writer is short of descriptors.
            let last = last_seq(&watermark, &Listing::read(&self.disk, &self.dir)?);
            self.catch_up_through(last, &watermark)?;
        }
        let mut core = self.core();
        let wanted = core.watches.lowest().unwrap_or(u64::MAX).min(core.log.state.first);
        let dropped = core.log.trim(wanted);
        drop(core);
        drop(dropped);
        self.visible.notify(usize::MAX);
        self.repin()
    }

    /// Reads on to the end of the segment `last`. Returns whether there are later ones.
    fn catch_up_through(&self, last: Seq, watermark: &Watermark) -> Result<bool> {
        while let Some(seq) = self.catch_up_segment(watermark)? {
            if seq > last {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads on in the active segment. Returns the number of its successor, if it has one.
    fn catch_up_segment(&self, watermark: &Watermark) -> Result<Option<Seq>> {
        let header = *self.core().log.active.header();
        let open = |seq| {
            SegmentFile::open(&self.disk, &self.dir, header.journal, seq, Open::READ.direct(true))
        };
        let gone = |seq| missing(&Name::Segment(seq).within(&self.dir));
        // In this order, since a segment can be replaced only until it has a successor.
        let successor = open(header.seq.next())?;
        if successor.is_none() && watermark.place.segment > header.seq {
            return Err(gone(header.seq.next()).into());
        }
        let file = open(header.seq)?.ok_or_else(|| gone(header.seq))?;
        if file.header.salt != header.salt {
            return self.enter(&file, header.salt).map(|()| Some(header.seq));
        }
        let evidence = Evidence {
            successor: successor.as_ref().map(|next| next.header.previous.end),
            watermark: if watermark.place.segment == header.seq {
                watermark.place.offset
            } else {
                0
            },
            ..Evidence::default()
        };
        let from = {
            let active = &self.core().log.active;
            if active.header().salt != header.salt {
                return Ok(Some(header.seq));
            }
            active.end
        };
        let take = |frame: &Frame<'_>| {
            let mut core = self.core();
            if core.log.active.header().salt == header.salt && core.log.active.end == frame.offset {
                frame.check(&core.log.state)?;
                frame.replay(|op, records, offset| core.apply(op, records, offset));
                core.log.active.end = frame.header.next();
                core.durable_end = core.log.state.next;
            }
            Ok(())
        };
        let stop = match evidence.successor {
            Some(end) => Scanner::new(&file).scan(from, end, take)?,
            None => read_durable_frames(&file, from, evidence.watermark, take)?,
        };
        let next_index = self.core().log.state.next;
        stop.judge(&file, evidence, next_index, watermark.next_index)?;
        let Some(successor) = successor else { return Ok(None) };
        self.enter(&successor, header.salt).map(|()| Some(successor.header.seq))
    }

    /// Makes `file` the active segment, after or in place of the one with `salt`.
    fn enter(&self, file: &SegmentFile, salt: crate::format::Salt) -> Result<()> {
        let state = file.state()?;
        let mut core = self.core();
        let log = &mut core.log;
        let old = *log.active.header();
        if old.salt != salt {
            return Ok(());
        }
        let replaces = file.header.seq == old.seq;
        let expected = if replaces { old.previous } else { log.active.link() };
        let bounds = |state: &crate::log::State| (state.first, state.next);
        if file.header.previous != expected
            || (replaces && log.active.has_frames())
            || bounds(&state) != bounds(&log.state)
        {
            let damage = Damage::new(&file.path, 0, "it does not follow the log as read so far");
            return Err(damage.affecting(log.state.next..log.state.next).into());
        }
        log.state = state;
        log.roll(Segment::new(&self.dir, file.header, Maker::OtherWriter));
        log.sealed(old.seq);
        Ok(())
    }
}
