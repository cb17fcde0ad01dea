//! A log in its steady state: it has been compacted several times, and goes on being compacted.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use crate::logs::{self, Log, Plan};
use crate::meter::{Cost, Meter};
use crate::records::{Records, Tally};
use crate::turns::{Player, Turn};
use crate::writes::{Load, Style};

/// A log is compacted each time that it has taken this much, and keeps as much.
pub const STRETCH: u64 = 128 << 20;
/// Enough stretches for a log's files to reach their full size and come round again.
const WARM_UP: u64 = 5;
const WARM_UP_BATCH: u64 = 64 << 10;

/// A log that takes a load in each turn.
pub struct Steady {
    name: String,
    dir: PathBuf,
    log: Arc<dyn Log>,
    load: Load,
    /// The number of the next record.
    next: u64,
    /// What that was at the last two compactions.
    marks: [u64; 2],
}

impl Steady {
    /// Makes a new log in `dir`, and brings it to its steady state.
    pub fn new(name: &str, dir: &Path, load: Load) -> Result<Self> {
        // With room for any peer's framing.
        let log = logs::open(name, dir, load.plan(STRETCH + STRETCH / 4))?;
        let (name, dir) = (name.to_owned(), dir.to_owned());
        let mut steady = Self { name, dir, log, load, next: 0, marks: [0; 2] };
        let (batch, batches) = (WARM_UP_BATCH / load.len as u64, STRETCH / WARM_UP_BATCH);
        let stretch = Load { style: Style::Threads, writers: 1, batch, batches, ..load };
        (0..if steady.log.recycles() { WARM_UP } else { 2 })
            .try_for_each(|_| steady.append(stretch).map(drop))?;
        // What this left dirty must not be written on another's time.
        rustix::fs::syncfs(std::fs::File::open(&steady.dir)?)?;
        Ok(steady)
    }

    fn append(&mut self, load: Load) -> Result<Records> {
        if (self.next - self.marks[1]) * load.len as u64 >= STRETCH {
            self.log.compact()?;
            self.marks = [self.marks[1], self.next];
        }
        let records = load.records(self.next);
        load.run(&self.log, self.next)?;
        self.next = records.numbers.end;
        Ok(records)
    }
}

impl Player for Steady {
    fn turn(&mut self, turn: Turn) -> Result<Cost> {
        let Turn::Append(load) = turn else { bail!("it is set up for appending") };
        let meter = Meter::start(&self.dir);
        let records = self.append(load)?;
        Ok(meter.stop(records.count(), records.bytes()))
    }

    /// Opens the log again, and checks every byte that it was to keep.
    fn finish(self: Box<Self>) -> Result<()> {
        let Self { name, dir, log, load, next, marks } = *self;
        log.close()?;
        drop(log);
        let log = logs::open(&name, &dir, Plan { logs: load.logs, ..Plan::default() })?;
        let first = marks[usize::from(!log.keeps_a_stretch())];
        let (kept, found) =
            (Records { numbers: first..next, len: load.len }, log.scan(Tally::GLANCE)?);
        ensure!(found.count() >= kept.count(), "{} of {} are left", found.count(), kept.count());
        // A log that drops only whole files has older records too.
        log.scan(Tally::WHOLE.skipping(found.count() - kept.count()))?.check(kept.iter())?;
        log.close()
    }
}

impl std::fmt::Debug for Steady {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Steady").field("name", &self.name).finish_non_exhaustive()
    }
}
