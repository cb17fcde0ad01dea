//! Tells members that their batches are durable, and saves what they have raised in memory.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};

use cairnlog_base::internal::lock;

use super::parts::Set;
use super::tenant::Tenant;
use crate::commit::Lead;
use crate::journal::Guest;
use crate::journal::Membership;
use crate::log::Frozen;
use crate::read::View;
use crate::ticket::Ticket;

#[derive(Debug, Default)]
pub(super) struct Commits {
    waiting: Mutex<Waiting>,
    /// The members whose commit index or holds have risen since their last batch.
    unsaved: Mutex<Vec<Weak<Tenant>>>,
    is_saving: AtomicBool,
    has_announced_failure: AtomicBool,
}

#[derive(Debug, Default)]
struct Waiting {
    /// The members whose batches are on their way, in order.
    queued: VecDeque<(Ticket, Weak<View>)>,
    /// Those whose readers are yet to be woken.
    durable: Vec<Arc<View>>,
}

impl Commits {
    pub(super) fn queue<'a>(&self, ticket: Ticket, members: impl Iterator<Item = &'a Arc<View>>) {
        lock(&self.waiting).queued.extend(members.map(|view| (ticket, Arc::downgrade(view))));
    }

    pub(super) fn save_later(&self, tenant: &Arc<Tenant>) {
        lock(&self.unsaved).push(Arc::downgrade(tenant));
    }

    /// Saves them side by side, in as few commits as it takes.
    async fn save(&self) {
        let unsaved = std::mem::take(&mut *lock(&self.unsaved));
        for tenant in unsaved.iter().filter_map(Weak::upgrade) {
            // An install's own batches save them, and this would wait for its end.
            if !tenant.is_installing() && tenant.view.log().has_unsaved() {
                _ = tenant.submit(&Frozen::default(), Lead::Library, false).await;
            }
            if tenant.view.log().has_unsaved() && tenant.view.status.check().is_ok() {
                self.save_later(&tenant);
            }
        }
        self.is_saving.store(false, SeqCst);
    }
}

impl Guest for Set {
    fn durable(&self, ticket: Ticket) {
        let Waiting { queued, durable } = &mut *lock(&self.commits.waiting);
        while let Some((_, view)) = queued.pop_front_if(|(queued, _)| *queued <= ticket) {
            durable.extend(view.upgrade().inspect(|view| view.change().durable_through(ticket)));
        }
        self.pressure.measure(&self.shared.view().log());
    }

    fn announce(&self) {
        let durable = std::mem::take(&mut lock(&self.commits.waiting).durable);
        durable.iter().for_each(|view| view.status.log_changed.notify());
        self.pressure.announce();
        if self.status.failure().is_some() && !self.commits.has_announced_failure.swap(true, SeqCst)
        {
            self.members().iter().filter_map(|it| it.view()).for_each(|it| it.status.notify_all());
            self.pressure.interrupt();
        }
    }

    fn tick(self: Arc<Self>) -> bool {
        let has_unsaved = !lock(&self.commits.unsaved).is_empty();
        let was_saving = self.commits.is_saving.fetch_or(has_unsaved, SeqCst);
        if has_unsaved && !was_saving {
            drop(self.disk().clone().spawn_task(async move { self.commits.save().await }));
        }
        has_unsaved || was_saving
    }
}
