//! A source at the other end of a stream.

use std::time::Duration;

use cairnlog_journal::internal::{Answer, Answering, PAGE, Question, Source};
use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::future;

use super::wire::{Message, SMALL};
use crate::limits::journal::MAX_BATCH_BYTES;
use crate::{Disk, Error, ErrorKind, Result};

pub(super) struct Peer<R, W> {
    pub(super) reader: R,
    pub(super) writer: W,
    pub(super) disk: Disk,
    pub(super) timeout: Duration,
}

impl<R: AsyncRead + Unpin + Send, W: AsyncWrite + Unpin + Send> Peer<R, W> {
    async fn exchange(&mut self, question: Question) -> Result<Answer> {
        // The smallest record takes nearly four times on the stream what it takes in a page.
        let most = (4 * PAGE as u64).max(question.most_bytes.min(MAX_BATCH_BYTES as u64)) + SMALL;
        let written = Message::Question(question).write(&mut self.writer).await;
        // A peer that has hung up may have said why.
        match (Message::read(&mut self.reader, most).await, written) {
            (Ok(Some(Message::Refusal(why))), _) => Err(Error::new(
                ErrorKind::Refused,
                format!("the peer cannot answer: {}", why.escape_debug()),
            )),
            (Ok(None), _) => Err(Error::new(ErrorKind::BadStream, "the peer has ended the stream")),
            (Err(error), _) | (_, Err(error)) => Err(error),
            (Ok(Some(Message::Answer(answer))), _) => Ok(answer),
            (Ok(Some(Message::Question(_))), _) => {
                Err(Error::new(ErrorKind::BadStream, "the peer asks, where it should answer"))
            }
        }
    }
}

impl<R: AsyncRead + Unpin + Send, W: AsyncWrite + Unpin + Send> Source for Peer<R, W> {
    fn ask(&mut self, question: Question) -> Answering<'_> {
        let (timeout, delay) = (self.timeout, self.disk.delay(self.timeout));
        let late = async move {
            delay.await;
            Err(Error::new(ErrorKind::Io, format!("the peer has not answered within {timeout:?}")))
        };
        Box::pin(future::or(self.exchange(question), late))
    }
}
