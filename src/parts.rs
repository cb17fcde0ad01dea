//! What all handles on one open store share. Each part guards its own state.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use cairnlog_base::internal::{ErrorExt, Turns, lock, panic_error};
use cairnlog_journal::internal::JournalExt;
use cairnlog_snapshot::Snapshots;
use cairnlog_snapshot::internal::SnapshotsExt;
use futures_lite::FutureExt;

use crate::archiving::Archivers;
use crate::director::Reported;
use crate::figures::Figures;
use crate::findings::Findings;
use crate::inventory::Inventory;
use crate::life::Life;
use crate::retention::Standing;
use crate::tidy::Tidying;
use crate::{Batch, Budget, Disk, Error, ErrorKind, Health, Journal, Options, Result, Task};

#[derive(Debug)]
pub(crate) struct Parts {
    /// As an absolute path.
    pub(crate) dir: PathBuf,
    /// It has entered no directory, and so is only for looking.
    pub(crate) outside: Disk,
    pub(crate) journal: Journal,
    pub(crate) snapshots: Snapshots,
    pub(crate) budget: Budget,
    pub(crate) life: Life,
    pub(crate) tidying: Tidying,
    pub(crate) retention: Standing,
    /// For a member, those of its whole set.
    pub(crate) archivers: Arc<Archivers>,
    member: Option<Box<str>>,
    /// A read-only store shows at least what was committed by then.
    #[cfg_attr(not(feature = "backup"), expect(dead_code))]
    pub(crate) opened: SystemTime,
    /// What the running director has last said.
    pub(crate) director: Mutex<Option<Reported>>,
    /// See [`Turn`](crate::turn::Turn).
    pub(crate) turns: Turns,
    figures: Mutex<Figures>,
    findings: Mutex<Findings>,
}

impl Parts {
    pub(crate) fn new(
        outside: Disk,
        journal: Journal,
        snapshots: Snapshots,
        budget: Budget,
        options: &Options,
        member: Option<(&str, &Arc<Archivers>)>,
    ) -> Arc<Self> {
        let archivers = member.map_or_else(Arc::default, |(_, of_set)| Arc::clone(of_set));
        let (life, turns, director, figures, findings) = Default::default();
        let dir = snapshots.location();
        let tidying = Tidying::new(options.auto_compact && options.retention.is_none());
        let retention = Standing::new(journal.disk(), options.retention);
        let parts = Self {
            opened: outside.clock(),
            dir,
            outside,
            journal,
            snapshots,
            budget,
            life,
            tidying,
            retention,
            archivers,
            member: member.map(|(name, _)| name.into()),
            director,
            turns,
            figures,
            findings,
        };
        let parts = Arc::new(parts);
        // The one way in which a store gives space back.
        let weak = Arc::downgrade(&parts);
        let give_back = move || weak.upgrade().iter().for_each(|it| it.journal.release_spares());
        parts.snapshots.on_disk_full(give_back);
        parts
    }

    pub(crate) fn disk(&self) -> &Disk {
        self.journal.disk()
    }

    pub(crate) fn figures(&self) -> MutexGuard<'_, Figures> {
        lock(&self.figures)
    }

    /// What the scrub has found in the journal.
    pub(crate) fn findings(&self) -> MutexGuard<'_, Findings> {
        lock(&self.findings)
    }

    pub(crate) fn inventory(&self) -> Inventory {
        let unarchived = self.archivers.unarchived(self.member_name());
        Inventory { unarchived, ..Inventory::of(&self.journal, &self.snapshots) }
    }

    /// Its name in its set. That of a lone store is empty.
    pub(crate) fn member_name(&self) -> &str {
        self.member.as_deref().unwrap_or_default()
    }

    pub(crate) fn health(&self) -> Health {
        if let Some(failure) = self.journal.failure().or_else(|| self.snapshots.failure()) {
            return Health::Failed(failure);
        }
        let inventory = self.inventory();
        let damage = self.findings().in_log(inventory.committed.start).cloned();
        match (inventory.health(), damage) {
            (health @ Health::NeedsSnapshot { .. }, _) | (health, None) => health,
            (_, Some(damage)) => Health::Damaged(damage),
        }
    }

    /// Refuses a forked child, which has none of the threads.
    pub(crate) fn check_process(&self) -> Result<()> {
        let message = "the store was opened before this process was forked";
        match self.disk().is_inherited() {
            true => Err(Error::new(ErrorKind::Closed, message)),
            false => Ok(()),
        }
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        self.check_process()?;
        if self.journal.is_read_only() {
            return Err(Error::new(ErrorKind::ReadOnly, "the store is open read-only"));
        }
        self.life.check_open()?;
        self.journal.failure().map_or(Ok(()), |cause| {
            Err(cause.wrap(ErrorKind::Failed, "the store has failed and must be reopened"))
        })
    }

    pub(crate) fn check_has_state(&self) -> Result<()> {
        let message = "the store is stateless, and so has no snapshots";
        match self.journal.is_stateless() {
            true => Err(Error::new(ErrorKind::InvalidInput, message)),
            false => Ok(()),
        }
    }

    /// Runs `work` to its end, whether or not the caller waits. The store's end waits for it, or
    /// else what it holds would keep the journal locked after the last handle has been dropped.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        let running = self.life.begin_task();
        self.disk().spawn_task(async move {
            let outcome = work.await;
            drop(running);
            outcome
        })
    }

    /// Awaits `work`. If that panics, the store fails before the panic goes on.
    pub(crate) async fn guarded<T>(&self, work: impl Future<Output = T>) -> T {
        AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
            self.journal.fail(panic_error(&*panic));
            resume_unwind(panic)
        })
    }

    /// Writes a batch of the store's own.
    pub(crate) async fn write(&self, batch: Batch) -> Result<()> {
        self.life.unless_stopped(self.journal.submit(batch)).await?.durable().await
    }

    /// A failed sync among the snapshots stops the journal too.
    pub(crate) fn share_failure(&self) {
        self.snapshots.failure().into_iter().for_each(|failure| self.journal.fail(failure));
    }
}
