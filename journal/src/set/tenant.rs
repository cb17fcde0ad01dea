//! An open member, as its handles and its readers reach the set.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::RwLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cairnlog_base::Result;
use cairnlog_base::internal::{LockFile, Signal};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use futures_lite::FutureExt;

use super::home::Home;
use super::member::{Basis, Member};
use super::parts::Set;
use super::replay::checked_ops;
use super::submit::{Sender, Share, Submission};
use super::{JournalSet, secondary};
use crate::commit::{Accepted, InLine, Lead};
use crate::format::set::Catalogue;
use crate::format::set::MemberId;
use crate::journal::{Boxed, Journal, Membership};
use crate::log::{Frozen, ValueHistory};
use crate::options::Options;
use crate::read::Contents;
use crate::read::{Host, View};
use crate::status::Status;

#[derive(Debug)]
pub(super) struct Tenant {
    pub(super) set: Arc<Set>,
    pub(super) member: Arc<Member>,
    pub(super) view: Arc<View>,
    /// Whether an install has excluded all other submits.
    installing: AtomicBool,
    // What each batch needs of those, here where it costs no further cache misses.
    pub(super) id: MemberId,
    pub(super) log: Arc<RwLock<Contents>>,
    pub(super) status: Arc<Status>,
    pub(super) max_batch_bytes: usize,
}

impl Tenant {
    pub(super) fn new(set: Arc<Set>, member: Arc<Member>, view: Arc<View>) -> Self {
        let (id, log, status) = (member.id, Arc::clone(&member.log), Arc::clone(&view.status));
        let max_batch_bytes = view.options.max_batch_bytes;
        Self { set, member, view, installing: false.into(), id, log, status, max_batch_bytes }
    }

    /// Nothing, for a lone journal.
    pub(super) fn of(journal: &Journal) -> Option<&Self> {
        (&**journal.membership()? as &dyn Any).downcast_ref()
    }

    pub(super) fn is_installing(&self) -> bool {
        self.installing.load(SeqCst)
    }

    /// Resolves when no install is under way.
    pub(super) async fn installed(&self) {
        self.view.status.work_done.until(|| (!self.is_installing()).then_some(())).await;
    }

    async fn submit_as(&self, batch: &Frozen, lead: Lead, sender: Sender) -> Result<Accepted> {
        Submission::new(&self.set, &[Share { tenant: self, batch }], sender).submit(lead).await
    }

    /// Saves the last changes, and waits until all are durable and their callbacks have run.
    async fn drain(&self) -> Result<()> {
        let committer = self.set.shared.writer()?.committer();
        self.installed().await;
        // If this is refused, they are set back as by a crash.
        _ = self.submit_as(&Frozen::default(), Lead::Library, Sender::Closer).await;
        // Callbacks run in order, so this one comes after the member's.
        let (told, outcome) = (Arc::new(Signal::default()), Arc::new(OnceLock::new()));
        let (tell, keep) = (Arc::clone(&told), Arc::clone(&outcome));
        committer.all_accepted().on_durable(move |durable| {
            keep.get_or_init(|| durable);
            tell.notify();
        });
        told.until(|| outcome.get().cloned()).await
    }
}

impl Membership for Tenant {
    fn shared(&self) -> &Journal {
        &self.set.shared
    }

    fn submit<'a>(
        &'a self,
        batch: &'a Frozen,
        lead: Lead,
        is_installing: bool,
    ) -> Boxed<'a, Result<Accepted>> {
        let sender = if is_installing { Sender::Installer } else { Sender::Application };
        Box::pin(self.submit_as(batch, lead, sender))
    }

    fn exclude(&self) -> Boxed<'_, Result<()>> {
        Box::pin(async {
            loop {
                self.installed().await;
                let _turn = InLine::reserve(self.set.shared.writer()?.committer()).await?;
                self.view.status.check()?;
                if !self.installing.swap(true, SeqCst) {
                    return Ok(());
                }
            }
        })
    }

    fn readmit(&self) {
        self.installing.store(false, SeqCst);
        self.view.status.work_done.notify();
    }

    fn save_soon(self: Arc<Self>) {
        self.set.commits.save_later(&self);
        self.set.shared.writer().into_iter().for_each(|writer| writer.committer().request_tick());
    }

    fn finish(&self) -> Boxed<'_, Result<()>> {
        Box::pin(async {
            let drained = match self.set.options.read_only {
                true => Ok(()),
                // After a panic the set has failed, and the member must still be closed.
                false => AssertUnwindSafe(self.drain()).catch_unwind().await.unwrap_or(Ok(())),
            };
            let segments = self.member.unload();
            if !segments.is_empty() {
                self.set
                    .disk()
                    .run(Lane::Commit, move || segments.iter().for_each(|it| it.close()))
                    .await;
            }
            drained
        })
    }

    fn erase(&self) -> Boxed<'_, Result<()>> {
        Box::pin(self.set.pressure.erase(Arc::clone(&self.member), &self.set.status))
    }

    fn pinned_view(&self) -> Boxed<'_, Result<Journal>> {
        Box::pin(async {
            let options = Options::of_a_pinned_view(self.set.disk(), &self.view.options.budget);
            let set =
                JournalSet::open_only(&self.set.dir.path, options.clone(), Some(self.member.id))
                    .await?;
            set.journal(&self.member.name, options).await
        })
    }
}

/// The set and the member, for the member's view.
#[derive(Debug)]
pub(super) struct Seat {
    pub(super) set: Arc<Set>,
    pub(super) member: Arc<Member>,
}

impl Seat {
    fn replay_values(&self, catalogue: &Catalogue, basis: &Basis) -> Result<ValueHistory> {
        let (source, id) = (self.set.source(), self.member.id);
        let (mut state, mut last) = (basis.state.clone(), basis.sequence);
        let mut history = ValueHistory::after(&state);
        for (at, change) in
            source.changes(catalogue, u64::MAX, Some(id))?.remove(&id).unwrap_or_default()
        {
            let ops = checked_ops(&change, last, &state)
                .map_err(|flaw| source.senseless(at.index, flaw))?;
            for op in &ops {
                history.note(op, state.next);
                state.apply(op);
            }
            last = change.sequence;
        }
        history.indexes.end = state.next;
        Ok(history)
    }
}

impl Host for Seat {
    fn shared(&self) -> &View {
        self.set.shared.view()
    }

    fn watch(&self, member: &Arc<Status>) {
        self.member.read().queued().for_each(|ticket| self.set.commits.wake_after(ticket, member));
    }

    fn catch_up(&self) -> Result<()> {
        secondary::catch_up(&self.set)
    }

    fn value_history(&self, index: u64) -> Result<Option<ValueHistory>> {
        loop {
            let (catalogue, log) = (self.set.roster().catalogue.clone(), self.member.read());
            if log.addresses().of(index).is_none() {
                return Ok(None);
            }
            let (basis, cut) = (self.member.basis(), self.member.cut());
            drop(log);
            // The roster hears of a move just after the last member has.
            if cut > catalogue.cut {
                self.set.status.check()?;
                self.set.disk().sleep(Duration::from_millis(1));
                continue;
            }
            let values = self.replay_values(&catalogue, &basis);
            if values.is_ok() || Arc::ptr_eq(&basis, &self.member.basis()) {
                return values.map(Some);
            }
        }
    }
}

/// What a store needs to keep snapshots in the directory of a set's member.
#[derive(Clone, Debug)]
pub struct MemberHome {
    home: Home,
    member: Arc<Member>,
    pins: Option<Arc<LockFile>>,
}

impl MemberHome {
    /// Nothing, for a lone journal.
    pub fn of(journal: &Journal) -> Option<Self> {
        let Tenant { set, member, .. } = Tenant::of(journal)?;
        Some(Self {
            home: set.home(member.id, &member.name),
            member: Arc::clone(member),
            pins: set.pins.clone(),
        })
    }

    /// The directory, by the path that the journal's disk knows it by. It may not be there yet.
    pub fn path(&self) -> &Path {
        self.home.root()
    }

    /// Sees to it that the directory is there, durably. Blocks.
    pub fn make(&self) -> Result<()> {
        self.home.make(self.member.basis().extent.journal, || self.member.sequence())
    }

    /// The set's lock file, and a number that tells this member's pins from others'. Snapshots have
    /// the upper half of the pins.
    pub fn pins(&self) -> (Option<Arc<LockFile>>, u64) {
        (self.pins.clone(), self.member.id.0)
    }
}
