//! What must stand in a gap, so that the log comes out of it as it once did. No I/O.
//!
//! The lost operations are not recovered. Others take their place, which have the same outcome for
//! every record that the log still has.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;

use super::{Lent, Unhealed};
use crate::format::op::Op;
use crate::format::time::{Time, TimeRun, Times};
use crate::format::{Stamp, record};
use crate::log::State;

/// Where the log ended after a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Exactly(u64),
    /// Whatever lay beyond this is dropped before any further record is appended.
    AtLeast(u64),
}

impl Reach {
    /// Goes by the operations that follow the gap, or else by `next`, the log's end after all of them.
    pub(crate) fn of<'a>(following: impl Iterator<Item = &'a Op>, next: u64) -> Self {
        let (mut committed, mut compacted, mut next) = (0, None, next);
        for op in following {
            match *op {
                Op::Commit { end } if compacted.is_none() => committed = end.max(committed),
                Op::Compact { first, .. } => compacted = Some(first),
                Op::Cut { next, .. } => return Self::AtLeast(next.saturating_add(1)),
                Op::Reset { .. } => return Self::AtLeast(committed),
                Op::Append { first, .. } => {
                    next = first;
                    break;
                }
                _ => {}
            }
        }
        if compacted == Some(next) { Self::AtLeast(committed) } else { Self::Exactly(next) }
    }

    pub(crate) fn least(self) -> u64 {
        let (Self::Exactly(next) | Self::AtLeast(next)) = self;
        next
    }
}

/// Where the log goes on after a truncation or a reset. What comes before must leave that uncommitted.
pub(crate) fn drops_to(op: &Op) -> Option<u64> {
    match *op {
        Op::Cut { next, .. } | Op::Reset { first: next, .. } => Some(next),
        _ => None,
    }
}

/// The first record from a gap on that its segment kept, and the highest position before that.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FirstKept {
    pub(crate) index: u64,
    pub(crate) position_before: Option<u64>,
}

/// All that is known of a gap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gap<'a> {
    pub(crate) before: &'a State,
    pub(crate) reach: Reach,
    /// Whether it has held a truncation or a reset.
    pub(crate) has_cut: bool,
    pub(crate) first_kept: Option<FirstKept>,
    /// The records before this are compacted, and no later operation depends on them.
    pub(crate) skippable_before: u64,
    /// Later states, which may know the record that the log goes on from.
    pub(crate) later: [&'a State; 2],
}

impl Gap<'_> {
    /// The operation that comes first, if any must, and the records that are then appended.
    pub(crate) fn bridge(self) -> Result<(Option<Op>, Range<u64>), Unhealed> {
        let Self { before, reach, has_cut, .. } = self;
        let end = match reach {
            Reach::Exactly(end) => end,
            Reach::AtLeast(end) => end.max(if has_cut { before.commit_end } else { before.next }),
        };
        let skipped = self.skippable_before.min(end);
        let stated = self.later.iter().find(|state| state.first == skipped).map(|state| state.base);
        if has_cut && before.is_blank() {
            let base = stated.unwrap_or(Some(before.last).filter(|_| skipped > 0));
            return Ok((Some(Op::Reset { first: skipped, base }), skipped..end));
        } else if skipped > before.next {
            let base = stated.flatten().unwrap_or(before.last);
            return Ok((Some(Op::Compact { first: skipped, base }), skipped..end));
        }
        // Without word of where it was cut, all that was not committed is written again.
        let kept = self.first_kept.map_or(before.commit_end, |first| first.index);
        let start = if has_cut { kept.max(skipped).min(before.next).min(end) } else { before.next };
        if start == before.next {
            return if start <= end { Ok((None, start..end)) } else { Err(Unhealed::NeedsRepair) };
        }
        let position = match self.first_kept.filter(|first| first.index == start) {
            Some(first) => first.position_before,
            None if before.last.position.is_none() => None,
            None => stated.flatten().filter(|_| start == skipped).ok_or(UNKNOWN_CUT)?.position,
        };
        let cut = Op::Cut { next: start, last: Stamp { position, ..before.last } };
        before.admits(&cut).then_some((Some(cut), start..end)).ok_or(UNKNOWN_CUT)
    }
}

const UNKNOWN_CUT: Unhealed = Unhealed::MayHaveTruncated;

/// Operations that make up for lost ones which were no appends or truncations.
#[derive(Clone, Debug, Default)]
pub(crate) struct CatchUp {
    pub(crate) needed: Vec<Op>,
    /// Rises of the commit index and of holds. No commit need have had them yet, so there may be no
    /// room for them.
    pub(crate) optional: Vec<Op>,
}

impl CatchUp {
    /// What brings `state`, after the last gap, to `after`, unless the `following` operations do.
    pub(crate) fn new<'a>(
        state: &State,
        after: &State,
        following: impl Iterator<Item = &'a Op>,
    ) -> Self {
        let (mut values, mut holds) = (BTreeSet::new(), BTreeSet::new());
        let (mut intent, mut compacts, mut retains) = (false, false, false);
        let mut commit_end = after.commit_end.min(state.next);
        for op in following {
            match op {
                Op::SetValue { name, .. } | Op::RemoveValue { name } => _ = values.insert(name),
                Op::Hold { name, .. } | Op::Release { name } => _ = holds.insert(name),
                Op::Intent { .. } => intent = true,
                Op::Compact { .. } => compacts = true,
                Op::Reset { .. } => (compacts, commit_end) = (true, 0),
                Op::Retain { .. } => retains = true,
                Op::Cut { next, .. } => commit_end = commit_end.min(*next),
                Op::Commit { end } if *end >= commit_end => commit_end = 0,
                Op::Commit { .. } | Op::Append { .. } => {}
            }
        }
        let (mut state, mut ops) = (state.clone(), Self::default());
        if let Some(base) = after.base.filter(|_| !compacts && after.first <= state.next) {
            ops.need(&mut state, Op::Compact { first: after.first, base });
        }
        if !retains && after.first_segment > state.first_segment {
            ops.need(&mut state, Op::Retain { segment: after.first_segment });
        }
        let (old, new) = (state.named.clone(), &after.named);
        if !intent && old.intent != new.intent {
            ops.needed.push(Op::Intent { intent: new.intent.clone() });
        }
        let names = BTreeSet::from_iter(old.values.keys().chain(new.values.keys()));
        for name in names.difference(&values).map(|&name| name.clone()) {
            match new.values.get(&name).cloned() {
                value if value.as_ref() == old.values.get(&name) => {}
                Some(value) => ops.needed.push(Op::SetValue { name, value }),
                None => ops.needed.push(Op::RemoveValue { name }),
            }
        }
        ops.optional
            .extend((commit_end > state.commit_end).then_some(Op::Commit { end: commit_end }));
        let names = BTreeSet::from_iter(old.holds.keys().chain(new.holds.keys()));
        for &name in names.difference(&holds) {
            match (old.holds.get(name), new.holds.get(name)) {
                (old, new) if old == new => {}
                (Some(old), Some(new)) if !old.broken && old.checkpoint == new.checkpoint => {
                    ops.optional.push(new.op(name));
                }
                (_, Some(new)) => ops.needed.push(new.op(name)),
                (_, None) => ops.needed.push(Op::Release { name: name.clone() }),
            }
        }
        ops
    }

    fn need(&mut self, state: &mut State, op: Op) {
        if state.admits(&op) {
            state.apply(&op);
            self.needed.push(op);
        }
    }

    /// All that is needed, and those of the others that fit in `room` bytes.
    pub(crate) fn within(&self, room: usize) -> Vec<Op> {
        let mut left = room.saturating_sub(self.needed.iter().map(Op::encoded_len).sum());
        let fits = |op: &&Op| left.checked_sub(op.encoded_len()).map(|rest| left = rest).is_some();
        self.needed.iter().chain(self.optional.iter().filter(fits)).cloned().collect()
    }
}

/// `before`, as far as `ops` have brought it, and no less far than `after`. Some may be missing
/// among them, so only the bounds that never fall can be relied on.
pub(crate) fn final_state<'a>(
    before: &State,
    ops: impl Iterator<Item = &'a Op>,
    after: Option<&State>,
) -> State {
    let mut state = before.clone();
    ops.for_each(|op| state.apply(op));
    if let Some(after) = after {
        // A log without a base may have been started at a lower index.
        let is_restarted = after.base.is_none() && after.cuts > state.cuts;
        if (after.first, after.base.is_some()) > (state.first, state.base.is_some()) || is_restarted
        {
            (state.first, state.base, state.commit_end) =
                (after.first, after.base, after.commit_end);
        }
        state.commit_end = state.commit_end.max(after.commit_end);
        state.first_segment = state.first_segment.max(after.first_segment);
        state.cuts = state.cuts.max(after.cuts);
    }
    state
}

/// Builds appends, a record at a time.
#[derive(Debug)]
pub(crate) struct Appends {
    done: Vec<(Op, Bytes)>,
    /// The first record of the open one.
    first: u64,
    next: u64,
    last: Stamp,
    times: Times,
    records: Vec<u8>,
}

impl Appends {
    /// They start at `first`, after a record like `last`.
    pub(crate) fn new(first: u64, last: Stamp) -> Self {
        let (done, times, records) = Default::default();
        Self { done, first, next: first, last, times, records }
    }

    /// The bytes of the open one's records.
    pub(crate) fn open_len(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn last(&self) -> Stamp {
        self.last
    }

    /// Fails if its position does not rise.
    pub(crate) fn push(&mut self, record: &Lent, time: Time) -> Result<(), Unhealed> {
        if record.position.is_some_and(|it| Some(it) <= self.last.position || it == u64::MAX) {
            return Err(Unhealed::Mismatch);
        } else if record.term != self.last.term {
            self.close();
        }
        match self.next - self.first {
            0 => self.times = Times::all(time),
            first => self.times.push(TimeRun { first, time }),
        }
        record::put(&mut self.records, record.position, &record.data);
        let position = record.position.or(self.last.position);
        (self.next, self.last) = (self.next + 1, Stamp { term: record.term, position });
        Ok(())
    }

    /// Has the next record begin another append.
    pub(crate) fn close(&mut self) {
        let (first, next) = (std::mem::replace(&mut self.first, self.next), self.next);
        if first < next {
            let (times, records) =
                (std::mem::take(&mut self.times), std::mem::take(&mut self.records));
            self.done.push((Op::Append { first, next, last: self.last, times }, records.into()));
        }
    }

    pub(crate) fn finish(mut self) -> Vec<(Op, Bytes)> {
        self.close();
        self.done
    }
}

/// The most for one gap. Each takes memory, and only a number in some file says how many there are.
pub(crate) const MOST_STAND_INS: u64 = 1 << 18;

/// Takes the place of a lost record that the log has dropped since.
pub(crate) fn stand_in(term: u64) -> Lent {
    Lent { term, position: None, time: Time::CLOCK.0, data: Bytes::new() }
}
