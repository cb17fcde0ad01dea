//! The part of taking a snapshot that runs beside the state machine.

use std::io;
use std::marker::PhantomData;

use cairnlog::{Covers, ErrorKind, Pending, Result, Store};
use openraft::RaftSnapshotBuilder;
use openraft::type_config::alias::SnapshotOf;

use super::machine::unblock;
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

    async fn build(&mut self) -> Result<SnapshotOf<C, SnapshotData>> {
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
}

impl<C: TypeConfig> RaftSnapshotBuilder<C> for SnapshotBuilder<C> {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<C, SnapshotData>> {
        use ErrorKind::{Closed, Failed, OutcomeUnknown};
        match self.build().await {
            // An error would stop Raft, though only this attempt is lost: to a full disk, say, or
            // to an install. A snapshot of nothing is passed over.
            Err(error)
                if !self.required && !matches!(error.kind(), Closed | Failed | OutcomeUnknown) =>
            {
                tracing::warn!(dir = %self.store.dir().display(), %error, "gave up a snapshot");
                Ok(SnapshotData::of_nothing::<C>())
            }
            built => Ok(built?),
        }
    }
}
