//! Which way started work reaches the kernel.

use super::pool;
use super::uring::Ring;
use crate::Write;

/// Past this, a write takes so long that hand-overs between threads no longer count.
const SMALL: usize = 128 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) enum Route {
    /// Plain calls on the pool's threads.
    Plain,
    Ring(&'static Ring),
    /// The ring, but for small commits while the pool has a thread for them. Their write and sync
    /// cannot overlap, and through the ring each passes a kernel worker and wakes the ring's
    /// thread, which makes the commit take 1.4 times as long.
    Mixed(&'static Ring),
}

impl Route {
    /// The ring, if it is to run a job that may start a small commit.
    pub(super) fn ring_for_job(self) -> Option<&'static Ring> {
        match self {
            Self::Plain => None,
            Self::Ring(ring) => Some(ring),
            Self::Mixed(ring) => (!pool::has_io_thread()).then_some(ring),
        }
    }

    /// The ring, if it is to carry this write, or without one a sync.
    pub(super) fn ring_for(self, write: Option<&Write>) -> Option<&'static Ring> {
        match self {
            Self::Mixed(ring) if !write.is_some_and(is_small_commit) => Some(ring),
            _ => self.ring_for_job(),
        }
    }
}

pub(super) fn is_small_commit(write: &Write) -> bool {
    write.sync && write.buf.len() <= SMALL
}
