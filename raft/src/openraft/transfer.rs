//! Snapshots on their way between nodes.

use cairnlog::{Error, ErrorKind, Progress, Received, Result, Sent, Snapshot, Store};
use futures_io::{AsyncRead, AsyncWrite};
use openraft::Raft;
use openraft::raft::SnapshotResponse;
use openraft::type_config::alias::SnapshotOf;

use super::codec::Metadata;
use super::{State, StateMachine, TypeConfig};

const CHUNK_BYTES: usize = 1 << 20;

/// What openraft passes around as a snapshot's contents: a reserved snapshot on the leader, and a
/// received one on a follower. Name it as the network's `SnapshotData`.
#[derive(Debug)]
pub struct SnapshotData(Contents);

#[derive(Debug)]
enum Contents {
    Nothing,
    Stored(Snapshot),
    Received(Received),
}

impl SnapshotData {
    pub(super) fn of_nothing<C: TypeConfig>() -> SnapshotOf<C, Self> {
        SnapshotOf::<C, _> { meta: Default::default(), snapshot: Self(Contents::Nothing) }
    }

    pub(super) fn stored<C: TypeConfig>(snapshot: Snapshot) -> Result<SnapshotOf<C, Self>> {
        let meta = Metadata::<C>::of(snapshot.covers())?.meta;
        Ok(SnapshotOf::<C, _> { meta, snapshot: Self(Contents::Stored(snapshot)) })
    }

    /// What `Raft::install_full_snapshot` takes, for a network that carries
    /// [chunks](Snapshot::chunks) to a [receiver](Store::receiver) itself. No I/O.
    pub fn received<C: TypeConfig>(received: Received) -> Result<SnapshotOf<C, Self>> {
        let meta = Metadata::<C>::of(received.covers())?.meta;
        Ok(SnapshotOf::<C, _> { meta, snapshot: Self(Contents::Received(received)) })
    }

    /// The snapshot to send. All that openraft hands to the network have one.
    pub fn snapshot(&self) -> Result<&Snapshot> {
        match &self.0 {
            Contents::Stored(snapshot) => Ok(snapshot),
            _ => Err(Error::new(ErrorKind::NotFound, "there is no stored snapshot to send")),
        }
    }

    /// Sends the snapshot to a [`receive`] at the other end of a stream, skipping what that has
    /// already. On return the follower's Raft has dealt with it, and the stream can carry the
    /// answer.
    ///
    /// After an error, or a dropped future, drop the stream: sending over a new one resumes.
    pub async fn send(
        &self,
        reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
    ) -> Result<Sent> {
        self.snapshot()?.send(reader, writer, Progress::default()).await
    }

    /// A stored snapshot is copied, unless `store` has it. One of another store is what a network
    /// within one process delivers.
    pub(super) async fn into_received(self, store: &Store) -> Result<Received> {
        if let Contents::Received(received) = self.0 {
            return Ok(received);
        }
        let mut chunks = self.snapshot()?.chunks(CHUNK_BYTES);
        let mut receiver = store.receiver(Progress::default());
        while !receiver.is_complete()
            && let Some(chunk) = chunks.read().await?
        {
            receiver.accept(chunk).await?;
        }
        receiver.finish().await
    }
}

/// Receives a snapshot from a [`SnapshotData::send`] by the leader that holds `vote`, and offers
/// it to `raft`, which runs on `store`. Gives the answer for that leader.
///
/// If Raft took it, it is durable on return. After an error, or a dropped future, drop the stream:
/// what has arrived is kept, also over a restart, and a later transfer resumes.
pub async fn receive<C: TypeConfig, S: State<C>>(
    store: &Store,
    raft: &Raft<C, StateMachine<C, S>>,
    vote: C::Vote,
    reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin,
) -> Result<SnapshotResponse<C>> {
    let offer = |received| async move {
        let answer = raft.install_full_snapshot(vote, SnapshotData::received::<C>(received)?).await;
        answer.map_err(|why| Error::new(ErrorKind::Closed, format!("Raft has stopped: {why}")))
    };
    store.receive_with(reader, writer, Progress::default(), offer).await
}
