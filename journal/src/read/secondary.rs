//! Keeps a read-only journal up to date with what a writer in another process has made durable.
//! All of it blocks. Calls may overlap: each skips what another has done.

use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, ErrorKind, Result};

use super::View;
use crate::format::frame::Frame;
use crate::format::name::Name;
use crate::format::watermark::Watermark;
use crate::format::{Salt, Seq};
use crate::log::State;
use crate::recovery::{Evidence, Listing, last_seq, read_watermark, scan, scan_durable};
use crate::segment::{Directory, Maker, PAST_THE_CACHE, Segment, SegmentFile, missing};

/// Calls `read`. In a read-only journal, what looks like damage may be a file that the writer has
/// removed since the last refresh, so it then refreshes and calls `read` again.
pub(crate) fn refreshing<T>(view: &View, mut read: impl FnMut() -> Result<T>) -> Result<T> {
    match read() {
        Err(error) if view.options.read_only && error.kind() == ErrorKind::Damaged => {
            match catch_up(view) {
                Err(unknown) if unknown.kind() != ErrorKind::Damaged => Err(unknown),
                _ => read(),
            }
        }
        outcome => outcome,
    }
}

pub(crate) fn catch_up(view: &View) -> Result<()> {
    let Directory { disk, path } = &view.dir;
    view.status.check_open()?;
    if let Some(host) = &view.host {
        return host.catch_up().and_then(|()| view.status.check());
    }
    let watermark = read_watermark(disk, path)?;
    let watermark = watermark.ok_or_else(|| missing(&Name::Watermark.within(path)))?;
    // The bounds keep a writer that is faster than this from holding it for ever.
    if catch_up_through(view, watermark.place.segment.next(), &watermark)? {
        // The watermark lags far while the writer is short of descriptors.
        catch_up_through(view, last_seq(&watermark, &Listing::read(disk, path)?), &watermark)?;
    }
    let unneeded = view.change().trim_behind_readers();
    drop(unneeded);
    view.status.log_changed.notify();
    view.repin()
}

/// Reads on to the end of the segment `last`. Returns whether there are later ones.
fn catch_up_through(view: &View, last: Seq, watermark: &Watermark) -> Result<bool> {
    while let Some(seq) = catch_up_segment(view, watermark)? {
        if seq > last {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Reads on in the active segment. Returns the number of its successor, if it has one.
fn catch_up_segment(view: &View, watermark: &Watermark) -> Result<Option<Seq>> {
    let (header, from) = {
        let log = view.log();
        (log.active().header, log.active().end)
    };
    let open = |seq| SegmentFile::open(&view.dir, header.journal, seq, PAST_THE_CACHE);
    let gone = |seq| missing(&view.dir.path_of(Name::Segment(seq)));
    // In this order, since a segment can be replaced only until it has a successor.
    let successor = open(header.seq.next())?;
    if successor.is_none() && watermark.place.segment > header.seq {
        return Err(gone(header.seq.next()).into());
    }
    let mut file = open(header.seq)?.ok_or_else(|| gone(header.seq))?;
    if file.header.salt != header.salt {
        return enter(view, file, header.salt).map(Some);
    }
    let evidence = Evidence {
        successor: successor.as_ref().map(|next| next.header.previous.end),
        watermark: if watermark.place.segment == header.seq { watermark.place.offset } else { 0 },
        ..Evidence::default()
    };
    let take = |frame: &Frame<'_>| {
        let mut log = view.change();
        let is_next = log.active().link() == header.link(frame.offset);
        if is_next { log.replay(frame) } else { Ok(()) }
    };
    let stop = match evidence.successor {
        Some(end) => scan(&mut file, from, end, take)?,
        None => scan_durable(&mut file, from, evidence.watermark, take)?,
    };
    let next_index = view.log().state().next;
    stop.judge(&file, evidence, next_index, watermark.next_index)?;
    successor.map(|successor| enter(view, successor, header.salt)).transpose()
}

/// Makes `file` the active segment, after or in place of the one with `salt`. Returns its number.
fn enter(view: &View, mut file: SegmentFile, salt: Salt) -> Result<Seq> {
    let (header, state) = (file.header, State::from(file.state()?));
    let mut log = view.change();
    let (old, known) = (log.active(), log.state());
    if old.header.salt != salt {
        return Ok(header.seq);
    }
    let replaces = header.seq == old.header.seq;
    let expected = if replaces { old.header.previous } else { old.link() };
    if header.previous != expected
        || (replaces && old.has_frames())
        || (state.first, state.next) != (known.first, known.next)
    {
        let damage = Damage::new(file.path(), 0, "it does not follow the log as read so far");
        return Err(damage.affecting(known.next..known.next).into());
    }
    log.enter(Segment::new(&view.dir, header, Maker::OtherWriter), header, state);
    Ok(header.seq)
}
