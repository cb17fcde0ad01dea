//! Reading a located record from its file, and telling damage from a stale cache.

use std::sync::Arc;

use bytes::Bytes;
use cairnlog_base::{Damage, Error, ErrorKind, Result};
use cairnlog_disk::{File, Open, cpu};

use super::locate::{Home, InFile, Location, READ_AHEAD};
use super::window::{Halt, Source, Walk, Window};
use super::{Record, Visibility};
use crate::file::read_range;
use crate::format::Stamp;
use crate::log::{Marks, Span};
use crate::segment::{Sealed, Segment};
use crate::shared::Shared;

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

/// One attempt to read record `index`.
struct Target<'a> {
    file: &'a InFile,
    span: Span,
    index: u64,
    end: u64,
    term: u64,
    check_all: bool,
}

/// The offset and index of the first record that a walk could not pass.
type Miss = (usize, u64);
type Fetched = (Record, Window);

impl Shared {
    pub(crate) fn get(&self, index: u64, visibility: Visibility) -> Result<Record> {
        Ok(self.fetch_one(index, visibility, Purpose::Point)?.0)
    }

    /// The term of record `index`, which was accepted, and the highest position through it.
    pub(crate) fn stamp_of(&self, index: u64) -> Result<Stamp> {
        let (record, window) = self.fetch_one(index, Visibility::Accepted, Purpose::Position)?;
        Ok(Stamp { term: record.term, position: window.walk.position })
    }

    /// The term of record `index`, if that is visible or is the base. Blocks if it is in a footer.
    pub(crate) fn term(&self, index: u64, visibility: Visibility) -> Result<Option<u64>> {
        let core = self.core();
        let (visible, state) = (core.visible(visibility), &core.log.state);
        if !visible.contains(&index) {
            return Ok(state.base.filter(|_| index == visible.start - 1).map(|base| base.term));
        } else if index + 1 == state.next {
            return Ok(Some(state.last.term));
        } else if let Some((term, _)) = core.log.terms.at(index) {
            return Ok(Some(term));
        }
        let part = core.log.part_of(index);
        let (segment, end) = (Arc::clone(&part.segment), part.end);
        drop(core);
        match self.stored_term(&segment, end, index).map_err(|e| self.explain(e, &segment, index)) {
            Err(error) if matches!(error.kind(), ErrorKind::Compacted | ErrorKind::Truncated) => {
                self.term(index, visibility)
            }
            found => found.map(|(term, _)| Some(term)),
        }
    }

    /// The term of record `index` as the footer has it, and the first index that may be in another.
    fn stored_term(&self, segment: &Arc<Segment>, end: u32, index: u64) -> Result<(u64, u64)> {
        let found = segment.terms(&self.disk, &self.options, end)?.at(index);
        found.ok_or_else(|| Damage::new(&segment.path, 0, "the record is in no frame").into())
    }

    fn fetch_one(&self, index: u64, visibility: Visibility, purpose: Purpose) -> Result<Fetched> {
        let core = self.core();
        core.check_readable(index)?;
        let end = core.visible(visibility).end;
        if index >= end {
            let message = format!("there is no record {index}: the log ends before index {end}");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let location = core.locate(index..index + 1);
        drop(core);
        self.fetch(location, purpose)
    }

    /// The located record, and a window on those after it. Blocks, unless it is in the tail.
    pub(super) fn fetch(&self, location: Location, purpose: Purpose) -> Result<Fetched> {
        let Location { index, end, home } = location;
        match home {
            Home::Tail(piece, term) => Ok(Window::in_tail(piece, index, end, term)),
            Home::File(file) => self
                .fetch_stored(&file, index..end, purpose)
                .map_err(|error| self.explain(error, &file.segment, index)),
        }
    }

    /// A file may be out of reach only because compaction or a close got there first.
    pub(super) fn explain(&self, error: Error, segment: &Segment, index: u64) -> Error {
        if self.options.read_only
            && error.kind() == ErrorKind::Damaged
            && let Err(unknown) = self.catch_up()
            && unknown.kind() != ErrorKind::Damaged
        {
            return unknown;
        }
        let core = self.core();
        if let Err(closed) = core.check_open() {
            return closed;
        }
        match error.damage() {
            Some(_) if segment.header.seq < core.log.state.first_segment => core.dropped(index),
            Some(damage) if damage.indexes().is_none() => {
                damage.clone().affecting(index..index + 1).into()
            }
            _ => error,
        }
    }

    fn fetch_stored(
        &self,
        file: &InFile,
        mut wanted: std::ops::Range<u64>,
        purpose: Purpose,
    ) -> Result<Fetched> {
        let (index, segment) = (wanted.start, &file.segment);
        let (term, term_end) = match file.term {
            Some(term) => (term, wanted.end),
            None => self.stored_term(segment, file.frames_end, index)?,
        };
        wanted.end = wanted.end.min(term_end);
        let (span, sealed) = match file.span {
            Some(span) => (span, None),
            None => {
                let sealed = segment.sealed(&self.disk, &self.options, file.frames_end)?;
                let reach = if sealed.map.is_some() { MAP_AHEAD } else { READ_AHEAD };
                let marks = Marks { floor: file.floor, marks: sealed.marks() };
                (marks.span(index, wanted.end, reach), Some(sealed))
            }
        };
        let span =
            span.ok_or_else(|| Damage::new(&segment.path, 0, "the record is in no frame"))?;
        let check_all = purpose == Purpose::Position;
        let target = Target { file, span, index, end: wanted.end.min(span.end), term, check_all };
        let cached = match sealed.filter(|sealed| sealed.map.is_some()) {
            Some(sealed) => target.in_map(&sealed, purpose != Purpose::Point)?,
            None => target.in_file(&*segment.file(&self.disk, &self.options)?)?,
        };
        if let Ok(fetched) = cached {
            return Ok(fetched);
        }
        // A read that raced a direct write can leave a stale page, so ask the device itself.
        let device = segment.open(&self.disk, Open::READ.direct(true))?;
        if !check_all && let Ok(fetched) = target.in_file(&*device)? {
            return Ok(fetched);
        }
        Target { check_all: true, ..target }.in_file(&*device)?.map_err(|(offset, first)| {
            let cause = "a record is missing or fails its checksum";
            Damage::new(&segment.path, offset as u64, cause).affecting(first..index + 1).into()
        })
    }
}

impl Target<'_> {
    fn walk(&self, origin: usize) -> Walk {
        let Span { first, offset, position_before: position, .. } = self.span;
        let salt = Some(self.file.segment.header.salt);
        Walk { origin, at: offset - origin, index: first, position, salt }
    }

    /// Walks to the record with ever more bytes from `provide`, which gets the offset to reach and
    /// returns the bytes from `origin` on.
    fn take(
        &self,
        origin: usize,
        mut reach: usize,
        mut provide: impl FnMut(usize) -> Result<Bytes>,
    ) -> Result<Result<(Record, Walk, Bytes), Miss>> {
        let limit = self.file.frames_end as usize;
        let mut walk = self.walk(origin);
        loop {
            reach = reach.min(limit);
            let bytes = provide(reach)?;
            let ready = reach.saturating_sub(origin);
            match walk.take(&bytes, ready, self.index, self.term, self.check_all) {
                Ok(record) => return Ok(Ok((record, walk, bytes.slice(..ready.min(bytes.len()))))),
                Err(Halt::Short { len, .. }) if bytes.len() >= ready && origin + len <= limit => {
                    reach = origin + len;
                }
                Err(Halt::Short { at, .. } | Halt::Bad { at }) => {
                    return Ok(Err((origin + at, walk.index)));
                }
            }
        }
    }

    fn in_map(&self, sealed: &Arc<Sealed>, populate: bool) -> Result<Result<Fetched, Miss>> {
        let map = sealed.map.as_ref().expect("the caller saw it");
        let (record, walk, ready) = if populate {
            let taken = self.take(0, self.span.starts_before + LAST_RECORD, |reach| {
                map.populate(self.span.offset..reach, &self.file.segment.path)?;
                Ok(map.bytes.clone())
            })?;
            match taken {
                Ok((record, walk, ready)) => (record, walk, ready.len()),
                Err(miss) => return Ok(Err(miss)),
            }
        } else {
            let mut walk = self.walk(0);
            // Each step of the walk would otherwise wait for memory in turn.
            cpu::prefetch(map.bytes.get(walk.at..self.span.starts_before).unwrap_or_default());
            match walk.take(&map.bytes, self.file.frames_end as usize, self.index, self.term, false)
            {
                Ok(record) => (record, walk, 0),
                Err(_) => return Ok(Err((walk.at, walk.index))),
            }
        };
        let source = Source::Map { sealed: Arc::downgrade(sealed), ready };
        Ok(Ok((record, Window { source, walk, end: self.end, term: self.term })))
    }

    fn in_file(&self, file: &dyn File) -> Result<Result<Fetched, Miss>> {
        let (origin, path) = (self.span.offset, &self.file.segment.path);
        let read = |reach| Ok(read_range(file, path, origin as u64..reach as u64)?.into());
        let taken = self.take(origin, self.span.starts_before + LAST_RECORD, read)?;
        Ok(taken.map(|(record, walk, bytes)| {
            (record, Window { source: Source::Copy(bytes), walk, end: self.end, term: self.term })
        }))
    }
}
