//! A catalogue as a series of batches. No I/O.

use std::ops::Range;

use super::member::Basis;
use super::parts::push_entry;
use super::replay::Placed;
use crate::format::set::{Catalogue, Kind, MemberId};
use crate::log::Batch;

/// Commits go on between batches of this size, and on a full disk one fits in a reserve.
const CHUNK: usize = 192 << 10;

/// One member's part of a catalogue.
#[derive(Debug)]
pub(super) struct Restated<'a> {
    pub(super) member: MemberId,
    pub(super) name: &'a str,
    pub(super) basis: &'a Basis,
    pub(super) carried: &'a [Placed],
}

/// Gives each member's entry and its carried changes, and then all entries again. So the two copies
/// lie in different frames, and one fault seldom takes both.
#[derive(Debug)]
pub(super) struct Chunks<'a> {
    members: Vec<Restated<'a>>,
    /// How many entries have been given, and how many changes since the last.
    entries: usize,
    changes: usize,
    /// Where the batches lie.
    written: Vec<Range<u64>>,
    bytes: u64,
}

impl<'a> Chunks<'a> {
    pub(super) fn new(members: Vec<Restated<'a>>) -> Self {
        Self { members, entries: 0, changes: 0, written: Vec::new(), bytes: 0 }
    }

    pub(super) fn next_batch(&mut self) -> Option<Batch> {
        let mut batch = Batch::new();
        while batch.encoded_len() < CHUNK {
            let last = self.entries.checked_sub(1).and_then(|last| self.members.get(last));
            if let Some((_, change)) = last.and_then(|last| last.carried.get(self.changes)) {
                batch.push_item(change.len(), change.time, |out| change.put_carried(out));
                self.changes += 1;
            } else if self.entries == self.members.len() && !batch.is_empty() {
                break;
            } else if self.entries < 2 * self.members.len() {
                let Restated { member, name, basis, carried } =
                    self.members[self.entries % self.members.len()];
                push_entry(&mut batch, Kind::Entry, &basis.entry(member, name, carried.len()));
                (self.entries, self.changes) = (self.entries + 1, 0);
            } else {
                break;
            }
        }
        self.bytes += batch.encoded_len() as u64;
        (!batch.is_empty()).then_some(batch)
    }

    /// Notes where the last batch lies.
    pub(super) fn note(&mut self, indexes: Range<u64>) {
        self.written.push(indexes);
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// What says where all of it lies, once that is written.
    pub(super) fn catalogue(&self, cut: u64, next_id: MemberId) -> Catalogue {
        let bounds = self.written.first().zip(self.written.last());
        let indexes = bounds.map_or(cut..cut, |(first, last)| first.start..last.end);
        Catalogue { cut, indexes, members: self.members.len() as u64, next_id }
    }

    /// For each member, where its carried changes lie.
    pub(super) fn carried_indexes(&self) -> Vec<Vec<u64>> {
        let mut indexes = self.written.iter().cloned().flatten();
        self.members
            .iter()
            .map(|it| indexes.by_ref().take(1 + it.carried.len()).skip(1).collect())
            .collect()
    }
}

/// The most that a catalogue takes for a member, besides its carried changes.
pub(super) fn entries_len(name: &str, basis: &Basis) -> u64 {
    2 * (160 + name.len() + basis.state.encoded_bound()) as u64
}
