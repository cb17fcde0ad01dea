//! Where a record lies. A location stays true of the bytes, whatever then happens to the log.

use std::ops::Range;

use bytes::Bytes;

use super::addresses::Address;
use super::tail::Tail;
use super::{Dates, Log, Part, Piece, Span};
use crate::format::time::Time;

/// How far a read looks ahead in a file.
pub(crate) const READ_AHEAD: usize = 256 << 10;

/// Which records a handle shows. See [`Journal::showing`](crate::Journal::showing).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Visibility {
    /// All that were accepted, though a crash may still take the last ones back.
    Accepted,
    /// Those that survive a crash.
    #[default]
    Durable,
    /// Those that are durable and committed. See [`CommitBy`](crate::CommitBy).
    Committed,
}

/// Where the first of `indexes` is, and with it the others.
#[derive(Debug)]
pub(crate) struct Location<F> {
    pub(crate) indexes: Range<u64>,
    pub(crate) home: Home<F>,
}

#[derive(Debug)]
pub(crate) enum Home<F> {
    Tail { piece: Piece, term: u64 },
    File(InFile<F>),
    Shared(InShared),
}

/// Records of a set's member that lie in one record of the shared journal.
#[derive(Clone, Debug)]
pub(crate) struct InShared {
    pub(crate) address: Address,
    pub(crate) term: u64,
    pub(crate) dates: Dates,
}

#[derive(Debug)]
pub(crate) struct InFile<F> {
    pub(crate) file: F,
    /// Where the segment's frames end.
    pub(crate) frames_end: u32,
    /// The term of all the located records. Absent if the footer must be asked.
    pub(crate) term: Option<u64>,
    pub(crate) whereabouts: Whereabouts,
    /// Whether any of the segment's records has a time.
    pub(crate) is_dated: bool,
}

/// What the marks in memory say of a record.
#[derive(Debug)]
pub(crate) enum Whereabouts {
    In(Span, Dates),
    /// The segment is sealed, and its footer has marks that count from this index.
    AskFooter {
        floor: u64,
    },
    /// The marks lead to no such record, which is damage.
    Nowhere,
}

impl<F: Clone> Location<F> {
    /// Locates the first of `wanted`, which is in the log, reaching for the rest.
    pub(super) fn find(log: &Log<F>, tail: &Tail, Range { start, end }: Range<u64>) -> Self {
        let (term, end) = match log.terms().at(start) {
            Some((term, term_end)) => {
                let end = end.min(term_end);
                if let Some(piece) = tail.piece_of(start).cloned() {
                    return Self { indexes: start..end, home: Home::Tail { piece, term } };
                }
                (Some(term), end.min(tail.first().unwrap_or(u64::MAX)))
            }
            None => (None, end),
        };
        let part = log.part_of(start);
        let indexes = start..end.min(part.indexes.end);
        Self { home: Home::File(InFile { term, ..InFile::of(part, indexes.clone()) }), indexes }
    }
}

impl<F: Clone> InFile<F> {
    pub(crate) fn of(part: &Part<F>, indexes: Range<u64>) -> Self {
        let whereabouts = match part.marks().zip(part.times()) {
            None => Whereabouts::AskFooter { floor: part.floor },
            Some((marks, times)) => match marks.span(indexes.start, indexes.end, READ_AHEAD) {
                Some(span) => {
                    let reached = indexes.start..indexes.end.min(span.end);
                    Whereabouts::In(span, times.index().dates(reached, Bytes::copy_from_slice))
                }
                None => Whereabouts::Nowhere,
            },
        };
        let is_dated = part.latest() != Time::NONE;
        Self { file: part.file.clone(), frames_end: part.end, term: None, whereabouts, is_dated }
    }
}
