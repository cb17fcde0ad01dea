//! Waiting until a batch can be accepted.

use std::ops::Range;
use std::sync::{Arc, MutexGuard};

use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::Lane;

use super::accept::{Attempt, Learned};
use super::{Accepted, Lead, Ticket};
use crate::batch::Frozen;
use crate::shared::{Core, Shared};

/// A place in the line of waiting submits.
#[derive(Debug)]
pub(super) struct InLine<'a>(&'a Shared);

impl<'a> InLine<'a> {
    pub(super) fn join(shared: &'a Shared, core: &mut Core) -> Self {
        core.writer.waiting += 1;
        Self(shared)
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        self.0.core().writer.waiting -= 1;
    }
}

/// A demand for space, withdrawn when its submit is done with the answer or is dropped.
struct Demand<'a>(&'a Arc<Shared>);

impl Drop for Demand<'_> {
    fn drop(&mut self) {
        let mut core = self.0.core();
        // Otherwise the demand may be the close's own by now.
        if core.is_open() {
            core.writer.space.withdraw_demand();
            self.0.schedule(&mut core);
        }
    }
}

impl Shared {
    pub(crate) fn check_writable(&self, core: &Core) -> Result<()> {
        if self.options.read_only {
            return Err(Error::new(ErrorKind::ReadOnly, "the journal is open read-only"));
        }
        core.check_open()?;
        core.check_sound()
    }

    pub(crate) async fn submit(self: &Arc<Self>, batch: Frozen, lead: Lead) -> Result<Accepted> {
        let _in_line = {
            let mut core = self.core();
            self.check_writable(&core)?;
            if core.writer.waiting == 0
                && let Attempt::Accepted(ticket, indexes) =
                    self.attempt(&mut core, &batch, &Learned::default())?
            {
                return Ok(self.launch(core, ticket, indexes, lead));
            }
            InLine::join(self, &mut core)
        };
        let _turn = self.turnstile.lock().await;
        // A caller that led here would keep the line waiting for its commit.
        Box::pin(self.submit_in_turn(&batch, Core::check_open)).await
    }

    /// Submits while holding the turnstile or closing, for as long as `allowed` says so.
    pub(super) async fn submit_in_turn(
        self: &Arc<Self>,
        batch: &Frozen,
        allowed: fn(&Core) -> Result<()>,
    ) -> Result<Accepted> {
        let mut learned = Learned::default();
        let mut _demand = None;
        loop {
            let progressed = self.progressed.listen();
            let attempt = {
                let mut core = self.core();
                allowed(&core)?;
                match self.attempt(&mut core, batch, &learned)? {
                    Attempt::Accepted(ticket, indexes) => {
                        return Ok(self.launch(core, ticket, indexes, Lead::Library));
                    }
                    Attempt::NeedsPosition(index)
                        if learned.lookups.rewinds != core.log.rewinds =>
                    {
                        learned.lookups.found.clear();
                        learned.lookups.rewinds = core.log.rewinds;
                        Attempt::NeedsPosition(index)
                    }
                    attempt => attempt,
                }
            };
            match attempt {
                Attempt::NeedsSpace(len) => {
                    _demand.get_or_insert_with(|| Demand(self));
                    learned.no_space = self.demand_space(len, allowed).await?.err();
                }
                Attempt::NeedsPosition(index) => {
                    learned.lookups.found.push(self.look_up(index).await?);
                }
                _ => progressed.await,
            }
        }
    }

    /// `index`, and the highest position through it.
    pub(super) async fn look_up(self: &Arc<Self>, index: u64) -> Result<(u64, Option<u64>)> {
        let this = Arc::clone(self);
        Ok((index, self.disk.run(Lane::Read, move || this.position_through(index)).await?))
    }

    /// Has the keeper fill the reserve and provide a spare of `len` bytes, and returns its answer.
    async fn demand_space(
        self: &Arc<Self>,
        len: u64,
        allowed: fn(&Core) -> Result<()>,
    ) -> Result<Result<()>> {
        {
            let mut core = self.core();
            allowed(&core)?;
            let space = &mut core.writer.space;
            (space.demand, space.answer) = (Some(len), None);
            if space.tight {
                space.retry_stuck();
            }
            self.schedule(&mut core);
        }
        self.wait_for(|core| match allowed(core).and_then(|()| core.check_sound()) {
            Ok(()) => core.writer.space.answer.clone().map(Ok),
            Err(error) => Some(Err(error)),
        })
        .await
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
