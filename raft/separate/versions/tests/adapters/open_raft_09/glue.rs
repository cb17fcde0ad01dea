//! The traits of openraft 0.9, for the ledger and the cluster's network.

pub(super) use openraft09::Config;
use openraft09::error::{
    Fatal, RPCError, RaftError, ReplicationClosed, StreamingError, Unreachable,
};
use openraft09::network::RPCOption;
use openraft09::raft::{AppendEntriesRequest, AppendEntriesResponse, VoteRequest, VoteResponse};
use openraft09::testing::{StoreBuilder, Suite};
use openraft09::{BasicNode, RaftNetwork, RaftNetworkFactory, StorageError, StorageIOError};
use tempfile::TempDir;

use super::cluster::Route;
use super::ledger::{Ledger, Ledgers};
use super::*;

pub(super) type Raft = openraft09::Raft<Types>;
pub(super) type Members = openraft09::StoredMembership<u64, BasicNode>;
pub(super) type Meta = openraft09::SnapshotMeta<u64, BasicNode>;
pub(super) type Taken = openraft09::Snapshot<Types>;
pub(super) type Answer = openraft09::raft::SnapshotResponse<u64>;
pub(super) type Outcome<T> = Result<T, StorageError<u64>>;
type Call<T> = Result<T, RPCError<u64, BasicNode, RaftError<u64>>>;

fn stopped(error: io::Error) -> StorageError<u64> {
    StorageIOError::write_state_machine(&error).into()
}

impl RaftStateMachine<Types> for Ledger {
    type SnapshotBuilder = adapter::SnapshotBuilder<Types>;

    async fn applied_state(&mut self) -> Outcome<(Option<Id>, Members)> {
        Ok((self.page().applied, self.page().members))
    }

    async fn apply<I: IntoIterator<Item = Entry> + Send>(&mut self, all: I) -> Outcome<Vec<u64>> {
        self.apply_all(Vec::from_iter(all)).await.map_err(stopped)
    }

    async fn get_snapshot_builder(&mut self) -> Self::SnapshotBuilder {
        self.builder().await
    }

    async fn begin_receiving_snapshot(&mut self) -> Outcome<Box<SnapshotData>> {
        Ok(Box::default())
    }

    async fn install_snapshot(&mut self, meta: &Meta, data: Box<SnapshotData>) -> Outcome<()> {
        self.install(meta, *data).await.map_err(stopped)
    }

    async fn get_current_snapshot(&mut self) -> Outcome<Option<Taken>> {
        self.current().await.map_err(stopped)
    }
}

impl StoreBuilder<Types, LogStore<Types>, Ledger, TempDir> for Ledgers {
    async fn build(&self) -> Outcome<(TempDir, LogStore<Types>, Ledger)> {
        Ok(Self::make().await)
    }
}

#[test]
fn own_state_machine_passes_openrafts_suite() {
    Suite::test_all(Ledgers).unwrap();
}

pub(super) async fn found(raft: &Raft, voters: &[u64]) {
    raft.initialize(std::collections::BTreeSet::from_iter(voters.iter().copied())).await.unwrap();
}

pub(super) async fn elect(raft: &Raft) {
    raft.trigger().elect().await.unwrap();
}

impl RaftNetworkFactory<Types> for Route {
    type Network = Self;

    async fn new_client(&mut self, to: u64, _: &BasicNode) -> Self {
        self.to(to)
    }
}

fn gone(error: impl std::error::Error + 'static) -> Unreachable {
    Unreachable::new(&error)
}

impl RaftNetwork<Types> for Route {
    async fn append_entries(
        &mut self,
        rpc: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Call<AppendEntriesResponse<u64>> {
        Ok(self.raft().map_err(gone)?.append_entries(rpc).await.map_err(gone)?)
    }

    async fn vote(&mut self, rpc: VoteRequest<u64>, _: RPCOption) -> Call<VoteResponse<u64>> {
        Ok(self.raft().map_err(gone)?.vote(rpc).await.map_err(gone)?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Taken,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<Answer, StreamingError<Types, Fatal<u64>>> {
        Ok(self.send_snapshot(vote, snapshot).await.map_err(gone)?)
    }
}
