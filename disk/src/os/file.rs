//! An open file on the real file system.

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::{fs, io};

use rustix::fs::{Advice, AtFlags, FallocateFlags, OFlags, StatxFlags};
use rustix::io::{Errno, ReadWriteFlags, pwritev2, retry_on_intr};

use super::device::Device;
use super::directory::{At, describe_open};
use super::operation::{Covers, Operation};
use super::owner::Gift;
use super::route::Route;
use super::runtime::Runtime;
use super::{lock, map};
use crate::{Access, AlignedBuf, Completion, File, Lock, Mapping, Metadata, Open, Reminder, Write};

#[derive(Debug)]
pub(super) struct OsFile {
    pub(super) file: fs::File,
    cache: Cache,
    locks: lock::Held,
    pub(super) route: Route,
    pub(super) device: &'static Device,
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
    pub(super) fn open(
        at: &At,
        how: Open,
        route: Route,
        device: &'static Device,
    ) -> io::Result<Self> {
        let access = match how.access {
            Access::Read => OFlags::RDONLY,
            Access::Write => OFlags::RDWR,
            Access::Create => OFlags::RDWR | OFlags::CREATE,
            Access::CreateNew => OFlags::RDWR | OFlags::CREATE | OFlags::EXCL,
        };
        // Without NONBLOCK, a pipe in a file's place would hang the open.
        let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY;
        let gift = if access.contains(OFlags::CREATE) { Gift::at(at)? } else { None };
        let file = fs::File::from(gift.map_or_else(|| at.open(flags), |gift| gift.open(flags))?);
        let found = file.metadata()?;
        let kind = found.file_type();
        if kind.is_dir() {
            return Err(Errno::ISDIR.into());
        } else if !kind.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        let cache = match how.direct.then(|| go_direct(&file, &found)).flatten() {
            Some(alignment) => Cache::Bypassed { alignment },
            None => {
                // This clears NONBLOCK, with which io_uring would return EAGAIN and not wait.
                rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
                if how.direct { Cache::Evicted } else { Cache::Used }
            }
        };
        Ok(Self { file, cache, locks: lock::Held::default(), route, device })
    }

    fn read_direct(&self, buf: &mut [u8], offset: u64, alignment: usize) -> io::Result<usize> {
        let skip = (offset % alignment as u64) as usize;
        let len = (skip + buf.len()).next_multiple_of(alignment).min(AlignedBuf::PIECE);
        let mut blocks = AlignedBuf::piece(len)?;
        blocks.resize(len);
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
        // A started write holds this value, so none is in flight. After a fork the locks are the
        // parent's.
        if !self.device.is_inherited() {
            self.locks.release(&self.file);
        }
    }
}

/// Sets `O_DIRECT` alone on `file` and gives the alignment that it needs, if our buffers meet that.
fn go_direct(file: &fs::File, found: &fs::Metadata) -> Option<usize> {
    let stated = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok();
    let stated = stated.filter(|found| found.stx_mask & StatxFlags::DIOALIGN.bits() != 0);
    let stated = stated.map(|it| it.stx_dio_offset_align.max(it.stx_dio_mem_align) as usize);
    let alignment = stated.unwrap_or(AlignedBuf::ALIGN);
    let is_set = alignment.is_power_of_two()
        && alignment <= AlignedBuf::ALIGN
        && rustix::fs::fcntl_setfl(file, OFlags::DIRECT).is_ok();
    (is_set && (stated.is_some() || takes_4_kib(file, found))).then_some(alignment)
}

/// Kernels before 6.1 and some file systems do not state their alignment, and ZFS wants whole
/// pages, which may be larger. So it is tried, once for each device.
fn takes_4_kib(file: &fs::File, found: &fs::Metadata) -> bool {
    let known = &Runtime::current().device(found.dev()).takes_4_kib;
    if known.get().is_none() && found.len() >= 2 * AlignedBuf::ALIGN as u64 {
        let mut block = AlignedBuf::zeroed(AlignedBuf::ALIGN);
        match file.read_at(&mut block, AlignedBuf::ALIGN as u64) {
            Ok(_) => _ = known.set(true),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => _ = known.set(false),
            Err(_) => {}
        }
    }
    known.get().copied().unwrap_or_else(|| rustix::param::page_size() <= AlignedBuf::ALIGN)
}

impl File for OsFile {
    fn alignment(&self) -> usize {
        match self.cache {
            Cache::Bypassed { alignment } => alignment,
            Cache::Used | Cache::Evicted => 1,
        }
    }

    fn metadata(&self) -> io::Result<Metadata> {
        describe_open(&self.file)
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
        Operation::start(self, Some(write), Covers::File, done);
    }

    fn start_sync(self: Arc<Self>, done: Completion) {
        Operation::start(self, None, Covers::File, done);
    }

    fn write_through(&self, buf: &[u8], offset: u64) -> io::Result<()> {
        // The call would take the highest offset to mean the descriptor's position.
        i64::try_from(offset).map_err(|_| Errno::INVAL)?;
        let mut done = 0;
        while done < buf.len() {
            let (rest, at) = (&buf[done..], offset + done as u64);
            match pwritev2(&self.file, &[io::IoSlice::new(rest)], at, ReadWriteFlags::DSYNC) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(n) => done += n,
                Err(Errno::INTR) => {}
                // A sandbox or a file system lacks the call or the flag.
                Err(Errno::NOSYS | Errno::OPNOTSUPP | Errno::PERM) => {
                    return self.write_all_at(rest, at).and_then(|()| self.sync_data());
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn start_write_through(self: Arc<Self>, buf: AlignedBuf, offset: u64, done: Completion) {
        Operation::start(self, Some(Write { buf, offset, sync: true }), Covers::OwnWrite, done);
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

    fn remember_errors(&self) -> io::Result<Option<Reminder>> {
        match map::Resident::new(&self.file) {
            Some(resident) => Ok(Some(Box::new(resident))),
            None => self.sync_data().map(|()| None),
        }
    }

    fn is_abandoned(&self) -> bool {
        self.file.metadata().is_ok_and(|found| found.nlink() == 0) && lock::is_only_user(&self.file)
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
        if self.device.is_inherited() { Ok(()) } else { self.locks.unlock(&self.file, range) }
    }

    fn find_lock(&self, range: Range<u64>) -> io::Result<Option<u64>> {
        lock::find(&self.file, range)
    }
}
