//! The log and the vote.

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use cairnlog::{Accepted, Base, Batch, Entry, ErrorKind, Journal, Result};
use serde::de::DeserializeOwned;

use super::codec::{self, PURGED, VOTE};
use super::dialect::{self, Id, LogConfig, Vote};
use crate::internal::{PAGE_BYTES, Patience};

/// What is behind each version's `LogStore`.
#[derive(Clone, Debug)]
pub(super) struct Log<C> {
    pub(super) journal: Journal,
    types: PhantomData<C>,
}

impl<C: LogConfig> Log<C> {
    pub(super) fn new(journal: Journal) -> Self {
        Self { journal, types: PhantomData }
    }

    fn value<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let decode = |bytes: &[u8]| codec::decode(bytes, format_args!("the named value {name:?}"));
        self.journal.value(name).as_deref().map(decode).transpose()
    }

    pub(super) fn vote(&self) -> Result<Option<Vote<C>>> {
        self.value(VOTE)
    }

    pub(super) fn purged(&self) -> Result<Option<Id<C>>> {
        self.value(PURGED)
    }

    /// The id of the entry at `index`, if that is in the log or is the last purged.
    pub(super) async fn id_at(&self, index: u64) -> Result<Option<Id<C>>> {
        match self.entries(index..index.saturating_add(1), 0).await?.pop() {
            Some(entry) => Ok(Some(dialect::id_of::<C>(&entry))),
            None => Ok(self.purged()?.filter(|purged| purged.index == index)),
        }
    }

    /// Those of `range` that the log has, from one history, for as long as they fit in `max_bytes`.
    pub(super) async fn entries(
        &self,
        range: Range<u64>,
        max_bytes: usize,
    ) -> Result<Vec<C::Entry>> {
        use ErrorKind::{Compacted, Reset, Truncated};
        let mut patience = Patience::default();
        loop {
            let start = range.start.max(self.journal.indexes().start);
            if start >= range.end {
                return Ok(Vec::new());
            }
            match self.journal.read(start..range.end, max_bytes).await {
                // Readers run beside the writer, and any error would stop Raft.
                Err(error) if matches!(error.kind(), Compacted | Reset | Truncated) => {}
                Err(error) => patience.pause(&self.journal, &error).ok_or(error)?.await,
                Ok(records) => return records.iter().map(codec::entry::<C>).collect(),
            }
        }
    }

    /// Drops the entries through `last`, and keeps those after it.
    pub(super) fn purging(&self, last: &Id<C>) -> Result<Batch> {
        if last.index >= self.journal.next_index() {
            return Self::resetting(last);
        }
        Ok(Batch::new().force_compact_through(last.index).set_value(PURGED, codec::encode(last)?))
    }

    /// Drops all entries, to go on after `last`.
    pub(super) fn resetting(last: &Id<C>) -> Result<Batch> {
        let base = Base::new(last.index, dialect::term_of::<C>(last));
        Ok(Batch::new().reset(base).set_value(PURGED, codec::encode(last)?))
    }

    /// The id of the last entry, or else of the last purged.
    pub(super) async fn last_id(&self) -> Result<Option<Id<C>>> {
        match self.journal.last_index() {
            Some(last) => self.id_at(last).await,
            None => self.purged(),
        }
    }

    /// The journal keeps the index within the log, so the rest of the id is there to be read.
    pub(super) async fn committed(&self) -> Result<Option<Id<C>>> {
        // Purging commits too, but leaves nothing to apply.
        let in_log = |index: &u64| self.journal.indexes().contains(index);
        let Some(index) = self.journal.commit_index().filter(in_log) else { return Ok(None) };
        self.id_at(index).await
    }

    /// A page of entries to send, from exactly the start of `range`.
    pub(super) async fn page(&self, range: Range<u64>) -> Result<Vec<C::Entry>> {
        let (start, mut entries) = (range.start, self.entries(range, PAGE_BYTES).await?);
        // They would be sent as if they followed `start - 1`.
        if entries.first().is_some_and(|first| dialect::id_of::<C>(first).index != start) {
            entries.clear();
        }
        Ok(entries)
    }

    pub(super) async fn save_vote(&self, vote: &Vote<C>) -> Result<()> {
        self.journal.write(Batch::new().set_value(VOTE, codec::encode(vote)?)).await.map(drop)
    }

    pub(super) fn save_committed(&self, committed: Option<Id<C>>) -> Result<()> {
        committed.map_or(Ok(()), |committed| self.journal.advance_commit(committed.index))
    }

    pub(super) async fn append(&self, entries: impl Iterator<Item = C::Entry>) -> Result<Accepted> {
        let (mut batch, mut bytes, mut next) = (Batch::new(), Vec::new(), None);
        for entry in entries {
            codec::encode_into(&mut bytes, &entry)?;
            // No number of entries may pass the limit on a batch, and a prefix is a valid log.
            if batch.record_count() > 0 && batch.data_bytes() + bytes.len() > PAGE_BYTES {
                self.journal.submit(std::mem::take(&mut batch)).await?;
            }
            let id = dialect::id_of::<C>(&entry);
            if batch.record_count() == 0 || next != Some(id.index) {
                batch = batch.start_at(id.index);
            }
            next = id.index.checked_add(1);
            batch.push(Entry::new(&bytes).term(dialect::term_of::<C>(&id)));
        }
        self.journal.submit(batch).await
    }

    pub(super) async fn truncate_from(&self, index: u64) -> Result<()> {
        self.journal.submit(Batch::new().truncate_from(index)).await.map(drop)
    }

    pub(super) async fn purge(&self, last: &Id<C>) -> Result<()> {
        if self.purged()?.is_none_or(|purged| purged.index < last.index) {
            self.journal.submit(self.purging(last)?).await?;
        }
        Ok(())
    }
}

pub(super) fn span(range: impl RangeBounds<u64>) -> Range<u64> {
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
