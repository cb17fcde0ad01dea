//! The storage traits of openraft 0.10.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;

use futures_lite::{Stream, StreamExt, stream};
use openraft::entry::RaftEntry;
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::{LogIdOptionExt, LogState, RaftLogReader, RaftSnapshotBuilder};

use super::dialect::{Id, Members, Meta, SnapshotOf};
use super::log::{Log, span};
use super::{SnapshotBuilder, SnapshotData, State, StateMachine, TypeConfig};
use crate::internal::PAGE_BYTES;

/// openraft's log and vote, and its own reader. [`start`](super::start()) and
/// [`resume`](super::resume) make one.
///
/// Writes keep their order. A vote is durable on return, and entries when their callback is
/// called. Truncation, purging and the commit index become durable with the next of those.
#[derive(Clone, Debug)]
pub struct LogStore<C>(Log<C>);

impl<C> LogStore<C> {
    pub(super) fn new(log: Log<C>) -> Self {
        Self(log)
    }
}

impl<C: TypeConfig> RaftLogReader<C> for LogStore<C> {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<C::Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.0.entries(span(range), usize::MAX).await?)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<C::Entry>> {
        Ok(self.0.page(start..end).await?)
    }

    /// A page at a time, since a follower may have much to apply.
    async fn entries_stream<R>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<C::Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (this, range) = (&self.0, span(range));
        let pages = stream::unfold(Some(range), move |rest| async move {
            let rest = rest?;
            match this.entries(rest.clone(), PAGE_BYTES).await {
                Ok(page) => {
                    let rest = page.last()?.index() + 1..rest.end;
                    Some((page.into_iter().map(Ok).collect(), Some(rest)))
                }
                Err(error) => Some((vec![Err(error.into())], None)),
            }
        });
        pages.flat_map(stream::iter)
    }

    async fn read_vote(&mut self) -> io::Result<Option<C::Vote>> {
        Ok(self.0.vote()?)
    }
}

impl<C: TypeConfig> RaftLogStorage<C> for LogStore<C> {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<C>> {
        Ok(LogState { last_purged_log_id: self.0.purged()?, last_log_id: self.0.last_id().await? })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &C::Vote) -> io::Result<()> {
        Ok(self.0.save_vote(vote).await?)
    }

    async fn save_committed(&mut self, committed: Option<Id<C>>) -> io::Result<()> {
        Ok(self.0.save_committed(committed)?)
    }

    async fn read_committed(&mut self) -> io::Result<Option<Id<C>>> {
        Ok(self.0.committed().await?)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<C>) -> io::Result<()>
    where
        I: IntoIterator<Item = C::Entry> + Send,
        I::IntoIter: Send,
    {
        let accepted = self.0.append(entries.into_iter()).await?;
        accepted.on_durable(|outcome| callback.io_completed(outcome.map_err(io::Error::from)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<Id<C>>) -> io::Result<()> {
        Ok(self.0.truncate_from(last.next_index()).await?)
    }

    async fn purge(&mut self, last: Id<C>) -> io::Result<()> {
        Ok(self.0.purge(&last).await?)
    }
}

impl<C: TypeConfig, S: State<C>> RaftStateMachine<C> for StateMachine<C, S> {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = SnapshotBuilder<C>;

    async fn applied_state(&mut self) -> io::Result<(Option<Id<C>>, Members<C>)> {
        Ok(self.applied())
    }

    async fn apply<E>(&mut self, mut entries: E) -> io::Result<()>
    where
        E: Stream<Item = io::Result<EntryResponder<C>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let answer = self.apply_one(entry)?;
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

    async fn install_snapshot(&mut self, meta: &Meta<C>, snapshot: SnapshotData) -> io::Result<()> {
        Ok(self.install(meta, snapshot).await?)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<C>>> {
        Ok(self.current_snapshot().await?)
    }
}

impl<C: TypeConfig> RaftSnapshotBuilder<C> for SnapshotBuilder<C> {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<C>> {
        Ok(self.build().await?)
    }
}
