//! The test's handle on a simulation: processes, crashes, faults, time and observation.

use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, mem};

use super::fs::{Fs, Moment};
use super::process::Process;
use super::state::{Hook, Machine, State};
use super::{Config, Effect, Fault, Keep, Op, OpKind, Rule, Unsynced};
use crate::Disk;
use crate::disk::DiskExt;

/// One simulated machine with one file system. See the [module](super) for the model.
///
/// Dropping it kills its processes, runs their remaining work and frees the files. Work that a
/// surviving [`Disk`] queues after that is freed along with the thread's next `Sim`.
pub struct Sim {
    pub(super) machine: Arc<Machine>,
    /// False for the view that a hook gets.
    pub(super) owner: bool,
}

impl Sim {
    /// A machine with the default [`Config`] and an empty root directory.
    pub fn new(seed: u64) -> Self {
        Self::with(Config::new(seed))
    }

    /// A machine with an empty root directory.
    pub fn with(config: Config) -> Self {
        let fs = Fs::new(config.spoil.is_some());
        Self::own(State::new(config, fs, 0))
    }

    fn own(state: State) -> Self {
        Self { machine: Arc::new(Machine::new(state)), owner: true }
    }

    /// An independent machine with the same files, unsynced changes included, as if every process
    /// had just been killed. It has no processes, rules or hook, and draws from `seed`.
    pub fn fork(&self, seed: u64) -> Self {
        let state = self.machine.lock();
        let config = Config { seed, choices: Arc::default(), ..state.config.clone() };
        // Even with the same seed, the fork must not repeat random numbers that are in its files.
        let mut fork = State::new(config, state.fork_fs(), state.entropy.clone().u64(..));
        fork.epoch = state.clock();
        Self::own(fork)
    }

    /// Starts a process, with its own id, open files and jobs.
    pub fn process(&self) -> Disk {
        let mut state = self.machine.lock();
        state.deaths.push(None);
        let id = state.deaths.len() as u32;
        Disk::from_driver(Arc::new(Process::new(self.machine.clone(), id)))
    }

    /// Whether the process has met neither a kill nor a power cut.
    pub fn is_alive(&self, process: &Disk) -> bool {
        self.machine.lock().death(process.process_id()).is_none()
    }

    /// Kills a process. Each of its started writes lands not at all, in part, at once or late.
    pub fn kill(&self, process: &Disk) {
        self.machine.lock().kill(process.process_id(), None);
    }

    /// Kills a process, with one fate for all of its started writes.
    pub fn kill_with(&self, process: &Disk, started_writes: Effect) {
        self.machine.lock().kill(process.process_id(), Some(started_writes));
    }

    /// Kills every process and keeps a seeded part of what is unsynced. The machine is then up
    /// again, with its rules and its hook.
    pub fn power_cut(&self) {
        self.machine.lock().power_cut();
    }

    /// A power cut at which `choose` decides: first on sectors and lengths, by file and offset,
    /// then on directory changes in their order. Writes in flight count as unsynced.
    ///
    /// # Panics
    /// If `choose` changes the file system.
    pub fn power_cut_with(&self, choose: impl FnMut(&Unsynced) -> Keep) {
        let mut state = self.machine.lock();
        state.kill_all();
        let (items, clock) = (state.fs.unsynced(state.config.sector), state.fs.clock);
        let described: Vec<_> = items.iter().map(|item| state.fs.describe(item)).collect();
        drop(state);
        let keeps: Vec<_> = described.iter().map(choose).collect();
        let mut state = self.machine.lock();
        assert_eq!(state.fs.clock, clock, "the files were changed during a power cut");
        state.keep(&items, &keeps);
    }

    /// What a power cut would decide on now.
    pub fn unsynced(&self) -> Vec<Unsynced> {
        let state = self.machine.lock();
        let fs = state.fork_fs();
        fs.unsynced(state.config.sector).iter().map(|item| fs.describe(item)).collect()
    }

    /// Makes everything durable that has been written, like `sync(2)`.
    pub fn sync_all(&self) {
        let fs = &mut self.machine.lock().fs;
        let now = fs.clock;
        fs.files().for_each(|file| file.sync(now));
        fs.sync_names_after(Moment::default());
    }

    /// Drops the page cache's clean pages, so that buffered reads see the device.
    pub fn drop_caches(&self) {
        self.machine.lock().fs.files().for_each(|file| file.drop_clean_pages());
    }

    /// Limits the file system to `bytes`, which may be fewer than are in use.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.machine.lock().fs.capacity = bytes;
    }

    /// The bytes in use: 4 KiB for each directory, and for each allocated block of each file that
    /// has a name or is open or mapped.
    pub fn used_space(&self) -> u64 {
        self.machine.lock().fs.used_space()
    }

    /// Adds a rule. Of several that would strike one operation, the oldest does.
    pub fn inject(&self, rule: Rule) {
        self.machine.lock().rules.push(rule);
    }

    /// Lets `n` operations pass, and has `fault` strike the next that it can.
    pub fn fault_at(&self, n: u64, fault: Fault) {
        self.inject(Rule::new(fault).nth(n));
    }

    /// Has the device carry out nothing for `time`, as if its file system were frozen. Timers and
    /// tasks go on, and so do blocking calls that the test makes itself.
    pub fn stall(&self, time: Duration) {
        let mut state = self.machine.lock();
        state.stalled_until = state.now.saturating_add(time);
    }

    /// Lets no thread start for `time`, so that work for the library's threads has to wait.
    pub fn withhold_threads(&self, time: Duration) {
        let mut state = self.machine.lock();
        state.threadless_until = state.now.saturating_add(time);
    }

    /// Removes every rule.
    pub fn clear_faults(&self) {
        self.machine.lock().rules.clear();
    }

    /// Each fault that has struck since the last call, with its operation. For [`Fault::Rot`] the
    /// range is the damaged byte.
    pub fn take_faults(&self) -> Vec<(Fault, Op)> {
        mem::take(&mut self.machine.lock().struck)
    }

    /// Calls `hook` before each operation, except those that happen while it runs. It may crash
    /// the machine, add rules, or work as another process. Such a process may make blocking
    /// calls, unless it is interrupted too.
    pub fn set_hook(&self, hook: impl FnMut(&Sim, &Op) + Send + 'static) {
        drop(self.swap_hook(Some(Box::new(hook))));
    }

    /// Removes the hook, also from within it.
    pub fn clear_hook(&self) {
        drop(self.swap_hook(None));
    }

    fn swap_hook(&self, hook: Option<Hook>) -> Option<Hook> {
        let mut state = self.machine.lock();
        state.hooks_set += 1;
        mem::replace(&mut state.hook, hook)
    }

    /// How many operations living processes have made.
    pub fn operations(&self) -> u64 {
        self.machine.lock().counts.iter().sum()
    }

    /// How many of those were of `kind`.
    pub fn count(&self, kind: OpKind) -> u64 {
        self.machine.lock().counts[kind as usize]
    }

    /// Begins an empty log of operations.
    pub fn start_log(&self) {
        self.machine.lock().log = Some(Vec::new());
    }

    /// Empties the log, which goes on, and returns what was in it.
    ///
    /// # Panics
    /// If no log was started.
    pub fn take_log(&self) -> Vec<Op> {
        mem::take(self.machine.lock().log.as_mut().expect("no log was started"))
    }

    /// Virtual time since the machine was made.
    pub fn now(&self) -> Duration {
        self.machine.lock().now
    }

    /// The time of day, which starts at a fixed date and follows virtual time.
    pub fn clock(&self) -> SystemTime {
        self.machine.lock().clock()
    }

    /// Steps the time of day, forward or back. Timers do not notice.
    pub fn set_clock(&self, time: SystemTime) {
        let mut state = self.machine.lock();
        state.epoch = time - state.now;
    }

    /// Runs one queued job, landing or completion. False if there is none.
    pub fn step(&self) -> bool {
        self.machine.step(self.machine.lock())
    }

    /// Runs queued work until only timers and late writes are left.
    pub fn run_until_idle(&self) {
        self.machine.run_until_idle();
    }

    /// Lets `time` pass, running all that falls due, and then runs until idle.
    pub fn advance(&self, time: Duration) {
        self.machine.sleep(time);
        self.machine.run_until_idle();
    }
}

/// What only cairnlog's own tests ask of a simulation.
pub trait SimExt {
    /// A hash of every operation, scheduling decision and crash so far, and of the time. Two runs
    /// of one program with one [`Config`] agree on it.
    fn trace(&self) -> u64;

    /// How many [`Task`](crate::Task)s have panicked, awaited or not.
    fn panicked_tasks(&self) -> u64;
}

impl SimExt for Sim {
    fn trace(&self) -> u64 {
        let state = self.machine.lock();
        let mut trace = state.trace;
        trace.add(state.now.as_nanos() as u64);
        trace.0
    }

    fn panicked_tasks(&self) -> u64 {
        self.machine.lock().panicked_tasks
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seed = self.machine.lock().config.seed;
        f.debug_struct("Sim").field("seed", &seed).finish_non_exhaustive()
    }
}
