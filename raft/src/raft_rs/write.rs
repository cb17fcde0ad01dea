//! Persisting a `Ready`, the commit index and compaction.

use cairnlog::{Accepted, Batch, Entry, Error, ErrorKind, LogMatch, Result};
use raft::Ready;

use super::Storage;
use super::codec::{self, VOTE, Vote};
use crate::internal;

impl Storage {
    /// Makes the snapshot, the entries and the hard state of `ready` durable, all or none. Call it
    /// for each `Ready` in turn, before taking its entries. If they were taken, this fails with
    /// [`ErrorKind::InvalidInput`], unless a new vote or a snapshot hides that they are missing.
    ///
    /// One that changes only the commit index costs no I/O, like
    /// [`advance_commit`](Self::advance_commit). After one with a snapshot,
    /// [`Store::recover`](cairnlog::Store::recover) gives the state to load.
    ///
    /// [`ErrorKind::DiskFull`] for a `Ready` without a snapshot can be retried. After any other
    /// error, or a dropped future, drop the node and reopen the store.
    pub async fn persist(&self, ready: &Ready) -> Result<()> {
        self.submit(ready).await?.durable().await
    }

    /// The blocking twin of [`persist`](Self::persist). It does the I/O on the calling thread.
    pub fn persist_blocking(&self, ready: &Ready) -> Result<()> {
        if !ready.snapshot().is_empty() || !ready.must_sync() {
            return self.block_on(self.persist(ready));
        }
        self.journal.write_blocking(self.without_snapshot(ready)?)?;
        self.note(ready, None);
        Ok(())
    }

    /// The pipelined form of [`persist`](Self::persist). On return the entries can be read, so call
    /// `advance_append_async`. Once the result is durable, so is every earlier one: then call
    /// `on_persist_ready` and send the persisted messages.
    ///
    /// It waits only for room in the queue, except that a snapshot is durable on return. Report
    /// that one as persisted and applied before the next tick: raft-rs panics if it campaigns first.
    pub async fn submit(&self, ready: &Ready) -> Result<Accepted> {
        let mut accepted = None;
        if !ready.snapshot().is_empty() {
            let received = self.take_incoming(ready.snapshot())?;
            // Raft has dropped its whole log, even where that matches.
            let index = received.id().index();
            let emptied = Batch::new().truncate_after(index).force_compact_through(index);
            let batch = self.batch(ready, emptied);
            self.store.install_judged(received, LogMatch::Differs, batch).await?;
        } else if ready.must_sync() {
            accepted = Some(self.journal.submit(self.without_snapshot(ready)?).await?);
        } else {
            self.advance_commit(ready.hs().map(|hard| hard.commit))?;
        }
        Ok(self.note(ready, accepted))
    }

    /// The blocking twin of [`submit`](Self::submit).
    pub fn submit_blocking(&self, ready: &Ready) -> Result<Accepted> {
        self.block_on(self.submit(ready))
    }

    /// The batch for a `Ready` that must be synced, which it then is for its entries or its vote.
    pub(super) fn without_snapshot(&self, ready: &Ready) -> Result<Batch> {
        let same_vote = || ready.hs().is_none_or(|hard| Vote::of(hard) == self.state().vote);
        if ready.entries().is_empty() && same_vote() {
            let message = "the Ready must be synced but holds nothing new: \
                           persist it once, and before taking its entries";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(self.batch(ready, Batch::new()))
    }

    fn batch(&self, ready: &Ready, start: Batch) -> Batch {
        let (entries, mut batch) = (ready.entries(), start);
        if let Some(first) = entries.first() {
            if batch.is_empty() {
                let bytes = entries.iter().map(|entry| 1 + entry.data.len()).sum();
                batch = Batch::with_capacity(entries.len(), bytes);
            }
            batch = batch.truncate_from(first.index).expect_index(first.index);
        }
        let mut bytes = Vec::new();
        for entry in entries {
            codec::encode_entry(&mut bytes, entry);
            batch.push(Entry::new(&bytes).term(entry.term));
        }
        let Some(hard) = ready.hs() else { return batch };
        if Vote::of(hard) != self.state().vote {
            batch = batch.set_value(VOTE, Vote::of(hard).encode());
        }
        batch.commit_through(hard.commit)
    }

    /// Notes that `ready` was accepted, and gives the last batch that it depends on.
    pub(super) fn note(&self, ready: &Ready, accepted: Option<Accepted>) -> Accepted {
        let mut state = self.state();
        state.vote = ready.hs().map_or(state.vote, Vote::of);
        if !ready.snapshot().is_empty() {
            state.recent.drop_before(u64::MAX);
        }
        state.recent.write(ready.entries());
        if let Some(accepted) = accepted {
            state.latest = accepted;
        }
        state.latest.clone()
    }

    /// Raises the commit index, at once and without I/O. Give it `LightReady::commit_index`, which
    /// no later `Ready` repeats. It is saved with the next entries or within a second.
    pub fn advance_commit(&self, index: impl Into<Option<u64>>) -> Result<()> {
        index.into().map_or(Ok(()), |index| self.journal.advance_commit(index))
    }

    /// Drops the entries through `index`, breaking any hold on them. A follower that needs them
    /// then gets a snapshot. Call it where the node is driven.
    ///
    /// Fails with [`ErrorKind::Protected`] past the newest sound snapshot, or if that was not
    /// persisted with [`covers`](Self::covers), since no node could start from it. After
    /// [`recover_after`](Self::recover_after) the limit is the commit index, and `index` must be
    /// durable in the application's state. It does not wait for the disk, so a crash may undo it.
    /// If the future is dropped, nothing happens.
    pub async fn compact_through(&self, index: u64) -> Result<()> {
        let (limit, what) = match self.shared.origin.is_own {
            true => (self.journal.commit_index(), "past the commit index"),
            false => match internal::current_snapshot(&self.store) {
                Some(newest) if codec::members(newest.covers()).is_err() => {
                    (None, "needed, as the newest snapshot was taken without Storage::covers")
                }
                newest => (newest.map(|it| it.id().index()), "past the newest sound snapshot"),
            },
        };
        if index >= self.journal.indexes().start && Some(index) > limit {
            let message = format!("cannot compact through index {index}, which is {what}");
            return Err(Error::new(ErrorKind::Protected, message));
        }
        self.state().recent.drop_before(index.saturating_add(1));
        self.journal.submit(Batch::new().force_compact_through(index)).await.map(drop)
    }

    /// The blocking twin of [`compact_through`](Self::compact_through).
    pub fn compact_through_blocking(&self, index: u64) -> Result<()> {
        self.block_on(self.compact_through(index))
    }
}
