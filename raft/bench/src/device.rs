//! The least that a durable log can cost: one direct write into blocks that were written before,
//! and one sync. It has no format, no checksum and no recovery.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use raft::Ready;
use raft::storage::MemStorage;
use rustix::fs::OFlags;

use crate::Result;
use crate::logs::{Done, FILE_BYTES, Log, Memory};

const BLOCK: usize = 4096;

pub(crate) struct Device {
    file: File,
    offset: u64,
    buffer: Vec<u8>,
    cache: Memory,
}

impl Device {
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir)?;
        fs::write(dir.join("ring"), vec![1; FILE_BYTES as usize])?;
        let direct = OFlags::DIRECT.bits() as i32;
        let file = File::options().write(true).custom_flags(direct).open(dir.join("ring"))?;
        file.sync_all()?;
        Ok(Self { file, offset: 0, buffer: Vec::new(), cache: Memory::open(dir)? })
    }
}

impl Log for Device {
    type Storage = MemStorage;

    fn storage(&self) -> MemStorage {
        self.cache.storage()
    }

    fn persist(&mut self, ready: &Ready) -> Result<()> {
        self.cache.persist(ready)?;
        if !ready.must_sync() {
            return Ok(());
        }
        let data: usize = ready.entries().iter().map(|entry| entry.data.len()).sum();
        let len = data.max(1).next_multiple_of(BLOCK);
        self.buffer.resize(self.buffer.len().max(len + BLOCK), 0);
        let start = self.buffer.as_ptr().align_offset(BLOCK);
        let mut at = start;
        for entry in ready.entries() {
            self.buffer[at..][..entry.data.len()].copy_from_slice(&entry.data);
            at += entry.data.len();
        }
        if self.offset + len as u64 > FILE_BYTES {
            self.offset = 0;
        }
        self.file.write_all_at(&self.buffer[start..][..len], self.offset)?;
        self.offset += len as u64;
        Ok(self.file.sync_data()?)
    }

    fn submit(&mut self, ready: &Ready, done: Done) -> Result<()> {
        self.persist(ready).map(|()| done())
    }

    fn commit(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn compact(&mut self, through: u64) -> Result<()> {
        self.cache.compact(through)
    }
}
