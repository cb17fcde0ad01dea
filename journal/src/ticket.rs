//! How a log and its committer name a batch to each other.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// Counts the accepted batches. The first is 1, and they become durable in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) u64);

/// A ticket that one thread raises and others read.
#[derive(Debug, Default)]
pub(crate) struct SharedTicket(AtomicU64);

impl SharedTicket {
    pub(crate) fn get(&self) -> Ticket {
        Ticket(self.0.load(SeqCst))
    }

    pub(crate) fn set(&self, ticket: Ticket) {
        self.0.store(ticket.0, SeqCst);
    }
}
