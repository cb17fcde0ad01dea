//! Whether a history's subject stands alone, or is a member of a set.

use std::path::Path;

use cairnlog::{Batch, Damage, Options, Result, Store, StoreSet};

use crate::machine::Machine;

/// So small that a history has its records moved many times.
pub(crate) const SHARED_SIZE: u64 = 160 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Site {
    Alone,
    InSet,
}

/// A store, and its set if it has one.
#[derive(Clone)]
pub(crate) struct Opened {
    pub(crate) store: Store,
    set: Option<StoreSet>,
}

impl Site {
    /// Opens the store in `dir`, which is named as a member's directory would be.
    pub(crate) async fn open(self, dir: &str, options: Options) -> Result<Opened> {
        if self == Self::Alone {
            return Ok(Opened { store: Store::open(dir, options).await?, set: None });
        }
        let (root, name) =
            (Path::new(dir).ancestors().nth(2).unwrap(), dir.rsplit('/').next().unwrap());
        let of_set = cairnlog::sim::tiny_shared_size(options.clone().retention(None), SHARED_SIZE);
        let set = StoreSet::open(root, of_set).await?;
        match set.store(name, options).await {
            Ok(store) => Ok(Opened { store, set: Some(set) }),
            Err(error) => set.close().await.and(Err(error)),
        }
    }
}

impl Opened {
    pub(crate) fn close(&self, machine: &mut Machine) -> Result<()> {
        let closed = self.store.close_blocking();
        let Some(set) = &self.set else { return closed };
        machine.tally.rounds += set.stats().moves;
        closed.and(set.close_blocking())
    }

    pub(crate) fn scrub(&self) -> Result<Vec<Damage>> {
        self.set.as_ref().map_or_else(|| self.store.scrub_blocking(), StoreSet::scrub_blocking)
    }

    pub(crate) fn rounds(&self) -> u64 {
        self.set.as_ref().map_or(0, |set| set.stats().moves)
    }

    /// Now and then has another member fill the shared journal, so that the store's records move.
    pub(crate) fn crowd(&self, machine: &mut Machine) -> Result<()> {
        let Some(set) = self.set.as_ref().filter(|_| machine.dice.one_in(2)) else { return Ok(()) };
        let (len, other) =
            (machine.dice.below(60_000), set.store_blocking("crowd", Options::default())?);
        note!("another member writes {len} bytes");
        let batch = Batch::new().append(&machine.dice.data(len));
        other
            .journal()
            .submit_blocking(batch.force_compact_through(other.journal().next_index()))
            .map(drop)
    }
}
