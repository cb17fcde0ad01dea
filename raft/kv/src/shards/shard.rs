//! One shard's Raft group on one node: how it starts, and its snapshots.

use std::collections::HashMap;
use std::thread::{self, JoinHandle};

use cairnlog_raft::cairnlog::{Recovered, Snapshotter, Store};
use cairnlog_raft::raft_rs::Storage;
use cairnlog_raft::raft_rs::raft::prelude::{ConfState, Config, RawNode};
use cairnlog_raft::raft_rs::raft::{Progress, StateRole};

use crate::Result;
use crate::driver::Reply;
use crate::node::FOUNDERS;
use crate::state::{Change, Extent, State};

/// Few, so that snapshots can be seen at work.
const KEPT_ENTRIES: u64 = 8;

pub(crate) struct Shard {
    pub(crate) raft: RawNode<Storage>,
    pub(crate) storage: Storage,
    pub(crate) extent: Extent,
    /// The clients of this leader's entries, by term and index.
    pub(crate) waiting: HashMap<(u64, u64), Reply>,
    snapshotter: Snapshotter,
    saving: Option<JoinHandle<()>>,
}

fn members() -> ConfState {
    ConfState::from((FOUNDERS, []))
}

impl Shard {
    /// Goes on from the state in the database, with no snapshot read.
    pub(crate) fn start(node: u64, store: &Store, extent: Extent) -> Result<Self> {
        let (storage, recovered) =
            Storage::recover_after_blocking(store, extent.applied, &members())?;
        let config = Config {
            id: node,
            applied: extent.applied,
            heartbeat_tick: 2,
            election_tick: 15,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: 1 << 20,
            ..Config::default()
        };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let (raft, snapshotter) =
            (RawNode::new(&config, storage.clone(), &logger)?, recovered.snapshotter);
        Ok(Self { raft, storage, extent, waiting: HashMap::new(), snapshotter, saving: None })
    }

    pub(crate) fn leads(&self) -> bool {
        self.raft.raft.state == StateRole::Leader
    }

    pub(crate) fn tick(&mut self) {
        if self.extent.slots.is_empty() {
            // It may vote, but two replicas without a state must not elect one of themselves.
            self.raft.raft.election_elapsed += 1;
        } else {
            self.raft.tick();
        }
    }

    /// Replaces the state with the snapshot that was just installed.
    pub(crate) fn load(&mut self, id: u64, change: &Change) -> Result<()> {
        (self.extent, self.snapshotter) = load(self.storage.store(), id, change)?;
        Ok(())
    }

    /// The state is durable, so a snapshot is taken only for a follower that needs one.
    pub(crate) fn take_snapshot_if_wanted(&mut self, state: &State) -> Result<()> {
        self.saving.take_if(|saving| saving.is_finished());
        if self.saving.is_some() || !self.storage.wants_snapshot() {
            return Ok(());
        }
        let covers = self.storage.covers(self.extent.applied, &members())?;
        let (save, snapshotter) =
            (state.freeze(self.extent.slots.clone())?, self.snapshotter.clone());
        let take = move || -> Result<()> {
            let pending = snapshotter.begin_blocking()?;
            save(pending.dir())?;
            Ok(pending.persist_blocking(covers).map(drop)?)
        };
        let report = || take().unwrap_or_else(|why| eprintln!("gave up a snapshot: {why}"));
        self.saving = Some(thread::Builder::new().spawn(report)?);
        Ok(())
    }

    /// All that was applied must be durable in the database.
    pub(crate) fn compact(&self) -> Result<()> {
        // A follower must be able to go on from the snapshot that it is sent. Otherwise each
        // attempt would need a new one, and none could resume.
        let first = self.storage.store().journal().indexes().start;
        let is_served =
            |follower: &Progress| follower.recent_active && follower.matched + 1 < first;
        if self.leads() && self.raft.raft.prs().iter().any(|(_, follower)| is_served(follower)) {
            return Ok(());
        }
        Ok(self
            .storage
            .compact_through_blocking(self.extent.applied.saturating_sub(KEPT_ENTRIES))?)
    }
}

/// Replaces a shard's state with its store's snapshot.
pub(crate) fn load(store: &Store, id: u64, change: &Change) -> Result<(Extent, Snapshotter)> {
    let Recovered { snapshot, snapshotter, .. } = store.recover_blocking()?;
    let snapshot = snapshot.ok_or_else(|| format!("shard {id} has no snapshot"))?;
    Ok((change.load(id, snapshot.dir(), snapshot.id().index())?, snapshotter))
}
