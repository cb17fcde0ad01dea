//! The handle on a directory of snapshots.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lane};

use crate::catalog::Catalog;
use crate::gate::Gate;
use crate::shared::Shared;
use crate::{
    Damage, Error, Listener, Options, Pending, PersistOutcome, Persisted, Progress, Result,
    Snapshot, SnapshotId, SnapshotInfo, Stats, Transfer, check, open, remove,
};

/// The snapshots in one directory. Cheap to clone, and usable from any thread.
///
/// Dropping the last handle [closes](Self::close) them, and waits for that. A
/// [`Replicator`](crate::Replicator) counts as a handle; a [`Snapshot`], a [`Pending`], a
/// [`Receiver`](crate::Receiver) or a [`Listener`] does not.
#[derive(Clone)]
pub struct Snapshots(
    pub(crate) Arc<Shared>,
    #[expect(dead_code, reason = "it acts when it is dropped")] Arc<Owner>,
);

/// Closes the snapshots when the last handle is gone. All else holds only the shared state.
struct Owner(Arc<Shared>);

impl Drop for Owner {
    fn drop(&mut self) {
        let Self(shared) = self;
        if shared.check_process().is_err() {
            // Its files and locks are the parent's too.
            return std::mem::forget(Arc::clone(shared));
        }
        if !shared.begin_close() {
            return;
        }
        let closing = shared.disk.spawn_task(open::close(shared.clone()));
        if !shared.disk.in_job() && !std::thread::panicking() {
            shared.disk.block_on(closing);
        }
    }
}

impl Snapshots {
    /// Opens `dir`, creating it unless the options say read-only, and checks every manifest,
    /// name and size. A damaged snapshot does not fail the open: it is [listed](Self::list).
    ///
    /// After a writable open, all that is listed is durable, and what interrupted work left in
    /// `pending/` is gone. Dropping the future is harmless.
    pub async fn open(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let this = Self::look(&options.open_disk()?, dir, options).await?;
        if let Err(error) = this.activate().await {
            _ = this.close().await;
            return Err(error);
        }
        Ok(this)
    }

    /// [`open`](Self::open), blocking.
    pub fn open_blocking(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        options.open_disk()?.block_on(Self::open(dir, options))
    }

    /// Every snapshot, damaged ones included, oldest first. No I/O.
    pub fn list(&self) -> Vec<SnapshotInfo> {
        self.0.catalog().list().collect()
    }

    /// Reserves the newest snapshot. It is an error if that is known to be damaged, so none means
    /// that there is none. No I/O.
    pub fn latest(&self) -> Result<Option<Snapshot>> {
        let mut catalog = self.0.catalog();
        let newest = catalog.offered().next().map(|(id, _)| id);
        newest.map(|id| self.reserve(&mut catalog, id)).transpose()
    }

    /// Reserves the newest snapshot that is not known to be damaged. No I/O.
    pub fn latest_sound(&self) -> Result<Option<Snapshot>> {
        let mut catalog = self.0.catalog();
        let newest = catalog.usable().next();
        newest.map(|id| self.reserve(&mut catalog, id)).transpose()
    }

    /// Reserves a snapshot, unless it is absent or known to be damaged. No I/O.
    pub fn get(&self, id: SnapshotId) -> Result<Snapshot> {
        self.reserve(&mut self.0.catalog(), id)
    }

    fn reserve(&self, catalog: &mut Catalog, id: SnapshotId) -> Result<Snapshot> {
        if self.0.gate.is_closed() {
            return Err(self.0.closed());
        }
        let entry = catalog.entry(id).filter(|entry| entry.is_offered());
        match entry.ok_or_else(|| remove::not_found(&self.0, id))?.damage.clone() {
            Some(damage) => Err(damage.into()),
            None => Ok(Snapshot::reserve(&self.0, catalog, id)),
        }
    }

    /// Counts since the open. No I/O.
    pub fn stats(&self) -> Stats {
        self.0.catalog().stats
    }

    /// Starts listening: first to the present state, then to each change.
    pub fn listen(&self) -> Listener {
        Listener::new(&self.0)
    }

    /// Starts taking a snapshot. Nothing is durable yet, and dropping the future aborts it.
    pub async fn begin(&self) -> Result<Pending> {
        Pending::begin(&self.0).await
    }

    /// [`begin`](Self::begin), blocking.
    pub fn begin_blocking(&self) -> Result<Pending> {
        self.0.disk.block_on(self.begin())
    }

    /// Reads a snapshot, sound or not, past the page cache, and lists the first damage in each of
    /// its files, up to about a thousand.
    ///
    /// Changes no file. Dropping the future stops the check.
    pub async fn find_damage(&self, id: SnapshotId, progress: Progress) -> Result<Vec<Damage>> {
        let (held, known) = {
            let mut catalog = self.0.catalog();
            let entry = catalog.entry(id).filter(|entry| entry.is_offered());
            let entry = entry.ok_or_else(|| remove::not_found(&self.0, id))?;
            let (readable, known) = (entry.stored.is_some(), entry.damage.clone());
            (readable.then(|| Snapshot::reserve(&self.0, &mut catalog, id)), known)
        };
        let found = match &held {
            Some(held) => {
                check::verify(&self.0, held.stored().clone(), check::PAST_THE_CACHE, progress)
                    .await?
            }
            None => Vec::new(),
        };
        Ok(if found.is_empty() { known.into_iter().collect() } else { found })
    }

    /// [`find_damage`](Self::find_damage), blocking.
    pub fn find_damage_blocking(&self, id: SnapshotId, progress: Progress) -> Result<Vec<Damage>> {
        self.0.disk.block_on(self.find_damage(id, progress))
    }

    /// Deletes a snapshot, durably. One that is reserved, here or by a reader in another process,
    /// is [`Protected`](crate::ErrorKind::Protected).
    ///
    /// If the future is dropped, the snapshot is either whole or gone.
    pub async fn delete(&self, id: SnapshotId) -> Result<()> {
        remove::delete(&self.0, id).await
    }

    /// [`delete`](Self::delete), blocking.
    pub fn delete_blocking(&self, id: SnapshotId) -> Result<()> {
        self.0.disk.block_on(self.delete(id))
    }

    /// Moves a damaged snapshot into `quarantine/`, durably, and says where it went.
    ///
    /// If the future is dropped, the snapshot is in one place or the other.
    pub async fn quarantine(&self, id: SnapshotId) -> Result<PathBuf> {
        self.0.change(move |shared, turn| remove::quarantine(shared, id, turn)).await
    }

    /// [`quarantine`](Self::quarantine), blocking.
    pub fn quarantine_blocking(&self, id: SnapshotId) -> Result<PathBuf> {
        self.0.disk.block_on(self.quarantine(id))
    }

    /// Why nothing can change until the directory is reopened, if a sync of `snapshots/` failed or
    /// the lock file was removed.
    pub fn failure(&self) -> Option<Error> {
        self.0.gate.failure()
    }

    /// Resolves with the [`failure`](Self::failure), or with none at the close.
    pub async fn failed(&self) -> Option<Error> {
        self.0.until(|gate: &Gate| gate.is_closed() || gate.failure().is_some()).await;
        self.failure()
    }

    /// [`failed`](Self::failed), blocking.
    pub fn failed_blocking(&self) -> Option<Error> {
        self.0.disk.block_on(self.failed())
    }

    /// Stops all work, aborts what is pending and frees the lock, even while clones, listeners
    /// and snapshots live. Everything persisted was durable already.
    ///
    /// The error is the [`failure`](Self::failure), if there was one. They are closed all the same.
    ///
    /// Once polled, the closing goes on if the future is dropped.
    pub async fn close(&self) -> Result<()> {
        self.0.check_process()?;
        self.0.begin_close();
        self.0.disk.spawn_task(open::close(self.0.clone())).await;
        self.failure().map_or(Ok(()), Err)
    }

    /// [`close`](Self::close), blocking.
    pub fn close_blocking(&self) -> Result<()> {
        self.0.disk.block_on(self.close())
    }
}

/// A store's controls on its [`Snapshots`].
#[allow(async_fn_in_trait, reason = "its one type's futures are `Send`")]
pub trait SnapshotsExt: Sized {
    /// The first half of `open`: locks and reads, creating at most `dir` and the empty lock file.
    /// The handle refuses changes until it is activated.
    async fn look(disk: &Disk, dir: impl AsRef<Path>, options: Options) -> Result<Self>;

    /// The disk, which has entered the directory.
    fn disk(&self) -> &Disk;

    /// The absolute path at which the directory was last found.
    fn location(&self) -> PathBuf;

    /// Finds the directory anew, so that the paths of snapshots that are reserved next lead there.
    async fn locate(&self) -> Result<()>;

    /// Takes `label` if the options gave none, and checks the snapshots that were found against it.
    fn adopt_label(&self, label: String) -> Result<()>;

    /// The second half of `open`: syncs the directories and removes orphans, but no snapshot.
    async fn activate(&self) -> Result<()>;

    /// Has `give_back` called whenever work on the snapshots finds the disk full.
    fn on_disk_full(&self, give_back: impl Fn() + Send + Sync + 'static);

    /// Takes an error of the application's in writing a snapshot as one of its own jobs'.
    fn note_error(&self, error: &Error);

    /// What a persist comes to whose snapshot is older than the snapshot `id`.
    fn superseded_by(&self, id: SnapshotId) -> Result<Persisted>;

    /// Where its lock file is, unless it is a set's member.
    fn lock_file(&self) -> PathBuf;

    /// Those under way, oldest first.
    fn transfers(&self) -> Vec<Transfer>;

    /// What publishing a snapshot with this id would come to just now.
    fn outcome_for(&self, id: SnapshotId) -> PersistOutcome;

    /// Deletes all but the newest sound snapshots, durably, and any orphans. Those that are
    /// reserved or pinned follow in the background, and listeners hear of it.
    async fn apply_retention(&self) -> Result<()>;

    /// Stops listing and offering the sound snapshots that `which` picks. The next
    /// `apply_retention` deletes them; until then a reopen would bring them back.
    fn retire(&self, which: impl Fn(SnapshotId) -> bool);
}

impl SnapshotsExt for Snapshots {
    async fn look(disk: &Disk, dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let root = dir.as_ref().to_owned();
        let disk = if options.nest.is_some() { disk.clone() } else { disk.near(&root).await };
        let shared = disk.clone().run(Lane::Bulk, || open::look(disk, root, options)).await?;
        Ok(Self(shared.clone(), Arc::new(Owner(shared))))
    }

    fn disk(&self) -> &Disk {
        &self.0.disk
    }

    fn location(&self) -> PathBuf {
        self.0.location.of(&self.0.root)
    }

    async fn locate(&self) -> Result<()> {
        self.0.run(Lane::Read, |shared| shared.location.refresh()).await
    }

    fn adopt_label(&self, label: String) -> Result<()> {
        _ = self.0.label.set(label);
        self.0.catalog().stored().try_for_each(|stored| self.0.check_label(&stored.manifest))
    }

    async fn activate(&self) -> Result<()> {
        if self.0.options.read_only { Ok(()) } else { self.0.run(Lane::Bulk, open::activate).await }
    }

    fn on_disk_full(&self, give_back: impl Fn() + Send + Sync + 'static) {
        _ = self.0.on_disk_full.set(Box::new(give_back));
    }

    fn note_error(&self, error: &Error) {
        self.0.note_error(error);
    }

    fn superseded_by(&self, id: SnapshotId) -> Result<Persisted> {
        Ok(Persisted { snapshot: self.get(id)?, outcome: PersistOutcome::Superseded })
    }

    fn lock_file(&self) -> PathBuf {
        self.0.root.join(crate::shared::LOCK)
    }

    fn transfers(&self) -> Vec<Transfer> {
        self.0.transfers.list()
    }

    fn outcome_for(&self, id: SnapshotId) -> PersistOutcome {
        self.0.catalog().outcome(id).0
    }

    async fn apply_retention(&self) -> Result<()> {
        remove::apply_retention(&self.0).await
    }

    fn retire(&self, which: impl Fn(SnapshotId) -> bool) {
        self.0.update(|catalog| catalog.retire(which));
    }
}

impl fmt::Debug for Snapshots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshots").field(&self.0.root).finish()
    }
}
