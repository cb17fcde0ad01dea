//! Where the directory is now, for the paths that the application is given.
//!
//! The library itself works through the directory's descriptor, and needs no path to it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cairnlog_base::internal::{IoContext, lock};
use cairnlog_disk::{Disk, Watcher};

use crate::Result;

/// The whereabouts of a store's directory, or of a set's for all its members.
#[derive(Debug)]
pub struct Location {
    disk: Disk,
    /// The path that the directory was entered by.
    root: PathBuf,
    /// The absolute path at which it was last found.
    found: Mutex<PathBuf>,
}

impl Location {
    /// That of `root`, which `disk` has entered.
    pub fn new(disk: &Disk, root: &Path) -> Arc<Self> {
        Arc::new(Self { disk: disk.clone(), root: root.to_owned(), found: Mutex::default() })
    }

    /// Has it follow the directory within a second of any move.
    pub fn follow(self: Arc<Self>) -> Arc<Self> {
        self.disk.watch(Arc::<Self>::downgrade(&self));
        self
    }

    /// Finds the directory, or fails if no path leads to it any more. Blocks.
    pub(crate) fn refresh(&self) -> Result<()> {
        let found = self.disk.locate(&self.root).at("find", &self.root)?;
        *lock(&self.found) = found;
        Ok(())
    }

    /// The absolute path at which `path`, which is the directory or lies within it, was last found.
    pub(crate) fn of(&self, path: &Path) -> PathBuf {
        let mut found = lock(&self.found).clone();
        found.extend(path.strip_prefix(&self.root).unwrap_or(path));
        found
    }
}

impl Watcher for Location {
    fn look(self: Arc<Self>) {
        // Whoever needs the path hears of a failure.
        _ = self.refresh();
    }
}
