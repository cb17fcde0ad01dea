//! The leader's side: one loop for each follower.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use cairnlog_base::internal::ErrorExt;
use cairnlog_disk::internal::lock;
use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::future;

use super::Replicator;
use super::retry::Retry;
use crate::gate::Gate;
use crate::manifest::BLOCK;
use crate::shared::Shared;
use crate::transfer::{Blocking, Message, Watcher, Wire, bad_stream, converse};
use crate::{Error, ErrorKind, Result, Snapshot, SnapshotId};

/// How a follower is doing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FollowerStatus {
    /// Whether there is a stream to it.
    pub connected: bool,
    /// The last snapshot that it said it has, unless it has asked for one since.
    pub delivered: Option<SnapshotId>,
    /// The snapshot that is being sent, or that waits to be resumed.
    pub sending: Option<SnapshotId>,
    /// The bytes of the last transfer that it had or was sent.
    pub done: u64,
    /// The length of the last transfer.
    pub total: u64,
    /// All bytes of snapshots that it was ever sent.
    pub bytes_sent: u64,
    /// How many connections and transfers have failed.
    pub failures: u64,
    /// The last failure, unless a snapshot was delivered since.
    pub error: Option<Error>,
}

/// One follower of a [`Replicator`]. Clones share its status.
#[derive(Clone, Debug)]
pub struct Follower(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    replicator: Replicator,
    name: String,
    status: Mutex<FollowerStatus>,
    cancelled: async_lock::OnceCell<()>,
}

impl Inner {
    fn status(&self) -> MutexGuard<'_, FollowerStatus> {
        lock(&self.status)
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.replicator.snapshots.0
    }
}

impl Follower {
    pub(super) fn new(replicator: Replicator, name: String) -> Self {
        let (status, cancelled) = Default::default();
        Self(Arc::new(Inner { replicator, name, status, cancelled }))
    }

    /// How it is doing. No I/O.
    pub fn status(&self) -> FollowerStatus {
        self.0.status().clone()
    }

    /// Ends [`run`](Self::run), for good. The follower keeps what it has got of a transfer.
    pub fn cancel(&self) {
        _ = futures_lite::future::block_on(self.0.cancelled.set(()));
    }

    /// Sends the follower each newest snapshot, until it is cancelled or the snapshots are closed.
    /// `connect` gives the two halves of a stream to its
    /// [`replicate_from`](crate::Snapshots::replicate_from), and is called again, after a pause,
    /// whenever anything fails.
    ///
    /// A transfer is finished before a newer snapshot is begun. Dropping the future cuts the
    /// stream and frees the snapshot.
    pub async fn run<R, W, C>(&self, mut connect: impl FnMut() -> C)
    where
        R: AsyncRead + Unpin,
        W: AsyncWrite + Unpin,
        C: Future<Output = io::Result<(R, W)>>,
    {
        let (inner, shared) = (&*self.0, self.0.shared());
        let closed = shared.until(Gate::is_closed);
        let stopped = future::or(async { *inner.cancelled.wait().await }, closed);
        let work = async {
            let mut run = Run { inner, retry: Retry::default(), sending: None };
            loop {
                let Err(error) = run.connection(connect()).await;
                shared.disk.delay(run.failed(error)).await;
            }
        };
        future::or(stopped, work).await;
    }

    /// [`run`](Self::run), blocking. Give the streams read and write timeouts: only at those does
    /// a waiting call notice a new snapshot, a cancellation or a stall.
    pub fn run_blocking<R: Read, W: Write>(&self, mut connect: impl FnMut() -> io::Result<(R, W)>) {
        let disk = &self.0.shared().disk;
        let wrap =
            |(reader, writer)| (Blocking::patient(disk, reader), Blocking::patient(disk, writer));
        disk.block_on(self.run(|| future::ready(connect().map(wrap))));
    }
}

struct Run<'a> {
    inner: &'a Inner,
    retry: Retry,
    sending: Option<Snapshot>,
}

impl Run<'_> {
    async fn connection<R: AsyncRead + Unpin, W: AsyncWrite + Unpin>(
        &mut self,
        connect: impl Future<Output = io::Result<(R, W)>>,
    ) -> Result<Infallible> {
        let (disk, options) = (&self.inner.shared().disk, &self.inner.replicator.options);
        let too_slow = async {
            disk.delay(options.timeout).await;
            Err(io::ErrorKind::TimedOut.into())
        };
        let (reader, writer) = future::or(connect, too_slow)
            .await
            .map_err(|error| Error::from(error).wrap(ErrorKind::BadStream, "cannot connect"))?;
        self.inner.status().connected = true;
        let mut wire = Wire::new(disk, reader, writer);
        // Small chunks keep a slow rate even, and the turns between followers short.
        let chunk_size = options.rate.map_or(BLOCK, |rate| (rate.get() / 10).clamp(1024, BLOCK));
        loop {
            let snapshot = match self.sending.clone() {
                Some(snapshot) => snapshot,
                None => self.next_snapshot(&mut wire).await?,
            };
            wire.set_timeout(Some(options.timeout));
            let sent = converse(&snapshot, &mut wire, chunk_size as usize, self).await?;
            wire.set_timeout(None);
            let (follower, id) = (&self.inner.name, snapshot.id());
            tracing::info!(follower, snapshot = %id, bytes = sent.bytes, "delivered a snapshot");
            self.sending = None;
            let mut status = self.inner.status();
            (status.delivered, status.sending, status.error) = (Some(id), None, None);
        }
    }

    /// Waits until there is a newer snapshot, or the follower asks for one.
    async fn next_snapshot<R: AsyncRead + Unpin, W: AsyncWrite + Unpin>(
        &mut self,
        wire: &mut Wire<R, W>,
    ) -> Result<Snapshot> {
        let (shared, options) = (self.inner.shared(), &self.inner.replicator.options);
        let since = shared.disk.now();
        let snapshot = loop {
            let delivered = self.inner.status().delivered;
            let newer = shared.changed.until(|| {
                let mut catalog = shared.catalog();
                let id = catalog.usable().next().filter(|&id| Some(id) > delivered)?;
                Some(Ok(News::Newer(Snapshot::reserve(shared, &mut catalog, id))))
            });
            let heard = future::or(newer, async { wire.read().await.map(News::Heard) }).await;
            if shared.disk.now() - since > options.longest_pause {
                self.retry.rested();
            }
            match heard? {
                News::Newer(snapshot) => break snapshot,
                News::Heard(Some(Message::Need)) => self.inner.status().delivered = None,
                News::Heard(Some(other)) => return Err(other.out_of_step()),
                News::Heard(None) => return Err(bad_stream("the follower closed the stream")),
            }
        };
        self.retry.next_snapshot();
        self.sending = Some(snapshot.clone());
        let mut status = self.inner.status();
        (status.sending, status.done) = (Some(snapshot.id()), 0);
        status.total = snapshot.stored().manifest.total();
        Ok(snapshot)
    }

    /// Says how long to pause.
    fn failed(&mut self, error: Error) -> Duration {
        let (disk, options) = (&self.inner.shared().disk, &self.inner.replicator.options);
        let (pause, resume) = self.retry.failed(options, error.kind(), disk.now(), disk.random());
        tracing::warn!(follower = self.inner.name, %error, ?pause, "cannot replicate; will try again");
        self.sending.take_if(|_| !resume);
        let mut status = self.inner.status();
        (status.connected, status.sending) = (false, self.sending.as_ref().map(Snapshot::id));
        status.failures += 1;
        status.error = Some(error);
        pause
    }
}

impl Watcher for Run<'_> {
    fn has(&mut self, bytes: u64) {
        self.retry.has(bytes);
        self.inner.status().done = bytes;
    }

    fn sent(&mut self, bytes: u64) -> Duration {
        let mut status = self.inner.status();
        status.done = status.total.min(status.done + bytes);
        status.bytes_sent += bytes;
        drop(status);
        let Some(limit) = &self.inner.replicator.limit else { return Duration::ZERO };
        let now = self.inner.shared().disk.now();
        lock(limit).charge(now, bytes)
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        let mut status = self.inner.status();
        (status.connected, status.sending) = (false, None);
    }
}

/// What an idle leader wakes for.
enum News {
    Newer(Snapshot),
    /// Nothing, if the stream has ended.
    Heard(Option<Message>),
}
