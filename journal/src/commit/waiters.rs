//! Who waits to hear that a batch is durable, in the order of their batches. No I/O.

use std::collections::VecDeque;
use std::fmt;
use std::task::Waker;

use cairnlog_base::Result;

use crate::ticket::Ticket;

pub(super) type Callback = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Default)]
pub(super) struct Waiters {
    wakers: VecDeque<(Ticket, Waker)>,
    callbacks: VecDeque<(Ticket, Callback)>,
    /// Some thread is running callbacks, and will run those that become due.
    calling: bool,
}

impl Waiters {
    pub(super) fn add_waker(&mut self, ticket: Ticket, waker: Waker) {
        insert(&mut self.wakers, ticket, waker);
    }

    pub(super) fn add_callback(&mut self, ticket: Ticket, callback: Callback) {
        insert(&mut self.callbacks, ticket, callback);
    }

    /// How many tasks and threads wait for batches up to `through`.
    pub(super) fn count(&self, through: Ticket) -> usize {
        self.wakers.partition_point(|&(ticket, _)| ticket <= through)
    }

    pub(super) fn take_wakers(&mut self, through: Ticket) -> impl Iterator<Item = Waker> {
        self.wakers.drain(..self.count(through)).map(|(_, waker)| waker)
    }

    /// Whether the caller must now run callbacks, until [`next_callback`](Self::next_callback) has
    /// no more.
    pub(super) fn begin_calling(&mut self) -> bool {
        !self.callbacks.is_empty() && !std::mem::replace(&mut self.calling, true)
    }

    pub(super) fn next_callback(&mut self, through: Ticket) -> Option<(Ticket, Callback)> {
        let next = self.callbacks.pop_front_if(|(ticket, _)| *ticket <= through);
        self.calling = next.is_some();
        next
    }

    pub(super) fn is_calling(&self) -> bool {
        self.calling
    }
}

fn insert<T>(line: &mut VecDeque<(Ticket, T)>, ticket: Ticket, waiter: T) {
    line.insert(line.partition_point(|&(other, _)| other <= ticket), (ticket, waiter));
}

impl fmt::Debug for Waiters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiters").finish_non_exhaustive()
    }
}
