//! Offering a batch to the committer, and waiting in line until it can be accepted.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};

use cairnlog_base::internal::lock;
use cairnlog_base::{Error, Result};

use super::allocator::Demand;
use super::committer::wake;
use super::line::{Line, Spot};
use super::{Accepted, Committer, Intake, Lead, Obstacle, Offer, State};
use crate::ticket::Ticket;

/// What a journal may queue even when the shared budget is spent, so that it still groups commits.
const QUEUE_FLOOR: usize = 64 << 10;

pub(crate) enum Submitted {
    Accepted(Accepted),
    /// The batch must be offered again from there.
    InLine(InLine),
}

/// Offers a batch once, unless others are waiting.
pub(crate) fn submit(
    committer: &Arc<Committer>,
    lead: Lead,
    offer: impl FnOnce(&mut Intake<'_>) -> Result<Offer>,
) -> Result<Submitted> {
    committer.guarded(|| {
        let mut state = committer.lock();
        committer.status.check()?;
        if state.line().is_empty()
            && let Offer::Accepted(ticket, indexes) =
                offer(&mut intake(committer, &mut state, None))?
        {
            return Ok(Submitted::Accepted(launch(committer, state, ticket, indexes, lead)));
        }
        Ok(Submitted::InLine(InLine::join(committer, &mut state)))
    })
}

fn intake<'a>(committer: &Committer, state: &'a mut State, no_space: Option<Error>) -> Intake<'a> {
    let (limit, is_spent) = (committer.options.queue_bytes, committer.options.budget.is_spent());
    state.intake(if is_spent { limit.min(QUEUE_FLOOR) } else { limit }, no_space)
}

/// Sets a batch that was just accepted on its way.
fn launch(
    committer: &Arc<Committer>,
    mut state: MutexGuard<'_, State>,
    ticket: Ticket,
    indexes: Range<u64>,
    lead: Lead,
) -> Accepted {
    let action = state.accepted(ticket, lead == Lead::Caller);
    committer.schedule(&mut state);
    drop(state);
    committer.status.log_changed.notify();
    action.into_iter().for_each(|action| committer.perform(action, Lead::Caller));
    Accepted::new(Arc::clone(committer), ticket, indexes)
}

/// A place in the line of waiting submits, given up when this is dropped.
#[derive(Debug)]
pub(crate) struct InLine {
    committer: Arc<Committer>,
    spot: Mutex<Spot>,
    /// Whether it keeps the turn. It may then submit even while the journal is closing.
    is_reserved: bool,
}

impl InLine {
    /// Joins the line at its end.
    pub(crate) fn new(committer: &Arc<Committer>) -> Self {
        Self::join(committer, &mut committer.lock())
    }

    fn join(committer: &Arc<Committer>, state: &mut State) -> Self {
        let spot = Mutex::new(state.change_line(Line::join));
        committer.schedule(state);
        Self { committer: Arc::clone(committer), spot, is_reserved: false }
    }

    fn reserve_now(&mut self, state: &mut State) {
        state.change_line(|line| line.reserve(lock(&self.spot).number));
        self.is_reserved = true;
    }

    /// Waits for the turn, and keeps it. All other submits then depend on the caller's being
    /// polled, so only a task of the library's may do this.
    pub(crate) async fn reserve(committer: &Arc<Committer>) -> Result<Self> {
        let mut place = Self::new(committer);
        let reserved = poll_fn(|cx| {
            let mut state = committer.lock();
            committer.status.check()?;
            if !place.answer(&mut state, cx.waker()) {
                return Poll::Pending;
            }
            place.reserve_now(&mut state);
            Poll::Ready(Result::<_>::Ok(()))
        });
        reserved.await.map(|()| place)
    }

    /// The same, ahead of all submits that wait, and also while the journal is closing.
    pub(crate) async fn reserve_ahead(committer: &Arc<Committer>) -> Self {
        committer.settle(committer.lock());
        let reserve = || {
            let mut state = committer.lock();
            (!state.line().is_reserved()).then(|| {
                let mut place = Self::join(committer, &mut state);
                place.reserve_now(&mut state);
                place
            })
        };
        committer.status.work_done.until(reserve).await
    }

    /// Notes that the submit is being polled, and says whether it has the turn.
    fn answer(&self, state: &mut State, waker: &Waker) -> bool {
        let spot = &mut *lock(&self.spot);
        state.change_line(|line| line.answer(spot, waker));
        self.committer.schedule(state);
        state.line().turn() == Some(spot.number)
    }

    /// Keeps its place while the log does `work` of its own.
    pub(crate) async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        let answering = poll_fn(|cx| {
            self.answer(&mut self.committer.lock(), cx.waker());
            work.as_mut().poll(cx)
        });
        answering.await
    }

    /// Offers a batch in its turn until it is accepted. Gives nothing if the log withholds it.
    pub(crate) async fn submit(
        &self,
        mut offer: impl FnMut(&mut Intake<'_>) -> Result<Offer>,
    ) -> Result<Option<Accepted>> {
        let (committer, mut misses) = (&self.committer, None);
        let mut poll = |waker: &Waker| {
            let mut state = committer.lock();
            if self.is_reserved {
                committer.status.check_sound()
            } else {
                committer.status.check()
            }?;
            let mut may_try = self.answer(&mut state, waker);
            while may_try && !state.allocator().is_demanded() {
                let no_space = match state.allocator().take_demand() {
                    Demand::Refused(cause) => Some(cause),
                    _ => None,
                };
                match offer(&mut intake(committer, &mut state, no_space))? {
                    Offer::Accepted(ticket, indexes) => {
                        // A caller that led here would keep the line waiting for its commit.
                        let accepted = launch(committer, state, ticket, indexes, Lead::Library);
                        return Poll::Ready(Ok(Some(accepted)));
                    }
                    Offer::Withheld => return Poll::Ready(Ok(None)),
                    Offer::Blocked(Obstacle::Space(len)) => state.allocator().demand(len),
                    Offer::Blocked(Obstacle::Roll) => {
                        state.rolls().wait(&mut misses)?;
                        may_try = false;
                    }
                    Offer::Blocked(Obstacle::FullQueue) => may_try = false,
                }
                committer.schedule(&mut state);
            }
            Poll::Pending
        };
        poll_fn(|cx| committer.guarded(|| poll(cx.waker()))).await
    }
}

impl Drop for InLine {
    fn drop(&mut self) {
        let (number, mut state) = (lock(&self.spot).number, self.committer.lock());
        let had_turn = state.line().turn() == Some(number);
        state.change_line(|line| line.leave(number));
        self.committer.schedule(&mut state);
        let next = state.line().first_waker().filter(|_| had_turn);
        drop(state);
        next.into_iter().for_each(wake);
        if self.is_reserved {
            self.committer.status.work_done.notify();
        }
    }
}
