//! How a log and its committer name a batch to each other.

/// Counts the accepted batches. The first is 1, and they become durable in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) u64);
