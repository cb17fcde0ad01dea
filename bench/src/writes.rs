//! Running appends against a log, and checking that they read back.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::logs::{self, Log, Plan};
use crate::meter::{Cost, Meter};
use crate::records::{Records, Tally};

/// tokio as `#[tokio::main]` sets it up: a worker for each core.
pub static TOKIO: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("tokio starts"));

/// How the writers run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Style {
    /// Each is a thread that waits for each batch.
    Threads,
    /// Each is a task that waits for each batch.
    Tasks,
    /// Tasks, unless each would need a thread to wait on.
    TasksIfAsync,
    /// One thread that waits only for room, and at the end.
    Stream,
}

/// Some appends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Load {
    /// How the writers run.
    pub style: Style,
    /// How many logs they are dealt out among.
    pub logs: usize,
    /// How many writers there are.
    pub writers: usize,
    /// The records in a batch.
    pub batch: u64,
    /// The length of a record.
    pub len: usize,
    /// How many batches each writer appends.
    pub batches: u64,
}

impl Load {
    /// All its records, numbered from `first`.
    pub fn records(&self, first: u64) -> Records {
        let count = self.writers as u64 * self.batches * self.batch;
        Records { numbers: first..first + count, len: self.len }
    }

    /// What a log that is to take it is told, with `prefill` bytes to prepare.
    pub fn plan(&self, prefill: u64) -> Plan {
        let streams = self.style == Style::Stream;
        Plan { logs: self.logs, writers: self.writers, streams, prefill, cache: 0 }
    }

    /// A short stretch of it.
    pub fn warm_up(&self) -> Self {
        Self { batches: self.batches / 32, ..*self }
    }

    /// Times it on a new log in `dir` after an untimed `warm_up`, then opens the log again and
    /// checks every byte.
    pub fn measure(&self, name: &str, dir: &Path, warm_up: &Self) -> Result<Cost> {
        let timed = self.records(warm_up.records(0).count());
        let all = Records { numbers: 0..timed.numbers.end, len: self.len };
        // Enough for any peer's framing.
        let prefill = all.bytes() + all.count() * 16 + all.count() / self.batch * 48;
        let log = logs::open(name, dir, self.plan(prefill))?;
        warm_up.run(&log, 0)?;
        let cost = self.time(&log, dir, timed.numbers.start)?;
        log.close()?;
        drop(log);

        let log = logs::open(name, dir, Plan { logs: self.logs, ..Plan::default() })?;
        log.scan(Tally::WHOLE)?.check(all.iter())?;
        log.close().map(|()| cost)
    }

    /// Times it on an open log, with its records numbered from `first`.
    pub fn time(&self, log: &Arc<dyn Log>, dir: &Path, first: u64) -> Result<Cost> {
        // What earlier work left dirty or deleted must not be written on this log's time.
        rustix::fs::syncfs(std::fs::File::open(dir)?)?;
        let (timed, meter) = (self.records(first), Meter::start(dir));
        self.run(log, first)?;
        Ok(meter.stop(timed.count(), timed.bytes()))
    }

    /// Appends its records, numbered from `first`.
    pub fn run(&self, log: &Arc<dyn Log>, first: u64) -> Result<()> {
        if self.batches == 0 {
            return Ok(());
        }
        let (records, batch) = (self.records(first), self.batch);
        let shares = records.batches(self.batches * batch).enumerate();
        match (self.style, log.is_async()) {
            (Style::Stream, _) => log.stream(records, batch),
            (Style::Tasks, _) | (Style::TasksIfAsync, true) => {
                let write = |(writer, share): (usize, Records)| {
                    let log = Arc::clone(log);
                    TOKIO.spawn(async move {
                        for records in share.batches(batch) {
                            Arc::clone(&log).append_async(writer, records).await?;
                        }
                        Ok(())
                    })
                };
                let tasks: Vec<_> = shares.map(write).collect();
                tasks.into_iter().try_for_each(|task| TOKIO.block_on(task)?)
            }
            _ => std::thread::scope(|scope| {
                let write = |(writer, share): (usize, Records)| {
                    scope
                        .spawn(move || share.batches(batch).try_for_each(|b| log.append(writer, b)))
                };
                let threads: Vec<_> = shares.map(write).collect();
                threads.into_iter().try_for_each(|thread| thread.join().expect("a writer panicked"))
            }),
        }
    }
}
