//! Commit latency at a fixed arrival rate, while a store does other things.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};
use cairnlog::{Batch, Covers, Journal, Options, Progress, Snapshotter, Store};

use crate::records::{Records, Tally, record};

/// Appends a second.
pub const RATE: u32 = 2000;
const LEN: usize = 1024;
/// What precedes the measurement, in commits small enough that segments are zero-filled. It ends
/// early in a 32 MiB segment, so that none is prepared or rolled during the measurement.
const PRELUDE: u64 = 32 << 10;
const SNAPSHOT_BYTES: usize = 64 << 20;
/// A virtual machine's disk stalls for a while after the set-up's large writes and deletions.
const SETTLING: Duration = Duration::from_secs(3);

/// What else the store does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meanwhile {
    /// Nothing.
    Quiet,
    /// Its segments are 1 MiB, so that it prepares and rolls two a second.
    Rolls,
    /// A snapshot of 64 MiB is written 64 KiB at a time and persisted, after half a second's pause.
    Persist,
    /// The same, written 1 MiB at a time. The kernel may then cache it in pages as large.
    Coarse,
    /// A persist, and each time an older snapshot is deleted.
    Replace,
    /// That snapshot is read, checked and sent nowhere, over and over.
    Send,
    /// It is scrubbed at the default rate.
    Scrub,
}

impl Meanwhile {
    /// All of them.
    pub const ALL: [Self; 7] = [
        Self::Quiet,
        Self::Rolls,
        Self::Persist,
        Self::Coarse,
        Self::Replace,
        Self::Send,
        Self::Scrub,
    ];

    /// The latencies of `count` appends to a new store in `dir`, sorted.
    pub fn measure(self, dir: &Path, count: u64) -> Result<Vec<Duration>> {
        let options = Options::default().auto_compact(false);
        let options = match self {
            Self::Rolls => options.segment_size(1 << 20),
            Self::Persist | Self::Coarse => options.keep_snapshots(usize::MAX),
            _ => options,
        };
        let store = Store::open_blocking(dir, options)?;
        let (journal, snapshotter) = (store.journal(), store.recover_blocking()?.snapshotter);
        for records in (Records { numbers: 0..PRELUDE, len: LEN }).batches(64) {
            journal.write_blocking(records.iter().fold(Batch::new(), Batch::append))?;
        }
        persist(journal, &snapshotter, self.write_size())?;
        rustix::fs::syncfs(fs::File::open(dir)?)?;
        thread::sleep(SETTLING);

        let done = AtomicBool::new(false);
        let latencies = thread::scope(|scope| {
            let other = scope.spawn(|| {
                while !done.load(Relaxed) {
                    self.once(&store, &snapshotter)?;
                }
                Ok(())
            });
            let latencies = append_steadily(journal, count);
            done.store(true, Relaxed);
            other.join().expect("the other work panicked").and(latencies)
        })?;

        let mut tally = Tally::WHOLE;
        journal.reader(..).try_for_each(|record| record.map(|record| tally.add(record.data())))?;
        tally.check(Records { numbers: 0..PRELUDE + count, len: LEN }.iter())?;
        store.close_blocking()?;
        Ok(latencies)
    }

    fn write_size(self) -> usize {
        if self == Self::Coarse { 1 << 20 } else { 64 << 10 }
    }

    fn once(self, store: &Store, snapshotter: &Snapshotter) -> Result<()> {
        match self {
            Self::Quiet | Self::Rolls => thread::sleep(Duration::from_millis(100)),
            Self::Persist | Self::Coarse | Self::Replace => {
                // First, or the snapshot would cover no new record, and be deleted.
                thread::sleep(Duration::from_millis(500));
                persist(store.journal(), snapshotter, self.write_size())?;
            }
            Self::Send => {
                let snapshot = store.latest_snapshot()?.context("the snapshot is gone")?;
                snapshot.write_to_blocking(io::sink(), Progress::default())?;
            }
            // A whole pass takes longer than a measurement.
            Self::Scrub => {
                let limited =
                    async { tokio::time::timeout(Duration::from_secs(1), store.scrub()).await };
                if let Ok(damage) = crate::writes::TOKIO.block_on(limited) {
                    ensure!(damage?.is_empty(), "the scrub found damage");
                }
            }
        }
        Ok(())
    }
}

fn persist(journal: &Journal, snapshotter: &Snapshotter, write_size: usize) -> Result<()> {
    let through = journal.last_index().context("the log is empty")?;
    let pending = snapshotter.begin_blocking()?;
    let mut file =
        io::BufWriter::with_capacity(write_size, fs::File::create(pending.dir().join("state"))?);
    let state = Records { numbers: 0..(SNAPSHOT_BYTES / LEN) as u64, len: LEN };
    state.iter().try_for_each(|bytes| io::Write::write_all(&mut file, bytes))?;
    drop(file.into_inner()?);
    Ok(pending.persist_blocking(Covers::through(through)).map(drop)?)
}

/// No append waits for an earlier one, so a stall counts against every append that it delays.
fn append_steadily(journal: &Journal, count: u64) -> Result<Vec<Duration>> {
    let (report, reports) = mpsc::channel();
    let mut due = Instant::now();
    for number in PRELUDE..PRELUDE + count {
        // The timer's own lateness is not the store's, but a backlog is.
        let arrived = match due.checked_duration_since(Instant::now()) {
            Some(early) => {
                thread::sleep(early);
                Instant::now()
            }
            None => due,
        };
        let report = report.clone();
        journal
            .submit_blocking(Batch::new().append(record(number, LEN)))?
            .on_durable(move |outcome| _ = report.send(outcome.map(|()| arrived.elapsed())));
        due += Duration::from_secs(1) / RATE;
    }
    drop(report);
    let mut latencies = reports.into_iter().collect::<Result<Vec<_>, _>>()?;
    latencies.sort_unstable();
    Ok(latencies)
}
