//! What the code for both versions needs of openraft 0.9.

use std::{io, thread};

use openraft09::entry::RaftPayload;
use openraft09::storage::RaftLogStorage;
use openraft09::{AsyncRuntime, CommittedLeaderId, LogId, RaftLogId, SnapshotMeta};
pub(super) use openraft09::{RaftTypeConfig as LogConfig, Snapshot as SnapshotOf};
use openraft09::{StorageError, StoredMembership};

use super::{SnapshotData, TypeConfig};

pub(super) type Id<C> = LogId<<C as LogConfig>::NodeId>;
pub(super) type Vote<C> = openraft09::Vote<<C as LogConfig>::NodeId>;
pub(super) type Meta<C> = SnapshotMeta<<C as LogConfig>::NodeId, <C as LogConfig>::Node>;
pub(super) type Members<C> = StoredMembership<<C as LogConfig>::NodeId, <C as LogConfig>::Node>;
pub(super) type Outcome<C, T> = Result<T, StorageError<<C as LogConfig>::NodeId>>;

pub(super) fn id_of<C: LogConfig>(entry: &C::Entry) -> Id<C> {
    entry.get_log_id().clone()
}

pub(super) fn members_of<C: LogConfig>(entry: &C::Entry) -> Option<Members<C>> {
    let members = entry.get_membership()?.clone();
    Some(StoredMembership::new(Some(id_of::<C>(entry)), members))
}

pub(super) fn term_of<C: LogConfig>(id: &Id<C>) -> u64 {
    id.leader_id.term
}

pub(super) fn meta<C: LogConfig>(last: Option<Id<C>>, members: Members<C>) -> Meta<C> {
    let snapshot_id = last.as_ref().map(ToString::to_string).unwrap_or_default();
    SnapshotMeta { last_log_id: last, last_membership: members, snapshot_id }
}

pub(super) fn snapshot<C: TypeConfig>(meta: Meta<C>, data: SnapshotData) -> SnapshotOf<C> {
    SnapshotOf { meta, snapshot: Box::new(data) }
}

pub(super) fn uncommitted<C: LogConfig>(vote: &Vote<C>) -> Vote<C> {
    Vote::<C> { committed: false, ..vote.clone() }
}

pub(super) fn is_for<C: LogConfig>(vote: &Vote<C>, node: &C::NodeId) -> bool {
    vote.leader_id.voted_for().as_ref() == Some(node)
}

/// Whether the vote is for an earlier leader than the one that wrote entry `id`.
pub(super) fn is_before<C: LogConfig>(vote: &Vote<C>, id: &Id<C>) -> bool {
    let leader = &vote.leader_id;
    CommittedLeaderId::new(leader.term, leader.voted_for().unwrap_or_default()) < id.leader_id
}

pub(super) async fn read_vote<C: LogConfig>(
    log: &mut impl RaftLogStorage<C>,
) -> Outcome<C, Option<Vote<C>>> {
    log.read_vote().await
}

/// This version's runtime has no blocking pool, and snapshots are rare enough for a thread each.
pub(super) async fn spawn_blocking<C: LogConfig, T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    use openraft09::async_runtime::AsyncOneshotSendExt;
    let (tell, told) = C::AsyncRuntime::oneshot();
    thread::Builder::new().name("raft-snapshot".into()).spawn(move || _ = tell.send(work()))?;
    told.await.map_err(|_| io::Error::other("the state panicked over a snapshot"))
}
