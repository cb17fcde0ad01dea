//! The threads and the ring of one file system. When it stalls, only these wait.

use std::fmt;
use std::sync::{Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use super::pool::{Pool, run_contained};
use super::ring::Ring;
use super::runtime::Runtime;
use crate::internal::lock;
use crate::process::Forks;
use crate::{Lane, Watcher};

/// The pause between two looks, which leaves a look some time within the second.
const LOOK_EVERY: Duration = Duration::from_millis(750);

pub(super) struct Device {
    pub(super) io: Pool,
    commit: Pool,
    read: Pool,
    chore: Pool,
    bulk: Pool,
    scan: Pool,
    task: Pool,
    pub(super) ring: Ring,
    /// Whether it takes direct I/O in blocks of 4 KiB, where that had to be tried.
    pub(super) takes_4_kib: OnceLock<bool>,
    watchers: Mutex<Watchers>,
    made_after: Forks,
}

#[derive(Default)]
struct Watchers {
    all: Vec<Weak<dyn Watcher>>,
    /// Whether a round of looks is due or under way.
    looking: bool,
}

impl Device {
    pub(super) fn new() -> Self {
        Self {
            io: Pool::new("cairnlog-io", 8),
            commit: Pool::new("cairnlog-commit", 4),
            read: Pool::new("cairnlog-read", 4),
            chore: Pool::new("cairnlog-chore", 2),
            bulk: Pool::new("cairnlog-bulk", 4),
            scan: Pool::new("cairnlog-scan", 4),
            task: Pool::new("cairnlog-task", 1),
            ring: Ring::default(),
            takes_4_kib: OnceLock::new(),
            watchers: Mutex::default(),
            made_after: Forks::now(),
        }
    }

    /// Whether its threads stayed behind in the process that this one was forked from.
    pub(super) fn is_inherited(&self) -> bool {
        self.made_after != Forks::now()
    }

    pub(super) fn pool(&'static self, lane: Lane) -> &'static Pool {
        match lane {
            Lane::Io => &self.io,
            Lane::Commit => &self.commit,
            Lane::Read => &self.read,
            Lane::Chore => &self.chore,
            Lane::Bulk => &self.bulk,
            Lane::Scan => &self.scan,
            Lane::Task => &self.task,
            Lane::Lookup => &Runtime::current().lookups,
        }
    }

    pub(super) fn pools(&self) -> [&Pool; 7] {
        [&self.scan, &self.bulk, &self.chore, &self.read, &self.commit, &self.task, &self.io]
    }

    fn watchers(&self) -> MutexGuard<'_, Watchers> {
        lock(&self.watchers)
    }

    pub(super) fn watch(&'static self, watcher: Weak<dyn Watcher>) {
        let mut watchers = self.watchers();
        watchers.all.push(watcher);
        if !std::mem::replace(&mut watchers.looking, true) {
            self.look_later();
        }
    }

    fn look_later(&'static self) {
        let look = || self.chore.push(Box::new(|| self.look()));
        Runtime::current().timer.after(LOOK_EVERY, Box::new(look), None);
    }

    fn look(&'static self) {
        let all = self.watchers().all.clone();
        all.iter().filter_map(Weak::upgrade).for_each(|watcher| run_contained(|| watcher.look()));
        let mut watchers = self.watchers();
        watchers.all.retain(|watcher| watcher.strong_count() > 0);
        watchers.looking = !watchers.all.is_empty();
        if watchers.looking {
            self.look_later();
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").finish_non_exhaustive()
    }
}
