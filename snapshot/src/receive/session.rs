//! Receives one snapshot from a byte stream, answering if the sender asks.

use std::io::{Read, Write};
use std::time::Duration;

use cairnlog_base::internal::ErrorExt;
use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::future;

use crate::transfer::{Blocking, Message, Wire, bad_stream};
use crate::{ErrorKind, Progress, Received, Receiver, Result, Snapshots};

/// How often a sender hears that its answer is coming.
const HEARTBEAT: Duration = Duration::from_secs(1);

struct Session<'a, R, W> {
    snapshots: &'a Snapshots,
    wire: &'a mut Wire<R, W>,
    /// Whether the sender listens. If not, nothing is written.
    asked: bool,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Session<'_, R, W> {
    /// Awaits `work`, which can take as long as reading a whole snapshot.
    async fn busy<T>(&mut self, work: impl Future<Output = T>) -> T {
        let beat = async {
            while self.asked {
                self.snapshots.0.disk.delay(HEARTBEAT).await;
                // The work goes on: an install is never cut short because the sender has gone.
                if self.wire.write(&Message::Busy).await.is_err() {
                    break;
                }
            }
            future::pending().await
        };
        future::or(work, beat).await
    }

    /// Feeds `receiver` until the sender has no more to say.
    async fn gather(&mut self, receiver: &mut Receiver, mut next: Option<Message>) -> Result<()> {
        loop {
            match next.ok_or_else(|| bad_stream("the stream ended before its snapshot did"))? {
                Message::Chunk(chunk) if chunk.range().start < chunk.offer().manifest_len => {
                    self.busy(receiver.accept(chunk)).await?;
                }
                Message::Chunk(chunk) => receiver.accept(chunk).await?,
                Message::End => return Ok(()),
                Message::Ask(offer) => {
                    self.asked = true;
                    self.busy(receiver.offered(offer)).await?;
                    if receiver.is_complete() {
                        return Ok(());
                    }
                    self.wire.write(&Message::Missing(receiver.missing())).await?;
                }
                Message::Failed(why) => {
                    self.asked = false;
                    return Err(why.wrap(ErrorKind::BadStream, "the sender gave up"));
                }
                other => return Err(other.out_of_step()),
            }
            next = self.wire.read().await?;
        }
    }
}

/// Sees a transfer through, from its `first` message.
pub(crate) async fn attend<R, W, T, F>(
    snapshots: &Snapshots,
    wire: &mut Wire<R, W>,
    first: Option<Message>,
    progress: Progress,
    install: impl FnOnce(Received) -> F,
) -> Result<T>
where
    R: AsyncRead + Unpin,
    W: AsyncWrite + Unpin,
    F: Future<Output = Result<T>>,
{
    let mut session = Session { snapshots, wire, asked: false };
    let mut receiver = snapshots.receiver(progress);
    let gathered = session.gather(&mut receiver, first).await;
    let complete = async {
        receiver.judge(gathered).await?;
        install(receiver.finish().await?).await
    };
    let installed = session.busy(complete).await;
    match &installed {
        _ if !session.asked => {}
        // It is installed whether or not the sender hears of it, and a sender that asks again will.
        Ok(_) => _ = wire.write(&Message::Done).await,
        Err(error) => wire.give_up(error).await,
    }
    installed
}

impl Snapshots {
    /// Receives one snapshot from a [`send`](crate::Snapshot::send) or a
    /// [`write_to`](crate::Snapshot::write_to), and hands it to `install`, which may simply be
    /// [`Received::persist`]. Only then is the sender told that it is done, or why not. Nothing
    /// is written to a sender that does not ask. `send` has an example.
    ///
    /// What `install` did is durable on return. After an error, or a dropped future, drop the
    /// stream: the snapshots that were held are untouched, and a later transfer resumes.
    pub async fn receive<T, F: Future<Output = Result<T>>>(
        &self,
        reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
        progress: Progress,
        install: impl FnOnce(Received) -> F,
    ) -> Result<T> {
        let mut wire = Wire::new(&self.0.disk, reader, writer);
        let first = wire.read().await?;
        attend(self, &mut wire, first, progress, install).await
    }

    /// [`receive`](Self::receive), blocking. `install` is still async, so that the sender can be
    /// told meanwhile that this end is alive.
    pub fn receive_blocking<T, F: Future<Output = Result<T>>>(
        &self,
        reader: impl Read,
        writer: impl Write,
        progress: Progress,
        install: impl FnOnce(Received) -> F,
    ) -> Result<T> {
        let (reader, writer) = (Blocking::new(reader), Blocking::new(writer));
        self.0.disk.block_on(self.receive(reader, writer, progress, install))
    }
}
