//! A file that is allocated ahead of becoming a segment. Its calls on the file block.

use cairnlog_base::Result;
use cairnlog_base::internal::IoContext;
use cairnlog_disk::{Open, zeros};

use crate::format::BLOCK;
use crate::format::name::Name;
use crate::limits::MIN_SEGMENT_SIZE;
use crate::segment::Directory;

/// Zeros are written in steps this small, so that commits get the device in between.
const FILL_STEP: u64 = 128 << 10;

#[derive(Debug)]
pub(crate) struct Spare {
    name: Name,
    /// All of it is allocated.
    len: u64,
    /// The blocks before this have been written, so a sync there needs no metadata.
    filled: u64,
    /// Whether it has been a segment, and still has that one's records in it.
    is_recycled: bool,
}

impl Spare {
    /// A file of which `len` bytes are allocated, and none written.
    pub(super) fn found(name: Name, len: u64) -> Self {
        Self { name, len, filled: 0, is_recycled: false }
    }

    /// A file of `len` bytes that has been a segment.
    pub(super) fn recycled(name: Name, len: u64) -> Self {
        Self { name, len, filled: len, is_recycled: true }
    }

    pub(super) fn is_recycled(&self) -> bool {
        self.is_recycled
    }

    /// A new spare, allocated as by [`grow`](Self::grow).
    pub(crate) fn create(dir: &Directory, wanted: u64, least: u64) -> Result<Self> {
        Self::found(Name::Spare(dir.disk.random()), 0).grow(dir, wanted, least)
    }

    pub(super) fn name(&self) -> Name {
        self.name
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn is_filled(&self) -> bool {
        self.filled >= self.len
    }

    /// Allocates `wanted` bytes or, on a disk that is nearly full, at least `least`. If that
    /// fails the file is removed.
    pub(super) fn grow(self, dir: &Directory, wanted: u64, least: u64) -> Result<Self> {
        let path = dir.path_of(self.name);
        let least = least.max(MIN_SEGMENT_SIZE).min(wanted);
        let allocated = dir.disk.open(&path, Open::CREATE).at("create", &path).and_then(|file| {
            let mut len = wanted / BLOCK as u64 * BLOCK as u64;
            loop {
                match file.allocate(len).at("allocate", &path) {
                    Err(error) if error.is_disk_full() && len > least => {
                        // A failed allocation may keep what it got.
                        file.set_len(self.len).at("shorten", &path)?;
                        len = (len / 2).max(least).next_multiple_of(BLOCK as u64);
                    }
                    allocated => return allocated.map(|()| len),
                }
            }
        });
        let len = allocated.inspect_err(|_| dir.discard(self.name))?;
        Ok(Self { len: len.max(self.len), ..self })
    }

    /// Writes some more zeros. If that fails the file is removed.
    pub(crate) fn fill(self, dir: &Directory, direct: bool) -> Result<Self> {
        let (path, filled) = (dir.path_of(self.name), self.len.min(self.filled + FILL_STEP));
        let step = || {
            let file = dir.open_for_writing(&path, Open::WRITE.direct(direct))?;
            let zeros = &zeros()[..(filled - self.filled) as usize];
            file.write_all_at(zeros, self.filled).at("write", &path)?;
            if filled == self.len { file.sync_data().at("sync", &path) } else { Ok(()) }
        };
        step().inspect_err(|_| dir.discard(self.name))?;
        Ok(Self { filled, ..self })
    }
}
