//! Messages over a byte stream. A dropped read or write loses nothing: the next one goes on.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use cairnlog_base::internal::ErrorExt;
use cairnlog_disk::{Delay, Disk};
use futures_io::{AsyncRead, AsyncWrite};

use super::buffer::{Buffer, Pool};
use super::frame::{HEADER, Header};
use super::{Message, bad_stream};
use crate::{Error, ErrorKind, Result};

/// Gives up on a stream that neither takes nor gives a byte for too long.
struct Watchdog {
    disk: Disk,
    limit: Option<Duration>,
    timer: Option<Delay>,
}

impl Watchdog {
    fn poll(&mut self, since: Duration, cx: &mut Context<'_>) -> Poll<Error> {
        let Some(limit) = self.limit else { return Poll::Pending };
        loop {
            let left = since.saturating_add(limit).saturating_sub(self.disk.now());
            if left.is_zero() {
                return Poll::Ready(bad_stream(format!("the stream has stalled for {limit:?}")));
            }
            // One timer serves many operations: when it rings early, it is set again.
            ready!(Pin::new(self.timer.get_or_insert_with(|| self.disk.delay(left))).poll(cx));
            self.timer = None;
        }
    }

    async fn guard<T>(
        &mut self,
        mut operation: impl FnMut(&mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Result<T> {
        let since = self.disk.now();
        let poll = |cx: &mut Context<'_>| loop {
            return match operation(cx) {
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::Interrupted => continue,
                Poll::Ready(result) => Poll::Ready(result.map_err(broken)),
                Poll::Pending => self.poll(since, cx).map(Err),
            };
        };
        poll_fn(poll).await
    }
}

/// Keeps the `errno`, by which a program knows a closed pipe.
fn broken(error: io::Error) -> Error {
    Error::from(error).wrap(ErrorKind::BadStream, "the stream broke")
}

pub(crate) struct Wire<R, W> {
    reader: R,
    writer: W,
    watchdog: Watchdog,
    /// The frame that is arriving: as long as a header until that has been read.
    incoming: Buffer,
    pool: Pool,
    arrived: usize,
    outgoing: Bytes,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Wire<R, W> {
    pub(crate) fn new(disk: &Disk, reader: R, writer: W) -> Self {
        let pool = Pool::default();
        let watchdog = Watchdog { disk: disk.clone(), limit: None, timer: None };
        Self {
            reader,
            writer,
            watchdog,
            incoming: pool.frame(0),
            pool,
            arrived: 0,
            outgoing: Bytes::new(),
        }
    }

    pub(crate) fn set_timeout(&mut self, limit: Option<Duration>) {
        (self.watchdog.limit, self.watchdog.timer) = (limit, None);
    }

    /// The next message, or none if the stream ends between two. It reads no byte past it.
    pub(crate) async fn read(&mut self) -> Result<Option<Message>> {
        loop {
            if self.arrived == HEADER && self.incoming.as_ref().len() == HEADER {
                let len = Header::parse(self.incoming.as_ref())?.len.get() as usize;
                let header = std::mem::replace(&mut self.incoming, self.pool.frame(len));
                self.incoming.as_mut()[..HEADER].copy_from_slice(header.as_ref());
            }
            if self.arrived == self.incoming.as_ref().len() {
                self.arrived = 0;
                let frame = std::mem::replace(&mut self.incoming, self.pool.frame(0));
                return Message::decode(frame).map(Some);
            }
            let (reader, rest) = (&mut self.reader, &mut self.incoming.as_mut()[self.arrived..]);
            match self.watchdog.guard(|cx| Pin::new(&mut *reader).poll_read(cx, rest)).await? {
                0 if self.arrived == 0 => return Ok(None),
                0 => return Err(bad_stream("the stream was cut in the middle of a frame")),
                len => self.arrived += len,
            }
            Header::check_start(&self.incoming.as_ref()[..self.arrived])?;
        }
    }

    pub(crate) async fn write(&mut self, message: &Message) -> Result<()> {
        self.drain().await?;
        self.outgoing = message.encode();
        self.drain().await?;
        // Chunks are always followed by something that the other end must act on.
        if !matches!(message, Message::Chunk(_)) {
            self.watchdog.guard(|cx| Pin::new(&mut self.writer).poll_flush(cx)).await?;
        }
        Ok(())
    }

    async fn drain(&mut self) -> Result<()> {
        while !self.outgoing.is_empty() {
            let (writer, rest) = (&mut self.writer, &self.outgoing);
            match self.watchdog.guard(|cx| Pin::new(&mut *writer).poll_write(cx, rest)).await? {
                0 => return Err(broken(io::ErrorKind::WriteZero.into())),
                len => self.outgoing.advance(len),
            }
        }
        Ok(())
    }

    /// Tells the other end why this one gives up, if it still listens.
    pub(crate) async fn give_up(&mut self, error: &Error) {
        _ = self.write(&Message::Failed(error.clone())).await;
    }
}
