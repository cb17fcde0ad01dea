//! One node's storage on a simulated disk, for any version of openraft.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cairnlog::{Chunk, Disk, Snapshot, Store};

use super::adapter::{Saving, SnapshotBuilder, State, StateMachine};
use super::*;

pub(super) fn failed(error: impl std::error::Error + Send + Sync + 'static) -> io::Error {
    io::Error::other(error)
}

/// An amount, and bytes that only take room.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Command {
    pub(super) amount: u64,
    // A positional format could not read this back.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) ballast: String,
}

impl std::fmt::Display for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.amount.fmt(f)
    }
}

pub(super) fn id(term: u64, node_id: u64, index: u64) -> Id {
    Id::new(Leader { term, node_id }, index)
}

pub(super) fn amount(id: Id) -> u64 {
    mix(mix(id.leader_id.term, id.leader_id.node_id), id.index)
}

pub(super) fn entry(id: Id, ballast: usize) -> Entry {
    calls::normal(id, Command { amount: amount(id), ballast: "x".repeat(ballast) })
}

/// The ids of one leader's entries.
pub(super) fn ids(term: u64, node: u64, indexes: std::ops::Range<u64>) -> Vec<Id> {
    indexes.map(|index| id(term, node, index)).collect()
}

pub(super) fn digest(from: u64, ids: &[Id]) -> u64 {
    ids.iter().fold(from, |state, &id| mix(state, amount(id)))
}

#[derive(Clone)]
pub(super) struct Digest {
    disk: Disk,
    value: Arc<AtomicU64>,
}

impl Digest {
    pub(super) fn new(disk: &Disk) -> Self {
        Self { disk: disk.clone(), value: Arc::default() }
    }

    pub(super) fn get(&self) -> u64 {
        self.value.load(Relaxed)
    }
}

impl State<Types> for Digest {
    fn apply(&mut self, entry: Entry) -> io::Result<u64> {
        if let EntryPayload::Normal(command) = entry.payload {
            self.value.store(mix(self.get(), command.amount), Relaxed);
        }
        Ok(self.get())
    }

    fn save(&mut self, dir: &Path) -> io::Result<Saving> {
        let (disk, value) = (self.disk.clone(), self.get());
        if value % 2 == 0 {
            return support::save(&disk, dir, value).map(|()| Saving::done());
        }
        Ok(Saving::later(move |dir| support::save(&disk, dir, value)))
    }

    fn load(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        support::load(&self.disk, snapshot).map(|value| self.value.store(value, Relaxed))
    }
}

pub(super) const DIR: &str = "/node";

/// The storage of one node on a simulated disk, called as openraft calls it.
pub(super) struct Node {
    pub(super) disk: Disk,
    pub(super) store: Store,
    pub(super) log: LogStore<Types>,
    pub(super) machine: StateMachine<Types, Digest>,
    pub(super) state: Digest,
}

impl Node {
    pub(super) fn boot(sim: &Sim) -> io::Result<Self> {
        let disk = sim.process();
        Self::start(&disk, support::open(&disk, DIR)?)
    }

    pub(super) fn start(disk: &Disk, store: Store) -> io::Result<Self> {
        let state = Digest::new(disk);
        let (mut log, mut machine) = disk.block_on(start(&store, state.clone()))?;
        disk.block_on(calls::initial_state(&mut log, &mut machine))?;
        Ok(Self { disk: disk.clone(), store, log, machine, state })
    }

    pub(super) fn save_vote(&mut self, vote: Vote) -> io::Result<()> {
        self.disk.block_on(self.log.save_vote(&vote)).map_err(failed)
    }

    pub(super) fn vote(&mut self) -> Option<Vote> {
        self.disk.block_on(self.log.read_vote()).unwrap()
    }

    /// Returns before they are durable, unless `wait` says to wait for the callback.
    pub(super) fn submit(&mut self, entries: Vec<Entry>, wait: bool) -> io::Result<()> {
        self.disk.block_on(calls::append(&mut self.log, entries, wait))
    }

    pub(super) fn append(&mut self, ids: &[Id]) {
        self.submit(ids.iter().map(|&id| entry(id, 0)).collect(), true).unwrap();
    }

    pub(super) fn ids(&mut self) -> io::Result<Vec<Id>> {
        let entries = self.disk.block_on(self.log.try_get_log_entries(..)).map_err(failed)?;
        Ok(entries.iter().map(|entry| entry.log_id).collect())
    }

    pub(super) fn purged(&mut self) -> io::Result<Option<Id>> {
        Ok(self.disk.block_on(self.log.get_log_state()).map_err(failed)?.last_purged_log_id)
    }

    pub(super) fn applied(&mut self) -> Option<Id> {
        self.disk.block_on(self.machine.applied_state()).unwrap().0
    }

    pub(super) fn commit(&mut self, through: Id) -> io::Result<()> {
        let range = self.applied().next_index()..=through.index;
        self.disk.block_on(async {
            self.log.save_committed(Some(through)).await.map_err(failed)?;
            calls::apply(&mut self.log, &mut self.machine, range).await
        })
    }

    pub(super) fn purge(&mut self, through: Id) -> io::Result<()> {
        self.disk.block_on(self.log.purge(through)).map_err(failed)
    }

    pub(super) fn begin_snapshot(&mut self) -> SnapshotBuilder<Types> {
        self.disk.block_on(calls::builder(&mut self.machine))
    }

    /// Takes a snapshot, and says how far it goes if that succeeded.
    pub(super) fn snapshot(&mut self) -> io::Result<Option<Id>> {
        let mut builder = self.begin_snapshot();
        Ok(self.disk.block_on(builder.build_snapshot()).map_err(failed)?.meta.last_log_id)
    }

    pub(super) fn current_snapshot(&mut self) -> io::Result<Option<Id>> {
        let current = self.disk.block_on(self.machine.get_current_snapshot()).map_err(failed)?;
        Ok(current.and_then(|current| current.meta.last_log_id))
    }

    pub(super) fn install(&mut self, chunks: &[Chunk]) -> io::Result<()> {
        let taken = SnapshotData::received::<Types>(support::receive(&self.store, chunks)?)?;
        self.disk
            .block_on(self.machine.install_snapshot(&taken.meta, taken.snapshot))
            .map_err(failed)
    }
}

/// A snapshot from another machine, whose state is `state` after the entry `last`.
pub(super) fn leaders_snapshot(last: Id, state: u64) -> Vec<Chunk> {
    let sim = Sim::new(0);
    let mut leader = Node::boot(&sim).unwrap();
    leader.save_vote(Vote::new_committed(last.leader_id.term, last.leader_id.node_id)).unwrap();
    leader.append(&[last]);
    leader.commit(last).unwrap();
    leader.state.value.store(state, Relaxed);
    assert_eq!(leader.snapshot().unwrap(), Some(last));
    support::chunks_of(&leader.store.latest_snapshot().unwrap().unwrap()).unwrap()
}
