//! The term of every record, kept as runs.

use std::collections::VecDeque;

/// The records from `first` up to the next run are in `term`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TermRun {
    pub(crate) first: u64,
    pub(crate) term: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Terms(VecDeque<TermRun>);

impl Terms {
    pub(crate) fn push(&mut self, run: TermRun) {
        self.cut(run.first);
        if self.0.back().is_none_or(|last| last.term != run.term) {
            self.0.push_back(run);
        }
    }

    /// Forgets the records from `next` on.
    pub(crate) fn cut(&mut self, next: u64) {
        while self.0.back().is_some_and(|run| run.first >= next) {
            self.0.pop_back();
        }
    }

    /// Forgets the records before `first`.
    pub(crate) fn trim(&mut self, first: u64) {
        self.0.drain(..self.run_of(first));
    }

    /// The term of record `index`, and the first index that may be in another.
    pub(crate) fn at(&self, index: u64) -> Option<(u64, u64)> {
        let run = self.run_of(index);
        let end = self.0.get(run + 1).map_or(u64::MAX, |next| next.first);
        self.0.get(run).filter(|run| run.first <= index).map(|run| (run.term, end))
    }

    /// The runs of the records from `first` on.
    pub(crate) fn since(&self, first: u64) -> impl ExactSizeIterator<Item = TermRun> {
        let runs = self.0.range(self.run_of(first)..);
        runs.map(move |run| TermRun { first: run.first.max(first), ..*run })
    }

    fn run_of(&self, index: u64) -> usize {
        self.0.partition_point(|run| run.first <= index).saturating_sub(1)
    }
}
