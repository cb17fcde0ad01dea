//! raft-engine as the log. It is never read: all entries are also kept in memory, which favours it.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use raft::Ready;
use raft::prelude::Entry;
use raft::storage::MemStorage;
use raft_engine::{Config, Engine, LogBatch, MessageExt, ReadableSize};

use crate::Result;
use crate::logs::{Done, FILE_BYTES, Log, Memory};

const GROUP: u64 = 1;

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

pub(crate) fn open(dir: &Path) -> Result<RaftEngine> {
    let config = Config {
        // So it only writes over files that were written before, which is when it is fastest.
        prefill_for_recycle: true,
        target_file_size: ReadableSize(FILE_BYTES),
        purge_threshold: ReadableSize(4 * FILE_BYTES),
        // The data is random, so compressing it would only cost.
        batch_compression_threshold: ReadableSize(0),
        ..Config::default()
    };
    let engine = Arc::new(Engine::open(Config { dir: dir.display().to_string(), ..config })?);
    let (writing, (queue, queued)) = (Arc::clone(&engine), mpsc::channel());
    let writer = thread::spawn(move || write_all(&writing, &queued).expect("the write failed"));
    Ok(RaftEngine { engine, cache: Memory::open(dir)?, writer: Some((queue, writer)) })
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
    /// Empty, and so free, if only the commit index has changed.
    fn batch(&mut self, ready: &Ready) -> Result<LogBatch> {
        self.cache.persist(ready)?;
        let mut batch = LogBatch::default();
        batch.add_entries::<Entries>(GROUP, ready.entries())?;
        if let Some(hard) = ready.hs().filter(|_| ready.must_sync()) {
            batch.put_message(GROUP, b"hard".to_vec(), hard)?;
        }
        Ok(batch)
    }
}

impl Log for RaftEngine {
    type Storage = MemStorage;

    fn storage(&self) -> MemStorage {
        self.cache.storage()
    }

    fn persist(&mut self, ready: &Ready) -> Result<()> {
        let mut batch = self.batch(ready)?;
        Ok(self.engine.write(&mut batch, true).map(drop)?)
    }

    fn submit(&mut self, ready: &Ready, done: Done) -> Result<()> {
        let batch = self.batch(ready)?;
        let sent = self.writer.as_ref().and_then(|(queue, _)| queue.send((batch, done)).ok());
        Ok(sent.ok_or("the writer has stopped")?)
    }

    fn commit(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn compact(&mut self, through: u64) -> Result<()> {
        self.engine.compact_to(GROUP, through + 1);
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
