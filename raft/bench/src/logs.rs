//! What the cluster asks of a node's logs, cairnlog's answer, and logs that cost next to nothing.

use std::path::Path;

use cairnlog_raft::cairnlog::{Store, StoreSet};
use cairnlog_raft::raft_rs::{Storage, persist_all_blocking, submit_all_blocking};
use cairnlog_raft::{Groups, options};
use raft::Ready;
use raft::prelude::ConfState;
use raft::storage::MemStorage;

use crate::Result;
use crate::ring::Ring;

/// Small, so that a short run reaches the steady state in which files are recycled.
pub(crate) const FILE_BYTES: u64 = 16 << 20;
/// What the files of all groups may take before live entries are moved.
pub(crate) const TOTAL_BYTES: u64 = 4 * FILE_BYTES;

pub(crate) type Done = Box<dyn FnOnce() + Send>;
/// Each with the number of its group.
pub(crate) type Readies = [(usize, Ready)];

pub(crate) trait Log: Send + Sized + 'static {
    type Storage: raft::Storage;

    fn open(dir: &Path, groups: usize) -> Result<Self>;
    fn storage(&self, group: usize) -> Self::Storage;
    /// Entries and votes are durable on return. A commit index need not be.
    fn persist(&mut self, readies: &Readies) -> Result<()>;
    /// The same, but calls `done` then.
    fn submit(&mut self, readies: &Readies, done: Done) -> Result<()> {
        self.persist(readies).map(|()| done())
    }
    fn commit(&mut self, _group: usize, _index: u64) -> Result<()> {
        Ok(())
    }
    /// Each group through its index.
    fn compact(&mut self, through: &[u64]) -> Result<()>;
}

fn members() -> ConfState {
    ConfState::from(([1, 2, 3], []))
}

/// One group has a lone store, and more have a set.
pub(crate) struct Cairnlog {
    set: Option<StoreSet>,
    groups: Vec<Storage>,
}

impl Cairnlog {
    fn with<'a>(&'a self, readies: &'a Readies) -> impl Iterator<Item = (&'a Storage, &'a Ready)> {
        readies.iter().map(|(group, ready)| (&self.groups[*group], ready))
    }
}

impl Log for Cairnlog {
    type Storage = Storage;

    fn open(dir: &Path, groups: usize) -> Result<Self> {
        let (set, stores) = if groups == 1 {
            (None, vec![Store::open_blocking(dir, options().segment_size(FILE_BYTES))?])
        } else {
            let set = StoreSet::open_blocking(dir, options().shared_size(TOTAL_BYTES))?;
            let stores = Groups::open_blocking(&set, "bench", options())?
                .create_blocking(0..groups as u64)?;
            (Some(set), stores)
        };
        let start = |store| Ok(Storage::recover_after_blocking(store, 0, &members())?.0);
        Ok(Self { set, groups: stores.iter().map(start).collect::<Result<_>>()? })
    }

    fn storage(&self, group: usize) -> Storage {
        self.groups[group].clone()
    }

    fn persist(&mut self, readies: &Readies) -> Result<()> {
        Ok(match &self.set {
            Some(set) => persist_all_blocking(set, self.with(readies)),
            None => self.groups[0].persist_blocking(&readies[0].1),
        }?)
    }

    fn submit(&mut self, readies: &Readies, done: Done) -> Result<()> {
        let accepted = match &self.set {
            Some(set) => submit_all_blocking(set, self.with(readies))?,
            None => Some(self.groups[0].submit_blocking(&readies[0].1)?),
        };
        match accepted {
            Some(accepted) => accepted.on_durable(|outcome| match outcome {
                Ok(()) => done(),
                Err(error) => eprintln!("{error}"),
            }),
            None => done(),
        }
        Ok(())
    }

    fn commit(&mut self, group: usize, index: u64) -> Result<()> {
        Ok(self.groups[group].advance_commit(index)?)
    }

    fn compact(&mut self, through: &[u64]) -> Result<()> {
        let mut all = self.groups.iter().zip(through);
        Ok(all.try_for_each(|(storage, &index)| storage.compact_through_blocking(index))?)
    }
}

/// Shows what Raft, the channels and the clients allow.
pub(crate) struct Memory(Vec<MemStorage>);

impl Log for Memory {
    type Storage = MemStorage;

    fn open(_: &Path, groups: usize) -> Result<Self> {
        Ok(Self((0..groups).map(|_| MemStorage::new_with_conf_state(members())).collect()))
    }

    fn storage(&self, group: usize) -> MemStorage {
        self.0[group].clone()
    }

    fn persist(&mut self, readies: &Readies) -> Result<()> {
        let mut with_entries = readies.iter().filter(|(_, ready)| !ready.entries().is_empty());
        Ok(with_entries
            .try_for_each(|(group, ready)| self.0[*group].wl().append(ready.entries()))?)
    }

    fn compact(&mut self, through: &[u64]) -> Result<()> {
        // It forgets the term before its first entry, so it keeps one more.
        Ok(self.0.iter().zip(through).try_for_each(|(log, &index)| log.wl().compact(index))?)
    }
}

/// Shows what the disk allows.
pub(crate) struct Device {
    ring: Ring,
    cache: Memory,
}

impl Log for Device {
    type Storage = MemStorage;

    fn open(dir: &Path, groups: usize) -> Result<Self> {
        Ok(Self { ring: Ring::create(dir)?, cache: Memory::open(dir, groups)? })
    }

    fn storage(&self, group: usize) -> MemStorage {
        self.cache.storage(group)
    }

    fn persist(&mut self, readies: &Readies) -> Result<()> {
        if readies.iter().any(|(_, ready)| ready.must_sync()) {
            let entries = readies.iter().flat_map(|(_, ready)| ready.entries());
            self.ring.write(entries.map(|entry| &entry.data[..]))?;
        }
        self.cache.persist(readies)
    }

    fn compact(&mut self, through: &[u64]) -> Result<()> {
        self.cache.compact(through)
    }
}
