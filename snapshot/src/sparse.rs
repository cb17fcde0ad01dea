//! Writing a file so that its long runs of zeros take no space.

use std::io;

use cairnlog_disk::File;

/// Shorter runs are written, so that a file is not cut into crumbs.
const HOLE: usize = 32 << 10;

/// Writes `bytes` at `offset`, where the file has nothing yet. If it `ends` with them, it gets its
/// full length.
pub(crate) fn write(file: &dyn File, bytes: &[u8], offset: u64, ends: bool) -> io::Result<()> {
    let mut unwritten = 0;
    for (piece, at) in bytes.chunks_exact(HOLE).zip((0..).step_by(HOLE)) {
        let is_last = ends && at + HOLE == bytes.len();
        if !is_last && piece == &cairnlog_disk::zeros()[..HOLE] {
            file.write_all_at(&bytes[unwritten..at], offset + unwritten as u64)?;
            unwritten = at + HOLE;
        }
    }
    file.write_all_at(&bytes[unwritten..], offset + unwritten as u64)
}
