//! A durable journal of numbered records, written through io_uring and read through mmap.
//!
//! This crate stands alone. The `cairnlog` crate adds snapshots and ties them to the log.
//!
//! ```
//! use cairnlog_journal::{Batch, Entry, Journal, Options};
//!
//! # let dir = tempfile::tempdir()?;
//! let journal = Journal::open_blocking(dir.path(), Options::default())?;
//! let index = journal.append_blocking(b"paid 40")?; // durable when it returns
//!
//! // All of a batch happens, or none of it.
//! let batch = Batch::new().append(Entry::new(b"paid 2").term(7)).set_value("vote", b"node-3");
//! journal.write_blocking(batch)?;
//!
//! assert_eq!(journal.get(index)?.data(), &b"paid 40"[..]);
//! assert_eq!(journal.reader(..).count(), 2);
//! journal.close_blocking()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// `docs/internals/architecture.md` says what each module owns, and which it may import.
mod budget;
mod check;
mod commit;
mod format;
#[cfg(feature = "fuzzing")]
mod fuzzing;
#[cfg(test)]
mod golden;
mod heal;
mod histogram;
#[doc(hidden)]
pub mod internal;
mod journal;
mod log;
mod options;
mod read;
mod recovery;
mod repair;
mod segment;
mod set;
mod status;
mod ticket;

pub use budget::Budget;
pub use bytes::Bytes;
pub use cairnlog_base::{Damage, Error, ErrorKind, Progress, Result};
pub use cairnlog_disk::{Delay, Disk, DriverKind, Io, Task};
pub use check::{Finding, Loss, RepairStep, Report, verify, verify_blocking};
pub use commit::Accepted;
pub use histogram::Histogram;
pub use journal::{Follow, Hold, Journal, Overview, Reader, Stats};
pub use log::{Base, Batch, Entry, RecordWriter, Visibility};
pub use options::{CommitBy, Existence, Options};
pub use read::{Record, RecordRef};
pub use recovery::{OpenReport, TornTail};
pub use repair::{repair, repair_blocking};
pub use set::{JournalSet, SetReport, SetStats};

/// The limits that no option changes.
pub mod limits {
    /// The smallest segment size.
    pub const MIN_SEGMENT_SIZE: u64 = 64 << 10;
    /// The largest segment size.
    pub const MAX_SEGMENT_SIZE: u64 = 1 << 30;
    /// The most segments that a journal [preallocates](crate::Journal::preallocate).
    pub const MAX_PREALLOCATED_SEGMENTS: u64 = 4096;
    /// The highest that [`Options::max_batch_bytes`](crate::Options::max_batch_bytes) can be set.
    pub const MAX_BATCH_BYTES: usize = 512 << 20;
    /// The most that a batch may take on disk, with all its headers.
    pub const MAX_ENCODED_BATCH_BYTES: usize = 1 << 30;
    /// The most that all named values may take: names, contents and 22 bytes each.
    pub const MAX_VALUES_BYTES: usize = 64 << 10;
    /// The most holds that a journal keeps.
    pub const MAX_HOLDS: usize = 4096;
    /// The longest name of a value, a hold or a member, and the longest label, in bytes.
    pub const MAX_NAME_BYTES: usize = 128;
    /// The most members that a set has.
    pub const MAX_MEMBERS: usize = 100_000;
    /// The smallest size of a set's shared journal.
    pub const MIN_SHARED_SIZE: u64 = 4 << 20;
    /// The largest size of a set's shared journal.
    pub const MAX_SHARED_SIZE: u64 = 8 << 30;
    /// The highest index, and the highest position.
    pub const MAX_INDEX: u64 = u64::MAX - 1;
}

/// A simulated machine, to crash-test a service on. It needs the feature `sim`.
/// [`cairnlog_disk::sim`] says what a power cut or a fault may do.
#[cfg(feature = "sim")]
pub mod sim {
    pub use cairnlog_disk::sim::{Config, Effect, Fault, Keep, Op, OpKind, Rule, Sim, Unsynced};
    pub use cairnlog_disk::{Entry as DirEntry, FileKind};
}
