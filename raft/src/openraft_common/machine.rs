//! The application's state, as openraft's state machine.

use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, io};

use cairnlog::{Result, Snapshot};

use super::builder::{Begun, unblock};
use super::codec::Metadata;
use super::dialect::{self, Id, Members, Meta, SnapshotOf};
use super::{Saving, SnapshotBuilder, SnapshotData, Snapshots, State, TypeConfig};

/// A [`State`] with its snapshots, as openraft's state machine. [`start`](super::start()) makes one.
pub struct StateMachine<C: TypeConfig, S> {
    pub(super) snapshots: Snapshots<C>,
    /// Shared only with a blocking call that is being awaited.
    state: Arc<Mutex<S>>,
    /// The last applied id and membership.
    applied: Meta<C>,
}

fn lock<S>(state: &Mutex<S>) -> io::Result<MutexGuard<'_, S>> {
    state.lock().map_err(|_| io::Error::other("the state is unusable after a panic"))
}

impl<C: TypeConfig, S: State<C>> StateMachine<C, S> {
    pub(super) fn new(snapshots: Snapshots<C>, state: S) -> Self {
        Self { snapshots, state: Arc::new(Mutex::new(state)), applied: Default::default() }
    }

    pub(super) fn applied(&self) -> (Option<Id<C>>, Members<C>) {
        (self.applied.last_log_id.clone(), self.applied.last_membership.clone())
    }

    pub(super) fn apply_one(&mut self, entry: C::Entry) -> io::Result<C::R> {
        let (id, members) = (dialect::id_of::<C>(&entry), dialect::members_of::<C>(&entry));
        let answer = lock(&self.state)?.apply(entry)?;
        if let Some(members) = members {
            self.applied.last_membership = members;
        }
        self.applied.last_log_id = Some(id);
        Ok(answer)
    }

    pub(super) async fn load(&mut self, snapshot: Snapshot) -> Result<()> {
        let (meta, state) = (Metadata::<C>::of(snapshot.covers())?.meta, Arc::clone(&self.state));
        unblock::<C, _>(&self.snapshots.store, move || lock(&state)?.load(&snapshot)).await?;
        self.applied = meta;
        Ok(())
    }

    /// The part of a snapshot that must see the state at rest.
    async fn begin(&self) -> Result<Option<Begun>> {
        let ((last, members), state) = (self.applied(), Arc::clone(&self.state));
        let prepared = self.snapshots.prepare(dialect::meta::<C>(last, members), Saving::done());
        let Some(begun) = prepared.await? else { return Ok(None) };
        let save = move || {
            let saving = lock(&state)?.save(begun.pending.dir())?;
            Ok(Some(Begun { saving, ..begun }))
        };
        unblock::<C, _>(&self.snapshots.store, save).await
    }

    pub(super) async fn builder(&self, required: bool) -> SnapshotBuilder<C> {
        SnapshotBuilder::new(self.snapshots.store.clone(), self.begin().await, required)
    }

    pub(super) async fn install(&mut self, meta: &Meta<C>, data: SnapshotData) -> Result<()> {
        let snapshot = self.snapshots.install(meta, data).await?;
        self.load(snapshot).await
    }

    pub(super) async fn current_snapshot(&self) -> Result<Option<SnapshotOf<C>>> {
        if let Some(current) = self.snapshots.current()? {
            return Ok(Some(current));
        }
        // A leader stops if it has purged and has no snapshot, but damage has spared the state.
        let applied = self.applied.last_log_id.as_ref().map(|last| last.index);
        if self.snapshots.log.journal.base().is_some_and(|base| Some(base.index) <= applied) {
            return self.builder(true).await.build().await.map(Some);
        }
        Ok(None)
    }
}

impl<C: TypeConfig, S> fmt::Debug for StateMachine<C, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("StateMachine");
        out.field("store", &self.snapshots.store).field("applied", &self.applied);
        out.finish_non_exhaustive()
    }
}
