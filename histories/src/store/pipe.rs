//! A connection in memory that breaks after some bytes, and never yields at random.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use futures_lite::{AsyncRead, AsyncWrite};

use crate::dice::Dice;
use crate::machine::lock;

struct Buffer {
    bytes: VecDeque<u8>,
    room: usize,
    /// How many more bytes get through. None do once an end is dropped.
    left: usize,
    waiting: Option<Waker>,
}

pub(super) struct End(Arc<Mutex<Buffer>>);

/// The reading and the writing end for each of two peers.
pub(super) fn connection(dice: &mut Dice) -> [(End, End); 2] {
    let [there, back] = [14, 9].map(|bits| {
        let left = if dice.one_in(4) { dice.magnitude(bits) as usize } else { usize::MAX };
        let room = dice.pick(&[1 << 20, 4096]);
        Arc::new(Mutex::new(Buffer { bytes: VecDeque::new(), room, left, waiting: None }))
    });
    [(End(back.clone()), End(there.clone())), (End(there), End(back))]
}

impl End {
    /// Waits if `act` gives nothing, and otherwise wakes the other end.
    fn poll<T>(&self, waker: &Waker, act: impl FnOnce(&mut Buffer) -> Option<T>) -> Poll<T> {
        let mut buffer = lock(&self.0);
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
                Some(it.bytes.write(&buf[..len]))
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
