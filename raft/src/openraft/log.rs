//! The log and the vote.

use std::fmt::Debug;
use std::io;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use cairnlog::{Base, Batch, Entry, ErrorKind, Journal, Result};
use futures_lite::{Stream, StreamExt, stream};
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::LogIdOf;
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use serde::de::DeserializeOwned;

use super::codec::{self, PURGED, VOTE};
use super::{HasTerm, TypeConfig};

/// The entries that are written, sent or applied at a time, unless a single one is larger.
const PAGE_BYTES: usize = 1 << 20;

/// openraft's log and vote, and its own reader. [`start`](super::start) makes one.
///
/// Writes keep their order. A vote is durable on return, and entries when their callback is
/// called. Truncation, purging and the commit index become durable with the next of those.
#[derive(Clone, Debug)]
pub struct LogStore<C> {
    pub(super) journal: Journal,
    types: PhantomData<C>,
}

impl<C: TypeConfig> LogStore<C> {
    pub(super) fn new(journal: Journal) -> Self {
        Self { journal, types: PhantomData }
    }

    fn value<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let decode = |bytes: &[u8]| codec::decode(bytes, format_args!("the named value {name:?}"));
        self.journal.value(name).as_deref().map(decode).transpose()
    }

    pub(super) fn vote(&self) -> Result<Option<C::Vote>> {
        self.value(VOTE)
    }

    pub(super) fn purged(&self) -> Result<Option<LogIdOf<C>>> {
        self.value(PURGED)
    }

    /// The id of the entry at `index`, if that is in the log or is the last purged.
    pub(super) async fn id_at(&self, index: u64) -> Result<Option<LogIdOf<C>>> {
        match self.entries(index..index.saturating_add(1), 0).await?.pop() {
            Some(entry) => Ok(Some(entry.log_id())),
            None => Ok(self.purged()?.filter(|purged| purged.index == index)),
        }
    }

    /// Those of `range` that the log has, from one history, for as long as they fit in `max_bytes`.
    async fn entries(&self, range: Range<u64>, max_bytes: usize) -> Result<Vec<C::Entry>> {
        use ErrorKind::{Compacted, Reset, Truncated};
        loop {
            let start = range.start.max(self.journal.indexes().start);
            if start >= range.end {
                return Ok(Vec::new());
            }
            match self.journal.read(start..range.end, max_bytes).await {
                // Readers run beside the writer, and any error would stop Raft.
                Err(error) if matches!(error.kind(), Compacted | Reset | Truncated) => {}
                read => return read?.iter().map(codec::entry::<C>).collect(),
            }
        }
    }

    /// Drops the entries through `last`, and keeps those after it.
    pub(super) fn purging(&self, last: &LogIdOf<C>) -> Result<Batch> {
        if last.index >= self.journal.next_index() {
            return Self::resetting(last);
        }
        Ok(Batch::new().force_compact_through(last.index).set_value(PURGED, codec::encode(last)?))
    }

    /// Drops all entries, to go on after `last`.
    pub(super) fn resetting(last: &LogIdOf<C>) -> Result<Batch> {
        let base = Base::new(last.index, last.leader_id.term_number());
        Ok(Batch::new().reset(base).set_value(PURGED, codec::encode(last)?))
    }
}

fn span(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

impl<C: TypeConfig> RaftLogReader<C> for LogStore<C> {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<C::Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.entries(span(range), usize::MAX).await?)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<C::Entry>> {
        let mut entries = self.entries(start..end, PAGE_BYTES).await?;
        // They would be sent as if they followed `start - 1`.
        if entries.first().is_some_and(|first| first.index() != start) {
            entries.clear();
        }
        Ok(entries)
    }

    /// A page at a time, since a follower may have much to apply.
    async fn entries_stream<R>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<C::Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (this, range) = (&*self, span(range));
        let pages = stream::unfold(Some(range), move |rest| async move {
            let rest = rest?;
            match this.entries(rest.clone(), PAGE_BYTES).await {
                Ok(page) => {
                    let rest = page.last()?.index() + 1..rest.end;
                    Some((page.into_iter().map(Ok).collect(), Some(rest)))
                }
                Err(error) => Some((vec![Err(error.into())], None)),
            }
        });
        pages.flat_map(stream::iter)
    }

    async fn read_vote(&mut self) -> io::Result<Option<C::Vote>> {
        Ok(self.vote()?)
    }
}

impl<C: TypeConfig> RaftLogStorage<C> for LogStore<C> {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<C>> {
        let last_purged_log_id = self.purged()?;
        let last_log_id = match self.journal.last_index() {
            Some(last) => self.id_at(last).await?,
            None => last_purged_log_id.clone(),
        };
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &C::Vote) -> io::Result<()> {
        self.journal.write(Batch::new().set_value(VOTE, codec::encode(vote)?)).await?;
        Ok(())
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<C>>) -> io::Result<()> {
        Ok(committed.map_or(Ok(()), |committed| self.journal.advance_commit(committed.index))?)
    }

    /// The journal keeps the index within the log, so the rest of the id is there to be read.
    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<C>>> {
        // Purging commits too, but leaves nothing to apply.
        let in_log = |index: &u64| self.journal.indexes().contains(index);
        let Some(index) = self.journal.commit_index().filter(in_log) else { return Ok(None) };
        Ok(self.id_at(index).await?)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<C>) -> io::Result<()>
    where
        I: IntoIterator<Item = C::Entry> + Send,
        I::IntoIter: Send,
    {
        let (mut batch, mut bytes, mut next) = (Batch::new(), Vec::new(), None);
        for entry in entries {
            codec::encode_into(&mut bytes, &entry)?;
            // No number of entries may pass the limit on a batch, and a prefix is a valid log.
            if batch.record_count() > 0 && batch.data_bytes() + bytes.len() > PAGE_BYTES {
                self.journal.submit(std::mem::take(&mut batch)).await?;
            }
            let (leader, index) = entry.log_id_parts();
            if batch.record_count() == 0 || next != Some(index) {
                batch = batch.start_at(index);
            }
            next = index.checked_add(1);
            batch.push(Entry::new(&bytes).term(leader.term_number()));
        }
        let accepted = self.journal.submit(batch).await?;
        accepted.on_durable(|outcome| callback.io_completed(outcome.map_err(io::Error::from)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<C>>) -> io::Result<()> {
        self.journal.submit(Batch::new().truncate_from(last.next_index())).await?;
        Ok(())
    }

    async fn purge(&mut self, last: LogIdOf<C>) -> io::Result<()> {
        if self.purged()?.is_none_or(|purged| purged.index < last.index) {
            self.journal.submit(self.purging(&last)?).await?;
        }
        Ok(())
    }
}
