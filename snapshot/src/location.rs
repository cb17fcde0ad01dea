//! Where the directory is now, for the paths that the application is given.
//!
//! The library itself works through the directory's descriptor, and needs no path to it.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cairnlog_base::internal::{IoContext, lock};
use cairnlog_disk::Disk;

use crate::Result;

#[derive(Debug)]
pub(crate) struct Location {
    /// The path that the directory was entered by.
    root: PathBuf,
    /// How many names up from it the directory is whose descriptor is open.
    depth: usize,
    /// The absolute path at which it was last found.
    found: Mutex<PathBuf>,
}

impl Location {
    /// That of a set's member lies two names within the set's, and may not be there.
    pub(crate) fn new(root: PathBuf, is_member: bool) -> Self {
        Self { root, depth: if is_member { 2 } else { 0 }, found: Mutex::default() }
    }

    /// Finds the directory, or fails if no path leads to it any more. Blocks.
    pub(crate) fn refresh(&self, disk: &Disk) -> Result<()> {
        let open = self.root.ancestors().nth(self.depth).unwrap_or(&self.root);
        let mut found = disk.locate(open).at("find", open)?;
        found.extend(self.root.strip_prefix(open).into_iter().flatten());
        *lock(&self.found) = found;
        Ok(())
    }

    pub(crate) fn get(&self) -> PathBuf {
        lock(&self.found).clone()
    }

    /// The absolute path at which `path`, which lies within the directory, was last found.
    pub(crate) fn of(&self, path: &Path) -> PathBuf {
        self.get().join(path.strip_prefix(&self.root).unwrap_or(path))
    }
}
