//! The handle on a driver, and the directory routines that every driver shares.

use std::io;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use crate::{Driver, FileKind, os};

/// Which driver to use on the real file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Io {
    /// io_uring where the kernel allows it, and otherwise plain system calls, with a warning.
    #[default]
    Auto,
    /// io_uring, or an error.
    Uring,
    /// Plain system calls.
    Blocking,
}

/// A handle on a [`Driver`], cheap to clone. All real disks of a process share their threads.
#[derive(Clone, Debug)]
pub struct Disk(Arc<dyn Driver>);

impl Disk {
    /// The real file system. Fails only if [`Io::Uring`] is asked for and cannot be had.
    pub fn new(io: Io) -> io::Result<Self> {
        let driver = match io {
            Io::Blocking => os::Os::blocking(),
            Io::Uring => os::Os::uring()?,
            Io::Auto => os::Os::uring().unwrap_or_else(|error| {
                tracing::warn!(%error, "using plain system calls");
                os::Os::blocking()
            }),
        };
        Ok(Self::from_driver(Arc::new(driver)))
    }

    /// A disk on any driver.
    pub fn from_driver(driver: Arc<dyn Driver>) -> Self {
        Self(driver)
    }

    /// Creates `path` and its missing parents, and makes each name on the way durable.
    ///
    /// Names that exist are synced too, since their creator may have been killed before its sync.
    pub fn create_dir_durably(&self, path: &Path) -> io::Result<()> {
        let Some(parent) = parent_of(path) else { return Ok(()) };
        let existed = match self.metadata(path) {
            Ok(found) if found.kind == FileKind::Directory => true,
            Ok(_) => return Err(io::ErrorKind::NotADirectory.into()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => false,
            Err(error) => return Err(error),
        };
        if !existed {
            // Each level is synced before the next is made, so only the deepest can be unsynced.
            self.create_dir_durably(parent)?;
            match self.create_dir(path) {
                // Someone else was quicker, or the name is a link that leads nowhere.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    if self.metadata(path)?.kind != FileKind::Directory {
                        return Err(io::ErrorKind::NotADirectory.into());
                    }
                }
                made => made?,
            }
        }
        match self.sync_dir(parent) {
            // The parent of a home directory or a mount point is not ours to sync.
            Err(error) if existed && is_out_of_reach(&error) => Ok(()),
            synced => synced,
        }
    }

    /// Removes a directory and everything in it, without following links or syncing.
    pub fn remove_tree(&self, path: &Path) -> io::Result<()> {
        use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty};
        // This refuses a link, which listing would follow.
        match self.remove_dir(path) {
            Err(error) if matches!(error.kind(), DirectoryNotEmpty | AlreadyExists) => {}
            removed => return removed,
        }
        for entry in self.list(path)? {
            let child = path.join(entry.name);
            match entry.kind {
                FileKind::Directory => self.remove_tree(&child)?,
                _ => self.remove_file(&child)?,
            }
        }
        self.remove_dir(path)
    }
}

impl Deref for Disk {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// The directory that holds the name of `path`, if `path` ends in a name.
fn parent_of(path: &Path) -> Option<&Path> {
    path.file_name()?;
    path.parent().map(|parent| if parent.as_os_str().is_empty() { Path::new(".") } else { parent })
}

fn is_out_of_reach(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput)
}
