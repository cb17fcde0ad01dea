//! Storage for [openraft](https://docs.rs/openraft) 0.10.
//!
//! | the state | implement | start with |
//! |---|---|---|
//! | is rebuilt at each start | [`State`] | [`start()`] |
//! | is durable, or applies in batches | openraft's `RaftStateMachine`, with [`Snapshots`] or without | [`resume`] |
//!
//! The network sends a snapshot with [`SnapshotData::send`], and takes one with [`receive`].
//! [`import()`] brings the log of another storage over. Like openraft itself, this module is async
//! only.
//!
//! ```
//! use cairnlog_raft::cairnlog::Store;
//! use cairnlog_raft::openraft_010::{Resumed, openraft, resume};
//!
//! openraft::declare_raft_types!(Types: D = u64, R = u64);
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let store = Store::open(dir.path(), cairnlog_raft::options()).await?;
//! let (id, applied) = (1, None); // as the application's database has it
//! let Resumed { log, snapshots, snapshot, .. } = resume::<Types>(&store, id, applied).await?;
//! // Load `snapshot`, if there is one, and give `snapshots` to the state machine.
//! // openraft::Raft::new(id, config, network, log, machine).await?
//! # Ok(())
//! # }
//! ```

mod config;
mod dialect;
mod storage;

// These are compiled for each version, and know it only through `dialect`.
#[path = "../openraft_common/builder.rs"]
mod builder;
#[path = "../openraft_common/codec.rs"]
mod codec;
#[path = "../openraft_common/import.rs"]
mod import;
#[path = "../openraft_common/log.rs"]
mod log;
#[path = "../openraft_common/machine.rs"]
mod machine;
#[path = "../openraft_common/snapshots.rs"]
mod snapshots;
#[path = "../openraft_common/start.rs"]
mod start;
#[path = "../openraft_common/state.rs"]
mod state;
#[path = "../openraft_common/transfer.rs"]
mod transfer;

use cairnlog::{Result, Store};
use futures_io::{AsyncRead, AsyncWrite};
pub use openraft;
use openraft::Raft;
use openraft::raft::SnapshotResponse;
use openraft::storage::RaftStateMachine;

pub use self::builder::SnapshotBuilder;
pub use self::config::{HasTerm, TypeConfig};
pub use self::import::import;
pub use self::machine::StateMachine;
pub use self::snapshots::Snapshots;
#[cfg(feature = "openraft")]
pub(crate) use self::start::start_as;
pub use self::start::{Resumed, founding, resume, start};
pub use self::state::{Saving, State};
pub use self::storage::LogStore;
pub use self::transfer::SnapshotData;

/// Receives a snapshot from a [`SnapshotData::send`] by the leader that holds `vote`, and offers
/// it to `raft`, which runs on `store`. Gives the answer for that leader.
///
/// If Raft took it, it is durable on return. After an error, or a dropped future, drop the stream:
/// what has arrived is kept, also over a restart, and a later transfer resumes.
pub async fn receive<C: TypeConfig, M: RaftStateMachine<C, SnapshotData = SnapshotData>>(
    store: &Store,
    raft: &Raft<C, M>,
    vote: C::Vote,
    reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin,
) -> Result<SnapshotResponse<C>> {
    let install = |snapshot| raft.install_full_snapshot(vote, snapshot);
    transfer::receive::<C, _, _, _>(store, reader, writer, install).await
}
