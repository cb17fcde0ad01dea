//! The journal's small state, which operations change and every segment header restates.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use cairnlog_base::internal::ErrorExt;
use cairnlog_base::{Error, ErrorKind};

use crate::format::op::Op;
use crate::format::state::{ENTRY_LEN, FIXED_LEN, StoredState};
use crate::format::{Flaw, Seq, Stamp};
use crate::options::{CommitBy, Options};

/// The named value that marks the journal of a store without a state. As a value it goes wherever
/// the others go, also through the first release. The application does not see it.
pub(crate) const STATELESS: &str = "\0cairnlog stateless";

/// What is chosen at creation and never changes.
#[derive(Debug, PartialEq)]
pub(crate) struct Identity {
    pub(crate) label: String,
    pub(crate) commit_by: CommitBy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HoldState {
    pub(crate) from: u64,
    pub(crate) broken: bool,
    /// The record with which it ends, if it is a checkpoint.
    pub(crate) checkpoint: Option<u64>,
}

impl HoldState {
    /// The operation that gives a hold this state.
    pub(crate) fn op(self, name: &str) -> Op {
        let Self { from, broken, checkpoint } = self;
        Op::Hold { name: name.to_owned(), from, broken, checkpoint }
    }

    fn encoded_len(self, name: &str) -> usize {
        ENTRY_LEN + name.len() + self.checkpoint.map_or(0, |_| 8)
    }
}

/// Cheap to clone, so that a batch can be tried on a copy.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct State {
    /// The records are `first..next`, and those before `commit_end` are committed.
    pub(crate) first: u64,
    pub(crate) commit_end: u64,
    pub(crate) next: u64,
    /// Describes record `first - 1`. Absent while the log is whole.
    pub(crate) base: Option<Stamp>,
    /// Describes record `next - 1`.
    pub(crate) last: Stamp,
    pub(crate) first_segment: Seq,
    /// Counts truncations and resets, wrapping. It tells repair whether a lost frame held one.
    pub(crate) cuts: u32,
    pub(crate) named: Arc<Named>,
}

/// The parts of the state that are costly to copy and seldom change.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Named {
    pub(crate) identity: Arc<Identity>,
    pub(crate) values: BTreeMap<String, Bytes>,
    /// The encoded size of the values, which is what their limit counts.
    pub(crate) values_len: usize,
    pub(crate) holds: BTreeMap<String, HoldState>,
    holds_len: usize,
    pub(crate) intent: Bytes,
}

impl State {
    pub(crate) fn new(identity: Identity) -> Self {
        let named = Named {
            identity: Arc::new(identity),
            values: BTreeMap::new(),
            values_len: 0,
            holds: BTreeMap::new(),
            holds_len: 0,
            intent: Bytes::new(),
        };
        Self {
            first: 1,
            commit_end: 1,
            next: 1,
            base: None,
            last: Stamp::INITIAL,
            first_segment: Seq(1),
            cuts: 0,
            named: Arc::new(named),
        }
    }

    /// That of a journal which is created with `options`.
    pub(crate) fn created(options: &Options) -> Self {
        let (label, commit_by) = (options.label.clone(), options.commit_by.unwrap_or_default());
        let mut state = Self::new(Identity { label: label.unwrap_or_default(), commit_by });
        if options.stateless == Some(true) {
            state.apply(&Op::SetValue { name: STATELESS.to_owned(), value: Bytes::new() });
        }
        state
    }

    pub(crate) fn is_stateless(&self) -> bool {
        self.named.values.contains_key(STATELESS)
    }

    /// The error for a call that has `asked` for an index which the log's bounds rule out.
    pub(crate) fn refusal(
        &self,
        kind: ErrorKind,
        asked: impl Into<Option<u64>>,
        why: String,
    ) -> Error {
        Error::new(kind, why).with_indexes(asked, self.first..self.next)
    }

    /// Whether the log has neither records nor a past, so that it may start anywhere.
    pub(crate) fn is_blank(&self) -> bool {
        self.base.is_none() && self.first == self.next
    }

    /// Whether `op` can follow. The writer's own operations always can.
    pub(crate) fn admits(&self, op: &Op) -> bool {
        match *op {
            Op::Append { first, next, .. } => first == self.next && next > first,
            Op::Cut { next, .. } => (self.commit_end..self.next).contains(&next),
            // Dropping nothing gives a whole log a base, when a snapshot lies before it.
            Op::Compact { first, .. } => {
                first > self.first || (first == self.first && first > 0 && self.base.is_none())
            }
            Op::Reset { first, base: Some(_) } => {
                first > 0 && (first >= self.commit_end || !self.has_committed())
            }
            Op::Reset { base: None, .. } => self.is_blank(),
            Op::Retain { segment } => (self.first_segment..Seq::MAX).contains(&segment),
            Op::Commit { end } => end <= self.next,
            _ => true,
        }
    }

    /// Checks that the operations of a frame can follow, one after another.
    pub(crate) fn check(&self, ops: &[Op]) -> Result<(), Flaw> {
        let mut state = self.clone();
        for op in ops {
            if !state.admits(op) {
                return Err(Flaw::Senseless("a frame does not follow from those before it"));
            }
            state.apply(op);
        }
        Ok(())
    }

    pub(crate) fn has_committed(&self) -> bool {
        self.base.is_some() || self.commit_end > self.first
    }

    /// Carries out an operation that the state [`admits`](Self::admits).
    pub(crate) fn apply(&mut self, op: &Op) {
        if matches!(op, Op::Cut { .. } | Op::Reset { .. }) {
            self.cuts = self.cuts.wrapping_add(1);
        }
        match *op {
            Op::Append { next, last, .. } => (self.next, self.last) = (next, last),
            Op::Cut { next, last } => {
                (self.next, self.last) = (next, last);
                self.end_checkpoints(next);
                // The records that take these indexes are new to the holder.
                self.update_holds(|hold| hold.from = hold.from.min(next));
            }
            Op::Compact { first, base } => {
                if first >= self.next {
                    (self.next, self.last) = (first, base);
                }
                (self.first, self.base) = (first, Some(base));
                self.commit_end = self.commit_end.max(first);
                self.update_holds(|hold| hold.broken = hold.from < first);
            }
            Op::Reset { first, base } => {
                (self.first, self.commit_end, self.next) = (first, first, first);
                (self.base, self.last) = (base, base.unwrap_or(Stamp::INITIAL));
                self.end_checkpoints(first);
                self.update_holds(|hold| match base {
                    Some(_) => hold.broken = hold.from != first,
                    None => hold.from = first,
                });
            }
            Op::Retain { segment } => self.first_segment = segment,
            Op::Commit { end } => self.commit_end = self.commit_end.max(end),
            _ => Arc::make_mut(&mut self.named).apply(op),
        }
    }

    /// Ends the checkpoints at the records from `next` on.
    pub(crate) fn end_checkpoints(&mut self, next: u64) {
        let ended = self.named.holds.iter().filter(|(_, hold)| hold.checkpoint >= Some(next));
        for name in ended.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            Arc::make_mut(&mut self.named).remove_hold(&name);
        }
    }

    fn update_holds(&mut self, update: impl Fn(&mut HoldState)) {
        if !self.named.holds.is_empty() {
            let holds = Arc::make_mut(&mut self.named).holds.values_mut();
            holds.filter(|hold| !hold.broken).for_each(update);
        }
    }

    /// The intact hold that keeps the most records, and the first that it keeps.
    pub(crate) fn lowest_hold(&self) -> Option<(&str, u64)> {
        let intact = self.named.holds.iter().filter(|(_, hold)| !hold.broken);
        intact.map(|(name, hold)| (name.as_str(), hold.from)).min_by_key(|&(_, from)| from)
    }

    /// The most that it takes when it is stored.
    pub(crate) fn encoded_bound(&self) -> usize {
        let Named { identity, values_len, holds_len, intent, .. } = &*self.named;
        FIXED_LEN + identity.label.len() + values_len + holds_len + intent.len()
    }

    pub(crate) fn stored(&self) -> StoredState {
        let Self { first, commit_end, next, base, last, first_segment, cuts, .. } = *self;
        let Named { identity, values, holds, intent, .. } = &*self.named;
        let values = values.clone().into_iter().map(|(name, value)| Op::SetValue { name, value });
        let holds = holds.iter().map(|(name, hold)| hold.op(name));
        let intent = (!intent.is_empty()).then(|| Op::Intent { intent: intent.clone() });
        StoredState {
            label: identity.label.clone(),
            caller_commits: identity.commit_by == CommitBy::Caller,
            named: values.chain(holds).chain(intent).collect(),
            cuts,
            first_segment,
            first,
            commit_end,
            next,
            last,
            base,
        }
    }
}

impl From<StoredState> for State {
    fn from(stored: StoredState) -> Self {
        let StoredState { first, commit_end, next, base, last, first_segment, cuts, .. } = stored;
        let commit_by = if stored.caller_commits { CommitBy::Caller } else { CommitBy::Journal };
        let Self { mut named, .. } = Self::new(Identity { label: stored.label, commit_by });
        stored.named.iter().for_each(|op| Arc::make_mut(&mut named).apply(op));
        Self { first, commit_end, next, base, last, first_segment, cuts, named }
    }
}

/// What a named value counts towards the limit.
pub(super) fn value_len(name: &str, value: &[u8]) -> usize {
    ENTRY_LEN + name.len() + value.len()
}

impl Named {
    fn apply(&mut self, op: &Op) {
        match op {
            Op::SetValue { name, value } => {
                self.remove_value(name);
                self.values_len += value_len(name, value);
                self.values.insert(name.clone(), value.clone());
            }
            Op::RemoveValue { name } => self.remove_value(name),
            &Op::Hold { ref name, from, broken, checkpoint } => {
                let hold = HoldState { from, broken, checkpoint };
                self.remove_hold(name);
                self.holds_len += hold.encoded_len(name);
                self.holds.insert(name.clone(), hold);
            }
            Op::Release { name } => self.remove_hold(name),
            Op::Intent { intent } => self.intent = intent.clone(),
            _ => unreachable!("the state handles operations on the log's bounds"),
        }
    }

    fn remove_hold(&mut self, name: &str) {
        self.holds_len -= self.holds.remove(name).map_or(0, |old| old.encoded_len(name));
    }

    fn remove_value(&mut self, name: &str) {
        self.values_len -= self.values.remove(name).map_or(0, |old| value_len(name, &old));
    }
}
