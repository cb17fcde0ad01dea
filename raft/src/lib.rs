//! Log, vote and snapshot storage for Raft libraries, so that an application writes only its state
//! machine.
//!
//! Open a [`Store`] with [`options`], and hand it to an adapter. Each is a feature, and both are on
//! by default:
//!
//! | feature | library | start with |
//! |---|---|---|
//! | `openraft` | openraft 0.10.0-alpha.37 | `openraft::start` |
//! | `raft-rs` | raft 0.7 | `raft_rs::Storage::recover` |
//!
//! While Raft runs, the adapter must be alone in changing the log and the snapshots. Reading them,
//! and named values of the application's own, are fine.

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
