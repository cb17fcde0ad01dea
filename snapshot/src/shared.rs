//! What all handles on one directory share, and the gate that every job passes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use cairnlog_base::IoContext;
use cairnlog_base::lock::LockFile;
pub(crate) use cairnlog_base::turn::Turn;
use cairnlog_base::turn::Turns;
use cairnlog_disk::{Disk, Lane, Task};

use crate::catalog::Catalog;
use crate::receive::Claim;
use crate::{Digest, Error, ErrorKind, Options, Result};

#[derive(Debug)]
pub(crate) struct Shared {
    /// It has entered `root`.
    pub(crate) disk: Disk,
    /// As it was given.
    pub(crate) root: PathBuf,
    pub(crate) snapshots: PathBuf,
    pub(crate) pending: PathBuf,
    pub(crate) options: Options,
    /// From the options, or else from the store's journal. Without one, any is accepted.
    pub(crate) label: OnceLock<String>,
    /// Absent for a reader of a directory that no writer has opened.
    pub(crate) lock: Option<LockFile>,
    /// Notified after each [`update`](Self::update).
    pub(crate) changed: event_listener::Event,
    /// The right to change `snapshots/`.
    turn: Turns,
    state: Mutex<State>,
}

/// Never locked across I/O, nor while a `Snapshot` or a `WorkDir` is dropped.
#[derive(Debug, Default)]
pub(crate) struct State {
    /// The absolute path at which the root was last found.
    pub(crate) location: PathBuf,
    pub(crate) catalog: Catalog,
    /// The names in `pending/` that are not orphans.
    pub(crate) in_use: BTreeSet<String>,
    /// Whether the directories have been synced, so that changes may be made.
    pub(crate) active: bool,
    pub(crate) closed: bool,
    pub(crate) failure: Option<Error>,
    pub(crate) jobs: usize,
    /// Whether the last pass of retention left something for later.
    pub(crate) retention_owed: bool,
    pub(crate) retention_timer: bool,
    /// Who receives into each resumable directory.
    pub(crate) receiving: BTreeMap<Digest, Weak<Claim>>,
    /// Whether the application has asked for a snapshot that has not yet come.
    pub(crate) requested: bool,
    pub(crate) requests: u64,
}

pub(crate) struct OpenDir<'a> {
    disk: Disk,
    path: &'a Path,
}

/// Keeps `close` waiting.
struct Running(Arc<Shared>);

impl Drop for Running {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.jobs -= 1;
        let awaited = state.closed;
        drop(state);
        if awaited {
            self.0.changed.notify(usize::MAX);
        }
    }
}

impl Shared {
    pub(crate) fn new(disk: Disk, root: PathBuf, options: Options, lock: Option<LockFile>) -> Self {
        let (snapshots, pending) = (root.join("snapshots"), root.join("pending"));
        let (changed, turn, state) = Default::default();
        let label = options.label.clone().map_or_else(OnceLock::new, OnceLock::from);
        Self { disk, root, snapshots, pending, options, label, lock, changed, turn, state }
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

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state and wakes whoever watches it.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify(usize::MAX);
        result
    }

    /// Resolves once `look` finds something in the state.
    pub(crate) async fn until<T>(&self, mut look: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.listen();
            if let Some(found) = look(&mut self.state()) {
                return found;
            }
            changed.await;
        }
    }

    pub(crate) async fn turn(&self) -> Turn {
        self.turn.take().await
    }

    pub(crate) fn closed(&self) -> Error {
        Error::new(ErrorKind::Closed, format!("{} has been closed", self.root.display()))
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.check_process()?;
        if self.state().closed { Err(self.closed()) } else { Ok(()) }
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
        self.check_process()?;
        let state = self.state();
        if state.closed {
            Err(self.closed())
        } else if let Some(failure) = &state.failure {
            Err(failure.clone())
        } else if !state.active {
            let message = format!("{} is not open for writing", self.root.display());
            Err(Error::new(ErrorKind::ReadOnly, message))
        } else {
            Ok(())
        }
    }

    /// Starts blocking `work`, unless the directory is closed. `close` waits for it.
    pub(crate) fn start<T: Send + 'static>(
        self: &Arc<Self>,
        lane: Lane,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> Result<Task<T>> {
        self.check_process()?;
        let mut state = self.state();
        let open = !state.closed;
        state.jobs += usize::from(open);
        drop(state);
        if !open {
            return Err(self.closed());
        }
        let running = Running(self.clone());
        Ok(self.disk.run(lane, move || {
            let running = running;
            work(&running.0)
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
        self.update(|state| _ = state.failure.get_or_insert(failure));
        cause.wrap(ErrorKind::OutcomeUnknown, "the change to the snapshots may not be durable")
    }
}
