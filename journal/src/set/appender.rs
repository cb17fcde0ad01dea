//! Writes a member's changes into its own segments, as a lone journal would have. All of it blocks.
//!
//! Nothing counts until a catalogue has the new extent, and nothing that an earlier one counts is
//! touched but the last footer, which is a cache. So it can stop anywhere, and start over.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use cairnlog_base::internal::{DamageExt, IoContext};
use cairnlog_base::{Damage, Result};
use cairnlog_disk::{File, Open};

use super::home::Home;
use super::member::Basis;
use crate::format::footer::{Footer, Summary};
use crate::format::frame::{Draft, Site};
use crate::format::header::Header;
use crate::format::name::Name;
use crate::format::op::Op;
use crate::format::set::{Extent, Sequence};
use crate::format::{BLOCK, Found, Salt, block_end};
use crate::log::terms::MOST_IN_SEGMENT;
use crate::log::{Log, State};
use crate::recovery::rescan;
use crate::segment::{Segment, SegmentFile, missing};

/// A frame of this size takes no more changes.
const FULL_FRAME: usize = 1 << 20;

pub(super) struct Appender {
    home: Home,
    extent: Extent,
    /// The size at which a segment takes no more.
    limit: u64,
    /// Of the segment being written.
    log: Log<()>,
    file: Arc<dyn File>,
    frame: Draft,
    /// Where `frame` will lie.
    offset: u32,
    /// The segments before it that have been written to.
    sealed: Vec<(Header, Summary)>,
    has_new_name: bool,
    bytes: u64,
}

/// What an appender has written, once that is durable.
#[derive(Debug)]
pub(super) struct Appended {
    pub(super) basis: Basis,
    /// Has the segments that are new or have grown.
    pub(super) own: Log<Arc<Segment>>,
    pub(super) bytes: u64,
}

impl Appender {
    /// Goes on after `basis`, whose `home` is made.
    pub(super) fn open(home: Home, basis: &Basis, limit: u64) -> Result<Self> {
        let (mut extent, is_new) = (basis.extent, !basis.extent.grows || basis.extent.is_empty());
        let (log, file) = match is_new {
            true => {
                let first_segment =
                    if extent.is_empty() { extent.first } else { basis.state.first_segment };
                create(&home, &mut extent, State { first_segment, ..basis.state.clone() })?
            }
            false => reopen(&home, &extent)?,
        };
        let (offset, frame, sealed) = (log.active().end, Draft::default(), Vec::new());
        let bytes = if is_new { offset.into() } else { 0 };
        Ok(Self {
            home,
            extent,
            limit,
            log,
            file,
            frame,
            offset,
            sealed,
            has_new_name: is_new,
            bytes,
        })
    }

    pub(super) fn log(&self) -> &Log<()> {
        &self.log
    }

    fn path(&self) -> PathBuf {
        self.home.journal.path_of(Name::Segment(self.extent.last))
    }

    /// Adds operations that the state admits, each with its records if it is an append.
    pub(super) fn push(
        &mut self,
        ops: impl IntoIterator<Item = (Op, Bytes)>,
        len: usize,
    ) -> Result<()> {
        let (active, end) =
            (self.log.active(), u64::from(self.offset) + (self.frame.len() + len) as u64);
        let is_full =
            end > self.limit || self.log.terms().count_since(active.floor) >= MOST_IN_SEGMENT;
        if is_full && (active.has_frames() || !self.frame.is_empty()) {
            self.roll(self.log.state().clone())?;
        } else if self.frame.len() >= FULL_FRAME {
            self.write_frame()?;
        }
        for (op, records) in ops {
            self.log.apply(&op, &records, self.offset as usize + self.frame.records_end());
            self.frame.push(op, records);
        }
        Ok(())
    }

    /// Ends each frame with its block, so that no later write touches it.
    fn write_frame(&mut self) -> Result<()> {
        if self.frame.is_empty() {
            return Ok(());
        }
        let (mut frame, offset) = (std::mem::take(&mut self.frame), self.offset);
        frame.cuts = self.log.state().cuts;
        let next = block_end(offset + frame.len() as u32) as u32;
        let site = Site { salt: self.log.active().header.salt, offset, next, durable: 0 };
        let (mut encoder, mut at) = (frame.encoder(site, Vec::new()), u64::from(offset));
        while !encoder.is_done() {
            let piece = encoder.next_piece(true);
            self.write(&piece, at)?;
            at += piece.len() as u64;
        }
        self.log.extend_to(next);
        self.offset = next;
        Ok(())
    }

    fn write(&mut self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file.write_all_at(bytes, offset).at("write", &self.path())?;
        self.file.start_writeback(offset..offset + bytes.len() as u64);
        self.bytes += bytes.len() as u64;
        Ok(())
    }

    /// Writes all that is left of the segment. Only a [`finish`](Self::finish) may follow.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.write_frame()?;
        self.extent.link = self.log.active().link();
        self.sealed.push((self.log.active().header, self.log.summary()));
        let Footer { offset, blocks } = self.log.footer();
        self.write(&blocks, offset)
    }

    fn roll(&mut self, state: State) -> Result<()> {
        self.flush()?;
        self.file.sync_data().at("sync", &self.path())?;
        (self.log, self.file) = create(&self.home, &mut self.extent, state)?;
        (self.offset, self.has_new_name) = (self.log.active().end, true);
        self.bytes += u64::from(self.offset);
        Ok(())
    }

    /// Makes durable what was flushed, which ends with the change `sequence`.
    pub(super) fn finish(self, sequence: Sequence, placeholder: &Arc<Segment>) -> Result<Appended> {
        self.file.sync_data().at("sync", &self.path())?;
        if self.has_new_name {
            self.home.journal.sync()?;
        }
        let basis = Basis { sequence, state: self.log.state().clone(), extent: self.extent };
        let mut own = basis.log(placeholder);
        for (header, summary) in self.sealed.into_iter().rev() {
            own.prepend(self.home.segment(header), header, summary);
        }
        Ok(Appended { basis, own, bytes: self.bytes })
    }
}

/// Begins the segment after `extent`, which is made to end with it. Nothing is synced.
pub(super) fn create(
    home: &Home,
    extent: &mut Extent,
    state: State,
) -> Result<(Log<()>, Arc<dyn File>)> {
    let (dir, seq) = (&home.journal, extent.last.next());
    let (salt, path) = (Salt(dir.disk.random()), dir.path_of(Name::Segment(seq)));
    let (header, blocks) = Header::encode(extent.journal, seq, salt, extent.link, &state.stored());
    // One that is there was begun by a move that did not end, and may be longer.
    dir.discard(Name::Segment(seq));
    let file = dir.disk.open(&path, Open::CREATE_NEW).at("create", &path)?;
    file.write_all_at(&blocks, 0).at("write", &path)?;
    *extent = Extent { last: seq, link: header.link(header.start()), grows: true, ..*extent };
    Ok((Log::new((), header, state), file))
}

/// The last segment of `extent`, ready for more frames.
fn reopen(home: &Home, extent: &Extent) -> Result<(Log<()>, Arc<dyn File>)> {
    let (dir, end) = (&home.journal, extent.link.end);
    let file = SegmentFile::open(dir, extent.journal, extent.last, Open::WRITE)?;
    let mut file = file.ok_or_else(|| missing(&dir.path_of(Name::Segment(extent.last))))?;
    if file.header.salt != extent.link.salt || !(end as usize).is_multiple_of(BLOCK) {
        return Err(
            Damage::new(file.path(), 0, "it is not the one that the catalogue names").into()
        );
    }
    let log = match file.scanner.footer(extent.link)? {
        Found::Sound((summary, index)) => Log::restore((), file.header, end, summary, index),
        Found::Flawed(_) => match rescan(&mut file, end)? {
            (log, None) => log,
            (_, Some(damage)) => return Err(damage),
        },
    };
    Ok((log, Arc::clone(file.scanner.file())))
}
