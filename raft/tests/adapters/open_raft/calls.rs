//! The calls that differ between versions, as openraft 0.10 makes them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::pin::pin;

use futures_lite::StreamExt;
use openraft::storage::IOFlushed;
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{EntryOf, LeaderIdOf, LogIdOf, VoteOf};
use openraft::{BasicNode, Membership, StorageHelper};

use self::prelude::*;

/// What each test may use.
pub(super) mod prelude {
    pub(crate) use std::io;

    pub(crate) use cairnlog::sim::Sim;
    pub(crate) use cairnlog_raft::openraft_010::{LogStore, SnapshotData};
    pub(crate) use openraft::entry::RaftEntry;
    pub(crate) use openraft::storage::{RaftLogStorage, RaftStateMachine};
    pub(crate) use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader, RaftSnapshotBuilder};

    pub(in super::super) use super::super::node::*;
    pub(crate) use super::{Entry, Id, Leader, Types, Vote};
    pub(crate) use crate::support::{self, mix};
}

openraft::declare_raft_types!(pub(crate) Types: D = Command, R = u64);

pub(crate) type Id = LogIdOf<Types>;
pub(crate) type Entry = EntryOf<Types>;
pub(crate) type Vote = VoteOf<Types>;
pub(crate) type Leader = LeaderIdOf<Types>;

pub(super) fn normal(id: Id, command: Command) -> Entry {
    Entry::new_normal(id, command)
}

pub(super) fn members(voters: &[u64], learners: &[u64]) -> Membership<u64, BasicNode> {
    let nodes = voters.iter().chain(learners).map(|&id| (id, BasicNode::new("localhost")));
    let voters = vec![BTreeSet::from_iter(voters.iter().copied())];
    Membership::new(voters, BTreeMap::from_iter(nodes)).unwrap()
}

pub(super) async fn initial_state(
    log: &mut LogStore<Types>,
    machine: &mut impl RaftStateMachine<Types>,
) -> io::Result<()> {
    StorageHelper::new(log, machine).with_id(1).get_initial_state().await.map(drop).map_err(failed)
}

/// Returns before they are durable, unless `wait` says to wait for the callback.
pub(super) async fn append(
    log: &mut LogStore<Types>,
    entries: Vec<Entry>,
    wait: bool,
) -> io::Result<()> {
    let (tell, told) = Types::oneshot();
    log.append(entries, IOFlushed::signal(tell)).await?;
    if wait { told.await.expect("the callback was dropped") } else { Ok(()) }
}

pub(super) async fn truncate_after(log: &mut LogStore<Types>, last: Option<Id>) -> io::Result<()> {
    log.truncate_after(last).await
}

pub(super) async fn apply(
    log: &mut LogStore<Types>,
    machine: &mut impl RaftStateMachine<Types>,
    range: RangeInclusive<u64>,
) -> io::Result<()> {
    let entries = log.entries_stream(range).await;
    machine.apply(pin!(entries.map(|entry| Ok((entry?, None))))).await
}

pub(super) async fn builder<M: RaftStateMachine<Types>>(machine: &mut M) -> M::SnapshotBuilder {
    machine.try_create_snapshot_builder(false).await.unwrap()
}

/// This version purges only once the snapshot is installed.
pub(super) async fn before_install(_: &mut LogStore<Types>, _: Id) -> io::Result<()> {
    Ok(())
}

pub(super) fn data(of_snapshot: SnapshotData) -> SnapshotData {
    of_snapshot
}
