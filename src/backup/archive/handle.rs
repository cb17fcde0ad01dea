//! The handle on an archiver, and how it talks to its task.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_base::internal::{Signal, lock};

use super::run::Run;
use crate::archiving::{Archivers, Report, Seat};
use crate::backup::job::Settings;
use crate::backup::source::{Subject, save_commit_indexes};
use crate::parts::Parts;
use crate::{ArchiverStats, Disk, Error, ErrorKind, Result};

/// How an [`Archiver`] works.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ArchiverOptions {
    pub(super) interval: Duration,
    pub(super) max_backlog: u64,
}

impl Default for ArchiverOptions {
    fn default() -> Self {
        Self { interval: Duration::from_millis(500), max_backlog: 1 << 30 }
    }
}

impl ArchiverOptions {
    /// How often it sends what is new: twice a second by default, and at most each 10 ms.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: interval.max(Duration::from_millis(10)), ..self }
    }

    /// How many bytes may be written to the log while it cannot send them, before it no longer keeps
    /// them from being freed; 1 GiB by default. What is compacted after that leaves a gap.
    pub fn max_backlog(self, bytes: u64) -> Self {
        Self { max_backlog: bytes, ..self }
    }
}

#[derive(Debug, Default)]
struct State {
    /// Counts the flushes that were asked for.
    asked: u64,
    /// The last of those that an attempt has served, and what came of it.
    answered: (u64, Option<Error>),
    is_stopping: bool,
    has_ended: bool,
}

#[derive(Debug)]
pub(super) struct Control {
    pub(super) seat: Seat,
    state: Mutex<State>,
    changed: Signal,
}

impl Control {
    /// The flush that an attempt which begins now will serve, if one is waiting.
    pub(super) fn flush(&self) -> Option<u64> {
        let state = lock(&self.state);
        (state.asked > state.answered.0).then_some(state.asked)
    }

    pub(super) fn answer(&self, flush: u64, outcome: Result<()>) {
        self.change(|state| state.answered = (flush, outcome.err()));
    }

    pub(super) fn is_stopping(&self) -> bool {
        lock(&self.state).is_stopping
    }

    pub(super) async fn stopping(&self) {
        self.changed.until(|| self.is_stopping().then_some(())).await;
    }

    /// Resolves when there is no reason to wait for the next interval.
    pub(super) async fn called(&self) {
        self.changed.until(|| (self.is_stopping() || self.flush().is_some()).then_some(())).await;
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut lock(&self.state));
        self.changed.notify();
        outcome
    }

    fn stop(&self) {
        self.seat.leave();
        self.change(|state| state.is_stopping = true);
    }
}

/// Tells of the task's end, also after a panic.
struct Running(Arc<Control>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.seat.leave();
        self.0.change(|state| state.has_ended = true);
    }
}

/// The stores of the subject that this process has open.
pub(crate) type OpenStores = Box<dyn Fn() -> Vec<Arc<Parts>> + Send + Sync>;

/// Backs up a store or a set continuously. See [`Backups::archive`](crate::backup::Backups::archive).
///
/// Dropping it stops it, without sending what is new.
#[must_use = "dropping it stops it"]
pub struct Archiver {
    control: Arc<Control>,
    open_stores: OpenStores,
    disk: Disk,
}

impl Archiver {
    pub(in crate::backup) fn start(
        settings: Settings,
        subject: Subject,
        options: ArchiverOptions,
        archivers: &Arc<Archivers>,
        open_stores: OpenStores,
    ) -> Self {
        let disk = subject.disk.clone();
        let (only, unsent, level_at) = (subject.member(), Some(BTreeMap::new()), disk.now());
        let seat = archivers.join(Report { only, unsent, level_at, stats: Default::default() });
        let control =
            Arc::new(Control { seat, state: Mutex::default(), changed: Signal::default() });
        let running = Running(Arc::clone(&control));
        let run = Run::new(settings, subject, options, Arc::clone(&control));
        drop(disk.spawn_task(async move {
            Box::pin(run.run()).await;
            drop(running);
        }));
        Self { control, open_stores, disk }
    }

    /// How it fares. No I/O.
    pub fn stats(&self) -> ArchiverStats {
        self.control.seat.report(|report| report.stats(self.disk.now()))
    }

    /// Sends what is new without waiting for the interval. On return the location has, durably, all
    /// that was committed before the call; a new snapshot may still be on its way.
    ///
    /// If the attempt fails, this gives its error, and the archiver goes on trying. Dropping the
    /// future changes nothing.
    pub async fn flush(&self) -> Result<()> {
        let writable = (self.open_stores)().into_iter().filter(|it| it.check_writable().is_ok());
        save_commit_indexes(writable.collect()).await;
        let flush = self.control.change(|state| {
            state.asked += 1;
            state.asked
        });
        let answer = || match &*lock(&self.control.state) {
            State { answered: (served, error), .. } if *served >= flush => {
                Some(error.clone().map_or(Ok(()), Err))
            }
            State { has_ended: true, .. } => {
                Some(Err(Error::new(ErrorKind::Closed, "the archiver has stopped")))
            }
            _ => None,
        };
        self.control.changed.until(answer).await
    }

    /// The blocking twin of [`flush`](Self::flush).
    pub fn flush_blocking(&self) -> Result<()> {
        self.disk.block_on(self.flush())
    }

    /// [Flushes](Self::flush), and then stops whatever has come of that. On return it has let go of
    /// the store and of the location. Dropping the future stops it too.
    pub async fn stop(self) -> Result<()> {
        let flushed = self.flush().await;
        self.control.stop();
        self.control.changed.until(|| lock(&self.control.state).has_ended.then_some(())).await;
        flushed
    }

    /// The blocking twin of [`stop`](Self::stop).
    pub fn stop_blocking(self) -> Result<()> {
        self.disk.clone().block_on(self.stop())
    }
}

impl Drop for Archiver {
    fn drop(&mut self) {
        self.control.stop();
    }
}

impl fmt::Debug for Archiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Archiver").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
