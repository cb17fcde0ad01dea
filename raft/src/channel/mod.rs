//! The snapshots of many groups over one connection.

mod frame;

use std::io::{Read, Write};

use cairnlog::{Error, ErrorKind, Progress, Received, Result, Sent, Snapshot, Store};
use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::future::block_on;
use futures_lite::io::AssertAsync;

use self::frame::{Frame, Kind};

/// One end of a connection that carries the snapshots of any group, one after another. One end
/// sends and the other receives. It goes with every adapter, and with async and blocking streams.
///
/// With each snapshot goes a *note*, such as raft-rs's message or openraft's vote, and back comes
/// an *answer*. Each has at most 1 MiB.
///
/// After an error or a dropped future, a channel that is no longer [usable](Self::is_usable) needs
/// a new connection. What had arrived is kept, also over a restart, so the transfer then resumes.
///
/// ```
/// use std::os::unix::net::UnixStream;
///
/// use cairnlog_raft::cairnlog::{self, Batch, Covers, StoreSet};
/// use cairnlog_raft::{Groups, SnapshotChannel, options};
///
/// # let dir = tempfile::tempdir()?;
/// # let node = |name| {
/// #     let set = StoreSet::open_blocking(dir.path().join(name), options())?;
/// #     let groups = Groups::open_blocking(&set, "shop", options())?;
/// #     groups.create_blocking([7]).map(|_| groups)
/// # };
/// # let (leader, follower) = (node("1")?, node("2")?);
/// # let store = leader.store(7).unwrap();
/// # store.journal().write_blocking(Batch::new().append(b"paid 40").commit_through(1))?;
/// # let pending = store.recover_blocking()?.snapshotter.begin_blocking()?;
/// # let snapshot = pending.persist_blocking(Covers::through(1))?.snapshot;
/// let (near, far) = UnixStream::pair()?;
/// let receiver = std::thread::spawn(move || -> cairnlog::Result<()> {
///     let mut channel = SnapshotChannel::new(&far, &far);
///     while let Some(offer) = channel.offer_blocking()? {
///         match follower.store(offer.group) {
///             Some(store) => channel.accept_blocking(&store, |received| async move {
///                 // Hand `received` and `offer.note` to the group's Raft.
///                 Ok(b"taken".to_vec())
///             })?,
///             None => channel.refuse_blocking("no such group")?,
///         }
///     }
///     Ok(())
/// });
/// let delivered = SnapshotChannel::new(&near, &near).send_blocking(7, b"a vote", &snapshot)?;
/// assert_eq!(delivered.answer, b"taken");
/// # drop(near);
/// # receiver.join().unwrap()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct SnapshotChannel<R, W> {
    reader: R,
    writer: W,
    turn: Turn,
}

/// A snapshot that the peer wants to send.
#[derive(Debug)]
#[non_exhaustive]
pub struct Offer {
    /// The group that it is for.
    pub group: u64,
    /// What the sender gave with it.
    pub note: Vec<u8>,
}

/// What a send came to.
#[derive(Debug)]
#[non_exhaustive]
pub struct Delivered {
    /// The bytes that were sent, and those that the receiver had already.
    pub sent: Sent,
    /// What the receiver said once it had dealt with the snapshot.
    pub answer: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Turn {
    Idle,
    /// The peer waits to hear whether this group's snapshot is wanted.
    Offered(u64),
    /// A call is under way, or did not end well, so the stream may stand anywhere.
    Lost,
}

impl<R, W> SnapshotChannel<R, W> {
    /// Takes the two directions of a connection that carries nothing else. No I/O.
    pub fn new(reader: R, writer: W) -> Self {
        Self { reader, writer, turn: Turn::Idle }
    }

    /// Whether it can go on. It can after a refusal, but not after a transfer that failed.
    pub fn is_usable(&self) -> bool {
        self.turn != Turn::Lost
    }
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> SnapshotChannel<R, W> {
    /// Sends a group's snapshot, skipping what the receiver has. On return the receiver has dealt
    /// with it, and what is durable there is for its answer to say.
    ///
    /// Fails with [`ErrorKind::Refused`] if the receiver [refuses](Self::refuse).
    pub async fn send(
        &mut self,
        group: u64,
        note: &[u8],
        snapshot: &Snapshot,
    ) -> Result<Delivered> {
        let Self { reader, writer, turn } = self;
        turn.offer(&mut *reader, &mut *writer, group, note).await?;
        let sent = snapshot.send(&mut *reader, writer, Progress::default()).await?;
        turn.hear_answer(reader, group, sent).await
    }

    /// Waits for the peer's next offer, to [`accept`](Self::accept) or [`refuse`](Self::refuse).
    /// Gives nothing once the peer has hung up. Nothing is stored.
    pub async fn offer(&mut self) -> Result<Option<Offer>> {
        self.turn.hear_offer(&mut self.reader).await
    }

    /// Receives the offered snapshot into `store`, and hands it to `decide`, whose result is the
    /// sender's answer. It is verified and durable by then, but counts only once it is installed.
    pub async fn accept<F: Future<Output = Result<Vec<u8>>>>(
        &mut self,
        store: &Store,
        decide: impl FnOnce(Received) -> F,
    ) -> Result<()> {
        let Self { reader, writer, turn } = self;
        let group = turn.accept(&mut *writer).await?;
        let answer = store.receive_with(reader, &mut *writer, Progress::default(), decide).await?;
        turn.conclude(writer, Kind::Answer, group, &answer).await
    }

    /// Tells the sender `why` the offered snapshot is not wanted. Nothing is stored.
    pub async fn refuse(&mut self, why: &str) -> Result<()> {
        let group = self.turn.take_offer()?;
        self.turn.conclude(&mut self.writer, Kind::Refuse, group, why.as_bytes()).await
    }
}

// A blocking stream is never pending, so the futures here end at their first poll.
impl<R: Read, W: Write> SnapshotChannel<R, W> {
    /// The blocking twin of [`send`](Self::send).
    pub fn send_blocking(
        &mut self,
        group: u64,
        note: &[u8],
        snapshot: &Snapshot,
    ) -> Result<Delivered> {
        let Self { reader, writer, turn } = self;
        let (from, to) = (AssertAsync::new(&mut *reader), AssertAsync::new(&mut *writer));
        block_on(turn.offer(from, to, group, note))?;
        let sent = snapshot.send_blocking(&mut *reader, writer, Progress::default())?;
        block_on(turn.hear_answer(AssertAsync::new(reader), group, sent))
    }

    /// The blocking twin of [`offer`](Self::offer).
    pub fn offer_blocking(&mut self) -> Result<Option<Offer>> {
        block_on(self.turn.hear_offer(AssertAsync::new(&mut self.reader)))
    }

    /// The blocking twin of [`accept`](Self::accept). `decide` is still async, so that the sender
    /// can be told meanwhile that this end is alive.
    pub fn accept_blocking<F: Future<Output = Result<Vec<u8>>>>(
        &mut self,
        store: &Store,
        decide: impl FnOnce(Received) -> F,
    ) -> Result<()> {
        let Self { reader, writer, turn } = self;
        let group = block_on(turn.accept(AssertAsync::new(&mut *writer)))?;
        let answer =
            store.receive_with_blocking(reader, &mut *writer, Progress::default(), decide)?;
        block_on(turn.conclude(AssertAsync::new(writer), Kind::Answer, group, &answer))
    }

    /// The blocking twin of [`refuse`](Self::refuse).
    pub fn refuse_blocking(&mut self, why: &str) -> Result<()> {
        let (group, writer) = (self.turn.take_offer()?, AssertAsync::new(&mut self.writer));
        block_on(self.turn.conclude(writer, Kind::Refuse, group, why.as_bytes()))
    }
}

impl Turn {
    fn out_of_turn(self) -> Error {
        let message = match self {
            Self::Idle => "no snapshot is on offer".to_owned(),
            Self::Offered(group) => format!("the offer for group {group} awaits its reply"),
            Self::Lost => "the snapshot channel failed earlier: make a new connection".to_owned(),
        };
        Error::new(ErrorKind::InvalidInput, message)
    }

    fn take_idle(&mut self) -> Result<()> {
        if *self != Self::Idle {
            return Err(self.out_of_turn());
        }
        *self = Self::Lost;
        Ok(())
    }

    fn take_offer(&mut self) -> Result<u64> {
        let Self::Offered(group) = *self else { return Err(self.out_of_turn()) };
        *self = Self::Lost;
        Ok(group)
    }

    async fn offer(
        &mut self,
        reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
        group: u64,
        note: &[u8],
    ) -> Result<()> {
        let offer = frame::encode(Kind::Offer, group, note)?;
        self.take_idle()?;
        frame::write(writer, &offer).await?;
        let reply = reply(reader, group, &[Kind::Accept, Kind::Refuse]).await?;
        if reply.kind == Kind::Accept {
            return Ok(());
        }
        *self = Self::Idle;
        let why = String::from_utf8_lossy(&reply.payload);
        Err(Error::new(ErrorKind::Refused, format!("the peer refused group {group}: {why}")))
    }

    async fn hear_answer(
        &mut self,
        reader: impl AsyncRead + Unpin,
        group: u64,
        sent: Sent,
    ) -> Result<Delivered> {
        let answer = reply(reader, group, &[Kind::Answer]).await?.payload;
        *self = Self::Idle;
        Ok(Delivered { sent, answer })
    }

    async fn hear_offer(&mut self, reader: impl AsyncRead + Unpin) -> Result<Option<Offer>> {
        self.take_idle()?;
        match frame::read(reader).await? {
            Some(Frame { kind: Kind::Offer, group, payload }) => {
                *self = Self::Offered(group);
                Ok(Some(Offer { group, note: payload }))
            }
            Some(_) => Err(frame::bad("has a reply where an offer belongs")),
            None => Ok(None),
        }
    }

    async fn accept(&mut self, writer: impl AsyncWrite + Unpin) -> Result<u64> {
        let group = self.take_offer()?;
        frame::write(writer, &frame::encode(Kind::Accept, group, &[])?).await.map(|()| group)
    }

    async fn conclude(
        &mut self,
        writer: impl AsyncWrite + Unpin,
        kind: Kind,
        group: u64,
        payload: &[u8],
    ) -> Result<()> {
        frame::write(writer, &frame::encode(kind, group, payload)?).await?;
        *self = Self::Idle;
        Ok(())
    }
}

async fn reply(reader: impl AsyncRead + Unpin, group: u64, kinds: &[Kind]) -> Result<Frame> {
    match frame::read(reader).await? {
        Some(reply) if reply.group == group && kinds.contains(&reply.kind) => Ok(reply),
        Some(_) => Err(frame::bad(format_args!("has no reply for group {group} where it belongs"))),
        None => Err(frame::bad(format_args!("ends before the reply for group {group}"))),
    }
}
