//! Open-file-description locks, which rustix does not wrap.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::{Mutex, PoisonError};

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_RDLCK, F_UNLCK, F_WRLCK, c_int, c_short, flock, off_t};

use crate::Lock;
use crate::internal::lock;

/// The exclusive locks of one open file.
///
/// Closing the file does not end them while a forked child shares its descriptor, so they are
/// given up by name. Shared locks are left to the kernel, since a map must keep its own.
#[derive(Debug, Default)]
pub(super) struct Held(Mutex<Vec<Range<u64>>>);

impl Held {
    pub(super) fn try_lock(&self, file: &File, range: Range<u64>, lock: Lock) -> io::Result<bool> {
        let kind = match lock {
            Lock::Shared => F_RDLCK,
            Lock::Exclusive => F_WRLCK,
        };
        match self.set(file, kind, range) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            set => set.map(|()| true),
        }
    }

    pub(super) fn unlock(&self, file: &File, range: Range<u64>) -> io::Result<()> {
        self.set(file, F_UNLCK, range)
    }

    pub(super) fn release(&mut self, file: &File) {
        for range in self.0.get_mut().unwrap_or_else(PoisonError::into_inner).drain(..) {
            // If this fails, the lock still ends with the last descriptor.
            _ = fcntl(file, F_OFD_SETLK, F_UNLCK, range);
        }
    }

    fn set(&self, file: &File, kind: c_int, range: Range<u64>) -> io::Result<()> {
        let mut held = lock(&self.0);
        fcntl(file, F_OFD_SETLK, kind, range.clone())?;
        let around = |old: Range<u64>| {
            [old.start..old.end.min(range.start), old.start.max(range.end)..old.end]
        };
        *held = held.drain(..).flat_map(around).filter(|rest| !rest.is_empty()).collect();
        held.extend((kind == F_WRLCK).then_some(range));
        Ok(())
    }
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

/// Whether it is certain that no other descriptor or map of the file exists, in any process. The
/// kernel grants a write lease only then.
#[allow(unsafe_code)]
pub(super) fn is_only_user(file: &File) -> bool {
    /// ext4, XFS and btrfs. Where one file system lies on another, a lease does not see a map.
    const PLAIN: [u32; 3] = [0xef53, 0x5846_5342, 0x9123_683e];
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: the descriptor is open, and these commands take a number.
    let set = |command, to: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, to) == 0 };
    rustix::fs::fstatfs(file).is_ok_and(|found| PLAIN.contains(&(found.f_type as u32)))
        // An open during the lease sends a signal. SIGIO would end the process, and this one is ignored.
        && set(F_SETSIG, libc::SIGURG)
        && set(libc::F_SETLEASE, libc::F_WRLCK)
        && set(libc::F_SETLEASE, libc::F_UNLCK)
}

#[cfg(test)]
mod tests {
    use super::super::directory::At;
    use super::super::file::OsFile;
    use super::super::route::Route;
    use super::super::runtime::Runtime;
    use crate::{File, Lock, Open};

    #[test]
    fn a_descriptor_in_a_forked_child_keeps_no_exclusive_lock() {
        let dir = tempfile::tempdir().unwrap();
        let (at, device) = (At::anywhere(&dir.path().join("file")), &Runtime::current().common);
        let open = || OsFile::open(&at, Open::CREATE, Route::Plain, device).unwrap();
        let (file, next) = (open(), open());
        assert!(file.try_lock(0..3, Lock::Exclusive).unwrap());
        assert!(file.try_lock(1..2, Lock::Shared).unwrap());
        let _inherited = file.file.try_clone().unwrap();
        drop(file);
        let free = [0, 1, 2].map(|at| next.try_lock(at..at + 1, Lock::Exclusive).unwrap());
        assert_eq!(free, [true, false, true]);
    }
}
