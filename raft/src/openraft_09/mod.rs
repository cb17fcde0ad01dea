//! Storage for [openraft](https://docs.rs/openraft/0.9) 0.9.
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
//! The log alone goes with any configuration. For cairnlog's snapshots, turn on openraft's feature
//! `generic-snapshot-data`, and declare [`SnapshotData`] as the configuration's `SnapshotData`.
//!
//! ```
//! use std::io::Cursor;
//!
//! use cairnlog_raft::cairnlog::Store;
//! use cairnlog_raft::openraft_09::{openraft, resume};
//!
//! openraft::declare_raft_types!(Types: D = u64, R = u64);
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let store = Store::open(dir.path(), cairnlog_raft::options()).await?;
//! let (id, applied) = (1, None); // as the application's database has it
//! let log = resume::<Types>(&store, id, applied).await?.log;
//! // openraft::Raft::new(id, config, network, log, machine).await?
//! # Ok(())
//! # }
//! ```

#![allow(clippy::duplicate_mod, reason = "the common files are compiled for each version")]
#![allow(clippy::result_large_err, reason = "the errors are openraft's")]

mod dialect;
mod storage;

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
pub use openraft09 as openraft;
use openraft09::raft::SnapshotResponse;
use openraft09::{Raft, RaftTypeConfig, Vote};

pub use self::builder::SnapshotBuilder;
pub use self::import::import;
pub use self::machine::StateMachine;
pub use self::snapshots::Snapshots;
pub use self::start::{Resumed, founding, resume, start};
pub use self::state::{Saving, State};
pub use self::storage::LogStore;
pub use self::transfer::SnapshotData;
use crate::internal::unreadable;

/// Any openraft configuration that declares [`SnapshotData`] as its own.
pub trait TypeConfig: RaftTypeConfig<SnapshotData = SnapshotData> {}

impl<C: RaftTypeConfig<SnapshotData = SnapshotData>> TypeConfig for C {}

/// Receives a snapshot from a [`SnapshotData::send`] by the leader that holds `vote`, and offers
/// it to `raft`, which runs on `store`. Gives the answer for that leader.
///
/// If Raft took it, it is durable on return. After an error, or a dropped future, drop the stream:
/// what has arrived is kept, also over a restart, and a later transfer resumes.
pub async fn receive<C: TypeConfig>(
    store: &Store,
    raft: &Raft<C>,
    vote: Vote<C::NodeId>,
    reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin,
) -> Result<SnapshotResponse<C::NodeId>> {
    let install = |snapshot| raft.install_full_snapshot(vote, snapshot);
    transfer::receive::<C, _, _, _>(store, reader, writer, install).await
}

/// [`import()`], from a storage that implements openraft's older, single trait. All is read back,
/// and is durable on return.
#[allow(deprecated)]
pub async fn import_v1<C: RaftTypeConfig>(
    store: &Store,
    source: &mut impl openraft09::storage::RaftStorage<C>,
) -> Result<u64> {
    let vote = source.read_vote().await.map_err(unreadable)?;
    let committed = source.read_committed().await.map_err(unreadable)?;
    let state = source.get_log_state().await.map_err(unreadable)?;
    import::copy(store, source, vote, committed, state).await
}
