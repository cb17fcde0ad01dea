//! Where the directory is now, for the paths that the application is given.
//!
//! The library itself works through the directory's descriptor, and needs no path to it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::{IoContext, presence};
use cairnlog_disk::Watcher;

use crate::Result;
use crate::open::LOCK;
use crate::shared::{Shared, State};

impl Shared {
    /// Finds the directory, or fails if no path leads to it any more. Blocks.
    pub(crate) fn locate(&self) -> Result<()> {
        let location = self.disk.locate(&self.root).at("find", &self.root)?;
        self.state().location = location;
        Ok(())
    }

    /// The absolute path at which `path`, which lies within the directory, was last found.
    pub(crate) fn shown(&self, state: &State, path: &Path) -> PathBuf {
        state.location.join(path.strip_prefix(&self.root).unwrap_or(path))
    }
}

impl Watcher for Shared {
    fn look(self: Arc<Self>) {
        if self.check_open().is_err() {
            return;
        }
        // Whoever needs the path hears of a failure.
        _ = self.locate();
        // Without its lock file, the directory could get a second writer.
        if self.check_writable().is_ok()
            && let Some(Ok(id)) = self.lock.as_ref().map(|lock| lock.id())
            && let Err(error) = presence::check(&self.disk, &self.root.join(LOCK), Some(id))
            && self.check_open().is_ok()
        {
            self.fail(&error);
        }
    }
}
