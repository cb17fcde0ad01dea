//! One raft-engine that holds all groups, with a thread that purges it.

use std::borrow::Cow;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use raft_engine::{Command, Config, LogBatch, ReadableSize};

use super::{Append, Engine};
use crate::logs::raft_engine::{Entry, config};
use crate::records::Tally;

const PURGE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct RaftEngine {
    engine: Arc<raft_engine::Engine>,
    /// The thread ends when the sender is dropped.
    purger: Mutex<Option<Purger>>,
}

type Purger = (Sender<()>, JoinHandle<Result<()>>);

impl RaftEngine {
    /// By default it rewrites nothing before it has 10 GiB. If it `keeps_small`, it does from the
    /// size on at which cairnlog moves records.
    pub(super) fn open(dir: &Path, prefill: u64, keeps_small: bool) -> Result<Self> {
        let config = match keeps_small {
            true => Config {
                purge_threshold: ReadableSize::mb(128),
                target_file_size: ReadableSize::mb(16),
                ..config(dir, prefill.min(1))?
            },
            false => config(dir, prefill)?,
        };
        let (engine, (stop, stopped)) = (Arc::new(raft_engine::Engine::open(config)?), channel());
        let purged = Arc::clone(&engine);
        let purger = std::thread::spawn(move || {
            while stopped.recv_timeout(PURGE_EVERY) == Err(RecvTimeoutError::Timeout) {
                purged.purge_expired_files()?;
            }
            Ok(())
        });
        Ok(Self { engine, purger: Mutex::new(Some((stop, purger))) })
    }

    fn carry_out(&self, appends: &[Append], sync: bool) -> Result<()> {
        let (mut batch, mut entries) = (LogBatch::with_capacity(appends.len()), Vec::new());
        for append in appends {
            let group = append.log as u64 + 1;
            entries.clear();
            entries.extend(
                append.records().map(|(index, data)| Entry::new(index, Cow::Borrowed(data))),
            );
            batch.add_entries::<Entry>(group, &entries)?;
            if let Some(through) = append.compact_through {
                batch.add_command(group, Command::Compact { index: through + 1 });
            }
        }
        Ok(self.engine.write(&mut batch, sync).map(drop)?)
    }
}

impl Engine for RaftEngine {
    fn write(&self, appends: &[Append]) -> Result<()> {
        self.carry_out(appends, true)
    }

    fn submit(&self, append: Append) -> Result<()> {
        self.carry_out(&[append], false)
    }

    fn scan(&self, log: usize) -> Result<Tally> {
        let (group, mut entries, mut tally) = (log as u64 + 1, Vec::new(), Tally::WHOLE);
        if let Some((first, last)) =
            self.engine.first_index(group).zip(self.engine.last_index(group))
        {
            self.engine.fetch_entries_to::<Entry>(group, first, last + 1, None, &mut entries)?;
        }
        entries.iter().for_each(|entry| tally.add(&entry.data));
        Ok(tally)
    }

    fn close(&self) -> Result<()> {
        let Some((stop, purger)) = self.purger.lock().expect("nothing panics with it").take()
        else {
            return Ok(());
        };
        drop(stop);
        self.engine.sync()?;
        purger.join().expect("the purger panicked")
    }
}
