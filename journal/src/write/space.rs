//! Which files to provide, fill and retire next.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cairnlog_base::{Error, Result};
use cairnlog_disk::{Disk, Open};

use super::spare::{self, Spare};
use crate::Options;
use crate::format::name::Name;
use crate::format::{BLOCK, Place, Seq};
use crate::log::State;
use crate::segment::Segment;

/// The size of a run's first segment. Each further one doubles, up to the segment size.
pub(super) const FIRST_SEGMENT: u64 = 1 << 20;
pub(super) const RESERVE_LEN: u64 = 256 << 10;
const RESERVES: usize = 4;
const MAX_SPARES: usize = 2;
/// Leaves most of the device's time to commits, and still fills faster than small ones use space.
const FILL_PAUSE: Duration = Duration::from_millis(1);

/// How strong a batch's claim on the reserve is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Claim {
    Records,
    Bookkeeping,
    Compaction,
}

/// A segment that the log no longer needs.
#[derive(Debug)]
pub(super) struct Garbage {
    pub(super) seq: Seq,
    /// Absent for one that was found at the open.
    pub(super) segment: Option<Arc<Segment>>,
    /// It may go once the watermark has reached this.
    after: Place,
}

impl Garbage {
    pub(super) fn may_go_by(&self, place: Place) -> bool {
        self.after <= place
    }
}

#[derive(Debug)]
pub(super) enum Chore {
    /// Remove the file, or recycle it if its length is in the range.
    Retire(Garbage, Option<std::ops::RangeInclusive<u64>>),
    Refill,
    GiveBack(Spare),
    /// Allocate a spare, or grow this one.
    Allocate {
        spare: Option<Spare>,
        wanted: u64,
        least: u64,
    },
    /// Fill the next stretch, and end the rest that follows after this long.
    Fill(Spare, Option<Duration>),
    /// Say that the order is met.
    Deliver(Order),
}

/// What the choice of a chore depends on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outlook {
    pub(super) durable: Place,
    pub(super) watermark: Place,
    /// Whether the watermark cannot be saved just now.
    pub(super) watermark_stalled: bool,
    pub(super) used: u64,
    pub(super) capacity: u64,
    pub(super) segment_size: u64,
    pub(super) bulk: bool,
    pub(super) closing: bool,
}

/// Spares that the application has asked to have ready.
#[derive(Debug, Default)]
pub(super) struct Order {
    /// The bytes that are yet to be allocated. Absent until the spares have been counted.
    owed: Option<u64>,
    outcome: Arc<OnceLock<Result<()>>>,
}

impl Order {
    pub(super) fn end(self, outcome: Result<()>) {
        self.outcome.get_or_init(|| outcome);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Space {
    pub(super) spares: Vec<Spare>,
    pub(super) reserves: Vec<Spare>,
    /// In the order in which they may go.
    pub(super) garbage: VecDeque<Garbage>,
    /// Garbage that was pinned or could not be removed, to be tried again later.
    pub(super) stuck: Vec<Garbage>,
    /// A submit waits for a full reserve and, unless this is zero, a spare of this length.
    pub(super) demand: Option<u64>,
    pub(super) answer: Option<Result<()>>,
    /// The last allocation failed, so spares are given back and none is made unless demanded.
    pub(super) tight: bool,
    pub(super) busy: bool,
    /// Filling has left the device to commits for a moment.
    pub(super) resting: bool,
    order: Option<Order>,
    /// The bytes of spares that were last ordered. Recycling keeps as many.
    stock: u64,
}

impl Space {
    pub(super) fn reserve_is_full(&self) -> bool {
        self.reserves.len() >= RESERVES
    }

    pub(super) fn take_spare(&mut self, len: u64) -> Option<Spare> {
        let at = self.spares.iter().position(|spare| spare.len >= len)?;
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

    /// How far the spares fall short of `bytes`.
    pub(super) fn lacking(&self, bytes: u64) -> u64 {
        bytes.saturating_sub(self.spares.iter().map(|spare| spare.len).sum())
    }

    /// Whether the last spare is more than both the stock and an ordinary journal need.
    fn has_surplus(&self) -> bool {
        let last = self.spares.last().filter(|_| self.spares.len() > MAX_SPARES);
        last.is_some_and(|last| self.lacking(self.stock + last.len) == 0)
    }

    /// Asks for `bytes` of filled spares, and returns where the outcome will be.
    pub(super) fn order(&mut self, bytes: u64) -> Arc<OnceLock<Result<()>>> {
        (self.stock, self.tight) = (bytes, false);
        let order = self.order.get_or_insert_default();
        order.owed = None;
        Arc::clone(&order.outcome)
    }

    /// Whether an order waits until a submit has taken the spare that was made for it.
    pub(super) fn order_is_held_up(&self) -> bool {
        self.order.is_some() && self.answer.is_some()
    }

    /// Has spares given back, and none made unless it is demanded.
    pub(super) fn tighten(&mut self, cause: Error) {
        (self.tight, self.stock) = (true, 0);
        if let Some(order) = self.order.take() {
            order.end(Err(cause));
        }
    }

    /// Demands a full reserve and, unless `len` is zero, a spare of that length.
    pub(super) fn ask_for(&mut self, len: u64) {
        (self.demand, self.answer) = (Some(len), None);
        if self.tight {
            self.retry_stuck();
        }
    }

    pub(super) fn withdraw_demand(&mut self) {
        (self.demand, self.answer) = (None, None);
    }

    pub(crate) fn discard(&mut self, seq: Seq, segment: Option<Arc<Segment>>, after: Place) {
        self.garbage.push_back(Garbage { seq, segment, after });
    }

    pub(super) fn retry_stuck(&mut self) {
        self.stuck.drain(..).rev().for_each(|stuck| self.garbage.push_front(stuck));
    }

    /// Whether some garbage waits only for the watermark.
    pub(super) fn awaits_watermark(&self, durable: Place, watermark: Place) -> bool {
        self.garbage
            .front()
            .is_some_and(|next| next.may_go_by(durable) && !next.may_go_by(watermark))
    }

    pub(super) fn take_vouched(&mut self, watermark: Place) -> Option<Garbage> {
        self.garbage.pop_front_if(|next| next.may_go_by(watermark))
    }

    /// Also answers a demand that is met.
    pub(super) fn next_chore(&mut self, outlook: Outlook) -> Option<Chore> {
        let most = outlook.segment_size / BLOCK as u64 * BLOCK as u64;
        let next_size = outlook.capacity.saturating_mul(2).max(FIRST_SEGMENT).min(most);
        if self.tight
            && self.demand.is_none_or(|_| !self.reserve_is_full())
            && let Some(spare) = self.spares.pop()
        {
            return Some(Chore::GiveBack(spare));
        }
        if let Some(garbage) = self.take_vouched(outlook.watermark) {
            let short = self.spares.len() < MAX_SPARES || self.lacking(self.stock) > 0;
            let wanted = self.reserve_is_full() && short && !self.tight;
            return Some(Chore::Retire(
                garbage,
                (wanted && !outlook.closing).then_some(next_size..=most),
            ));
        }
        if self.demand.is_some()
            && self.tight
            && !outlook.watermark_stalled
            && self.awaits_watermark(outlook.durable, outlook.watermark)
        {
            return None;
        }
        if !self.reserve_is_full() && (self.demand.is_some() || !(self.tight || outlook.closing)) {
            return Some(Chore::Refill);
        }
        if let Some(least) = self.demand {
            if least > 0 && self.spares.iter().all(|spare| spare.len < least) {
                let wanted = next_size.max(least.saturating_mul(4).min(most)).max(least);
                return Some(Chore::Allocate { spare: self.spares.pop(), wanted, least });
            }
            (self.demand, self.answer, self.tight) = (None, Some(Ok(())), false);
        }
        // The submit that was answered must find its spare in the list.
        if self.tight || outlook.closing || self.answer.is_some() {
            return None;
        }
        // It was made for an oversized batch that did not come after all.
        if let Some(spare) = self.spares.pop_if(|spare| spare.len > most) {
            return Some(Chore::GiveBack(spare));
        }
        if let Some(order) = self.order.take() {
            return Some(self.serve(order, most));
        }
        if self.spares.is_empty() && outlook.used > outlook.capacity / 2 {
            return Some(Chore::Allocate { spare: None, wanted: next_size, least: next_size });
        }
        let may_fill = !outlook.bulk && !self.resting;
        let unfilled = self.spares.pop_if(|spare| may_fill && spare.filled < spare.len)?;
        self.resting = true;
        Some(Chore::Fill(unfilled, Some(FILL_PAUSE)))
    }

    /// The next step towards `order`, in spares of at most `most` bytes.
    fn serve(&mut self, mut order: Order, most: u64) -> Chore {
        let owed = order.owed.get_or_insert_with(|| self.lacking(self.stock));
        let chore = if self.has_surplus() {
            Chore::GiveBack(self.spares.pop().expect("a surplus is a spare"))
        } else if let Some(at) = self.spares.iter().rposition(|spare| spare.filled < spare.len) {
            Chore::Fill(self.spares.remove(at), None)
        } else if *owed == 0 {
            return Chore::Deliver(order);
        } else {
            let len = (*owed).max(FIRST_SEGMENT).min(most).next_multiple_of(BLOCK as u64);
            *owed = owed.saturating_sub(len);
            Chore::Allocate { spare: None, wanted: len, least: len }
        };
        self.order = Some(order);
        chore
    }

    /// Takes on the reserves of an earlier run, and makes up the number if there is room.
    pub(crate) fn adopt_reserves(&mut self, disk: &Disk, dir: &Path, names: &[Name]) {
        for &name in names {
            // A second name would mean that some other file shares its contents.
            let own = disk.open(&name.within(dir), Open::WRITE).and_then(|file| {
                let found = file.metadata()?;
                let own = found.links == 1 && found.len == RESERVE_LEN;
                if own { file.allocate(RESERVE_LEN).map(|()| true) } else { Ok(false) }
            });
            match own {
                Ok(true) if !self.reserve_is_full() => {
                    self.reserves.push(Spare { name, len: RESERVE_LEN, filled: 0 });
                }
                _ => spare::remove(disk, dir, name),
            }
        }
        while !self.reserve_is_full() && !self.tight {
            match new_reserve(disk, dir) {
                Ok(reserve) => self.reserves.push(reserve),
                Err(_) => self.tight = true,
            }
        }
    }
}

/// The size that segments grow to. Each restates the named values and holds twice, and they are
/// not to take more than a quarter of it.
pub(crate) fn segment_size(options: &Options, state: &State) -> u64 {
    let restated = (state.encoded_bound() - state.named.intent.len()).next_multiple_of(BLOCK);
    options.segment_size.max(8 * restated as u64)
}

pub(super) fn new_reserve(disk: &Disk, dir: &Path) -> Result<Spare> {
    Spare::unborn(Name::Reserve(disk.random())).grow(disk, dir, RESERVE_LEN, RESERVE_LEN)
}

/// Removes the spares of an earlier run. A killed process's writes may yet land in them.
pub(crate) fn remove_leftovers(disk: &Disk, dir: &Path, names: &[Name]) {
    names.iter().for_each(|&name| spare::remove(disk, dir, name));
}
