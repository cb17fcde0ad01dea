//! A store or a whole set that is archived, pruned and restored, while any of those may crash.

mod model;
mod restore;

use std::time::{Duration, SystemTime};

use cairnlog::backup::{Archiver, ArchiverOptions, Backups, Deleted};
use cairnlog::{Batch, Covers, Disk, Error, ErrorKind, Options, Result, Store, StoreSet};
use cairnlog_disk::{Open, Task};

use crate::machine::Machine;
use crate::site::{SHARED_SIZE, Site};
use crate::world::{self, Step};

const DIR: &str = "/data";
const VAULT: &str = "/vault";
/// The members of a set that each batch is over. The last gets only a value.
const JOINED: [&str; 3] = ["first", "second", "counter"];
/// One that comes and goes.
const VISITOR: &str = "visitor";

fn options(disk: &Disk) -> Options {
    let options = Options::default().disk(disk.clone()).segment_size(64 << 10).pad_commits(true);
    cairnlog::sim::tiny_shared_size(options.scrub_interval(None).keep_snapshots(1), SHARED_SIZE)
}

#[derive(Clone)]
struct Opened {
    /// The lone store, or the members that are joined.
    stores: Vec<Store>,
    set: Option<StoreSet>,
    process: Disk,
}

impl Opened {
    fn open(site: Site, process: &Disk, read_only: bool) -> Result<Self> {
        let (options, process) = (options(process).read_only(read_only), process.clone());
        if site == Site::Alone {
            return Ok(Self {
                stores: vec![Store::open_blocking(DIR, options)?],
                set: None,
                process,
            });
        }
        let set = StoreSet::open_blocking(DIR, options.clone())?;
        let names = JOINED.iter().filter(|_| !read_only);
        let stores =
            names.map(|name| set.store_blocking(name, options.clone())).collect::<Result<_>>()?;
        Ok(Self { stores, set: Some(set), process })
    }
}

struct Running {
    archiver: Archiver,
    process: Disk,
    /// Its count of gaps at its last flush, if nothing that may leave one has happened since.
    gaps: Option<u64>,
    is_limited: bool,
}

pub(crate) struct World {
    machine: Machine,
    open: Option<Opened>,
    /// Two, at times.
    archivers: Vec<Running>,
    pruners: Vec<(Disk, Task<Result<Deleted>>)>,
    has_values: bool,
    #[cfg_attr(not(feature = "sealed"), expect(dead_code))]
    sealing: (bool, bool),
    /// Rises with each open and truncation.
    term: u64,
    has_truncated: bool,
    /// The last record that a restore of the latest must have.
    flushed: u64,
    /// When each flush of a sole archiver had returned, and the last record before it.
    flushes: Vec<(SystemTime, u64)>,
    /// The last records of the single backups that have the visitor.
    visited: Vec<u64>,
    has_pruned: bool,
    restores: u64,
}

impl World {
    fn opened(&self) -> Opened {
        self.open.clone().expect("steps are taken while it is open")
    }

    fn backups(&self, process: &Disk) -> Backups {
        let backups = Backups::on_disk(process.clone(), VAULT);
        #[cfg(feature = "sealed")]
        let backups = match self.sealing {
            (compress, true) => {
                backups.compress(compress).key(cairnlog::backup::Key::from_bytes([7; 32]))
            }
            (compress, false) => backups.compress(compress),
        };
        backups
    }

    /// After a lost write the store needs a reopen, so it gets one.
    fn outcome<T>(&mut self, result: Result<T>) -> Option<T> {
        let process = self.opened().process;
        let handle = |error: &Error| {
            self.machine.excuse(&process, error);
            if self.machine.has_cost_a_write(&process) {
                self.machine.sim.kill(&process);
            }
        };
        result.inspect_err(handle).ok()
    }

    /// A dead process may fail in any way.
    fn excuse(&mut self, process: &Disk, error: &Error) {
        // A reader that runs in the midst of the writer's deletion keeps that from ending.
        if self.machine.sim.is_alive(process) && error.kind() != ErrorKind::Locked {
            self.machine.excuse(process, error);
        }
    }

    fn allow_a_gap(&mut self) {
        self.archivers.iter_mut().for_each(|running| running.gaps = None);
    }

    fn append(&mut self) {
        let Opened { stores, set, .. } = self.opened();
        let journal = |at: usize| stores[at].journal();
        let batch = |at| model::next_batch(journal(at), self.term, set.is_none(), self.has_values);
        let index = journal(0).next_index();
        note!("append {index}");
        let written = match &set {
            None => journal(0).write_blocking(batch(0)).map(drop),
            Some(set) => {
                let count = self
                    .has_values
                    .then(|| (journal(2), Batch::new().set_value("last", index.to_string())));
                set.write_blocking(
                    [(journal(0), batch(0)), (journal(1), batch(1))].into_iter().chain(count),
                )
                .map(drop)
            }
        };
        self.outcome(written);
        self.machine.sim.advance(Duration::from_millis(self.machine.dice.pick(&[0, 1, 1, 100])));
    }

    fn snapshot(&mut self) {
        let (Opened { stores, process, .. }, dice) = (self.opened(), &mut self.machine.dice);
        let store = dice.pick(&stores[..stores.len().min(2)]);
        let indexes = store.journal().indexes();
        if indexes.is_empty() {
            return;
        }
        let index = if dice.one_in(2) { indexes.end - 1 } else { dice.within(indexes.clone()) };
        let written = dice.within(index..indexes.end);
        note!("snapshot of {} at {index}, last written {written}", store.dir().display());
        let take = || {
            let pending = store.recover_from_blocking(indexes.end)?.snapshotter.begin_blocking()?;
            let file = process.open(&pending.dir().join("state"), Open::CREATE_NEW)?;
            file.write_all_at(&model::state(index), 0)?;
            pending.persist_blocking(Covers::through(index).with_last_written(written * 10))
        };
        self.machine.tally.snapshots += u64::from(self.outcome(take()).is_some());
    }

    /// Truncates a lone store. In a set, a member comes, writes or goes.
    fn upset(&mut self) {
        let Opened { stores, set, process } = self.opened();
        let Some(set) = set else {
            let journal = stores[0].journal();
            let committed = journal.commit_index().unwrap_or(0);
            let last = self.machine.dice.within(committed..journal.next_index());
            note!("truncate after {last}");
            (self.term, self.has_truncated, self.flushed) =
                (self.term + 1, true, self.flushed.min(last));
            self.allow_a_gap();
            let batch = Batch::new().truncate_after(last);
            let batch = if self.has_values {
                batch.set_value("third", (last / 3).to_string())
            } else {
                batch
            };
            self.outcome(journal.write_blocking(batch));
            return;
        };
        let leaves =
            set.members().iter().any(|name| name == VISITOR) && self.machine.dice.one_in(3);
        note!("the visitor {}", if leaves { "leaves" } else { "writes" });
        self.term += 1;
        let visit = || {
            let store = set.store_blocking(VISITOR, options(&process))?;
            store
                .journal()
                .write_blocking(model::next_batch(store.journal(), self.term, false, false))
                .map(drop)
        };
        let outcome = if leaves { set.remove_blocking(VISITOR) } else { visit() };
        self.machine.tally.transits += u64::from(self.outcome(outcome).is_some() && leaves);
    }

    fn start_archiver(&mut self) {
        let (beside, keeps_another) = (self.machine.dice.one_in(2), self.machine.dice.one_in(8));
        let dice = &mut self.machine.dice;
        let (interval, limit) =
            (dice.pick(&[500, 500, 20]), dice.pick(&[1 << 30, 1 << 30, 20_000]));
        note!(
            "archive each {interval} ms, beside: {beside}, beside another: {keeps_another}, limit {limit}"
        );
        self.archivers.truncate(keeps_another.into());
        let process = if beside { self.machine.process() } else { self.opened().process };
        let opened = if beside {
            Opened::open(self.machine.site, &process, true)
        } else {
            Ok(self.opened())
        };
        let Ok(opened) = opened.inspect_err(|error| self.excuse(&process, error)) else { return };
        let options =
            ArchiverOptions::default().interval(Duration::from_millis(interval)).max_backlog(limit);
        let archiver = match &opened.set {
            Some(set) => self.backups(&process).archive_set(set, options),
            None => self.backups(&process).archive(&opened.stores[0], options),
        };
        self.archivers.push(Running { archiver, process, gaps: None, is_limited: limit < 1 << 30 });
    }

    fn flush(&mut self) {
        let Some(mut running) = self.archivers.pop() else { return self.start_archiver() };
        let last = self.opened().stores[0].journal().indexes().end - 1;
        note!("flush through {last}");
        match running.archiver.flush_blocking() {
            Ok(()) if self.machine.sim.is_alive(&running.process) => {
                let gaps = running.archiver.stats().gaps;
                let is_alone = self.archivers.is_empty() && self.pruners.is_empty();
                if !running.is_limited && is_alone && !self.machine.has_harmed(&running.process) {
                    assert!(running.gaps.is_none_or(|before| before == gaps), "it has left a gap");
                }
                (running.gaps, self.flushed) =
                    (Some(gaps).filter(|_| is_alone), self.flushed.max(last));
                // Beside another archiver, a set may be restored by that one's cuts.
                let flush = (self.machine.sim.clock(), last);
                self.flushes.extend(self.archivers.is_empty().then_some(flush));
            }
            Ok(()) => {}
            // It has let go in the midst of the attempt.
            Err(error) if running.is_limited && error.kind() == ErrorKind::Closed => {}
            Err(error) => self.excuse(&running.process, &error),
        }
        self.archivers.push(running);
    }

    /// A single backup beside the archive.
    fn back_up(&mut self) {
        let Opened { stores, set, process } = self.opened();
        note!("make a single backup");
        let backups = self.backups(&process);
        if set.as_ref().is_some_and(|set| set.members().iter().any(|name| name == VISITOR)) {
            self.visited.push(stores[0].journal().indexes().end - 1);
        }
        let created = match &set {
            Some(set) => backups.create_set_blocking(set),
            None => backups.create_blocking(&stores[0]),
        };
        self.outcome(created);
    }

    fn prune(&mut self) {
        let (process, dice) = (self.machine.process(), &mut self.machine.dice);
        let (count, age) = (dice.below(3) as usize, Duration::from_millis(dice.magnitude(13)));
        note!("keep {count}, or else within {age:?}");
        let backups = self.backups(&process);
        let task = process.spawn_task(async move {
            if count > 0 {
                backups.keep_newest(count).await
            } else {
                backups.keep_within(age).await
            }
        });
        self.pruners.push((process, task));
        self.has_pruned = true;
    }

    fn await_pruners(&mut self) {
        for (process, task) in std::mem::take(&mut self.pruners) {
            match process.block_on(task) {
                Ok(_) => {}
                // There is no location yet, or another pruner has come first.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => self.excuse(&process, &error),
            }
        }
    }

    /// Once the faults end, an archiver that is alive catches up.
    fn go_on(&mut self) {
        note!("the faults end");
        self.machine.calm();
        self.await_pruners();
        if !self.machine.has_cost_a_write(&self.opened().process) {
            self.machine.tally.recoveries += 1;
            // For an attempt that had begun.
            self.archivers.last().map(|running| running.archiver.flush_blocking());
            self.machine.strict = true;
            self.append();
            self.flush();
            self.machine.strict = false;
        }
    }

    fn crash(&mut self) {
        let others =
            self.archivers.iter().map(|it| &it.process).chain(self.pruners.iter().map(|it| &it.0));
        let processes = Vec::from_iter(others.cloned().chain([self.opened().process]));
        let victim = self.machine.dice.pick(&processes);
        self.machine.crash(&victim);
    }
}

impl world::World for World {
    const STEPS: &[Step<Self>] = &[
        (14, Self::append),
        (3, Self::snapshot),
        (2, Self::upset),
        (2, Self::start_archiver),
        (7, Self::flush),
        (1, Self::back_up),
        (2, Self::prune),
        (2, Self::await_pruners),
        (1, Self::restore),
        (1, Self::audit),
        (1, Self::crash),
        (3, |world| world.machine.arm()),
        (1, Self::go_on),
        (4, |world| world.machine.dawdle()),
    ];

    fn new(mut machine: Machine) -> Self {
        let dice = &mut machine.dice;
        let (has_values, sealing) = (dice.one_in(2), (dice.one_in(3), dice.one_in(3)));
        let (open, archivers, pruners, term, has_truncated, flushed, flushes, restores) =
            Default::default();
        Self {
            machine,
            open,
            archivers,
            pruners,
            has_values,
            sealing,
            term,
            has_truncated,
            flushed,
            flushes,
            visited: Vec::new(),
            has_pruned: false,
            restores,
        }
    }

    fn machine(&mut self) -> &mut Machine {
        &mut self.machine
    }

    fn is_open(&self) -> bool {
        self.open.is_some()
    }

    fn open(&mut self) {
        let process = self.machine.process();
        self.term += 1;
        match Opened::open(self.machine.site, &process, false) {
            Ok(opened) => self.open = Some(opened),
            Err(error) => self.machine.excuse(&process, &error),
        }
    }

    fn review(&mut self) {
        self.open.take_if(|opened| !self.machine.sim.is_alive(&opened.process));
        self.archivers.retain(|running| self.machine.sim.is_alive(&running.process));
        self.machine.check_tasks();
    }

    fn stop(&mut self) {
        self.await_pruners();
        self.audit();
        if let Some(opened) = self.open.take() {
            self.machine.tally.rounds += opened.set.as_ref().map_or(0, |set| set.stats().moves);
            self.machine.crash(&opened.process);
        }
    }
}
