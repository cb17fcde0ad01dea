//! Noticing that the files being written have been removed or replaced.
//!
//! Writes to a removed file go on succeeding, and no open would ever find them.

use cairnlog_base::Result;
use cairnlog_base::internal::check_presence;
use cairnlog_disk::FileId;

use crate::format::Seq;
use crate::format::name::Name;
use crate::segment::Directory;

/// The files that the writer has open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct OpenFiles {
    pub(super) lock: FileId,
    /// Absent while another segment is taking its place.
    pub(super) active: Option<(Seq, FileId)>,
}

impl OpenFiles {
    /// Fails if one of them is gone or is another. Blocks.
    pub(super) fn check(self, dir: &Directory) -> Result<()> {
        let active = self.active.map(|(seq, id)| (Name::Segment(seq), Some(id)));
        // The watermark is not kept open, so its number may change.
        let others = [(Name::Lock, Some(self.lock)), (Name::Watermark, None)];
        let mut files = active.into_iter().chain(others);
        files.try_for_each(|(name, id)| check_presence(&dir.disk, &dir.path_of(name), id))
    }
}
