//! Waiting until a batch can be accepted.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::Lane;

use super::accept::Attempt;
use super::line::{Line, Number, ROLL_CALL, Spot};
use super::resolve::Lookups;
use super::rolling::Misses;
use super::waiters::wake;
use super::{Accepted, Lead, Ticket};
use crate::batch::Frozen;
use crate::format::Stamp;
use crate::shared::{Core, Shared, lock};

/// A place in the line of waiting submits, given up when this is dropped.
#[derive(Debug)]
pub(super) struct InLine<'a> {
    shared: &'a Arc<Shared>,
    number: Number,
    spot: Mutex<Spot>,
}

/// What a submit has learned while waiting.
#[derive(Debug, Default)]
struct Learned {
    lookups: Lookups,
    /// How many tries at a roll had failed when it began to wait for one.
    misses: Option<Misses>,
}

/// How far a submit got in its turn.
enum Step {
    Accepted(Accepted),
    NeedsLookup(u64),
}

impl<'a> InLine<'a> {
    pub(super) fn join(shared: &'a Arc<Shared>, core: &mut Core) -> Self {
        let spot = shared.change_line(core, Line::join);
        Self { shared, number: spot.number, spot: Mutex::new(spot) }
    }

    /// Notes that the submit is being polled, and says whether it has the turn.
    pub(super) fn answer(&self, core: &mut Core, waker: &Waker) -> bool {
        self.shared.change_line(core, |line| line.answer(&mut lock(&self.spot), waker));
        core.writer.line.turn() == Some(self.number)
    }

    /// Takes the turn, and keeps it until this is dropped.
    pub(super) fn reserve(&self, core: &mut Core) {
        self.shared.change_line(core, |line| line.reserve(self.number));
    }

    /// Submits in its turn, for as long as `allowed` says so.
    pub(super) async fn submit(
        &self,
        batch: &Frozen,
        allowed: fn(&Core) -> Result<()>,
    ) -> Result<Accepted> {
        let (shared, mut learned) = (self.shared, Learned::default());
        loop {
            let step = |cx: &mut Context<'_>| {
                shared.guarded(|| {
                    let core = shared.core();
                    allowed(&core).and_then(|()| core.check_sound())?;
                    self.poll_step(core, cx, batch, &mut learned)
                })
            };
            let index = match poll_fn(step).await? {
                Step::Accepted(accepted) => return Ok(accepted),
                Step::NeedsLookup(index) => index,
            };
            let mut lookup = pin!(shared.look_up(index));
            let answering = poll_fn(|cx| {
                self.answer(&mut shared.core(), cx.waker());
                lookup.as_mut().poll(cx)
            });
            learned.lookups.found.push(answering.await?);
        }
    }

    fn poll_step(
        &self,
        mut core: MutexGuard<'_, Core>,
        cx: &Context<'_>,
        batch: &Frozen,
        learned: &mut Learned,
    ) -> Poll<Result<Step>> {
        let shared = self.shared;
        if !self.answer(&mut core, cx.waker()) {
            return Poll::Pending;
        }
        while core.writer.space.demand.is_none() {
            let no_space = core.writer.space.answer.take().and_then(Result::err);
            match shared.attempt(&mut core, batch, &learned.lookups, no_space.as_ref())? {
                Attempt::Accepted(ticket, indexes) => {
                    // A caller that led here would keep the line waiting for its commit.
                    let accepted = shared.launch(core, ticket, indexes, Lead::Library);
                    return Poll::Ready(Ok(Step::Accepted(accepted)));
                }
                Attempt::NeedsLookup(index) => {
                    if learned.lookups.rewinds != core.log.rewinds {
                        learned.lookups = Lookups { rewinds: core.log.rewinds, found: Vec::new() };
                    }
                    return Poll::Ready(Ok(Step::NeedsLookup(index)));
                }
                Attempt::NeedsSpace(len) => {
                    core.writer.space.ask_for(len);
                    shared.schedule(&mut core);
                }
                Attempt::NeedsRoll => {
                    let seen = *learned.misses.get_or_insert(core.writer.rolls.misses());
                    if let Some(cause) = core.writer.rolls.refusal(seen) {
                        return Poll::Ready(Err(cause));
                    }
                    shared.retry_roll(&mut core);
                    break;
                }
                Attempt::NeedsRoom => break,
            }
        }
        shared.schedule(&mut core);
        Poll::Pending
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        let mut core = self.shared.core();
        let had_turn = core.writer.line.turn() == Some(self.number);
        self.shared.change_line(&mut core, |line| line.leave(self.number));
        self.shared.schedule(&mut core);
        let next = core.writer.line.first_waker().filter(|_| had_turn);
        drop(core);
        next.into_iter().for_each(wake);
    }
}

impl Shared {
    pub(crate) fn check_writable(&self, core: &Core) -> Result<()> {
        if self.options.read_only {
            return Err(Error::new(ErrorKind::ReadOnly, "the journal is open read-only"));
        }
        self.check_process()?;
        core.check_open()?;
        core.check_sound()
    }

    pub(crate) async fn submit(self: &Arc<Self>, batch: &Frozen, lead: Lead) -> Result<Accepted> {
        enum Start<'a> {
            Accepted(Accepted),
            InLine(InLine<'a>),
        }
        self.check_process()?;
        let start = self.guarded(|| {
            let mut core = self.core();
            self.check_writable(&core)?;
            if core.writer.line.is_empty()
                && let Attempt::Accepted(ticket, indexes) =
                    self.attempt(&mut core, batch, &Lookups::default(), None)?
            {
                return Ok(Start::Accepted(self.launch(core, ticket, indexes, lead)));
            }
            Result::<_>::Ok(Start::InLine(InLine::join(self, &mut core)))
        });
        match start? {
            Start::Accepted(accepted) => Ok(accepted),
            Start::InLine(place) => Box::pin(place.submit(batch, Core::check_open)).await,
        }
    }

    /// Every change to the line goes through here. A demand for space, and its answer, belong to
    /// whoever has the turn.
    fn change_line<T>(self: &Arc<Self>, core: &mut Core, change: impl FnOnce(&mut Line) -> T) -> T {
        let (line, space) = (&mut core.writer.line, &mut core.writer.space);
        let turn = line.turn();
        let changed = change(line);
        if line.turn() != turn {
            space.withdraw_demand();
        }
        self.schedule_roll_call(core);
        changed
    }

    pub(super) fn schedule_roll_call(self: &Arc<Self>, core: &mut Core) {
        let line = &mut core.writer.line;
        let is_needed = line.needs_roll_call(core.writer.space.order_is_held_up());
        if is_needed && !std::mem::replace(&mut line.calling, true) {
            let weak = Arc::downgrade(self);
            let call = move || weak.upgrade().into_iter().for_each(|this| this.roll_call());
            self.disk.spawn_after(ROLL_CALL, Lane::Task, Box::new(call));
        }
    }

    fn roll_call(self: &Arc<Self>) {
        let mut core = self.core();
        // A journal that has stopped has woken them all.
        if !core.is_open() || core.failure.is_some() {
            return;
        }
        core.writer.line.calling = false;
        if !core.writer.line.needs_roll_call(core.writer.space.order_is_held_up()) {
            return;
        }
        let called = self.change_line(&mut core, Line::roll_call);
        self.schedule(&mut core);
        drop(core);
        called.into_iter().for_each(wake);
    }

    /// `index`, with what its record is like.
    pub(super) async fn look_up(self: &Arc<Self>, index: u64) -> Result<(u64, Stamp)> {
        let this = Arc::clone(self);
        Ok((index, self.disk.run(Lane::Read, move || this.stamp_of(index)).await?))
    }

    /// Waits until `ready` gives something.
    pub(crate) async fn wait_for<T>(&self, mut ready: impl FnMut(&mut Core) -> Option<T>) -> T {
        loop {
            let progressed = self.progressed.listen();
            if let Some(outcome) = ready(&mut self.core()) {
                return outcome;
            }
            progressed.await;
        }
    }

    /// Sets a batch that was just accepted on its way.
    fn launch(
        self: &Arc<Self>,
        mut core: MutexGuard<'_, Core>,
        ticket: Ticket,
        indexes: Range<u64>,
        lead: Lead,
    ) -> Accepted {
        let was_awaited = core.writer.company.arrive(ticket);
        let pipeline = &core.writer.pipeline;
        let is_free = was_awaited || !pipeline.scheduled;
        let leads = lead == Lead::Caller && is_free && pipeline.has_lone_frame();
        let action = if leads { self.take_action(&mut core) } else { None };
        self.schedule(&mut core);
        drop(core);
        self.visible.notify(usize::MAX);
        if let Some(action) = action {
            self.perform(action, Lead::Caller);
        }
        Accepted::new(Arc::clone(self), ticket, indexes)
    }
}
