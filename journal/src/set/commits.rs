//! Tells members' readers that their batches are durable, and saves what they have raised in memory.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};

use cairnlog_base::internal::lock;

use super::parts::Set;
use super::tenant::Tenant;
use crate::commit::Lead;
use crate::format::second_copy::SecondCopy;
use crate::journal::Guest;
use crate::journal::Membership;
use crate::log::Frozen;
use crate::status::Status;
use crate::ticket::Ticket;

#[derive(Debug, Default)]
pub(super) struct Commits {
    /// The members that have readers and batches on their way, in the order of those.
    waiting: Mutex<VecDeque<(Ticket, Arc<Status>)>>,
    /// The members whose commit index or holds have risen since their last batch.
    unsaved: Mutex<Vec<Weak<Tenant>>>,
    is_saving: AtomicBool,
    has_announced_failure: AtomicBool,
    /// How many members the second copy has.
    captured: AtomicUsize,
}

impl Commits {
    /// Has a member's readers woken once the batch `ticket` is durable.
    pub(super) fn wake_after(&self, ticket: Ticket, member: &Arc<Status>) {
        let mut waiting = lock(&self.waiting);
        let at = waiting.partition_point(|&(other, _)| other <= ticket);
        waiting.insert(at, (ticket, Arc::clone(member)));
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
        self.commons.durable.set(ticket);
        self.pressure.measure(&self.shared.view().log());
    }

    fn announce(&self) {
        let (durable, mut waiting) = (self.commons.durable.get(), lock(&self.commits.waiting));
        let count = waiting.partition_point(|&(ticket, _)| ticket <= durable);
        let due = Vec::from_iter(waiting.drain(..count));
        drop(waiting);
        due.iter().for_each(|(_, member)| member.log_changed.notify());
        self.pressure.announce();
        if self.status.failure().is_some() && !self.commits.has_announced_failure.swap(true, SeqCst)
        {
            self.members().iter().filter_map(|it| it.view()).for_each(|it| it.status.notify_all());
            self.pressure.interrupt();
        }
    }

    fn capture(&self, all: bool, fields: &mut Vec<u8>) -> bool {
        let (complete_before, members) = self.settled_members();
        let known = members.iter().filter(|member| member.was_captured()).count();
        // Only a whole copy shows that one is gone.
        let all = self.commits.captured.swap(members.len(), SeqCst) != known || all;
        for member in members {
            member.capture(all).inspect(|copy| SecondCopy::put_member(fields, member.id, copy));
        }
        SecondCopy::put_complete_before(fields, complete_before);
        all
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
