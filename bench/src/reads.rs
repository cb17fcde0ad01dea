//! Filling a log, and timing how it opens and reads.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use rustix::fs::{Advice, fadvise};

use crate::logs::{self, Log, Plan};
use crate::meter::{Cost, Meter};
use crate::records::{Records, SMALL, Tally, record};
use crate::turns::{Player, Turn};

/// The records in the log that the reading workloads share.
pub const RECORDS: u64 = 4_000_000;
/// raft-engine reads and checks a whole batch to return one record, so batches are kept small.
const BATCH: u64 = 16;

fn contents(records: u64) -> Records {
    Records { numbers: 0..records, len: SMALL }
}

/// Appends `records` small records to an empty log.
pub fn fill(log: &dyn Log, records: u64) -> Result<()> {
    log.stream(contents(records), BATCH)
}

/// Opens a log that was filled, and says what that cost.
pub fn open(name: &str, dir: &Path) -> Result<(Arc<dyn Log>, Cost)> {
    let meter = Meter::start(dir);
    let log = logs::open(name, dir, Plan::default())?;
    let mut cost = meter.stop(0, 0);
    cost.seconds -= log.runtime_startup().as_secs_f64();
    Ok((log, cost))
}

/// Checks every byte of a log that was filled, which also warms it.
pub fn check(log: &dyn Log, records: u64) -> Result<()> {
    log.scan(Tally::WHOLE)?.check(contents(records).iter())
}

/// Times one scan.
pub fn scan(log: &dyn Log, dir: &Path, records: u64) -> Result<Cost> {
    let meter = Meter::start(dir);
    let tally = log.scan(Tally::GLANCE)?;
    let cost = meter.stop(records, contents(records).bytes());
    tally.check(contents(records).iter()).map(|()| cost)
}

/// Times `reads` reads of random records. Each `seed` picks others.
pub fn point_reads(log: &dyn Log, dir: &Path, records: u64, reads: u64, seed: u64) -> Result<Cost> {
    let mut random = fastrand::Rng::with_seed(seed);
    let numbers: Vec<_> = (0..reads).map(|_| random.u64(..records)).collect();
    let meter = Meter::start(dir);
    let tally = log.get_each(&numbers, Tally::GLANCE)?;
    let cost = meter.stop(reads, reads * SMALL as u64);
    tally.check(numbers.iter().map(|&number| record(number, SMALL))).map(|()| cost)
}

/// A log that was filled, with all the memory that it wants for reading.
pub struct Warm {
    dir: PathBuf,
    log: Arc<dyn Log>,
    records: u64,
    turns: u64,
}

impl Warm {
    /// Opens it, checks it, and warms it.
    pub fn new(name: &str, dir: &Path, records: u64) -> Result<Self> {
        // With room for any peer's framing.
        let cache = contents(records).bytes() / 8 * 9;
        let log = logs::open(name, dir, Plan { cache, ..Plan::default() })?;
        check(&*log, records)?;
        log.index()?;
        // Several to a page, so that every page is in the cache of a log that has its own.
        log.get_each(&Vec::from_iter((0..records).step_by(4)), Tally::GLANCE)?;
        Ok(Self { dir: dir.to_owned(), log, records, turns: 0 })
    }
}

impl Player for Warm {
    fn turn(&mut self, turn: Turn) -> Result<Cost> {
        self.turns += 1;
        match turn {
            Turn::Scan => scan(&*self.log, &self.dir, self.records),
            Turn::PointReads(reads) => {
                point_reads(&*self.log, &self.dir, self.records, reads, self.turns)
            }
            Turn::Append(_) => bail!("it is set up for reading"),
        }
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.log.close()
    }
}

impl std::fmt::Debug for Warm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Warm").field("dir", &self.dir).finish_non_exhaustive()
    }
}

/// Drops the files under `dir` from the page cache. Pages that are mapped stay.
pub fn evict(dir: &Path) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        match path.is_dir() {
            true => evict(&path)?,
            false => fadvise(File::open(path)?, 0, None, Advice::DontNeed)?,
        }
    }
    Ok(())
}
