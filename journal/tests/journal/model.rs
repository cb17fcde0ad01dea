//! What a journal should hold, as plainly as it can be said.

use std::collections::BTreeMap;

use cairnlog_journal::ErrorKind::{self, Compacted, Conflict, InvalidInput, Protected};
use cairnlog_journal::{Base, Batch, Entry, Journal, Record};

use crate::support::data;

#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// The data is made from `id` and `len`.
    Append {
        id: u64,
        len: usize,
        term: Option<u64>,
        position: Option<u64>,
    },
    Expect(u64),
    StartAt(u64),
    TruncateFrom(u64),
    Compact(u64),
    ForceCompact(u64),
    Reset(Base),
    Commit(u64),
    SetValue(&'static str, Option<u64>),
    Hold(&'static str, Option<u64>),
}

impl Step {
    pub(crate) fn add_to(&self, batch: Batch) -> Batch {
        match *self {
            Self::Append { id, len, term, position } => {
                let data = data(id, len);
                let entry = term.into_iter().fold(Entry::new(&data), Entry::term);
                batch.append(position.into_iter().fold(entry, Entry::position))
            }
            Self::Expect(index) => batch.expect_index(index),
            Self::StartAt(index) => batch.start_at(index),
            Self::TruncateFrom(index) => batch.truncate_from(index),
            Self::Compact(index) => batch.compact_through(index),
            Self::ForceCompact(index) => batch.force_compact_through(index),
            Self::Reset(base) => batch.reset(base),
            Self::Commit(index) => batch.commit_through(index),
            Self::SetValue(name, Some(value)) => batch.set_value(name, value.to_string()),
            Self::SetValue(name, None) => batch.remove_value(name),
            Self::Hold(name, Some(from)) => batch.hold_from(name, from),
            Self::Hold(name, None) => batch.release_hold(name),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Expected {
    id: u64,
    len: usize,
    term: u64,
    position: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Model {
    caller_commits: bool,
    pub(crate) first: u64,
    records: Vec<Expected>,
    base: Option<Base>,
    pub(crate) commit: Option<u64>,
    values: BTreeMap<&'static str, u64>,
    /// From where, and whether it is broken.
    pub(crate) holds: BTreeMap<&'static str, (u64, bool)>,
}

impl Model {
    pub(crate) fn new(caller_commits: bool) -> Self {
        Self { caller_commits, first: 1, ..Self::default() }
    }

    pub(crate) fn next(&self) -> u64 {
        self.first + self.records.len() as u64
    }

    /// The term and the highest position after the first `count` records.
    fn after(&self, count: usize) -> (u64, Option<u64>) {
        let base = self.base.map_or((1, None), |base| (base.term, base.position));
        self.records[..count].iter().fold(base, |(_, high), it| (it.term, it.position.or(high)))
    }

    pub(crate) fn last_position(&self) -> Option<u64> {
        self.after(self.records.len()).1
    }

    fn intact_holds(&mut self) -> impl Iterator<Item = &mut (u64, bool)> {
        self.holds.values_mut().filter(|(_, broken)| !broken)
    }

    /// After an error the model is spoiled.
    pub(crate) fn apply(&mut self, step: &Step) -> Result<(), ErrorKind> {
        let (first, next) = (self.first, self.next());
        match *step {
            Step::Append { id, len, term, position } => {
                let (last_term, high) = self.after(self.records.len());
                if position.is_some() && position <= high {
                    return Err(InvalidInput);
                }
                self.records.push(Expected { id, len, term: term.unwrap_or(last_term), position });
            }
            Step::StartAt(index) if self.base.is_none() && first == next => {
                self.first = index;
                self.intact_holds().for_each(|hold| hold.0 = index);
            }
            Step::Expect(index) | Step::StartAt(index) if index != next => return Err(Conflict),
            Step::Expect(_) | Step::StartAt(_) => {}
            Step::TruncateFrom(index) if index >= next => {}
            Step::TruncateFrom(index) if Some(index) <= self.commit => return Err(Protected),
            Step::TruncateFrom(index) => {
                self.records.truncate(index.saturating_sub(first) as usize);
                self.intact_holds().for_each(|hold| hold.0 = hold.0.min(index.max(first)));
            }
            Step::Compact(index) | Step::ForceCompact(index) if index < first => {}
            Step::Compact(index) => {
                let held = self.intact_holds().any(|hold| hold.0 <= index);
                if held || index >= next || (self.caller_commits && Some(index) > self.commit) {
                    return Err(Protected);
                }
                self.apply(&Step::ForceCompact(index))?;
            }
            Step::ForceCompact(index) => {
                let count = ((index + 1).min(next) - first) as usize;
                let (term, position) = self.after(count);
                self.records.drain(..count);
                self.base = Some(Base::new(index, term).with_position(position));
                (self.first, self.commit) = (index + 1, self.commit.max(Some(index)));
                self.intact_holds().for_each(|hold| hold.1 = hold.0 <= index);
            }
            Step::Reset(base) if Some(base.index) < self.commit => return Err(Protected),
            Step::Reset(base) => {
                self.records.clear();
                (self.first, self.base, self.commit) =
                    (base.index + 1, Some(base), Some(base.index));
                self.intact_holds().for_each(|hold| hold.1 = hold.0 != base.index + 1);
            }
            Step::Commit(index) if index >= next => return Err(Conflict),
            Step::Commit(index) if index < first => {}
            Step::Commit(index) => self.commit = self.commit.max(Some(index)),
            Step::SetValue(name, Some(value)) => _ = self.values.insert(name, value),
            Step::SetValue(name, None) => _ = self.values.remove(name),
            Step::Hold(_, Some(from)) if from < first => return Err(Compacted),
            Step::Hold(_, Some(from)) if from > next => return Err(Conflict),
            Step::Hold(name, Some(from)) => _ = self.holds.insert(name, (from, false)),
            Step::Hold(name, None) => _ = self.holds.remove(name),
        }
        Ok(())
    }

    /// What a search for `position` should find.
    pub(crate) fn find_position(&self, position: u64) -> Result<u64, ErrorKind> {
        if self.last_position().is_none() {
            let gone = self.base.is_some() && position < self.first;
            return if gone { Err(Compacted) } else { Ok(position.clamp(self.first, self.next())) };
        } else if Some(position) <= self.after(0).1 {
            return Err(Compacted);
        }
        let before = self.records.iter().take_while(|record| record.position < Some(position));
        Ok(self.first + before.count() as u64)
    }

    /// Checks all that `journal` can say without I/O.
    pub(crate) fn check_state(&self, journal: &Journal) {
        assert_eq!(journal.indexes(), self.first..self.next());
        assert_eq!((journal.base(), journal.commit_index()), (self.base, self.commit));
        assert_eq!(journal.last_position(), self.last_position());
        let values = self.values.iter().map(|(name, v)| (name.to_string(), v.to_string().into()));
        assert_eq!(journal.values(), values.collect::<Vec<_>>());
        let holds = journal.holds();
        let holds = holds.iter().map(|hold| (hold.name.as_str(), (hold.from, hold.broken)));
        assert_eq!(holds.collect::<BTreeMap<_, _>>(), self.holds);
    }

    /// Checks that `found` are the records `indexes`.
    pub(crate) fn check_records(&self, found: &[Record], indexes: std::ops::Range<u64>) {
        assert!(found.iter().map(Record::index).eq(indexes.clone()), "expected {indexes:?}");
        for record in found {
            let expected = self.records[(record.index() - self.first) as usize];
            assert_eq!((record.term(), record.position()), (expected.term, expected.position));
            assert!(*record.data() == data(expected.id, expected.len), "{}", record.index());
        }
    }
}
