//! What the named values were at each of a run of records. No I/O.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::{STATELESS, State};
use crate::format::op::Op;

/// A change to a named value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueChange {
    /// The first record that sees it.
    pub index: u64,
    /// The value's name.
    pub name: String,
    /// Absent if it was removed.
    pub value: Option<Bytes>,
}

impl ValueChange {
    /// Carries it out.
    pub fn apply(self, values: &mut BTreeMap<String, Bytes>) {
        match self.value {
            Some(value) => values.insert(self.name, value),
            None => values.remove(&self.name),
        };
    }
}

/// The application's values as the batch of each record in `indexes` left them.
#[derive(Clone, Debug)]
pub struct ValueHistory {
    /// The records that it tells of.
    pub indexes: Range<u64>,
    /// What the changes start from.
    pub opening: BTreeMap<String, Bytes>,
    /// In order.
    pub changes: Vec<ValueChange>,
}

impl ValueHistory {
    /// That of the records which will be appended to a log in `state`.
    pub(crate) fn after(state: &State) -> Self {
        let mut opening = state.named.values.clone();
        opening.remove(STATELESS);
        Self { indexes: state.next..u64::MAX, opening, changes: Vec::new() }
    }

    /// Takes in an operation that finds the log ending before `next`.
    pub(crate) fn note(&mut self, op: &Op, next: u64) {
        let (name, value) = match op {
            // A copy, since the value may be a slice of a large frame.
            Op::SetValue { name, value } => (name, Some(Bytes::copy_from_slice(value))),
            Op::RemoveValue { name } => (name, None),
            // Values outlast a truncation, so the record that comes next sees all changes so far.
            Op::Cut { next, .. } | Op::Reset { first: next, .. } => {
                let later = self.changes.iter_mut().rev().take_while(|it| it.index > *next);
                later.for_each(|change| change.index = *next);
                self.indexes.start = self.indexes.start.min(*next);
                return;
            }
            _ => return,
        };
        // Only the last counts of those that come between two records.
        let mut pending = self.changes.iter_mut().rev().take_while(|it| it.index == next);
        match pending.find(|it| it.name == *name) {
            _ if name == STATELESS => {}
            Some(change) => change.value = value,
            None => self.changes.push(ValueChange { index: next, name: name.clone(), value }),
        }
    }

    /// Narrows it to the records from `index` on. The opening values are then that record's.
    pub(crate) fn forget_before(&mut self, index: u64) {
        let seen = self.changes.partition_point(|change| change.index <= index);
        self.changes.drain(..seen).for_each(|change| change.apply(&mut self.opening));
        self.indexes.start = self.indexes.start.max(index);
    }
}
