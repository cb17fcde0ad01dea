//! What `cairnlog-raft` needs beyond the public interface. It may change in any release.

pub use cairnlog_base::internal::ErrorExt;
use cairnlog_journal::internal::OptionsExt;

use crate::{Disk, Options, Result};

/// The disk that `options` select.
pub fn disk_of(options: &Options) -> Result<Disk> {
    options.journal.open_disk()
}
