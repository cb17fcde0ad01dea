//! raft-log, with its batch wait at 0 for one writer and 50 µs for many. It reports a flush by
//! callback, so a task needs no thread to wait on.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::{Callback, Config, Types};
use tokio::sync::oneshot;

use super::{Appending, Log, Plan, UNSYNCED};
use crate::records::{Records, Tally};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Plain;

impl Types for Plain {
    type LogId = u64;
    type LogPayload = Vec<u8>;
    type Vote = u64;
    type Callback = Flushed;
    type UserData = ();

    fn log_index(id: &u64) -> u64 {
        *id
    }

    fn payload_size(payload: &Vec<u8>) -> u64 {
        payload.len() as u64
    }
}

struct Flushed(oneshot::Sender<io::Result<()>>);

impl Callback for Flushed {
    fn send(self, outcome: io::Result<()>) {
        _ = self.0.send(outcome);
    }
}

pub(super) struct RaftLog {
    log: Mutex<raft_log::RaftLog<Plain>>,
    /// The last record at the last compaction.
    mark: Mutex<Option<u64>>,
}

impl RaftLog {
    pub(super) fn open(dir: &Path, plan: Plan) -> Result<Self> {
        let mut config = Config::new(dir.to_str().context("raft-log needs a UTF-8 path")?);
        let wait = if plan.writers > 1 { 50 } else { 0 };
        config.wal.flush_batch_wait = Some(Duration::from_micros(wait));
        if plan.cache > 0 {
            config.log_cache_max_items = Some(usize::MAX);
            config.log_cache_capacity = Some(plan.cache as usize);
        }
        let log = Mutex::new(raft_log::RaftLog::open(Arc::new(config))?);
        Ok(Self { log, mark: Mutex::default() })
    }

    fn start(&self, records: &Records) -> Result<oneshot::Receiver<io::Result<()>>> {
        let (flushed, outcome) = oneshot::channel();
        let mut log = self.log.lock().unwrap();
        let first = Plain::next_log_index(log.log_state().last());
        log.append((first..).zip(records.iter().map(<[u8]>::to_vec)))?;
        log.flush(true, Some(Flushed(flushed)))?;
        Ok(outcome)
    }
}

impl Log for RaftLog {
    fn append(&self, _writer: usize, records: Records) -> Result<()> {
        Ok(self.start(&records)?.blocking_recv()??)
    }

    fn is_async(&self) -> bool {
        true
    }

    fn append_async(self: Arc<Self>, _writer: usize, records: Records) -> Appending {
        Box::pin(async move { Ok(self.start(&records)?.await??) })
    }

    /// One half of the allowance is flushed while the other is filled.
    fn stream(&self, records: Records, _batch: u64) -> Result<()> {
        let mut earlier = None;
        for half in records.batches(UNSYNCED / 2 / records.len as u64) {
            if let Some(outcome) = earlier.replace(self.start(&half)?) {
                outcome.blocking_recv()??;
            }
        }
        earlier.map_or(Ok(()), |outcome| Ok(outcome.blocking_recv()??))
    }

    fn scan(&self, mut tally: Tally) -> Result<Tally> {
        for entry in self.log.lock().unwrap().read(0, u64::MAX) {
            tally.add(&entry?.1);
        }
        Ok(tally)
    }

    fn get_each(&self, numbers: &[u64], mut tally: Tally) -> Result<Tally> {
        let log = self.log.lock().unwrap();
        for &number in numbers {
            tally.add(&log.read(number, number + 1).next().context("no such entry")??.1);
        }
        Ok(tally)
    }

    fn recycles(&self) -> bool {
        false
    }

    fn compact(&self) -> Result<()> {
        let mut log = self.log.lock().unwrap();
        let last = log.log_state().last().copied();
        if let Some(through) = std::mem::replace(&mut *self.mark.lock().unwrap(), last) {
            log.purge(through)?;
        }
        Ok(())
    }

    fn close(&self) -> Result<()> {
        Ok(self.log.lock().unwrap().wait_worker_idle()?)
    }
}
