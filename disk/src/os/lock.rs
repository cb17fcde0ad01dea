//! Open-file-description locks, which rustix does not wrap.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_RDLCK, F_UNLCK, F_WRLCK, c_int, c_short, flock, off_t};

use crate::Lock;

pub(super) fn try_lock(file: &File, range: Range<u64>, lock: Lock) -> io::Result<bool> {
    let kind = match lock {
        Lock::Shared => F_RDLCK,
        Lock::Exclusive => F_WRLCK,
    };
    match fcntl(file, F_OFD_SETLK, kind, range) {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

pub(super) fn unlock(file: &File, range: Range<u64>) -> io::Result<()> {
    fcntl(file, F_OFD_SETLK, F_UNLCK, range).map(drop)
}

pub(super) fn find(file: &File, range: Range<u64>) -> io::Result<Option<u64>> {
    let found = fcntl(file, F_OFD_GETLK, F_WRLCK, range)?;
    Ok((c_int::from(found.l_type) != F_UNLCK).then_some(found.l_start as u64))
}

fn fcntl(file: &File, command: c_int, kind: c_int, range: Range<u64>) -> io::Result<flock> {
    // To the kernel a length of zero means "to the end", so an empty range must not reach it.
    let (start, end) = match (off_t::try_from(range.start), off_t::try_from(range.end)) {
        (Ok(start), Ok(end)) if start < end => (start, end),
        _ => return Err(io::ErrorKind::InvalidInput.into()),
    };
    // SAFETY: `flock` holds only integers, so all zeros is a value. Its fields vary by platform.
    let mut request: flock = unsafe { std::mem::zeroed() };
    request.l_type = kind as c_short;
    request.l_whence = libc::SEEK_SET as c_short;
    request.l_start = start;
    request.l_len = end - start;
    // SAFETY: the descriptor is open, and both commands take a pointer to one live `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut request) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(request),
    }
}
