//! Bringing a store into the shape that openraft expects.

use std::cmp::Ordering;

use cairnlog::{Batch, Recovered, Result, Snapshot, Store};
use openraft::type_config::alias::LogIdOf;
use openraft::vote::RaftVote;

use super::codec::{self, Metadata, VOTE};
use super::{HasTerm, LogStore, State, StateMachine, TypeConfig};
use crate::replica;

/// Loads the store's snapshot, if it has one, into the empty `state`, and gives what `Raft::new`
/// takes. That then applies the committed entries after it.
///
/// Fails with [`NeedsSnapshot`](cairnlog::ErrorKind::NeedsSnapshot) if the state cannot be
/// rebuilt. No leader sends a snapshot to a node whose log is current, so ask any peer for one,
/// [receive](Store::receive) it, and start again.
///
/// A node that was the leader must be elected again. Call this only while no Raft runs on the
/// store. What it changes is durable on return, and dropping the future does no harm.
pub async fn start<C: TypeConfig, S: State<C>>(
    store: &Store,
    state: S,
) -> Result<(LogStore<C>, StateMachine<C, S>)> {
    let log = LogStore::new(replica::log_of(store)?);
    let Recovered { snapshot, snapshotter, .. } = store.recover().await?;
    let batch = reconcile(&log, snapshot.as_ref()).await?;
    let mut machine = StateMachine::new(store.clone(), log.clone(), snapshotter, state);
    if let Some(snapshot) = snapshot {
        machine.load(snapshot).await?;
    }
    log.journal.write(batch).await?;
    Ok((log, machine))
}

/// Catches up with what happened without Raft: a crash, an install, a compaction or a repair.
async fn reconcile<C: TypeConfig>(log: &LogStore<C>, snapshot: Option<&Snapshot>) -> Result<Batch> {
    let metadata = snapshot.map(|snapshot| Metadata::<C>::of(snapshot.covers())).transpose()?;
    let (last, takers_vote) = metadata.map_or((None, None), |of| (of.meta.last_log_id, of.vote));
    let mut batch = Batch::new();
    if let Some(last) = last {
        let base = log.journal.base().map(|base| base.index);
        if !goes_on_from(log, &last).await? {
            // An install that goes by terms cannot tell two leaders of one term apart.
            batch = LogStore::<C>::resetting(&last)?;
        } else if base > log.purged()?.map(|purged| purged.index) {
            batch = log.purging(&last)?;
        }
    }
    let stored = log.vote()?;
    let vote = resumed::<C>(stored.as_ref(), takers_vote.as_ref());
    if let Some(vote) = vote.filter(|vote| Some(vote) != stored.as_ref()) {
        batch = batch.set_value(VOTE, codec::encode(&vote)?);
    }
    Ok(batch)
}

/// Whether the entries after `last` belong to its history.
async fn goes_on_from<C: TypeConfig>(log: &LogStore<C>, last: &LogIdOf<C>) -> Result<bool> {
    if let Some(id) = log.id_at(last.index).await? {
        return Ok(id == *last);
    }
    // A compaction without Raft leaves only the base, which does not name the term's leader.
    let base = log.journal.base().map(|base| (base.index, base.term));
    Ok(base == Some((last.index, last.leader_id.term_number()))
        && log.id_at(last.index + 1).await?.is_none_or(|next| next > *last))
}

/// The vote to go on with. It is no lower than the snapshot's, or a deposed leader could append
/// after that.
///
/// It is also never committed. openraft sends entries before its own copy is durable, and lets a
/// node that finds its own vote committed lead on. After a crash that node could then give the ids
/// of entries that it lost, and followers have, to other entries.
fn resumed<C: TypeConfig>(own: Option<&C::Vote>, takers: Option<&C::Vote>) -> Option<C::Vote> {
    let higher = match (own, takers) {
        (Some(own), Some(takers)) if takers.partial_cmp(own) == Some(Ordering::Greater) => takers,
        (own, takers) => own.or(takers)?,
    };
    Some(C::Vote::from_leader_id(higher.leader_id().clone(), false))
}
