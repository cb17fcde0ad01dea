//! The handle, and what a node starts from.

use std::sync::{Arc, Mutex, MutexGuard};

use cairnlog::{
    Accepted, Batch, Error, ErrorKind, Journal, Received, Result, Snapshot, Snapshotter, Store,
};
use cairnlog_disk::internal::lock;
use cairnlog_journal::internal::JournalExt;
use raft::eraftpb::ConfState;

use super::codec::{self, FOUNDERS, VOTE, Vote};
use super::recent::Recent;
use super::wire;
use crate::internal;

/// raft-rs's log, hard state and snapshots, in a store. Clones share it: give one to the `RawNode`
/// and keep one to write with.
///
/// raft-rs reads on the calling thread. The end of the log is in memory, but a read of older
/// entries blocks on the disk. Beside the store's budget, it keeps up to 256 KiB of the entries
/// that are not yet applied.
#[derive(Clone, Debug)]
pub struct Storage {
    pub(super) store: Store,
    pub(super) journal: Journal,
    pub(super) shared: Arc<Shared>,
}

/// What a node starts from. Raft hands out the entries after it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Recovered {
    /// The state to load, verified. It is reserved until it is dropped, so drop it once it is
    /// loaded. Absent if the state starts empty, or is the application's own.
    pub snapshot: Option<Snapshot>,
    /// For snapshots of the state so built.
    pub snapshotter: Snapshotter,
    /// The last entry that the state includes, or 0: what `Config::applied` must be.
    pub applied: u64,
    /// The members as of that entry. Hand them to [`Storage::covers`] until `apply_conf_change` or
    /// an installed snapshot gives others.
    pub members: ConfState,
}

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) origin: Origin,
    state: Mutex<State>,
}

/// The state that the application starts from.
#[derive(Debug)]
pub(super) struct Origin {
    pub(super) applied: u64,
    pub(super) members: ConfState,
    /// Whether it keeps that state itself, and needs no snapshot to restart.
    pub(super) is_own: bool,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) vote: Vote,
    /// The last batch that a `Ready` must wait for.
    pub(super) latest: Accepted,
    /// The files of the snapshot that the next `Ready` holds.
    pub(super) incoming: Option<Received>,
    pub(super) wants_snapshot: bool,
    pub(super) recent: Recent,
}

impl Storage {
    /// Gives the storage, and the state to start from.
    ///
    /// `founders` are the members before the first entry: the same on every node, also on one that
    /// joins later. They are stored the first time, when they must include a voter, and ignored from
    /// then on.
    ///
    /// Fails with [`ErrorKind::NeedsSnapshot`] if the state cannot be rebuilt: ask any peer for a
    /// snapshot, [receive](Store::receive) it, and recover again. Call this only while no Raft runs
    /// on the store. What it changes is durable on return, and dropping the future does no harm.
    pub async fn recover(store: &Store, founders: &ConfState) -> Result<(Self, Recovered)> {
        let journal = internal::log_of(store)?;
        let recovered = store.recover().await?;
        let mut batch = Batch::new();
        let (applied, members) = match (&recovered.snapshot, codec::founders(&journal)?) {
            (Some(snapshot), _) => (snapshot.id().index(), codec::members(snapshot.covers())?),
            (None, Some(stored)) => (0, stored),
            (None, None) => (0, founders.clone()),
        };
        if journal.value(FOUNDERS).is_none() {
            check_voters(founders)?;
            batch = batch.set_value(FOUNDERS, wire::encode_members(founders)?);
        }
        let origin = Origin { applied, members, is_own: false };
        Self::start(store, journal, origin, batch, recovered).await
    }

    /// The blocking twin of [`recover`](Self::recover).
    pub fn recover_blocking(store: &Store, founders: &ConfState) -> Result<(Self, Recovered)> {
        store.journal().disk().block_on(Self::recover(store, founders))
    }

    /// Like [`recover`](Self::recover), for an application that keeps its own state. That includes
    /// the entries through `applied`, as of which the cluster has these `members`, which must
    /// include a voter.
    ///
    /// The commit index rises to `applied`, since a crash may have set it back. Fails with
    /// [`ErrorKind::Compacted`] if the log does not go on from there, as after a crash between
    /// installing a snapshot and loading it: use `recover` then.
    pub async fn recover_after(
        store: &Store,
        applied: u64,
        members: &ConfState,
    ) -> Result<(Self, Recovered)> {
        check_voters(members)?;
        let journal = internal::log_of(store)?;
        let recovered = store.recover_from(applied.saturating_add(1)).await?;
        let origin = Origin { applied, members: members.clone(), is_own: true };
        let batch = Batch::new().commit_through(applied);
        Self::start(store, journal, origin, batch, recovered).await
    }

    /// The blocking twin of [`recover_after`](Self::recover_after).
    pub fn recover_after_blocking(
        store: &Store,
        applied: u64,
        members: &ConfState,
    ) -> Result<(Self, Recovered)> {
        store.journal().disk().block_on(Self::recover_after(store, applied, members))
    }

    async fn start(
        store: &Store,
        journal: Journal,
        origin: Origin,
        mut batch: Batch,
        cairnlog::Recovered { snapshot, snapshotter, .. }: cairnlog::Recovered,
    ) -> Result<(Self, Recovered)> {
        let indexes = journal.indexes();
        if journal.base().is_none() && indexes.start != 1 {
            let message = format!("raft-rs needs a log that starts at 1, not {}", indexes.start);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let mut vote = Vote::stored(&journal)?;
        // A snapshot that came without Raft may be of a term that this node has not heard of.
        if let Some(term) = journal.term(indexes.end - 1).filter(|&term| term > vote.term) {
            vote = Vote { term, node: raft::INVALID_ID };
            batch = batch.set_value(VOTE, vote.encode());
        }
        let latest = journal.submit(batch).await?;
        latest.durable().await?;
        let (incoming, wants_snapshot, recent) = Default::default();
        let state = Mutex::new(State { vote, latest, incoming, wants_snapshot, recent });
        let (applied, members) = (origin.applied, origin.members.clone());
        let this =
            Self { store: store.clone(), journal, shared: Arc::new(Shared { origin, state }) };
        Ok((this, Recovered { snapshot, snapshotter, applied, members }))
    }

    /// Its store.
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.shared.state)
    }

    pub(super) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.journal.disk().block_on(future)
    }
}

/// A node that began with nobody would apply the log's changes to that, and could end up as the
/// only voter that it knows of.
fn check_voters(members: &ConfState) -> Result<()> {
    if members.voters.is_empty() {
        let message = "the members have no voter: a node that joins needs the cluster's founders";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(())
}
