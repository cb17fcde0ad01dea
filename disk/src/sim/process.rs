//! One simulated process, as a [`Driver`].

use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use super::file::SimFile;
use super::fs::Fs;
use super::handles::{Cache, Handle};
use super::op::{Call, Target};
use super::scheduler::{Event, Work};
use super::state::Machine;
use super::{Effect, OpKind, teardown};
use crate::{Access, Driver, DriverKind, Entry, File, Job, Lane, Metadata, Open};

/// A longer timer never fires, since the code on top would overflow adding to such a time.
const FOR_EVER: Duration = Duration::from_secs(1 << 40);

pub(super) struct Process {
    pub(super) machine: Arc<Machine>,
    pub(super) id: u32,
}

impl Process {
    fn call<'a>(&self, kind: OpKind, path: &'a Path, to: Option<&'a Path>) -> Call<'a> {
        Call { process: self.id, kind, target: Target::Path(path, to), range: 0..0 }
    }

    fn on<T>(
        &self,
        kind: OpKind,
        path: &Path,
        to: Option<&Path>,
        deed: impl FnOnce(&mut Fs) -> io::Result<T>,
    ) -> io::Result<T> {
        self.machine.perform(&self.call(kind, path, to), |state, _| deed(&mut state.fs))
    }
}

impl Driver for Process {
    fn kind(&self) -> DriverKind {
        DriverKind::Simulated
    }

    fn open(&self, path: &Path, open: Open) -> io::Result<Arc<dyn File>> {
        let kind = match open.access {
            Access::Read | Access::Write => OpKind::Open,
            Access::Create | Access::CreateNew => OpKind::Create,
        };
        let handle = self.machine.perform(&self.call(kind, path, None), |state, how| {
            let ino = state.fs.open(path, open.access)?;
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
        self.on(OpKind::CreateDir, path, None, |fs| fs.create_dir(path))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        self.on(OpKind::List, path, None, |fs| fs.list(path))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        self.on(OpKind::Metadata, path, None, |fs| Ok(fs.metadata(fs.resolve(path)?)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.on(OpKind::Rename, from, Some(to), |fs| fs.rename(from, to))
    }

    fn exchange(&self, a: &Path, b: &Path) -> io::Result<()> {
        self.on(OpKind::Exchange, a, Some(b), |fs| fs.exchange(a, b))
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.on(OpKind::Link, from, Some(to), |fs| fs.hard_link(from, to))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.on(OpKind::RemoveFile, path, None, |fs| fs.remove_file(path))
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.on(OpKind::RemoveDir, path, None, |fs| fs.remove_dir(path))
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.machine.perform(&self.call(OpKind::SyncDir, path, None), |state, how| {
            state.fs.sync_dir(path, || how.effect != Effect::Part || state.dice.one_in(2))
        })
    }

    fn free_space(&self, path: &Path) -> io::Result<u64> {
        self.on(OpKind::FreeSpace, path, None, |fs| fs.resolve(path).map(|_| fs.free_space()))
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
        if state.frames.is_empty() {
            self.machine.step(state);
        }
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
