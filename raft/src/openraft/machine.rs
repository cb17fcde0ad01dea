//! The application's state, as openraft's state machine.

use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, io};

use cairnlog::{Batch, DriverKind, Error, ErrorKind, LogMatch, Recovered, Result};
use cairnlog::{Snapshot, Snapshotter, Store};
use futures_lite::{Stream, StreamExt};
use openraft::entry::RaftEntry;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{RaftSnapshotBuilder, StoredMembership};

use super::builder::Begun;
use super::codec::Metadata;
use super::{LogStore, SnapshotBuilder, SnapshotData, State, TypeConfig};
use crate::replica;

/// A [`State`] with its snapshots, as openraft's state machine. [`start`](super::start) makes one.
pub struct StateMachine<C: TypeConfig, S> {
    store: Store,
    log: LogStore<C>,
    snapshotter: Snapshotter,
    /// Shared only with a blocking call that is being awaited.
    state: Arc<Mutex<S>>,
    /// The last applied id and membership.
    applied: SnapshotMetaOf<C>,
}

/// Runs the application's blocking code away from the executor.
pub(super) async fn unblock<C: TypeConfig, T: Send + 'static>(
    store: &Store,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    // A simulated disk admits no other thread.
    let simulated = store.journal().stats().driver == DriverKind::Simulated;
    Ok(if simulated { work() } else { C::spawn_blocking(work).await? }?)
}

fn lock<S>(state: &Mutex<S>) -> io::Result<MutexGuard<'_, S>> {
    state.lock().map_err(|_| io::Error::other("the state is unusable after a panic"))
}

impl<C: TypeConfig, S: State<C>> StateMachine<C, S> {
    pub(super) fn new(store: Store, log: LogStore<C>, snapshotter: Snapshotter, state: S) -> Self {
        let (state, applied) = (Arc::new(Mutex::new(state)), Default::default());
        Self { store, log, snapshotter, state, applied }
    }

    pub(super) async fn load(&mut self, snapshot: Snapshot) -> Result<()> {
        let (meta, state) = (Metadata::<C>::of(snapshot.covers())?.meta, Arc::clone(&self.state));
        unblock::<C, _>(&self.store, move || lock(&state)?.load(&snapshot)).await?;
        self.applied = meta;
        Ok(())
    }

    /// The part of a snapshot that must see the state at rest. None, if nothing was applied.
    async fn begin(&self) -> Result<Option<Begun>> {
        let Some(last) = &self.applied.last_log_id else { return Ok(None) };
        let journal = &self.log.journal;
        if !journal.indexes().contains(&last.index) && last.index + 1 >= journal.next_index() {
            // The log goes on from state that is ahead of it, as openraft has it at start-up.
            journal.submit(LogStore::<C>::resetting(last)?).await?;
        }
        journal.advance_commit(last.index)?;
        let metadata = Metadata::<C> { meta: self.applied.clone(), vote: self.log.vote()? };
        let covers = metadata.covers(last.index)?;
        let (pending, state) = (self.snapshotter.begin().await?, Arc::clone(&self.state));
        let save = move || {
            let saving = lock(&state)?.save(pending.dir())?;
            Ok(Some(Begun { pending, saving, covers }))
        };
        unblock::<C, _>(&self.store, save).await
    }

    async fn builder(&self, required: bool) -> SnapshotBuilder<C> {
        SnapshotBuilder::new(self.store.clone(), self.begin().await, required)
    }

    async fn install(&mut self, meta: &SnapshotMetaOf<C>, data: SnapshotData) -> Result<()> {
        let received = data.into_received(&self.store).await?;
        let own = Metadata::<C>::of(received.covers())?.meta;
        let Some(last) = own.last_log_id.filter(|last| Some(last) == meta.last_log_id()) else {
            let message = format!("snapshot {} is not the one described as {meta}", received.id());
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        let (judged, batch) = match self.log.id_at(last.index).await? {
            Some(id) if id == last => (LogMatch::Matches, Batch::new()),
            _ => (LogMatch::Differs, LogStore::<C>::resetting(&last)?),
        };
        self.store.install_judged(received, judged, batch).await?;
        let Recovered { snapshot, snapshotter, .. } = self.store.recover().await?;
        self.snapshotter = snapshotter;
        match snapshot.filter(|snapshot| snapshot.id().index() == last.index) {
            Some(snapshot) => self.load(snapshot).await,
            None => {
                let message = format!("the store's snapshot is not the one installed, at {last}");
                Err(Error::new(ErrorKind::Conflict, message))
            }
        }
    }
}

impl<C: TypeConfig, S: State<C>> RaftStateMachine<C> for StateMachine<C, S> {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = SnapshotBuilder<C>;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<C>>, StoredMembershipOf<C>)> {
        Ok((self.applied.last_log_id.clone(), self.applied.last_membership.clone()))
    }

    async fn apply<E>(&mut self, mut entries: E) -> io::Result<()>
    where
        E: Stream<Item = io::Result<EntryResponder<C>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let (id, membership) = (entry.log_id(), entry.get_membership());
            let answer = lock(&self.state)?.apply(entry)?;
            if let Some(membership) = membership {
                self.applied.last_membership = StoredMembership::new(Some(id.clone()), membership);
            }
            self.applied.last_log_id = Some(id);
            if let Some(responder) = responder {
                responder.send(answer);
            }
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder<C>> {
        Some(self.builder(force).await)
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder<C> {
        self.builder(true).await
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<C>,
        snapshot: SnapshotData,
    ) -> io::Result<()> {
        Ok(self.install(meta, snapshot).await?)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<C, SnapshotData>>> {
        if let Some(snapshot) = replica::current_snapshot(&self.store) {
            return Ok(Some(SnapshotData::stored::<C>(snapshot)?));
        }
        // A leader stops if it has purged and has no snapshot, but damage has spared the state.
        let applied = self.applied.last_log_id.as_ref().map(|last| last.index);
        if self.log.journal.base().is_some_and(|base| Some(base.index) <= applied) {
            return self.builder(true).await.build_snapshot().await.map(Some);
        }
        Ok(None)
    }
}

impl<C: TypeConfig, S> fmt::Debug for StateMachine<C, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("StateMachine");
        out.field("store", &self.store).field("applied", &self.applied).finish_non_exhaustive()
    }
}
