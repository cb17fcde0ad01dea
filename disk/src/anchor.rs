//! Ties a path to the directory that it led to once, whatever becomes of the path.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, io};

use crate::FileId;
use crate::internal::lock;

/// A directory that was entered. `D` is what the driver has of an open directory.
#[derive(Debug)]
pub(crate) struct Anchor<D> {
    /// As it was given. Paths that start with this or `absolute` are resolved from the directory.
    path: PathBuf,
    /// The same, from the working directory of that moment.
    absolute: PathBuf,
    /// Absent once the directory has been left.
    open: Mutex<Option<Arc<D>>>,
    /// Present if `open` is a directory further up: the way down, and what must be found there.
    way_down: Option<(PathBuf, FileId)>,
}

/// Where a path is to be resolved from.
pub(crate) struct Beneath<D> {
    pub(crate) dir: Arc<D>,
    pub(crate) path: PathBuf,
}

/// The payload of the error for a path in a directory that has been [left](crate::Driver::leave).
#[derive(Debug)]
pub struct Left;

impl fmt::Display for Left {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it has been closed")
    }
}

impl std::error::Error for Left {}

/// The error for a directory whose name has gone or leads to another.
pub(crate) fn displaced() -> io::Error {
    let what = "its directory was moved, removed or replaced while it was open";
    io::Error::new(io::ErrorKind::StaleNetworkFileHandle, what)
}

impl<D> Anchor<D> {
    pub(crate) fn new(path: &Path, absolute: PathBuf, dir: Arc<D>) -> Self {
        Self { path: path.to_owned(), absolute, open: Mutex::new(Some(dir)), way_down: None }
    }

    fn open(&self) -> MutexGuard<'_, Option<Arc<D>>> {
        lock(&self.open)
    }

    /// The way from the directory to `path`, if that lies within it.
    fn within<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.strip_prefix(&self.path).or_else(|_| path.strip_prefix(&self.absolute)).ok()
    }

    /// An anchor for the directory `id` at `path` that shares this one's descriptor, if `path` lies
    /// beneath this one.
    pub(crate) fn share(&self, path: &Path, id: FileId) -> Option<Self> {
        let rest = self.within(path).filter(|_| self.way_down.is_none())?;
        Some(Self {
            path: path.to_owned(),
            absolute: self.absolute.join(rest),
            open: Mutex::new(Some(self.open().clone()?)),
            way_down: Some((Path::new(".").join(rest), id)),
        })
    }

    /// Whether `path` is the directory's own, and `found` is not the directory.
    pub(crate) fn expects_other(&self, path: &Path, found: FileId) -> bool {
        self.within(path) == Some(Path::new(""))
            && self.way_down.as_ref().is_some_and(|&(_, id)| id != found)
    }

    /// Whether `path` is the directory that it has open.
    #[cfg(feature = "sim")]
    pub(crate) fn has_open(&self, path: &Path) -> bool {
        self.within(path) == Some(Path::new("")) && self.way_down.is_none()
    }

    /// Where `path` was, from the root, when the directory was entered.
    pub(crate) fn absolute(&self, path: &Path) -> Option<PathBuf> {
        let rest = self.within(path)?;
        Some(self.absolute.components().chain(rest.components()).collect())
    }

    /// Nothing, if `path` does not lie within the directory.
    pub(crate) fn resolve(
        &self,
        path: &Path,
        identify: impl FnOnce(&D, &Path) -> io::Result<FileId>,
    ) -> io::Result<Option<Beneath<D>>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let Some(rest) = self.within(path) else { return Ok(None) };
        let dir = self.open().clone().ok_or_else(|| io::Error::other(Left))?;
        let start = match &self.way_down {
            None => Path::new("."),
            Some((way, id)) => match identify(&dir, way) {
                Ok(found) if found == *id => way,
                Err(error) if !matches!(error.kind(), NotFound | NotADirectory) => Err(error)?,
                _ => return Err(displaced()),
            },
        };
        Ok(Some(Beneath { dir, path: start.components().chain(rest.components()).collect() }))
    }

    pub(crate) fn leave(&self) {
        let dir = self.open().take();
        drop(dir);
    }
}
