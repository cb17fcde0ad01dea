//! What a driver provides for an open file.

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

use crate::{AlignedBuf, Metadata};

/// What an open file may be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read an existing file.
    Read,
    /// Read and write an existing file.
    Write,
    /// Read and write a file, created if it is missing.
    Create,
    /// Read and write a file that must not exist yet.
    CreateNew,
}

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Open {
    /// What it may be used for.
    pub access: Access,
    /// Whether reads and writes go past the page cache. Where the file system refuses
    /// `O_DIRECT`, writes are buffered and reads drop the cached pages first.
    pub direct: bool,
}

impl Open {
    /// See [`Access::Read`].
    pub const READ: Self = Self::buffered(Access::Read);
    /// See [`Access::Write`].
    pub const WRITE: Self = Self::buffered(Access::Write);
    /// See [`Access::Create`].
    pub const CREATE: Self = Self::buffered(Access::Create);
    /// See [`Access::CreateNew`].
    pub const CREATE_NEW: Self = Self::buffered(Access::CreateNew);

    const fn buffered(access: Access) -> Self {
        Self { access, direct: false }
    }

    /// The same, past the page cache or through it.
    #[must_use]
    pub const fn direct(self, direct: bool) -> Self {
        Self { direct, ..self }
    }
}

/// A kind of lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Conflicts with exclusive locks only.
    Shared,
    /// Conflicts with all others. Needs a writable file.
    Exclusive,
}

/// A write for [`File::start_write`].
#[derive(Debug)]
pub struct Write {
    /// The bytes. The driver owns them until the write has completed.
    pub buf: AlignedBuf,
    /// Where they go.
    pub offset: u64,
    /// Whether a [`File::sync_data`] follows before the completion.
    pub sync: bool,
}

/// Hears the outcome of a started operation, on [`Lane::Io`](crate::Lane::Io).
pub type Completion = Box<dyn FnOnce(io::Result<()>) + Send>;

/// See [`File::remember_errors`].
pub type Reminder = Box<dyn fmt::Debug + Send + Sync>;

/// A read-only map of the start of a file. It keeps the file's contents alive, and on most file
/// systems its locks, though not on overlayfs.
pub trait Mapping: fmt::Debug + Send + Sync {
    /// The mapped bytes.
    fn bytes(&self) -> &[u8];
    /// Loads `range`, so that a device error is returned here and not raised as `SIGBUS`.
    fn populate(&self, range: Range<usize>) -> io::Result<()>;
}

/// An open file. All calls may block, but those that take a [`Completion`].
///
/// Locks belong to the open file, not to the process: two opens of one path conflict. They
/// last until the file and its started operations are gone. Lock offsets are
/// below 2⁶³ and need not lie within the file.
pub trait File: fmt::Debug + Send + Sync {
    /// What the address, offset and length of a write must be multiples of: a power of two up
    /// to [`AlignedBuf::ALIGN`], and 1 if writes are buffered. Reads need no alignment.
    fn alignment(&self) -> usize;
    /// Describes the file.
    fn metadata(&self) -> io::Result<Metadata>;
    /// Reads some bytes; none only at the end of the file.
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Writes some of the bytes, a multiple of the alignment.
    fn write_at(&self, buf: &[u8], offset: u64) -> io::Result<usize>;
    /// Makes durable the file's length and every write that completed before this call,
    /// through any descriptor.
    fn sync_data(&self) -> io::Result<()>;
    /// Starts writing all of a buffer. `done` is never called within this call.
    fn start_write(self: Arc<Self>, write: Write, done: Completion);
    /// Starts a [`sync_data`](Self::sync_data). `done` is never called within this call.
    fn start_sync(self: Arc<Self>, done: Completion);
    /// Reserves space for the first `len` bytes, growing the file with zeros if it is shorter.
    fn allocate(&self, len: u64) -> io::Result<()>;
    /// Cuts the file, or grows it without reserving space.
    fn set_len(&self, len: u64) -> io::Result<()>;
    /// Maps the first `len` bytes, and fails if the file is shorter. The caller must keep
    /// others from changing or cutting those bytes.
    fn map(&self, len: u64) -> io::Result<Box<dyn Mapping>>;
    /// Locks `range`, or returns false at once if another open file's lock conflicts.
    fn try_lock(&self, range: Range<u64>, lock: Lock) -> io::Result<bool>;
    /// Gives up this file's locks within `range`.
    fn unlock(&self, range: Range<u64>) -> io::Result<()>;
    /// Where one of the locks starts that other open files hold within `range`.
    fn find_lock(&self, range: Range<u64>) -> io::Result<Option<u64>>;

    /// Writes all of `buf` and makes it durable, as with `O_DSYNC`. It need cover no other write.
    fn write_through(&self, buf: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(buf, offset).and_then(|()| self.sync_data())
    }

    /// Starts a [`write_through`](Self::write_through). `done` is never called within this call.
    fn start_write_through(self: Arc<Self>, buf: AlignedBuf, offset: u64, done: Completion) {
        self.start_write(Write { buf, offset, sync: true }, done);
    }

    /// Hints that buffered writes within `range` may go to the device now, so that a later sync
    /// has less to wait for. It makes nothing durable, and leaves errors for that sync to report.
    fn start_writeback(&self, _range: Range<u64>) {}

    /// Waits for the writeback that was started within `range`. It makes nothing durable. An error
    /// counts as a failed sync, and no later sync need report it again.
    fn await_writeback(&self, _range: Range<u64>) -> io::Result<()> {
        Ok(())
    }

    /// Sees to it that, while the result lives, a sync through another descriptor hears of any
    /// failure to write the file back. The kernel forgets that when it evicts a file that nobody
    /// has open. It may instead sync the file now, which covers only what has been written.
    fn remember_errors(&self) -> io::Result<Option<Reminder>> {
        Ok(None)
    }

    /// Whether it is certain that the file has no name left, and that nobody else has it open or
    /// mapped. Cutting it then harms no one.
    fn is_abandoned(&self) -> bool {
        false
    }

    /// Fills `buf`, or as much of it as the file has, and returns how much that is.
    fn read_full_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut done = 0;
        while done < buf.len() {
            match self.read_at(&mut buf[done..], offset + done as u64) {
                Ok(0) => break,
                Ok(n) => done += n,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(done)
    }

    /// Writes all of `buf`.
    fn write_all_at(&self, buf: &[u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < buf.len() {
            match self.write_at(&buf[done..], offset + done as u64) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(n) => done += n,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
