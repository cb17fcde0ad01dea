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
#[doc(hidden)]
pub mod cpu;
mod disk;
mod driver;
mod file;
mod os;
mod process;
mod shortage;
#[cfg(feature = "sim")]
pub mod sim;
mod task;

pub use anchor::Left;
pub use buffer::{AlignedBuf, zeros};
pub use disk::{Disk, Io};
pub use driver::{
    Driver, DriverKind, Entry, FileId, FileKind, Job, Lane, Metadata, Waiter, Watcher,
};
pub use file::{Access, Completion, File, Lock, Mapping, Open, Reminder, Write};
#[doc(hidden)]
pub use process::PerProcess;
#[doc(hidden)]
pub use shortage::{DescriptorCache, Shortage, out_of_memory, register_cache, try_resize};
pub use task::{Delay, Task};
