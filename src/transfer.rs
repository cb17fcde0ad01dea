//! Snapshots that travel to and from a store. [`Snapshot`](crate::Snapshot) has the calls that send one.

use std::io::{Read, Write};

use futures_io::{AsyncRead, AsyncWrite};

use crate::{
    Batch, Installed, Progress, Received, Receiver, Replicator, ReplicatorOptions, Result, Store,
};

impl Store {
    /// Takes chunks that the application carries itself, for [`install`](Self::install).
    pub fn receiver(&self, progress: Progress) -> Receiver {
        self.parts.snapshots.receiver(progress)
    }

    /// Receives one snapshot from a [`send`](crate::Snapshot::send) or a
    /// [`write_to`](crate::Snapshot::write_to), and [installs](Self::install) it.
    ///
    /// It is durable on return. After an error, or a dropped future, drop the stream: what has
    /// arrived is kept, and a later transfer resumes.
    pub async fn receive(
        &self,
        reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
        progress: Progress,
    ) -> Result<Installed> {
        let install = |received| self.install(received, Batch::new());
        self.receive_with(reader, writer, progress, install).await
    }

    /// The blocking twin of [`receive`](Self::receive).
    pub fn receive_blocking(
        &self,
        reader: impl Read,
        writer: impl Write,
        progress: Progress,
    ) -> Result<Installed> {
        let install = |received| self.install(received, Batch::new());
        self.receive_with_blocking(reader, writer, progress, install)
    }

    /// Like [`receive`](Self::receive), but hands the verified snapshot to `decide`, such as a Raft
    /// library, which may [install](Self::install) or drop it. The sender hears that it is done,
    /// or the error, only after that. No byte past the transfer is read.
    pub async fn receive_with<T, F: Future<Output = Result<T>>>(
        &self,
        reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
        progress: Progress,
        decide: impl FnOnce(Received) -> F,
    ) -> Result<T> {
        self.parts.snapshots.receive(reader, writer, progress, decide).await
    }

    /// The blocking twin of [`receive_with`](Self::receive_with). `decide` is still async, so that
    /// the sender can be told meanwhile that this end is alive.
    pub fn receive_with_blocking<T, F: Future<Output = Result<T>>>(
        &self,
        reader: impl Read,
        writer: impl Write,
        progress: Progress,
        decide: impl FnOnce(Received) -> F,
    ) -> Result<T> {
        self.parts.snapshots.receive_blocking(reader, writer, progress, decide)
    }

    /// Brings followers each new snapshot of this store.
    pub fn replicator(&self, options: ReplicatorOptions) -> Replicator {
        Replicator::new(&self.parts.snapshots, options)
    }

    /// Installs each snapshot that a [`Replicator`] sends, and asks for one when this store has
    /// none or finds damage, until the stream ends or the store is closed.
    ///
    /// After an error, or a dropped future, drop the stream: the replicator makes a new one and
    /// resumes.
    pub async fn replicate_from(
        &self,
        reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        let install = |received| self.install(received, Batch::new());
        self.parts.snapshots.replicate_from(reader, writer, install).await
    }

    /// The blocking twin of [`replicate_from`](Self::replicate_from). Give the reader a timeout:
    /// only then does a waiting call notice damage or the close.
    pub fn replicate_from_blocking(&self, reader: impl Read, writer: impl Write) -> Result<()> {
        let install = |received| self.install(received, Batch::new());
        self.parts.snapshots.replicate_from_blocking(reader, writer, install)
    }
}
