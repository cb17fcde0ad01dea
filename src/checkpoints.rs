//! Keeps, for each open checkpoint, the snapshot that a backup at it needs.

use crate::Snapshot;
use crate::inner::Inner;

impl Inner {
    /// Reserves the newest snapshot before each checkpoint, and lets go of the others.
    ///
    /// Doing so whenever the turn is taken is early enough: a snapshot is published only in a
    /// turn that begins after its last-written record, and so its checkpoints, were accepted.
    pub(crate) fn reserve_for_checkpoints(&self) {
        let (holds, standing) = (self.journal.holds(), self.standing());
        let serving = |index| standing.usable().rfind(|s| s.last_written_index < index);
        let needed = holds.iter().filter_map(|hold| serving(hold.checkpoint?));
        let reserved: Vec<Snapshot> =
            needed.filter_map(|snapshot| self.snapshots.get(snapshot.id).ok()).collect();
        // Dropped outside the lock, since that may start retention.
        let _before = std::mem::replace(&mut self.state().checkpointed, reserved);
    }
}
