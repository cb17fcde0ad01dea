//! Snapshots on their way between nodes.

use std::fmt::Display;

use cairnlog::{Error, ErrorKind, Progress, Received, Result, Sent, Snapshot, Store};
use futures_io::{AsyncRead, AsyncWrite};

use super::TypeConfig;
use super::codec::Metadata;
use super::dialect::{self, SnapshotOf};

const CHUNK_BYTES: usize = 1 << 20;

/// What openraft passes around as a snapshot's contents: a reserved snapshot on the leader, and a
/// received one on a follower. Name it as openraft's `SnapshotData`.
#[derive(Debug)]
pub struct SnapshotData(Contents);

#[derive(Debug)]
enum Contents {
    Nothing,
    Stored(Snapshot),
    Received(Received),
}

/// No snapshot: what openraft 0.9 asks of `begin_receiving_snapshot`.
impl Default for SnapshotData {
    fn default() -> Self {
        Self(Contents::Nothing)
    }
}

impl SnapshotData {
    pub(super) fn of_nothing<C: TypeConfig>() -> SnapshotOf<C> {
        dialect::snapshot::<C>(Default::default(), Self::default())
    }

    pub(super) fn stored<C: TypeConfig>(snapshot: Snapshot) -> Result<SnapshotOf<C>> {
        let meta = Metadata::<C>::of(snapshot.covers())?.meta;
        Ok(dialect::snapshot::<C>(meta, Self(Contents::Stored(snapshot))))
    }

    /// What `Raft::install_full_snapshot` takes, for a snapshot that came over a
    /// [`SnapshotChannel`](crate::SnapshotChannel) or as [chunks](Snapshot::chunks). No I/O.
    pub fn received<C: TypeConfig>(received: Received) -> Result<SnapshotOf<C>> {
        let meta = Metadata::<C>::of(received.covers())?.meta;
        Ok(dialect::snapshot::<C>(meta, Self(Contents::Received(received))))
    }

    /// The snapshot to send. All that openraft hands to the network have one.
    pub fn snapshot(&self) -> Result<&Snapshot> {
        match &self.0 {
            Contents::Stored(snapshot) => Ok(snapshot),
            _ => Err(Error::new(ErrorKind::NotFound, "there is no stored snapshot to send")),
        }
    }

    /// Sends the snapshot to a [`receive`](super::receive) at the other end of a stream, skipping what that has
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

/// Receives a snapshot into `store`, and gives what `install` says to it.
pub(super) async fn receive<C: TypeConfig, T, E: Display, F: Future<Output = Result<T, E>>>(
    store: &Store,
    reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin,
    install: impl FnOnce(SnapshotOf<C>) -> F,
) -> Result<T> {
    let offer = |received| async move {
        let answer = install(SnapshotData::received::<C>(received)?).await;
        answer.map_err(|why| Error::new(ErrorKind::Closed, format!("Raft has stopped: {why}")))
    };
    store.receive_with(reader, writer, Progress::default(), offer).await
}
