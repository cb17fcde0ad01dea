//! Crash-safe, verified snapshots of a directory tree.
//!
//! A snapshot is a tree of files and a checksummed manifest. It appears whole or not at all, and
//! costs only the files that it does not share with an earlier one.
//!
//! ```
//! use cairnlog_snapshot::{Covers, Disk, Io, Options, Progress, Snapshots};
//!
//! # let dir = tempfile::tempdir()?;
//! let snapshots = Snapshots::open_blocking(&Disk::new(Io::Auto)?, &dir, Options::new())?;
//!
//! let pending = snapshots.begin_blocking()?;
//! std::fs::write(pending.dir().join("balance"), "40")?;
//! pending.persist_blocking(Covers::through(7))?;
//!
//! let latest = snapshots.latest()?.expect("just persisted");
//! latest.verify_blocking(Progress::default())?;
//! assert_eq!(std::fs::read(latest.dir().join("balance"))?, b"40");
//! snapshots.close_blocking();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod catalog;
mod check;
mod covers;
mod id;
mod info;
pub mod limits;
mod listener;
mod manifest;
mod open;
mod options;
mod pending;
mod publish;
mod remove;
mod restore;
mod scrub;
mod seal;
mod shared;
mod snapshot;
mod snapshots;
mod stored;
mod tree;
mod workdir;
mod workers;

pub use cairnlog_base::{Damage, Error, ErrorKind, Progress, Result};
pub use cairnlog_disk::{Disk, Io};
pub use covers::Covers;
pub use id::{Hash, SnapshotId};
pub use info::{FileInfo, SnapshotInfo, Stats};
pub use listener::{Event, Listener};
pub use options::Options;
pub use pending::Pending;
pub use publish::{Outcome, Persisted};
#[doc(hidden)]
pub use remove::RetentionHold;
#[doc(hidden)]
pub use scrub::Scrub;
#[doc(hidden)]
pub use seal::Sealed;
pub use snapshot::Snapshot;
pub use snapshots::Snapshots;
