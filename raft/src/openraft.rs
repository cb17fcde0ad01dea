//! Storage for the pre-release 0.10.0-alpha.37 of [openraft](https://docs.rs/openraft). All of
//! [`openraft_010`] works with that version too, and has the same types.
//!
//! Implement [`State`], and [`start`] gives the two halves that `Raft::new` takes:
//!
//! ```
//! use std::{fs, io, path::Path};
//!
//! use cairnlog_raft::cairnlog::{Snapshot, Store};
//! use cairnlog_raft::openraft::{Saving, State, start};
//! use openraft::{EntryPayload, type_config::alias::EntryOf};
//!
//! openraft::declare_raft_types!(Types: D = u64, R = u64);
//!
//! struct Total(u64);
//!
//! impl State<Types> for Total {
//!     fn apply(&mut self, entry: EntryOf<Types>) -> io::Result<u64> {
//!         if let EntryPayload::Normal(amount) = entry.payload {
//!             self.0 += amount;
//!         }
//!         Ok(self.0)
//!     }
//!
//!     fn save(&mut self, dir: &Path) -> io::Result<Saving> {
//!         fs::write(dir.join("total"), self.0.to_string()).map(|()| Saving::done())
//!     }
//!
//!     fn load(&mut self, snapshot: &Snapshot) -> io::Result<()> {
//!         let text = fs::read_to_string(snapshot.dir().join("total"))?;
//!         self.0 = text.parse().map_err(io::Error::other)?;
//!         Ok(())
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let store = Store::open(dir.path(), cairnlog_raft::options()).await?;
//! let (log, machine) = start(&store, Total(0)).await?;
//! // openraft::Raft::new(id, config, network, log, machine).await?
//! # Ok(())
//! # }
//! ```
//!
//! The network sends a snapshot with [`SnapshotData::send`], and takes one with [`receive`].
//! Like openraft itself, this module is async only.

use cairnlog::{Result, Store};
use futures_io::{AsyncRead, AsyncWrite};
pub use openraft;
use openraft::Raft;
use openraft::raft::SnapshotResponse;

use crate::openraft_010;
pub use crate::openraft_010::{
    HasTerm, LogStore, Saving, SnapshotBuilder, SnapshotData, State, StateMachine, TypeConfig,
};

/// Like [`openraft_010::start()`], but without the node's id. So it makes any stored vote
/// uncommitted, also a follower's, which this version of openraft does not rely on.
///
/// What it changes is durable on return, and dropping the future does no harm.
pub async fn start<C: TypeConfig, S: State<C>>(
    store: &Store,
    state: S,
) -> Result<(LogStore<C>, StateMachine<C, S>)> {
    openraft_010::start_as(store, None, state).await
}

/// [`openraft_010::receive`], for a Raft on a [`StateMachine`]. If Raft took the snapshot, it is
/// durable on return.
pub async fn receive<C: TypeConfig, S: State<C>>(
    store: &Store,
    raft: &Raft<C, StateMachine<C, S>>,
    vote: C::Vote,
    reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin,
) -> Result<SnapshotResponse<C>> {
    openraft_010::receive(store, raft, vote, reader, writer).await
}
