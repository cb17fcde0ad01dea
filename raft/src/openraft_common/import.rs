//! Copying another storage's log.

use std::ops::Range;

use cairnlog::{Base, Batch, Record, Result, Store};

use super::codec::{self, PURGED, VOTE};
use super::dialect::{self, Id, LogConfig, Vote};
use super::openraft::storage::RaftLogStorage;
use super::openraft::{LogIdOptionExt, LogState, RaftLogReader};
use crate::internal::{Import, unfit, unreadable};

/// The entries that are asked of the source at a time.
const PAGE_ENTRIES: u64 = 256;

/// Copies the vote, the purged and committed ids and the entries of any openraft log into an empty
/// `store`, and gives the number of entries. The source is only read, and no Raft may run on it.
///
/// All is read back, and is durable on return. After an error, a crash or a dropped future no
/// adapter starts on what was copied, and calling this again starts over. Fails with
/// [`AlreadyExists`](cairnlog::ErrorKind::AlreadyExists) if the store has a log, such as an import
/// that finished.
///
/// The state and its snapshots stay where they are: go on with [`resume`](super::resume).
pub async fn import<C: LogConfig>(
    store: &Store,
    source: &mut impl RaftLogStorage<C>,
) -> Result<u64> {
    let vote = dialect::read_vote(source).await.map_err(unreadable)?;
    let committed = source.read_committed().await.map_err(unreadable)?;
    let state = source.get_log_state().await.map_err(unreadable)?;
    copy(store, &mut source.get_log_reader().await, vote, committed, state).await
}

pub(super) async fn copy<C: LogConfig>(
    store: &Store,
    source: &mut impl RaftLogReader<C>,
    vote: Option<Vote<C>>,
    committed: Option<Id<C>>,
    LogState { last_purged_log_id: purged, last_log_id: last }: LogState<C>,
) -> Result<u64> {
    if last < purged || last.next_index() < purged.next_index() {
        return Err(unfit("its last entry comes before its last purged one"));
    }
    let indexes = purged.next_index()..last.next_index();
    let base = purged.as_ref().map(|id| Base::new(id.index, dialect::term_of::<C>(id)));
    let mut import = Import::begin(store, VOTE, base, 0).await?;
    let (mut bytes, mut previous, mut ending) = (Vec::new(), purged.clone(), Batch::new());
    for start in indexes.clone().step_by(PAGE_ENTRIES as usize) {
        let page = start..indexes.end.min(start.saturating_add(PAGE_ENTRIES));
        for entry in read(source, page).await? {
            let id = dialect::id_of::<C>(&entry);
            codec::encode_into(&mut bytes, &entry)?;
            import.push(id.index, dialect::term_of::<C>(&id), &bytes).await?;
            // A storage may have saved the committed id, and lost that entry in a crash.
            if Some(&id) == committed.as_ref() {
                ending = ending.commit_through(id.index);
            }
            previous = Some(id);
        }
    }
    if previous != last {
        return Err(unfit("its entries do not end with the one that it names as its last"));
    }
    if let Some(vote) = vote {
        ending = ending.set_value(VOTE, codec::encode(&vote)?);
    }
    if let Some(purged) = purged {
        ending = ending.set_value(PURGED, codec::encode(&purged)?);
    }
    let decodes =
        |page: Vec<Record>| page.iter().try_for_each(|it| codec::entry::<C>(it).map(drop));
    let whole = import.read_back(decodes).await?;
    store.journal().write(whole.then(ending)).await?;
    Ok(indexes.end - indexes.start)
}

async fn read<C: LogConfig>(
    source: &mut impl RaftLogReader<C>,
    page: Range<u64>,
) -> Result<Vec<C::Entry>> {
    let entries = source.try_get_log_entries(page.clone()).await.map_err(unreadable)?;
    if entries.len() as u64 != page.end - page.start {
        return Err(unfit(format!("it has {} of the entries {page:?}", entries.len())));
    }
    Ok(entries)
}
