//! The traits of openraft 0.10, for the ledger and the cluster's network.

use futures_lite::{Stream, StreamExt};
pub(super) use openraft::Config;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{AppendEntriesRequest, AppendResult, VoteRequest, VoteResponse};
use openraft::storage::EntryResponder;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2, StorageError};
use tempfile::TempDir;

use super::cluster::Route;
use super::ledger::{Ledger, Ledgers};
use super::*;

pub(super) type Raft = openraft::Raft<Types, Ledger>;
pub(super) type Members = StoredMembershipOf<Types>;
pub(super) type Meta = SnapshotMetaOf<Types>;
pub(super) type Taken = SnapshotOf<Types, SnapshotData>;
pub(super) type Answer = openraft::raft::SnapshotResponse<Types>;
type Call<T> = Result<T, RPCError<Types>>;

impl RaftStateMachine<Types> for Ledger {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = adapter::SnapshotBuilder<Types>;

    async fn applied_state(&mut self) -> io::Result<(Option<Id>, Members)> {
        Ok((self.page().applied, self.page().members))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (entries, responders): (_, Vec<_>) =
            entries.try_collect::<_, _, Vec<_>>().await?.into_iter().unzip();
        let answers = responders.into_iter().zip(self.apply_all(entries).await?);
        answers.for_each(|(responder, answer)| _ = responder.map(|it| it.send(answer)));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self::SnapshotBuilder {
        self.builder().await
    }

    async fn install_snapshot(&mut self, meta: &Meta, data: SnapshotData) -> io::Result<()> {
        self.install(meta, data).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Taken>> {
        self.current().await
    }
}

impl StoreBuilder<Types, LogStore<Types>, Ledger, TempDir> for Ledgers {
    async fn build(&self) -> Result<(TempDir, LogStore<Types>, Ledger), StorageError<Types>> {
        Ok(Self::make().await)
    }
}

#[tokio::test]
async fn own_state_machine_passes_openrafts_suite() {
    Suite::test_all(Ledgers).await.unwrap();
}

pub(super) async fn found(raft: &Raft, voters: &[u64]) {
    raft.initialize(calls::members(voters, &[])).await.unwrap();
}

pub(super) async fn elect(raft: &Raft) {
    raft.trigger().elect(false).await.unwrap();
}

impl RaftNetworkFactory<Types> for Route {
    type Network = Self;

    async fn new_client(&mut self, to: u64, _: &BasicNode) -> Self {
        self.to(to)
    }
}

fn gone(error: impl std::error::Error + 'static) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl RaftNetworkV2<Types> for Route {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        rpc: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Call<AppendResult<Types>> {
        Ok(self.raft().map_err(gone)?.append_entries(rpc).await.map_err(gone)?)
    }

    async fn vote(&mut self, rpc: VoteRequest<Types>, _: RPCOption) -> Call<VoteResponse<Types>> {
        Ok(self.raft().map_err(gone)?.vote(rpc).await.map_err(gone)?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Taken,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<Answer, StreamingError<Types>> {
        Ok(self.send_snapshot(vote, snapshot).await.map_err(gone)?)
    }
}
