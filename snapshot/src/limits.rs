//! What a snapshot may hold. Taking or receiving a larger one fails with
//! [`ErrorKind::TooLarge`].

use crate::{Error, ErrorKind, Result};

/// Files and directories, together.
pub const MAX_ENTRIES: u64 = 2_000_000;
/// The bytes of all files: 16 TiB.
pub const MAX_DATA_BYTES: u64 = 16 << 40;
/// The bytes of the manifest: 512 MiB.
pub const MAX_MANIFEST_BYTES: u64 = 512 << 20;
/// The bytes of a file's path within the snapshot.
pub const MAX_PATH_BYTES: u64 = 2048;
/// The names in a file's path within the snapshot.
pub const MAX_DEPTH: u64 = 128;
/// The application's own bytes in the manifest: 1 MiB.
pub const MAX_METADATA_BYTES: usize = 1 << 20;
/// The bytes of the application's label.
pub const MAX_LABEL_BYTES: u64 = 4096;
/// The bytes of a snapshot that one chunk carries: 16 MiB.
pub const MAX_CHUNK_BYTES: usize = 16 << 20;

pub(crate) fn check(found: u64, most: u64, what: &str) -> Result<()> {
    if found <= most {
        return Ok(());
    }
    let message = format!("the snapshot has {found} {what}, over the limit of {most}");
    Err(Error::new(ErrorKind::TooLarge, message))
}
