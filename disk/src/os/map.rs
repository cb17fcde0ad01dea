//! Read-only memory maps.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use memmap2::{Advice, Mmap, MmapOptions, MmapRaw};

use crate::Mapping;

#[derive(Debug)]
pub(super) struct Map {
    map: Mmap,
    is_scanned: AtomicBool,
}

/// Whoever loads this much at once is scanning.
const SCAN: usize = 1 << 20;

impl Map {
    pub(super) fn new(file: &File, len: u64) -> io::Result<Self> {
        if file.metadata()?.len() < len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let len = usize::try_from(len).map_err(|_| io::ErrorKind::OutOfMemory)?;
        // SAFETY: a map is sound while its bytes are neither changed nor cut off. The file covers
        // them now, and cairnlog maps only sealed files that no cairnlog process will write to again
        // while the map lives. Other programs must leave a store's files alone.
        let map = unsafe { MmapOptions::new().len(len).map(file) }?;
        Ok(Self { map, is_scanned: false.into() })
    }
}

impl Mapping for Map {
    fn bytes(&self) -> &[u8] {
        &self.map
    }

    fn populate(&self, range: Range<usize>) -> io::Result<()> {
        let len = range.end.min(self.map.len()).saturating_sub(range.start);
        if len == 0 {
            return Ok(());
        }
        if len >= SCAN && !self.is_scanned.swap(true, Relaxed) {
            // The kernel then reads megabytes ahead of a fault while the scan goes on, and into huge
            // pages where it can. Not before, since that would be a waste for a point read.
            _ = self.map.advise(Advice::HugePage);
        }
        match self.map.advise_range(Advice::PopulateRead, range.start, len) {
            // Kernels before 5.14 lack the advice, and load the pages on first touch.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            // EFAULT stands for the SIGBUS that touching the pages would have raised.
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => {
                Err(io::Error::from_raw_os_error(libc::EIO))
            }
            result => result,
        }
    }
}

/// Keeps a file's inode in the kernel's memory without a descriptor, by a map that is never read.
#[derive(Debug)]
pub(super) struct Resident(#[expect(dead_code, reason = "it acts by living")] MmapRaw);

static RESIDENTS: AtomicUsize = AtomicUsize::new(0);

impl Resident {
    /// A quarter of the maps that Linux allows a process by default.
    const MOST: usize = 16 << 10;

    pub(super) fn new(file: &File) -> Option<Self> {
        let has_room = RESIDENTS.load(Relaxed) < Self::MOST;
        let map = has_room.then(|| MmapOptions::new().len(1).map_raw_read_only(file))?.ok()?;
        RESIDENTS.fetch_add(1, Relaxed);
        Some(Self(map))
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        RESIDENTS.fetch_sub(1, Relaxed);
    }
}
