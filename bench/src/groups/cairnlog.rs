//! A cairnlog set, through its public interface.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::Result;
use cairnlog::StoreSet;
use cairnlog_journal::{Batch, Journal, JournalSet, Options};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::{Append, Engine, Groups};
use crate::logs::Appending;
use crate::meter::{Cost, Meter};
use crate::records::{SMALL, Tally};
use crate::writes::TOKIO;

pub(super) struct Set {
    set: JournalSet,
    logs: Vec<Journal>,
}

impl Set {
    pub(super) fn open(dir: &Path, logs: usize, prefill: u64) -> Result<Self> {
        let set = JournalSet::open_blocking(dir, Options::default())?;
        let open = |log: usize| {
            let set = set.clone();
            TOKIO.spawn(async move { set.journal(&log.to_string(), Options::default()).await })
        };
        let opening = Vec::from_iter((0..logs).map(open));
        let logs = opening
            .into_iter()
            .map(|task| Ok(TOKIO.block_on(task)??))
            .collect::<Result<Vec<_>>>()?;
        if prefill > 0 {
            // The shared journal goes round in this much.
            logs[0].preallocate_blocking(prefill.min(set.stats().shared_size * 3 / 2))?;
        }
        Ok(Self { set, logs })
    }
}

fn batch_of(append: &Append) -> Batch {
    let mut batch = Batch::new();
    append.records().for_each(|(_, record)| batch.push(record));
    append.compact_through.into_iter().fold(batch, Batch::compact_through)
}

impl Engine for Set {
    fn write(&self, appends: &[Append]) -> Result<()> {
        Ok(self
            .set
            .write_blocking(appends.iter().map(|it| (&self.logs[it.log], batch_of(it))))
            .map(drop)?)
    }

    fn submit(&self, append: Append) -> Result<()> {
        Ok(self.logs[append.log].submit_blocking(batch_of(&append)).map(drop)?)
    }

    fn write_async(self: Arc<Self>, append: Append) -> Option<Appending> {
        Some(Box::pin(async move {
            Ok(self.logs[append.log].write(batch_of(&append)).await.map(drop)?)
        }))
    }

    fn is_async(&self) -> bool {
        true
    }

    fn scan(&self, log: usize) -> Result<Tally> {
        let mut tally = Tally::WHOLE;
        for record in self.logs[log].reader(..) {
            tally.add(record?.data());
        }
        Ok(tally)
    }

    fn close(&self) -> Result<()> {
        Ok(self.set.close_blocking()?)
    }
}

/// The p99 of commits in microseconds, while nothing is moved and during moves, with a writer for
/// each log that waits for each record.
pub fn latency(dir: &Path, Groups { logs, each }: Groups) -> Result<[f64; 2]> {
    let set = Arc::new(Set::open(dir, logs, u64::MAX)?);
    // It is odd during a move.
    let phase = Arc::new(AtomicU64::new(0));
    let write = |log: usize| {
        let (set, phase) = (Arc::clone(&set), Arc::clone(&phase));
        TOKIO.spawn(async move {
            let mut times: [Vec<Duration>; 2] = Default::default();
            for index in 1..=each {
                let (before, began) = (phase.load(SeqCst), Instant::now());
                set.logs[log].write(batch_of(&Append::one(log, index))).await?;
                times[usize::from(before % 2 == 1 || phase.load(SeqCst) != before)]
                    .push(began.elapsed());
            }
            anyhow::Ok(times)
        })
    };
    let writers = Vec::from_iter((0..logs).map(write));
    while !writers.iter().all(|writer| writer.is_finished()) {
        let is_moving = set.set.stats().is_moving;
        phase.fetch_add(u64::from(is_moving != (phase.load(SeqCst) % 2 == 1)), SeqCst);
        std::thread::sleep(Duration::from_millis(2));
    }
    let mut all = [Vec::<Duration>::new(), Vec::new()];
    for writer in writers {
        all.iter_mut().zip(TOKIO.block_on(writer)??).for_each(|(all, times)| all.extend(times));
    }
    set.close()?;
    Ok(all.map(|mut times| {
        times.sort_unstable();
        times.get(times.len() * 99 / 100).map_or(f64::NAN, |time| time.as_secs_f64() * 1e6)
    }))
}

/// What open stores with a few records each take, in a process that may have 256 descriptors. The
/// cost's bytes are those on the disk.
pub fn footprint(dir: &Path, Groups { logs, each }: Groups) -> Result<Cost> {
    setrlimit(Resource::Nofile, Rlimit { current: Some(256), maximum: Some(256) })?;
    let (meter, set) =
        (Meter::start(dir), StoreSet::open_blocking(dir, cairnlog::Options::default())?);
    let open = |log: usize| {
        let store = set.store_blocking(&log.to_string(), cairnlog::Options::default())?;
        (0..each).try_for_each(|_| {
            store.journal().submit_blocking(Batch::new().append(&[7; SMALL])).map(drop)
        })?;
        anyhow::Ok(store)
    };
    let _stores = (0..logs).map(open).collect::<Result<Vec<_>>>()?;
    set.write_blocking([])?;
    let cost = meter.stop(logs as u64 * each, allocated(dir)?);
    Ok(set.close_blocking().map(|()| cost)?)
}

/// A file that goes meanwhile counts as nothing.
fn allocated(path: &Path) -> Result<u64> {
    let Ok(found) = std::fs::metadata(path) else { return Ok(0) };
    let entries = if found.is_dir() { std::fs::read_dir(path)?.collect() } else { Ok(Vec::new()) }?;
    Ok(found.blocks() * 512
        + entries.iter().map(|entry| allocated(&entry.path())).sum::<Result<u64>>()?)
}
