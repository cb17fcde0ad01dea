//! A journal's directory, in which files are known by their [`Name`].

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::Result;
use cairnlog_base::internal::IoContext;
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, File, Open};

use super::lock_for_writing;
use crate::format::name::Name;

/// All its calls on files block.
#[derive(Clone, Debug)]
pub(crate) struct Directory {
    /// It has entered `path`, or a directory above it.
    pub(crate) disk: Disk,
    /// As it was given.
    pub(crate) path: PathBuf,
}

impl Directory {
    /// The same directory, with a descriptor of its own. No step through that can reach another
    /// that has taken its name, and its sync needs no further descriptor.
    pub(crate) fn entered(&self) -> Result<Self> {
        Self::enter(&self.disk, &self.path)
    }

    pub(crate) fn enter(disk: &Disk, path: &Path) -> Result<Self> {
        Ok(Self { disk: disk.enter(path).at("open", path)?, path: path.to_owned() })
    }

    pub(crate) fn path_of(&self, name: Name) -> PathBuf {
        name.within(&self.path)
    }

    /// Opens a file, and takes the writer's lock on it.
    pub(crate) fn open_for_writing(&self, path: &Path, how: Open) -> Result<Arc<dyn File>> {
        let file = self.disk.open(path, how).at("open", path)?;
        lock_for_writing(&self.disk, &*file, path).map(|()| file)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.disk.sync_dir(&self.path).at("sync", &self.path)
    }

    /// Removes a file that holds nothing. What stays behind goes at the next open.
    pub(crate) fn discard(&self, name: Name) {
        let path = self.path_of(name);
        match self.disk.remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!(%error, "cannot remove {}", path.display());
            }
            _ => {}
        }
    }
}
