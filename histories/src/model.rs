//! What a journal should hold: a vector and two maps.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::SystemTime;

use cairnlog_journal::{Base, Batch, Bytes, CommitBy, Entry, ErrorKind, Journal, Record};

#[derive(Clone)]
pub(crate) struct Rec {
    pub(crate) data: Bytes,
    pub(crate) term: u64,
    pub(crate) position: Option<u64>,
    /// Absent if it is the clock's.
    pub(crate) time: Option<SystemTime>,
    /// The number of the version that appended it.
    pub(crate) born: usize,
}

impl Rec {
    pub(crate) fn is(&self, record: &Record) -> bool {
        (self.term, self.position, &self.data) == (record.term(), record.position(), record.data())
            && record.time().is_some_and(|time| self.time.is_none_or(|given| given == time))
    }
}

/// One request of a batch.
#[derive(Clone)]
pub(crate) enum Change {
    Append { data: Bytes, term: Option<u64>, position: Option<u64>, time: Option<SystemTime> },
    Expect(u64),
    StartAt(u64),
    TruncateFrom(u64),
    Compact(u64),
    ForceCompact(u64),
    Reset(Base),
    Commit(u64),
    SetValue(&'static str, Bytes),
    RemoveValue(&'static str),
    Hold(&'static str, u64),
    Release(&'static str),
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Append { data, term, position, .. } => {
                write!(f, "append {}B", data.len())?;
                term.iter().try_for_each(|term| write!(f, " term {term}"))?;
                position.iter().try_for_each(|position| write!(f, " @{position}"))
            }
            Self::Expect(index) => write!(f, "expect {index}"),
            Self::StartAt(index) => write!(f, "start at {index}"),
            Self::TruncateFrom(index) => write!(f, "truncate from {index}"),
            Self::Compact(index) => write!(f, "compact through {index}"),
            Self::ForceCompact(index) => write!(f, "force compaction through {index}"),
            Self::Reset(base) => write!(f, "reset to {base:?}"),
            Self::Commit(index) => write!(f, "commit {index}"),
            Self::SetValue(name, value) => write!(f, "set {name} to {}B", value.len()),
            Self::RemoveValue(name) => write!(f, "remove {name}"),
            Self::Hold(name, index) => write!(f, "hold {name} from {index}"),
            Self::Release(name) => write!(f, "release {name}"),
        }
    }
}

pub(crate) fn batch_of(changes: &[Change]) -> Batch {
    changes.iter().fold(Batch::new(), |batch, change| match *change {
        Change::Append { ref data, term, position, time } => {
            let entry = term.into_iter().fold(Entry::new(data), Entry::term);
            let entry = time.into_iter().fold(entry, Entry::time);
            batch.append(position.into_iter().fold(entry, Entry::position))
        }
        Change::Expect(index) => batch.expect_index(index),
        Change::StartAt(index) => batch.start_at(index),
        Change::TruncateFrom(index) => batch.truncate_from(index),
        Change::Compact(index) => batch.compact_through(index),
        Change::ForceCompact(index) => batch.force_compact_through(index),
        Change::Reset(base) => batch.reset(base),
        Change::Commit(index) => batch.commit_through(index),
        Change::SetValue(name, ref value) => batch.set_value(name, value),
        Change::RemoveValue(name) => batch.remove_value(name),
        Change::Hold(name, index) => batch.hold_from(name, index),
        Change::Release(name) => batch.release_hold(name),
    })
}

/// All that a journal tells without I/O.
#[derive(Clone, PartialEq)]
pub(crate) struct Outline {
    pub(crate) indexes: Range<u64>,
    pub(crate) base: Option<Base>,
    pub(crate) commit: Option<u64>,
    pub(crate) last_position: Option<u64>,
    pub(crate) values: BTreeMap<String, Bytes>,
    /// Each with its first index, and whether it is broken.
    pub(crate) holds: BTreeMap<String, (u64, bool)>,
}

impl Outline {
    pub(crate) fn of(journal: &Journal) -> Self {
        Self {
            indexes: journal.indexes().start..journal.next_index(),
            base: journal.base(),
            commit: journal.commit_index(),
            last_position: journal.last_position(),
            values: journal.values().into_iter().collect(),
            holds: journal.holds().into_iter().map(|h| (h.name, (h.from, h.broken))).collect(),
        }
    }
}

impl fmt::Debug for Outline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { indexes, base, commit, last_position, values, holds } = self;
        let values: Vec<_> = values.iter().map(|(name, value)| (name, value.len())).collect();
        write!(f, "{indexes:?} after {base:?}, commit {commit:?}, position {last_position:?}, ")?;
        write!(f, "values {values:?}, holds {holds:?}")
    }
}

#[derive(Clone)]
pub(crate) struct Log {
    pub(crate) outline: Outline,
    pub(crate) records: Vec<Rec>,
    pub(crate) commit_by: CommitBy,
}

impl Log {
    pub(crate) fn new(commit_by: CommitBy) -> Self {
        let (base, commit, last_position, values, holds) = Default::default();
        let outline = Outline { indexes: 1..1, base, commit, last_position, values, holds };
        Self { outline, records: Vec::new(), commit_by }
    }

    pub(crate) fn indexes(&self) -> Range<u64> {
        self.outline.indexes.clone()
    }

    pub(crate) fn get(&self, index: u64) -> Option<&Rec> {
        self.records.get(index.checked_sub(self.outline.indexes.start)? as usize)
    }

    pub(crate) fn has(&self, record: &Record) -> bool {
        self.get(record.index()).is_some_and(|rec| rec.is(record))
    }

    /// The first index that is not committed.
    pub(crate) fn commit_end(&self) -> u64 {
        self.outline.commit.map_or(self.outline.indexes.start, |commit| commit + 1)
    }

    /// The term of the last record before `end`, and the highest position up to there.
    pub(crate) fn stamp(&self, end: u64) -> (u64, Option<u64>) {
        let count = (end - self.outline.indexes.start).min(self.records.len() as u64);
        let (records, base) = (&self.records[..count as usize], self.outline.base);
        let term = records.last().map(|rec| rec.term).or(base.map(|base| base.term));
        let position = records.iter().rev().find_map(|rec| rec.position);
        (term.unwrap_or(1), position.or(base.and_then(|base| base.position)))
    }

    /// What a search among `visible` finds, unless `position` is compacted.
    pub(crate) fn find_position(&self, position: u64, visible: Range<u64>) -> Option<u64> {
        match (self.outline.last_position, self.outline.base) {
            (None, Some(base)) if position <= base.index => None,
            (None, _) => Some(position.clamp(visible.start, visible.end)),
            (_, Some(base)) if Some(position) <= base.position => None,
            _ => {
                let reaches = |&index: &u64| self.get(index).unwrap().position >= Some(position);
                Some(visible.clone().find(reaches).unwrap_or(visible.end))
            }
        }
    }

    /// Carries out one request, as part of version `born`.
    pub(crate) fn apply(&mut self, change: &Change, born: usize) -> Result<(), ErrorKind> {
        use ErrorKind::{Compacted, Conflict, InvalidInput, Protected};
        let Range { start: first, end: next } = self.indexes();
        let Outline { commit, base, last_position, .. } = self.outline;
        match *change {
            Change::Append { position: Some(position), .. } if Some(position) <= last_position => {
                return Err(InvalidInput);
            }
            Change::Append { ref data, term, position, time } => {
                let term = term.or(self.records.last().map(|rec| rec.term));
                let term = term.or(base.map(|base| base.term)).unwrap_or(1);
                self.records.push(Rec { data: data.clone(), term, position, time, born });
                self.outline.indexes.end += 1;
                self.outline.last_position = position.or(last_position);
            }
            Change::StartAt(index) if base.is_none() && first == next => {
                self.outline.indexes = index..index;
                self.update_holds(|_| (index, false));
            }
            Change::Expect(index) | Change::StartAt(index) if index != next => {
                return Err(Conflict);
            }
            Change::Expect(_) | Change::StartAt(_) => {}
            Change::TruncateFrom(index) if index >= next => {}
            Change::TruncateFrom(index) if Some(index) <= commit => return Err(Protected),
            Change::TruncateFrom(index) => {
                let next = index.max(first);
                self.records.truncate((next - first) as usize);
                (self.outline.indexes.end, self.outline.last_position) = (next, self.stamp(next).1);
                self.update_holds(|from| (from.min(next), false));
            }
            Change::Compact(index) | Change::ForceCompact(index) if index < first => {}
            Change::Compact(index) if self.keeps(index) => return Err(Protected),
            Change::Compact(index) | Change::ForceCompact(index) => {
                let (term, position) = self.stamp(index + 1);
                self.records.drain(..((index + 1).min(next) - first) as usize);
                self.outline.indexes = index + 1..next.max(index + 1);
                self.outline.base = Some(Base::new(index, term).with_position(position));
                self.outline.commit = commit.max(Some(index));
                self.update_holds(|from| (from, from <= index));
            }
            Change::Reset(base) if Some(base.index) < commit => return Err(Protected),
            Change::Reset(base) => {
                self.records.clear();
                self.outline.indexes = base.index + 1..base.index + 1;
                (self.outline.base, self.outline.commit) = (Some(base), Some(base.index));
                self.outline.last_position = base.position;
                self.update_holds(|from| (from, from != base.index + 1));
            }
            Change::Commit(index) if index >= next => return Err(Conflict),
            Change::Commit(index) if index < first => {}
            Change::Commit(index) => self.outline.commit = commit.max(Some(index)),
            Change::SetValue(name, ref value) => {
                self.outline.values.insert(name.to_owned(), value.clone());
            }
            Change::RemoveValue(name) => _ = self.outline.values.remove(name),
            Change::Hold(_, from) if from < first => return Err(Compacted),
            Change::Hold(_, from) if from > next => return Err(Conflict),
            Change::Hold(name, from) => _ = self.outline.holds.insert(name.into(), (from, false)),
            Change::Release(name) => _ = self.outline.holds.remove(name),
        }
        Ok(())
    }

    /// Whether compaction must be forced to drop record `index`.
    fn keeps(&self, index: u64) -> bool {
        index >= self.outline.indexes.end
            || self.outline.holds.values().any(|&(from, broken)| !broken && from <= index)
            || (self.commit_by == CommitBy::Caller && Some(index) > self.outline.commit)
    }

    fn update_holds(&mut self, update: impl Fn(u64) -> (u64, bool)) {
        let intact = self.outline.holds.values_mut().filter(|(_, broken)| !broken);
        intact.for_each(|hold| *hold = update(hold.0));
    }
}
