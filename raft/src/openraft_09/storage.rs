//! The storage traits of openraft 0.9.

use std::fmt::Debug;
use std::io;
use std::ops::{Range, RangeBounds};

use cairnlog::{Error, Result};
use openraft09::storage::{LogFlushed, RaftLogStorage, RaftStateMachine};
use openraft09::{ErrorSubject, ErrorVerb, LogIdOptionExt, LogState, NodeId, RaftLogReader};
use openraft09::{RaftSnapshotBuilder, RaftTypeConfig, StorageError};

use super::dialect::{Id, Members, Meta, Outcome, SnapshotOf, Vote, id_of};
use super::log::{Log, span};
use super::{SnapshotBuilder, SnapshotData, State, StateMachine, TypeConfig};

/// openraft's log and vote, and its own reader. [`start`](super::start()) and
/// [`resume`](super::resume) make one.
///
/// Writes keep their order. A vote is durable on return, and entries when their callback is
/// called. Truncation, purging and the commit index become durable with the next entries at the
/// latest.
#[derive(Clone, Debug)]
pub struct LogStore<C: RaftTypeConfig> {
    log: Log<C>,
    /// A purge that readers see, and the disk must not yet.
    ///
    /// This version purges through a snapshot as soon as it has asked for its install. A crash
    /// between the two would leave neither the entries nor the snapshot. It writes nothing more
    /// until the install has ended, so the purge waits for the next change to the log.
    held: Option<Id<C>>,
}

fn failed<N: NodeId>(
    subject: ErrorSubject<N>,
    verb: ErrorVerb,
) -> impl FnOnce(Error) -> StorageError<N> {
    move |error| StorageError::from_io_error(subject, verb, error.into())
}

fn unread<N: NodeId>(error: Error) -> StorageError<N> {
    failed(ErrorSubject::Logs, ErrorVerb::Read)(error)
}

fn unwritten<N: NodeId>(error: Error) -> StorageError<N> {
    failed(ErrorSubject::Logs, ErrorVerb::Write)(error)
}

impl<C: RaftTypeConfig> LogStore<C> {
    pub(super) fn new(log: Log<C>) -> Self {
        Self { log, held: None }
    }

    fn unpurged(&self, range: Range<u64>) -> Range<u64> {
        range.start.max(self.held.next_index())..range.end
    }

    async fn purge_held(&mut self) -> Result<()> {
        if let Some(held) = &self.held {
            self.log.purge(held).await?;
        }
        self.held = None;
        Ok(())
    }
}

impl<C: RaftTypeConfig> RaftLogReader<C> for LogStore<C> {
    async fn try_get_log_entries<R>(&mut self, range: R) -> Outcome<C, Vec<C::Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.log.entries(self.unpurged(span(range)), usize::MAX).await.map_err(unread)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> Outcome<C, Vec<C::Entry>> {
        if start < self.held.next_index() {
            return Ok(Vec::new());
        }
        self.log.page(start..end).await.map_err(unread)
    }
}

impl<C: RaftTypeConfig> RaftLogStorage<C> for LogStore<C> {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Outcome<C, LogState<C>> {
        let or_held = |id: Option<Id<C>>| match id.next_index() > self.held.next_index() {
            true => id,
            false => self.held.clone(),
        };
        Ok(LogState {
            last_purged_log_id: or_held(self.log.purged().map_err(unread)?),
            last_log_id: or_held(self.log.last_id().await.map_err(unread)?),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote<C>) -> Outcome<C, ()> {
        self.log.save_vote(vote).await.map_err(failed(ErrorSubject::Vote, ErrorVerb::Write))
    }

    async fn read_vote(&mut self) -> Outcome<C, Option<Vote<C>>> {
        self.log.vote().map_err(failed(ErrorSubject::Vote, ErrorVerb::Read))
    }

    async fn save_committed(&mut self, committed: Option<Id<C>>) -> Outcome<C, ()> {
        self.purge_held().await.and_then(|()| self.log.save_committed(committed)).map_err(unwritten)
    }

    async fn read_committed(&mut self) -> Outcome<C, Option<Id<C>>> {
        self.log.committed().await.map_err(unread)
    }

    async fn append<I>(&mut self, entries: I, callback: LogFlushed<C>) -> Outcome<C, ()>
    where
        I: IntoIterator<Item = C::Entry> + Send,
        I::IntoIter: Send,
    {
        self.purge_held().await.map_err(unwritten)?;
        // openraft's suite appends entries that it has purged.
        let purged = self.log.journal.base().map(|base| base.index);
        let entries = entries.into_iter().skip_while(|it| Some(id_of::<C>(it).index) <= purged);
        let accepted = self.log.append(entries).await.map_err(unwritten)?;
        accepted.on_durable(|outcome| callback.log_io_completed(outcome.map_err(io::Error::from)));
        Ok(())
    }

    async fn truncate(&mut self, first: Id<C>) -> Outcome<C, ()> {
        self.purge_held().await.map_err(unwritten)?;
        self.log.truncate_from(first.index).await.map_err(unwritten)
    }

    async fn purge(&mut self, last: Id<C>) -> Outcome<C, ()> {
        self.purge_held().await.map_err(unwritten)?;
        // Only an install has openraft purge entries that it never called committed.
        if Some(last.index) > self.log.journal.commit_index() {
            self.held = Some(last);
            return Ok(());
        }
        self.log.purge(&last).await.map_err(unwritten)
    }
}

impl<C: TypeConfig, S: State<C>> RaftStateMachine<C> for StateMachine<C, S> {
    type SnapshotBuilder = SnapshotBuilder<C>;

    async fn applied_state(&mut self) -> Outcome<C, (Option<Id<C>>, Members<C>)> {
        Ok(self.applied())
    }

    async fn apply<I>(&mut self, entries: I) -> Outcome<C, Vec<C::R>>
    where
        I: IntoIterator<Item = C::Entry> + Send,
        I::IntoIter: Send,
    {
        let answers: io::Result<_> = entries.into_iter().map(|it| self.apply_one(it)).collect();
        answers.map_err(|error| {
            StorageError::from_io_error(ErrorSubject::StateMachine, ErrorVerb::Write, error)
        })
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder<C> {
        self.builder(self.snapshots.is_missing()).await
    }

    async fn begin_receiving_snapshot(&mut self) -> Outcome<C, Box<SnapshotData>> {
        Ok(Box::default())
    }

    async fn install_snapshot(
        &mut self,
        meta: &Meta<C>,
        data: Box<SnapshotData>,
    ) -> Outcome<C, ()> {
        let subject = ErrorSubject::Snapshot(Some(meta.signature()));
        self.install(meta, *data).await.map_err(failed(subject, ErrorVerb::Write))
    }

    async fn get_current_snapshot(&mut self) -> Outcome<C, Option<SnapshotOf<C>>> {
        self.current_snapshot().await.map_err(failed(ErrorSubject::Snapshot(None), ErrorVerb::Read))
    }
}

impl<C: TypeConfig> RaftSnapshotBuilder<C> for SnapshotBuilder<C> {
    async fn build_snapshot(&mut self) -> Outcome<C, SnapshotOf<C>> {
        self.build().await.map_err(failed(ErrorSubject::Snapshot(None), ErrorVerb::Write))
    }
}
