//! What the cluster asks of a log, cairnlog's answer, and a log that costs nothing.

use std::path::Path;

use cairnlog_raft::cairnlog::Store;
use cairnlog_raft::raft_rs::Storage;
use raft::Ready;
use raft::prelude::ConfState;
use raft::storage::MemStorage;

use crate::Result;

/// Small, so that a short run reaches the steady state in which files are recycled.
pub(crate) const FILE_BYTES: u64 = 16 << 20;

pub(crate) type Done = Box<dyn FnOnce() + Send>;

pub(crate) trait Log: Send + 'static {
    type Storage: raft::Storage;

    fn storage(&self) -> Self::Storage;
    /// Entries and a vote are durable on return. A commit index need not be.
    fn persist(&mut self, ready: &Ready) -> Result<()>;
    /// The same, but calls `done` then, in order.
    fn submit(&mut self, ready: &Ready, done: Done) -> Result<()>;
    fn commit(&mut self, index: u64) -> Result<()>;
    fn compact(&mut self, through: u64) -> Result<()>;
}

fn members() -> ConfState {
    ConfState::from(([1, 2, 3], []))
}

pub(crate) struct Cairnlog(Storage);

impl Cairnlog {
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let store = Store::open_blocking(dir, cairnlog_raft::options().segment_size(FILE_BYTES))?;
        Ok(Self(Storage::recover_after_blocking(&store, 0, &members())?.0))
    }
}

impl Log for Cairnlog {
    type Storage = Storage;

    fn storage(&self) -> Storage {
        self.0.clone()
    }

    fn persist(&mut self, ready: &Ready) -> Result<()> {
        Ok(self.0.persist_blocking(ready)?)
    }

    fn submit(&mut self, ready: &Ready, done: Done) -> Result<()> {
        self.0.submit_blocking(ready)?.on_durable(|outcome| match outcome {
            Ok(()) => done(),
            Err(error) => eprintln!("{error}"),
        });
        Ok(())
    }

    fn commit(&mut self, index: u64) -> Result<()> {
        Ok(self.0.advance_commit(index)?)
    }

    fn compact(&mut self, through: u64) -> Result<()> {
        Ok(self.0.compact_through_blocking(through)?)
    }
}

/// Shows what Raft, the channels and the clients allow.
pub(crate) struct Memory(MemStorage);

impl Memory {
    pub(crate) fn open(_: &Path) -> Result<Self> {
        Ok(Self(MemStorage::new_with_conf_state(members())))
    }
}

impl Log for Memory {
    type Storage = MemStorage;

    fn storage(&self) -> MemStorage {
        self.0.clone()
    }

    fn persist(&mut self, ready: &Ready) -> Result<()> {
        Ok(self.0.wl().append(ready.entries())?)
    }

    fn submit(&mut self, ready: &Ready, done: Done) -> Result<()> {
        self.persist(ready).map(|()| done())
    }

    fn commit(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn compact(&mut self, through: u64) -> Result<()> {
        Ok(self.0.wl().compact(through + 1)?)
    }
}
