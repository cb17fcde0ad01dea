//! What raft-rs reads.

use cairnlog::{Error, ErrorKind};
use cairnlog_journal::internal::JournalExt;
use raft::eraftpb::{Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::{Storage, codec};
use crate::internal;

fn other(error: Error) -> raft::Error {
    StorageError::Other(error.into()).into()
}

impl Storage {
    /// What to tell raft-rs, which panics at any error but the first two.
    fn unreadable(&self, error: Error, low: u64, context: &GetEntriesContext) -> raft::Error {
        if error.kind() == ErrorKind::Compacted {
            return StorageError::Compacted.into();
        }
        tracing::error!(dir = %self.store.dir().display(), %error, "cannot read Raft's log");
        if !context.can_async() {
            return other(error);
        }
        // They were for a follower, which a snapshot past them serves as well.
        let unread =
            error.damage().and_then(|damage| damage.indexes()).map_or(low, |bad| bad.start);
        if internal::current_snapshot(&self.store).is_some_and(|past| past.id().index() >= unread) {
            return StorageError::Compacted.into();
        }
        self.state().wants_snapshot = true;
        StorageError::LogTemporarilyUnavailable.into()
    }
}

impl raft::Storage for Storage {
    /// The members are those of the state that was recovered. Raft learns of later ones as the
    /// application applies the entries again.
    fn initial_state(&self) -> raft::Result<RaftState> {
        let (vote, commit) = (self.state().vote, self.journal.commit_index().unwrap_or(0));
        let hard = HardState { term: vote.term, vote: vote.node, commit, ..HardState::default() };
        Ok(RaftState::new(hard, self.shared.origin.members.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let max_size = max_size.into();
        // What is read for a follower will be read again, to be applied.
        if !context.can_async()
            && let Some(mut entries) = self.state().recent.take(low..high)
        {
            raft::util::limit_size(&mut entries, max_size);
            return Ok(entries);
        }
        let indexes = self.journal.indexes();
        if low < indexes.start {
            return Err(StorageError::Compacted.into());
        } else if high > indexes.end {
            return Err(StorageError::Unavailable.into());
        }
        let max_bytes = max_size.and_then(|size| size.try_into().ok()).unwrap_or(usize::MAX);
        let mut patience = internal::Patience::default();
        let records = loop {
            let read = self.journal.read_blocking(low..high, max_bytes);
            // A follower is sent its entries again, but these must be applied now.
            let failed = read.as_ref().err().filter(|_| !context.can_async());
            match failed.and_then(|error| patience.pause(&self.journal, error)) {
                Some(pause) => self.block_on(pause),
                None => break read,
            }
        };
        let entries = records.and_then(|records| records.into_iter().map(codec::entry).collect());
        let mut entries = entries.map_err(|error| self.unreadable(error, low, &context))?;
        // A record is smaller than its entry on the wire, which is what the limit means.
        raft::util::limit_size(&mut entries, max_size);
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let term = self.journal.try_term(index).map_err(other)?;
        term.map(Ok).unwrap_or_else(|| match self.journal.indexes().start {
            1 if index == 0 => Ok(0),
            first if index < first => Err(StorageError::Compacted.into()),
            _ => Err(StorageError::Unavailable.into()),
        })
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.journal.indexes().start)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.journal.next_index() - 1)
    }

    /// It only names the snapshot, whose files go by [`Storage::outgoing`].
    fn snapshot(&self, request_index: u64, to: u64) -> raft::Result<Snapshot> {
        let offer = self.offer(request_index, to);
        self.state().wants_snapshot |= offer.is_none();
        offer.ok_or(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
