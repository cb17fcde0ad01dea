//! Where a store is restored, and how it then appears at once. All of it blocks.
//!
//! An absent directory is built beside its place and renamed. One that exists may be a mount point
//! and has its own owner and mode, so it is filled from within: the journal moves in last, and
//! until then no open takes the directory for a store or for an empty one.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cairnlog_base::internal::{IoContext, LockFile};
use cairnlog_disk::FileKind;
use cairnlog_disk::internal::DiskExt;

use crate::open::{JOURNAL, RESTORING};
use crate::{Disk, Error, ErrorKind, Result};

/// What moves in ahead of the journal.
const AHEAD: [&str; 3] = ["snapshots.lock", "pending", "snapshots"];

#[derive(Debug)]
pub(super) struct Site {
    disk: Disk,
    to: PathBuf,
    /// Holds the lock file and the store that is being built.
    work: PathBuf,
    in_place: bool,
    _lock: LockFile,
}

impl Site {
    /// Clears away what a restore that was killed has left.
    pub(super) fn prepare(disk: &Disk, to: PathBuf, bytes: u64) -> Result<Self> {
        let (work, in_place) = match (disk.metadata(&to), to.file_name()) {
            (Ok(found), _) if found.kind != FileKind::Directory => return Err(taken(&to)),
            (Ok(_), _) => (check_empty(disk, &to).map(|()| to.join(RESTORING))?, true),
            (Err(error), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
                let hash = blake3::hash(name.as_bytes()).to_hex();
                (parent_of(&to).join(format!(".{RESTORING}-{hash:.16}")), false)
            }
            (Err(error), _) => return Err(error).at("inspect", &to),
        };
        disk.create_dir_durably(&work).at("create", &to)?;
        let _lock = LockFile::writer(disk, &work.join("lock"), &to)?;
        let site = Self { disk: disk.clone(), to, work, in_place, _lock };
        match site.make_room(bytes) {
            Ok(()) => Ok(site),
            Err(error) => {
                site.remove();
                Err(error)
            }
        }
    }

    fn make_room(&self, bytes: u64) -> Result<()> {
        self.clear()?;
        if self.in_place {
            // Again, since another restore may have finished before the lock was ours.
            check_empty(&self.disk, &self.to)?;
        }
        let free = self.disk.free_space(&self.work).at("inspect", &self.to)?;
        if free < bytes {
            let to = self.to.display();
            let message =
                format!("the backup needs {bytes} bytes, and the disk of {to} has {free} free");
            return Err(Error::new(ErrorKind::DiskFull, message));
        }
        self.disk.create_dir_durably(&self.store()).at("create", &self.store())
    }

    /// The directory in which to build the store.
    pub(super) fn store(&self) -> PathBuf {
        self.work.join("store")
    }

    /// Puts the finished store in its place, durably.
    pub(super) fn publish(&self) -> Result<()> {
        let store = self.store();
        if !self.in_place {
            return self.move_durably(&store, &self.to);
        }
        let mut names = AHEAD.into_iter().chain([JOURNAL]);
        names.try_for_each(|name| self.move_durably(&store.join(name), &self.to.join(name)))
    }

    fn move_durably(&self, from: &Path, to: &Path) -> Result<()> {
        self.disk.rename(from, to).at("create", to)?;
        let mut parents = [to, from].map(parent_of).into_iter();
        parents.try_for_each(|dir| self.disk.sync_dir(dir).at("sync", dir))
    }

    /// Removes all that is not a published store.
    pub(super) fn remove(self) {
        let remove = || {
            self.clear()?;
            self.disk.remove_tree(&self.work).at("remove", &self.work)?;
            self.disk.sync_dir(parent_of(&self.work)).at("sync", parent_of(&self.work))
        };
        remove().unwrap_or_else(|error| tracing::warn!(%error, "cannot tidy up after a restore"));
    }

    fn clear(&self) -> Result<()> {
        if self.in_place && is_half_moved(&self.disk, &self.to)? {
            AHEAD.into_iter().try_for_each(|name| self.discard(&self.to.join(name)))?;
            self.disk.sync_dir(&self.to).at("sync", &self.to)?;
        }
        // A rename that was not synced could leave a published store under both its names.
        let parent = parent_of(&self.work);
        self.disk.sync_dir(parent).at("sync", parent)?;
        self.discard(&self.store())
    }

    fn discard(&self, path: &Path) -> Result<()> {
        match self.disk.metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Ok(found) if found.kind == FileKind::Directory => self.disk.remove_tree(path),
            Ok(_) => self.disk.remove_file(path),
            Err(error) => Err(error),
        }
        .at("remove", path)
    }
}

/// Whether a restore into `dir` has a journal that it has not moved in.
fn is_half_moved(disk: &Disk, dir: &Path) -> Result<bool> {
    let exists = |path: PathBuf| disk.exists(&path).at("inspect", &path);
    Ok(exists(dir.join(RESTORING).join("store").join(JOURNAL))? && !exists(dir.join(JOURNAL))?)
}

fn check_empty(disk: &Disk, dir: &Path) -> Result<()> {
    let half_moved = is_half_moved(disk, dir)?;
    let harmless = |name: &OsStr| {
        let litter = name.as_bytes().starts_with(b".") || name.as_bytes().ends_with(b"~");
        let ours = name == RESTORING || (half_moved && AHEAD.iter().any(|&ahead| name == ahead));
        litter || ours || name == "lost+found"
    };
    let entries = disk.list(dir).at("list", dir)?;
    if entries.iter().all(|entry| harmless(&entry.name)) { Ok(()) } else { Err(taken(dir)) }
}

fn taken(dir: &Path) -> Error {
    let message = format!("{} is neither absent nor an empty directory", dir.display());
    Error::new(ErrorKind::AlreadyExists, message)
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
