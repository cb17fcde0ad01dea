//! Finding where a record is, under the journal's lock.

use std::ops::Range;
use std::sync::Arc;

use cairnlog_base::{Error, ErrorKind, Result};

use super::Visibility;
use super::tail::Piece;
use crate::CommitBy;
use crate::log::Span;
use crate::segment::Segment;
use crate::shared::Core;

/// How far a read looks ahead in a file.
pub(super) const READ_AHEAD: usize = 256 << 10;

/// Where record `index` is, and with it those up to `end`, all in one term if that is known.
#[derive(Debug)]
pub(super) struct Location {
    pub(super) index: u64,
    pub(super) end: u64,
    pub(super) home: Home,
}

#[derive(Debug)]
pub(super) enum Home {
    /// With the term.
    Tail(Piece, u64),
    File(InFile),
}

#[derive(Debug)]
pub(super) struct InFile {
    pub(super) segment: Arc<Segment>,
    pub(super) floor: u64,
    /// Absent if the footer must be asked.
    pub(super) term: Option<u64>,
    /// Where the segment's frames end.
    pub(super) frames_end: u32,
    /// Absent if the segment is sealed, and its footer must be asked.
    pub(super) span: Option<Option<Span>>,
}

impl Core {
    pub(crate) fn visible(&self, visibility: Visibility) -> Range<u64> {
        let state = &self.log.state;
        let end = match (visibility, state.named.identity.commit_by) {
            (Visibility::Accepted, _) => state.next,
            (Visibility::Committed, CommitBy::Caller) => self.durable_end.min(state.commit_end),
            _ => self.durable_end,
        };
        state.first..end.max(state.first)
    }

    pub(super) fn check_readable(&self, index: u64) -> Result<()> {
        self.check_open()?;
        if index >= self.log.readable_from { Ok(()) } else { Err(self.compacted(index)) }
    }

    pub(super) fn compacted(&self, index: u64) -> Error {
        let first = self.log.state.first;
        let message = format!("record {index} is not in the log, whose first index is {first}");
        Error::new(ErrorKind::Compacted, message)
    }

    /// The error for record `index` of a segment that is garbage by now.
    pub(super) fn dropped(&self, index: u64) -> Error {
        if index < self.log.state.first {
            return self.compacted(index);
        }
        Error::new(ErrorKind::Truncated, format!("record {index} was truncated while being read"))
    }

    /// Locates the first of `wanted`, which is in the log, reaching for the rest.
    pub(super) fn locate(&self, wanted: Range<u64>) -> Location {
        let index = wanted.start;
        let (term, end) = match self.log.terms.at(index) {
            Some((term, term_end)) => {
                let end = wanted.end.min(term_end);
                if let Some(piece) = self.tail.piece_of(index) {
                    return Location { index, end, home: Home::Tail(piece.clone(), term) };
                }
                (Some(term), end.min(self.tail.first().unwrap_or(u64::MAX)))
            }
            None => (None, wanted.end),
        };
        let part = self.log.part_of(index);
        let end = end.min(part.indexes.end);
        let file = InFile {
            segment: Arc::clone(&part.segment),
            floor: part.floor,
            term,
            frames_end: part.end,
            span: part.marks().map(|marks| marks.span(index, end, READ_AHEAD)),
        };
        Location { index, end, home: Home::File(file) }
    }
}
