//! What all handles on one open store share.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cairnlog_base::turn::Turns;
use cairnlog_journal::hooks::panic_error;
use cairnlog_snapshot::Snapshots;
use futures_lite::FutureExt;

use crate::findings::Findings;
use crate::standing::Standing;
use crate::{Budget, Disk, Error, ErrorKind, Health, Journal, Result, ScrubStats, SnapshotId};

/// Counts installs. State that was built before one is stale after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Generation(pub(crate) u64);

#[derive(Debug)]
pub(crate) struct Inner {
    /// As an absolute path.
    pub(crate) dir: PathBuf,
    /// It has entered no directory, and so is only for looking.
    pub(crate) outside: Disk,
    pub(crate) journal: Journal,
    pub(crate) snapshots: Snapshots,
    pub(crate) budget: Budget,
    pub(crate) auto_compact: bool,
    /// The right to change how the log and the snapshots stand to each other.
    pub(crate) turn: Turns,
    /// Rung after each [`update`](Self::update).
    pub(crate) changed: event_listener::Event,
    pub(crate) state: Mutex<State>,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) generation: Generation,
    pub(crate) stopping: bool,
    pub(crate) journal_damage: Findings,
    pub(crate) scrub: ScrubStats,
    pub(crate) has_persisted: bool,
    pub(crate) latest: Option<Timing>,
    pub(crate) failed_snapshots: u64,
    /// The snapshots that open checkpoints keep.
    pub(crate) checkpointed: Vec<crate::Snapshot>,
}

/// When a snapshot was persisted, and how long it took.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) id: SnapshotId,
    /// It was `age` old at the disk's time `at`.
    pub(crate) at: Duration,
    pub(crate) age: Duration,
    pub(crate) took: Option<Duration>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Inner {
    pub(crate) fn disk(&self) -> &Disk {
        self.journal.disk()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Changes the state and wakes whoever watches it.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify(usize::MAX);
        result
    }

    /// Resolves once `look` finds something in the state.
    pub(crate) async fn until<T>(&self, mut look: impl FnMut(&State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.listen();
            if let Some(found) = look(&self.state()) {
                return found;
            }
            changed.await;
        }
    }

    /// Resolves, with the reason, once handles of `generation` are dead.
    pub(crate) async fn outlived(&self, generation: Generation) -> Error {
        self.until(|state| state.check(generation).err()).await
    }

    pub(crate) fn standing(&self) -> Standing {
        Standing::of(&self.journal, &self.snapshots)
    }

    pub(crate) fn health(&self) -> Health {
        if let Some(failure) = self.journal.failure().or_else(|| self.snapshots.failure()) {
            return Health::Failed(failure);
        }
        let standing = self.standing();
        let damage = self.state().journal_damage.in_log(standing.committed.start).cloned();
        match (standing.health(), damage) {
            (health @ Health::NeedsSnapshot { .. }, _) | (health, None) => health,
            (_, Some(damage)) => Health::Damaged(damage),
        }
    }

    /// Refuses a forked child, which has none of the threads.
    pub(crate) fn check_process(&self) -> Result<()> {
        let message = "the store was opened before this process was forked";
        if self.disk().is_inherited() {
            Err(Error::new(ErrorKind::Closed, message))
        } else {
            Ok(())
        }
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        self.check_process()?;
        if self.journal.is_read_only() {
            return Err(Error::new(ErrorKind::ReadOnly, "the store is open read-only"));
        }
        self.state().check_open()?;
        self.journal.failure().map_or(Ok(()), |cause| {
            Err(cause.wrap(ErrorKind::Failed, "the store has failed and must be reopened"))
        })
    }

    /// Runs `step` in its turn and to its end, whether or not the caller waits.
    pub(crate) async fn in_turn<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        self: &Arc<Self>,
        step: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> Result<T> {
        self.check_process()?;
        let this = Arc::clone(self);
        let task = async move {
            let _turn = this.turn.take().await;
            this.check_writable()?;
            this.reserve_for_checkpoints();
            let outcome = this.guarded(step(Arc::clone(&this))).await;
            this.share_failure();
            outcome
        };
        self.disk().spawn_task(task).await
    }

    /// Awaits `work`. If that panics, the store fails before the panic goes on.
    pub(crate) async fn guarded<T>(&self, work: impl Future<Output = T>) -> T {
        AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
            self.journal.fail(panic_error(&*panic));
            resume_unwind(panic)
        })
    }

    /// Gives up waiting in the journal's line once the store stops.
    pub(crate) async fn unless_stopped<T>(
        &self,
        wait: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        futures_lite::future::or(wait, async {
            Err(self.until(|state| state.check_open().err()).await)
        })
        .await
    }

    /// Writes a batch of the store's own.
    pub(crate) async fn write(&self, batch: crate::Batch) -> Result<()> {
        self.unless_stopped(self.journal.submit(batch)).await?.durable().await
    }

    /// A failed sync among the snapshots stops the journal too.
    pub(crate) fn share_failure(&self) {
        if let Some(failure) = self.snapshots.failure() {
            self.journal.fail(failure);
        }
    }

    /// Passes on `result`, and gives space back if it speaks of a full disk.
    pub(crate) fn relieve<T>(&self, result: Result<T>) -> Result<T> {
        if result.as_ref().is_err_and(Error::is_disk_full) {
            self.journal.release_spares();
        }
        result
    }
}

impl State {
    pub(crate) fn check_open(&self) -> Result<()> {
        if self.stopping {
            Err(Error::new(ErrorKind::Closed, "the store is closed"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn check(&self, generation: Generation) -> Result<()> {
        self.check_open()?;
        if generation == self.generation {
            return Ok(());
        }
        let message = "a snapshot was installed, so the state must be recovered again";
        Err(Error::new(ErrorKind::Reset, message))
    }
}
