//! The simulated machine, what is done to it, and which errors that excuses.

use std::collections::BTreeSet;
use std::ops::AddAssign;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_disk::Disk;
use cairnlog_disk::internal::{ConfigExt, SimExt, lock};
use cairnlog_disk::sim::{Config, Fault, Op, OpKind, Rule, Sim};
use cairnlog_journal::{Error, ErrorKind};

use crate::Trace;
use crate::dice::Dice;
use crate::site::Site;
use crate::trace::TRACE;

/// What histories have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Steps taken.
    pub steps: u64,
    /// Disk operations.
    pub operations: u64,
    /// Kills and power cuts.
    pub crashes: u64,
    /// Operations that were made to fail.
    pub failures: u64,
    /// Times that the device stalled or threads were withheld.
    pub stalls: u64,
    /// Times that a directory was moved aside and another put in its place.
    pub moves: u64,
    /// Futures that were left unpolled while they waited.
    pub set_aside: u64,
    /// Times that all faults ended, and an open subject had to go on.
    pub recoveries: u64,
    /// Files that were damaged.
    pub damages: u64,
    /// Snapshots that were taken and waited for.
    pub snapshots: u64,
    /// Snapshots that were installed and waited for.
    pub installs: u64,
    /// Times that a set has moved the oldest part of its shared journal.
    pub rounds: u64,
    /// Members that were removed, adopted or detached.
    pub transits: u64,
    /// Batches over several members.
    pub joint_writes: u64,
    /// Sets that were repaired.
    pub repairs: u64,
    /// Restores from an archive that were checked.
    pub restores: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.operations += other.operations;
        self.crashes += other.crashes;
        self.failures += other.failures;
        self.stalls += other.stalls;
        self.moves += other.moves;
        self.set_aside += other.set_aside;
        self.recoveries += other.recoveries;
        self.damages += other.damages;
        self.snapshots += other.snapshots;
        self.installs += other.installs;
        self.rounds += other.rounds;
        self.transits += other.transits;
        self.joint_writes += other.joint_writes;
        self.repairs += other.repairs;
        self.restores += other.restores;
    }
}

/// Copies of the machine from just before some operations, each with what was promised by then.
pub(crate) type Forks<T> = Arc<Mutex<Vec<(Sim, T)>>>;

pub(crate) struct Machine {
    pub(crate) sim: Sim,
    pub(crate) dice: Dice,
    pub(crate) tally: Tally,
    /// Whether a power cut can spoil a block that is being rewritten.
    pub(crate) spoils: bool,
    pub(crate) site: Site,
    /// Whether the disk's size is limited.
    pub(crate) full: bool,
    /// The operations that were made to fail.
    failed: Vec<Op>,
    /// The processes of which a write or a sync was made to fail.
    unwritten: BTreeSet<u32>,
    /// Those for which it was a sync of `snapshots/`.
    unsynced: BTreeSet<u32>,
    /// How many processes were started.
    started: u32,
    /// How many were started before a sync last failed, which all who have the file open hear.
    shaken: u32,
    /// How many were started before the disk last had room again.
    squeezed: u32,
    /// Until when the device stalls or threads are withheld.
    slow_until: Duration,
    /// While this is set, nothing excuses an error.
    pub(crate) strict: bool,
    /// Zero in a fork, which has no forks of its own.
    fork_one_in: u64,
    /// While this is set, a long history is forked as often as a short one.
    pub(crate) closely: Arc<AtomicBool>,
}

impl Machine {
    pub(crate) fn new(mut dice: Dice, fork_one_in: u64, site: Site) -> Self {
        let spoil = dice.one_in(5).then(|| dice.pick(&[512, 4096]));
        let config = Config::new(dice.seed())
            .alignment(dice.pick(&[Some(512), Some(4096), None]))
            .sector(dice.pick(&[512, 512, 4096]))
            .spoil(spoil)
            .preemption(dice.pick(&[0.2, 0.0, 0.05, 0.6]))
            .patience(200_000);
        note!("{config:?}");
        Self { spoils: spoil.is_some(), site, fork_one_in, ..Self::on(Sim::with(config), dice) }
    }

    fn on(sim: Sim, dice: Dice) -> Self {
        let (tally, spoils, full, failed, unwritten, fork_one_in) = Default::default();
        let (started, shaken, squeezed, slow_until, strict, closely) = Default::default();
        Self {
            sim,
            dice,
            tally,
            spoils,
            site: Site::Alone,
            full,
            failed,
            unwritten,
            unsynced: BTreeSet::new(),
            started,
            shaken,
            squeezed,
            slow_until,
            strict,
            fork_one_in,
            closely,
        }
    }

    pub(crate) fn process(&mut self) -> Disk {
        self.hear_faults();
        self.started += 1;
        self.sim.process()
    }

    /// The machine for `sim`, which is a fork of this one's.
    pub(crate) fn adopt(&mut self, sim: Sim) -> Self {
        let mut fork = Self::on(sim, Dice::seeded(self.dice.seed()));
        (fork.spoils, fork.site, fork.full) = (self.spoils, self.site, self.full);
        if !fork.full {
            fork.sim.set_capacity(None);
        }
        fork
    }

    /// A copy as it is now, as if every process had been killed.
    pub(crate) fn fork(&mut self) -> Self {
        let sim = self.sim.fork(self.dice.seed());
        self.adopt(sim)
    }

    /// Has the machine copied before operations that change something. A crash before any other
    /// leaves the same files as one before the next that does.
    pub(crate) fn gather_forks<T: Send + 'static>(
        &mut self,
        promised: impl Fn(&Op) -> T + Send + 'static,
    ) -> Forks<T> {
        let forks = Forks::default();
        let (gathered, one_in) = (Arc::clone(&forks), self.fork_one_in);
        let (mut dice, closely) = (Dice::seeded(self.dice.seed()), Arc::clone(&self.closely));
        self.sim.set_hook(move |sim, op| {
            let one_in = if closely.load(Relaxed) { one_in.min(1) } else { one_in };
            if one_in > 0 && OpKind::CHANGES.contains(&op.kind) && dice.one_in(one_in) {
                let mut gathered = lock(&gathered);
                note!("    (fork {} is taken before {op})", gathered.len());
                gathered.push((sim.fork(dice.seed()), promised(op)));
            } else if TRACE.get() == Trace::Operations {
                note!("    {op}");
            }
        });
        forks
    }

    pub(crate) fn power_cut(&mut self) {
        note!("power cut");
        self.tally.crashes += 1;
        self.sim.power_cut();
    }

    /// Kills `process`, or cuts the power.
    pub(crate) fn crash(&mut self, process: &Disk) {
        if self.dice.one_in(3) {
            note!("kill process {}", process.process_id());
            self.tally.crashes += 1;
            self.sim.kill(process);
        } else {
            self.power_cut();
        }
    }

    /// Sets up a fault for one of the next operations.
    pub(crate) fn arm(&mut self) {
        use OpKind::{Allocate, Create, Read, RemoveFile, Rename, Sync, SyncDir, Write};
        if self.dice.one_in(4) {
            return self.pinch();
        }
        let dice = &mut self.dice;
        let rule = match dice.below(12) {
            0..3 => Rule::new(Fault::PowerCut).nth(dice.magnitude(7)),
            3 | 4 => Rule::new(Fault::Kill).nth(dice.magnitude(7)),
            5 => Rule::new(Fault::Kill).on(dice.pick(&[Sync, SyncDir])).nth(dice.magnitude(3)),
            6 => Rule::new(Fault::EIO).nth(dice.magnitude(7)).times(dice.pick(&[1, 1, 3])),
            7 | 8 => Rule::new(Fault::EIO).on(Sync).nth(dice.magnitude(3)),
            9 => {
                let kind = dice.pick(&[Write, SyncDir, Rename, RemoveFile, Read, Allocate, Create]);
                Rule::new(dice.pick(&[Fault::EIO, Fault::ENOSPC])).on(kind).nth(dice.magnitude(3))
            }
            10 => Rule::new(Fault::Short).rate(0.3).times(20),
            _ => Rule::new(Fault::Evict).rate(0.1).times(5),
        };
        note!("arm {rule:?}");
        self.sim.inject(rule);
    }

    /// Makes the machine short of something, or slow, for a while.
    pub(crate) fn pinch(&mut self) {
        use OpKind::{Allocate, Create, CreateDir, Map, Open, Rename};
        const ENOMEM: Fault = Fault::Error(12);
        let dice = &mut self.dice;
        let time = Duration::from_millis(1 + dice.magnitude(11));
        let rule = match dice.below(9) {
            0..3 => Rule::new(Fault::EMFILE),
            3 => Rule::new(Fault::ENOSPC).on(dice.pick(&[Rename, Rename, Allocate, Create])),
            4 => Rule::new(Fault::ENOSPC).on_any(&[Rename, Allocate, Create, CreateDir]),
            5 => Rule::new(ENOMEM).on_any(&[Open, Create, Map, Rename]),
            6 => Rule::new(Fault::EIO).on_any(&[Open, Create]),
            kind => {
                note!(
                    "{} for {time:?}",
                    if kind == 7 { "the device stalls" } else { "no threads" }
                );
                if kind == 7 {
                    self.sim.stall(time)
                } else {
                    self.sim.withhold_threads(time)
                }
                self.slow_until = self.slow_until.max(self.sim.now() + time);
                self.tally.stalls += 1;
                return;
            }
        };
        let rule = rule.rate(dice.pick(&[1.0, 1.0, 0.3])).lasting(time).nth(dice.magnitude(4));
        note!("arm {rule:?}");
        self.sim.inject(rule);
    }

    pub(crate) fn is_slow(&self) -> bool {
        self.sim.now() < self.slow_until
    }

    /// Lets any stall pass.
    pub(crate) fn wait_out(&mut self) {
        self.sim.advance(self.slow_until.saturating_sub(self.sim.now()));
    }

    /// Leaves little or no room on the disk, or makes room again.
    pub(crate) fn fill_or_free(&mut self) {
        if self.full {
            return self.free();
        }
        let room = self.dice.magnitude(8) << 12;
        note!("the disk has {room} bytes free");
        self.full = true;
        self.sim.set_capacity(Some(self.sim.used_space() + room));
    }

    fn free(&mut self) {
        if std::mem::take(&mut self.full) {
            note!("the disk has room again");
            self.squeezed = self.started;
            self.sim.set_capacity(None);
        }
    }

    /// Lets nothing more go wrong.
    pub(crate) fn calm(&mut self) {
        self.sim.clear_faults();
        self.free();
        self.wait_out();
    }

    /// Lets a little work happen, or all that there is.
    pub(crate) fn dawdle(&mut self) {
        match self.dice.below(4) {
            0 => self.sim.run_until_idle(),
            1 => self.sim.advance(Duration::from_millis(self.dice.magnitude(9))),
            _ => (0..self.dice.magnitude(5)).for_each(|_| _ = self.sim.step()),
        }
    }

    pub(crate) fn step_clock(&mut self) {
        let (now, step) = (self.sim.clock(), Duration::from_secs(self.dice.magnitude(24)));
        let time = if self.dice.one_in(2) { now + step } else { now - step };
        note!("the clock steps to {time:?}");
        self.sim.set_clock(time);
    }

    fn hear_faults(&mut self) {
        for (fault, op) in self.sim.take_faults() {
            note!("{fault:?} struck {op}");
            match fault {
                Fault::PowerCut | Fault::Kill => self.tally.crashes += 1,
                Fault::Error(_) => {
                    self.shaken = if op.kind == OpKind::Sync { self.started } else { self.shaken };
                    // A rename that the device fails may have happened.
                    let in_doubt = op.kind == OpKind::Rename && fault == Fault::EIO;
                    // A set stops a member whose own files keep failing.
                    let is_members =
                        self.site == Site::InSet && op.path.iter().any(|name| name == "stores");
                    if in_doubt
                        || (is_members && fault == Fault::EIO)
                        || matches!(op.kind, OpKind::Write | OpKind::Sync | OpKind::SyncDir)
                    {
                        self.unwritten.extend((fault != Fault::EMFILE).then_some(op.process));
                    }
                    if op.kind == OpKind::SyncDir && op.path.ends_with("snapshots") {
                        self.unsynced.extend((fault != Fault::EMFILE).then_some(op.process));
                    }
                    self.failed.push(op);
                }
                _ => {}
            }
        }
    }

    pub(crate) fn has_failed_to_sync_snapshots(&mut self, process: &Disk) -> bool {
        self.hear_faults();
        self.unsynced.contains(&process.process_id())
    }

    /// The operations of `process` that were made to fail.
    pub(crate) fn failures_of(&mut self, process: &Disk) -> impl Iterator<Item = &Op> {
        self.hear_faults();
        let id = process.process_id();
        self.failed.iter().filter(move |op| op.process == id)
    }

    /// Whether `process` is dead, or one of its operations was made to fail.
    pub(crate) fn has_harmed(&mut self, process: &Disk) -> bool {
        self.failures_of(process).next().is_some()
            || process.process_id() <= self.shaken
            || !self.sim.is_alive(process)
    }

    /// Whether `process` is dead, or a write or sync of its has failed. Only that may stop a store.
    pub(crate) fn has_cost_a_write(&mut self, process: &Disk) -> bool {
        self.hear_faults();
        self.unwritten.contains(&process.process_id())
            || process.process_id() <= self.shaken
            || !self.sim.is_alive(process)
    }

    /// Whether `process` may have found the disk full.
    pub(crate) fn has_squeezed(&self, process: &Disk) -> bool {
        self.full || process.process_id() <= self.squeezed
    }

    /// Whether nothing has stood in the way of `process`.
    pub(crate) fn has_spared(&mut self, process: &Disk) -> bool {
        !self.has_harmed(process) && !self.has_squeezed(process)
    }

    /// Checks that what was done to `process` explains `error`.
    #[track_caller]
    pub(crate) fn excuse(&mut self, process: &Disk, error: &Error) {
        use ErrorKind::{DiskFull, Failed, Io, OutcomeUnknown};
        note!("process {}: {error:?}", process.process_id());
        let excused = match error.kind() {
            DiskFull => !self.has_spared(process),
            Io => self.has_harmed(process),
            Failed | OutcomeUnknown => self.has_cost_a_write(process),
            _ => false,
        };
        assert!(excused && !self.strict, "nothing explains {error:?}");
    }

    pub(crate) fn check_tasks(&mut self) {
        self.hear_faults();
        assert_eq!(self.sim.panicked_tasks(), 0, "a task has panicked");
    }

    pub(crate) fn finish(&mut self) -> Tally {
        self.sim.clear_hook();
        self.wait_out();
        self.sim.run_until_idle();
        self.check_tasks();
        self.tally.operations += self.sim.operations();
        self.tally.failures += self.failed.len() as u64;
        self.tally
    }
}
