//! Telling a machine that is short of something from one that is broken.

use std::io;
use std::sync::{Mutex, MutexGuard, Weak};

use libc::{EAGAIN, EDQUOT, EMFILE, ENFILE, ENOBUFS, ENOLCK, ENOMEM, ENOSPC};

use crate::internal::{PerProcess, lock};

/// Something that a call needed, and that may be there again later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// File descriptors, of the process or the system.
    Descriptors,
    /// Room on the disk or in a quota.
    Space,
    /// Memory, threads or other tables of the kernel's.
    Memory,
}

impl Shortage {
    /// The shortage that an `errno` stands for, if any.
    pub fn of(errno: Option<i32>) -> Option<Self> {
        match errno? {
            EMFILE | ENFILE => Some(Self::Descriptors),
            ENOSPC | EDQUOT => Some(Self::Space),
            ENOMEM | EAGAIN | ENOBUFS | ENOLCK => Some(Self::Memory),
            _ => None,
        }
    }
}

/// The error for an allocation that failed.
pub fn out_of_memory() -> io::Error {
    io::Error::from_raw_os_error(ENOMEM)
}

/// Sets the length of `bytes`, padding with zeros, or fails where `resize` would end the process.
pub fn try_resize(bytes: &mut Vec<u8>, len: usize) -> io::Result<()> {
    bytes.try_reserve_exact(len.saturating_sub(bytes.len())).map_err(|_| out_of_memory())?;
    bytes.resize(len, 0);
    Ok(())
}

/// Keeps files open only to save opening them again.
pub trait DescriptorCache: Send + Sync {
    /// Closes all of them.
    fn clear(&self);
}

fn caches() -> MutexGuard<'static, Vec<Weak<dyn DescriptorCache>>> {
    static CACHES: PerProcess<Mutex<Vec<Weak<dyn DescriptorCache>>>> = PerProcess::new();
    lock(CACHES.get(Mutex::default))
}

/// Has `cache` cleared whenever the library finds no descriptor free.
pub fn register_cache(cache: Weak<dyn DescriptorCache>) {
    let mut caches = caches();
    if caches.len() == caches.capacity() {
        caches.retain(|cache| cache.strong_count() > 0);
        // Room for as many again keeps this sweep rare.
        let live = caches.len();
        caches.reserve(live);
    }
    caches.push(cache);
}

/// Calls `open`, and if no descriptor is free, once more after clearing the caches.
pub(crate) fn with_descriptor<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    match open() {
        Err(error) if Shortage::of(error.raw_os_error()) == Some(Shortage::Descriptors) => {
            let caches: Vec<_> = caches().iter().filter_map(Weak::upgrade).collect();
            caches.iter().for_each(|cache| cache.clear());
            open()
        }
        opened => opened,
    }
}
