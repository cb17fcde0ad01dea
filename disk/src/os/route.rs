//! Which way started work reaches the kernel.

use super::device::Device;
use crate::Write;

/// Past this, a write takes so long that hand-overs between threads no longer count.
const SMALL: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// Plain calls on the pool's threads.
    Plain,
    Ring,
    /// The ring, but for small commits while the pool has a thread for them. Their write and sync
    /// cannot overlap, and through the ring each passes a kernel worker and wakes the ring's
    /// thread, which makes the commit take 1.4 times as long.
    Mixed,
}

impl Route {
    /// Whether the ring's thread is to run a job that may start a small commit.
    pub(super) fn rings_job(self, device: &Device) -> bool {
        match self {
            Self::Plain => false,
            Self::Ring => true,
            Self::Mixed => !device.io.has_thread(),
        }
    }

    /// Whether the ring is to carry this write, or without one a sync.
    pub(super) fn rings(self, device: &Device, write: Option<&Write>) -> bool {
        (self == Self::Mixed && !write.is_some_and(is_small_commit)) || self.rings_job(device)
    }
}

pub(super) fn is_small_commit(write: &Write) -> bool {
    write.sync && write.buf.len() <= SMALL
}
