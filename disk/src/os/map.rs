//! Read-only memory maps.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::{Advice, Mmap, MmapOptions};

use crate::Mapping;

#[derive(Debug)]
pub(super) struct Map(Mmap);

impl Map {
    pub(super) fn new(file: &File, len: u64) -> io::Result<Self> {
        if file.metadata()?.len() < len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let len = usize::try_from(len).map_err(|_| io::ErrorKind::OutOfMemory)?;
        // SAFETY: a map is sound while its bytes are neither changed nor cut off. The file covers
        // them now, and cairnlog maps only sealed files, under a lock that keeps every cairnlog
        // process from reusing them. Other programs must leave a store's files alone.
        unsafe { MmapOptions::new().len(len).map(file) }.map(Self)
    }
}

impl Mapping for Map {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    fn populate(&self, range: Range<usize>) -> io::Result<()> {
        let len = range.end.min(self.0.len()).saturating_sub(range.start);
        if len == 0 {
            return Ok(());
        }
        match self.0.advise_range(Advice::PopulateRead, range.start, len) {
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
