//! Which file to allocate, fill or retire next. No I/O.
//!
//! *Spares* become segments. *Reserves* are small spares that are kept for when the disk is full.
//! *Garbage* is a segment that the log no longer needs.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cairnlog_base::{Error, Result};

use super::{Spare, Tip};
use crate::format::{BLOCK, Place, Seq};
use crate::segment::Segment;

/// The size of a run's first segment. Each further one doubles, up to the segment size.
pub(crate) const FIRST_SEGMENT: u64 = 1 << 20;
pub(super) const RESERVE_LEN: u64 = 256 << 10;
pub(super) const RESERVES: usize = 4;
/// How many spares recycling keeps at first, and how many it may learn to keep besides.
const MAX_SPARES: usize = 2;
const MAX_EXTRA_SPARES: usize = 6;
/// The pause between two steps of zero-filling. It leaves most of the device's time to commits,
/// and still fills faster than small ones use space.
pub(super) const FILL_PAUSE: Duration = Duration::from_millis(1);
/// The first and the longest wait before garbage that could not be removed is tried again.
const RETRY: RangeInclusive<Duration> = Duration::from_millis(400)..=Duration::from_secs(51);

/// How strong a batch's claim on the reserves is, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Claim {
    Records,
    Bookkeeping,
    Compaction,
}

#[derive(Debug)]
pub(super) struct Garbage {
    pub(super) seq: Seq,
    /// Absent for one that was found at the open.
    pub(super) segment: Option<Arc<Segment>>,
    /// It may go once the watermark has reached this.
    after: Place,
}

#[derive(Debug)]
pub(super) enum Chore {
    /// Remove the file, or recycle it if its length is in the range.
    Retire(Garbage, Option<RangeInclusive<u64>>),
    AddReserve,
    Remove(Spare),
    /// Allocate a spare, or grow this one.
    Allocate {
        spare: Option<Spare>,
        wanted: u64,
        least: u64,
    },
    /// Write some more zeros.
    Fill(Spare),
    /// Nothing but waking the caller whose preallocation is complete.
    Announce,
}

/// What a chore has come to.
#[derive(Debug)]
pub(super) enum Done {
    Nothing,
    Spare(Spare),
    Reserve(Spare),
    Freed,
    Recycled(Spare),
    /// It is pinned, or could not be removed.
    Stuck(Garbage),
    /// A file could not be made. That ends any demand for `least` bytes or more.
    NoFile {
        cause: Error,
        least: u64,
    },
}

/// What the choice of a chore depends on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outlook {
    pub(super) tip: Tip,
    pub(super) watermark: Place,
    /// How far the watermark will come by itself.
    pub(super) reachable: Place,
    pub(super) bulk: bool,
    pub(super) closing: bool,
}

/// The demand for space of the submit that has the turn.
#[derive(Debug, Default)]
pub(super) enum Demand {
    #[default]
    None,
    /// For a full reserve and, unless this is zero, a spare of this length.
    Waiting(u64),
    Met,
    Refused(Error),
}

/// Spares that the application has asked to have ready.
#[derive(Debug, Default)]
struct Preallocation {
    /// The bytes that are yet to be allocated. Absent until the spares have been counted.
    owed: Option<u64>,
    outcome: Arc<OnceLock<Result<()>>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Pause {
    #[default]
    None,
    /// It begins when the step of filling that is under way ends.
    Due,
    Begun,
}

#[derive(Debug, Default)]
pub(crate) struct Allocator {
    segment_size: u64,
    spares: Vec<Spare>,
    reserves: Vec<Spare>,
    /// In the order in which they may go.
    garbage: VecDeque<Garbage>,
    /// Garbage that is to be tried again later.
    stuck: Vec<Garbage>,
    /// How long it last waited, and whether a timer is set for it.
    stuck_for: Duration,
    retry_set: bool,
    demand: Demand,
    /// The last allocation failed, so spares are given back and none is made unless demanded.
    tight: bool,
    busy: bool,
    pause: Pause,
    preallocation: Option<Preallocation>,
    /// The bytes of spares that were last asked for. Recycling keeps as many.
    stock: u64,
    /// The segments that were removed for having spares enough, and have not been replaced since.
    surplus_removed: usize,
    /// It grows with each such segment that had to be replaced after all.
    extra_spares: usize,
    /// How many erasures are under way. Meanwhile no file with old records in it is reused.
    erasures: usize,
}

impl Allocator {
    /// `garbage` is left from an earlier run.
    pub(crate) fn new(segment_size: u64, reserves: Vec<Spare>, garbage: &[Seq]) -> Self {
        let left = |&seq| Garbage { seq, segment: None, after: Place::default() };
        let (tight, garbage) = (reserves.len() < RESERVES, garbage.iter().map(left).collect());
        Self { segment_size, reserves, garbage, tight, ..Self::default() }
    }

    pub(super) fn set_segment_size(&mut self, bytes: u64) {
        self.segment_size = bytes;
    }

    pub(super) fn is_busy(&self) -> bool {
        self.busy
    }

    pub(super) fn reserve_is_full(&self) -> bool {
        self.reserves.len() >= RESERVES
    }

    pub(super) fn take_spare(&mut self, len: u64) -> Option<Spare> {
        let at = self.spares.iter().position(|spare| spare.len() >= len)?;
        Some(self.spares.remove(at))
    }

    pub(super) fn take_reserve(&mut self, len: u64, claim: Claim) -> Option<Spare> {
        let kept = match claim {
            Claim::Records => RESERVES,
            Claim::Bookkeeping => 1,
            Claim::Compaction => 0,
        };
        (self.reserves.len() > kept && len <= RESERVE_LEN).then(|| self.reserves.pop())?
    }

    /// A file to remove, so that the directory can grow on a full disk.
    pub(super) fn sacrifice(&mut self, cause: Error, may_be_reserve: bool) -> Option<Spare> {
        self.disk_is_full(cause);
        self.spares.pop().or_else(|| self.reserves.pop_if(|_| may_be_reserve))
    }

    /// Has spares given back, and none made unless it is demanded.
    pub(super) fn disk_is_full(&mut self, cause: Error) {
        (self.tight, self.stock, self.surplus_removed, self.extra_spares) = (true, 0, 0, 0);
        self.preallocation.take().map(|it| it.outcome.set(Err(cause)));
    }

    pub(super) fn begin_erasure(&mut self) {
        self.erasures += 1;
        self.retry_stuck();
    }

    pub(super) fn end_erasure(&mut self) {
        self.erasures -= 1;
    }

    pub(super) fn is_erasing(&self) -> bool {
        self.erasures > 0
    }

    pub(super) fn has_recycled(&self) -> bool {
        self.spares.iter().any(Spare::is_recycled)
    }

    pub(super) fn has_stuck_garbage(&self) -> bool {
        !self.stuck.is_empty()
    }

    pub(super) fn has_spares(&self) -> bool {
        !self.spares.is_empty()
    }

    /// How far the spares fall short of `bytes`.
    pub(super) fn lacking(&self, bytes: u64) -> u64 {
        bytes.saturating_sub(self.spares.iter().map(Spare::len).sum())
    }

    /// Asks for `bytes` of filled spares, and returns where the outcome will be.
    pub(super) fn preallocate(&mut self, bytes: u64) -> Arc<OnceLock<Result<()>>> {
        (self.stock, self.tight) = (bytes, false);
        let preallocation = self.preallocation.get_or_insert_default();
        preallocation.owed = None;
        Arc::clone(&preallocation.outcome)
    }

    /// Whether a preallocation waits until a submit has heard the answer to its demand.
    pub(super) fn waits_for_a_submit(&self) -> bool {
        self.preallocation.is_some() && self.is_answered()
    }

    pub(super) fn demand(&mut self, len: u64) {
        self.demand = Demand::Waiting(len);
        if self.tight {
            self.retry_stuck();
        }
    }

    pub(super) fn is_demanded(&self) -> bool {
        matches!(self.demand, Demand::Waiting(_))
    }

    fn is_answered(&self) -> bool {
        matches!(self.demand, Demand::Met | Demand::Refused(_))
    }

    /// Ends the demand, and says how it stood.
    pub(super) fn take_demand(&mut self) -> Demand {
        std::mem::take(&mut self.demand)
    }

    /// Adds segments that may go once the watermark has reached `after`.
    pub(super) fn discard(&mut self, segments: Vec<Arc<Segment>>, after: Place) {
        let garbage = |it: Arc<Segment>| Garbage { seq: it.header.seq, segment: Some(it), after };
        self.garbage.extend(segments.into_iter().map(garbage));
    }

    pub(super) fn has_garbage_by(&self, place: Place) -> bool {
        self.garbage.front().is_some_and(|next| next.after <= place)
    }

    /// Whether some garbage waits only for the watermark to reach `durable`.
    pub(super) fn awaits_watermark(&self, durable: Place, watermark: Place) -> bool {
        self.has_garbage_by(durable) && !self.has_garbage_by(watermark)
    }

    /// All garbage that may go now, stuck or not.
    pub(super) fn take_garbage(&mut self, watermark: Place) -> Vec<Garbage> {
        self.retry_stuck();
        std::iter::from_fn(|| self.garbage.pop_front_if(|next| next.after <= watermark)).collect()
    }

    fn retry_stuck(&mut self) {
        self.stuck.drain(..).rev().for_each(|stuck| self.garbage.push_front(stuck));
    }

    /// The time of a timer that must now be set for stuck garbage.
    pub(super) fn wants_retry_timer(&mut self) -> Option<Duration> {
        let is_due = !self.stuck.is_empty() && !std::mem::replace(&mut self.retry_set, true);
        is_due.then(|| {
            self.stuck_for = (2 * self.stuck_for).clamp(*RETRY.start(), *RETRY.end());
            self.stuck_for
        })
    }

    pub(super) fn retry_timer_fired(&mut self) {
        self.retry_set = false;
        self.retry_stuck();
    }

    /// Whether a timer must now be set for a pause in filling.
    pub(super) fn wants_pause_timer(&mut self) -> bool {
        let is_due = self.pause == Pause::Due && !self.busy;
        self.pause = if is_due { Pause::Begun } else { self.pause };
        is_due
    }

    pub(super) fn pause_timer_fired(&mut self) {
        self.pause = Pause::None;
    }

    /// Hands out a chore, unless one is under way. It also answers a demand that is met.
    pub(super) fn next_chore(&mut self, outlook: Outlook) -> Option<Chore> {
        // While closing, only the batch that saves the last changes is served.
        if self.busy || (outlook.closing && !self.is_demanded()) {
            return None;
        }
        let chore = self.choose(outlook);
        self.busy = chore.is_some();
        if matches!(chore, Some(Chore::Allocate { spare: None, .. })) && self.surplus_removed > 0 {
            self.surplus_removed -= 1;
            self.extra_spares = MAX_EXTRA_SPARES.min(self.extra_spares + 1);
        }
        chore
    }

    fn choose(&mut self, outlook: Outlook) -> Option<Chore> {
        let most = self.segment_size / BLOCK as u64 * BLOCK as u64;
        let next_size = outlook.tip.capacity.saturating_mul(2).max(FIRST_SEGMENT).min(most);
        let (is_demanded, has_reserve) = (self.is_demanded(), self.reserve_is_full());
        if let Some(spare) = self.spares.pop_if(|_| self.tight && !(is_demanded && has_reserve)) {
            return Some(Chore::Remove(spare));
        }
        if let Some(at) = self.spares.iter().position(|it| self.is_erasing() && it.is_recycled()) {
            return Some(Chore::Remove(self.spares.remove(at)));
        }
        if let Some(garbage) = self.garbage.pop_front_if(|next| next.after <= outlook.watermark) {
            let is_short =
                self.spares.len() < MAX_SPARES + self.extra_spares || self.lacking(self.stock) > 0;
            self.surplus_removed += usize::from(!is_short);
            let recycles =
                has_reserve && is_short && !self.tight && !outlook.closing && !self.is_erasing();
            return Some(Chore::Retire(garbage, recycles.then_some(next_size..=most)));
        }
        if is_demanded && self.tight && self.has_garbage_by(outlook.reachable) {
            return None;
        }
        if !has_reserve && (is_demanded || !(self.tight || outlook.closing)) {
            return Some(Chore::AddReserve);
        }
        if let Demand::Waiting(least) = self.demand {
            if least > 0 && self.spares.iter().all(|spare| spare.len() < least) {
                let wanted = next_size.max(least.saturating_mul(4).min(most)).max(least);
                return Some(Chore::Allocate { spare: self.spares.pop(), wanted, least });
            }
            (self.demand, self.tight) = (Demand::Met, false);
        }
        // The submit that was answered must find its spare in the list.
        if self.tight || outlook.closing || self.is_answered() {
            return None;
        }
        // It was made for an oversized batch that did not come after all.
        if let Some(spare) = self.spares.pop_if(|spare| spare.len() > most) {
            return Some(Chore::Remove(spare));
        }
        if let Some(preallocation) = self.preallocation.take() {
            return Some(self.serve(preallocation, most));
        }
        if self.spares.is_empty() && outlook.tip.is_half_full() {
            return Some(Chore::Allocate { spare: None, wanted: next_size, least: next_size });
        }
        let may_fill = !outlook.bulk && self.pause == Pause::None;
        let unfilled = self.spares.pop_if(|spare| may_fill && !spare.is_filled())?;
        self.pause = Pause::Due;
        Some(Chore::Fill(unfilled))
    }

    /// The next step towards a preallocation, in spares of at most `most` bytes.
    fn serve(&mut self, mut preallocation: Preallocation, most: u64) -> Chore {
        let owed = preallocation.owed.get_or_insert_with(|| self.lacking(self.stock));
        let last = self.spares.last().filter(|_| self.spares.len() > MAX_SPARES);
        let is_surplus = last.is_some_and(|last| self.lacking(self.stock + last.len()) == 0);
        let chore = if let Some(surplus) = self.spares.pop_if(|_| is_surplus) {
            Chore::Remove(surplus)
        } else if let Some(at) = self.spares.iter().rposition(|spare| !spare.is_filled()) {
            Chore::Fill(self.spares.remove(at))
        } else if *owed == 0 {
            preallocation.outcome.get_or_init(|| Ok(()));
            return Chore::Announce;
        } else {
            let len = (*owed).max(FIRST_SEGMENT).min(most).next_multiple_of(BLOCK as u64);
            *owed = owed.saturating_sub(len);
            Chore::Allocate { spare: None, wanted: len, least: len }
        };
        self.preallocation = Some(preallocation);
        chore
    }

    /// Takes in what a chore has come to. The watermark will come as far as `reachable`.
    pub(super) fn note(&mut self, done: Done, reachable: Place) {
        if matches!(done, Done::Freed | Done::Recycled(_)) && self.stuck.is_empty() {
            self.stuck_for = Duration::ZERO;
        }
        match done {
            Done::Nothing => {}
            Done::Spare(spare) => self.spares.push(spare),
            Done::Reserve(reserve) => self.reserves.push(reserve),
            Done::Freed => self.tight = false,
            Done::Recycled(spare) => self.spares.insert(0, spare),
            Done::Stuck(garbage) => self.stuck.push(garbage),
            Done::NoFile { cause, least } => {
                self.disk_is_full(cause.clone());
                let can_give_back = !self.reserve_is_full() && self.has_spares();
                let is_hopeless = !can_give_back && !self.has_garbage_by(reachable);
                if is_hopeless && matches!(self.demand, Demand::Waiting(len) if len >= least) {
                    self.demand = Demand::Refused(cause);
                }
            }
        }
    }

    pub(super) fn chore_ended(&mut self) {
        self.busy = false;
    }
}
