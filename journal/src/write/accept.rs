//! Accepting a batch: giving it indexes, and a place in space that is already allocated. No I/O.

use std::ops::Range;

use bytes::Bytes;
use cairnlog_base::{Error, Result};

use super::resolve::{Lookups, Resolved, Unresolved, resolve};
use super::space::Claim;
use super::{Roll, Ticket};
use crate::batch::{Frozen, check_size};
use crate::format::op::Op;
use crate::format::{BLOCK, Place, block_end, footer, frame, header};
use crate::limits::MAX_ENCODED_BATCH_BYTES;
use crate::log::terms::MOST_IN_SEGMENT;
use crate::log::{STRIDE, State};
use crate::shared::{Core, Shared};

/// What a journal may queue even when the shared budget is spent, so that it still groups commits.
const QUEUE_FLOOR: usize = 64 << 10;
/// Roughly the memory that a queued batch takes besides its encoding.
const BATCH_OVERHEAD: usize = 128;

#[derive(Debug)]
pub(super) enum Attempt {
    Accepted(Ticket, Range<u64>),
    NeedsRoom,
    /// It needs the reserve to be full, and a spare of this length if that is not zero.
    NeedsSpace(u64),
    /// The segment that it is to go into is not in place yet.
    NeedsRoll,
    NeedsLookup(u64),
}

/// What a batch adds to a segment, at most.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    bytes: usize,
    marks: usize,
    terms: usize,
    /// The length of the state after it.
    state: usize,
}

impl Size {
    fn of(ops: &[(Op, Bytes)], state: &State) -> Self {
        // The extra operation says which segments are still needed.
        let mut size =
            Self { bytes: Op::MAX_PLAIN_LEN, state: state.encoded_bound(), ..Self::default() };
        for (op, records) in ops {
            size.bytes += op.encoded_len() + records.len();
            if !records.is_empty() {
                size.marks += records.len() / STRIDE + 1;
                size.terms += 1;
            }
        }
        size
    }

    /// The length of a segment that holds only this, after a header that restates `before`.
    pub(super) fn alone(self, before: &State) -> u64 {
        let header = (header::FIXED + before.encoded_bound()).next_multiple_of(BLOCK);
        let frame = (frame::OVERHEAD + self.bytes).next_multiple_of(BLOCK);
        (header + frame + footer::bound(self.state, self.terms + 1, self.marks)) as u64
    }
}

impl Shared {
    /// `no_space` is why the last demand for space was not met.
    pub(super) fn attempt(
        &self,
        core: &mut Core,
        batch: &Frozen,
        lookups: &Lookups,
        no_space: Option<&Error>,
    ) -> Result<Attempt> {
        core.check_sound()?;
        let queued = core.writer.pipeline.queued_bytes;
        let limit = self.options.queue_bytes;
        let limit = if self.options.budget.is_spent() { limit.min(QUEUE_FLOOR) } else { limit };
        if queued > 0 && queued + batch.encoded.len() > limit {
            return Ok(Attempt::NeedsRoom);
        }
        let limit = core.writer.compaction_limit;
        let Resolved { mut ops, state } = match resolve(batch, &core.log, lookups, limit) {
            Ok(resolved) => resolved,
            Err(Unresolved::Refused(error)) => return Err(error),
            Err(Unresolved::NeedsLookup(index)) => return Ok(Attempt::NeedsLookup(index)),
        };
        if core.writer.lazy.is_dirty() {
            ops.splice(..0, core.writer.lazy.ops(&core.log.state).map(|op| (op, Bytes::new())));
        }
        let mut appended = ops.iter().filter_map(|(op, _)| op.appended());
        let first = appended.next().map_or(state.next, |indexes| indexes.start);
        let indexes = first.min(state.next)..state.next;
        if ops.is_empty() {
            core.writer.lazy.clear();
            return Ok(Attempt::Accepted(core.writer.accepted, indexes));
        }
        let size = Size::of(&ops, &state);
        check_size(size.bytes, MAX_ENCODED_BATCH_BYTES)?;
        if !core.writer.awaits_roll()
            && let Some(len) = self.make_way(core, &ops, &state, size, no_space)?
        {
            return Ok(Attempt::NeedsSpace(len));
        }
        // Also the one that has just been planned.
        if core.writer.awaits_roll() {
            return Ok(Attempt::NeedsRoll);
        }
        Ok(Attempt::Accepted(self.enqueue(core, ops, size, batch.allocated), indexes))
    }

    /// Sees to it that the active segment has room for `size`, or says what space that needs.
    fn make_way(
        &self,
        core: &mut Core,
        ops: &[(Op, Bytes)],
        after: &State,
        size: Size,
        no_space: Option<&Error>,
    ) -> Result<Option<u64>> {
        // No open succeeds, and so nothing is compacted, until an intent has ended.
        let ends_intent = after.named.intent.is_empty() && !core.log.state.named.intent.is_empty();
        let claim = if ends_intent {
            Claim::Compaction
        } else if size.terms > 0 {
            Claim::Records
        } else if ops.iter().any(|(op, _)| matches!(op, Op::Compact { .. } | Op::Reset { .. })) {
            Claim::Compaction
        } else {
            Claim::Bookkeeping
        };
        let fits = fits(core, size);
        let (writer, active) = (&mut core.writer, &core.log.active);
        // A segment is freed only whole, so one that a compaction empties is worth leaving.
        let emptied =
            claim == Claim::Compaction && after.first == after.next && active.has_frames();
        let stays = fits && !(emptied && u64::from(active.end) > writer.capacity / 2);
        let len = if stays { 0 } else { size.alone(&core.log.state) };
        if claim == Claim::Records && !writer.space.reserve_is_full() {
            return no_space.map_or(Ok(Some(len)), |error| Err(error.clone()));
        } else if stays {
            return Ok(None);
        }
        let spare = match (writer.space.take_spare(len), no_space) {
            (Some(spare), _) => spare,
            (None, None) => return Ok(Some(len)),
            (None, Some(error)) => match writer.space.take_reserve(len, claim) {
                Some(reserve) => reserve,
                None if fits => return Ok(None),
                None => return Err(error.clone()),
            },
        };
        writer.capacity = spare.len;
        writer.resumable = true;
        writer.pipeline.close_frame(&mut core.log.active.end, self.options.pad_commits);
        let (roll, garbage) = Roll::plan(&self.disk, &self.dir, &mut core.log, spare);
        for segment in garbage {
            writer.space.discard(segment.header.seq, Some(segment), core.log.place());
        }
        writer.pipeline.push_roll(roll);
        writer.rolls.pending += 1;
        Ok(None)
    }

    fn enqueue(
        &self,
        core: &mut Core,
        ops: Vec<(Op, Bytes)>,
        size: Size,
        allocated: usize,
    ) -> Ticket {
        let ticket = Ticket(core.writer.accepted.0 + 1);
        core.writer.accepted = ticket;
        core.writer.lazy.clear();
        let offset = core.writer.pipeline.open_frame(
            &mut core.log.active,
            self.options.pad_commits,
            &self.disk,
        );
        let mut drops_records = false;
        for (op, records) in ops {
            let records = core.tail.adopt(records);
            match op.appended() {
                Some(indexes) => core.tail.push(
                    indexes,
                    &records,
                    core.log.state.last.position,
                    (ticket, allocated),
                ),
                None => drops_records = true,
            }
            let at = offset as usize + core.writer.pipeline.draft().records_end();
            core.apply(&op, &records, at);
            core.writer.pipeline.totals.bytes_appended += records.len() as u64;
            core.writer.pipeline.draft().push(op, records);
        }
        if drops_records {
            let place = Place { segment: core.log.active.header().seq, offset: offset + 1 };
            for segment in core.log.trim(core.log.state.first) {
                core.writer.space.discard(segment.header.seq, Some(segment), place);
            }
            if let Some(op) = core.log.retain() {
                core.writer.pipeline.draft().push(op, Bytes::new());
            }
        }
        core.writer.pipeline.draft().cuts = core.log.state.cuts;
        core.log.active.end = offset + core.writer.pipeline.draft().len() as u32;
        core.writer.pipeline.cover(ticket, core.log.state.next, size.bytes + BATCH_OVERHEAD);
        ticket
    }
}

/// Whether the active segment can take `size`, and its footer after that.
fn fits(core: &Core, size: Size) -> bool {
    let (log, writer) = (&core.log, &core.writer);
    let start = match writer.pipeline.has_full_frame() {
        true => block_end(log.active.end),
        false => u64::from(log.active.end),
    };
    let end = (start + (frame::OVERHEAD + size.bytes) as u64).next_multiple_of(BLOCK as u64);
    let terms = log.terms.count_since(log.active.floor) + size.terms;
    if terms > MOST_IN_SEGMENT && size.terms > 0 && log.active.has_frames() {
        return false;
    }
    let footer = footer::bound(size.state, terms, log.active_marks().len() + size.marks);
    end + footer as u64 <= writer.capacity
}
