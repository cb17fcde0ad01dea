//! Copying a log that may be larger than any batch, whole or not at all.
//!
//! A named value marks the store until the last batch, and no adapter starts on a marked store.
//! Only that batch commits anything, so another attempt can truncate what an earlier one left.

use std::fmt::Display;

use cairnlog::{Base, Batch, Entry, Error, ErrorKind, Journal, Record, Result, Store, Visibility};
use cairnlog_journal::internal::go_on_from;

use super::{PAGE_BYTES, as_raft_sees_it};

/// The named value that a store has while it holds a part of a log.
pub(crate) const IMPORTING: &str = "raft/importing";

/// The source's own error.
pub fn unreadable(why: impl Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read the log to import: {why}"))
}

/// For a source that breaks its library's rules.
pub fn unfit(why: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("cannot import the log: {why}"))
}

/// An import that is under way.
#[derive(Debug)]
pub struct Import {
    journal: Journal,
    base: Option<Base>,
    first: u64,
    next: u64,
    page: Batch,
    /// Of all that was pushed.
    checksum: u32,
}

fn add(checksum: u32, term: u64, data: &[u8]) -> u32 {
    let head = [term, data.len() as u64].map(u64::to_le_bytes);
    crc32c::crc32c_append(crc32c::crc32c_append(checksum, head.as_flattened()), data)
}

impl Import {
    /// For a log that goes on after `base`, or else starts at `origin`. `vote` names the value
    /// that a store has once Raft has run on it.
    pub async fn begin(store: &Store, vote: &str, base: Option<Base>, origin: u64) -> Result<Self> {
        let journal = as_raft_sees_it(store)?;
        if journal.value(IMPORTING).is_none() && (has_log(store) || journal.value(vote).is_some()) {
            let message = format!("the store in {} has a log already", store.dir().display());
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let first = base.map_or(origin, |base| base.index.saturating_add(1));
        let marked = Batch::new().set_value(IMPORTING, []).truncate_from(0).start_at(first);
        journal.write(marked).await?;
        Ok(Self { journal, base, first, next: first, page: Batch::new(), checksum: 0 })
    }

    /// Adds the next entry.
    pub async fn push(&mut self, index: u64, term: u64, data: &[u8]) -> Result<()> {
        if index != self.next {
            return Err(unfit(format_args!("it has entry {index} in place of {}", self.next)));
        }
        if self.page.record_count() > 0 && self.page.data_bytes() + data.len() > PAGE_BYTES {
            self.journal.submit(std::mem::take(&mut self.page)).await?;
        }
        self.page.push(Entry::new(data).term(term));
        (self.next, self.checksum) = (index.saturating_add(1), add(self.checksum, term, data));
        Ok(())
    }

    /// Makes the entries durable, reads them back and has each page `check`ed. Gives the batch
    /// that makes the log whole, for the caller to write with the vote.
    pub async fn read_back(
        self,
        mut check: impl FnMut(Vec<Record>) -> Result<()>,
    ) -> Result<Batch> {
        let Self { journal, base, first, next: end, page, checksum: written } = self;
        journal.write(page).await?;
        let (mut next, mut checksum) = (first, 0);
        while next < end {
            let page = journal.read(next..end, PAGE_BYTES).await?;
            let Some(last) = page.last() else { break };
            next = last.index() + 1;
            checksum = page.iter().fold(checksum, |sum, it| add(sum, it.term(), it.data()));
            check(page)?;
        }
        if (next, checksum) != (end, written) || journal.indexes() != (first..end) {
            let message = "the imported log does not read back as it was written";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        let based = base.map(|base| go_on_from(base.index, base.term)).unwrap_or_default();
        Ok(based.remove_value(IMPORTING))
    }
}

/// Whether it has entries, or ever had, or has a snapshot.
pub(crate) fn has_log(store: &Store) -> bool {
    let journal = store.journal().showing(Visibility::Accepted);
    journal.base().is_some() || !journal.indexes().is_empty() || !store.snapshots().is_empty()
}
