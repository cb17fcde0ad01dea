//! One simulated process, as a [`Driver`].

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use super::file::SimFile;
use super::fs::{Fs, OpenDir};
use super::handles::{Cache, Handle};
use super::op::{Call, Target};
use super::scheduler::{Event, Work};
use super::state::Machine;
use super::{Effect, OpKind, teardown};
use crate::anchor::Anchor;
use crate::{Access, Driver, DriverKind, Entry, File, Job, Lane, Metadata, Open, Watcher};

/// A longer timer never fires, since the code on top would overflow adding to such a time.
const FOR_EVER: Duration = Duration::from_secs(1 << 40);

pub(super) struct Process {
    machine: Arc<Machine>,
    id: u32,
    anchor: Option<Anchor<OpenDir>>,
}

impl Process {
    pub(super) fn new(machine: Arc<Machine>, id: u32) -> Self {
        Self { machine, id, anchor: None }
    }

    fn within(&self, anchor: Anchor<OpenDir>) -> Arc<dyn Driver> {
        Arc::new(Self { machine: self.machine.clone(), id: self.id, anchor: Some(anchor) })
    }

    /// The path from the root that leads, just now, where `path` does for this process.
    fn rooted<'a>(&self, fs: &Fs, path: &'a Path) -> io::Result<Cow<'a, Path>> {
        let Some(anchor) = &self.anchor else { return Ok(path.into()) };
        let identify =
            |dir: &OpenDir, way: &Path| Ok(fs.metadata(fs.resolve(&fs.path_from(dir, way)?)?).id());
        match anchor.resolve(path, identify)? {
            Some(beneath) => fs.path_from(&beneath.dir, &beneath.path).map(Cow::Owned),
            None => Ok(path.into()),
        }
    }

    fn call<'a>(&self, kind: OpKind, path: &'a Path, to: Option<&'a Path>) -> Call<'a> {
        let needs_no_descriptor = matches!(kind, OpKind::Open | OpKind::SyncDir)
            && self.anchor.as_ref().is_some_and(|anchor| anchor.has_open(path));
        let target =
            if needs_no_descriptor { Target::Entered(path) } else { Target::Path(path, to) };
        Call { process: self.id, kind, target, range: 0..0 }
    }

    fn on<T>(
        &self,
        kind: OpKind,
        path: &Path,
        deed: impl FnOnce(&mut Fs, &Path) -> io::Result<T>,
    ) -> io::Result<T> {
        self.machine.perform(&self.call(kind, path, None), |state, _| {
            let path = self.rooted(&state.fs, path)?;
            deed(&mut state.fs, &path)
        })
    }

    fn on_two(
        &self,
        kind: OpKind,
        [from, to]: [&Path; 2],
        deed: fn(&mut Fs, &Path, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        self.machine.perform(&self.call(kind, from, Some(to)), |state, _| {
            let (from, to) = (self.rooted(&state.fs, from)?, self.rooted(&state.fs, to)?);
            deed(&mut state.fs, &from, &to)
        })
    }
}

impl Driver for Process {
    fn kind(&self) -> DriverKind {
        DriverKind::Simulated
    }

    fn enter(&self, path: &Path) -> io::Result<Option<Arc<dyn Driver>>> {
        let dir = self.on(OpKind::Open, path, |fs, path| fs.open_dir(path))?;
        Ok(Some(self.within(Anchor::new(path, Path::new("/").join(path), Arc::new(dir)))))
    }

    fn enter_by_name(&self, path: &Path, found: &Metadata) -> Option<Arc<dyn Driver>> {
        Some(self.within(self.anchor.as_ref()?.share(path, found.id())?))
    }

    fn leave(&self) {
        self.anchor.iter().for_each(Anchor::leave);
    }

    fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        let former = self.anchor.as_ref().and_then(|anchor| anchor.absolute(path));
        self.on(OpKind::Metadata, path, |fs, path| {
            let found = fs.resolve(path)?;
            let former = former.filter(|former| fs.resolve(former).ok() == Some(found));
            Ok(former.unwrap_or_else(|| fs.path_of(found)))
        })
    }

    fn watch(&self, watcher: Weak<dyn Watcher>) {
        let watchers = &mut self.machine.lock().watchers;
        watchers.retain(|(_, watcher)| watcher.strong_count() > 0);
        watchers.push((self.id, watcher));
    }

    fn open(&self, path: &Path, open: Open) -> io::Result<Arc<dyn File>> {
        let kind = match open.access {
            Access::Read | Access::Write => OpKind::Open,
            Access::Create | Access::CreateNew => OpKind::Create,
        };
        let handle = self.machine.perform(&self.call(kind, path, None), |state, how| {
            let path = self.rooted(&state.fs, path)?;
            let ino = state.fs.open(&path, open.access)?;
            let cache = match state.config.alignment {
                _ if !open.direct => Cache::Used,
                Some(alignment) => Cache::Bypassed { alignment },
                None => Cache::Evicted,
            };
            let writable = open.access != Access::Read;
            let handle = Handle { id: state.id(), process: self.id, ino, writable, cache };
            if !how.failing {
                state.register(handle);
            }
            Ok(handle)
        })?;
        Ok(Arc::new(SimFile { machine: self.machine.clone(), handle }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.on(OpKind::CreateDir, path, Fs::create_dir)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        self.on(OpKind::List, path, |fs, path| fs.list(path))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        self.on(OpKind::Metadata, path, |fs, path| Ok(fs.metadata(fs.resolve(path)?)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.on_two(OpKind::Rename, [from, to], Fs::rename)
    }

    fn exchange(&self, a: &Path, b: &Path) -> io::Result<()> {
        self.on_two(OpKind::Exchange, [a, b], Fs::exchange)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.on_two(OpKind::Link, [from, to], Fs::hard_link)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.on(OpKind::RemoveFile, path, Fs::remove_file)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.on(OpKind::RemoveDir, path, Fs::remove_dir)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.machine.perform(&self.call(OpKind::SyncDir, path, None), |state, how| {
            let path = self.rooted(&state.fs, path)?;
            state.fs.sync_dir(&path, || how.effect != Effect::Part || state.dice.one_in(2))
        })
    }

    fn free_space(&self, path: &Path) -> io::Result<u64> {
        self.on(OpKind::FreeSpace, path, |fs, path| fs.resolve(path).map(|_| fs.free_space()))
    }

    fn spawn(&self, lane: Lane, job: Job) {
        let mut state = self.machine.lock();
        state.ready.push_back(Event { process: self.id, work: Work::Job(lane, job) });
        teardown::note_work(&self.machine, &state);
    }

    fn spawn_after(&self, delay: Duration, lane: Lane, job: Job) {
        let mut state = self.machine.lock();
        let (timer, id) = (Event { process: self.id, work: Work::Job(lane, job) }, state.id());
        let now = state.now;
        match *state.death(self.id) {
            _ if delay > FOR_EVER => state.never.push(timer),
            None if delay.is_zero() => state.ready.push_back(timer),
            None => _ = state.timers.insert((now.saturating_add(delay), id), timer),
            Some(clock) => _ = state.parked.insert((clock.saturating_add(delay), id), timer),
        }
        teardown::note_work(&self.machine, &state);
    }

    fn wait(&self, poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>) {
        self.machine.wait(self.id, poll);
    }

    fn in_job(&self) -> bool {
        self.machine.lock().in_job(self.id)
    }

    fn sleep(&self, time: Duration) {
        let mut state = self.machine.lock();
        let Some(clock) = state.death(self.id) else {
            drop(state);
            return self.machine.sleep(time);
        };
        // The dead take none of the living's time, but what they sleep for must still happen.
        *clock = clock.saturating_add(time);
        if state.callers.is_empty() {
            self.machine.step(state);
        }
    }

    fn clock(&self) -> std::time::SystemTime {
        self.machine.lock().clock()
    }

    fn now(&self) -> Duration {
        let mut state = self.machine.lock();
        let now = state.now;
        state.death(self.id).unwrap_or(now)
    }

    fn random(&self) -> u64 {
        self.machine.lock().entropy.u64(..)
    }

    fn process_id(&self) -> u32 {
        self.id
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("id", &self.id).finish_non_exhaustive()
    }
}
