//! okaywal, with files that it has zero-filled and that are large enough for all that comes between
//! two compactions. It checkpoints only then, which recycles the file. A batch is an entry, and a record a chunk.

use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use okaywal::{
    Configuration, Entry, EntryId, LogManager, LogPosition, ReadChunkResult, SegmentReader,
    WriteAheadLog,
};

use super::{Log, Plan, UNSYNCED};
use crate::records::{Records, Tally};

pub(super) struct Okaywal {
    wal: WriteAheadLog,
    config: Configuration,
    /// okaywal has no index, so its user keeps one.
    positions: Mutex<Vec<LogPosition>>,
}

/// What to gather while okaywal recovers, which is its only way to read in order.
#[derive(Debug, Default)]
struct Gathered {
    tally: Option<Tally>,
    positions: Option<Vec<LogPosition>>,
}

#[derive(Debug)]
struct Manager(Arc<Mutex<Gathered>>);

impl LogManager for Manager {
    fn recover(&mut self, entry: &mut Entry<'_>) -> io::Result<()> {
        let (mut gathered, mut data) = (self.0.lock().unwrap(), Vec::new());
        while let ReadChunkResult::Chunk(mut chunk) = entry.read_chunk()? {
            if let Some(positions) = &mut gathered.positions {
                positions.push(chunk.log_position());
            }
            data.resize(chunk.bytes_remaining() as usize, 0);
            chunk.read_exact(&mut data)?;
            if !chunk.check_crc()? {
                return Err(io::Error::other("a chunk fails its checksum"));
            }
            if let Some(tally) = &mut gathered.tally {
                tally.add(&data);
            }
        }
        Ok(())
    }

    fn checkpoint_to(
        &mut self,
        _: EntryId,
        _: &mut SegmentReader,
        _: &WriteAheadLog,
    ) -> io::Result<()> {
        Ok(())
    }
}

fn recover(config: &Configuration, wanted: Gathered) -> Result<(WriteAheadLog, Gathered)> {
    let gathered = Arc::new(Mutex::new(wanted));
    let wal = config.clone().open(Manager(Arc::clone(&gathered)))?;
    Ok((wal, std::mem::take(&mut *gathered.lock().unwrap())))
}

impl Okaywal {
    pub(super) fn open(dir: &Path, plan: Plan) -> Result<Self> {
        let config = Configuration::default_for(dir)
            .preallocate_bytes(plan.prefill.max(1).try_into().unwrap_or(u32::MAX))
            .checkpoint_after_bytes(u64::MAX)
            .buffer_bytes(2 << 20);
        let (wal, _) = recover(&config, Gathered::default())?;
        Ok(Self { wal, config, positions: Mutex::default() })
    }

    fn replay(&self, wanted: Gathered) -> Result<Gathered> {
        let (wal, gathered) = recover(&self.config, wanted)?;
        Ok(wal.shutdown().map(|()| gathered)?)
    }
}

impl Log for Okaywal {
    fn append(&self, _writer: usize, records: Records) -> Result<()> {
        let mut entry = self.wal.begin_entry()?;
        records.iter().try_for_each(|record| entry.write_chunk(record).map(drop))?;
        Ok(entry.commit().map(drop)?)
    }

    /// Every entry is synced, so the batches between two syncs are one entry.
    fn stream(&self, records: Records, _batch: u64) -> Result<()> {
        records.batches(UNSYNCED / records.len as u64).try_for_each(|entry| self.append(0, entry))
    }

    fn scan(&self, tally: Tally) -> Result<Tally> {
        Ok(self.replay(Gathered { tally: Some(tally), positions: None })?.tally.unwrap_or(tally))
    }

    fn index(&self) -> Result<()> {
        let gathered = self.replay(Gathered { tally: None, positions: Some(Vec::new()) })?;
        *self.positions.lock().unwrap() = gathered.positions.unwrap_or_default();
        Ok(())
    }

    fn get_each(&self, numbers: &[u64], mut tally: Tally) -> Result<Tally> {
        let (positions, mut data) = (self.positions.lock().unwrap(), Vec::new());
        for &number in numbers {
            let mut chunk = self.wal.read_at(positions[number as usize])?;
            data.resize(chunk.chunk_length() as usize, 0);
            chunk.read_exact(&mut data)?;
            ensure!(chunk.crc_is_valid()?, "a chunk fails its checksum");
            tally.add(&data);
        }
        Ok(tally)
    }

    fn compact(&self) -> Result<()> {
        Ok(self.wal.checkpoint_active()?)
    }

    fn keeps_a_stretch(&self) -> bool {
        false
    }

    fn close(&self) -> Result<()> {
        Ok(self.wal.clone().shutdown()?)
    }
}
