//! Crash-safe, verified snapshots of a directory tree, and their transfer.
//!
//! A snapshot is a tree of files and a checksummed manifest. It appears whole or not at all, and
//! costs only the files that it does not share with an earlier one.
//!
//! ```
//! use cairnlog_snapshot::{Covers, Options, Progress, Snapshots};
//!
//! # let dir = tempfile::tempdir()?;
//! let snapshots = Snapshots::open_blocking(&dir, Options::default())?;
//!
//! let pending = snapshots.begin_blocking()?;
//! std::fs::write(pending.dir().join("balance"), "40")?;
//! pending.persist_blocking(Covers::through(7))?;
//!
//! let latest = snapshots.latest()?.expect("just persisted");
//! latest.verify_blocking(Progress::default())?;
//! assert_eq!(std::fs::read(latest.dir().join("balance"))?, b"40");
//! snapshots.close_blocking()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A snapshot travels in any of three ways, each verified, resumable and incremental:
//!
//! | over | sender | receiver |
//! |---|---|---|
//! | your own RPC | [`Snapshot::chunks`] | [`Snapshots::receiver`] |
//! | a byte stream, once | [`Snapshot::send`] | [`Snapshots::receive`] |
//! | a byte stream, for good | [`Replicator`] | [`Snapshots::replicate_from`] |

mod catalog;
mod check;
mod covers;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod gate;
mod id;
mod info;
pub mod limits;
mod listener;
mod location;
mod manifest;
mod nest;
mod open;
mod options;
mod pace;
mod pending;
mod publish;
mod receive;
mod remove;
mod replicate;
mod restore;
mod scrub;
mod seal;
mod shared;
mod shrink;
mod site;
mod snapshot;
mod snapshots;
mod sparse;
mod stored;
mod transfer;
mod tree;
mod unsynced;
mod workdir;
mod workers;

pub use bytes::Bytes;
pub use cairnlog_base::{Damage, Error, ErrorKind, Progress, Result};
pub use cairnlog_disk::{Delay, Disk, DriverKind, Io, Task};
pub use covers::Covers;
pub use id::{Digest, SnapshotId};
pub use info::{FileInfo, SnapshotInfo, Stats};
pub use listener::{Event, Listener};
pub use options::Options;
pub use pending::Pending;
pub use publish::{PersistOutcome, Persisted};
pub use receive::{Received, Receiver};
pub use replicate::{Follower, FollowerStatus, Replicator, ReplicatorOptions};
pub use snapshot::Snapshot;
pub use snapshots::Snapshots;
pub use transfer::{Chunk, ChunkReader, Sent, Transfer};

/// What the `cairnlog` crate needs to tie snapshots to a journal. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::check::is_missing_directory;
    pub use crate::covers::{CoversExt, Stated};
    #[cfg(feature = "fuzzing")]
    pub use crate::fuzzing::*;
    pub use crate::location::Location;
    pub use crate::nest::Nest;
    pub use crate::options::StoreOptionsExt;
    pub use crate::pending::PendingExt;
    pub use crate::receive::ReceivedExt;
    pub use crate::scrub::Scrub;
    pub use crate::seal::Sealed;
    pub use crate::snapshot::SnapshotExt;
    pub use crate::snapshots::SnapshotsExt;
    pub use crate::transfer::{Chunker, Piece, PiecesExt};
    pub use crate::workdir::is_incoming;
}

/// A simulated machine, to crash-test a service on. It needs the feature `sim`.
/// [`cairnlog_disk::sim`] says what a power cut or a fault may do.
#[cfg(feature = "sim")]
pub mod sim {
    pub use cairnlog_disk::sim::{Config, Effect, Fault, Keep, Op, OpKind, Rule, Sim, Unsynced};
    pub use cairnlog_disk::{Entry as DirEntry, FileKind};
}
