//! A store that is backed up, while it works and while older backups are deleted and restored.
//!
//! Record `n` follows from `n` alone, and its batch sets a value to `n`. So what any backup must
//! restore to follows from where it ends.

use std::collections::{BTreeMap, BTreeSet};

use cairnlog::backup::{BackupId, Backups, Created, Deleted};
use cairnlog::{Batch, Covers, Disk, Entry, Error, ErrorKind, Existence, Options, Result, Store};
use cairnlog_disk::{Open, Task};

use crate::dice::Dice;
use crate::machine::Machine;
use crate::site::Opened;
use crate::world::{self, Step};

const DIR: &str = "/data/stores/store";
const VAULT: &str = "/vault";

fn record(index: u64) -> Vec<u8> {
    let mut dice = Dice::seeded(index);
    let len = dice.magnitude(14);
    dice.data(len).into()
}

fn state(last: u64) -> Vec<u8> {
    (1..=last).flat_map(record).collect()
}

fn options(disk: &Disk) -> Options {
    let options = Options::default().disk(disk.clone()).segment_size(64 << 10).pad_commits(true);
    options.scrub_interval(None).keep_snapshots(1)
}

/// Work that goes on beside the other steps.
enum Work {
    Create {
        task: Task<Result<Created>>,
        /// The least and the most that it may end at.
        last: (u64, u64),
        may_be_impossible: bool,
    },
    Delete(Task<Result<Deleted>>),
}

pub(crate) struct World {
    machine: Machine,
    open: Option<(Opened, Disk)>,
    work: Vec<(Disk, Work)>,
    /// The checkpoints that were acknowledged, and that nobody has begun to end.
    checkpoints: BTreeSet<u64>,
    /// The backups that were acknowledged, and that nobody has begun to delete.
    kept: BTreeMap<BackupId, u64>,
    restores: u64,
}

impl World {
    fn store(&self) -> (Store, Disk) {
        let (opened, disk) = self.open.clone().expect("steps are taken while it is open");
        (opened.store, disk)
    }

    /// After a lost write the store needs a reopen, so it gets one. Otherwise it must go on.
    fn outcome<T>(&mut self, result: Result<T>) -> Option<T> {
        let (store, disk) = self.store();
        result
            .inspect_err(|error| {
                self.machine.excuse(&disk, error);
                if self.machine.has_cost_a_write(&disk) {
                    self.machine.sim.kill(&disk);
                } else {
                    assert!(store.journal().failure().is_none(), "it {}", store.health());
                }
            })
            .ok()
    }

    fn append(&mut self) {
        let crowded =
            self.open.clone().map_or(Ok(()), |(opened, _)| opened.crowd(&mut self.machine));
        self.outcome(crowded);
        let ((store, _), checkpoint) = (self.store(), self.machine.dice.one_in(4));
        let index = store.journal().next_index();
        note!("append {index}, checkpoint: {checkpoint}");
        let batch = Batch::new().append(Entry::new(&record(index)).position(index * 10));
        let batch = batch.set_value("last", index.to_string());
        let batch = if checkpoint { batch.checkpoint(index.to_string()) } else { batch };
        if self.outcome(store.journal().write_blocking(batch)).is_some() && checkpoint {
            self.checkpoints.insert(index);
        }
    }

    fn snapshot(&mut self) {
        let (store, disk) = self.store();
        let indexes = store.journal().indexes();
        if indexes.is_empty() {
            return;
        }
        let index = self.machine.dice.within(indexes.clone());
        let written = self.machine.dice.within(index..indexes.end);
        note!("snapshot at {index}, last written {written}");
        let take = || {
            // From the end, since compaction in the background may move the start at any moment.
            let pending = store.recover_from_blocking(indexes.end)?.snapshotter.begin_blocking()?;
            let file = disk.open(&pending.dir().join("state"), Open::CREATE_NEW)?;
            file.write_all_at(&state(index), 0)?;
            pending.persist_blocking(Covers::through(index).with_last_written(written * 10))
        };
        self.machine.tally.snapshots += u64::from(self.outcome(take()).is_some());
    }

    fn create(&mut self) {
        let ((store, disk), dice) = (self.store(), &mut self.machine.dice);
        let (end, open) = (store.journal().indexes().end, Vec::from_iter(self.checkpoints.clone()));
        let at = match dice.below(4) {
            0 if end > 1 => Some(dice.within(1..end)),
            1 | 2 if !open.is_empty() => Some(dice.pick(&open)),
            _ => None,
        };
        let (rate, beside) = (dice.pick(&[u64::MAX, 1 << 20]), dice.one_in(2));
        note!("back up at {at:?}, beside: {beside}");
        // From here on the checkpoint may end at any moment, so the next backup cannot count on it.
        let may_be_impossible = at.is_some_and(|at| !self.checkpoints.remove(&at));
        let process = if beside { self.machine.process() } else { disk };
        let (backups, reading) = (Backups::on_disk(process.clone(), VAULT), options(&process));
        let site = self.machine.site;
        let task = process.spawn_task(async move {
            let store =
                if beside { site.open(DIR, reading.read_only(true)).await?.store } else { store };
            let backups = backups.rate_limit(rate);
            match at {
                Some(index) => backups.create_at(&store, index * 10).await,
                None => backups.create(&store).await,
            }
        });
        let last = at.map_or((end - 1, u64::MAX), |at| (at, at));
        self.work.push((process, Work::Create { task, last, may_be_impossible }));
    }

    fn delete(&mut self) {
        let ids = Vec::from_iter(self.kept.keys().copied());
        if !ids.is_empty() {
            let (id, process) = (self.machine.dice.pick(&ids), self.machine.process());
            note!("delete {id}");
            self.kept.remove(&id);
            let backups = Backups::on_disk(process.clone(), VAULT);
            let task = process.spawn_task(async move { backups.delete(id).await });
            self.work.push((process, Work::Delete(task)));
        }
    }

    fn await_work(&mut self) {
        for (process, work) in std::mem::take(&mut self.work) {
            let error = match work {
                Work::Create { task, last, may_be_impossible } => match process.block_on(task) {
                    Ok(Created { backup, .. }) => {
                        note!("made {backup:?}");
                        assert!((last.0..=last.1).contains(&(backup.indexes.end - 1)));
                        self.kept.insert(backup.id, backup.indexes.end - 1);
                        None
                    }
                    Err(error) if may_be_impossible && error.kind() == ErrorKind::Compacted => None,
                    // A reader that runs in the midst of the writer's deletion keeps that from ending.
                    Err(error) if error.kind() == ErrorKind::Locked => None,
                    Err(error) => Some(error),
                },
                Work::Delete(task) => process.block_on(task).err(),
            };
            error.inspect(|error| self.excuse(&process, error));
        }
    }

    /// A dead process may fail in any way.
    fn excuse(&mut self, process: &Disk, error: &Error) {
        if self.machine.sim.is_alive(process) {
            self.machine.excuse(process, error);
        }
    }

    fn restore(&mut self) {
        let ids = Vec::from_iter(self.kept.keys().copied());
        if ids.is_empty() {
            return;
        }
        let (id, dir) = (self.machine.dice.pick(&ids), self.new_dir());
        note!("restore {id} to {dir}");
        let process = self.machine.process();
        let backups = Backups::on_disk(process.clone(), VAULT);
        let restored = backups.restore_blocking(id, &dir, options(&process));
        let acknowledged = restored.inspect_err(|error| self.excuse(&process, error)).is_ok();
        self.aftermath(|world| {
            let found = world.last_in(&dir).or_else(|| {
                assert!(!acknowledged, "the restored store is gone");
                world.restore_calmly(id, &dir)
            });
            assert_eq!(found, Some(world.kept[&id]));
        });
    }

    fn new_dir(&mut self) -> String {
        self.restores += 1;
        let dir = format!("/copy{}", self.restores);
        if self.machine.dice.one_in(2) {
            _ = self.machine.sim.create_dir_all(&dir);
        }
        dir
    }

    /// Lets `check` see what a power cut would leave, on a machine where nothing more goes wrong.
    fn aftermath(&mut self, check: impl FnOnce(&mut Self)) {
        let mut fork = self.machine.fork();
        fork.calm();
        fork.power_cut();
        let original = std::mem::replace(&mut self.machine, fork);
        check(self);
        let tally = std::mem::replace(&mut self.machine, original).finish();
        self.machine.tally += tally;
    }

    fn restore_calmly(&mut self, id: BackupId, dir: &str) -> Option<u64> {
        let process = self.machine.process();
        let backups = Backups::on_disk(process.clone(), VAULT);
        backups.restore_blocking(id, dir, options(&process)).unwrap();
        self.last_in(dir)
    }

    /// Checks that the store in `dir`, if there is one, has exactly the state at its last record.
    fn last_in(&mut self, dir: &str) -> Option<u64> {
        let options = options(&self.machine.process()).existence(Existence::MustExist);
        let store = match Store::open_blocking(dir, options) {
            Err(error) if error.kind() == ErrorKind::NotFound => return None,
            opened => opened.unwrap(),
        };
        let (last, recovered) =
            (store.journal().next_index() - 1, store.recover_blocking().unwrap());
        let read = |snapshot: cairnlog::Snapshot| {
            assert!(snapshot.covers().last_written() <= last * 10, "it has state from later");
            self.machine.sim.read(snapshot.dir().join("state")).unwrap()
        };
        let mut found = recovered.snapshot.map(read).unwrap_or_default();
        recovered.replay.for_each(|record| found.extend_from_slice(record.unwrap().data()));
        assert!(found == state(last), "{dir} does not have the state at {last}");
        Some(last)
    }

    /// Every backup that a power cut would leave listed restores, and the right ones are listed.
    fn audit(&mut self) {
        self.aftermath(|world| {
            let backups = Backups::on_disk(world.machine.process(), VAULT);
            let listed = if world.machine.sim.exists(VAULT) {
                backups.list_blocking().unwrap()
            } else {
                Vec::new()
            };
            assert!(world.kept.keys().all(|id| listed.contains(id)), "a backup is lost");
            let verified = backups.verify_blocking(&listed).unwrap();
            assert!(verified.is_sound(), "{verified:?}");
            if listed.is_empty() {
                return;
            }
            let (id, dir) = (world.machine.dice.pick(&listed), world.new_dir());
            let (backup, last) =
                (backups.describe_blocking(id).unwrap(), world.restore_calmly(id, &dir));
            assert_eq!(last, Some(backup.indexes.end - 1));
            if let Some(position) = backup.checkpoint {
                let store = Store::open_blocking(dir, options(&world.machine.process())).unwrap();
                assert_eq!(store.journal().value("last").unwrap(), (position / 10).to_string());
            }
        });
    }

    /// Once the faults end, every call completes, and a store that lost no write is backed up.
    fn go_on(&mut self) {
        note!("the faults end");
        self.machine.calm();
        self.await_work();
        if !self.machine.has_cost_a_write(&self.store().1) {
            self.machine.tally.recoveries += 1;
            self.machine.strict = true;
            self.append();
            self.create();
            self.await_work();
            self.machine.strict = false;
        }
    }

    fn crash(&mut self) {
        let processes = self.work.iter().map(|(process, _)| process.clone());
        let processes = Vec::from_iter(processes.chain([self.store().1]));
        let victim = self.machine.dice.pick(&processes);
        self.machine.crash(&victim);
    }
}

impl world::World for World {
    const STEPS: &[Step<Self>] = &[
        (12, Self::append),
        (4, Self::snapshot),
        (6, Self::create),
        (2, Self::delete),
        (1, Self::restore),
        (1, Self::audit),
        (3, Self::await_work),
        (1, Self::crash),
        (3, |world| world.machine.arm()),
        (1, |world| world.machine.pinch()),
        (1, Self::go_on),
        (3, |world| world.machine.dawdle()),
    ];

    fn new(machine: Machine) -> Self {
        let (open, work, checkpoints, kept, restores) = Default::default();
        Self { machine, open, work, checkpoints, kept, restores }
    }

    fn machine(&mut self) -> &mut Machine {
        &mut self.machine
    }

    fn is_open(&self) -> bool {
        self.open.is_some()
    }

    fn open(&mut self) {
        let process = self.machine.process();
        match process.block_on(self.machine.site.open(DIR, options(&process))) {
            Ok(store) => self.open = Some((store, process)),
            Err(error) => self.machine.excuse(&process, &error),
        }
    }

    fn review(&mut self) {
        self.open.take_if(|(_, process)| !self.machine.sim.is_alive(process));
        self.machine.check_tasks();
    }

    fn stop(&mut self) {
        self.await_work();
        self.audit();
        if let Some((opened, process)) = self.open.take() {
            self.machine.tally.rounds += opened.rounds();
            self.machine.crash(&process);
        }
    }
}
