//! Noticing that the files being written have been removed or replaced.
//!
//! Writes to a removed file go on succeeding, and no open would ever find them.

use std::sync::Arc;

use cairnlog_base::{Result, presence};
use cairnlog_disk::{FileId, Watcher};

use crate::format::Seq;
use crate::format::name::Name;
use crate::shared::Shared;

/// The files that the writer has open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Presence {
    pub(crate) lock: FileId,
    /// Absent while another segment is taking its place.
    pub(crate) active: Option<(Seq, FileId)>,
}

impl Shared {
    /// Fails if one of the writer's files is gone or is another. Blocks.
    pub(super) fn check_presence(&self, presence: Presence) -> Result<()> {
        let active = presence.active.map(|(seq, id)| (Name::Segment(seq), Some(id)));
        // The watermark is not kept open, so its number may change.
        let others = [(Name::Lock, Some(presence.lock)), (Name::Watermark, None)];
        let mut files = active.into_iter().chain(others);
        files.try_for_each(|(name, id)| presence::check(&self.disk, &name.within(&self.dir), id))
    }
}

impl Watcher for Shared {
    fn look(self: Arc<Self>) {
        let core = self.core();
        let (presence, is_due) = (core.writer.presence, core.is_open() && core.failure.is_none());
        drop(core);
        self.guarded(|| {
            if is_due && let Err(error) = self.check_presence(presence) {
                let mut core = self.core();
                // Otherwise the journal may have changed them itself. A roll and a close look too.
                if core.is_open() && core.writer.presence == presence {
                    self.fail(&mut core, error);
                    self.settle(core);
                }
            }
        });
    }
}
