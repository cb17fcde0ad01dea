//! Everything that a simulation knows, behind one lock.
//!
//! Nothing of a user's is run or dropped while the lock is held, since it might call the disk.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, Weak};
use std::time::{Duration, SystemTime};

use super::dice::{Dice, Digest};
use super::fs::{Fs, Ino};
use super::handles::Description;
use super::scheduler::{Caller, Event};
use super::started::{Late, Started};
use super::{Config, Fault, Op, OpKind, Rule, Sim};
use crate::internal::lock;
use crate::{Lane, Watcher};

/// Tells apart open files, started operations and timers. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id(pub(super) u64);

pub(super) type Hook = Box<dyn FnMut(&Sim, &Op) + Send>;

pub(super) struct Machine(Mutex<State>);

impl Machine {
    pub(super) fn new(state: State) -> Self {
        Self(Mutex::new(state))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

/// A write whose caller has not yet heard the outcome.
pub(super) struct Flight {
    pub(super) id: Id,
    pub(super) process: u32,
    pub(super) ino: Ino,
    pub(super) range: Range<u64>,
}

pub(super) struct State {
    pub(super) config: Config,
    pub(super) dice: Dice,
    /// For `Driver::random`: apart from the dice, so that a fuzzer cannot make two salts equal.
    pub(super) entropy: fastrand::Rng,
    pub(super) fs: Fs,
    last_id: u64,

    /// For each process from number 1 on: `None` while it lives, and then its own clock.
    pub(super) deaths: Vec<Option<Duration>>,
    pub(super) open: BTreeMap<Id, Description>,
    pub(super) started: BTreeMap<Id, Started>,
    pub(super) late: Vec<Late>,
    pub(super) flights: Vec<Flight>,

    pub(super) now: Duration,
    /// What the time of day was when `now` was zero.
    pub(super) epoch: SystemTime,
    pub(super) ready: VecDeque<Event>,
    pub(super) timers: BTreeMap<(Duration, Id), Event>,
    /// Timers set by the dead. They fire only for a waiter, so that retries do not spin for ever.
    pub(super) parked: BTreeMap<(Duration, Id), Event>,
    /// Timers too long to fire.
    pub(super) never: Vec<Event>,
    /// The lane that this run neglects; `None` stands for the device.
    pub(super) sluggish: Option<Lane>,
    /// Until then the device carries out nothing.
    pub(super) stalled_until: Duration,
    /// Until then no job finds a thread.
    pub(super) threadless_until: Duration,
    /// Each with its process.
    pub(super) watchers: Vec<(u32, Weak<dyn Watcher>)>,
    pub(super) callers: Vec<Caller>,
    /// A failed self-check, whose panic a task may have swallowed.
    pub(super) violation: Option<String>,
    pub(super) panicked_tasks: u64,
    /// Whether the `Sim` is gone.
    pub(super) abandoned: bool,

    pub(super) rules: Vec<Rule>,
    pub(super) struck: Vec<(Fault, Op)>,
    pub(super) hook: Option<Hook>,
    /// Counts the changes of hook, so that one that is running can be replaced.
    pub(super) hooks_set: u64,
    pub(super) log: Option<Vec<Op>>,
    pub(super) counts: [u64; OpKind::COUNT],
    pub(super) trace: Digest,
}

impl State {
    pub(super) fn clock(&self) -> SystemTime {
        self.epoch + self.now
    }

    pub(super) fn new(config: Config, fs: Fs, entropy: u64) -> Self {
        use Lane::{Bulk, Chore, Commit, Io, Read, Task};
        let mut dice = Dice::new(config.seed, config.choices.clone());
        Self {
            sluggish: [Bulk, Chore, Commit, Io, Read, Task].get(dice.index(8)).copied(),
            entropy: fastrand::Rng::with_seed(!config.seed ^ entropy),
            config,
            dice,
            fs,
            last_id: 0,
            deaths: Vec::new(),
            open: BTreeMap::new(),
            started: BTreeMap::new(),
            late: Vec::new(),
            flights: Vec::new(),
            now: Duration::ZERO,
            epoch: SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000),
            ready: VecDeque::new(),
            timers: BTreeMap::new(),
            parked: BTreeMap::new(),
            never: Vec::new(),
            stalled_until: Duration::ZERO,
            threadless_until: Duration::ZERO,
            watchers: Vec::new(),
            callers: Vec::new(),
            violation: None,
            panicked_tasks: 0,
            abandoned: false,
            rules: Vec::new(),
            struck: Vec::new(),
            hook: None,
            hooks_set: 0,
            log: None,
            counts: [0; OpKind::COUNT],
            trace: Digest::default(),
        }
    }

    pub(super) fn id(&mut self) -> Id {
        self.last_id += 1;
        Id(self.last_id)
    }

    pub(super) fn death(&mut self, process: u32) -> &mut Option<Duration> {
        let index = (process as usize).wrapping_sub(1);
        self.deaths.get_mut(index).expect("the disk is not one of this simulation's")
    }

    pub(super) fn alive(&mut self, process: u32) -> io::Result<()> {
        match self.death(process) {
            None => Ok(()),
            Some(_) => Err(io::Error::other("the simulated process is dead")),
        }
    }

    /// Notes a write as in flight until [`end_flight`](Self::end_flight).
    pub(super) fn begin_flight(&mut self, flight: Flight) {
        let Flight { ino, range, process, .. } = &flight;
        // Direct writes are aligned, so two that share a block overlap.
        let overlaps = |other: &&Flight| {
            other.ino == *ino && other.range.start.max(range.start) < other.range.end.min(range.end)
        };
        if let Some(other) = self.flights.iter().find(overlaps).filter(|_| self.config.self_checks)
        {
            self.violation(format!(
                "two writes in flight share a block of {}: {:?} by process {} and {range:?} by \
                 process {process}",
                self.fs.path_of(*ino).display(),
                other.range,
                other.process,
            ));
        }
        self.flights.push(flight);
    }

    pub(super) fn end_flight(&mut self, id: Id) {
        self.flights.retain(|flight| flight.id != id);
    }

    /// Panics over a bug in the code under test.
    pub(super) fn violation(&mut self, what: String) -> ! {
        let message = format!("simulation with seed {}: {what}", self.config.seed);
        if !self.callers.is_empty() {
            self.violation.get_or_insert_with(|| message.clone());
        }
        panic!("{message}");
    }
}
