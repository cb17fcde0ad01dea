//! Bringing a store into the shape that openraft expects.

use cairnlog::{Batch, Error, ErrorKind, Recovered, Result, Snapshot, Store};

use super::codec::{self, Metadata, VOTE};
use super::dialect::{self, Id, LogConfig, Vote};
use super::log::Log;
use super::{LogStore, Snapshots, State, StateMachine, TypeConfig};
use crate::internal;

/// Loads the store's snapshot, if it has one, into the empty `state`, and gives what `Raft::new`
/// takes for the node `id`. That then applies the committed entries after it.
///
/// Fails with [`ErrorKind::NeedsSnapshot`] if the state cannot be rebuilt. No leader sends a
/// snapshot to a node whose log is current, so ask any peer for one, [receive](Store::receive) it,
/// and start again.
///
/// A node that was the leader must be elected again. Call this only while no Raft runs on the
/// store. What it changes is durable on return, and dropping the future does no harm.
pub async fn start<C: TypeConfig, S: State<C>>(
    store: &Store,
    id: C::NodeId,
    state: S,
) -> Result<(LogStore<C>, StateMachine<C, S>)> {
    start_as(store, Some(id), state).await
}

/// Without an `id`, any vote may be the node's own.
pub(crate) async fn start_as<C: TypeConfig, S: State<C>>(
    store: &Store,
    id: Option<C::NodeId>,
    state: S,
) -> Result<(LogStore<C>, StateMachine<C, S>)> {
    let log = Log::<C>::new(internal::log_of(store)?);
    let Recovered { snapshot, snapshotter, .. } = store.recover().await?;
    let batch = after_snapshot(&log, id, snapshot.as_ref()).await?;
    let snapshots = Snapshots { store: store.clone(), log: log.clone(), snapshotter };
    let mut machine = StateMachine::new(snapshots, state);
    if let Some(snapshot) = snapshot {
        machine.load(snapshot).await?;
    }
    log.journal.write(batch).await?;
    Ok((LogStore::new(log), machine))
}

/// What a node with a state machine of its own starts from.
#[derive(Debug)]
#[non_exhaustive]
pub struct Resumed<C: LogConfig> {
    /// For `Raft::new`.
    pub log: LogStore<C>,
    /// For the state machine, unless it keeps and sends its snapshots itself.
    pub snapshots: Snapshots<C>,
    /// Absent unless the state is behind the store's newest snapshot, as after a crash during an
    /// install. Then replace the state with this verified one before `Raft::new`.
    pub snapshot: Option<Snapshot>,
}

/// Gives the log of the node `id`, for a state machine of the application's own that has applied
/// the entries through `applied`. No snapshot is read unless that state is behind one.
///
/// The state may be behind the log, and openraft then applies the rest. It may also be ahead of
/// what a crash left of the log, which then goes on after `applied`.
///
/// Fails with [`ErrorKind::NeedsSnapshot`] if entries that the state lacks are purged and in no
/// sound snapshot, and with [`ErrorKind::Conflict`] if the state was not built from this log.
///
/// A node that was the leader must be elected again. Call this only while no Raft runs on the
/// store. What it changes is durable on return, and dropping the future does no harm.
pub async fn resume<C: LogConfig>(
    store: &Store,
    id: C::NodeId,
    applied: Option<Id<C>>,
) -> Result<Resumed<C>> {
    let log = Log::<C>::new(internal::log_of(store)?);
    let next = applied.as_ref().map_or(0, |last| last.index.saturating_add(1));
    let is_ahead = |snapshot: &Snapshot| snapshot.id().index() >= next;
    let is_behind = log.journal.base().is_some_and(|base| base.index >= next)
        || internal::current_snapshot(store).is_some_and(|newest| is_ahead(&newest));
    let Recovered { snapshot, snapshotter, .. } =
        if is_behind { store.recover().await? } else { store.recover_from(next).await? };
    // If the newest was damaged, this is an older one.
    let snapshot = snapshot.filter(is_ahead);
    let batch = match applied.filter(|_| snapshot.is_none()) {
        Some(applied) => after_state(&log, id, &applied).await?,
        None => after_snapshot(&log, Some(id), snapshot.as_ref()).await?,
    };
    log.journal.write(batch).await?;
    let snapshots = Snapshots { store: store.clone(), log: log.clone(), snapshotter };
    Ok(Resumed { log: LogStore::new(log), snapshots, snapshot })
}

/// The first batch of a group that [splits](crate::Groups::split) off with a state of its own. Its
/// log goes on after `last`, and all its replicas must be given the same.
///
/// `vote` is stored uncommitted, and must be no lower than `last`'s leader. No I/O.
pub fn founding<C: LogConfig>(last: &Id<C>, vote: &Vote<C>) -> Result<Batch> {
    if dialect::is_before::<C>(vote, last) {
        let message = format!("the vote {vote} is lower than the leader of entry {last}");
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    let vote = codec::encode(&dialect::uncommitted::<C>(vote))?;
    Ok(Log::<C>::resetting(last)?.set_value(VOTE, vote))
}

/// For a state that is the snapshot's, or empty.
async fn after_snapshot<C: LogConfig>(
    log: &Log<C>,
    id: Option<C::NodeId>,
    snapshot: Option<&Snapshot>,
) -> Result<Batch> {
    let metadata = snapshot.map(|snapshot| Metadata::<C>::of(snapshot.covers())).transpose()?;
    let (last, takers) = metadata.map_or((None, None), |of| (of.meta.last_log_id, of.vote));
    let Some(last) = last else { return vote_with(log, id, None) };
    // A snapshot that came without Raft may be of a leader that this node has not heard of, and a
    // deposed one could then append after it.
    let is_unheard = log.vote()?.is_none_or(|own| dialect::is_before::<C>(&own, &last));
    let batch = in_step(log, &last, goes_on_from(log, &last).await?)?;
    Ok(batch.then(vote_with(log, id, takers.filter(|_| is_unheard))?))
}

/// For a state of the application's own.
async fn after_state<C: LogConfig>(log: &Log<C>, id: C::NodeId, applied: &Id<C>) -> Result<Batch> {
    let goes_on = goes_on_from(log, applied).await?;
    // A vote is durable before its leader's entries arrive, and later leaders have all that is
    // committed. So a crash explains only a log that ends with older entries.
    let why = if log.vote()?.is_none_or(|vote| dialect::is_before::<C>(&vote, applied)) {
        "has no vote for that entry's leader"
    } else if !goes_on && log.last_id().await?.is_some_and(|last| last > *applied) {
        "has another history"
    } else {
        let batch = in_step(log, applied, goes_on)?.commit_through(applied.index);
        return Ok(batch.then(vote_with(log, Some(id), None)?));
    };
    let dir = log.journal.dir().display();
    let message = format!("the state has applied entry {applied}, but the log in {dir} {why}");
    Err(Error::new(ErrorKind::Conflict, message))
}

/// Catches up with what happened without Raft: a crash, an install, a compaction or a repair.
fn in_step<C: LogConfig>(log: &Log<C>, last: &Id<C>, goes_on: bool) -> Result<Batch> {
    if !goes_on {
        // An install that goes by terms cannot tell two leaders of one term apart.
        Log::<C>::resetting(last)
    } else if log.journal.base().map(|base| base.index) > log.purged()?.map(|id| id.index) {
        log.purging(last)
    } else {
        Ok(Batch::new())
    }
}

/// Whether the entries after `last` belong to its history.
async fn goes_on_from<C: LogConfig>(log: &Log<C>, last: &Id<C>) -> Result<bool> {
    if let Some(id) = log.id_at(last.index).await? {
        return Ok(id == *last);
    }
    // A compaction without Raft leaves only the base, which does not name the term's leader.
    let base = log.journal.base().map(|base| (base.index, base.term));
    Ok(base == Some((last.index, dialect::term_of::<C>(last)))
        && log.id_at(last.index + 1).await?.is_none_or(|next| next > *last))
}

/// Stores the vote to go on with: the `higher` one if there is one, and never the node's own
/// committed.
///
/// Before 0.10 was released, openraft let a node that found its own vote committed lead on. After
/// a crash that node would serve reads from a commit index that was set back, and in the
/// pre-release it could give the ids of entries that it lost to new ones.
///
/// A follower's vote stays committed. Only then does it honour its leader's lease after a restart.
fn vote_with<C: LogConfig>(
    log: &Log<C>,
    id: Option<C::NodeId>,
    higher: Option<Vote<C>>,
) -> Result<Batch> {
    let stored = log.vote()?;
    let Some(mut vote) = higher.or_else(|| stored.clone()) else { return Ok(Batch::new()) };
    if id.is_none_or(|id| dialect::is_for::<C>(&vote, &id)) {
        vote = dialect::uncommitted::<C>(&vote);
    }
    match Some(&vote) == stored.as_ref() {
        true => Ok(Batch::new()),
        false => Ok(Batch::new().set_value(VOTE, codec::encode(&vote)?)),
    }
}
