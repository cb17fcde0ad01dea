//! Where a member's newest records lie in its set's shared journal.

use std::collections::VecDeque;
use std::ops::Range;

use cairnlog_disk::internal::prefetch_next;

use super::State;
use crate::format::op::Op;
use crate::format::{pack, unpack};

/// One of the member's changes, as a record of the shared journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SharedAt {
    pub(crate) index: u64,
    pub(crate) len: u32,
    /// Whether it is a copy within a catalogue.
    pub(crate) is_carried: bool,
}

/// The member's records from `first` up to the next address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) first: u64,
    pub(crate) at: SharedAt,
    position_before: u64,
}

impl Address {
    pub(crate) fn position_before(&self) -> Option<u64> {
        unpack(self.position_before)
    }
}

/// In order, and ending where the log ends. A lone journal has none.
#[derive(Debug, Default)]
pub(crate) struct Addresses {
    all: VecDeque<Address>,
    bytes: u64,
}

impl Addresses {
    /// Notes an operation that lies `at` some place, and that finds the log in `state`.
    #[inline]
    pub(crate) fn apply(&mut self, op: &Op, state: &State, at: SharedAt) {
        match *op {
            Op::Append { first, .. } => {
                if self.all.len() == self.all.capacity() {
                    // Doubling would waste too much across thousands of members.
                    self.all.reserve_exact(self.all.len() / 4 + 4);
                }
                self.all.push_back(Address {
                    first,
                    at,
                    position_before: pack(state.last.position),
                });
                self.bytes += u64::from(at.len);
            }
            Op::Cut { next, .. } => self.cut(next),
            Op::Reset { .. } => self.cut(0),
            Op::Compact { first, .. } if first > state.next => self.cut(0),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn prefetch_end(&self) {
        prefetch_next(self.all.back());
    }

    fn cut(&mut self, next: u64) {
        while let Some(last) = self.all.pop_back_if(|last| last.first >= next) {
            self.bytes -= u64::from(last.at.len);
        }
    }

    fn pop_front(&mut self) {
        self.bytes -= self.all.pop_front().map_or(0, |first| first.at.len.into());
    }

    /// Forgets those that hold only records before `first`, in a log that ends before `next`.
    pub(super) fn trim(&mut self, first: u64, next: u64) {
        while !self.all.is_empty() && self.all.get(1).map_or(next, |second| second.first) <= first {
            self.pop_front();
        }
    }

    fn count_before(&self, cut: u64) -> usize {
        self.all.partition_point(|address| address.at.is_carried || address.at.index < cut)
    }

    /// The first record that would have an address after a [`rebase`](Self::rebase).
    pub(crate) fn start_after(&self, cut: u64, carried: &Self, next: u64) -> u64 {
        let kept = self.all.get(self.count_before(cut)).map_or(next, |address| address.first);
        carried.front().map_or(kept, |first| first.first.min(kept))
    }

    /// Puts `carried` in place of all that were carried before or lie before `cut`.
    pub(super) fn rebase(&mut self, cut: u64, mut carried: Self, next: u64) {
        (0..self.count_before(cut)).for_each(|_| self.pop_front());
        carried.cut(self.front().map_or(next, |first| first.first));
        carried.all.into_iter().rev().for_each(|address| self.all.push_front(address));
        self.bytes += carried.bytes;
        if self.all.len() < self.all.capacity() / 4 {
            self.all.shrink_to_fit();
        }
    }

    pub(crate) fn front(&self) -> Option<Address> {
        self.all.front().copied()
    }

    /// The size of the shared records that they lead to.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// For each, its shared record and its first record.
    pub(crate) fn places(&self) -> impl Iterator<Item = (u64, u64)> {
        self.all.iter().map(|address| (address.at.index, address.first))
    }

    /// The first record of each and the size of its shared record, newest first.
    pub(crate) fn sizes(&self) -> impl Iterator<Item = (u64, u64)> {
        self.all.iter().rev().map(|address| (address.first, address.at.len.into()))
    }

    /// The address of record `index`, which is in the log, and the first record of the next.
    pub(crate) fn of(&self, index: u64) -> Option<(Address, u64)> {
        self.all.front().filter(|first| first.first <= index)?;
        let later = self.all.partition_point(|address| address.first <= index);
        Some((self.all[later - 1], self.all.get(later).map_or(u64::MAX, |next| next.first)))
    }

    /// The span of the records whose addresses lead to any of the `shared` records, in a log that
    /// ends before `next`.
    pub(crate) fn within(&self, shared: Range<u64>, next: u64) -> Option<Range<u64>> {
        let is_within = |address: &Address| shared.contains(&address.at.index);
        let (first, last) =
            (self.all.iter().position(is_within)?, self.all.iter().rposition(is_within)?);
        Some(self.all[first].first..self.all.get(last + 1).map_or(next, |later| later.first))
    }

    /// An index among them before which no record reaches `position`.
    pub(super) fn seek(&self, position: u64) -> Option<u64> {
        let count = self.all.partition_point(|address| address.position_before() < Some(position));
        Some(self.all.get(count.checked_sub(1)?)?.first)
    }
}
