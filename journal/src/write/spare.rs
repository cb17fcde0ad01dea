//! A file that is allocated ahead of becoming a segment.

use std::io;
use std::path::Path;

use cairnlog_base::{IoContext, Result};
use cairnlog_disk::{Disk, Open, zeros};

use super::accept::Size;
use super::space::{FIRST_SEGMENT, segment_size};
use crate::Options;
use crate::file::lock_for_writing;
use crate::format::BLOCK;
use crate::format::name::Name;
use crate::limits::MIN_SEGMENT_SIZE;
use crate::log::State;

/// Zeros are written in steps this small, so that commits get the device in between.
const FILL_STEP: u64 = 128 << 10;

#[derive(Debug)]
pub(crate) struct Spare {
    pub(super) name: Name,
    /// All of it is allocated.
    pub(crate) len: u64,
    /// The blocks before this have been written, so a sync there needs no metadata.
    pub(super) filled: u64,
}

impl Spare {
    /// A spare that has no file yet.
    pub(super) fn unborn(name: Name) -> Self {
        Self { name, len: 0, filled: 0 }
    }

    /// A small, filled spare for the first segment of a run.
    pub(crate) fn prepare_first(
        disk: &Disk,
        dir: &Path,
        options: &Options,
        state: &State,
    ) -> Result<Self> {
        let least = Size::default().alone(state);
        let wanted = FIRST_SEGMENT.min(segment_size(options, state)).max(least);
        let mut spare = Self::unborn(Name::Spare(disk.random())).grow(disk, dir, wanted, least)?;
        while spare.filled < spare.len {
            spare = spare.fill(disk, dir, options)?;
        }
        Ok(spare)
    }

    /// Allocates `wanted` bytes or, on a disk that is nearly full, at least `least`. If that
    /// fails the file is removed.
    pub(super) fn grow(self, disk: &Disk, dir: &Path, wanted: u64, least: u64) -> Result<Self> {
        let path = self.name.within(dir);
        let least = least.max(MIN_SEGMENT_SIZE).min(wanted);
        let allocated = disk.open(&path, Open::CREATE).at("create", &path).and_then(|file| {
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
        let len = allocated.inspect_err(|_| remove(disk, dir, self.name))?;
        Ok(Self { len: len.max(self.len), ..self })
    }

    /// Writes the next stretch of zeros. If that fails the file is removed.
    pub(super) fn fill(self, disk: &Disk, dir: &Path, options: &Options) -> Result<Self> {
        let path = self.name.within(dir);
        let filled = self.len.min(self.filled + FILL_STEP);
        let step = || {
            let file = disk.open(&path, Open::WRITE.direct(options.direct_io)).at("open", &path)?;
            lock_for_writing(disk, &*file, &path)?;
            let zeros = &zeros()[..(filled - self.filled) as usize];
            file.write_all_at(zeros, self.filled).at("write", &path)?;
            if filled == self.len { file.sync_data().at("sync", &path) } else { Ok(()) }
        };
        step().inspect_err(|_| remove(disk, dir, self.name))?;
        Ok(Self { filled, ..self })
    }
}

/// Removes a file that holds nothing. What stays behind goes at the next open.
pub(super) fn remove(disk: &Disk, dir: &Path, name: Name) {
    let path = name.within(dir);
    match disk.remove_file(&path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(%error, "cannot remove {}", path.display());
        }
        _ => {}
    }
}
