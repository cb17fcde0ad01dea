//! Continuous backups.
//!
//! An archiver's `run` follows a read-only view of a store or a set. It begins a `line` with an
//! ordinary backup, and then sends a `round` of what is new at each interval. Later backups, which
//! have the new snapshots, are made beside the rounds, while the `guard` watches the backlog.

mod guard;
mod handle;
mod line;
pub(super) mod read;
mod round;
mod run;
mod write;

pub use handle::{Archiver, ArchiverOptions};
