//! A log's records, each with the changes to the values that it is the first to see. It blocks.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use cairnlog_journal::internal::{JournalExt, ValueChange, time_of};

use crate::backup::format::reach::{Fingerprint, Mark};
use crate::backup::format::records::{Change, Step, Values, changes};
use crate::{Journal, Reader, Record, Result};

/// What was seen of the records so far.
#[derive(Clone, Debug)]
pub(crate) struct Trail {
    /// As the first record and the last have them.
    pub(crate) opening: Values,
    pub(crate) values: Values,
    /// Has the latest time so far, and not its record's.
    pub(crate) first: Option<Mark>,
    pub(crate) last: Mark,
    pub(crate) earliest: i64,
    pub(crate) latest: i64,
    pub(crate) fingerprints: [Option<Fingerprint>; 2],
    pub(crate) is_steady: bool,
}

#[derive(Debug)]
pub(crate) struct Steps {
    log: Journal,
    records: Reader,
    indexes: Range<u64>,
    /// Where the trail's first mark ends.
    first_end: u64,
    /// The changes to come, which are all for the records before `known_until`.
    changes: VecDeque<ValueChange>,
    known_until: u64,
    trail: Trail,
}

impl Steps {
    /// For the records from after `before` to `end`.
    pub(crate) fn new(log: &Journal, before: Mark, end: u64, first_end: u64) -> Self {
        let (opening, values, first, fingerprints) = Default::default();
        let (earliest, latest, is_steady) = (i64::MAX, i64::MIN, true);
        let trail = Trail {
            opening,
            values,
            first,
            last: before,
            earliest,
            latest,
            fingerprints,
            is_steady,
        };
        let (indexes, changes) = (before.end..end, VecDeque::new());
        let records = log.reader(indexes.clone());
        Self { log: log.clone(), records, indexes, first_end, changes, known_until: 0, trail }
    }

    pub(crate) fn into_trail(self) -> Trail {
        self.trail
    }

    /// Brings the values up to record `index`.
    #[inline]
    fn changes_at(&mut self, index: u64) -> Result<Vec<Change>> {
        let values = &mut self.trail.values;
        if index >= self.known_until {
            let history = self.log.value_history(index)?;
            (self.known_until, self.changes) = (history.indexes.end, history.changes.into());
            return Ok(changes(&std::mem::replace(values, history.opening), values));
        } else if self.changes.front().is_none_or(|next| next.index > index) {
            return Ok(Vec::new());
        }
        let due = std::iter::from_fn(|| self.changes.pop_front_if(|next| next.index <= index));
        let mut due = BTreeMap::from_iter(due.map(|change| (change.name, change.value)));
        due.retain(|name, value| values.get(name) != value.as_ref());
        for (name, value) in due.clone() {
            ValueChange { index, name, value }.apply(values);
        }
        Ok(due.into_iter().collect())
    }

    #[inline]
    fn note(&mut self, record: &Record, has_changes: bool) {
        let (trail, index, time) = (&mut self.trail, record.index(), time_of(record));
        if index == self.indexes.start {
            trail.opening = trail.values.clone();
            trail.fingerprints[0] = Some(Fingerprint::of(record));
        } else {
            trail.is_steady &= !has_changes && time >= trail.latest;
        }
        (trail.earliest, trail.latest) = (trail.earliest.min(time), trail.latest.max(time));
        let position = record.position().or(trail.last.position);
        trail.last = Mark { end: index + 1, position, time };
        if trail.last.end == self.first_end {
            trail.first = Some(Mark { time: trail.latest, ..trail.last });
        }
        if trail.last.end == self.indexes.end {
            trail.fingerprints[1] = Some(Fingerprint::of(record));
        }
    }
}

impl Iterator for Steps {
    type Item = Result<Step>;

    #[inline]
    fn next(&mut self) -> Option<Result<Step>> {
        let index = Some(self.trail.last.end).filter(|&index| index < self.indexes.end)?;
        let step = self.changes_at(index).and_then(|changes| {
            let record = self.records.next().unwrap_or_else(|| Err(super::rewritten()))?;
            self.note(&record, !changes.is_empty());
            Ok((changes, record))
        });
        Some(step)
    }
}
