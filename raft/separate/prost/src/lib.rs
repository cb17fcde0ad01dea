//! Log, vote and snapshot storage for [raft-rs](https://docs.rs/raft) with its `prost-codec`.
//!
//! This is the module `raft_rs` of `cairnlog-raft`, with the same calls and the same stored
//! format. It is a crate of its own because a build of raft-rs has only one codec, so the feature
//! `raft-rs` of `cairnlog-raft` must be off. That codec needs `protoc` to build.
//!
//! ```
//! use cairnlog_raft_prost::cairnlog::Store;
//! use cairnlog_raft_prost::raft::prelude::{ConfState, Config, RawNode};
//! use cairnlog_raft_prost::{Storage, options};
//!
//! # let dir = tempfile::tempdir()?;
//! # let logger = slog::Logger::root(slog::Discard, slog::o!());
//! let store = Store::open_blocking(dir.path(), options())?;
//! let (storage, recovered) = Storage::recover_blocking(&store, &ConfState::from(([1], [])))?;
//! let config = Config { id: 1, applied: recovered.applied, ..Config::default() };
//! let mut node = RawNode::new(&config, storage.clone(), &logger)?;
//! node.campaign()?;
//! storage.persist_blocking(&node.ready())?; // snapshot, entries and hard state, all or none
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![allow(clippy::needless_update, reason = "the other codec has more fields")]

mod wire;

// `shared` is a link to the sources of `cairnlog_raft::raft_rs`.
#[path = "shared/codec.rs"]
mod codec;
#[path = "shared/groups.rs"]
mod groups;
#[path = "shared/import.rs"]
mod import;
#[path = "shared/read.rs"]
mod read;
#[path = "shared/recent.rs"]
mod recent;
#[path = "shared/snapshot.rs"]
mod snapshot;
#[path = "shared/storage.rs"]
mod storage;
#[path = "shared/write.rs"]
mod write;

use cairnlog_raft::internal;
pub use cairnlog_raft::{
    Delivered, Groups, Offer, SnapshotChannel, cairnlog, heal, heal_blocking, options,
};
pub use groups::{founding, persist_all, persist_all_blocking, submit_all, submit_all_blocking};
pub use import::{import, import_blocking};
pub use raft;
pub use storage::{Recovered, Storage};
