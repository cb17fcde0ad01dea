//! The part of taking a snapshot that runs beside the state machine.

use std::io;
use std::marker::PhantomData;

use cairnlog::{Covers, DriverKind, ErrorKind, Pending, Result, Store};

use super::dialect::{self, SnapshotOf};
use super::{Saving, SnapshotData, TypeConfig};

/// A snapshot whose contents are fixed.
#[derive(Debug)]
pub(super) struct Begun {
    pub(super) pending: Pending,
    pub(super) saving: Saving,
    pub(super) covers: Covers,
}

/// A snapshot that openraft has begun. It is durable once built, and dropping it aborts it.
#[derive(Debug)]
pub struct SnapshotBuilder<C> {
    store: Store,
    begun: Result<Option<Begun>>,
    /// Whether Raft cannot go on without it.
    required: bool,
    types: PhantomData<C>,
}

impl<C: TypeConfig> SnapshotBuilder<C> {
    pub(super) fn new(store: Store, begun: Result<Option<Begun>>, required: bool) -> Self {
        Self { store, begun, required, types: PhantomData }
    }

    async fn finish(&mut self) -> Result<SnapshotOf<C>> {
        let Some(begun) = std::mem::replace(&mut self.begun, Ok(None))? else {
            return Ok(SnapshotData::of_nothing::<C>());
        };
        let Begun { mut pending, saving, covers } = begun;
        if let Some(rest) = saving.0 {
            let finish = move || rest(pending.dir()).map(|()| pending);
            pending = unblock::<C, _>(&self.store, finish).await?;
        }
        SnapshotData::stored::<C>(pending.persist(covers).await?.snapshot)
    }

    pub(super) async fn build(&mut self) -> Result<SnapshotOf<C>> {
        use ErrorKind::{Closed, Failed, OutcomeUnknown};
        match self.finish().await {
            // An error would stop Raft, though only this attempt is lost: to a full disk, say, or
            // to an install. A snapshot of nothing is passed over.
            Err(error)
                if !self.required && !matches!(error.kind(), Closed | Failed | OutcomeUnknown) =>
            {
                tracing::warn!(dir = %self.store.dir().display(), %error, "gave up a snapshot");
                Ok(SnapshotData::of_nothing::<C>())
            }
            built => built,
        }
    }
}

/// Runs the application's blocking code away from the executor.
pub(super) async fn unblock<C: TypeConfig, T: Send + 'static>(
    store: &Store,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    // A simulated disk admits no other thread.
    let simulated = store.journal().stats().driver == DriverKind::Simulated;
    Ok(if simulated { work() } else { dialect::spawn_blocking::<C, _>(work).await? }?)
}
