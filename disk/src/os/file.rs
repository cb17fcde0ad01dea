//! An open file on the real file system.

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rustix::fs::{Advice, AtFlags, FallocateFlags, Mode, OFlags, StatxFlags};
use rustix::io::{Errno, retry_on_intr};

use super::route::{Route, is_small_commit};
use super::{describe, lock, map, pool};
use crate::{Access, AlignedBuf, Completion, File, Lane, Lock, Mapping, Metadata, Open, Write};

#[derive(Debug)]
pub(super) struct OsFile {
    pub(super) file: fs::File,
    cache: Cache,
    locks: lock::Held,
    route: Route,
}

#[derive(Clone, Copy, Debug)]
enum Cache {
    Used,
    Bypassed {
        alignment: usize,
    },
    /// `O_DIRECT` was asked for and refused.
    Evicted,
}

impl OsFile {
    pub(super) fn open(path: &Path, how: Open, route: Route) -> io::Result<Self> {
        let access = match how.access {
            Access::Read => OFlags::RDONLY,
            Access::Write => OFlags::RDWR,
            Access::Create => OFlags::RDWR | OFlags::CREATE,
            Access::CreateNew => OFlags::RDWR | OFlags::CREATE | OFlags::EXCL,
        };
        // Without NONBLOCK, a pipe in a file's place would hang the open.
        let flags = access | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let mode = Mode::from_raw_mode(0o666);
        let file = fs::File::from(retry_on_intr(|| rustix::fs::open(path, flags, mode))?);
        let kind = file.metadata()?.file_type();
        if kind.is_dir() {
            return Err(Errno::ISDIR.into());
        } else if !kind.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        // Either call clears NONBLOCK, with which io_uring would return EAGAIN instead of waiting.
        let cache = match how.direct.then(|| direct_alignment(&file)) {
            Some(Some(alignment)) if rustix::fs::fcntl_setfl(&file, OFlags::DIRECT).is_ok() => {
                Cache::Bypassed { alignment }
            }
            asked => {
                rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
                if asked.is_some() { Cache::Evicted } else { Cache::Used }
            }
        };
        Ok(Self { file, cache, locks: lock::Held::default(), route })
    }

    /// Starts a write, or without one a sync.
    fn start(self: Arc<Self>, write: Option<Write>, done: Completion) {
        if let Some(ring) = self.route.ring_for(write.as_ref()) {
            return ring.start(self, write, done);
        }
        let is_small = write.as_ref().is_some_and(is_small_commit);
        let job = move || {
            let result = self.perform(write);
            // Whoever hears the completion may count on the descriptor being closed.
            drop(self);
            done(result);
        };
        if is_small {
            pool::spawn_io_next(Box::new(job));
        } else {
            pool::spawn(Lane::Io, Box::new(job));
        }
    }

    /// Carries out a started operation with plain system calls.
    pub(super) fn perform(&self, write: Option<Write>) -> io::Result<()> {
        if let Some(write) = write {
            self.write_all_at(&write.buf, write.offset)?;
            if !write.sync {
                return Ok(());
            }
        }
        self.sync_data()
    }

    fn read_direct(&self, buf: &mut [u8], offset: u64, alignment: usize) -> io::Result<usize> {
        let skip = (offset % alignment as u64) as usize;
        let mut blocks = AlignedBuf::zeroed((skip + buf.len()).next_multiple_of(alignment));
        let read = self.file.read_at(&mut blocks, offset - skip as u64)?;
        let len = read.saturating_sub(skip).min(buf.len());
        buf[..len].copy_from_slice(&blocks[skip..skip + len]);
        Ok(len)
    }

    #[allow(unsafe_code)]
    fn sync_range(&self, range: Range<u64>, flags: libc::c_uint) -> io::Result<()> {
        // To the kernel a length of zero means "to the end".
        let len = range.end.saturating_sub(range.start);
        let (Ok(start), Ok(len @ 1..)) = (range.start.try_into(), len.try_into()) else {
            return Ok(());
        };
        // SAFETY: the descriptor is open, and the call takes no pointer.
        match unsafe { libc::sync_file_range(self.file.as_raw_fd(), start, len, flags) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Reserves space by writing, for file systems without `fallocate`.
    fn append_zeros(&self, len: u64) -> io::Result<()> {
        let old = self.file.metadata()?.len();
        if old >= len {
            return Ok(());
        }
        // Direct writes come in whole units, and the space of a unit that is begun is there.
        let unit = self.alignment() as u64;
        let (mut at, end) = (old.next_multiple_of(unit), len.next_multiple_of(unit));
        let zeros = &crate::zeros()[..1 << 20];
        while at < end {
            let step = (end - at).min(zeros.len() as u64);
            self.write_all_at(&zeros[..step as usize], at)?;
            at += step;
        }
        self.file.set_len(len)
    }
}

impl Drop for OsFile {
    fn drop(&mut self) {
        // A started write holds this value, so none is in flight.
        self.locks.release(&self.file);
    }
}

/// The alignment that direct I/O on `file` needs, if it supports any that our buffers meet.
fn direct_alignment(file: &fs::File) -> Option<usize> {
    match rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN) {
        Ok(found) if found.stx_mask & StatxFlags::DIOALIGN.bits() != 0 => {
            let alignment = found.stx_dio_offset_align.max(found.stx_dio_mem_align) as usize;
            (alignment.is_power_of_two() && alignment <= AlignedBuf::ALIGN).then_some(alignment)
        }
        // Kernels before 6.1 and some file systems do not say; 4 KiB suits every common device.
        _ => Some(AlignedBuf::ALIGN),
    }
}

impl File for OsFile {
    fn alignment(&self) -> usize {
        match self.cache {
            Cache::Bypassed { alignment } => alignment,
            Cache::Used | Cache::Evicted => 1,
        }
    }

    fn metadata(&self) -> io::Result<Metadata> {
        self.file.metadata().map(describe)
    }

    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        match self.cache {
            Cache::Used => {}
            Cache::Bypassed { alignment } => return self.read_direct(buf, offset, alignment),
            // The kernel keeps a folio that the range covers only in part, so name the whole file.
            Cache::Evicted => rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed)?,
        }
        self.file.read_at(buf, offset)
    }

    fn write_at(&self, buf: &[u8], offset: u64) -> io::Result<usize> {
        self.file.write_at(buf, offset)
    }

    fn sync_data(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn start_write(self: Arc<Self>, write: Write, done: Completion) {
        self.start(Some(write), done);
    }

    fn start_sync(self: Arc<Self>, done: Completion) {
        self.start(None, done);
    }

    fn start_writeback(&self, range: Range<u64>) {
        // Without a WAIT flag, the call does not use up an error that a sync should report.
        _ = self.sync_range(range, libc::SYNC_FILE_RANGE_WRITE);
    }

    fn await_writeback(&self, range: Range<u64>) -> io::Result<()> {
        match self.sync_range(range, libc::SYNC_FILE_RANGE_WAIT_BEFORE) {
            // A sandbox that lacks or forbids the call started no writeback either.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) => {
                Ok(())
            }
            waited => waited,
        }
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        if len == 0 {
            return Ok(());
        }
        match retry_on_intr(|| rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, len)) {
            Err(Errno::OPNOTSUPP) => self.append_zeros(len),
            result => Ok(result?),
        }
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn map(&self, len: u64) -> io::Result<Box<dyn Mapping>> {
        Ok(Box::new(map::Map::new(&self.file, len)?))
    }

    fn try_lock(&self, range: Range<u64>, kind: Lock) -> io::Result<bool> {
        self.locks.try_lock(&self.file, range, kind)
    }

    fn unlock(&self, range: Range<u64>) -> io::Result<()> {
        self.locks.unlock(&self.file, range)
    }

    fn find_lock(&self, range: Range<u64>) -> io::Result<Option<u64>> {
        lock::find(&self.file, range)
    }
}
