//! The blocking iterator.

use std::ops::{Bound, ControlFlow, RangeBounds};

use cairnlog_base::Result;

use super::Journal;
use crate::read::{Cursor, Record, RecordRef, refreshing};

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

    /// Lends `visitor` each remaining record in turn, until it breaks. The reader then goes on with
    /// the record after that one.
    ///
    /// The records, their checks and the errors are those of iterating, but this is faster for small
    /// records, since no [`Record`] is made. No lock is held, so `visitor` may use the journal.
    ///
    /// ```
    /// # use std::ops::ControlFlow;
    /// # fn find(journal: &cairnlog_journal::Journal) -> cairnlog_journal::Result<Option<u64>> {
    /// let found = journal.reader(..).visit(|record| match record.data() {
    ///     b"stop" => ControlFlow::Break(record.index()),
    ///     _ => ControlFlow::Continue(()),
    /// })?;
    /// # Ok(found.break_value())
    /// # }
    /// ```
    pub fn visit<B>(
        &mut self,
        mut visitor: impl FnMut(RecordRef<'_>) -> ControlFlow<B>,
    ) -> Result<ControlFlow<B>> {
        while let Some(first) = self.next().transpose()? {
            let mut flow = visitor(RecordRef::of(&first));
            if flow.is_continue() {
                flow = self.cursor.visit_at_hand(&mut visitor);
            }
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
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
