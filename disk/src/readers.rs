//! Who may read a file, so that a copy of it can be kept as private.

use std::io;
use std::path::Path;

use crate::Disk;

/// Who may read a file or enter a directory, from the fewest to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readers {
    /// Only its owner, as far as a copy can tell.
    Owner,
    /// Also the group of this process.
    Group,
    /// Every user.
    #[default]
    Anyone,
}

/// Who can get to `path` and read it: each directory on the way to it counts too. Blocks.
pub fn readers_reaching(disk: &Disk, path: &Path) -> io::Result<Readers> {
    let mut readers = disk.readers(path)?;
    for above in disk.locate(path)?.ancestors().skip(1) {
        // What this process cannot look at is no more open to others.
        readers = readers.min(disk.readers(above).unwrap_or(Readers::Owner));
    }
    Ok(readers)
}
