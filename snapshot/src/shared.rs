//! What all handles on one directory share, and the way that every job takes.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

pub(crate) use cairnlog_base::internal::Turn;
use cairnlog_base::internal::{ErrorExt, IoContext, LockFile, Signal, Turns, check_presence, lock};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lane, Task, Watcher};

use crate::SnapshotId;
use crate::catalog::Catalog;
use crate::gate::Gate;
use crate::location::Location;
use crate::receive::Receivers;
use crate::remove::Retention;
use crate::stored::Stored;
use crate::transfer::Transfers;
use crate::{Error, ErrorKind, Options, Result};

pub(crate) const LOCK: &str = "snapshots.lock";

/// Each part guards its own state.
pub(crate) struct Shared {
    /// It has entered `root`, or the directory of the set that holds that.
    pub(crate) disk: Disk,
    /// As it was given.
    pub(crate) root: PathBuf,
    pub(crate) snapshots: PathBuf,
    pub(crate) pending: PathBuf,
    pub(crate) options: Options,
    /// From the options, or else from the store's journal. Without one, any is accepted.
    pub(crate) label: OnceLock<String>,
    /// Absent for a reader of a directory that no writer has opened.
    pub(crate) lock: Option<Arc<LockFile>>,
    /// The snapshots that a reader has pinned.
    pinned: Mutex<Vec<SnapshotId>>,
    /// Whether `snapshots` and `pending` are there, durably.
    pub(crate) has_dirs: AtomicBool,
    /// Notified after each [`update`](Self::update), and each change at the gate.
    pub(crate) changed: Signal,
    pub(crate) gate: Gate,
    pub(crate) location: Arc<Location>,
    pub(crate) retention: Retention,
    pub(crate) receivers: Receivers,
    pub(crate) transfers: Transfers,
    /// The snapshots that an open has found without their empty directories, and will mend.
    pub(crate) lack_directories: Mutex<Vec<Arc<Stored>>>,
    /// A store has space to give back.
    pub(crate) on_disk_full: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// The right to change `snapshots/`.
    turn: Turns,
    /// Never locked across I/O, nor while a `Snapshot` or a `WorkDir` is dropped.
    catalog: Mutex<Catalog>,
}

pub(crate) struct OpenDir<'a> {
    disk: Disk,
    path: &'a Path,
}

/// Keeps `close` waiting.
struct Running(Arc<Shared>);

impl Drop for Running {
    fn drop(&mut self) {
        if self.0.gate.dismiss() {
            self.0.changed.notify();
        }
    }
}

impl Shared {
    pub(crate) fn new(
        disk: Disk,
        root: PathBuf,
        options: Options,
        lock: Option<Arc<LockFile>>,
    ) -> Self {
        let location = match &options.nest {
            Some(nest) => Arc::clone(&nest.location),
            None => Location::new(&disk, &root),
        };
        Self {
            disk,
            snapshots: root.join("snapshots"),
            pending: root.join("pending"),
            location,
            has_dirs: false.into(),
            pinned: Mutex::default(),
            root,
            label: options.label.clone().map_or_else(OnceLock::new, OnceLock::from),
            options,
            lock,
            changed: Signal::default(),
            gate: Gate::default(),
            retention: Retention::default(),
            receivers: Receivers::default(),
            transfers: Transfers::default(),
            lack_directories: Mutex::default(),
            on_disk_full: OnceLock::new(),
            turn: Turns::default(),
            catalog: Mutex::default(),
        }
    }

    pub(crate) fn check_label(&self, manifest: &crate::manifest::Manifest) -> Result<()> {
        match (self.label.get(), &manifest.label) {
            (Some(ours), theirs) if ours != theirs => {
                let id = manifest.id();
                let message = format!("snapshot {id} is labelled {theirs:?}, not {ours:?}");
                Err(Error::new(ErrorKind::WrongLabel, message))
            }
            _ => Ok(()),
        }
    }

    /// The byte of the lock file that stands for a snapshot.
    pub(crate) fn pin(&self, id: SnapshotId) -> Range<u64> {
        self.options.nest.as_ref().map_or_else(|| id.pin(), |nest| nest.pin(id))
    }

    pub(crate) fn pinned(&self) -> MutexGuard<'_, Vec<SnapshotId>> {
        lock(&self.pinned)
    }

    pub(crate) fn catalog(&self) -> MutexGuard<'_, Catalog> {
        lock(&self.catalog)
    }

    /// Changes the catalog and wakes whoever watches it.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Catalog) -> T) -> T {
        let result = change(&mut self.catalog());
        self.changed.notify();
        result
    }

    /// Resolves once the gate is as `is_so` wants it.
    pub(crate) async fn until(&self, is_so: fn(&Gate) -> bool) {
        self.changed.until(|| is_so(&self.gate).then_some(())).await;
    }

    /// Lets no more jobs begin. Says whether it was open.
    pub(crate) fn begin_close(&self) -> bool {
        let was_open = self.gate.close();
        self.changed.notify();
        was_open
    }

    pub(crate) async fn turn(&self) -> Turn {
        self.turn.take().await
    }

    pub(crate) fn closed(&self) -> Error {
        Error::new(ErrorKind::Closed, format!("{} has been closed", self.root.display()))
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.check_process()?;
        if self.gate.is_closed() { Err(self.closed()) } else { Ok(()) }
    }

    /// Refuses a forked child, which has none of the threads.
    pub(crate) fn check_process(&self) -> Result<()> {
        if !self.disk.is_inherited() {
            return Ok(());
        }
        let message = format!("{} was opened before this process was forked", self.root.display());
        Err(Error::new(ErrorKind::Closed, message))
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        self.check_open()?;
        self.gate.failure().map_or(Ok(()), Err)?;
        if self.gate.is_active() {
            return Ok(());
        }
        // A close may have come in between.
        self.check_open()?;
        let message = format!("{} is not open for writing", self.root.display());
        Err(Error::new(ErrorKind::ReadOnly, message))
    }

    /// Has space given back if `error` speaks of a full disk. Every job's error comes here.
    pub(crate) fn note_error(&self, error: &Error) {
        self.on_disk_full.get().filter(|_| error.is_disk_full()).inspect(|give_back| give_back());
    }

    /// Starts blocking `work`, unless the directory is closed. `close` waits for it.
    pub(crate) fn start<T: Send + 'static>(
        self: &Arc<Self>,
        lane: Lane,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<Task<Result<T>>> {
        self.check_process()?;
        let running =
            self.gate.admit().then(|| Running(self.clone())).ok_or_else(|| self.closed())?;
        Ok(self.disk.run(lane, move || {
            let running = running;
            work(&running.0).inspect_err(|error| running.0.note_error(error))
        }))
    }

    /// [`start`](Self::start), and waits for the result.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        lane: Lane,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.start(lane, work)?.await
    }

    /// Runs a short change of `snapshots/`, in its turn.
    pub(crate) async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>, &Turn) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.turn().await;
        self.check_writable()?;
        self.run(Lane::Chore, move |shared| work(shared, &turn)).await
    }

    /// Renames into or out of `snapshots/`, durably. Once the rename may have happened, an error
    /// leaves it unknown what a power cut would keep, and so stops all further changes.
    pub(crate) fn move_durably(&self, from: &Path, to: &Path, _: &Turn) -> Result<()> {
        // Opened first, so that their syncs cannot fail for lack of a descriptor.
        let parents = [to, from].into_iter().filter_map(Path::parent);
        let parents: Vec<_> = parents.map(|dir| self.open_dir(dir)).collect::<Result<_>>()?;
        if let Err(error) = self.disk.rename(from, to).at("rename", from) {
            let exists = |path| self.disk.exists(path).ok();
            let refused = error.shortage().is_some()
                || exists(from) == Some(true)
                || exists(to) == Some(false);
            return Err(if refused { error } else { self.fail(&error) });
        }
        parents.iter().try_for_each(|dir| self.sync_change(dir))
    }

    pub(crate) fn open_dir<'a>(&self, path: &'a Path) -> Result<OpenDir<'a>> {
        Ok(OpenDir { disk: self.disk.enter(path).at("open", path)?, path })
    }

    /// A sync whose failure stops all further changes.
    pub(crate) fn sync_change(&self, OpenDir { disk, path }: &OpenDir<'_>) -> Result<()> {
        disk.sync_dir(path).at("sync", path).map_err(|error| self.fail(&error))
    }

    pub(crate) fn fail(&self, cause: &Error) -> Error {
        tracing::error!(%cause, "snapshots cannot change until they are reopened");
        let failure = cause.wrap(ErrorKind::Failed, "snapshots cannot change until reopened");
        self.gate.fail(failure);
        self.changed.notify();
        cause.wrap(ErrorKind::OutcomeUnknown, "the change to the snapshots may not be durable")
    }
}

impl Watcher for Shared {
    fn look(self: Arc<Self>) {
        if self.check_open().is_err() {
            return;
        }
        Arc::clone(&self.location).look();
        // Without its lock file, the directory could get a second writer.
        if self.check_writable().is_ok()
            && let Some(Ok(id)) = self.lock.as_ref().map(|lock| lock.id())
            && let Err(error) = check_presence(&self.disk, &self.root.join(LOCK), Some(id))
            && self.check_open().is_ok()
        {
            self.fail(&error);
        }
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").field("root", &self.root).finish_non_exhaustive()
    }
}
