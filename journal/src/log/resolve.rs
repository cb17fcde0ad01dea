//! Checks a batch against the log and turns its requests into operations. No I/O.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use cairnlog_base::{Error, ErrorKind, Result};

use super::batch::{Frozen, Request, Run, check_position};
use super::state::value_len;
use super::{Base, HoldState, Log, State};
use crate::format::op::Op;
use crate::format::time::Time;
use crate::format::{Stamp, record};
use crate::limits::{MAX_HOLDS, MAX_INDEX, MAX_NAME_BYTES, MAX_VALUES_BYTES};
use crate::options::CommitBy;

/// Records that had to be read for a batch, because it cuts or compacts the log there.
#[derive(Debug, Default)]
pub(crate) struct Lookups {
    /// What was found holds until the log is next rewound.
    rewinds: u64,
    found: Vec<(u64, Stamp)>,
    wanted: u64,
    has_asked: bool,
}

impl Lookups {
    /// The record that must be read before the batch can be resolved.
    pub(crate) fn wanted(&self) -> u64 {
        self.wanted
    }

    /// Whether no record has been asked for.
    pub(crate) fn is_unused(&self) -> bool {
        !self.has_asked
    }

    pub(crate) fn supply(&mut self, stamp: Stamp) {
        self.found.push((self.wanted, stamp));
    }
}

enum Unresolved {
    Refused(Error),
    /// The record with this index must be looked up first.
    NeedsLookup(u64),
}

impl From<Error> for Unresolved {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

/// A valid batch as operations, each with its records if it is an append.
pub(crate) struct Resolved {
    pub(crate) ops: Vec<(Op, Bytes)>,
    /// The state after them, but with the values as they were: changing one would copy all.
    pub(crate) state: State,
    /// The encoded size of the values after them.
    values_len: usize,
    /// The memory that any slice of the records keeps alive.
    pub(super) allocated: usize,
    pub(crate) begins_a_segment: bool,
}

impl Resolved {
    /// The most that the state after them takes when it is stored.
    pub(crate) fn state_bound(&self) -> usize {
        self.state.encoded_bound() - self.state.named.values_len + self.values_len
    }

    /// From its first record to the log's end after it.
    pub(crate) fn indexes(&self) -> Range<u64> {
        let first = self.ops.iter().find_map(|(op, _)| op.appended()).map(|it| it.start);
        first.unwrap_or(u64::MAX).min(self.state.next)..self.state.next
    }
}

/// Gives nothing if the record that `lookups` then wants must be read first.
pub(crate) fn resolve<F>(
    batch: &Frozen,
    log: &Log<F>,
    lookups: &mut Lookups,
    compaction_floor: Option<u64>,
    now: Time,
) -> Result<Option<Resolved>> {
    if lookups.rewinds != log.rewinds() {
        *lookups = Lookups { rewinds: log.rewinds(), ..Lookups::default() };
    }
    let (ops, state) = (Vec::with_capacity(batch.requests.len()), log.state().clone());
    let begins_a_segment = matches!(batch.requests.first(), Some(Request::NewSegment));
    let (values_len, allocated) = (state.named.values_len, batch.allocated);
    let done = Resolved { ops, state, values_len, allocated, begins_a_segment };
    let (found, values) = (&lookups.found, BTreeMap::new());
    let mut resolver = Resolver { log, found, compaction_floor, now, values, done };
    for request in &batch.requests {
        let op = match resolver.op(request) {
            Ok(Some(op)) => op,
            Ok(None) => continue,
            Err(Unresolved::Refused(error)) => return Err(error),
            Err(Unresolved::NeedsLookup(index)) => {
                (lookups.wanted, lookups.has_asked) = (index, true);
                return Ok(None);
            }
        };
        assert!(resolver.done.state.admits(&op), "{op:?} would make the log unreadable");
        match request {
            Request::SetValue { name, value }
            | Request::Resolved(Op::SetValue { name, value }, _) => {
                resolver.change_value(name, Some(value_len(name, value)));
            }
            Request::RemoveValue { name } | Request::Resolved(Op::RemoveValue { name }, _) => {
                resolver.change_value(name, None);
            }
            _ => resolver.done.state.apply(&op),
        }
        let records = match request {
            Request::Append(run) => batch.encoded.slice(run.bytes.clone()),
            Request::Resolved(_, records) => records.clone(),
            _ => Bytes::new(),
        };
        resolver.done.ops.push((op, records));
    }
    // A frame does not say where its batches end. With their changes to values first, the values
    // as of a record's batch are those that a replay has when it reaches the record.
    resolver.done.ops.sort_by_key(|(op, _)| !op.changes_values());
    let named = &resolver.done.state.named;
    if resolver.done.values_len > MAX_VALUES_BYTES.max(log.state().named.values_len) {
        let message = format!("named values can take at most {MAX_VALUES_BYTES} bytes in all");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    if named.holds.len() > MAX_HOLDS.max(log.state().named.holds.len()) {
        let message = format!("a journal can have at most {MAX_HOLDS} holds");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(Some(resolver.done))
}

struct Resolver<'a, F> {
    log: &'a Log<F>,
    found: &'a [(u64, Stamp)],
    compaction_floor: Option<u64>,
    now: Time,
    /// The encoded size of each value that the batch has set so far, or nothing if it has removed it.
    values: BTreeMap<&'a str, Option<usize>>,
    done: Resolved,
}

impl<'a, F> Resolver<'a, F> {
    /// The encoded size of a value as the batch has left it so far, if it is there.
    fn value_len(&self, name: &str) -> Option<usize> {
        let stored = || self.done.state.named.values.get(name).map(|value| value_len(name, value));
        self.values.get(name).copied().unwrap_or_else(stored)
    }

    fn change_value(&mut self, name: &'a str, len: Option<usize>) {
        self.done.values_len -= self.value_len(name).unwrap_or(0);
        self.done.values_len += len.unwrap_or(0);
        self.values.insert(name, len);
    }

    /// Nothing, if the request changes nothing.
    fn op(&self, request: &Request) -> Result<Option<Op>, Unresolved> {
        let state = &self.done.state;
        Ok(match *request {
            Request::Append(ref run) => Some(append(state, run, self.now)?),
            Request::StartAt { index } if state.is_blank() && index != state.next => {
                after(index)?;
                Some(Op::Reset { first: index, base: None })
            }
            Request::Expect { index } | Request::StartAt { index } if index != state.next => {
                let message = format!("the next index is {}, not {index}", state.next);
                return Err(state.refusal(ErrorKind::Conflict, index, message).into());
            }
            Request::Expect { .. } | Request::StartAt { .. } => None,
            Request::TruncateFrom { index } => self.truncate(index)?,
            Request::Compact { through, force } => self.compact(through, force)?,
            Request::Reset(Base { index, term, position }) => {
                position.map_or(Ok(()), |position| check_position(position, None))?;
                check_uncommitted(state, after(index)?, "reset the log to")?;
                Some(Op::Reset { first: index + 1, base: Some(Stamp { term, position }) })
            }
            // A frame needs an operation, and this one changes nothing.
            Request::NewSegment => Some(Op::Commit { end: 0 }),
            Request::BreakHold { ref name, before } => {
                let hold = state.named.holds.get(name).filter(|it| !it.broken && it.from < before);
                hold.map(|&hold| HoldState { broken: true, ..hold }.op(name))
            }
            Request::GoOnFrom { .. } if state.base.is_some() => None,
            Request::GoOnFrom { index, term } if after(index)? == state.first => {
                Some(Op::Compact { first: state.first, base: Stamp { term, position: None } })
            }
            Request::GoOnFrom { index, .. } => {
                let message = format!("the log starts at {}, not after {index}", state.first);
                return Err(Error::new(ErrorKind::Conflict, message).into());
            }
            Request::Commit { through } => commit(state, through)?,
            Request::SetValue { ref name, ref value } => {
                Some(Op::SetValue { name: checked_name(name)?, value: value.clone() })
            }
            Request::RemoveValue { ref name } => {
                self.value_len(name).map(|_| Op::RemoveValue { name: name.clone() })
            }
            Request::Stands { ref watch, through } if watch.stands_through(through) => None,
            Request::Stands { through, .. } => {
                let message = format!("record {through} was truncated or reset meanwhile");
                return Err(Error::new(ErrorKind::Aborted, message).into());
            }
            Request::Resolved(ref op, _) if state.admits(op) => Some(op.clone()),
            Request::Resolved(..) => {
                let message = "the log has changed since the install was announced";
                return Err(Error::new(ErrorKind::Conflict, message).into());
            }
            Request::Hold { ref name, from } => Some(hold(state, name, from)?),
            Request::Checkpoint { ref name } => Some(self.checkpoint(name)?),
            Request::Release { ref name } => {
                state.named.holds.contains_key(name).then(|| Op::Release { name: name.clone() })
            }
        })
    }

    fn checkpoint(&self, name: &str) -> Result<Op> {
        let state = &self.done.state;
        let last = (state.first..state.next).next_back();
        let mut appended = self.done.ops.iter().filter_map(|(op, _)| op.appended());
        if !last.is_some_and(|last| appended.any(|indexes| indexes.contains(&last))) {
            let message = format!("the checkpoint {name:?} must follow its record, in one batch");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        // The journal does not know where the snapshot is, so it keeps all that it has.
        let (name, from) = (checked_name(name)?, state.first);
        Ok(Op::Hold { name, from, broken: false, checkpoint: last })
    }

    fn truncate(&self, from: u64) -> Result<Option<Op>, Unresolved> {
        let state = &self.done.state;
        if from >= state.next {
            return Ok(None);
        }
        check_uncommitted(state, from, "truncate the log to")?;
        let next = from.max(state.first);
        let last = match next == state.first {
            true => state.base.unwrap_or(Stamp::INITIAL),
            false => self.stamp(next - 1)?,
        };
        Ok((next < state.next).then_some(Op::Cut { next, last }))
    }

    fn compact(&self, through: u64, force: bool) -> Result<Option<Op>, Unresolved> {
        let state = &self.done.state;
        if through < state.first {
            return Ok(None);
        }
        if !force && let Some(obstacle) = self.obstacle(through) {
            let message = format!("cannot compact through index {through}: {obstacle}");
            return Err(Error::new(ErrorKind::Protected, message).into());
        }
        let base = if through < state.next { self.stamp(through)? } else { state.last };
        Ok(Some(Op::Compact { first: after(through)?, base }))
    }

    fn obstacle(&self, through: u64) -> Option<String> {
        let state = &self.done.state;
        let caller_commits = state.named.identity.commit_by == CommitBy::Caller;
        if through >= state.next {
            Some(format!("the log ends before it, with {} as its next index", state.next))
        } else if let Some((name, from)) = state.lowest_hold().filter(|&(_, from)| from <= through)
        {
            Some(format!("the hold {name:?} keeps the records from {from} on"))
        } else if let Some(limit) = self.compaction_floor.filter(|&limit| limit <= through) {
            let from = limit.max(state.first);
            Some(match limit {
                0 => format!("no snapshot covers the records from {from} on"),
                _ => format!("the oldest snapshot needs the records from {from} on"),
            })
        } else if caller_commits && through >= state.commit_end {
            Some(format!("the records from {} on are not committed", state.commit_end))
        } else {
            None
        }
    }

    /// Describes record `index`, which is in the log as the batch has left it so far.
    fn stamp(&self, index: u64) -> Result<Stamp, Unresolved> {
        if index + 1 == self.done.state.next {
            return Ok(self.done.state.last);
        }
        // The latest append of an index is the one that stands.
        let mut position = self.log.state().last.position;
        let mut found = None;
        for (op, records) in &self.done.ops {
            position = match *op {
                Op::Append { first, next, last, .. } => {
                    if (first..next).contains(&index) {
                        let through = record::slots(records).take((index - first + 1) as usize);
                        let own = through.filter_map(|slot| slot.position).last();
                        found = Some(Stamp { term: last.term, position: own.or(position) });
                    }
                    last.position
                }
                Op::Cut { last, .. } => last.position,
                Op::Reset { base, .. } => base.and_then(|base| base.position),
                _ => position,
            };
        }
        found.map_or_else(|| self.stored_stamp(index), Ok)
    }

    fn stored_stamp(&self, index: u64) -> Result<Stamp, Unresolved> {
        let (log, state) = (self.log, self.log.state());
        let constant = state.last.position == state.base.and_then(|base| base.position);
        if index + 1 == state.next {
            return Ok(state.last);
        } else if constant && let Some((term, _)) = log.terms().at(index) {
            return Ok(Stamp { term, position: state.last.position });
        }
        let found = self.found.iter().find(|&&(of, _)| of == index);
        found.map(|&(_, stamp)| stamp).ok_or(Unresolved::NeedsLookup(index))
    }
}

#[inline]
pub(super) fn append(state: &State, run: &Run, now: Time) -> Result<Op> {
    let next = after(state.next.saturating_add(run.count - 1))?;
    if let Some((first, _)) = run.positions {
        check_position(first, state.last.position)?;
    }
    let position = run.positions.map(|(_, last)| last).or(state.last.position);
    let last = Stamp { term: run.term.unwrap_or(state.last.term), position };
    Ok(Op::Append { first: state.next, next, last, times: run.times.accepted_at(now) })
}

pub(super) fn commit(state: &State, through: u64) -> Result<Option<Op>> {
    if through >= state.next {
        let message = format!("cannot commit index {through}: the next index is {}", state.next);
        return Err(state.refusal(ErrorKind::Conflict, through, message));
    }
    Ok((through >= state.commit_end).then_some(Op::Commit { end: through + 1 }))
}

pub(super) fn hold(state: &State, name: &str, from: u64) -> Result<Op> {
    let (kind, bound, index) = if from < state.first {
        (ErrorKind::Compacted, "first", state.first)
    } else if from > state.next {
        (ErrorKind::Conflict, "next", state.next)
    } else {
        return Ok(Op::Hold { name: checked_name(name)?, from, broken: false, checkpoint: None });
    };
    Err(state.refusal(
        kind,
        from,
        format!("cannot hold from index {from}: the {bound} index is {index}"),
    ))
}

/// Checks that the log may be cut back so that it goes on at `next`.
fn check_uncommitted(state: &State, next: u64, verb: &str) -> Result<()> {
    if next >= state.commit_end || !state.has_committed() {
        return Ok(());
    }
    let committed = state.commit_end - 1;
    let message = format!("cannot {verb} below index {committed}, which is committed");
    Err(Error::new(ErrorKind::Protected, message))
}

fn after(index: u64) -> Result<u64> {
    let too_high =
        || Error::new(ErrorKind::TooLarge, format!("an index can be at most {MAX_INDEX}"));
    index.checked_add(1).ok_or_else(too_high)
}

fn checked_name(name: &str) -> Result<String> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(name.to_owned());
    }
    let message = format!("a name must have 1 to {MAX_NAME_BYTES} bytes, not {}", name.len());
    Err(Error::new(ErrorKind::InvalidInput, message))
}
