//! The lock file through which processes share a directory. It stays empty: all is in its locks.
//!
//! | bytes | meaning |
//! |---|---|
//! | below [`PINS`] | one byte a segment or snapshot: shared by readers, exclusive while it is removed |
//! | `PINS` | the writer |
//! | above | the writer again, at an offset that tells its process id |
//! | above those | each reader, likewise |

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_disk::{Disk, File, FileId, Lock, Open};

use crate::error::IoContext;
use crate::{Error, ErrorKind, Result};

/// Pins are numbered below this.
pub const PINS: u64 = 1 << 62;
const WRITER: Range<u64> = PINS..PINS + 1;
/// The byte left out keeps the kernel from merging the two locks of the writer.
const PROCESS: Range<u64> = PINS + 2..PINS + 2 + (1 << 32);
const READERS: Range<u64> = PROCESS.end + 1..PROCESS.end + 1 + (1 << 33);

/// An open lock file. Its locks end when it is dropped.
#[derive(Debug)]
pub struct LockFile {
    file: Arc<dyn File>,
    path: PathBuf,
}

impl LockFile {
    /// Becomes the one writer of `store`, or fails with [`ErrorKind::Locked`].
    pub fn writer(disk: &Disk, path: &Path, store: &Path) -> Result<Self> {
        let file = disk.open(path, Open::CREATE).at("open for writing", path)?;
        let lock = Self { file, path: path.to_owned() };
        if !lock.try_lock(WRITER, Lock::Exclusive)? {
            let holder = match lock.writing_process()? {
                Some(id) => format!("process {id}"),
                None => "another process".to_owned(),
            };
            let message = format!("{} is open for writing in {holder}", store.display());
            return Err(Error::new(ErrorKind::Locked, message));
        }
        let byte = PROCESS.start + u64::from(disk.process_id());
        lock.try_lock(byte..byte + 1, Lock::Exclusive)?;
        Ok(lock)
    }

    /// Opens the file for pinning, changing nothing. Without the file there is no writer.
    pub fn reader(disk: &Disk, path: &Path) -> Result<Option<Self>> {
        match disk.open(path, Open::READ) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => {
                let lock = Self { file: opened.at("open", path)?, path: path.to_owned() };
                // Every other byte is left out, so that each lock has its own start.
                let byte = READERS.start + 2 * u64::from(disk.process_id());
                lock.try_lock(byte..byte + 1, Lock::Shared).map(|_| Some(lock))
            }
        }
    }

    /// The id of the process that writes, unless that does so through this value.
    pub fn writing_process(&self) -> Result<Option<u32>> {
        let byte = self.file.find_lock(PROCESS).at("lock", &self.path)?;
        Ok(byte.and_then(|byte| byte.checked_sub(PROCESS.start)?.try_into().ok()))
    }

    /// The ids of the processes that read through other values, in order.
    pub fn reading_processes(&self) -> Result<Vec<u32>> {
        let (mut ids, mut ranges) = (Vec::new(), vec![READERS]);
        // The kernel tells of any one lock within a range.
        while let Some(range) = ranges.pop() {
            if !range.is_empty()
                && let Some(byte) = self.file.find_lock(range.clone()).at("lock", &self.path)?
                && range.contains(&byte)
            {
                ids.push(((byte - READERS.start) / 2) as u32);
                ranges.extend([range.start..byte, byte + 1..range.end]);
            }
        }
        ids.sort_unstable();
        Ok(ids)
    }

    /// Whether anyone else has this pin.
    pub fn is_pinned(&self, pin: u64) -> Result<bool> {
        Ok(self.file.find_lock(pin..pin + 1).at("lock", &self.path)?.is_some())
    }

    /// Which file it is.
    pub fn id(&self) -> Result<FileId> {
        Ok(self.file.metadata().at("inspect", &self.path)?.id())
    }

    /// Pins (shared) or claims for removal (exclusive). False if that conflicts just now.
    pub fn try_lock(&self, pins: Range<u64>, lock: Lock) -> Result<bool> {
        self.file.try_lock(pins, lock).at("lock", &self.path)
    }

    /// Pins all of `pins` but one that is claimed for removal just now, so that a reader need not
    /// wait for a slow deletion. False if more are claimed, and then some may be pinned.
    pub fn try_pin_all(&self, mut pins: Range<u64>) -> Result<bool> {
        while !self.try_lock(pins.clone(), Lock::Shared)? && pins.end - pins.start > 1 {
            let middle = pins.start.midpoint(pins.end);
            if self.try_lock(pins.start..middle, Lock::Shared)? {
                pins.start = middle;
            } else if self.try_lock(middle..pins.end, Lock::Shared)? {
                pins.end = middle;
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Lets go of pins or claims.
    pub fn unlock(&self, pins: Range<u64>) -> Result<()> {
        if pins.is_empty() { Ok(()) } else { self.file.unlock(pins).at("unlock", &self.path) }
    }

    /// Lets go of everything, whoever else still has this value.
    pub fn release(&self) {
        // If this fails, closing the file still releases the locks.
        _ = self.file.unlock(0..READERS.end);
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // A child between fork and exec shares the descriptor, so closing ours is not enough.
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use cairnlog_disk::Io;

    use super::*;

    #[test]
    fn a_reader_pins_around_one_removal_but_not_around_a_repair() {
        let (disk, dir) = (Disk::new(Io::Blocking).unwrap(), tempfile::tempdir().unwrap());
        let path = dir.path().join("lock");
        let writer = LockFile::writer(&disk, &path, dir.path()).unwrap();
        let pin_all = || {
            let reader = LockFile::reader(&disk, &path).unwrap().unwrap();
            reader.try_pin_all(0..PINS).unwrap().then_some(reader)
        };
        let claim = |pins| writer.try_lock(pins, Lock::Exclusive).unwrap();
        assert!(claim(5..6));
        let reader = pin_all().unwrap();
        assert!([0, 4, 6, 7, PINS - 1].into_iter().all(|pin| !claim(pin..pin + 1)));
        drop(reader);
        assert!(claim(0..PINS) && pin_all().is_none());
    }

    #[test]
    fn a_second_writer_is_told_who_the_first_is() {
        let (disk, dir) = (Disk::new(Io::Blocking).unwrap(), tempfile::tempdir().unwrap());
        let path = dir.path().join("lock");
        let first = LockFile::writer(&disk, &path, dir.path()).unwrap();
        let error = LockFile::writer(&disk, &path, dir.path()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Locked);
        assert!(error.to_string().ends_with(&format!("process {}", std::process::id())));
        drop(first);
        LockFile::writer(&disk, &path, dir.path()).unwrap();
    }
}
