//! Storage for [openraft](https://docs.rs/openraft).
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

mod builder;
mod codec;
mod log;
mod machine;
mod start;
mod state;
mod transfer;

pub use builder::SnapshotBuilder;
pub use log::LogStore;
pub use machine::StateMachine;
pub use openraft;
pub use start::start;
pub use state::{HasTerm, Saving, State, TypeConfig};
pub use transfer::{SnapshotData, receive};
