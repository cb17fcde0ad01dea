//! Log, vote and snapshot storage for Raft libraries, so that an application writes only its state
//! machine.
//!
//! Open a [`Store`] with [`options`], and hand it to an adapter. Each is a feature, and neither is on
//! by default:
//!
//! | feature | library | start with |
//! |---|---|---|
//! | `openraft` | openraft 0.10.0-alpha.37 | `openraft::start` |
//! | `raft-rs` | raft 0.7 | `raft_rs::Storage::recover` |
//!
//! Each module re-exports the version of the library that it is built on.
//!
//! While Raft runs, only the adapter may change the log, or install or delete a snapshot. With
//! openraft it also takes the snapshots; with raft-rs the application does, as that module shows.
//! Reading, backups and named values of the application's own are fine.

#[cfg(feature = "openraft")]
pub mod openraft;
#[cfg(feature = "raft-rs")]
pub mod raft_rs;
#[cfg(any(feature = "openraft", feature = "raft-rs"))]
mod replica;

pub use cairnlog;
#[cfg(doc)]
use cairnlog::Store;
use cairnlog::{CommitBy, Options};

/// The options of a replica's store, in which Raft decides what is committed and what is compacted.
/// All others may be changed.
pub fn options() -> Options {
    Options::default().commit_by(CommitBy::Caller).auto_compact(false)
}
