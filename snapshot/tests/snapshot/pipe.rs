//! An async pipe in memory. Unlike the usual ones it never yields at random, so a seed replays.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use futures_lite::{AsyncRead, AsyncWrite};

struct Buffer {
    bytes: VecDeque<u8>,
    room: usize,
    /// How many more bytes get through. None do once an end is dropped.
    left: usize,
    waiting: Option<Waker>,
}

pub(crate) struct End(Arc<Mutex<Buffer>>);

/// One end to read from, and one to write to. It holds `room` bytes, and breaks after `left`.
pub(crate) fn pipe(room: usize, left: usize) -> (End, End) {
    let buffer = Arc::new(Mutex::new(Buffer { bytes: VecDeque::new(), room, left, waiting: None }));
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
        _ = self.poll(Waker::noop(), |buffer| Some(std::mem::take(&mut buffer.left)));
    }
}

impl AsyncRead for End {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(cx.waker(), |it| {
            (it.left == 0 || !it.bytes.is_empty()).then(|| it.bytes.read(buf))
        })
    }
}

impl AsyncWrite for End {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(cx.waker(), |it| match buf.len().min(it.room - it.bytes.len()).min(it.left) {
            _ if it.left == 0 => Some(Err(io::ErrorKind::BrokenPipe.into())),
            0 => None,
            len => {
                it.left -= len;
                Some(io::Write::write(&mut it.bytes, &buf[..len]))
            }
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
