//! What the code for both versions needs of openraft 0.10.

use std::io;

use openraft::entry::RaftEntry;
use openraft::storage::RaftLogStorage;
use openraft::type_config::TypeConfigExt;
pub(super) use openraft::type_config::alias::{
    LogIdOf as Id, SnapshotMetaOf as Meta, StoredMembershipOf as Members, VoteOf as Vote,
};
use openraft::vote::{RaftLeaderId, RaftVote};
use openraft::{RaftLogReader, StoredMembership};

pub(super) use super::TypeConfig as LogConfig;
use super::{HasTerm, SnapshotData};

pub(super) type SnapshotOf<C> = openraft::type_config::alias::SnapshotOf<C, SnapshotData>;

pub(super) fn id_of<C: LogConfig>(entry: &C::Entry) -> Id<C> {
    entry.log_id()
}

pub(super) fn members_of<C: LogConfig>(entry: &C::Entry) -> Option<Members<C>> {
    entry.get_membership().map(|members| StoredMembership::new(Some(entry.log_id()), members))
}

pub(super) fn term_of<C: LogConfig>(id: &Id<C>) -> u64 {
    id.leader_id.term_number()
}

pub(super) fn meta<C: LogConfig>(last: Option<Id<C>>, members: Members<C>) -> Meta<C> {
    Meta::<C> { last_log_id: last, last_membership: members }
}

pub(super) fn snapshot<C: LogConfig>(meta: Meta<C>, snapshot: SnapshotData) -> SnapshotOf<C> {
    SnapshotOf::<C> { meta, snapshot }
}

pub(super) fn uncommitted<C: LogConfig>(vote: &Vote<C>) -> Vote<C> {
    C::Vote::from_leader_id(vote.leader_id().clone(), false)
}

pub(super) fn is_for<C: LogConfig>(vote: &Vote<C>, node: &C::NodeId) -> bool {
    vote.leader_id().node_id() == node
}

/// Whether the vote is for an earlier leader than the one that wrote entry `id`.
pub(super) fn is_before<C: LogConfig>(vote: &Vote<C>, id: &Id<C>) -> bool {
    vote.leader_id().to_committed() < id.leader_id
}

pub(super) async fn read_vote<C: LogConfig>(
    log: &mut impl RaftLogStorage<C>,
) -> io::Result<Option<Vote<C>>> {
    log.get_log_reader().await.read_vote().await
}

pub(super) async fn spawn_blocking<C: LogConfig, T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    C::spawn_blocking(work).await
}
