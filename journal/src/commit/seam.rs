//! Where a log and its committer meet.
//!
//! The log hands an encoded batch to the [`Intake`], and is told where it will lie. As a [`Client`]
//! it hears when that is durable. Both happen under the committer's lock, and neither does I/O.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::{Error, Result};

use super::rolls::Rolls;
use super::{Allocator, Capture, Claim, Pipeline, Roll};
use crate::format::frame::Draft;
use crate::format::header::Rollover;
use crate::format::{Place, Seq};
use crate::segment::Segment;
use crate::ticket::Ticket;

/// The log whose batches a committer writes.
pub(crate) trait Client: Send + Sync {
    /// The batches through `ticket` are durable, in frames that reach `place`.
    fn durable(&self, ticket: Ticket, place: Place);

    /// Follows [`durable`](Self::durable) and any failure, outside the committer's lock.
    fn announce(&self);

    /// Segment `seq` has its footer, and its successor is in place.
    fn sealed(&self, seq: Seq);

    /// The small state now, for its second copy: the `whole` of it, or else at least what has
    /// changed since the last call. It comes outside the committer's lock.
    fn capture(&self, whole: bool) -> Option<Capture>;

    /// Comes soon after each batch and each request for it. `idle` has the last durable batch if no
    /// other has become durable since the last tick. Returns whether it wants another.
    fn tick(self: Arc<Self>, idle: Option<Ticket>) -> bool;
}

/// How a log's try at handing over a batch has ended.
#[derive(Debug)]
pub(crate) enum Offer {
    /// With the indexes to tell the caller.
    Accepted(Ticket, Range<u64>),
    Blocked(Obstacle),
    /// The log must first do I/O of its own.
    Withheld,
}

/// What a batch has to wait for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Obstacle {
    FullQueue,
    /// A full reserve, and a spare of this length if that is not zero.
    Space(u64),
    /// The segment that it is to go into is not in place yet.
    Roll,
}

/// The room that a batch needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    /// What it adds to a frame, at most.
    pub(crate) bytes: usize,
    /// What the active segment's footer takes after it, at most.
    pub(crate) footer: usize,
    /// The length of a segment that holds only this batch.
    pub(crate) alone: u64,
    /// The size that segments are to grow to from now on.
    pub(crate) segment_size: u64,
    pub(crate) claim: Claim,
    pub(crate) placement: Placement,
}

/// Whether a batch that fits may go into the active segment, if that has frames already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    Anywhere,
    /// It leaves the segment without records, and only a whole segment can be freed.
    PreferNewSegment,
    NewSegment,
}

/// The committer as a log sees it while it offers one batch.
#[derive(Debug)]
pub(crate) struct Intake<'a> {
    pub(super) pipeline: &'a mut Pipeline,
    pub(super) allocator: &'a mut Allocator,
    pub(super) rolls: &'a mut Rolls,
    pub(super) queue_limit: usize,
    /// Why this batch's demand for space was not met.
    pub(super) no_space: Option<Error>,
}

impl Intake<'_> {
    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        let queued = self.pipeline.queued_bytes();
        queued == 0 || queued + bytes <= self.queue_limit
    }

    pub(crate) fn last_ticket(&self) -> Ticket {
        self.pipeline.accepted()
    }

    /// Sees to it that the active segment can take the batch, or says what that waits for.
    ///
    /// If it takes a new segment, `roll` is told where the old one's frames end. It gives the bytes
    /// to write, and the segments that those declare garbage.
    pub(crate) fn make_way(
        &mut self,
        need: Need,
        roll: impl FnOnce(u32) -> (Rollover, Vec<Arc<Segment>>),
    ) -> Result<Option<Obstacle>> {
        if self.rolls.hold_up_batches(self.pipeline.is_streaming()) {
            return Ok(Some(Obstacle::Roll));
        }
        self.allocator.set_segment_size(need.segment_size);
        let tip = self.pipeline.tip();
        let placement = if tip.has_frames() { need.placement } else { Placement::Anywhere };
        let fits =
            placement != Placement::NewSegment && self.pipeline.fits(need.bytes, need.footer);
        let stays = fits && !(placement == Placement::PreferNewSegment && tip.is_half_full());
        let len = if stays { 0 } else { need.alone };
        if need.claim == Claim::Records && !self.allocator.reserve_is_full() {
            return self.no_space.take().map_or(Ok(Some(Obstacle::Space(len))), Err);
        } else if stays {
            return Ok(None);
        }
        let spare = match (self.allocator.take_spare(len), self.no_space.take()) {
            (Some(spare), _) => spare,
            (None, None) => return Ok(Some(Obstacle::Space(len))),
            (None, Some(error)) => match self.allocator.take_reserve(len, need.claim) {
                Some(reserve) => reserve,
                None if fits => return Ok(None),
                None => return Err(error),
            },
        };
        let (rollover, garbage) = roll(self.pipeline.close_frame());
        self.pipeline.push_roll(Roll::new(spare, rollover));
        self.allocator.discard(garbage, self.pipeline.tip().place());
        self.rolls.plan();
        Ok(self.rolls.hold_up_batches(self.pipeline.is_streaming()).then_some(Obstacle::Roll))
    }

    /// Accepts the batch for which way was made. `write` adds it to the frame at the given offset
    /// of the active segment, and returns the segments that it makes garbage. `next_index` is the
    /// log's end after it, for the watermark.
    pub(crate) fn accept(
        &mut self,
        bytes: usize,
        next_index: u64,
        now: impl FnOnce() -> Duration,
        write: impl FnOnce(Ticket, &mut Draft, u32) -> Vec<Arc<Segment>>,
    ) -> Ticket {
        let (garbage, within_frame) = self.pipeline.add(bytes, next_index, now, write);
        self.allocator.discard(garbage, within_frame);
        self.pipeline.accepted()
    }
}
