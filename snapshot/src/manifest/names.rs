//! The rules that keep a manifest's names inside its directory, and each name unique.

use std::cmp::Ordering;

use super::as_path;
use crate::{Error, ErrorKind, Result, limits};

/// What Linux file systems allow for one name.
const NAME_BYTES: u64 = 255;

fn parts(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
}

fn refuse(path: &[u8], why: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("the name {:?} {why}", as_path(path)))
}

/// Accepts only relative paths made of plain names.
pub(crate) fn check_path(path: &[u8]) -> Result<()> {
    limits::check(path.len() as u64, limits::MAX_PATH_BYTES, "bytes in one path")?;
    limits::check(parts(path).count() as u64, limits::MAX_DEPTH, "levels of directories")?;
    if path.starts_with(b"/") || parts(path).any(|part| part == b"..") {
        return Err(refuse(path, "leaves the snapshot's directory"));
    }
    for part in parts(path) {
        if part.is_empty() || part == b"." || part.contains(&0) {
            return Err(refuse(path, "is not a plain path"));
        }
        limits::check(part.len() as u64, NAME_BYTES, "bytes in one name")?;
    }
    Ok(())
}

/// Checks that names come as a sorted depth-first walk gives them. That finds duplicates, and a
/// file used as a directory, without a set of all names.
#[derive(Default)]
pub(super) struct Walk<'a> {
    last: &'a [u8],
    /// The directories that the walk is in, outermost first.
    inside: Vec<&'a [u8]>,
}

impl<'a> Walk<'a> {
    pub(super) fn file(&mut self, path: &'a [u8]) -> Result<()> {
        check_path(path)?;
        match parts(path).cmp(parts(self.last)) {
            Ordering::Greater => self.last = path,
            Ordering::Equal => return Err(refuse(path, "is listed twice")),
            Ordering::Less => return Err(refuse(path, "is listed twice or out of order")),
        }
        self.inside.truncate(parts(path).count() - 1);
        let parent = path.iter().rposition(|&byte| byte == b'/').map(|end| &path[..end]);
        if parent != self.inside.last().copied() {
            return Err(refuse(path, "is not inside a listed directory"));
        }
        Ok(())
    }

    pub(super) fn directory(&mut self, path: &'a [u8]) -> Result<()> {
        self.file(path)?;
        self.inside.push(path);
        Ok(())
    }
}
