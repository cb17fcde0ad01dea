//! When the mover must work, how far it must go, and when writers must wait for it. No I/O.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};

use cairnlog_base::internal::{Signal, lock};
use cairnlog_base::{Error, Result};

use super::erase::Wish;
use crate::commit::Claim;
use crate::format::set::MemberId;
use crate::log::Visibility;
use crate::read::Contents;
use crate::segment::Segment;
use crate::set::member::Member;
use crate::set::open::shared_segment_size;
use crate::status::Status;

#[derive(Debug)]
pub(in crate::set) struct Pressure {
    /// Whether any batch might have to wait. It saves the others the lock.
    may_hold_up: AtomicBool,
    /// Whether a change has been made under the committer's lock, of which nobody has been told.
    has_news: AtomicBool,
    state: Mutex<State>,
    changed: Signal,
}

/// What the mover has done since the open.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::set) struct Moves {
    pub(in crate::set) is_moving: bool,
    pub(in crate::set) count: u64,
    pub(in crate::set) bytes_written: u64,
}

#[derive(Debug)]
struct State {
    shared_size: u64,
    /// Of the newest catalogue.
    cut: u64,
    catalogue_bytes: u64,
    /// Of the shared journal, from `cut` on.
    bytes: u64,
    /// The length that the ballast last had to have. Absent while it is spent.
    ballast: Option<u64>,
    /// Whether members have dropped records since the last drain.
    has_dropped: bool,
    wants_drain: bool,
    /// Whether a pass is called for, and whether a writer waits for it.
    is_due: bool,
    is_awaited: bool,
    passes_begun: u64,
    passes_ended: u64,
    outcome: Result<()>,
    /// The members that may have segments to remove, and the handles on those.
    garbage: BTreeSet<MemberId>,
    handles: Vec<Arc<Segment>>,
    moves: Moves,
    wishes: Vec<Wish>,
}

impl State {
    /// Each round writes a catalogue, which must be small beside what the round frees.
    fn limit(&self) -> u64 {
        self.shared_size.max(4 * self.catalogue_bytes)
    }

    fn holds_up(&self, claim: Claim) -> bool {
        let lacks_room = self.ballast.is_none() || self.wants_drain;
        self.bytes > self.limit() / 2 * 3 || (claim == Claim::Records && lacks_room)
    }

    /// Room to move one segment of the shared journal, and for a catalogue.
    fn ballast_wanted(&self) -> u64 {
        let segment = self
            .bytes
            .max(256 << 10)
            .next_power_of_two()
            .min(shared_segment_size(self.shared_size));
        segment + segment / 4 + 2 * self.catalogue_bytes
    }
}

impl Pressure {
    pub(in crate::set) fn new(shared_size: u64, cut: u64, catalogue_bytes: u64) -> Self {
        let (garbage, handles, moves, wishes) = Default::default();
        let state = State {
            shared_size,
            cut,
            catalogue_bytes,
            bytes: 0,
            ballast: Some(0),
            has_dropped: true,
            wants_drain: false,
            is_due: false,
            is_awaited: false,
            passes_begun: 0,
            passes_ended: 0,
            outcome: Ok(()),
            garbage,
            handles,
            moves,
            wishes,
        };
        Self {
            may_hold_up: false.into(),
            has_news: false.into(),
            state: state.into(),
            changed: Signal::default(),
        }
    }

    /// Changes the state. Nobody hears of it before the next [`announce`](Self::announce).
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let before =
            (state.is_due, state.is_awaited, state.passes_ended, state.holds_up(Claim::Records));
        let changed = change(&mut state);
        let holds_up = state.holds_up(Claim::Records);
        self.may_hold_up.store(holds_up, SeqCst);
        if before != (state.is_due, state.is_awaited, state.passes_ended, holds_up) {
            self.has_news.store(true, SeqCst);
        }
        changed
    }

    fn change_aloud<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let changed = self.change(change);
        self.announce();
        changed
    }

    /// Wakes whoever waits for what has changed. Not under the committer's lock.
    pub(in crate::set) fn announce(&self) {
        if self.has_news.load(SeqCst) && self.has_news.swap(false, SeqCst) {
            self.changed.notify();
        }
    }

    /// Has all who wait look at the set's status.
    pub(in crate::set) fn interrupt(&self) {
        self.changed.notify();
    }

    /// Takes the size of the `shared` log.
    pub(in crate::set) fn measure(&self, shared: &Contents) {
        self.change(|state| {
            state.bytes = sizes_since(shared, state.cut).map(|(_, len)| len).sum();
            let outgrown = state.ballast.is_some_and(|len| len < state.ballast_wanted());
            state.is_due |= state.bytes > state.limit() || outgrown;
        });
    }

    /// Notes that `member` has dropped records, and with them perhaps `segments`.
    pub(in crate::set) fn note_dropped(&self, member: MemberId, segments: Vec<Arc<Segment>>) {
        self.change(|state| {
            state.has_dropped = true;
            if !segments.is_empty() {
                state.garbage.insert(member);
                state.handles.extend(segments);
                state.is_due = true;
            }
        });
    }

    /// Notes that `member` may have segments that it does not need.
    pub(in crate::set) fn note_garbage(&self, member: MemberId) {
        self.change_aloud(|state| state.is_due |= state.garbage.insert(member));
    }

    /// Notes that some could not be removed.
    pub(super) fn keep_garbage(&self, member: MemberId) {
        lock(&self.state).garbage.insert(member);
    }

    pub(super) fn has_garbage(&self) -> bool {
        !lock(&self.state).garbage.is_empty()
    }

    pub(in crate::set) fn take_garbage(&self) -> (BTreeSet<MemberId>, Vec<Arc<Segment>>) {
        let mut state = lock(&self.state);
        (std::mem::take(&mut state.garbage), std::mem::take(&mut state.handles))
    }

    /// Whether a batch with this claim must wait for the mover.
    pub(in crate::set) fn holds_up(&self, claim: Claim) -> bool {
        self.may_hold_up.load(SeqCst) && lock(&self.state).holds_up(claim)
    }

    /// For a batch that has found the disk full. Says whether a drain may help, and so will come.
    pub(in crate::set) fn ask_for_drain(&self) -> bool {
        self.change_aloud(|state| {
            state.wants_drain |= state.has_dropped;
            state.is_due |= state.wants_drain;
            state.wants_drain
        })
    }

    /// Waits until a batch with this claim is no longer held up, or else for the end of a pass.
    ///
    /// `first_asked` is kept by the batch from one call to the next. The mover may spend the ballast
    /// again before the batch's next try, so that each wait alone would end without the failure.
    pub(in crate::set) async fn relieved(
        &self,
        claim: Claim,
        first_asked: &mut Option<u64>,
        status: &Status,
    ) -> Result<()> {
        let asked = self.change_aloud(|state| {
            state.is_awaited = true;
            state.passes_begun
        });
        let first_asked = *first_asked.get_or_insert(asked);
        let is_over = || {
            let state = lock(&self.state);
            match status.check() {
                Ok(()) if !state.holds_up(claim) => Some(Ok(())),
                Ok(()) => {
                    let since = if state.outcome.is_err() { first_asked } else { asked };
                    (state.passes_ended > since).then(|| state.outcome.clone())
                }
                ended => Some(ended),
            }
        };
        self.changed.until(is_over).await
    }

    /// Has the mover erase what `member` has compacted, and waits for that.
    pub(in crate::set) async fn erase(&self, member: Arc<Member>, status: &Status) -> Result<()> {
        let (first, outcome) = (member.read().state().first, Arc::<OnceLock<_>>::default());
        self.change_aloud(|state| {
            state.wishes.push(Wish { member, first, outcome: Arc::clone(&outcome) });
            state.is_awaited = true;
        });
        self.changed
            .until(|| outcome.get().cloned().or_else(|| status.check().err().map(Err)))
            .await
    }

    pub(super) fn take_wishes(&self) -> Vec<Wish> {
        std::mem::take(&mut lock(&self.state).wishes)
    }

    /// Waits until a pass is called for. One that `is_behind` hears only from writers.
    pub(super) async fn called(&self, is_behind: bool, status: &Status) {
        let is_called = |state: &State| {
            state.is_awaited || (state.is_due && (!is_behind || state.outcome.is_ok()))
        };
        self.changed
            .until(|| (status.check().is_err() || is_called(&lock(&self.state))).then_some(()))
            .await;
    }

    /// Says whether the pass must drain the shared journal.
    pub(super) fn begin_pass(&self) -> bool {
        self.change_aloud(|state| {
            (state.is_due, state.is_awaited, state.passes_begun) =
                (false, false, state.passes_begun + 1);
            state.wants_drain |=
                state.has_dropped && state.outcome.as_ref().is_err_and(Error::is_disk_full);
            state.has_dropped &= !state.wants_drain;
            state.wants_drain
        })
    }

    pub(super) fn end_pass(&self, has_drained: bool, outcome: Result<()>) {
        self.change_aloud(|state| {
            state.wants_drain &= !has_drained;
            (state.passes_ended, state.outcome) = (state.passes_begun, outcome);
        });
    }

    /// The first shared record that the next round leaves, if there is to be one. It keeps half of
    /// the limit or, if space `is_tight`, takes the least that frees more than its catalogue
    /// fills. Records before `until` must go anyway.
    pub(super) fn choose_cut(&self, shared: &Contents, is_tight: bool, until: u64) -> Option<u64> {
        let state = lock(&self.state);
        let mut left: u64 = sizes_since(shared, state.cut).map(|(_, len)| len).sum();
        if left <= state.limit() && state.cut >= until {
            return None;
        }
        let durable = shared.visible(Visibility::Durable).end;
        let kept = match is_tight {
            true => left.saturating_sub(2 * state.catalogue_bytes),
            false => state.limit() / 2,
        };
        let is_enough = |&(end, len): &(u64, u64)| {
            left -= len;
            end > state.cut && left <= kept
        };
        let cut = sizes_since(shared, state.cut)
            .find(is_enough)
            .map_or(durable, |(end, _)| end.min(durable));
        (cut > state.cut).then_some(cut)
    }

    pub(super) fn note_catalogue(&self, cut: u64, bytes: u64, shared: &Contents) {
        self.change(|state| (state.cut, state.catalogue_bytes) = (cut, bytes));
        self.measure(shared);
    }

    pub(super) fn ballast_wanted(&self) -> u64 {
        lock(&self.state).ballast_wanted()
    }

    /// Notes the length that the ballast was given, or that it is spent.
    pub(super) fn note_ballast(&self, len: Option<u64>) {
        self.change_aloud(|state| state.ballast = len);
    }

    pub(super) fn note_moves(&self, change: impl FnOnce(&mut Moves)) {
        change(&mut lock(&self.state).moves);
    }

    pub(in crate::set) fn moves(&self) -> Moves {
        lock(&self.state).moves
    }
}

/// The end and the size of each shared segment that lies wholly from record `cut` on.
fn sizes_since(shared: &Contents, cut: u64) -> impl Iterator<Item = (u64, u64)> {
    shared
        .parts()
        .filter(move |part| part.indexes.start >= cut)
        .map(|part| (part.indexes.end, part.end.into()))
}

#[cfg(test)]
mod tests {
    use cairnlog_base::ErrorKind;
    use futures_lite::future::{block_on, poll_once};

    use super::*;

    #[test]
    fn a_batch_that_always_comes_too_late_for_the_ballast_hears_that_the_disk_is_full() {
        let (pressure, status, mut asked) = (Pressure::new(1 << 20, 1, 0), Status::default(), None);
        let mut heard = Vec::new();
        for _ in 0..3 {
            let drains = pressure.begin_pass();
            pressure.note_ballast(None);
            let mut relieved = Box::pin(pressure.relieved(Claim::Records, &mut asked, &status));
            let at_once = block_on(poll_once(&mut relieved));
            pressure.note_ballast(Some(1 << 20));
            pressure.end_pass(drains, Err(Error::new(ErrorKind::DiskFull, "no room")));
            heard.push(at_once.unwrap_or_else(|| block_on(relieved)).map_err(|it| it.kind()));
        }
        assert_eq!(heard, [Ok(()), Ok(()), Err(ErrorKind::DiskFull)]);
    }
}
