//! The blocking iterator.

use std::ops::{Bound, RangeBounds};

use cairnlog_base::Result;

use super::{Journal, refreshing};
use crate::read::{Cursor, Record};

/// A blocking iterator over the records that were visible when it was made or last moved.
///
/// If truncation, compaction or a reset takes a record before it gets there, it yields an error
/// that says which. After an error it yields nothing until it is moved. An idle reader keeps no
/// segment of a writable journal on the disk.
#[derive(Debug)]
pub struct Reader {
    journal: Journal,
    end: Bound<u64>,
    cursor: Cursor,
    failed: bool,
}

impl Reader {
    pub(super) fn new(journal: &Journal, range: impl RangeBounds<u64>) -> Self {
        let end = range.end_bound().cloned();
        let cursor = Cursor::over(journal.view(), journal.visibility, range);
        Self { journal: journal.clone(), end, cursor, failed: false }
    }

    /// The index of the record that comes next.
    pub fn next_index(&self) -> u64 {
        self.cursor.next_index()
    }

    /// Goes on at `index`, in the log as it is now. The upper bound stays.
    pub fn seek(&mut self, index: u64) {
        *self = Self::new(&self.journal, (Bound::Included(index), self.end));
    }

    /// Goes on at the record that [`Journal::find_position`] gives.
    pub fn seek_position(&mut self, position: u64) -> Result<()> {
        // Made first, so that it sees any truncation during the search.
        let moved = Self::new(&self.journal, (Bound::Unbounded, self.end));
        let index = self.journal.find_position(position)?;
        *self = Self { cursor: moved.cursor.starting_at(index), ..moved };
        Ok(())
    }
}

impl Iterator for Reader {
    type Item = Result<Record>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        if let Some(record) = self.cursor.at_hand() {
            return Some(Ok(record));
        }
        let next = refreshing(self.journal.view(), || self.cursor.next());
        self.failed = next.is_err();
        next.transpose()
    }
}
