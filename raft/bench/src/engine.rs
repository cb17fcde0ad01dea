//! One raft-engine as the log of all groups, with one batch for each round of `Ready`s. It is never
//! read: all entries are also kept in memory, which favours it.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use raft::prelude::Entry;
use raft::storage::MemStorage;
use raft_engine::{Command, Config, Engine, LogBatch, MessageExt, ReadableSize};

use crate::Result;
use crate::logs::{Done, FILE_BYTES, Log, Memory, Readies, TOTAL_BYTES};

type Write = (LogBatch, Done);

struct Entries;

impl MessageExt for Entries {
    type Entry = Entry;

    fn index(entry: &Entry) -> u64 {
        entry.index
    }
}

pub(crate) struct RaftEngine {
    engine: Arc<Engine>,
    cache: Memory,
    /// For the pipelined form, which the engine leaves to its user.
    writer: Option<(mpsc::Sender<Write>, JoinHandle<()>)>,
}

/// One write and one sync for all that is waiting.
fn write_all(engine: &Engine, queued: &mpsc::Receiver<Write>) -> Result<()> {
    while let Ok((mut batch, done)) = queued.recv() {
        let mut waiting = vec![done];
        for (mut more, done) in queued.try_iter() {
            batch.merge(&mut more)?;
            waiting.push(done);
        }
        engine.write(&mut batch, true)?;
        waiting.into_iter().for_each(|done| done());
    }
    Ok(())
}

impl RaftEngine {
    /// Empty, and so free, if only commit indexes have changed.
    fn batch(&mut self, readies: &Readies) -> Result<LogBatch> {
        self.cache.persist(readies)?;
        let mut batch = LogBatch::with_capacity(2 * readies.len());
        for (group, ready) in readies.iter().filter(|(_, ready)| ready.must_sync()) {
            batch.add_entries::<Entries>(*group as u64, ready.entries())?;
            if let Some(hard) = ready.hs() {
                batch.put_message(*group as u64, b"hard".to_vec(), hard)?;
            }
        }
        Ok(batch)
    }
}

impl Log for RaftEngine {
    type Storage = MemStorage;

    fn open(dir: &Path, groups: usize) -> Result<Self> {
        let config = Config {
            // So it only writes over files that were written before, which is when it is fastest.
            prefill_for_recycle: true,
            target_file_size: ReadableSize(FILE_BYTES),
            purge_threshold: ReadableSize(TOTAL_BYTES),
            // The data is random, so compressing it would only cost.
            batch_compression_threshold: ReadableSize(0),
            ..Config::default()
        };
        let engine = Arc::new(Engine::open(Config { dir: dir.display().to_string(), ..config })?);
        let (writing, (queue, queued)) = (Arc::clone(&engine), mpsc::channel());
        let writer = thread::spawn(move || write_all(&writing, &queued).expect("the write failed"));
        Ok(Self { engine, cache: Memory::open(dir, groups)?, writer: Some((queue, writer)) })
    }

    fn storage(&self, group: usize) -> MemStorage {
        self.cache.storage(group)
    }

    fn persist(&mut self, readies: &Readies) -> Result<()> {
        let mut batch = self.batch(readies)?;
        Ok(self.engine.write(&mut batch, true).map(drop)?)
    }

    fn submit(&mut self, readies: &Readies, done: Done) -> Result<()> {
        let batch = self.batch(readies)?;
        let sent = self.writer.as_ref().and_then(|(queue, _)| queue.send((batch, done)).ok());
        Ok(sent.ok_or("the writer has stopped")?)
    }

    fn compact(&mut self, through: &[u64]) -> Result<()> {
        let mut batch = LogBatch::default();
        for (group, index) in (0..).zip(through) {
            batch.add_command(group, Command::Compact { index: index + 1 });
        }
        self.engine.write(&mut batch, false)?;
        self.engine.purge_expired_files()?;
        self.cache.compact(through)
    }
}

impl Drop for RaftEngine {
    fn drop(&mut self) {
        if let Some((queue, writer)) = self.writer.take() {
            drop(queue);
            _ = writer.join();
        }
    }
}
