//! Takes snapshots when `plan` says so.

mod callback;
mod permits;
mod plan;
mod status;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_base::internal::{ErrorExt, Signal};
use cairnlog_disk::internal::{DiskExt, lock};
use cairnlog_disk::{Delay, Lane};
use cairnlog_journal::internal::JournalExt;
use cairnlog_snapshot::internal::SnapshotsExt;
use futures_lite::future;

use self::callback::BoxError;
pub(crate) use self::permits::Permits;
use self::permits::{LOOK_EVERY, Renewal};
pub use self::plan::Triggers;
use self::plan::{Decision, Facts, Plan};
pub(crate) use self::status::Reported;
use self::status::Reporter;
pub use self::status::{DirectorState, DirectorStats};
use crate::inventory::unexported_from;
use crate::parts::Parts;
use crate::scrub::jittered;
use crate::stats::measure_tree;
use crate::{Covers, Error, ErrorKind, Health, PersistOutcome, Result, SnapshotId, Snapshotter};

/// A busy log is looked at no more often than this.
const SETTLE: Duration = Duration::from_millis(20);

/// Takes snapshots by period, by bytes appended, on demand, after damage and for
/// [retention](crate::Retention): one at a time, and none when nothing has changed. Clones share it.
/// The store's [stats](crate::Stats::director) say what it is doing.
///
/// ```no_run
/// # async fn example(snapshotter: cairnlog::Snapshotter) -> cairnlog::Result<()> {
/// use cairnlog::{Covers, Director, Triggers};
///
/// let director = Director::new(snapshotter, Triggers::default());
/// director
///     .run(|dir| async move {
///         std::fs::write(dir.join("state"), b"...")?;
///         Ok::<_, std::io::Error>(Covers::processed_through(714).with_last_written(715))
///     })
///     .await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Director(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    snapshotter: Snapshotter,
    triggers: Triggers,
    running: async_lock::Mutex<()>,
    /// The end of the committed records as the last attempt began, if that gave nothing new.
    futile_at: Mutex<Option<u64>>,
    demands: Mutex<Demands>,
    /// Rung when `demands` changes.
    demands_changed: Signal,
}

#[derive(Debug, Default)]
struct Demands {
    made: u64,
    /// How many of those an attempt has answered, and the latest answer.
    answered: u64,
    answer: Option<Result<Option<SnapshotId>>>,
}

impl Director {
    /// A director that does nothing until it is [run](Self::run).
    pub fn new(snapshotter: Snapshotter, triggers: Triggers) -> Self {
        let (running, futile_at, demands, demands_changed) = Default::default();
        Self(Arc::new(Shared {
            snapshotter,
            triggers,
            running,
            futile_at,
            demands,
            demands_changed,
        }))
    }

    /// Takes snapshots until the store is closed. Spawn it on the application's executor.
    ///
    /// `write_state` fills the directory that it is given and says what that covers. The director
    /// then [persists](crate::Pending::persist) it. A call that fails, panics or outlasts the
    /// timeout costs that attempt, and another follows after a pause.
    ///
    /// Fails with [`ErrorKind::Reset`] when a snapshot is installed, and with
    /// [`ErrorKind::Failed`] when the store fails. Dropping the future aborts the attempt.
    pub async fn run<F, E>(&self, mut write_state: impl FnMut(PathBuf) -> F) -> Result<()>
    where
        F: Future<Output = Result<Covers, E>>,
        E: Into<BoxError>,
    {
        let (parts, shared) = (self.parts(), &*self.0);
        let already = || Error::new(ErrorKind::InvalidInput, "this director is running already");
        let _running = shared.running.try_lock().ok_or_else(already)?;
        parts.check_writable()?;
        parts.check_has_state()?;
        match future::or(self.ended(), self.direct(&mut write_state)).await {
            error if error.kind() == ErrorKind::Closed => Ok(()),
            error => Err(error),
        }
    }

    /// The blocking twin of [`run`](Self::run). Each call of `write_state` gets a thread of its
    /// own, so that one that hangs can be left behind; attempts then fail until it returns.
    pub fn run_blocking<E: Into<BoxError>>(
        &self,
        write_state: impl FnMut(&Path) -> Result<Covers, E> + Send + 'static,
    ) -> Result<()> {
        let (disk, write_state) = (self.parts().disk(), Arc::new(Mutex::new(write_state)));
        disk.block_on(self.run(|dir| callback::on_thread(disk, Arc::clone(&write_state), dir)))
    }

    /// Has the running director take a snapshot now, unless nothing has changed, and gives the
    /// latest one, which is durable. It waits for [`run`](Self::run) if that has not begun. If the
    /// future is dropped, the snapshot is still taken.
    pub async fn snapshot_now(&self) -> Result<Option<SnapshotId>> {
        let ticket = self.change_demands(|demands| {
            demands.made += 1;
            demands.made
        });
        let answer =
            self.until(|demands| demands.answer.clone().filter(|_| demands.answered >= ticket));
        future::or(answer, async { Err(self.ended().await) }).await
    }

    /// The blocking twin of [`snapshot_now`](Self::snapshot_now).
    pub fn snapshot_now_blocking(&self) -> Result<Option<SnapshotId>> {
        self.parts().disk().block_on(self.snapshot_now())
    }

    fn parts(&self) -> &Parts {
        &self.0.snapshotter.store.parts
    }

    /// Resolves with the reason why no more snapshots can be taken.
    async fn ended(&self) -> Error {
        let parts = self.parts();
        let failed = async {
            match parts.journal.failed().await {
                Some(cause) => cause.wrap(ErrorKind::Failed, "the store has failed"),
                None => Error::new(ErrorKind::Closed, "the journal is closed"),
            }
        };
        future::or(parts.life.outlived(self.0.snapshotter.generation), failed).await
    }

    async fn direct<F, E>(&self, write_state: &mut impl FnMut(PathBuf) -> F) -> Error
    where
        F: Future<Output = Result<Covers, E>>,
        E: Into<BoxError>,
    {
        let (disk, triggers) = (self.parts().disk(), self.0.triggers);
        let period = || triggers.period.map(|period| jittered(disk, period));
        let mut plan = Plan::new(triggers, self.facts(), period());
        let (mut alarm, reporter) = (None, Reporter(self.parts()));
        loop {
            let demands = lock(&self.0.demands).made;
            let facts = self.facts();
            let answer = match plan.next(facts) {
                Decision::Wait(until) => {
                    reporter.enter(plan.state(facts, until));
                    self.wait(&plan, facts, until, &mut alarm).await;
                    continue;
                }
                Decision::Decline => Ok(self.parts().inventory().newest().map(|newest| newest.id)),
                Decision::Take => {
                    let end = self.parts().inventory().committed.end;
                    let wanted = self.parts().retention.expired_end();
                    let taken = self.take(write_state, &reporter).await;
                    reporter.note_error(taken.as_ref().err());
                    let futile =
                        taken.as_ref().is_ok_and(|(_, outcome)| *outcome != PersistOutcome::New);
                    *lock(&self.0.futile_at) = futile.then_some(end);
                    match &taken {
                        Ok((id, _)) if facts.is_wanted && id.index().saturating_add(1) < wanted => {
                            plan.fell_short(facts, disk.now());
                        }
                        // One that was not new has not mended a need, so it must not be repeated at once.
                        Ok((_, outcome))
                            if *outcome == PersistOutcome::New || !facts.needs_snapshot =>
                        {
                            plan.succeeded(facts, disk.now(), period());
                        }
                        _ => plan.failed(disk.now()),
                    }
                    taken.map(|(id, _)| Some(id))
                }
            };
            // Demands made since `demands` was read may have missed this attempt.
            self.change_demands(|all| (all.answered, all.answer) = (demands, Some(answer)));
        }
    }

    async fn take<F, E>(
        &self,
        write_state: &mut impl FnMut(PathBuf) -> F,
        reporter: &Reporter<'_>,
    ) -> Result<(SnapshotId, PersistOutcome)>
    where
        F: Future<Output = Result<Covers, E>>,
        E: Into<BoxError>,
    {
        let parts = self.parts();
        reporter.enter(DirectorState::Queued);
        let permit = parts.budget.snapshots.acquire(parts.disk()).await;
        reporter.enter(DirectorState::Writing);
        let renewal = permit.renewal();
        let written = async {
            let pending = self.0.snapshotter.begin().await?;
            let dir = pending.dir().to_owned();
            match callback::guarded(parts.disk(), self.0.triggers.timeout, || write_state(dir))
                .await
            {
                Ok(covers) => Ok((pending, covers)),
                Err(error) => {
                    pending.abort().await;
                    parts.snapshots.note_error(&error);
                    Err(error)
                }
            }
        };
        let attempt = async {
            match written.await {
                Ok((pending, covers)) => {
                    pending.persist_holding(covers, permit, |state| reporter.enter(state)).await
                }
                Err(error) => {
                    parts.figures().failed_snapshots += 1;
                    Err(error)
                }
            }
        };
        let persisted = future::or(attempt, self.renew_while_working(renewal)).await;
        if let Err(error) = &persisted {
            tracing::warn!(dir = %parts.dir.display(), %error, "a snapshot attempt failed");
        }
        persisted.map(|persisted| (persisted.snapshot.id(), persisted.outcome))
    }

    /// Renews a permit whenever the snapshot's files have grown, or more of them has been hashed.
    async fn renew_while_working<T>(&self, renewal: Option<Renewal>) -> T {
        let (parts, mut before) = (self.parts(), (0, self.parts().snapshots.stats().bytes_hashed));
        while let Some(renewal) = renewal.as_ref().filter(|renewal| renewal.is_wanted()) {
            parts.disk().delay(LOOK_EVERY).await;
            let (disk, dir) = (parts.outside.clone(), parts.snapshots.location().join("pending"));
            let measure = move || measure_tree(&disk, dir, &mut Default::default());
            let written = parts.disk().run(Lane::Chore, measure).await.unwrap_or(before.0);
            let now = (written, parts.snapshots.stats().bytes_hashed);
            if std::mem::replace(&mut before, now) != now {
                renewal.renew(parts.disk().now());
            }
        }
        future::pending().await
    }

    /// Waits until the time `until`, or until the plan has something else to say.
    async fn wait(
        &self,
        plan: &Plan,
        facts: Facts,
        until: Option<Duration>,
        alarm: &mut Option<(Duration, Delay)>,
    ) {
        let (parts, disk) = (self.parts(), self.parts().disk());
        // A timer cannot be withdrawn, so one is set for each time and not for each wait.
        if let Some(at) = until.filter(|&at| alarm.as_ref().is_none_or(|(set, _)| *set != at)) {
            *alarm = Some((at, disk.delay(at.saturating_sub(disk.now()))));
        }
        let due = async {
            match alarm.as_mut().filter(|_| until.is_some()) {
                Some((_, delay)) => delay.await,
                None => future::pending().await,
            }
            *alarm = None;
        };
        let demanded = self.until(|demands| (demands.made > demands.answered).then_some(()));
        let news = async {
            loop {
                let (of_store, of_journal) =
                    (parts.life.changed.listen(), parts.journal.changes().listen());
                let latest = self.facts();
                let is_as_reported = plan.state(Facts { now: facts.now, ..latest }, until)
                    == plan.state(facts, until);
                if plan.next(latest) != Decision::Wait(until) || !is_as_reported {
                    return;
                }
                future::or(of_store, of_journal).await;
                disk.delay(SETTLE).await;
            }
        };
        future::or(demanded, future::or(due, news)).await;
    }

    fn facts(&self) -> Facts {
        let parts = self.parts();
        let (inventory, journal) = (parts.inventory(), &parts.journal);
        let changed = inventory.newest().map_or(!inventory.committed.is_empty(), |latest| {
            // Records without a position cannot move a snapshot that goes by positions, and only
            // an attempt shows whether this application's do.
            let has_more = journal.last_position().is_none_or(|last| last > latest.id.processed())
                || *lock(&self.0.futile_at) != Some(inventory.committed.end);
            let held =
                unexported_from(&parts.journal).map_or(u64::MAX, |from| from.saturating_sub(1));
            (has_more && inventory.committed.end > latest.processed_index.saturating_add(1))
                || held.min(latest.processed_index) > latest.id.index()
        });
        let health = inventory.health();
        let demands = lock(&self.0.demands);
        Facts {
            now: parts.disk().now(),
            bytes_appended: journal.bytes_appended(),
            damaged: parts.snapshots.stats().damaged,
            changed,
            needs_snapshot: matches!(health, Health::NeedsSnapshot { .. }),
            is_wanted: parts.retention.wants_snapshot(&inventory),
            catching_up: matches!(health, Health::CatchingUp { .. }),
            demanded: demands.made > demands.answered,
        }
    }

    fn change_demands<T>(&self, change: impl FnOnce(&mut Demands) -> T) -> T {
        let result = change(&mut lock(&self.0.demands));
        self.0.demands_changed.notify();
        result
    }

    async fn until<T>(&self, mut look: impl FnMut(&Demands) -> Option<T>) -> T {
        self.0.demands_changed.until(|| look(&lock(&self.0.demands))).await
    }
}
