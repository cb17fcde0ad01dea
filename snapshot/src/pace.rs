//! Keeping work on snapshots from crowding out a journal's commits.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_disk::File;

use crate::shared::Shared;

/// A commit's sync waits for all that the device was given before it. This much costs it about as
/// long as the commit itself.
const STEP: u64 = 128 << 10;

type Charge = dyn Fn(Duration, u64) -> Option<Duration> + Send + Sync;

/// Given the time and the bytes just worked through, says how long to pause. Gives nothing while
/// there is no commit to give way to.
#[derive(Clone)]
pub(crate) struct Pace(pub(crate) Arc<Charge>);

impl fmt::Debug for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pace").finish_non_exhaustive()
    }
}

impl Shared {
    /// How long to pause after `bytes`, if work is being paced now.
    pub(crate) fn charge(&self, bytes: u64) -> Option<Duration> {
        self.options.pace.as_ref()?.0(self.disk.now(), bytes)
    }

    /// Sets `range` of `file` on its way to the device: at once, or beside commits in small steps
    /// with pauses. Blocks.
    pub(crate) fn write_back(&self, file: &dyn File, mut range: Range<u64>) {
        while !range.is_empty() {
            let step = (range.end - range.start).min(STEP);
            let Some(pause) = self.charge(step) else { return file.start_writeback(range) };
            file.start_writeback(range.start..range.start + step);
            self.disk.sleep(pause);
            range.start += step;
        }
    }
}
