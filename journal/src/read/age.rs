//! Finding records by their times, and by the bytes that follow them. All of it may block.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use cairnlog_base::{ErrorKind, Result};

use super::{Cursor, View};
use crate::format::record;
use crate::format::time::{Time, TimeIndex};
use crate::log::{InFile, Marks, Part, Visibility};
use crate::segment::{Sealed, Segment};

/// The first visible record whose time is at least `time`, or else the end of the visible log.
pub(crate) fn find_time(view: &View, time: Time, shown: Visibility) -> Result<u64> {
    search(
        view,
        0,
        shown,
        |latest| latest >= time,
        |times, indexes| times.first_reaching(time, indexes),
    )
}

/// How far a log's records have expired.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expiry {
    /// All before this are expired.
    pub end: u64,
    /// The first record that is not, or else the end of the committed ones. Those between `end`
    /// and this have no credible time, and expire with the next that has.
    pub looked_until: u64,
    /// The time of that record.
    pub next: Option<SystemTime>,
}

/// Goes on from `found`. Times before `young` are expired, and those after it are not credible.
pub(crate) fn find_expiry(view: &View, found: Expiry, young: Range<Time>) -> Result<Expiry> {
    let (mut end, mut next, is_dated) = (found.end, None, |latest| latest != Time::NONE);
    let look = |times: TimeIndex<'_>, indexes| {
        let (indexes, time) = times.runs(indexes).find(|(indexes, time)| {
            if *time != Time::NONE && *time < young.start {
                end = indexes.end;
            }
            young.contains(time)
        })?;
        next = time.get();
        Some(indexes.start)
    };
    let looked_until = search(view, found.looked_until, Visibility::Committed, is_dated, look)?;
    Ok(Expiry { end, looked_until, next })
}

/// Has `look` search the visible records from `from` on, in each segment that `matters` by its
/// latest time. Gives the first index that it finds, or else the end.
fn search(
    view: &View,
    mut from: u64,
    shown: Visibility,
    matters: impl Fn(Time) -> bool,
    mut look: impl FnMut(TimeIndex<'_>, Range<u64>) -> Option<u64>,
) -> Result<u64> {
    loop {
        view.status.check_open()?;
        let log = view.log();
        let visible = log.visible(shown);
        let within = |indexes: &Range<u64>| {
            indexes.start.max(from).max(visible.start)..indexes.end.min(visible.end)
        };
        let next = log.parts().find(|it| matters(it.latest()) && !within(&it.indexes).is_empty());
        let Some(part) = next else { return Ok(visible.end) };
        let indexes = within(&part.indexes);
        let found = match part.times() {
            Some(times) => look(times.index(), indexes.clone()),
            None => {
                let at = InFile::of(part, indexes.clone());
                drop(log);
                let Some(sealed) = unless_dropped(view, &at, indexes.start)? else { continue };
                look(sealed.times(), indexes.clone())
            }
        };
        match found {
            Some(index) => return Ok(index),
            None => from = indexes.end,
        }
    }
}

/// Nothing, if record `index` has been dropped since it was located, and its segment with it.
fn unless_dropped(
    view: &View,
    at: &InFile<Arc<Segment>>,
    index: u64,
) -> Result<Option<Arc<Sealed>>> {
    match view.sealed(at).map_err(|error| view.explain(error, &at.file, index)) {
        Err(error) if matches!(error.kind(), ErrorKind::Compacted | ErrorKind::Truncated) => {
            Ok(None)
        }
        sealed => sealed.map(Some),
    }
}

/// The first of the newest records that take no more than `bytes` on the disk together.
pub(crate) fn find_size(view: &Arc<View>, bytes: u64) -> Result<u64> {
    use ErrorKind::{Compacted, Reset, Truncated};
    loop {
        let Some((indexes, left)) = find_excess(view, bytes)? else { continue };
        match first_that_fits(view, indexes, left) {
            // The log has changed meanwhile.
            Err(error) if matches!(error.kind(), Compacted | Truncated | Reset) => {}
            found => return found,
        }
    }
}

/// The first of the last of `indexes` that take no more than `left` together. They do not all fit.
fn first_that_fits(view: &Arc<View>, indexes: Range<u64>, mut left: u64) -> Result<u64> {
    if indexes.end - indexes.start <= 1 {
        return Ok(indexes.end);
    }
    let (mut cursor, mut sizes) =
        (Cursor::over(view, Visibility::Accepted, indexes.clone()), Vec::new());
    while let Some(record) = cursor.next()? {
        sizes.push((record::MAX_OVERHEAD + record.data.len()) as u64);
    }
    let fits = |size: &&u64| left.checked_sub(**size).inspect(|rest| left = *rest).is_some();
    Ok(indexes.end - sizes.iter().skip(1).rev().take_while(fits).count() as u64)
}

/// The few records with which the log's end passes `bytes`, and what is left of those for them.
/// Nothing, if the log has changed meanwhile.
fn find_excess(view: &View, mut bytes: u64) -> Result<Option<(Range<u64>, u64)>> {
    let log = view.log();
    let (first, mut end) = (log.state().first, log.state().next);
    let clip = |(start, end): (u64, u64), bytes| Some((start.max(first)..end.max(first), bytes));
    for (start, len) in log.addresses().sizes() {
        let Some(rest) = bytes.checked_sub(len) else { return Ok(clip((start, end), bytes)) };
        (bytes, end) = (rest, start);
    }
    let is_stored = |part: &&Part<_>| part.indexes.start < end.min(part.indexes.end);
    let Some(part) = log.parts().rev().filter(is_stored).find(|part| {
        let rest = bytes.checked_sub(u64::from(part.end - part.header.start()));
        rest.inspect(|rest| bytes = *rest).is_none()
    }) else {
        return Ok(Some((first..first, 0)));
    };
    let (indexes, floor, frames_end) = (part.indexes.clone(), part.floor, u64::from(part.end));
    let in_marks = |marks: Marks<'_>| {
        let (mut end, mut left) = (indexes.end, bytes);
        for (start, offset) in marks.starts().rev().filter(|&(start, _)| start < indexes.end) {
            match bytes.checked_sub(frames_end.saturating_sub(offset as u64)) {
                Some(rest) => (end, left) = (start, rest),
                None => return clip((start, end), left),
            }
        }
        clip((end, end), 0)
    };
    if let Some(marks) = part.marks() {
        return Ok(in_marks(marks));
    }
    let at = InFile::of(part, floor..floor);
    drop(log);
    let sealed = unless_dropped(view, &at, indexes.start.max(first))?;
    Ok(sealed.and_then(|sealed| in_marks(Marks { floor, marks: sealed.marks() })))
}
