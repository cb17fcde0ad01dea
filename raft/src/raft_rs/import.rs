//! Copying another storage's log.

use std::ops::Range;

use cairnlog::{Base, Batch, Error, ErrorKind, Record, Result, Store};
use cairnlog_journal::internal::JournalExt;
use raft::eraftpb::{Entry, HardState};
use raft::{GetEntriesContext, StorageError};

use super::codec::{self, VOTE, Vote};
use crate::internal::{Import, PAGE_BYTES, unfit, unreadable};

/// Copies the hard state and the entries of any raft-rs storage into an empty `store`, and gives
/// the number of entries. The source is only read, on the calling thread, and no Raft may run on
/// it.
///
/// All is read back and compared, and is durable on return. After an error, a crash or a dropped
/// future no adapter starts on what was copied, and calling this again starts over. Fails with
/// [`ErrorKind::AlreadyExists`] if the store has a log, such as an import that finished.
///
/// The state, its members and its snapshots stay where they are: go on with
/// [`recover_after`](super::Storage::recover_after).
pub async fn import(store: &Store, source: &impl raft::Storage) -> Result<u64> {
    let hard = source.initial_state().map_err(unreadable)?.hard_state;
    let first = source.first_index().map_err(unreadable)?;
    let last = source.last_index().map_err(unreadable)?;
    let before = first.checked_sub(1).ok_or_else(|| unfit("it starts at index 0"))?;
    let base = match source.term(before) {
        // `MemStorage` forgets that term when it compacts, and keeps one applied entry instead.
        Err(raft::Error::Store(StorageError::Compacted)) if first <= hard.commit => {
            Base::new(first, source.term(first).map_err(unreadable)?)
        }
        term => Base::new(before, term.map_err(unreadable)?),
    };
    let read = |Range { start, end }| {
        let page = source.entries(start, end, PAGE_BYTES as u64, GetEntriesContext::empty(false));
        page.map_err(unreadable)
    };
    let whole = copy(store, &hard, base, last, read).await?;
    store.journal().write(whole).await?;
    Ok(last - base.index)
}

/// The blocking twin of [`import()`].
pub fn import_blocking(store: &Store, source: &impl raft::Storage) -> Result<u64> {
    store.journal().disk().block_on(import(store, source))
}

/// Copies the entries after `base` through `last`, and gives the batch that makes the log whole.
/// `read` gives some from the start of a range.
pub(crate) async fn copy(
    store: &Store,
    hard: &HardState,
    base: Base,
    last: u64,
    read: impl Fn(Range<u64>) -> Result<Vec<Entry>>,
) -> Result<Batch> {
    let needed = base.index.max(hard.commit);
    if needed > last {
        return Err(unfit(format_args!("it ends at index {last}, but {needed} is committed")));
    }
    let page = |range: Range<u64>| match read(range.clone())? {
        entries if (1..=range.end - range.start).contains(&(entries.len() as u64)) => Ok(entries),
        entries => Err(unfit(format_args!("it gives {} entries for {range:?}", entries.len()))),
    };
    let mut import = Import::begin(store, VOTE, (base.index > 0).then_some(base), 1).await?;
    let (mut next, end, mut bytes) = (base.index + 1, last.saturating_add(1), Vec::new());
    while next < end {
        for entry in page(next..end)? {
            codec::encode_entry(&mut bytes, &entry);
            import.push(entry.index, entry.term, &bytes).await?;
            next += 1;
        }
    }
    let compare = |records: Vec<Record>| {
        let end = records.last().map_or(0, |last| last.index() + 1);
        let mut originals = Vec::new().into_iter();
        for record in records {
            let index = record.index();
            if originals.as_slice().is_empty() {
                originals = page(index..end)?.into_iter();
            }
            if Some(codec::entry(record)?) != originals.next() {
                let message = format!("entry {index} does not read back as the source has it");
                return Err(Error::new(ErrorKind::Conflict, message));
            }
        }
        Ok(())
    };
    let whole = import.read_back(compare).await?.set_value(VOTE, Vote::of(hard).encode());
    Ok(if hard.commit > base.index { whole.commit_through(hard.commit) } else { whole })
}
