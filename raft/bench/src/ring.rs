//! The least that a durable log can cost: one direct write into blocks that were written before,
//! and one sync. It has no format, no checksum and no recovery. Both benchmarks use it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::OFlags;

const BLOCK: usize = 4096;
const FILE_BYTES: usize = 16 << 20;

pub(crate) struct Ring {
    file: File,
    offset: usize,
    buffer: Vec<u8>,
}

impl Ring {
    pub(crate) fn create(dir: &Path) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        fs::write(dir.join("ring"), vec![1; FILE_BYTES])?;
        let direct = OFlags::DIRECT.bits() as i32;
        let file = File::options().write(true).custom_flags(direct).open(dir.join("ring"))?;
        file.sync_all()?;
        Ok(Self { file, offset: 0, buffer: Vec::new() })
    }

    /// They are durable on return.
    pub(crate) fn write<'a>(
        &mut self,
        parts: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> io::Result<()> {
        let len = parts.clone().map(<[u8]>::len).sum::<usize>().max(1).next_multiple_of(BLOCK);
        self.buffer.resize(self.buffer.len().max(len + BLOCK), 0);
        let start = self.buffer.as_ptr().align_offset(BLOCK);
        let mut at = start;
        for part in parts {
            self.buffer[at..][..part.len()].copy_from_slice(part);
            at += part.len();
        }
        if self.offset + len > FILE_BYTES {
            self.offset = 0;
        }
        self.file.write_all_at(&self.buffer[start..][..len], self.offset as u64)?;
        self.offset += len;
        self.file.sync_data()
    }
}
