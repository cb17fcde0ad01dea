//! The stream that waits for new records.

use std::fmt;
use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use cairnlog_base::Result;
use futures_core::Stream;

use super::cursor::Step;
use super::{Cursor, Record};
use crate::Journal;

/// How soon and how seldom a read-only journal looks for new records.
const POLL: std::ops::Range<Duration> = Duration::from_millis(2)..Duration::from_millis(100);
/// Mapped pages that were loaded this long ago may have been evicted, and are loaded again.
const WINDOW_LIFE: Duration = Duration::from_secs(1);

/// An endless stream of records, which never blocks its executor on the disk.
///
/// It ends only after an error: when a record that it has yielded is truncated, one that it has
/// not is compacted, the log is reset, or the journal fails or is closed. Dropping a pending
/// `recv` loses no record.
pub struct Follow {
    journal: Journal,
    state: State,
    loaded_at: Duration,
}

type Waiting = Pin<Box<dyn Future<Output = (Cursor, Result<Record>)> + Send + Sync>>;

enum State {
    Ready(Cursor),
    Waiting(Waiting),
    Ended,
}

impl Follow {
    pub(crate) fn new(journal: &Journal, from: u64) -> Self {
        let cursor = Cursor::following(&journal.shared, journal.visibility, from);
        Self { journal: journal.clone(), state: State::Ready(cursor), loaded_at: Duration::ZERO }
    }

    /// Waits for the next record. Gives nothing once it has given an error.
    pub async fn recv(&mut self) -> Option<Result<Record>> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// The blocking twin of [`recv`](Self::recv).
    pub fn recv_blocking(&mut self) -> Option<Result<Record>> {
        self.journal.shared.disk.clone().block_on(self.recv())
    }

    fn deliver(&mut self, cursor: Cursor, record: Result<Record>) -> Poll<Option<Result<Record>>> {
        self.state = if record.is_ok() { State::Ready(cursor) } else { State::Ended };
        Poll::Ready(Some(record))
    }
}

impl Stream for Follow {
    type Item = Result<Record>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let State::Waiting(waiting) = &mut self.state {
                let (cursor, record) = ready!(waiting.as_mut().poll(cx));
                self.loaded_at = self.journal.shared.disk.now();
                return self.deliver(cursor, record);
            }
            let State::Ready(mut cursor) = std::mem::replace(&mut self.state, State::Ended) else {
                return Poll::Ready(None);
            };
            let now = self.journal.shared.disk.now();
            if now > self.loaded_at + WINDOW_LIFE {
                cursor.drop_window();
                self.loaded_at = now;
            }
            match cursor.step() {
                Ok(Step::Record(record)) => return self.deliver(cursor, Ok(record)),
                Err(error) => return self.deliver(cursor, Err(error)),
                Ok(Step::End | Step::Load(_)) => {
                    self.state = State::Waiting(Box::pin(wait(self.journal.clone(), cursor)));
                }
            }
        }
    }
}

async fn wait(journal: Journal, mut cursor: Cursor) -> (Cursor, Result<Record>) {
    let shared = &journal.shared;
    let mut pause = None;
    loop {
        let visible = shared.visible.listen();
        match cursor.step() {
            Ok(Step::Record(record)) => return (cursor, Ok(record)),
            Ok(Step::Load(location)) => return cursor.load_elsewhere(location).await,
            Err(error) => return (cursor, Err(error)),
            Ok(Step::End) if shared.options.read_only => {
                if let Some(pause) = pause {
                    shared.disk.delay(pause).await;
                }
                pause = Some(pause.map_or(POLL.start, |pause| POLL.end.min(pause * 2)));
                if let Err(error) = journal.refresh().await {
                    return (cursor, Err(error));
                }
            }
            Ok(Step::End) => visible.await,
        }
    }
}

impl fmt::Debug for Follow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follow").finish_non_exhaustive()
    }
}
