//! Many logs in one engine, used as Raft groups use them: nine in ten compact, and one never does.

mod cairnlog;
#[cfg(feature = "peers")]
mod raft_engine;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

pub use self::cairnlog::{footprint, latency};
use crate::logs::{Appending, CAIRNLOG, PREALLOCATED};
use crate::meter::{Cost, Meter};
use crate::records::{SMALL, Tally, record};
use crate::writes::TOKIO;

/// The peers that hold many logs in one stream of commits.
pub const PEERS: &[&str] = &[
    #[cfg(feature = "peers")]
    "raft-engine",
    #[cfg(feature = "peers")]
    "raft-engine-purging",
];

/// A log that compacts does so after this many records, and keeps half as many.
const COMPACT_EVERY: u64 = 100;
/// The records in a batch of a fill.
const FILL_BATCH: u64 = 16;

/// Records for one log, and how far it is compacted in the same batch.
#[derive(Clone, Debug)]
struct Append {
    log: usize,
    /// They count from 1.
    indexes: Range<u64>,
    compact_through: Option<u64>,
}

impl Append {
    fn one(log: usize, index: u64) -> Self {
        let compacts = !log.is_multiple_of(10) && index.is_multiple_of(COMPACT_EVERY);
        Self {
            log,
            indexes: index..index + 1,
            compact_through: compacts.then(|| index - COMPACT_EVERY / 2),
        }
    }

    fn records(&self) -> impl Iterator<Item = (u64, &'static [u8])> + use<> {
        let log = self.log as u64;
        self.indexes.clone().map(move |index| (index, record(log << 24 | index, SMALL)))
    }
}

trait Engine: Send + Sync + 'static {
    /// Carries out all as one batch, and returns once that is durable.
    fn write(&self, appends: &[Append]) -> Result<()>;

    /// Hands over one without waiting for it.
    fn submit(&self, append: Append) -> Result<()>;

    /// Like `write` for one log, from a task. Nothing, if that would need a thread to wait on.
    fn write_async(self: Arc<Self>, _: Append) -> Option<Appending> {
        None
    }

    fn is_async(&self) -> bool {
        false
    }

    /// Reads all that is left of one log.
    fn scan(&self, log: usize) -> Result<Tally>;

    fn close(&self) -> Result<()>;
}

fn open(name: &str, dir: &Path, logs: usize, prefill: u64) -> Result<Arc<dyn Engine>> {
    Ok(match name {
        PREALLOCATED => Arc::new(cairnlog::Set::open(dir, logs, prefill)?),
        CAIRNLOG => Arc::new(cairnlog::Set::open(dir, logs, 0)?),
        #[cfg(feature = "peers")]
        "raft-engine" => Arc::new(raft_engine::RaftEngine::open(dir, prefill, false)?),
        #[cfg(feature = "peers")]
        "raft-engine-purging" => Arc::new(raft_engine::RaftEngine::open(dir, prefill, true)?),
        _ => bail!("this build has no engine for many logs called {name}; try --all-features"),
    })
}

/// Some logs, each of which gets as many records.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Groups {
    /// How many logs there are.
    pub logs: usize,
    /// The records of each.
    pub each: u64,
}

impl Groups {
    /// About `records` in all.
    pub fn new(logs: usize, records: u64) -> Self {
        Self { logs, each: records.div_ceil(logs as u64) }
    }

    fn records(&self) -> u64 {
        self.logs as u64 * self.each
    }

    /// Times the appends, then opens the engine again and checks every byte. If `batched`, one
    /// thread writes a record for each log in every batch; otherwise each log has its own writer.
    pub fn measure(&self, name: &str, dir: &Path, batched: bool) -> Result<Cost> {
        let bytes = self.records() * SMALL as u64;
        let engine = open(name, dir, self.logs, bytes * 5 / 4)?;
        rustix::fs::syncfs(std::fs::File::open(dir)?)?;
        let meter = Meter::start(dir);
        self.run(&engine, batched)?;
        let cost = meter.stop(self.records(), bytes);
        engine.close()?;
        drop(engine);
        let compacted =
            |log| Append::one(log, self.each - self.each % COMPACT_EVERY).compact_through;
        self.check(&*open(name, dir, self.logs, 0)?, |log| {
            if self.each < COMPACT_EVERY { None } else { compacted(log) }
        })?;
        Ok(cost)
    }

    fn run(&self, engine: &Arc<dyn Engine>, batched: bool) -> Result<()> {
        let (logs, mut indexes) = (0..self.logs, 1..self.each + 1);
        if batched {
            return indexes.try_for_each(|index| {
                engine.write(&Vec::from_iter(logs.clone().map(|log| Append::one(log, index))))
            });
        } else if engine.is_async() {
            let write = |log| {
                let (engine, indexes) = (Arc::clone(engine), indexes.clone());
                TOKIO.spawn(async move {
                    for index in indexes {
                        Arc::clone(&engine)
                            .write_async(Append::one(log, index))
                            .expect("it is async")
                            .await?;
                    }
                    Ok(())
                })
            };
            return Vec::from_iter(logs.map(write))
                .into_iter()
                .try_for_each(|task| TOKIO.block_on(task)?);
        }
        std::thread::scope(|scope| {
            let write = |log| {
                let mut indexes = indexes.clone();
                let work =
                    move || indexes.try_for_each(|index| engine.write(&[Append::one(log, index)]));
                std::thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, work)
            };
            let threads = logs.map(write).collect::<Result<Vec<_>, _>>()?;
            threads.into_iter().try_for_each(|thread| thread.join().expect("a writer panicked"))
        })
    }

    fn check(&self, engine: &dyn Engine, compacted: impl Fn(usize) -> Option<u64>) -> Result<()> {
        for log in 0..self.logs {
            let left = Append {
                log,
                indexes: compacted(log).unwrap_or(0) + 1..self.each + 1,
                compact_through: None,
            };
            engine.scan(log)?.check(left.records().map(|(_, record)| record))?;
        }
        engine.close()
    }

    /// Writes all records and compacts none.
    pub fn fill(&self, name: &str, dir: &Path) -> Result<()> {
        let engine = open(name, dir, self.logs, 0)?;
        for first in (1..=self.each).step_by(FILL_BATCH as usize) {
            let indexes = first..(first + FILL_BATCH).min(self.each + 1);
            let append = |log| Append { log, indexes: indexes.clone(), compact_through: None };
            (0..self.logs).try_for_each(|log| engine.submit(append(log)))?;
        }
        engine.close()
    }

    /// Times opening all logs that were filled, and then checks them.
    pub fn reopen(&self, name: &str, dir: &Path) -> Result<Cost> {
        let meter = Meter::start(dir);
        let engine = open(name, dir, self.logs, 0)?;
        let cost = meter.stop(0, 0);
        self.check(&*engine, |_| None).map(|()| cost)
    }
}
