//! The one interface between cairnlog and the machine: files, directories, locks, maps,
//! threads, time and randomness.
//!
//! Everything above this crate goes through a [`Disk`], so the same journal and snapshot code
//! runs on io_uring, on plain system calls, and on a seeded simulation.
//!
//! This crate is internal to cairnlog. Only what the others re-export is kept from release to release.
//!
//! ```
//! use cairnlog_disk::{Disk, Io};
//!
//! let disk = Disk::new(Io::Auto)?;
//! println!("writing through {}", disk.kind());
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! # Rules for code that uses a `Disk`
//!
//! Storage logic is plain blocking code, moved to a library thread by `Disk::run`. A
//! simulation runs all of it on one thread and switches at any call into the disk, so:
//!
//! - never hold a blocking mutex across a call that does I/O;
//! - a job never waits for another job: await between jobs instead;
//! - enter a directory before working in it, so that the work stays there and on its device;
//! - take threads, time and randomness from the disk, never from `std`.

mod anchor;
mod buffer;
mod cpu;
mod crc;
mod disk;
mod driver;
mod file;
mod os;
mod process;
mod readers;
mod shortage;
#[cfg(feature = "sim")]
pub mod sim;
mod task;

pub use buffer::{AlignedBuf, zeros};
pub use disk::{Disk, Io};
pub use driver::{
    Driver, DriverKind, Entry, FileId, FileKind, Job, Lane, Metadata, Waiter, Watcher,
};
pub use file::{Access, Completion, File, Lock, Mapping, Open, Reminder, Write};
pub use readers::Readers;
pub use task::{Delay, Task};

/// What cairnlog's other crates use. It may change in any release.
#[doc(hidden)]
pub mod internal {
    use std::sync::{Mutex, MutexGuard, PoisonError};

    pub use crate::anchor::Left;
    pub use crate::cpu::{prefetch, prefetch_next};
    pub use crate::crc::{crc32c, crc32c_append, crc32c_of_three};
    pub use crate::disk::DiskExt;
    pub use crate::process::PerProcess;
    pub use crate::readers::readers_reaching;
    pub use crate::shortage::{
        DescriptorCache, Shortage, out_of_memory, register_cache, try_resize,
    };
    #[cfg(feature = "sim")]
    pub use crate::sim::{config::ConfigExt, control::SimExt, outside::SimFilesExt};

    /// Locks a mutex. What cairnlog keeps in one is consistent between statements, so a panic on
    /// another thread is no reason for a second one here.
    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
