//! Calls within the process, with appends pipelined.

use std::sync::{Arc, OnceLock};

use futures_lite::{Stream, StreamExt};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};

use crate::machine::{Raft, Snapshot, Types, Vote};

type Call<T> = Result<T, RPCError<Types>>;

/// The three replicas of one group, which are set before the first call.
#[derive(Clone, Default)]
pub(crate) struct Network(pub(crate) Arc<[OnceLock<Raft>; 3]>);

pub(crate) struct Peer(Raft);

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, node: u64, _: &EmptyNode) -> Peer {
        Peer(self.0[node as usize].get().expect("all replicas run").clone())
    }
}

fn gone(error: impl std::error::Error + 'static) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = ();

    async fn append_entries(
        &mut self,
        rpc: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Call<AppendResult<Types>> {
        Ok(self.0.append_entries(rpc).await.map_err(gone)?)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Call<BoxStream<'s, Call<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let answers = self.0.stream_append(requests).map(|answer| Ok(answer.map_err(gone)?));
        Box::pin(async { Ok(Box::pin(answers) as BoxStream<'s, _>) })
    }

    async fn vote(&mut self, rpc: VoteRequest<Types>, _: RPCOption) -> Call<VoteResponse<Types>> {
        Ok(self.0.vote(rpc).await.map_err(gone)?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Ok(self.0.install_full_snapshot(vote, snapshot).await.map_err(gone)?)
    }
}
