//! The entries that were persisted and are not yet applied.
//!
//! raft-rs reads each entry back once it is committed. With many groups that is one or two entries
//! at a time, and finding those in the journal costs more than writing them did.

use std::collections::VecDeque;
use std::ops::Range;

use raft::eraftpb::Entry;

/// For each group. Entries beyond it are read from the journal.
const MAX_BYTES: usize = 256 << 10;
/// The room for entries that an idle group keeps.
const IDLE_CAPACITY: usize = 8;

/// Consecutive entries, each as the log has it.
#[derive(Debug, Default)]
pub(super) struct Recent {
    entries: VecDeque<Entry>,
    bytes: usize,
}

fn bytes_of(entry: &Entry) -> usize {
    size_of::<Entry>() + entry.data.len() + entry.context.len()
}

impl Recent {
    /// Notes entries that have replaced all from their first index on.
    pub(super) fn write(&mut self, entries: &[Entry]) {
        let Some(first) = entries.first() else { return };
        while let Some(replaced) = self.entries.pop_back_if(|last| last.index >= first.index) {
            self.bytes -= bytes_of(&replaced);
        }
        if self.entries.back().is_some_and(|last| last.index + 1 != first.index) {
            return;
        }
        for entry in entries {
            if self.bytes + bytes_of(entry) > MAX_BYTES {
                return;
            }
            self.bytes += bytes_of(entry);
            self.entries.push_back(entry.clone());
        }
    }

    /// Gives up the entries of `range`, if it has them all. Either way it forgets those, and all
    /// before.
    pub(super) fn take(&mut self, range: Range<u64>) -> Option<Vec<Entry>> {
        self.drop_before(range.start);
        let count = usize::try_from(range.end.checked_sub(range.start)?).ok()?;
        let has_all = self.entries.front()?.index == range.start && count <= self.entries.len();
        let taken = has_all.then(|| Vec::from_iter(self.entries.drain(..count)));
        self.bytes -= taken.iter().flatten().map(bytes_of).sum::<usize>();
        self.drop_before(range.end);
        taken
    }

    pub(super) fn drop_before(&mut self, index: u64) {
        while let Some(dropped) = self.entries.pop_front_if(|first| first.index < index) {
            self.bytes -= bytes_of(&dropped);
        }
        if self.entries.is_empty() {
            self.entries.shrink_to(IDLE_CAPACITY);
        }
    }
}
