//! The calls that differ between versions, as openraft 0.9 makes them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use openraft09::storage::RaftLogStorageExt;
use openraft09::{BasicNode, Membership, StorageHelper};

use self::prelude::*;

/// What each test may use.
pub(super) mod prelude {
    pub(crate) use std::io;

    pub(crate) use cairnlog::sim::Sim;
    pub(crate) use cairnlog_raft::openraft_09::{LogStore, SnapshotData};
    pub(crate) use openraft09::entry::RaftEntry;
    pub(crate) use openraft09::storage::{RaftLogStorage, RaftStateMachine};
    pub(crate) use openraft09::{EntryPayload, LogIdOptionExt, RaftLogReader, RaftSnapshotBuilder};

    pub(in super::super) use super::super::node::*;
    pub(crate) use super::{Entry, Id, Leader, Types, Vote};
    pub(crate) use crate::support::{self, mix};
}

openraft09::declare_raft_types!(pub(crate) Types: D = Command, R = u64, SnapshotData = SnapshotData);

pub(crate) type Id = openraft09::LogId<u64>;
pub(crate) type Entry = openraft09::Entry<Types>;
pub(crate) type Vote = openraft09::Vote<u64>;
pub(crate) type Leader = openraft09::LeaderId<u64>;

pub(super) fn normal(log_id: Id, command: Command) -> Entry {
    Entry { log_id, payload: EntryPayload::Normal(command) }
}

pub(super) fn members(voters: &[u64], learners: &[u64]) -> Membership<u64, BasicNode> {
    let nodes = voters.iter().chain(learners).map(|&id| (id, BasicNode::new("localhost")));
    let voters = vec![BTreeSet::from_iter(voters.iter().copied())];
    Membership::new(voters, BTreeMap::from_iter(nodes))
}

pub(super) async fn initial_state(
    log: &mut LogStore<Types>,
    machine: &mut impl RaftStateMachine<Types>,
) -> io::Result<()> {
    StorageHelper::new(log, machine).get_initial_state().await.map(drop).map_err(failed)
}

/// This version waits for each callback.
pub(super) async fn append(
    log: &mut LogStore<Types>,
    entries: Vec<Entry>,
    _: bool,
) -> io::Result<()> {
    log.blocking_append(entries).await.map_err(failed)
}

pub(super) async fn truncate_after(log: &mut LogStore<Types>, last: Option<Id>) -> io::Result<()> {
    let next = last.next_index();
    match log.try_get_log_entries(next..=next).await.map_err(failed)?.pop() {
        Some(first) => log.truncate(first.log_id).await.map_err(failed),
        None => Ok(()),
    }
}

pub(super) async fn apply(
    log: &mut LogStore<Types>,
    machine: &mut impl RaftStateMachine<Types>,
    range: RangeInclusive<u64>,
) -> io::Result<()> {
    let entries = log.try_get_log_entries(range).await.map_err(failed)?;
    machine.apply(entries).await.map(drop).map_err(failed)
}

pub(super) async fn builder<M: RaftStateMachine<Types>>(machine: &mut M) -> M::SnapshotBuilder {
    machine.get_snapshot_builder().await
}

/// This version purges through a snapshot while its install is only beginning.
pub(super) async fn before_install(log: &mut LogStore<Types>, last: Id) -> io::Result<()> {
    log.purge(last).await.map_err(failed)
}

#[allow(clippy::boxed_local, reason = "openraft has boxed it")]
pub(super) fn data(of_snapshot: Box<SnapshotData>) -> SnapshotData {
    *of_snapshot
}
