//! raft-log, which holds one log: each group has its own files and flush thread. Its cache serves
//! the reads.

use std::ops::RangeBounds;
use std::path::Path;
use std::sync::{Arc, RwLock};
use std::time::Duration;
use std::{fs, io};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{LogIdOptionExt, LogState, RaftLogReader, RaftTypeConfig};
use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::codeq::{Decode, Encode};
use raft_log::{Callback, Config, RaftLog};

use crate::cached::span;
use crate::machine::{Entry, Id, Types, Vote};
use crate::turns::WRITE_BYTES;
use crate::{FILE_BYTES, Result};

/// Stored as MessagePack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Packed<T>(T);

impl<T: serde::Serialize> Encode for Packed<T> {
    fn encode<W: io::Write>(&self, mut out: W) -> io::Result<usize> {
        let mut bytes = Vec::with_capacity(384);
        rmp_serde::encode::write(&mut bytes, &self.0).map_err(io::Error::other)?;
        out.write_all(&bytes).map(|()| bytes.len())
    }
}

impl<T: serde::de::DeserializeOwned> Decode for Packed<T> {
    fn decode<R: io::Read>(from: R) -> io::Result<Self> {
        rmp_serde::from_read(from).map(Self).map_err(io::Error::other)
    }
}

struct Flushed(IOFlushed<Types>);

impl Callback for Flushed {
    fn send(self, outcome: io::Result<()>) {
        self.0.io_completed(outcome);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Stored;

impl raft_log::Types for Stored {
    type LogId = Packed<Id>;
    type LogPayload = Packed<<Types as RaftTypeConfig>::Payload>;
    type Vote = Packed<Vote>;
    type Callback = Flushed;
    type UserData = ();

    fn log_index(id: &Packed<Id>) -> u64 {
        id.0.index
    }

    fn payload_size(_: &Self::LogPayload) -> u64 {
        WRITE_BYTES as u64
    }
}

#[derive(Clone)]
pub(crate) struct Log(Arc<RwLock<RaftLog<Stored>>>);

/// `wait` is how long a flush waits for more writes.
pub(crate) fn open(dir: &Path, groups: usize, wait: Duration) -> Result<Vec<Log>> {
    let open = |group: usize| {
        let dir = dir.join(group.to_string());
        fs::create_dir(&dir)?;
        let mut config = Config::new(dir.display());
        config.wal.flush_batch_wait = Some(wait);
        config.wal.chunk_max_size = Some(FILE_BYTES as usize);
        Ok(Log(Arc::new(RwLock::new(RaftLog::open(Arc::new(config))?))))
    };
    (0..groups).map(open).collect()
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64>>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let (log, range) = (self.0.read().unwrap(), span(range));
        let entry = |(Packed(log_id), Packed(payload))| Entry { log_id, payload };
        log.read(range.start, range.end).map(|read| read.map(entry)).collect()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.read().unwrap().log_state().vote().map(|vote| vote.0))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.0.read().unwrap();
        let [purged, last] =
            [log.log_state().purged(), log.log_state().last()].map(|id| id.map(|id| id.0));
        Ok(LogState { last_purged_log_id: purged, last_log_id: last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let (tell, told) = Types::oneshot();
        self.0.write().unwrap().save_vote(Packed(*vote))?;
        self.0.write().unwrap().flush(true, Some(Flushed(IOFlushed::signal(tell))))?;
        told.await.map_err(io::Error::other)?
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut log = self.0.write().unwrap();
        log.append(entries.into_iter().map(|entry| (Packed(entry.log_id), Packed(entry.payload))))?;
        log.flush(true, Some(Flushed(callback)))
    }

    async fn truncate_after(&mut self, last: Option<Id>) -> io::Result<()> {
        self.0.write().unwrap().truncate(last.next_index()).map(drop)
    }

    async fn purge(&mut self, last: Id) -> io::Result<()> {
        self.0.write().unwrap().purge(Packed(last)).map(drop)
    }
}
