//! Reading a located record from its file, and telling damage from a stale cache.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, Result};
use cairnlog_disk::File;
use cairnlog_disk::internal::prefetch;

use super::window::{Halt, Source, Walk, Window, is_blank};
use super::{Record, View, catch_up};
use crate::format::time::Time;
use crate::log::{Dates, Home, InFile, Location, READ_AHEAD, Span};
use crate::segment::{PAST_THE_CACHE, Sealed, Segment, read_range};

/// How far a read looks ahead in a map, where that costs no copy.
const MAP_AHEAD: usize = 1 << 20;
/// A guess at the length of the last record of a span. A longer one takes a second read.
const LAST_RECORD: usize = 1 << 10;

/// What a read is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// One record, as fast as possible.
    Point,
    /// A record and those after it, which must then not touch the disk.
    Scan,
    /// The highest position through a record, which depends on the records before it.
    Position,
}

/// The located record, and a window on those after it. Nothing, if the record has been moved or
/// compacted since it was located. Blocks, unless it is in the tail.
pub(super) fn fetch(
    view: &View,
    Location { indexes, home }: Location<Arc<Segment>>,
    purpose: Purpose,
) -> Result<Option<(Record, Window)>> {
    match home {
        Home::Tail { piece, term } => Ok(Some(Window::in_tail(piece, indexes, term))),
        Home::Shared(at) => super::shared::fetch(view, &at, indexes, purpose),
        Home::File(at) => match fetch_stored(view, &at, indexes.clone(), purpose) {
            // What is compacted may have been erased, and would read as zeros.
            Ok(_) if indexes.start < view.log().readable_from() => Ok(None),
            Ok(found) if purpose == Purpose::Position => Ok(Some(found)),
            Ok(found) => unless_blanked(view, &at.file, found),
            Err(error) => Err(view.explain(error, &at.file, indexes.start)),
        },
    }
}

/// Once a read-only journal has unpinned a segment, the writer may blank the records in it that it
/// has dropped. Those pass their checksums, so a blank one counts only if the writer still has it.
fn unless_blanked(
    view: &View,
    segment: &Segment,
    (record, mut window): (Record, Window),
) -> Result<Option<(Record, Window)>> {
    if !view.options.read_only || view.pins.was_always_pinned(segment.header.seq) {
        return Ok(Some((record, window)));
    } else if !is_blank(&record.data) {
        window.end_before_blanks();
        return Ok(Some((record, window)));
    }
    catch_up(view)?;
    let (log, index) = (view.log(), record.index);
    if index < log.readable_from() {
        // The caller knows best why: a cursor may have met a reset.
        return Ok(None);
    } else if index < log.state().first {
        return Err(log.compacted(index));
    }
    let is_here = |home: Home<Arc<Segment>>| matches!(home, Home::File(at) if at.file.header == segment.header);
    let stands = index < log.state().next && is_here(log.locate(index..index + 1).home);
    Ok(stands.then_some((record, window)))
}

fn fetch_stored(
    view: &View,
    at: &InFile<Arc<Segment>>,
    Range { start: index, end }: Range<u64>,
    purpose: Purpose,
) -> Result<(Record, Window)> {
    let (segment, (term, term_end)) = (&at.file, view.term(at, index)?);
    let reach = |sealed: &Sealed| if sealed.map.is_some() { MAP_AHEAD } else { READ_AHEAD };
    let (span, mut dates, sealed) = view.span(at, index..end.min(term_end), reach)?;
    let (end, check_all) = (end.min(term_end).min(span.end), purpose == Purpose::Position);
    let (time, dates) = (dates.of(index), &dates);
    let target = Target { at, span, index, end, term, time, dates, check_all };
    let cached = match sealed.filter(|sealed| sealed.map.is_some()) {
        Some(sealed) => target.in_map(&sealed, purpose != Purpose::Point)?,
        None => target.in_file(&*segment.file(view.disk(), &view.options)?)?,
    };
    if let Outcome::Read(record, window) = cached {
        return Ok((record, window));
    }
    // A read that raced a direct write can leave a stale page, so ask the device itself.
    let device = segment.open(view.disk(), PAST_THE_CACHE)?;
    if !check_all && let Outcome::Read(record, window) = target.in_file(&*device)? {
        return Ok((record, window));
    }
    match (Target { check_all: true, ..target }).in_file(&*device)? {
        Outcome::Read(record, window) => Ok((record, window)),
        Outcome::Stuck { offset, index: first } => {
            let cause = "a record is missing or fails its checksum";
            Err(Damage::new(&segment.path, offset as u64, cause).affecting(first..index + 1).into())
        }
    }
}

/// One attempt to read record `index`.
struct Target<'a> {
    at: &'a InFile<Arc<Segment>>,
    span: Span,
    index: u64,
    end: u64,
    term: u64,
    time: Time,
    dates: &'a Dates,
    /// Whether the records that are walked over are checked too.
    check_all: bool,
}

enum Outcome {
    Read(Record, Window),
    /// The walk could not pass this record.
    Stuck {
        offset: usize,
        index: u64,
    },
}

impl Target<'_> {
    fn walk(&self, origin: usize) -> Walk {
        let Span { first, offset, position_before: position, .. } = self.span;
        let salt = Some(self.at.file.header.salt);
        Walk { origin, at: offset - origin, index: first, position, salt }
    }

    fn window(&self, source: Source, walk: Walk) -> Window {
        Window { source, walk, end: self.end, term: self.term, dates: self.dates.clone() }
    }

    /// Walks to the record with ever more bytes from `provide`, which gets the offset to reach and
    /// returns the bytes from `origin` on. `source` makes a window's of those that were needed.
    fn take(
        &self,
        origin: usize,
        mut provide: impl FnMut(usize) -> Result<Bytes>,
        source: impl FnOnce(Bytes) -> Source,
    ) -> Result<Outcome> {
        let (limit, known) = (self.at.frames_end as usize, (self.term, self.time));
        let (mut walk, mut reach) = (self.walk(origin), self.span.starts_before + LAST_RECORD);
        loop {
            reach = reach.min(limit);
            let (bytes, ready) = (provide(reach)?, reach.saturating_sub(origin));
            match walk.take(&bytes, ready, self.index, known, self.check_all) {
                Ok(record) => {
                    let source = source(bytes.slice(..ready.min(bytes.len())));
                    return Ok(Outcome::Read(record, self.window(source, walk)));
                }
                Err(Halt::Short { len, .. }) if bytes.len() >= ready && origin + len <= limit => {
                    reach = origin + len;
                }
                Err(Halt::Short { at, .. } | Halt::Bad { at }) => {
                    return Ok(Outcome::Stuck { offset: origin + at, index: walk.index });
                }
            }
        }
    }

    fn in_map(&self, sealed: &Arc<Sealed>, populate: bool) -> Result<Outcome> {
        let map = sealed.map.as_ref().expect("the caller saw it");
        let source = |ready| Source::Map { sealed: Arc::downgrade(sealed), ready };
        if populate {
            let load = |reach| map.populate(self.span.offset..reach, &self.at.file.path);
            let provide = |reach| load(reach).map(|()| map.bytes.clone());
            return self.take(0, provide, |ready| source(ready.len()));
        }
        let (mut walk, known) = (self.walk(0), (self.term, self.time));
        // Each step of the walk would otherwise wait for memory in turn.
        prefetch(map.bytes.get(walk.at..self.span.starts_before).unwrap_or_default());
        Ok(match walk.take(&map.bytes, self.at.frames_end as usize, self.index, known, false) {
            Ok(record) => Outcome::Read(record, self.window(source(0), walk)),
            Err(_) => Outcome::Stuck { offset: walk.at, index: walk.index },
        })
    }

    fn in_file(&self, file: &dyn File) -> Result<Outcome> {
        let (origin, path) = (self.span.offset, &self.at.file.path);
        let read = |reach| Ok(read_range(file, path, origin as u64..reach as u64)?.into());
        self.take(origin, read, Source::Copy)
    }
}
