//! The term of every record, kept as runs.

use std::collections::VecDeque;
use std::ops::Range;

use crate::format::footer::TermRun;

/// A sealed segment with more runs than this leaves them to its footer, so that memory follows
/// the number of segments.
pub(crate) const MOST_KEPT: usize = 256;
/// A segment takes no more batches once it has this many runs, which bounds its footer's.
pub(crate) const MOST_IN_SEGMENT: usize = 1 << 16;

/// Each run's first index, and its term unless that is left to a footer.
#[derive(Debug, Default)]
pub(crate) struct Terms(VecDeque<(u64, Option<u64>)>);

impl Terms {
    pub(crate) fn push(&mut self, run: TermRun) {
        self.push_run((run.first, Some(run.term)));
    }

    fn push_run(&mut self, (first, term): (u64, Option<u64>)) {
        self.cut(first);
        if self.0.back().is_none_or(|&(_, last)| last != term) {
            self.0.push_back((first, term));
        }
    }

    /// Adds the runs of the records after these.
    pub(super) fn append(&mut self, later: Self) {
        later.0.into_iter().for_each(|run| self.push_run(run));
    }

    /// Adds the runs of the records before these.
    pub(super) fn prepend(&mut self, mut earlier: Self) {
        if let Some(&(first, term)) = self.0.front() {
            earlier.cut(first);
            if earlier.0.back().is_some_and(|&(_, last)| last == term) {
                self.0.pop_front();
            }
        }
        earlier.0.into_iter().rev().for_each(|run| self.0.push_front(run));
    }

    /// Forgets the records from `next` on.
    pub(crate) fn cut(&mut self, next: u64) {
        while self.0.pop_back_if(|&mut (first, _)| first >= next).is_some() {}
    }

    /// Forgets the records before `first`.
    pub(crate) fn trim(&mut self, first: u64) {
        self.0.drain(..self.run_of(first));
    }

    /// Leaves the terms of a sealed segment's `indexes` to its footer, if they are many.
    pub(crate) fn thin(&mut self, indexes: Range<u64>) {
        let from = self.0.partition_point(|&(first, _)| first < indexes.start);
        let until = self.0.partition_point(|&(first, _)| first < indexes.end);
        if until.saturating_sub(from) > MOST_KEPT {
            let next = (indexes.end, self.0[until - 1].1);
            let later = self.0.split_off(until);
            self.0.truncate(from);
            self.0.extend([(indexes.start, None), next]);
            later.into_iter().for_each(|run| self.push_run(run));
            self.0.shrink_to_fit();
        }
    }

    /// The term of record `index` and the first index that may be in another, unless it is left to
    /// a footer or there is no such record.
    pub(crate) fn at(&self, index: u64) -> Option<(u64, u64)> {
        let run = self.run_of(index);
        let end = self.0.get(run + 1).map_or(u64::MAX, |&(first, _)| first);
        let &(_, term) = self.0.get(run).filter(|&&(first, _)| first <= index)?;
        Some((term?, end))
    }

    /// The runs of the records from `from` on, which are in no sealed segment.
    pub(crate) fn since(&self, from: u64) -> impl Iterator<Item = TermRun> {
        let runs = self.0.range(self.run_of(from)..);
        runs.filter_map(move |&(first, term)| Some(TermRun { first: first.max(from), term: term? }))
    }

    /// How many runs [`since`](Self::since) gives, at most.
    pub(crate) fn count_since(&self, from: u64) -> usize {
        self.0.len() - self.run_of(from)
    }

    fn run_of(&self, index: u64) -> usize {
        self.0.partition_point(|&(first, _)| first <= index).saturating_sub(1)
    }
}

impl FromIterator<TermRun> for Terms {
    fn from_iter<I: IntoIterator<Item = TermRun>>(runs: I) -> Self {
        let mut terms = Self::default();
        runs.into_iter().for_each(|run| terms.push(run));
        terms
    }
}
