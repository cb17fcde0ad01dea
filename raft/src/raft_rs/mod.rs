//! Storage for [raft-rs](https://docs.rs/raft).
//!
//! [`Storage`] is what `RawNode` reads, and one call on it persists all of a `Ready`:
//!
//! ```
//! use cairnlog_raft::cairnlog::Store;
//! use cairnlog_raft::raft_rs::Storage;
//! use raft::prelude::{ConfState, Config, RawNode};
//!
//! # let dir = tempfile::tempdir()?;
//! # let logger = slog::Logger::root(slog::Discard, slog::o!());
//! let store = Store::open_blocking(dir.path(), cairnlog_raft::options())?;
//! let founders = ConfState::from(([1], []));
//! let (storage, recovered) = Storage::recover_blocking(&store, &founders)?;
//! // Load `recovered.snapshot`, if there is one. Raft hands out the entries after it.
//! let config = Config { id: 1, applied: recovered.applied, ..Config::default() };
//! let mut node = RawNode::new(&config, storage.clone(), &logger)?;
//!
//! node.campaign()?;
//! node.propose(Vec::new(), b"paid 40".to_vec())?;
//! let ready = node.ready();
//! storage.persist_blocking(&ready)?; // snapshot, entries and hard state, all or none
//! let light = node.advance(ready);
//! storage.advance_commit(light.commit_index())?;
//! assert_eq!(light.committed_entries()[1].data, &b"paid 40"[..]);
//!
//! let pending = recovered.snapshotter.begin_blocking()?;
//! std::fs::write(pending.dir().join("total"), "40")?;
//! // With the members as of entry 2: these, or what `apply_conf_change` has given since.
//! pending.persist_blocking(storage.covers(2, &recovered.members)?)?;
//! storage.compact_through_blocking(2)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! With [many groups](crate::Groups), [`persist_all`] does that for all their `Ready`s with one
//! sync. [`import()`] brings the log of another storage over.

// `cairnlog-raft-prost` compiles all of these too, with a `wire` of its own.
mod codec;
mod groups;
pub(crate) mod import;
mod read;
mod recent;
mod snapshot;
mod storage;
mod wire;
mod write;

pub use groups::{founding, persist_all, persist_all_blocking, submit_all, submit_all_blocking};
pub use import::{import, import_blocking};
pub use raft;
pub use storage::{Recovered, Storage};
