//! The stream that waits for new records.

use std::fmt;
use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use cairnlog_base::Result;
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use futures_core::Stream;

use super::Journal;
use crate::read::{Cursor, Next, Record, refreshing};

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
    pub(super) fn new(journal: &Journal, from: u64) -> Self {
        let cursor = Cursor::following(journal.view(), journal.visibility, from);
        Self { journal: journal.clone(), state: State::Ready(cursor), loaded_at: Duration::ZERO }
    }

    /// Waits for the next record. Gives nothing once it has given an error.
    pub async fn recv(&mut self) -> Option<Result<Record>> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// The blocking twin of [`recv`](Self::recv).
    pub fn recv_blocking(&mut self) -> Option<Result<Record>> {
        self.journal.view().disk().clone().block_on(self.recv())
    }

    /// Waits for the next record, and gives it with those after it that need no waiting: at least
    /// one, and otherwise at most `limit`. An error comes only after the records before it. Dropping
    /// the future loses no record.
    pub async fn recv_many(&mut self, limit: usize) -> Option<Result<Vec<Record>>> {
        let first = self.recv().await?;
        Some(first.map(|first| {
            let mut records = vec![first];
            // An error stays, so the next call meets it again.
            while records.len() < limit
                && let State::Ready(cursor) = &mut self.state
                && let Ok(Next::Record(record)) = cursor.try_next()
            {
                records.push(record);
            }
            records
        }))
    }

    /// The blocking twin of [`recv_many`](Self::recv_many).
    pub fn recv_many_blocking(&mut self, limit: usize) -> Option<Result<Vec<Record>>> {
        self.journal.view().disk().clone().block_on(self.recv_many(limit))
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
                self.loaded_at = self.journal.view().disk().now();
                return self.deliver(cursor, record);
            }
            let State::Ready(mut cursor) = std::mem::replace(&mut self.state, State::Ended) else {
                return Poll::Ready(None);
            };
            let now = self.journal.view().disk().now();
            if now > self.loaded_at + WINDOW_LIFE {
                cursor.drop_window();
                self.loaded_at = now;
            }
            match cursor.try_next() {
                Ok(Next::Record(record)) => return self.deliver(cursor, Ok(record)),
                Err(error) => return self.deliver(cursor, Err(error)),
                Ok(Next::End | Next::Stored(_)) => {
                    self.state = State::Waiting(Box::pin(wait(self.journal.clone(), cursor)));
                }
            }
        }
    }
}

/// Gives the next record, which takes I/O or has yet to come.
async fn wait(journal: Journal, mut cursor: Cursor) -> (Cursor, Result<Record>) {
    let (view, mut pause) = (journal.view(), Duration::ZERO);
    loop {
        // Nothing tells a read-only journal of new records.
        let found = |next: &_| view.options.read_only || !matches!(next, Ok(Next::End));
        let next = view.changes().until(|| Some(cursor.try_next()).filter(found)).await;
        let record = match next {
            Ok(Next::Record(record)) => Ok(Some(record)),
            Ok(Next::Stored(_)) => {
                let on = Arc::clone(view);
                let load = move || (refreshing(&on, || cursor.next()), cursor);
                let record;
                (record, cursor) = view.disk().run(Lane::Read, load).await;
                record
            }
            Ok(Next::End) => {
                if !pause.is_zero() {
                    view.disk().delay(pause).await;
                }
                pause = (2 * pause).clamp(POLL.start, POLL.end);
                journal.refresh().await.map(|()| None)
            }
            Err(error) => Err(error),
        };
        if let Some(record) = record.transpose() {
            return (cursor, record);
        }
    }
}

impl fmt::Debug for Follow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follow").finish_non_exhaustive()
    }
}
