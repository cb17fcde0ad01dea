//! What root makes in another user's directory is given to that user, who could not use it otherwise.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, Gid, Mode, OFlags, Stat, Uid};

use super::directory::At;

/// A name within a directory that is held open, so that no link can lead what is given elsewhere.
pub(super) struct Gift {
    at: At,
    owner: (Uid, Gid),
}

/// Anyone may make files in a directory such as `/tmp`, and they stay their maker's.
fn owner_of(dir: &Stat) -> Option<(Uid, Gid)> {
    let is_private = !Mode::from_raw_mode(dir.st_mode).contains(Mode::WOTH);
    (dir.st_uid != 0 && is_private).then(|| (Uid::from_raw(dir.st_uid), Gid::from_raw(dir.st_gid)))
}

impl Gift {
    /// Nothing, if what is made `at` that place is this process's own.
    pub(super) fn at(at: &At) -> io::Result<Option<Self>> {
        let (Some(parent), Some(name)) = (at.path.parent(), at.path.file_name()) else {
            return Ok(None);
        };
        let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
        let look = || rustix::fs::statat(at.dir(), parent, AtFlags::empty()).ok();
        if !rustix::process::geteuid().is_root() || look().as_ref().and_then(owner_of).is_none() {
            return Ok(None);
        }
        let dir = at.beside(parent).open(OFlags::PATH | OFlags::DIRECTORY)?;
        let owner = owner_of(&rustix::fs::fstat(&dir)?);
        Ok(owner.map(|owner| Self { at: At::within(Arc::new(dir), name.as_ref()), owner }))
    }

    /// Opens with `flags`, which may create. Only a file that this has created is given.
    pub(super) fn open(&self, flags: OFlags) -> io::Result<OwnedFd> {
        match self.at.open(flags | OFlags::EXCL) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => self.at.open(flags),
            created => created.inspect(|file| self.give(file)),
        }
    }

    pub(super) fn create_dir(&self) -> io::Result<()> {
        self.at.create_dir()?;
        let opened = self.at.open(OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW);
        opened.map(|dir| self.give(&dir))
    }

    fn give(&self, made: &OwnedFd) {
        // Some file systems and containers have no other owners to give to.
        _ = rustix::fs::fchown(made, Some(self.owner.0), Some(self.owner.1));
    }
}
