//! The handle on a store.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::sync::Weak;
use std::time::Duration;

use cairnlog_disk::Task;
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::internal::{JournalExt, OptionsExt};
use futures_lite::{FutureExt, future};

use crate::parts::Parts;
use crate::turn::Turn;
use crate::{
    Error, Health, Journal, Options, Result, Snapshot, SnapshotId, SnapshotInfo, StoreSet, open,
    retention, scrub, tidy,
};

/// A journal and its snapshots in one directory. Clones share it, across threads and executors.
///
/// Dropping the last handle closes it and waits for that, though clones of its journal keep the
/// journal open. A replay, a snapshotter, a pending snapshot and a director count as handles. Call
/// [`close`](Self::close) to close everything without blocking.
#[derive(Clone)]
pub struct Store {
    pub(crate) parts: Arc<Parts>,
    owner: Arc<Owner>,
}

/// Stops the store when the last handle is gone. Background work holds only the parts.
struct Owner {
    parts: Arc<Parts>,
    /// Ends when the snapshots are closed.
    background: async_lock::Mutex<Option<Task<()>>>,
    /// Keeps a member's set at work.
    set: Option<StoreSet>,
}

/// Does not keep the store open.
#[derive(Clone, Debug, Default)]
pub(crate) struct WeakStore {
    owner: Weak<Owner>,
    parts: Weak<Parts>,
}

impl WeakStore {
    /// Nothing, if it has begun to close.
    pub(crate) fn upgrade(&self) -> Option<Store> {
        let owner = self.owner.upgrade().filter(|owner| owner.parts.life.check_open().is_ok())?;
        Some(Store { parts: Arc::clone(&owner.parts), owner })
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.parts.strong_count() == 0
    }

    /// They outlive the last handle while the store is closing.
    pub(crate) fn parts(&self) -> Option<Arc<Parts>> {
        self.parts.upgrade()
    }
}

/// What a store does for itself, and what its set does for it.
pub(crate) struct Duties {
    pub(crate) scrub_interval: Option<Duration>,
    #[cfg(feature = "metrics")]
    pub(crate) series: crate::metrics::Series,
}

impl Owner {
    async fn stop(&self) {
        self.parts.life.stop();
        let mut background = self.background.lock().await;
        if let Some(task) = background.as_mut() {
            task.await;
        }
        *background = None;
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.parts.check_process().is_err() {
            // Its files and locks are the parent's too.
            return std::mem::forget((
                Arc::clone(&self.parts),
                self.background.get_mut().take(),
                self.set.take(),
            ));
        }
        let disk = self.parts.disk();
        self.parts.life.stop();
        if !disk.in_job() && !std::thread::panicking() {
            disk.block_on(self.stop());
        }
    }
}

/// All that a store does by itself, and at last the closing of its snapshots.
async fn background(parts: Arc<Parts>, duties: Duties) {
    let work = async {
        if !parts.journal.is_read_only() {
            let scrub = scrub::regularly(parts.disk(), &parts.dir, duties.scrub_interval, || {
                Box::pin(scrub::scrub(&parts))
            });
            future::zip(future::zip(tidy::watch(&parts), retention::keep_up(&parts)), scrub).await;
        }
        future::pending().await
    };
    #[cfg(feature = "metrics")]
    let work = future::or(work, crate::metrics::publish_regularly(&parts, &duties.series));
    // Each wrapper below would keep another copy of it.
    let work = Box::pin(work);
    let work = async {
        // After a panic the store has failed, and must still be closed.
        let _: Result<(), _> = AssertUnwindSafe(parts.guarded(work)).catch_unwind().await;
        future::pending().await
    };
    let _: Result<()> = parts.life.unless_stopped(work).await;
    // Boxed, since a set may have many thousands of these tasks waiting.
    Box::pin(end(&parts)).await;
}

async fn end(parts: &Arc<Parts>) {
    // A persist or an install that has begun may end.
    parts.life.tasks_ended().await;
    let _turn = Turn::take(parts).await;
    parts.share_failure();
    _ = parts.snapshots.close().await;
    parts.life.end();
}

impl Store {
    /// Opens the store in `dir`, creating it unless the options say otherwise, and recovers it
    /// after an unclean stop. All that it then shows is durable.
    ///
    /// Damage to the journal fails the open, with no file changed. A damaged snapshot does not:
    /// see [`health`](Self::health). If the future is dropped, the store is closed once it has
    /// opened.
    pub async fn open(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let (dir, disk) = (dir.as_ref().to_owned(), options.journal.open_disk()?);
        let (near, scrub_interval) = (dir.clone(), options.scrub_interval);
        let opening = disk.spawn_near(&near, move |disk| async move {
            let duties = Duties {
                scrub_interval,
                #[cfg(feature = "metrics")]
                series: crate::metrics::Series::Lone,
            };
            Ok(Self::start(open::open(disk, dir, options).await?, duties, None))
        });
        opening.await
    }

    /// Begins the background work. `set` is kept for as long as any handle.
    pub(crate) fn start(parts: Arc<Parts>, duties: Duties, set: Option<StoreSet>) -> Self {
        let background =
            Some(parts.disk().spawn_task(background(Arc::clone(&parts), duties))).into();
        Self { owner: Arc::new(Owner { parts: Arc::clone(&parts), background, set }), parts }
    }

    /// Nothing, for a lone store.
    pub(crate) fn set(&self) -> Option<&StoreSet> {
        self.owner.set.as_ref()
    }

    pub(crate) fn downgrade(&self) -> WeakStore {
        WeakStore { owner: Arc::downgrade(&self.owner), parts: Arc::downgrade(&self.parts) }
    }

    /// The blocking twin of [`open`](Self::open).
    pub fn open_blocking(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let disk = options.journal.open_disk()?;
        disk.block_on(Self::open(dir, options.disk(disk.clone())))
    }

    /// Its journal, which can be cloned.
    pub fn journal(&self) -> &Journal {
        &self.parts.journal
    }

    /// Its directory, as the absolute path at which it was opened. The store keeps to that
    /// directory even if it is moved.
    pub fn dir(&self) -> &Path {
        &self.parts.dir
    }

    /// Whether it was opened to compact by itself, [after snapshots](Options::auto_compact) or by
    /// [retention](Options::retention).
    pub fn auto_compacts(&self) -> bool {
        self.parts.tidying.auto_compacts() || self.parts.retention.option.is_some()
    }

    /// Whether it was created [stateless](Options::stateless).
    pub fn is_stateless(&self) -> bool {
        self.parts.journal.is_stateless()
    }

    /// Whether it can serve, and if not, what it needs. No I/O.
    pub fn health(&self) -> Health {
        self.parts.health()
    }

    /// Its snapshots, damaged ones included, oldest first. No I/O.
    pub fn snapshots(&self) -> Vec<SnapshotInfo> {
        self.parts.snapshots.list()
    }

    /// Reserves a snapshot, unless it is absent or known to be damaged. No I/O.
    pub fn snapshot(&self, id: SnapshotId) -> Result<Snapshot> {
        self.parts.snapshots.get(id)
    }

    /// Reserves the newest snapshot. It is an error if that is known to be damaged, so none means
    /// that there is none. No I/O.
    pub fn latest_snapshot(&self) -> Result<Option<Snapshot>> {
        self.parts.snapshots.latest()
    }

    /// Deletes a snapshot, durably. One that is reserved, or without which the state could not be
    /// rebuilt, is [`Protected`](crate::ErrorKind::Protected).
    ///
    /// Once the future has been polled, it goes on even if it is dropped.
    pub async fn delete_snapshot(&self, id: SnapshotId) -> Result<()> {
        self.delete(id, false).await
    }

    /// The blocking twin of [`delete_snapshot`](Self::delete_snapshot).
    pub fn delete_snapshot_blocking(&self, id: SnapshotId) -> Result<()> {
        self.block_on(self.delete_snapshot(id))
    }

    /// Like [`delete_snapshot`](Self::delete_snapshot), even if the store then needs a snapshot.
    pub async fn force_delete_snapshot(&self, id: SnapshotId) -> Result<()> {
        self.delete(id, true).await
    }

    /// The blocking twin of [`force_delete_snapshot`](Self::force_delete_snapshot).
    pub fn force_delete_snapshot_blocking(&self, id: SnapshotId) -> Result<()> {
        self.block_on(self.force_delete_snapshot(id))
    }

    async fn delete(&self, id: SnapshotId, force: bool) -> Result<()> {
        let step = move |turn: Arc<Turn>| async move { tidy::delete(&turn, id, force).await };
        Turn::change(&self.parts, step).await
    }

    /// Resolves with the cause when a write or sync has failed or the files being written have
    /// been removed or replaced. Nothing is then accepted or acknowledged until the store is
    /// reopened. Gives nothing if it is closed first.
    pub async fn failed(&self) -> Option<Error> {
        self.parts.journal.failed().await
    }

    /// The blocking twin of [`failed`](Self::failed).
    pub fn failed_blocking(&self) -> Option<Error> {
        self.block_on(self.failed())
    }

    /// Makes all that was accepted durable, aborts pending snapshots, stops background work and
    /// frees the locks, even while clones, snapshots and records live.
    ///
    /// Once the future has been polled, closing goes on even if it is dropped.
    pub async fn close(&self) -> Result<()> {
        self.parts.check_process()?;
        let this = self.clone();
        let closing = self.parts.disk().spawn_task(async move {
            this.owner.stop().await;
            this.parts.journal.close().await
        });
        closing.await
    }

    /// The blocking twin of [`close`](Self::close).
    pub fn close_blocking(&self) -> Result<()> {
        self.block_on(self.close())
    }

    pub(crate) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.parts.disk().block_on(future)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.parts.dir).finish()
    }
}
