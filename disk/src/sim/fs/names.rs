//! The calls that change directories, with Linux's errors.

use std::io;
use std::path::Path;

use libc::{EBUSY, EEXIST, EINVAL, EISDIR, ENOENT, ENOSPC, ENOTDIR, ENOTEMPTY, EPERM};

use super::{Body, Contents, Directory, Fs, Ino, Place, errno};
use crate::Access;
use crate::sim::OpKind;

impl Fs {
    pub(crate) fn open(&mut self, path: &Path, access: Access) -> io::Result<Ino> {
        if access != Access::CreateNew {
            match self.resolve_file(path) {
                Err(error) if access == Access::Create && error.raw_os_error() == Some(ENOENT) => {}
                found => return found,
            }
            // Creating through a dangling link makes its target.
            let link = self.occupant(&self.place(path, EISDIR)?).map(|ino| self.body(ino));
            if let (Some(Body::Symlink(target)), Some(parent)) = (link, path.parent()) {
                return self.open(&parent.join(target), access);
            }
        }
        let mut contents = Contents::default();
        contents.fragile = self.fragile;
        self.create(path, Body::File(contents))
    }

    pub(crate) fn create_dir(&mut self, path: &Path) -> io::Result<()> {
        self.create(path, Body::Directory(Directory::default())).map(drop)
    }

    pub(crate) fn create(&mut self, path: &Path, body: Body) -> io::Result<Ino> {
        let place = self.new_place(path)?;
        let ino = self.add_node(body, place.clone());
        let kind = if self.is_dir(ino) { OpKind::CreateDir } else { OpKind::Create };
        self.record(kind, vec![(place, Some(ino))]);
        Ok(ino)
    }

    /// Like XFS, a full file system gives out no new names.
    fn new_place(&self, path: &Path) -> io::Result<Place> {
        let place = self.place(path, EEXIST)?;
        match self.occupant(&place) {
            Some(_) => Err(errno(EEXIST)),
            None if self.free_space() == 0 => Err(errno(ENOSPC)),
            None => Ok(place),
        }
    }

    fn existing(&self, path: &Path, otherwise: i32) -> io::Result<(Place, Ino)> {
        let place = self.place(path, otherwise)?;
        self.inode_at(&place).map(|ino| (place, ino))
    }

    fn inode_at(&self, place: &Place) -> io::Result<Ino> {
        self.occupant(place).ok_or_else(|| errno(ENOENT))
    }

    pub(crate) fn hard_link(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let ((_, ino), place) = (self.existing(from, EPERM)?, self.new_place(to)?);
        refuse(self.is_dir(ino), EPERM)?;
        self.record(OpKind::Link, vec![(place, Some(ino))]);
        Ok(())
    }

    pub(crate) fn remove_file(&mut self, path: &Path) -> io::Result<()> {
        let (place, ino) = self.existing(path, EISDIR)?;
        refuse(self.is_dir(ino), EISDIR)?;
        self.record(OpKind::RemoveFile, vec![(place, None)]);
        Ok(())
    }

    pub(crate) fn remove_dir(&mut self, path: &Path) -> io::Result<()> {
        let (place, ino) = self.existing(path, EBUSY)?;
        refuse(!self.directory(ino)?.entries.is_empty(), ENOTEMPTY)?;
        self.record(OpKind::RemoveDir, vec![(place, None)]);
        Ok(())
    }

    pub(crate) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (self.place(from, EBUSY)?, self.place(to, EBUSY)?);
        let ino = self.inode_at(&from)?;
        refuse(self.lies_in(&to, ino), EINVAL)?;
        match self.occupant(&to) {
            Some(old) if old == ino => return Ok(()),
            Some(old) if self.lies_in(&from, old) => return Err(errno(ENOTEMPTY)),
            Some(old) if self.is_dir(old) => {
                refuse(!self.is_dir(ino), EISDIR)?;
                refuse(!self.directory(old)?.entries.is_empty(), ENOTEMPTY)?;
            }
            Some(_) => refuse(self.is_dir(ino), ENOTDIR)?,
            None => {}
        }
        self.record(OpKind::Rename, vec![(from, None), (to, Some(ino))]);
        Ok(())
    }

    pub(crate) fn exchange(&mut self, a: &Path, b: &Path) -> io::Result<()> {
        let (a, b) = (self.place(a, EBUSY)?, self.place(b, EBUSY)?);
        let (at_a, at_b) = (self.inode_at(&a)?, self.inode_at(&b)?);
        refuse(self.lies_in(&a, at_b) || self.lies_in(&b, at_a), EINVAL)?;
        if at_a != at_b {
            self.record(OpKind::Exchange, vec![(a, Some(at_b)), (b, Some(at_a))]);
        }
        Ok(())
    }

    fn lies_in(&self, place: &Place, dir: Ino) -> bool {
        self.ancestry(place.dir).any(|(above, _)| above == dir)
    }
}

fn refuse(wrong: bool, code: i32) -> io::Result<()> {
    if wrong { Err(errno(code)) } else { Ok(()) }
}
