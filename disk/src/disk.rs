//! The handle on a driver, and the directory routines that every driver shares.

use std::io;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use crate::internal::try_resize;
use crate::{Driver, DriverKind, FileKind, Lane, Metadata, Open, Task, os};

/// Which driver to use on the real file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Io {
    /// io_uring where the kernel allows it, and otherwise plain system calls, with a warning.
    /// Either way a small commit takes plain calls, which are quicker for it. A build with musl
    /// has no io_uring.
    #[default]
    Auto,
    /// io_uring for all that the library's threads commit, or an error.
    Uring,
    /// Plain system calls.
    Blocking,
}

/// A file system with its threads and clock, real or simulated. It is cheap to clone, and all real
/// disks of a process share the threads of each device.
///
/// An application that writes and reads its snapshots through one can be crash-tested on a
/// simulated one. Its calls on files block, and sync nothing.
///
/// Only the methods that are listed here are kept from release to release. Whatever else the
/// compiler finds on it is internal.
#[derive(Clone, Debug)]
pub struct Disk(Arc<dyn Driver>);

impl Disk {
    /// The real file system. Fails only if [`Io::Uring`] is asked for and cannot be had, or if the
    /// library's first thread cannot be started.
    pub fn new(io: Io) -> io::Result<Self> {
        Ok(Self::from_driver(Arc::new(os::Os::new(io)?)))
    }

    /// Which driver is at work.
    pub fn kind(&self) -> DriverKind {
        self.0.kind()
    }

    /// The contents of a file.
    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = self.open(path, Open::READ)?;
        let mut bytes = Vec::new();
        try_resize(&mut bytes, file.metadata()?.len.try_into().map_err(io::Error::other)?)?;
        let len = file.read_full_at(&mut bytes, 0)?;
        bytes.truncate(len);
        Ok(bytes)
    }

    /// Makes a new file with these contents. Fails if the name is taken, since that file may be
    /// linked from a snapshot.
    pub fn write_new(&self, path: &Path, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.open(path, Open::CREATE_NEW)?.write_all_at(bytes.as_ref(), 0)
    }

    /// Makes one directory. Fails if the name is taken.
    pub fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.0.create_dir(path)
    }

    /// Gives the file at `from` the further name `to`.
    pub fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.hard_link(from, to)
    }
}

/// What cairnlog itself does with a [`Disk`], beside the calls of its [`Driver`].
pub trait DiskExt: Sized {
    /// A disk on any driver.
    fn from_driver(driver: Arc<dyn Driver>) -> Self;

    /// Starts blocking `work` on a thread of `lane`.
    fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Task<T>;

    /// See [`Driver::near`]. It takes a thread that all devices share, and only to look.
    fn near(&self, path: &Path) -> Task<Self>;

    /// Starts `work` as a task on the device that holds `path`. It goes on if this is dropped.
    fn spawn_near<T, F, W>(
        &self,
        path: &Path,
        work: W,
    ) -> impl Future<Output = T> + Send + use<Self, T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
        W: FnOnce(Self) -> F + Send + 'static;

    /// See [`Driver::enter`].
    fn enter(&self, path: &Path) -> io::Result<Self>;

    /// See [`Driver::enter_by_name`].
    fn enter_by_name(&self, path: &Path, found: &Metadata) -> Option<Self>;

    /// Whether `path` leads to anything. An error is not taken for a no.
    fn exists(&self, path: &Path) -> io::Result<bool>;

    /// Creates `path` and its missing parents, and makes each name on the way durable.
    ///
    /// Names that exist are synced too, since their creator may have been killed before its sync.
    fn create_dir_durably(&self, path: &Path) -> io::Result<()>;

    /// Removes a directory and everything in it, without following links or syncing.
    fn remove_tree(&self, path: &Path) -> io::Result<()>;
}

impl DiskExt for Disk {
    fn from_driver(driver: Arc<dyn Driver>) -> Self {
        Self(driver)
    }

    fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        self.start(lane, async move { work() })
    }

    fn near(&self, path: &Path) -> Task<Self> {
        let (driver, path) = (Arc::clone(&self.0), path.to_owned());
        self.run(Lane::Lookup, move || Self(driver.near(&path).unwrap_or(driver)))
    }

    fn spawn_near<T, F, W>(
        &self,
        path: &Path,
        work: W,
    ) -> impl Future<Output = T> + Send + use<T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
        W: FnOnce(Self) -> F + Send + 'static,
    {
        let (driver, path) = (Arc::clone(&self.0), path.to_owned());
        let found = self.run(Lane::Lookup, move || {
            let disk = Self(driver.near(&path).unwrap_or(driver));
            disk.spawn_task(work(disk.clone()))
        });
        async { found.await.await }
    }

    fn enter(&self, path: &Path) -> io::Result<Self> {
        Ok(self.0.enter(path)?.map_or_else(|| self.clone(), Self))
    }

    fn enter_by_name(&self, path: &Path, found: &Metadata) -> Option<Self> {
        self.0.enter_by_name(path, found).map(Self)
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        use io::ErrorKind::{NotADirectory, NotFound};
        match self.metadata(path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(false),
            found => found.map(|_| true),
        }
    }

    fn create_dir_durably(&self, path: &Path) -> io::Result<()> {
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

    fn remove_tree(&self, path: &Path) -> io::Result<()> {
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

#[doc(hidden)]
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
