//! What nodes say to each other: requests, and snapshots as cairnlog streams.

use std::sync::Arc;
use std::time::Duration;

use cairnlog_raft::cairnlog::{Progress, SnapshotId};
use cairnlog_raft::openraft::{SnapshotData, receive};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse};
use openraft::raft::{VoteRequest, VoteResponse};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{AnyError, EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::compat::{TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt};

use crate::node::Node;
use crate::state::Types;
use crate::wire::{connect, read, write};
use crate::{Book, Error, Result};

/// After this a transfer starts over, and so resumes.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
enum Request {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    /// A snapshot follows, from the leader with this vote.
    Install(VoteOf<Types>),
    /// Asks for a snapshot that includes this index.
    Fetch(u64),
}

/// Answers one connection. Any error hangs up.
pub(crate) async fn serve(node: Arc<Node>, mut stream: TcpStream) -> Result<()> {
    let stream = &mut stream;
    if read::<u64>(stream).await? != node.id {
        return Err("the call is for a node that had this port before".into());
    }
    loop {
        let (request, raft) = (read(stream).await?, node.raft()?);
        match request {
            Request::Append(rpc) => write(stream, &raft.append_entries(rpc).await?).await?,
            Request::Vote(rpc) => write(stream, &raft.vote(rpc).await?).await?,
            Request::PreVote(rpc) => write(stream, &raft.pre_vote(rpc).await?).await?,
            Request::Install(vote) => {
                let (from, to) = stream.split();
                let answer = receive(&node.store, raft, vote, from.compat(), to.compat_write());
                let answer = answer.await?;
                write(stream, &answer).await?;
            }
            Request::Fetch(through) => {
                let latest = node.store.latest_snapshot().ok().flatten();
                let Some(snapshot) = latest.filter(|latest| latest.id().index() >= through) else {
                    // It will ask again.
                    return Ok(raft.trigger().snapshot().await?);
                };
                let (from, to) = stream.split();
                snapshot.send(from.compat(), to.compat_write(), Progress::default()).await?;
            }
        }
    }
}

/// Installs a snapshot of `other`'s on a node that runs no Raft.
pub(crate) async fn fetch(node: &Node, other: u64, through: u64) -> Result<SnapshotId> {
    let mut stream = connect(&node.book, other).await?;
    write(&mut stream, &Request::Fetch(through)).await?;
    let (from, to) = stream.split();
    let installing = node.store.receive(from.compat(), to.compat_write(), Progress::default());
    Ok(timeout(TRANSFER_TIMEOUT, installing).await??.snapshot.id())
}

pub(crate) struct Network(pub(crate) Book);

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: u64, _: &EmptyNode) -> Peer {
        Peer { book: self.0.clone(), id, idle: None }
    }
}

pub(crate) struct Peer {
    book: Book,
    id: u64,
    /// Absent during a call, so that one which is dropped takes its connection along.
    idle: Option<TcpStream>,
}

fn unreachable(why: Error) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(why))
}

impl Peer {
    async fn call<T: DeserializeOwned>(&mut self, request: Request) -> Result<T, RPCError<Types>> {
        let call = async {
            let mut stream = match self.idle.take() {
                Some(stream) => stream,
                None => connect(&self.book, self.id).await?,
            };
            write(&mut stream, &request).await?;
            let answer = read(&mut stream).await?;
            self.idle = Some(stream);
            Ok(answer)
        };
        Ok(call.await.map_err(unreachable)?)
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        rpc: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        self.call(Request::Append(rpc)).await
    }

    async fn vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Request::Vote(rpc)).await
    }

    async fn pre_vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Request::PreVote(rpc)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let transfer = async {
            let mut stream = connect(&self.book, self.id).await?;
            write(&mut stream, &Request::Install(vote)).await?;
            let (from, to) = stream.split();
            snapshot.snapshot.send(from.compat(), to.compat_write()).await?;
            read(&mut stream).await
        };
        tokio::select! {
            answer = timeout(TRANSFER_TIMEOUT, transfer) => {
                Ok(answer.unwrap_or_else(|late| Err(late.into())).map_err(unreachable)?)
            }
            closed = cancel => Err(closed.into()),
        }
    }
}
