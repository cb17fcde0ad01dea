//! Noticing that a file which is in use has lost its name.

use std::path::Path;

use cairnlog_disk::{Disk, FileId};

use crate::error::{ErrorExt, IoContext};
use crate::{Error, ErrorKind, Result};

/// Fails if `path` leads to nothing, or to another file than `id`. Any other error says nothing of
/// the file, and is left for the next look. Blocks.
pub fn check_presence(disk: &Disk, path: &Path, id: Option<FileId>) -> Result<()> {
    let what = match disk.metadata(path).at("find", path) {
        Ok(found) if id.is_some_and(|id| id != found.id()) => "replaced",
        Err(error) if error.kind() == ErrorKind::NotFound => "removed",
        Err(error) if error.is_gone() => return Err(error),
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Io, format!("{} was {what} while it was in use", path.display())))
}
