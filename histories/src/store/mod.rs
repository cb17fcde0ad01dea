//! Histories of one store or two, under an application whose state is a hash of its log.
//!
//! The history plays the part of consensus: it makes logs diverge, brings them into line, and
//! decides what is committed.

mod app;
mod check;
mod damage;
mod ledger;
mod life;
mod model;
#[path = "../../../snapshot/tests/snapshot/pipe.rs"]
mod pipe;
mod recover;
mod strain;
mod transfer;
mod write;

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};

use cairnlog::{CommitBy, Director, Disk, Follower, Snapshot, Snapshotter, Store};
use cairnlog_disk::Task;
use cairnlog_disk::internal::lock;
use ledger::Tip;
use model::{Floors, Model};

use crate::machine::{Forks, Machine};
use crate::site::Opened;
use crate::world::{self, Step};

/// Which of the two stores.
type Name = usize;

const DIRS: [&str; 2] = ["/zero/stores/store", "/one/stores/store"];

/// The leanings of one history.
#[derive(Clone, Copy, Debug)]
struct Style {
    /// Records have fewer than `1 << size_bits` bytes.
    size_bits: u64,
    /// Out of four records, how many have a position.
    positions: u64,
    /// Whether snapshots have a file of several blocks.
    bulk: bool,
}

/// What was promised when a fork was taken, and to whose store the next operation went.
type Promised = ([Floors; 2], Tip, Name);

pub(crate) struct World {
    machine: Machine,
    style: Style,
    model: Arc<Mutex<Model>>,
    forks: Forks<Promised>,
    /// The stores that take part.
    names: Vec<Name>,
    runs: [Option<Run>; 2],
    /// The ends of streams between the stores.
    streams: Arc<Mutex<Vec<Task<()>>>>,
    follower: Option<Follower>,
}

/// One run of a store's process.
struct Run {
    opened: Opened,
    disk: Disk,
    keep: usize,
    auto_compact: bool,
    snapshotter: Option<Snapshotter>,
    director: Option<Director>,
    reserved: Option<Snapshot>,
    tasks: Vec<Task<()>>,
    /// Calls that were polled once, and are waiting.
    aside: Vec<Pin<Box<dyn Future<Output = ()>>>>,
}

impl World {
    fn with(mut machine: Machine, style: Style, model: Model, names: Vec<Name>) -> Self {
        let model = Arc::new(Mutex::new(model));
        let watched = Arc::clone(&model);
        let forks = machine.gather_forks(move |op| {
            let (model, name) = (lock(&watched), Name::from(op.path.starts_with("/one")));
            (model.replicas.each_ref().map(|it| it.floors), model.ledger.decided, name)
        });
        let (runs, streams, follower) = Default::default();
        Self { machine, style, model, forks, names, runs, streams, follower }
    }

    fn model(&self) -> MutexGuard<'_, Model> {
        lock(&self.model)
    }

    fn run(&mut self, name: Name) -> &mut Run {
        self.runs[name].as_mut().expect("steps are taken while the stores are open")
    }

    fn store(&mut self, name: Name) -> Store {
        self.run(name).opened.store.clone()
    }

    fn crowd_and_propose(&mut self, name: Name) {
        let opened = self.run(name).opened.clone();
        if let Err(error) = opened.crowd(&mut self.machine) {
            self.excuse(name, &error);
        }
        self.propose(name);
    }

    /// Takes a step on one of the stores. Favouring the first lets the other fall behind.
    fn on_one(&mut self, step: fn(&mut Self, Name)) {
        let place = self.machine.dice.pick(&[0, 0, 1]) % self.names.len();
        step(self, self.names[place]);
    }

    /// Takes a step from one store to the other, if there are two.
    fn on_both(&mut self, step: fn(&mut Self, Name, Name)) {
        match self.machine.dice.pick(&[0, 0, 0, 1]) {
            _ if self.names.len() == 1 => self.on_one(Self::settle),
            from => step(self, from, 1 - from),
        }
    }

    /// Crashes the copies of the machine that were taken since the last call.
    fn play_forks(&mut self) {
        self.names.clone().into_iter().for_each(|name| self.note_failed_reads(name));
        let forks = std::mem::take(&mut *lock(&self.forks));
        for (n, (sim, (floors, decided, name))) in forks.into_iter().enumerate() {
            note!("fork {n}, with {floors:?}");
            let mut model = self.model().clone();
            model.ledger.decided = decided;
            for (replica, floors) in model.replicas.iter_mut().zip(floors) {
                (replica.floors, replica.errors) = (floors, Vec::new());
            }
            // The store that was not at work has mostly been crashed in this state already.
            let all = self.machine.dice.one_in(6) || !self.names.contains(&name);
            let names = if all { self.names.clone() } else { vec![name] };
            let fork = Self::with(self.machine.adopt(sim), self.style, model, names);
            self.machine.tally += world::play_fork(fork);
        }
    }
}

impl world::World for World {
    const STEPS: &[Step<Self>] = &[
        (20, |world| world.on_one(Self::crowd_and_propose)),
        (4, |world| world.on_one(Self::follow)),
        (12, |world| world.on_one(Self::commit)),
        (3, |world| world.on_one(Self::truncate)),
        (4, |world| world.on_one(Self::hold)),
        (2, |world| world.on_one(Self::compact)),
        (2, |world| world.on_one(Self::retain)),
        (1, |world| world.machine.step_clock()),
        (10, |world| world.on_one(Self::take)),
        (3, |world| world.on_one(Self::direct)),
        (6, |world| world.on_one(Self::settle)),
        (1, |world| world.on_one(Self::reserve)),
        (1, |world| world.on_one(Self::delete)),
        (3, |world| world.on_one(Self::recover)),
        (2, |world| world.on_one(Self::observe)),
        (8, |world| world.on_both(Self::carry)),
        (4, |world| world.on_both(Self::stream)),
        (1, |world| world.on_both(Self::replicate)),
        (2, |world| world.on_one(Self::damage_a_snapshot)),
        (1, |world| world.on_one(Self::rot_a_record)),
        (2, |world| world.on_one(Self::scrub)),
        (10, |world| world.machine.dawdle()),
        (2, Self::rest),
        (4, |world| world.machine.arm()),
        (2, |world| world.machine.pinch()),
        (1, |world| world.machine.fill_or_free()),
        (3, |world| world.on_one(Self::set_aside)),
        (1, |world| world.on_one(Self::move_aside)),
        (2, |world| world.on_one(Self::go_on)),
        (3, |world| world.on_one(Self::crash)),
        (1, |world| world.on_one(Self::close)),
    ];

    fn new(mut machine: Machine) -> Self {
        let dice = &mut machine.dice;
        let (size_bits, positions) = (dice.pick(&[6, 12, 15]), dice.pick(&[0, 4, 2]));
        let style = Style { size_bits, positions, bulk: dice.one_in(40) };
        let commit_by = dice.pick(&[CommitBy::Caller, CommitBy::Caller, CommitBy::Journal]);
        let names = if dice.one_in(5) { vec![0] } else { vec![0, 1] };
        note!("{style:?}, commit by {commit_by:?}, stores {names:?}");
        Self::with(machine, style, Model::new(commit_by), names)
    }

    fn machine(&mut self) -> &mut Machine {
        &mut self.machine
    }

    fn is_open(&self) -> bool {
        self.names.iter().all(|&name| self.runs[name].is_some())
    }

    fn open(&mut self) {
        let mut closed = self.names.clone();
        closed.retain(|&name| self.runs[name].is_none());
        if self.machine.dice.one_in(2) {
            closed.reverse();
        }
        closed.into_iter().for_each(|name| self.open_store(name));
    }

    fn review(&mut self) {
        self.names.clone().into_iter().for_each(|name| self.review_run(name));
        self.machine.check_tasks();
        self.play_forks();
    }

    fn stop(&mut self) {
        for name in self.names.clone() {
            if self.machine.dice.one_in(4) { self.close(name) } else { self.crash(name) }
        }
    }
}
