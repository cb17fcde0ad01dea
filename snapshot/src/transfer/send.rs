//! Sends one snapshot over a byte stream, with or without a way back.

use std::io::{Read, Write};
use std::ops::Range;
use std::time::Duration;

use cairnlog_base::internal::{ErrorExt, ProgressExt};
use futures_io::{AsyncRead, AsyncWrite};

use super::frame::Offer;
use super::{Blocking, Message, Wire, bad_stream};
use crate::manifest::BLOCK;
use crate::{ChunkReader, Error, Progress, Result, Snapshot};

/// What a transfer cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// The bytes of manifest and files that were sent.
    pub bytes: u64,
    /// The bytes that the receiver did not need.
    pub skipped: u64,
}

/// Follows a transfer, and paces it.
pub(crate) trait Watcher {
    /// The receiver turns out to have this many bytes, at least.
    fn has(&mut self, bytes: u64);
    /// This many more were sent. Says how long to pause.
    fn sent(&mut self, bytes: u64) -> Duration;
}

struct Bar {
    progress: Progress,
    shown: u64,
}

impl Bar {
    fn new(progress: Progress, snapshot: &Snapshot) -> Self {
        progress.expect(snapshot.stored().manifest.total());
        Self { progress, shown: 0 }
    }
}

impl Watcher for Bar {
    fn has(&mut self, bytes: u64) {
        self.sent(bytes.saturating_sub(self.shown));
    }

    fn sent(&mut self, bytes: u64) -> Duration {
        self.shown += bytes;
        self.progress.advance(bytes);
        Duration::ZERO
    }
}

enum Broke {
    Source(Error),
    Stream(Error),
}

/// Writes all that `chunks` has selected, and says how many bytes that was.
async fn pour<R: AsyncRead + Unpin, W: AsyncWrite + Unpin>(
    snapshot: &Snapshot,
    chunks: &mut ChunkReader,
    wire: &mut Wire<R, W>,
    watcher: &mut impl Watcher,
) -> Result<u64, Broke> {
    let mut poured = 0;
    loop {
        let chunk = match chunks.read().await {
            Ok(Some(chunk)) => chunk,
            Ok(None) => return Ok(poured),
            Err(error) => {
                wire.give_up(&error).await;
                return Err(Broke::Source(error));
            }
        };
        let len = chunk.payload().len() as u64;
        wire.write(&Message::Chunk(chunk)).await.map_err(Broke::Stream)?;
        poured += len;
        let pause = watcher.sent(len);
        if !pause.is_zero() {
            snapshot.shared().disk.delay(pause).await;
        }
    }
}

/// What the receiver says when it is asked.
enum Answer {
    Lacks(Vec<Range<u64>>),
    Done,
    Refused(Error),
}

async fn answer<R: AsyncRead + Unpin, W: AsyncWrite + Unpin>(
    wire: &mut Wire<R, W>,
) -> Result<Answer> {
    loop {
        return match wire.read().await? {
            // A follower's wish is being met.
            Some(Message::Busy | Message::Need) => continue,
            Some(Message::Missing(ranges)) => Ok(Answer::Lacks(ranges)),
            Some(Message::Done) => Ok(Answer::Done),
            Some(Message::Failed(why)) => {
                Ok(Answer::Refused(why.wrap(why.kind(), "the receiver refused the snapshot")))
            }
            Some(other) => Err(other.out_of_step()),
            None => Err(bad_stream("the stream ended before the receiver said that it was done")),
        };
    }
}

/// A receiver that refuses in mid-transfer says why and hangs up, which the sender first meets as
/// a failed write.
async fn explain<R: AsyncRead + Unpin, W: AsyncWrite + Unpin>(
    wire: &mut Wire<R, W>,
    failed_write: Error,
) -> Error {
    wire.set_timeout(Some(Duration::from_secs(1)));
    if let Ok(Answer::Refused(why)) = answer(wire).await { why } else { failed_write }
}

/// Asks what the receiver lacks and sends it, until the receiver is done.
pub(crate) async fn converse<R: AsyncRead + Unpin, W: AsyncWrite + Unpin>(
    snapshot: &Snapshot,
    wire: &mut Wire<R, W>,
    chunk_size: usize,
    watcher: &mut impl Watcher,
) -> Result<Sent> {
    let offer = Offer::of(&snapshot.stored().manifest);
    let (mut chunks, mut bytes, mut reached) = (snapshot.chunks(chunk_size), 0, 0);
    loop {
        if let Err(error) = wire.write(&Message::Ask(offer)).await {
            return Err(explain(wire, error).await);
        }
        let ranges = match answer(wire).await? {
            Answer::Lacks(ranges) => ranges,
            Answer::Refused(why) => return Err(why),
            Answer::Done => {
                watcher.has(offer.total);
                return Ok(Sent { bytes, skipped: offer.total - bytes });
            }
        };
        // Each stretch lies past all before it, so no receiver can keep a sender busy for ever.
        let onward = |from, range: &Range<u64>| {
            (from <= range.start && range.start < range.end).then_some(range.end)
        };
        reached = (ranges.iter().try_fold(reached, onward))
            .filter(|&end| reached < end && end <= offer.total)
            .ok_or_else(|| bad_stream("the receiver asks for bytes that it cannot lack"))?;
        // Without the manifest it cannot tell what else it has.
        if reached > offer.manifest_len {
            let known = if ranges.len() < super::MOST_RANGES { offer.total } else { reached };
            watcher.has(known - ranges.iter().map(|range| range.end - range.start).sum::<u64>());
        }
        chunks.select(ranges);
        bytes += match pour(snapshot, &mut chunks, wire, watcher).await {
            Ok(poured) => poured,
            Err(Broke::Source(error)) => return Err(error),
            Err(Broke::Stream(error)) => return Err(explain(wire, error).await),
        };
    }
}

impl Snapshot {
    /// Sends the snapshot to a [`receive`](crate::Snapshots::receive) at the other end of a
    /// stream, skipping what that has already.
    ///
    /// On return the receiver has installed it, or has it or a newer one. After an error, or a
    /// dropped future, the stream is of no more use, and sending over a new one resumes.
    ///
    /// A refusal is an error with the receiver's reason. It has the receiver's own
    /// [kind](crate::ErrorKind) if that is `BadStream`, `InvalidInput`, `TooLarge`, `WrongLabel`,
    /// `Unsupported`, `DiskFull` or `Aborted`, and is otherwise `Refused`. So `Damaged`, `Io` and
    /// `Closed` are always about this side.
    ///
    /// ```
    /// use cairnlog_snapshot::{Covers, Options, Progress, Received, Snapshots};
    ///
    /// # let (a, b) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let leader = Snapshots::open_blocking(&a, Options::default())?;
    /// # let follower = Snapshots::open_blocking(&b, Options::default())?;
    /// # let snapshot = leader.begin_blocking()?.persist_blocking(Covers::through(7))?.snapshot;
    /// let (near, far) = std::os::unix::net::UnixStream::pair()?;
    /// let send = move || snapshot.send_blocking(&near, &near, Progress::default());
    /// let sender = std::thread::spawn(send);
    /// let copy = follower.receive_blocking(&far, &far, Progress::default(), Received::persist)?;
    /// sender.join().unwrap()?;
    /// assert_eq!(copy.snapshot.id().index(), 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn send(
        &self,
        reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
        progress: Progress,
    ) -> Result<Sent> {
        let mut wire = Wire::new(&self.shared().disk, reader, writer);
        converse(self, &mut wire, BLOCK as usize, &mut Bar::new(progress, self)).await
    }

    /// [`send`](Self::send), blocking.
    pub fn send_blocking(
        &self,
        reader: impl Read,
        writer: impl Write,
        progress: Progress,
    ) -> Result<Sent> {
        let send = self.send(Blocking::new(reader), Blocking::new(writer), progress);
        self.shared().disk.block_on(send)
    }

    /// Writes the whole snapshot to a stream with no way back, such as a pipe or a file, for a
    /// [`receive`](crate::Snapshots::receive) to read.
    ///
    /// On return the stream is flushed, and nothing is known of the receiver. Dropping the future
    /// cuts the stream.
    pub async fn write_to(
        &self,
        writer: impl AsyncWrite + Unpin,
        progress: Progress,
    ) -> Result<Sent> {
        let mut wire = Wire::new(&self.shared().disk, futures_lite::io::empty(), writer);
        let (mut chunks, mut bar) = (self.chunks(BLOCK as usize), Bar::new(progress, self));
        let poured = pour(self, &mut chunks, &mut wire, &mut bar).await;
        let bytes = poured.map_err(|(Broke::Source(error) | Broke::Stream(error))| error)?;
        wire.write(&Message::End).await.map(|()| Sent { bytes, skipped: 0 })
    }

    /// [`write_to`](Self::write_to), blocking.
    pub fn write_to_blocking(&self, writer: impl Write, progress: Progress) -> Result<Sent> {
        self.shared().disk.block_on(self.write_to(Blocking::new(writer), progress))
    }
}
