//! A caller's handle on a batch that is on its way.

use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use cairnlog_base::Result;

use super::Committer;
use crate::ticket::Ticket;

/// A batch that is ordered, numbered and on its way to the disk. Dropping this does not stop it.
#[derive(Clone)]
pub struct Accepted {
    committer: Arc<Committer>,
    ticket: Ticket,
    indexes: Range<u64>,
}

impl Accepted {
    pub(super) fn new(committer: Arc<Committer>, ticket: Ticket, indexes: Range<u64>) -> Self {
        Self { committer, ticket, indexes }
    }

    /// The same commit, for one member's share of it.
    pub(crate) fn with_indexes(&self, indexes: Range<u64>) -> Self {
        Self { indexes, ..self.clone() }
    }

    /// The indexes from the batch's first record to the log's end after it. Empty if it has none.
    pub fn indexes(&self) -> Range<u64> {
        self.indexes.clone()
    }

    /// Waits until this batch and all before it are durable.
    ///
    /// Fails only with [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown). Dropping the future changes nothing.
    pub async fn durable(&self) -> Result<()> {
        let mut registered = None::<Waker>;
        poll_fn(|cx| {
            let mut state = self.committer.lock();
            if let Some(outcome) = state.outcome(self.ticket) {
                return Poll::Ready(outcome);
            }
            if !registered.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
                registered = Some(cx.waker().clone());
                state.waiters().add_waker(self.ticket, cx.waker().clone());
            }
            Poll::Pending
        })
        .await
    }

    /// The blocking twin of [`durable`](Self::durable).
    pub fn durable_blocking(&self) -> Result<()> {
        self.committer.disk().block_on(self.durable())
    }

    /// Whether it is durable already. Needs no I/O.
    pub fn is_durable(&self) -> bool {
        matches!(self.committer.lock().outcome(self.ticket), Some(Ok(())))
    }

    /// Calls `callback` with the outcome that [`durable`](Self::durable) would give.
    ///
    /// Callbacks run one at a time in the order of their batches, on the I/O thread or within a
    /// call on the journal, this one included. They must not block.
    pub fn on_durable(self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        let mut state = self.committer.lock();
        state.waiters().add_callback(self.ticket, Box::new(callback));
        self.committer.notify_waiters(state);
    }
}

impl fmt::Debug for Accepted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accepted").field("indexes", &self.indexes).finish_non_exhaustive()
    }
}
