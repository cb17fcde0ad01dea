//! What a store counts for its stats. None of it decides anything.

use std::time::Duration;

use crate::{ScrubStats, SnapshotId};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Figures {
    pub(crate) scrub: ScrubStats,
    pub(crate) latest: Option<Timing>,
    pub(crate) failed_snapshots: u64,
}

/// When a snapshot was persisted, and how long it took.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) id: SnapshotId,
    /// It was `age` old at the disk's time `at`.
    pub(crate) at: Duration,
    pub(crate) age: Duration,
    pub(crate) took: Option<Duration>,
}
