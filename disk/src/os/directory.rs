//! Calls on names, each from an open directory or from the working directory.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, retry_on_intr};

use crate::anchor::{Anchor, Beneath, displaced};
use crate::shortage::with_descriptor;
use crate::{Entry, FileKind, Metadata};

/// A path, and the directory that it starts from.
pub(super) struct At {
    dir: Option<Arc<OwnedFd>>,
    pub(super) path: PathBuf,
}

impl At {
    pub(super) fn anywhere(path: &Path) -> Self {
        Self { dir: None, path: path.to_owned() }
    }

    pub(super) fn within(dir: Arc<OwnedFd>, path: &Path) -> Self {
        Self { dir: Some(dir), path: path.to_owned() }
    }

    /// Another path from the same directory.
    pub(super) fn beside(&self, path: &Path) -> Self {
        Self { dir: self.dir.clone(), path: path.to_owned() }
    }

    pub(super) fn resolve(anchor: Option<&Anchor<OwnedFd>>, path: &Path) -> io::Result<Self> {
        let identify = |dir: &OwnedFd, way: &Path| Ok(inspect(dir, way, AtFlags::empty())?.id());
        Ok(match anchor.map(|anchor| anchor.resolve(path, identify)).transpose()?.flatten() {
            Some(Beneath { dir, path }) => Self { dir: Some(dir), path },
            None => Self::anywhere(path),
        })
    }

    pub(super) fn dir(&self) -> BorrowedFd<'_> {
        self.dir.as_ref().map_or(CWD, |dir| dir.as_fd())
    }

    pub(super) fn open(&self, flags: OFlags) -> io::Result<OwnedFd> {
        let (flags, mode) = (flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666));
        with_descriptor(|| {
            Ok(retry_on_intr(|| rustix::fs::openat(self.dir(), &self.path, flags, mode))?)
        })
    }

    pub(super) fn create_dir(&self) -> io::Result<()> {
        Ok(rustix::fs::mkdirat(self.dir(), &self.path, Mode::from_raw_mode(0o777))?)
    }

    /// Needs no further descriptor for the directory that it starts from.
    pub(super) fn open_dir(&self) -> io::Result<Arc<OwnedFd>> {
        match &self.dir {
            Some(dir) if self.path == Path::new(".") => Ok(Arc::clone(dir)),
            _ => self.open(OFlags::RDONLY | OFlags::DIRECTORY).map(Arc::new),
        }
    }

    pub(super) fn metadata(&self) -> io::Result<Metadata> {
        inspect(self.dir(), &self.path, AtFlags::empty())
    }

    pub(super) fn list(&self) -> io::Result<Vec<Entry>> {
        let mut dir = Dir::new(self.open(OFlags::RDONLY | OFlags::DIRECTORY)?)?;
        let mut entries = Vec::new();
        while let Some(entry) = dir.read().transpose()? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                _ if name == "." || name == ".." => continue,
                FileType::Unknown => {
                    match inspect(dir.fd()?, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW) {
                        Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                        found => found?.kind,
                    }
                }
                kind => kind_of(kind),
            };
            entries.push(Entry { name: name.to_owned(), kind });
        }
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    pub(super) fn free_space(&self) -> io::Result<u64> {
        let stats = rustix::fs::fstatvfs(self.open(OFlags::PATH)?)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    /// An absolute path that leads to this directory: `former` if that still does.
    pub(super) fn locate(&self, former: PathBuf) -> io::Result<PathBuf> {
        // Held open, since overlayfs may give a directory that nobody holds another number.
        let dir = self.open_dir()?;
        let id = describe_open(&dir)?.id();
        let leads_here = |path: &Path| match Self::anywhere(path).metadata() {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTDIR) => Ok(false),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            found => found.map(|found| found.id() == id),
        };
        if leads_here(&former)? {
            return Ok(former);
        }
        match std::fs::read_link(format!("/proc/self/fd/{}", dir.as_raw_fd())) {
            Ok(now) if now.is_absolute() && leads_here(&now)? => Ok(now),
            _ => Err(displaced()),
        }
    }
}

fn inspect(dir: impl AsFd, path: &Path, flags: AtFlags) -> io::Result<Metadata> {
    Ok(describe(retry_on_intr(|| rustix::fs::statat(&dir, path, flags))?))
}

pub(super) fn describe_open(file: impl AsFd) -> io::Result<Metadata> {
    Ok(describe(rustix::fs::fstat(file)?))
}

fn kind_of(kind: FileType) -> FileKind {
    match kind {
        FileType::RegularFile => FileKind::File,
        FileType::Directory => FileKind::Directory,
        FileType::Symlink => FileKind::Symlink,
        _ => FileKind::Special,
    }
}

#[allow(clippy::useless_conversion, reason = "the fields' types differ between processors")]
fn describe(found: Stat) -> Metadata {
    Metadata {
        kind: kind_of(FileType::from_raw_mode(found.st_mode)),
        len: found.st_size as u64,
        links: found.st_nlink.into(),
        device: found.st_dev.into(),
        inode: found.st_ino.into(),
        modified: i128::from(found.st_mtime) * 1_000_000_000 + i128::from(found.st_mtime_nsec),
    }
}
