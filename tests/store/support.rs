//! A small application on the simulated disk. Its state is the concatenation of its records.

use std::ops::{Deref, RangeInclusive};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cairnlog::sim::Fault;
use cairnlog::{
    Batch, Chunk, CommitBy, Covers, Disk, Entry, ErrorKind, Installed, Options, Progress, Received,
    Recovered, Result, SnapshotId, Snapshotter, Store,
};
use cairnlog_disk::internal::SimExt;

/// Where the member `store` of a set in `/set` has its files, so that tests serve for both.
pub(crate) const DIR: &str = "/set/stores/store";

pub(crate) fn options() -> Options {
    Options::default().segment_size(64 << 10).scrub_interval(None)
}

pub(crate) fn replica() -> Options {
    options().commit_by(CommitBy::Caller)
}

pub(crate) fn record(index: u64, term: u64) -> String {
    format!("{index}/{term} ")
}

/// The state after these records.
pub(crate) fn state(indexes: RangeInclusive<u64>, term: u64) -> String {
    indexes.map(|index| record(index, term)).collect()
}

pub(crate) fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

pub(crate) fn write_state(disk: &Disk, dir: &Path, state: &str) -> std::io::Result<()> {
    disk.write_new(&dir.join("state"), state)
}

pub(crate) fn state_file(id: SnapshotId) -> PathBuf {
    format!("{DIR}/snapshots/{id}/data/state").into()
}

/// A simulated machine that its nodes share.
#[derive(Clone)]
pub(crate) struct Sim(Rc<cairnlog::sim::Sim>);

impl Sim {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Rc::new(cairnlog::sim::Sim::new(seed)))
    }
}

impl Deref for Sim {
    type Target = cairnlog::sim::Sim;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// One process with the store open.
pub(crate) struct Node {
    pub(crate) store: Store,
    pub(crate) disk: Disk,
    pub(crate) sim: Sim,
}

impl Node {
    pub(crate) fn try_open(sim: &Sim, options: Options) -> Result<Self> {
        let disk = sim.process();
        let store = crate::site::open(DIR, options.disk(disk.clone()))?;
        Ok(Self { store, disk, sim: sim.clone() })
    }

    pub(crate) fn open(sim: &Sim, options: Options) -> Self {
        Self::try_open(sim, options).unwrap()
    }

    /// A new machine whose log has the records 1 to `last`, in term 1.
    pub(crate) fn with_log(options: Options, last: u64) -> Self {
        let node = Self::open(&Sim::new(last), options);
        node.append(1..=last, 1);
        node
    }

    pub(crate) fn after_a_power_cut(&self, options: Options) -> Self {
        self.sim.power_cut();
        Self::open(&self.sim, options)
    }

    pub(crate) fn write(&self, batch: Batch) -> Result<()> {
        self.store.journal().write_blocking(batch).map(drop)
    }

    pub(crate) fn append(&self, indexes: RangeInclusive<u64>, term: u64) {
        let mut batch = Batch::new().expect_index(*indexes.start());
        indexes.for_each(|index| batch.push(Entry::new(&record(index, term)).term(term)));
        self.write(batch).unwrap();
    }

    pub(crate) fn snapshotter(&self) -> Snapshotter {
        self.store.recover_from_blocking(self.store.journal().indexes().end).unwrap().snapshotter
    }

    pub(crate) fn persist(
        &self,
        by: &Snapshotter,
        state: &str,
        covers: Covers,
    ) -> Result<SnapshotId> {
        let pending = by.begin_blocking()?;
        write_state(&self.disk, pending.dir(), state)?;
        Ok(pending.persist_blocking(covers)?.snapshot.id())
    }

    /// Snapshots a log that is all of term 1.
    pub(crate) fn snapshot(&self, index: u64) -> SnapshotId {
        self.persist(&self.snapshotter(), &state(1..=index, 1), Covers::through(index)).unwrap()
    }

    pub(crate) fn snapshot_indexes(&self) -> Vec<u64> {
        self.store.snapshots().iter().map(|info| info.id().index()).collect()
    }

    /// The state, as the application would rebuild it.
    pub(crate) fn recover(&self) -> Result<String> {
        let Recovered { snapshot, replay, .. } = self.store.recover_blocking()?;
        let mut state = match snapshot {
            Some(snapshot) => self.sim.read(snapshot.dir().join("state"))?,
            None => Vec::new(),
        };
        for record in replay {
            state.extend_from_slice(record?.data());
        }
        Ok(String::from_utf8(state).unwrap())
    }

    pub(crate) fn chunks(&self) -> Vec<Chunk> {
        let mut reader = self.store.latest_snapshot().unwrap().unwrap().chunks(4096);
        std::iter::from_fn(|| reader.read_blocking().unwrap()).collect()
    }

    pub(crate) fn receive(&self, chunks: &[Chunk]) -> Result<Received> {
        let mut receiver = self.store.receiver(Progress::default());
        chunks.iter().try_for_each(|chunk| receiver.accept_blocking(chunk.clone()))?;
        receiver.finish_blocking()
    }

    pub(crate) fn install(&self, chunks: &[Chunk]) -> Result<Installed> {
        self.store.install_blocking(self.receive(chunks)?, Batch::new())
    }

    pub(crate) fn names_in(&self, dir: &str) -> usize {
        self.sim.list(format!("{DIR}/{dir}")).map_or(0, |names| names.len())
    }
}

/// The chunks of a leader's snapshot at `index`, over a log that is all of `term`.
pub(crate) fn leaders_snapshot(index: u64, term: u64) -> Vec<Chunk> {
    let leader = Node::open(&Sim::new(0), options());
    leader.append(1..=index, term);
    leader.persist(&leader.snapshotter(), &state(1..=index, term), Covers::through(index)).unwrap();
    leader.chunks()
}

/// Has `fault` strike each disk operation of `act` in turn, each time on a machine that `set_up`
/// has prepared, and hands that machine to `check` with whether `act` succeeded.
pub(crate) fn at_every_operation(
    fault: Fault,
    set_up: impl Fn(&Sim) -> Node,
    act: impl Fn(&Node) -> Result<()>,
    check: impl Fn(&Sim, bool),
) {
    for seed in 0..3 {
        for n in 0.. {
            let sim = Sim::new(seed << 32 | n);
            let node = set_up(&sim);
            sim.fault_at(n, fault);
            let done = act(&node).is_ok();
            sim.clear_faults();
            let struck = !sim.take_faults().is_empty();
            sim.kill(&node.disk);
            drop(node);
            check(&sim, done);
            assert_eq!(sim.panicked_tasks(), 0);
            if !struck {
                assert!(done && n > 0, "the action must succeed when nothing strikes it");
                break;
            }
        }
    }
}
