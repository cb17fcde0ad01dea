//! The snapshots of a set's member. Until the first is begun they have no directory, and they never
//! have a descriptor or a lock file of their own.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use cairnlog_base::Result;
use cairnlog_base::internal::{LockFile, PINS};

use crate::SnapshotId;
use crate::location::Location;

/// What the set provides.
#[derive(Clone)]
pub struct Nest {
    /// The set's lock file, whose writer is the set's.
    pub lock: Option<Arc<LockFile>>,
    /// Where the set's directory is.
    pub location: Arc<Location>,
    /// Tells this member's pins from others'.
    pub member: u64,
    /// Sees to it that the member's directory is there, durably, and is its own. Blocks.
    pub make: Arc<dyn Fn() -> Result<()> + Send + Sync>,
}

impl Nest {
    /// The byte that stands for a snapshot, in the upper half of the pins.
    pub(crate) fn pin(&self, id: SnapshotId) -> Range<u64> {
        let byte = PINS / 2 + id.pin().start.wrapping_add(self.member) % (PINS / 2);
        byte..byte + 1
    }
}

impl fmt::Debug for Nest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nest").field("member", &self.member).finish_non_exhaustive()
    }
}
