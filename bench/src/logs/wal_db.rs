//! wal-db, in segments of 64 MiB. A batch is one of its records, which makes that atomic and costs
//! one system call. It has no index, so its user keeps one.

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result};
use wal_db::{Lsn, SegmentedStore, Wal};

use super::{Log, UNSYNCED};
use crate::records::{Records, Tally};

pub(super) struct WalDb {
    wal: Wal<SegmentedStore>,
    /// For each record, its batch and its place in that.
    places: Mutex<Vec<(Lsn, usize)>>,
    /// The log's end at the last compaction.
    mark: Mutex<u64>,
}

/// The length of the records, and then each of them.
fn encode(records: &Records) -> Vec<u8> {
    let mut batch = Vec::with_capacity(4 + records.bytes() as usize);
    batch.extend((records.len as u32).to_le_bytes());
    records.iter().for_each(|record| batch.extend_from_slice(record));
    batch
}

fn decode(batch: &[u8]) -> Result<impl Iterator<Item = &[u8]>> {
    let (len, records) = batch.split_first_chunk().context("a batch is cut short")?;
    Ok(records.chunks(u32::from_le_bytes(*len) as usize))
}

impl WalDb {
    pub(super) fn open(dir: &Path) -> Result<Self> {
        let wal = Wal::open_segmented(dir, 64 << 20)?;
        Ok(Self { wal, places: Mutex::default(), mark: Mutex::default() })
    }
}

impl Log for WalDb {
    fn append(&self, _writer: usize, records: Records) -> Result<()> {
        Ok(self.wal.append_and_sync(&encode(&records)).map(drop)?)
    }

    fn stream(&self, records: Records, batch: u64) -> Result<()> {
        for stretch in records.batches(UNSYNCED / records.len as u64) {
            stretch.batches(batch).try_for_each(|it| self.wal.append(&encode(&it)).map(drop))?;
            self.wal.sync()?;
        }
        Ok(())
    }

    fn scan(&self, mut tally: Tally) -> Result<Tally> {
        for batch in self.wal.iter()? {
            decode(batch?.data())?.for_each(|record| tally.add(record));
        }
        Ok(tally)
    }

    fn index(&self) -> Result<()> {
        let mut places = self.places.lock().unwrap();
        for batch in self.wal.iter()? {
            let batch = batch?;
            places.extend((0..decode(batch.data())?.count()).map(|at| (batch.lsn(), at)));
        }
        Ok(())
    }

    fn get_each(&self, numbers: &[u64], mut tally: Tally) -> Result<Tally> {
        let places = self.places.lock().unwrap();
        for (lsn, at) in numbers.iter().map(|&number| places[number as usize]) {
            let batch = self.wal.iter_from(lsn)?.next().context("no such batch")??;
            tally.add(decode(batch.data())?.nth(at).context("no such record")?);
        }
        Ok(tally)
    }

    fn compact(&self) -> Result<()> {
        let before = std::mem::replace(&mut *self.mark.lock().unwrap(), self.wal.len());
        Ok(self.wal.truncate_before(Lsn::new(before)).map(drop)?)
    }

    fn recycles(&self) -> bool {
        false
    }

    fn close(&self) -> Result<()> {
        Ok(())
    }
}
