mod conformance;
mod crash;
mod reopen;
mod snapshots;
mod stored;

use std::io;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cairnlog::sim::Sim;
use cairnlog::{Chunk, Disk, Snapshot, Store};
use cairnlog_raft::openraft::{LogStore, Saving, SnapshotBuilder, SnapshotData, State};
use cairnlog_raft::openraft::{StateMachine, start};
use futures_lite::StreamExt;
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{EntryOf, LeaderIdOf, LogIdOf, VoteOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader, RaftSnapshotBuilder, StorageHelper};

use crate::support::{self, mix};

/// An amount, and bytes that only take room.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Command {
    amount: u64,
    // A positional format could not read this back.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    ballast: String,
}

impl std::fmt::Display for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.amount.fmt(f)
    }
}

openraft::declare_raft_types!(pub(crate) Types: D = Command, R = u64);

type Id = LogIdOf<Types>;
type Entry = EntryOf<Types>;
type Vote = VoteOf<Types>;

fn id(term: u64, node_id: u64, index: u64) -> Id {
    Id::new(LeaderIdOf::<Types> { term, node_id }, index)
}

fn amount(id: Id) -> u64 {
    mix(mix(id.leader_id.term, id.leader_id.node_id), id.index)
}

fn entry(id: Id, ballast: usize) -> Entry {
    Entry::new_normal(id, Command { amount: amount(id), ballast: "x".repeat(ballast) })
}

/// The ids of one leader's entries.
fn ids(term: u64, node: u64, indexes: std::ops::Range<u64>) -> Vec<Id> {
    indexes.map(|index| id(term, node, index)).collect()
}

fn digest(from: u64, ids: &[Id]) -> u64 {
    ids.iter().fold(from, |state, &id| mix(state, amount(id)))
}

#[derive(Clone)]
struct Digest {
    disk: Disk,
    value: Arc<AtomicU64>,
}

impl Digest {
    fn new(disk: &Disk) -> Self {
        Self { disk: disk.clone(), value: Arc::default() }
    }

    fn get(&self) -> u64 {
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

const DIR: &str = "/node";

/// The storage of one node on a simulated disk, called as openraft calls it.
struct Node {
    disk: Disk,
    store: Store,
    log: LogStore<Types>,
    machine: StateMachine<Types, Digest>,
    state: Digest,
}

impl Node {
    fn boot(sim: &Sim) -> io::Result<Self> {
        let disk = sim.process();
        Self::start(&disk, support::open(&disk, DIR)?)
    }

    fn start(disk: &Disk, store: Store) -> io::Result<Self> {
        let state = Digest::new(disk);
        let (mut log, mut machine) = disk.block_on(start(&store, state.clone()))?;
        let mut helper = StorageHelper::new(&mut log, &mut machine).with_id(1);
        disk.block_on(helper.get_initial_state()).map_err(io::Error::other)?;
        Ok(Self { disk: disk.clone(), store, log, machine, state })
    }

    fn save_vote(&mut self, vote: Vote) -> io::Result<()> {
        self.disk.block_on(self.log.save_vote(&vote))
    }

    fn vote(&mut self) -> Option<Vote> {
        self.disk.block_on(self.log.read_vote()).unwrap()
    }

    /// Returns before they are durable, unless `wait` says to wait for the callback.
    fn submit(&mut self, entries: Vec<Entry>, wait: bool) -> io::Result<()> {
        let (tell, told) = Types::oneshot();
        self.disk.block_on(self.log.append(entries, IOFlushed::signal(tell)))?;
        if wait { self.disk.block_on(told).expect("the callback was dropped") } else { Ok(()) }
    }

    fn append(&mut self, ids: &[Id]) {
        self.submit(ids.iter().map(|&id| entry(id, 0)).collect(), true).unwrap();
    }

    fn ids(&mut self) -> io::Result<Vec<Id>> {
        let entries = self.disk.block_on(self.log.try_get_log_entries(..))?;
        Ok(entries.iter().map(|entry| entry.log_id).collect())
    }

    fn purged(&mut self) -> io::Result<Option<Id>> {
        Ok(self.disk.block_on(self.log.get_log_state())?.last_purged_log_id)
    }

    fn applied(&mut self) -> Option<Id> {
        self.disk.block_on(self.machine.applied_state()).unwrap().0
    }

    fn commit(&mut self, through: Id) -> io::Result<()> {
        let range = self.applied().next_index()..=through.index;
        self.disk.block_on(async {
            self.log.save_committed(Some(through)).await?;
            let entries = self.log.entries_stream(range).await;
            self.machine.apply(pin!(entries.map(|entry| Ok((entry?, None))))).await
        })
    }

    fn purge(&mut self, through: Id) -> io::Result<()> {
        self.disk.block_on(self.log.purge(through))
    }

    fn begin_snapshot(&mut self) -> SnapshotBuilder<Types> {
        self.disk.block_on(self.machine.try_create_snapshot_builder(false)).unwrap()
    }

    /// Takes a snapshot, and says how far it goes if that succeeded.
    fn snapshot(&mut self) -> io::Result<Option<Id>> {
        let mut builder = self.begin_snapshot();
        Ok(self.disk.block_on(builder.build_snapshot())?.meta.last_log_id)
    }

    fn current_snapshot(&mut self) -> io::Result<Option<Id>> {
        let current = self.disk.block_on(self.machine.get_current_snapshot())?;
        Ok(current.and_then(|current| current.meta.last_log_id))
    }

    fn install(&mut self, chunks: &[Chunk]) -> io::Result<()> {
        let taken = SnapshotData::received::<Types>(support::receive(&self.store, chunks)?)?;
        self.disk.block_on(self.machine.install_snapshot(&taken.meta, taken.snapshot))
    }
}

/// A snapshot from another machine, whose state is `state` after the entry `last`.
fn leaders_snapshot(last: Id, state: u64) -> Vec<Chunk> {
    let sim = Sim::new(0);
    let mut leader = Node::boot(&sim).unwrap();
    leader.save_vote(Vote::new_committed(last.leader_id.term, last.leader_id.node_id)).unwrap();
    leader.append(&[last]);
    leader.commit(last).unwrap();
    leader.state.value.store(state, Relaxed);
    assert_eq!(leader.snapshot().unwrap(), Some(last));
    support::chunks_of(&leader.store.latest_snapshot().unwrap().unwrap()).unwrap()
}
