//! The state of all shards, in one redb database.
//!
//! A key's *slot* is 16 bits of its hash. A shard owns a range of slots, and its group's id is the
//! first of them.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use redb::{
    Database, Durability, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction,
};
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use crate::Result;

pub(crate) const SLOTS: u64 = 1 << 16;

/// By shard, slot and key. A node may have a new shard from a snapshot while its parent, which
/// lags, still has the same slots.
const PAIRS: TableDefinition<(u64, u64, &str), &[u8]> = TableDefinition::new("pairs");
/// Each shard's end and applied index.
const SHARDS: TableDefinition<u64, (u64, u64)> = TableDefinition::new("shards");

pub(crate) fn slot_of(key: &str) -> u64 {
    u64::from(crc32c::crc32c(key.as_bytes())) % SLOTS
}

/// What goes through a shard's log. Reads do too, which makes them linearizable.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    Get(String),
    Put(String, ByteBuf),
    /// Gives the slots from this one on to a new shard.
    Split(u64),
}

impl Command {
    pub(crate) fn slot(&self) -> u64 {
        match self {
            Self::Get(key) | Self::Put(key, _) => slot_of(key),
            Self::Split(slot) => *slot,
        }
    }
}

/// How far a shard's state has come.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extent {
    /// Empty while it waits for its first snapshot.
    pub(crate) slots: Range<u64>,
    pub(crate) applied: u64,
}

fn keys(shard: u64, from: u64) -> Range<(u64, u64, &'static str)> {
    (shard, from, "")..(shard, SLOTS, "")
}

pub(crate) struct State(Database);

impl State {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // A kill while redb makes its file leaves one that it refuses.
        if !path.exists() {
            let draft = path.with_extension("draft");
            File::create(&draft)?;
            let new = Self(Database::create(&draft)?);
            let change = new.change()?;
            drop((change.0.open_table(PAIRS)?, change.0.open_table(SHARDS)?));
            change.commit(true)?;
            std::fs::rename(draft, path)?;
            File::open(path.parent().ok_or("the database has no directory")?)?.sync_all()?;
            return Ok(new);
        }
        Ok(Self(Database::open(path)?))
    }

    pub(crate) fn extent(&self, shard: u64) -> Result<Option<Extent>> {
        let table = self.0.begin_read()?.open_table(SHARDS)?;
        let found = table.get(shard)?.map(|found| found.value());
        Ok(found.map(|(end, applied)| Extent { slots: shard..end, applied }))
    }

    pub(crate) fn change(&self) -> Result<Change> {
        Ok(Change(self.0.begin_write()?))
    }

    /// Equal on nodes that have the same pairs in the same shards.
    pub(crate) fn checksum(&self) -> Result<u32> {
        let (table, mut checksum) = (self.0.begin_read()?.open_table(PAIRS)?, 0);
        for pair in table.iter()? {
            let (key, value) = pair?;
            let (shard, _, key) = key.value();
            for part in [&shard.to_le_bytes(), key.as_bytes(), value.value()] {
                checksum = crc32c::crc32c_append(checksum ^ part.len() as u32, part);
            }
        }
        Ok(checksum)
    }

    /// Fixes the shard as it is now, for the result to write into a snapshot's directory.
    pub(crate) fn freeze(
        &self,
        slots: Range<u64>,
    ) -> Result<impl FnOnce(&Path) -> Result<()> + Send + use<>> {
        let frozen = self.0.begin_read()?;
        Ok(move |dir: &Path| {
            let table = frozen.open_table(PAIRS)?;
            let mut file = BufWriter::new(File::create(dir.join("pairs"))?);
            rmp_serde::encode::write(&mut file, &slots.end)?;
            for pair in table.range(keys(slots.start, 0))? {
                let (key, value) = pair?;
                let pair = Some((key.value().2, Bytes::new(value.value())));
                rmp_serde::encode::write(&mut file, &pair)?;
            }
            rmp_serde::encode::write(&mut file, &None::<()>)?;
            Ok(file.flush()?)
        })
    }
}

/// One transaction, over any shards.
pub(crate) struct Change(WriteTransaction);

impl Change {
    pub(crate) fn get(&self, shard: u64, key: &str) -> Result<Option<Vec<u8>>> {
        let table = self.0.open_table(PAIRS)?;
        Ok(table.get((shard, slot_of(key), key))?.map(|value| value.value().to_vec()))
    }

    pub(crate) fn put(&self, shard: u64, key: &str, value: &[u8]) -> Result<()> {
        self.0.open_table(PAIRS)?.insert((shard, slot_of(key), key), value)?;
        Ok(())
    }

    pub(crate) fn set_extent(&self, Extent { slots, applied }: &Extent) -> Result<()> {
        self.0.open_table(SHARDS)?.insert(slots.start, (slots.end, *applied))?;
        Ok(())
    }

    /// Gives the shard's pairs from `slot` on to the shard that starts there.
    pub(crate) fn hand_over(&self, shard: u64, slot: u64) -> Result<()> {
        let mut table = self.0.open_table(PAIRS)?;
        let mut moved = Vec::new();
        for pair in table.extract_if(keys(shard, slot), |_, _| true)? {
            let (key, value) = pair?;
            moved.push((key.value().2.to_owned(), value.value().to_vec()));
        }
        drop(table);
        moved.iter().try_for_each(|(key, value)| self.put(slot, key, value))
    }

    pub(crate) fn drop_from(&self, shard: u64, slot: u64) -> Result<()> {
        Ok(self.0.open_table(PAIRS)?.retain_in(keys(shard, slot), |_, _| false)?)
    }

    /// Replaces the shard with the snapshot in `dir`, which includes the entry `applied`.
    pub(crate) fn load(&self, shard: u64, dir: &Path, applied: u64) -> Result<Extent> {
        self.drop_from(shard, 0)?;
        let mut file = BufReader::new(File::open(dir.join("pairs"))?);
        let extent = Extent { slots: shard..rmp_serde::from_read(&mut file)?, applied };
        while let Some((key, value)) =
            rmp_serde::from_read::<_, Option<(String, ByteBuf)>>(&mut file)?
        {
            self.put(shard, &key, &value)?;
        }
        self.set_extent(&extent).map(|()| extent)
    }

    /// Most need not be `durable`, since the log has what a crash takes. One that is makes all
    /// before it durable too.
    pub(crate) fn commit(mut self, durable: bool) -> Result<()> {
        self.0.set_durability(if durable { Durability::Immediate } else { Durability::None })?;
        Ok(self.0.commit()?)
    }
}
