//! Taking, installing and finding snapshots, for any state machine.

use std::io;
use std::path::Path;

use cairnlog::{Batch, Error, ErrorKind, LogMatch, Recovered, Result};
use cairnlog::{Snapshot, Snapshotter, Store};

use super::builder::Begun;
use super::codec::Metadata;
use super::dialect::{self, Id, Members, Meta, SnapshotOf};
use super::log::Log;
use super::{Saving, SnapshotBuilder, SnapshotData, TypeConfig};
use crate::internal;

/// The store's snapshots, for a state machine of the application's own. [`resume`](super::resume)
/// gives it.
///
/// | in `RaftStateMachine` | call |
/// |---|---|
/// | `get_snapshot_builder` | [`begin`](Self::begin) |
/// | `install_snapshot` | [`install`](Self::install), and load what that gives |
/// | `get_current_snapshot` | [`current`](Self::current), after building one if [`is_missing`](Self::is_missing) |
#[derive(Debug)]
pub struct Snapshots<C> {
    pub(super) store: Store,
    pub(super) log: Log<C>,
    pub(super) snapshotter: Snapshotter,
}

impl<C: TypeConfig> Snapshots<C> {
    /// Begins a snapshot of the state through `applied`, as of which the cluster has `members`.
    /// It is durable once openraft has built it.
    ///
    /// `save` then gets an empty directory on a blocking thread, while entries are applied again.
    /// It must write the state as it is now, so give it a read transaction or a checkpoint.
    /// Nothing needs a sync. A failure costs only this snapshot, unless one
    /// [is missing](Self::is_missing).
    pub async fn begin(
        &self,
        applied: Option<Id<C>>,
        members: Members<C>,
        save: impl FnOnce(&Path) -> io::Result<()> + Send + Sync + 'static,
    ) -> SnapshotBuilder<C> {
        let begun = self.prepare(dialect::meta::<C>(applied, members), Saving::later(save)).await;
        SnapshotBuilder::new(self.store.clone(), begun, self.is_missing())
    }

    /// None, if nothing was applied or the log does not go on from there.
    pub(super) async fn prepare(&self, meta: Meta<C>, saving: Saving) -> Result<Option<Begun>> {
        let Some(last) = meta.last_log_id.clone() else { return Ok(None) };
        let journal = &self.log.journal;
        if journal.base().is_some_and(|base| base.index > last.index) {
            return Ok(None);
        }
        let next = last.index.saturating_add(1);
        if !journal.indexes().contains(&last.index) && next >= journal.next_index() {
            // The log goes on from state that is ahead of it, as openraft has it at start-up.
            journal.submit(Log::<C>::resetting(&last)?).await?;
        }
        journal.advance_commit(last.index)?;
        let covers = Metadata::<C> { meta, vote: self.log.vote()? }.covers(last.index)?;
        Ok(Some(Begun { pending: self.snapshotter.begin().await?, saving, covers }))
    }

    /// Makes a received snapshot the store's, in one durable step with dropping a log that does
    /// not match it. Gives it verified, to replace the state with.
    ///
    /// If a crash comes before the state is durable, [`resume`](super::resume) gives it again.
    /// After an error, or a dropped future, stop Raft.
    pub async fn install(&mut self, meta: &Meta<C>, data: SnapshotData) -> Result<Snapshot> {
        let received = data.into_received(&self.store).await?;
        let own = Metadata::<C>::of(received.covers())?.meta;
        let Some(last) = own.last_log_id.filter(|last| Some(last) == meta.last_log_id()) else {
            let message = format!("snapshot {} is not the one described as {meta}", received.id());
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        let (judged, batch) = match self.log.id_at(last.index).await? {
            Some(id) if id == last => (LogMatch::Matches, Batch::new()),
            _ => (LogMatch::Differs, Log::<C>::resetting(&last)?),
        };
        self.store.install_judged(received, judged, batch).await?;
        let Recovered { snapshot, snapshotter, .. } = self.store.recover().await?;
        self.snapshotter = snapshotter;
        snapshot.filter(|snapshot| snapshot.id().index() == last.index).ok_or_else(|| {
            let message = format!("the store's snapshot is not the one installed, at {last}");
            Error::new(ErrorKind::Conflict, message)
        })
    }

    /// Reserves the newest snapshot that is not known to be damaged, if the log goes on from it.
    /// No I/O.
    pub fn current(&self) -> Result<Option<SnapshotOf<C>>> {
        internal::current_snapshot(&self.store).map(SnapshotData::stored::<C>).transpose()
    }

    /// Whether entries were purged that no sound snapshot covers, as after damage, an import or a
    /// split. A leader stops if a follower needs those and it gets no snapshot. No I/O.
    pub fn is_missing(&self) -> bool {
        self.log.journal.base().is_some() && internal::current_snapshot(&self.store).is_none()
    }
}
