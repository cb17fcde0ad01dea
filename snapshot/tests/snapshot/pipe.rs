//! An async pipe in memory. Unlike the usual ones it never yields at random, so a seed replays.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use futures_io::{AsyncRead, AsyncWrite};

#[derive(Default)]
struct Buffer {
    bytes: VecDeque<u8>,
    room: usize,
    closed: bool,
    waiting: Option<Waker>,
}

pub(crate) struct End(Arc<Mutex<Buffer>>);

/// One end to read from, and one to write to.
pub(crate) fn pipe(room: usize) -> (End, End) {
    let buffer = Arc::new(Mutex::new(Buffer { room, ..Buffer::default() }));
    (End(buffer.clone()), End(buffer))
}

impl End {
    /// Waits if `act` gives nothing, and otherwise wakes the other end.
    fn poll<T>(&self, waker: &Waker, act: impl FnOnce(&mut Buffer) -> Option<T>) -> Poll<T> {
        let mut buffer = self.0.lock().unwrap();
        let Some(result) = act(&mut buffer) else {
            buffer.waiting = Some(waker.clone());
            return Poll::Pending;
        };
        let other = buffer.waiting.take();
        drop(buffer);
        other.into_iter().for_each(Waker::wake);
        Poll::Ready(result)
    }
}

impl Drop for End {
    fn drop(&mut self) {
        _ = self.poll(Waker::noop(), |buffer| Some(std::mem::replace(&mut buffer.closed, true)));
    }
}

impl AsyncRead for End {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(cx.waker(), |it| (it.closed || !it.bytes.is_empty()).then(|| it.bytes.read(buf)))
    }
}

impl AsyncWrite for End {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(cx.waker(), |it| match buf.len().min(it.room - it.bytes.len()) {
            _ if it.closed => Some(Err(io::ErrorKind::BrokenPipe.into())),
            0 => None,
            len => Some(io::Write::write(&mut it.bytes, &buf[..len])),
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
