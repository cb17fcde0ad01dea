//! Telling callers, in order, that their batches are durable.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, MutexGuard};
use std::task::{Poll, Waker};

use cairnlog_base::{ErrorKind, Result};

use super::Ticket;
use crate::shared::{Core, Shared};

/// A batch that is ordered, numbered and on its way to the disk. Dropping this does not stop it.
#[derive(Clone)]
pub struct Accepted {
    shared: Arc<Shared>,
    ticket: Ticket,
    indexes: Range<u64>,
}

impl Accepted {
    pub(super) fn new(shared: Arc<Shared>, ticket: Ticket, indexes: Range<u64>) -> Self {
        Self { shared, ticket, indexes }
    }

    /// The indexes from the batch's first record to the log's end after it. Empty if it has none.
    pub fn indexes(&self) -> Range<u64> {
        self.indexes.clone()
    }

    /// Waits until this batch and all before it are durable.
    ///
    /// Fails only with [`ErrorKind::OutcomeUnknown`]. Dropping the future changes nothing.
    pub async fn durable(&self) -> Result<()> {
        let mut registered = None::<Waker>;
        poll_fn(|cx| {
            let mut core = self.shared.core();
            if let Some(outcome) = core.outcome(self.ticket) {
                return Poll::Ready(outcome);
            }
            if !registered.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
                registered = Some(cx.waker().clone());
                insert(&mut core.writer.waiters.wakers, self.ticket, cx.waker().clone());
            }
            Poll::Pending
        })
        .await
    }

    /// The blocking twin of [`durable`](Self::durable).
    pub fn durable_blocking(&self) -> Result<()> {
        self.shared.disk.block_on(self.durable())
    }

    /// Whether it is durable already. Needs no I/O.
    pub fn is_durable(&self) -> bool {
        matches!(self.shared.core().outcome(self.ticket), Some(Ok(())))
    }

    /// Calls `callback` with the outcome that [`durable`](Self::durable) would give.
    ///
    /// Callbacks run one at a time in the order of their batches, on the I/O thread or within a
    /// call on the journal, this one included. They must not block.
    pub fn on_durable(self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        let mut core = self.shared.core();
        insert(&mut core.writer.waiters.callbacks, self.ticket, Box::new(callback));
        self.shared.notify_waiters(core);
    }
}

impl fmt::Debug for Accepted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accepted").field("indexes", &self.indexes).finish_non_exhaustive()
    }
}

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Default)]
pub(super) struct Waiters {
    wakers: VecDeque<(Ticket, Waker)>,
    callbacks: VecDeque<(Ticket, Callback)>,
    /// Some thread is running callbacks, and will run those that become due.
    calling: bool,
}

impl fmt::Debug for Waiters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiters").finish_non_exhaustive()
    }
}

impl Waiters {
    /// How many tasks and threads wait for batches up to `durable`.
    pub(super) fn due(&self, durable: Ticket) -> usize {
        self.wakers.partition_point(|&(ticket, _)| ticket <= durable)
    }
}

/// Wakes a caller. If its executor panics, the other callers are still owed their news.
pub(super) fn wake(waker: Waker) {
    drop(catch_unwind(AssertUnwindSafe(|| waker.wake())));
}

fn insert<T>(line: &mut VecDeque<(Ticket, T)>, ticket: Ticket, waiter: T) {
    line.insert(line.partition_point(|&(other, _)| other <= ticket), (ticket, waiter));
}

impl Core {
    /// Nothing, while the batch is on its way.
    fn outcome(&self, ticket: Ticket) -> Option<Result<()>> {
        if ticket <= self.writer.pipeline.durable_ticket {
            return Some(Ok(()));
        }
        let what = "whether the batch was stored is unknown until the journal is reopened";
        self.failure.as_ref().map(|cause| Err(cause.wrap(ErrorKind::OutcomeUnknown, what)))
    }
}

impl Shared {
    /// Wakes and calls those whose outcome is known, and the submits that may get further, outside
    /// the lock.
    pub(super) fn notify_waiters<'a>(&'a self, mut core: MutexGuard<'a, Core>) {
        let (failed, durable) = (core.failure.is_some(), core.writer.pipeline.durable_ticket);
        let waiters = &mut core.writer.waiters;
        let due = if failed { waiters.wakers.len() } else { waiters.due(durable) };
        let wakers: Vec<_> = waiters.wakers.drain(..due).collect();
        let calls = !waiters.callbacks.is_empty() && !std::mem::replace(&mut waiters.calling, true);
        let (line, has_stopped) = (&core.writer.line, failed || !core.is_open());
        let (first, all) = match has_stopped {
            true => (None, line.all_wakers().collect()),
            false => (line.first_waker(), Vec::new()),
        };
        drop(core);
        wakers.into_iter().map(|(_, waker)| waker).chain(first).chain(all).for_each(wake);
        while calls && let Some((callback, outcome)) = self.next_callback() {
            // The panic hook has reported it, and the other callbacks are still owed.
            drop(catch_unwind(AssertUnwindSafe(|| callback(outcome))));
        }
        if calls && !self.core().is_open() {
            self.progressed.notify(usize::MAX);
        }
    }

    /// Waits for the callbacks that are running or due, once the journal is closed.
    pub(crate) async fn called_back(&self) {
        self.wait_for(|core| (!core.writer.waiters.calling).then_some(())).await;
    }

    fn next_callback(&self) -> Option<(Callback, Result<()>)> {
        let mut core = self.core();
        let front = core.writer.waiters.callbacks.front();
        let outcome = front.and_then(|&(ticket, _)| core.outcome(ticket));
        let waiters = &mut core.writer.waiters;
        waiters.calling = outcome.is_some();
        outcome.and_then(|outcome| Some((waiters.callbacks.pop_front()?.1, outcome)))
    }
}
