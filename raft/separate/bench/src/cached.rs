//! Logs that are read from memory, which favours them. Each node has one thread that writes what
//! all its groups have queued, with one sync.

use std::collections::VecDeque;
use std::ops::{Bound, Range, RangeBounds};
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, RwLock};
use std::{io, thread};

use fjall::{Database, KeyspaceCreateOptions, PersistMode};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{LogIdOptionExt, LogState, RaftLogReader};

use crate::Result;
use crate::machine::{Entry, Id, Types, Vote};
use crate::ring::Ring;

/// The indexes under which a group's other values are stored.
const VOTE: u64 = u64::MAX;
const PURGED: u64 = u64::MAX - 1;

/// To a group's values, by index.
struct Change {
    group: u64,
    removed: Range<u64>,
    put: Vec<(u64, Vec<u8>)>,
    /// Without one, it needs no sync.
    callback: Option<IOFlushed<Types>>,
}

#[derive(Default)]
struct Contents {
    vote: Option<Vote>,
    purged: Option<Id>,
    entries: VecDeque<Entry>,
}

#[derive(Clone)]
pub(crate) struct Cached {
    group: u64,
    contents: Arc<RwLock<Contents>>,
    writer: Option<Sender<Change>>,
}

fn logs(groups: usize, writer: Option<Sender<Change>>) -> Vec<Cached> {
    let log = |group| Cached { group, contents: Arc::default(), writer: writer.clone() };
    (0..groups as u64).map(log).collect()
}

/// `write` is also told whether to sync.
fn writer(mut write: impl FnMut(&[Change], bool) -> Result<()> + Send + 'static) -> Sender<Change> {
    let (queue, queued) = mpsc::channel::<Change>();
    thread::spawn(move || {
        while let Ok(first) = queued.recv() {
            let changes = Vec::from_iter([first].into_iter().chain(queued.try_iter()));
            write(&changes, changes.iter().any(|it| it.callback.is_some()))
                .expect("a write failed");
            changes.into_iter().filter_map(|it| it.callback).for_each(|it| it.io_completed(Ok(())));
        }
    });
    queue
}

/// Shows what openraft and the clients allow.
pub(crate) fn alone(groups: usize) -> Vec<Cached> {
    logs(groups, None)
}

/// Shows what the disk allows.
pub(crate) fn on_ring(dir: &Path, groups: usize) -> Result<Vec<Cached>> {
    let mut ring = Ring::create(dir)?;
    let write = move |changes: &[Change], sync| {
        let values = changes.iter().flat_map(|change| &change.put).map(|(_, value)| &value[..]);
        Ok(if sync { ring.write(values) } else { Ok(()) }?)
    };
    Ok(logs(groups, Some(writer(write))))
}

/// All groups in one keyspace.
pub(crate) fn on_fjall(dir: &Path, groups: usize) -> Result<Vec<Cached>> {
    let database = Database::builder(dir).manual_journal_persist(true).open()?;
    let keyspace = database.keyspace("logs", KeyspaceCreateOptions::default)?;
    let write = move |changes: &[Change], sync: bool| {
        let mut batch = database.batch().durability(sync.then_some(PersistMode::SyncData));
        for Change { group, removed, put, .. } in changes {
            let key = |index: u64| (u128::from(*group) << 64 | u128::from(index)).to_be_bytes();
            removed.clone().for_each(|index| batch.remove(&keyspace, key(index)));
            put.iter().for_each(|(index, value)| batch.insert(&keyspace, key(*index), &value[..]));
        }
        Ok(batch.commit()?)
    };
    Ok(logs(groups, Some(writer(write))))
}

pub(crate) fn span(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start + 1,
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(&end) => start..end + 1,
        Bound::Excluded(&end) => start..end,
        Bound::Unbounded => start..u64::MAX,
    }
}

impl Cached {
    fn queue<'a, T: serde::Serialize + 'a>(
        &self,
        removed: Range<u64>,
        put: impl IntoIterator<Item = (u64, &'a T)>,
        callback: Option<IOFlushed<Types>>,
    ) -> io::Result<()> {
        let Some(writer) = &self.writer else {
            callback.into_iter().for_each(|callback| callback.io_completed(Ok(())));
            return Ok(());
        };
        let encode = |(index, value)| {
            let mut bytes = Vec::with_capacity(384);
            rmp_serde::encode::write(&mut bytes, value).map(|()| (index, bytes))
        };
        let put = put.into_iter().map(encode).collect::<std::result::Result<_, _>>();
        let change =
            Change { group: self.group, removed, put: put.map_err(io::Error::other)?, callback };
        writer.send(change).map_err(|_| io::Error::other("the writer has stopped"))
    }
}

impl RaftLogReader<Types> for Cached {
    async fn try_get_log_entries<R: RangeBounds<u64>>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let (contents, range) = (self.contents.read().unwrap(), span(range));
        let (first, len) = (contents.purged.next_index(), contents.entries.len());
        let [start, end] =
            [range.start, range.end].map(|it| len.min(it.saturating_sub(first) as usize));
        Ok(contents.entries.range(start..end.max(start)).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.contents.read().unwrap().vote)
    }
}

impl RaftLogStorage<Types> for Cached {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let Contents { purged, entries, .. } = &*self.contents.read().unwrap();
        let last_log_id = entries.back().map(|last| last.log_id).or(*purged);
        Ok(LogState { last_purged_log_id: *purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.contents.write().unwrap().vote = Some(*vote);
        let (tell, told) = Types::oneshot();
        self.queue(0..0, [(VOTE, vote)], Some(IOFlushed::signal(tell)))?;
        told.await.map_err(io::Error::other)?
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut contents = self.contents.write().unwrap();
        let before = contents.entries.len();
        contents.entries.extend(entries);
        let new = contents.entries.range(before..).map(|entry| (entry.log_id.index, entry));
        self.queue(0..0, new, Some(callback))
    }

    async fn truncate_after(&mut self, _: Option<Id>) -> io::Result<()> {
        Err(io::Error::other("no leader changes here"))
    }

    async fn purge(&mut self, last: Id) -> io::Result<()> {
        let mut contents = self.contents.write().unwrap();
        let removed = contents.purged.replace(last).next_index()..last.index + 1;
        contents.entries.drain(..removed.clone().count());
        self.queue(removed, [(PURGED, &last)], None)
    }
}
