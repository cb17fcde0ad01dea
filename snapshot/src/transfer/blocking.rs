//! Lets the `_blocking` calls run the async code over `std` streams, on the caller's thread.

use std::io::{self, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use cairnlog_disk::{Delay, Disk};
use futures_io::{AsyncRead, AsyncWrite};

/// Keeps a stream that never blocks from being polled in a tight loop.
const PAUSE: Duration = Duration::from_millis(2);

pub(crate) struct Blocking<T> {
    stream: Box<T>,
    /// Present if a timeout of the stream's only means "not yet".
    patient: Option<Disk>,
    pause: Option<Delay>,
}

impl<T> Blocking<T> {
    pub(crate) fn new(stream: T) -> Self {
        Self { stream: Box::new(stream), patient: None, pause: None }
    }

    /// At each timeout of the stream's, the caller gets to look at what else it waits for.
    pub(crate) fn patient(disk: &Disk, stream: T) -> Self {
        Self { patient: Some(disk.clone()), ..Self::new(stream) }
    }

    fn poll<U>(
        &mut self,
        cx: &mut Context<'_>,
        operation: impl FnOnce(&mut T) -> io::Result<U>,
    ) -> Poll<io::Result<U>> {
        use io::ErrorKind::WouldBlock;
        if let Some(pause) = &mut self.pause {
            ready!(Pin::new(pause).poll(cx));
            self.pause = None;
        }
        match (operation(&mut self.stream), &self.patient) {
            (Err(error), Some(disk)) if error.kind() == WouldBlock => {
                self.pause = Some(disk.delay(PAUSE));
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            (result, _) => Poll::Ready(result),
        }
    }
}

impl<T: Read> AsyncRead for Blocking<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll(cx, |stream| stream.read(buf))
    }
}

impl<T: Write> AsyncWrite for Blocking<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll(cx, |stream| stream.write(buf))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll(cx, Write::flush)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
