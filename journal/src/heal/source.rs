//! What a copy of the log is asked, and what it answers.

#![expect(missing_docs, reason = "it is public only within `internal`")]

use std::ops::Range;
use std::pin::Pin;

use bytes::Bytes;
use cairnlog_base::Result;

use crate::log::{Base, Entry};
use crate::read::Record;

/// About how many bytes of records one answer has, unless a single record is longer.
pub const PAGE: usize = 1 << 20;

/// A record without its index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lent {
    pub term: u64,
    pub position: Option<u64>,
    /// As it is stored.
    pub time: i64,
    pub data: Bytes,
}

impl Lent {
    /// `term` is that of the record before, for an entry that states none.
    pub fn of_entry(entry: Entry<'_>, term: u64) -> Self {
        let (term, data) = (entry.term.unwrap_or(term), Bytes::copy_from_slice(entry.data));
        Self { term, position: entry.position, time: entry.time.0, data }
    }

    /// Times do not count, since each replica has its own.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (self.term, self.position, &self.data) == (other.term, other.position, &other.data)
    }

    /// The least that it takes in a frame.
    pub fn stored_len(&self) -> usize {
        8 + self.position.map_or(0, |_| 8) + self.data.len()
    }
}

impl From<Record> for Lent {
    fn from(record: Record) -> Self {
        let (term, position, time) = (record.term(), record.position(), record.time.0);
        Self { term, position, time, data: record.into_data() }
    }
}

/// What a source has from the first index that was asked for, and for at least that one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// These, all of which are committed there.
    Have(Vec<Lent>),
    /// No committed record before `until`. With a `base`, that is because it has compacted them.
    Absent { until: u64, base: Option<Base> },
    /// It cannot read the records before `until`, or cannot tell whether it had them.
    Damaged { until: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// That of its log. Absent if the application vouches that it is the same log.
    pub label: Option<String>,
    pub reply: Reply,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    /// Empty for a lone journal.
    pub member: String,
    /// Not empty.
    pub indexes: Range<u64>,
    /// No record that takes more than this is of any use.
    pub most_bytes: u64,
}

pub type Answering<'a> = Pin<Box<dyn Future<Output = Result<Answer>> + Send + 'a>>;
pub type Closing<'a> = Pin<Box<dyn Future<Output = ()> + Send + 'a>>;

/// Nothing that it says is trusted. After an error it is not asked again.
pub trait Source: Send {
    fn ask(&mut self, question: Question) -> Answering<'_>;

    /// Lets go of what dropping it would block for.
    fn close(&mut self) -> Closing<'_> {
        Box::pin(async {})
    }
}
