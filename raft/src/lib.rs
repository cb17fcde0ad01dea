//! Log, vote and snapshot storage for Raft libraries, so that an application writes only its state
//! machine and its network.
//!
//! Open a [`Store`] with [`options`], and hand it to an adapter. Each is a feature, and none is on
//! by default:
//!
//! | feature | library | module |
//! |---|---|---|
//! | `openraft-09` | openraft 0.9 | `openraft_09` |
//! | `openraft-010` | openraft 0.10 | `openraft_010` |
//! | `openraft` | openraft 0.10.0-alpha.37 | `openraft` |
//! | `raft-rs` | raft 0.7, with `protobuf-codec` | `raft_rs` |
//! | `raft-engine` | imports a directory of raft-engine 0.4 | `raft_engine` |
//!
//! Each module re-exports the version of the library that it is built on. For raft-rs with
//! `prost-codec` there is the crate `cairnlog-raft-prost`.
//!
//! A node with many groups keeps them in [`Groups`], and sends their snapshots over a
//! [`SnapshotChannel`].
//!
//! A node heals damaged records from its peers with [`heal`] before it starts, and with
//! [`Store::keep_healed`] while it runs.
//!
//! While Raft runs, only the adapter may change the log, or install or delete a snapshot. With
//! openraft it also takes the snapshots; with raft-rs the application does, as that module shows.
//! Reading, backups and named values of the application's own are fine.

mod channel;
mod groups;
mod heal;
#[doc(hidden)]
pub mod internal;
#[cfg(feature = "openraft")]
pub mod openraft;
#[cfg(feature = "openraft-010")]
pub mod openraft_010;
#[cfg(feature = "openraft-09")]
pub mod openraft_09;
#[cfg(feature = "raft-engine")]
pub mod raft_engine;
#[cfg(feature = "raft-rs")]
pub mod raft_rs;

pub use cairnlog;
#[cfg(doc)]
use cairnlog::Store;
use cairnlog::{CommitBy, Options};
pub use channel::{Delivered, Offer, SnapshotChannel};
pub use groups::Groups;
pub use heal::{heal, heal_blocking};

/// The options of a replica's store, in which Raft decides what is committed and what is compacted.
/// So it can have no retention. All other options may be changed.
pub fn options() -> Options {
    Options::default().commit_by(CommitBy::Caller).auto_compact(false)
}
