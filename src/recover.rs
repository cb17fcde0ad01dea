//! Giving the application its state back: a snapshot, and the records after it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use cairnlog_base::internal::ErrorExt;
use cairnlog_journal::internal::{History, JournalExt};
use cairnlog_snapshot::internal::{CoversExt, SnapshotsExt};
use event_listener::EventListener;
use futures_core::Stream;

use crate::inventory::Inventory;
use crate::life::Generation;
use crate::turn::Turn;
use crate::{
    CommitBy, Error, ErrorKind, Follow, Journal, Progress, Record, Result, Snapshot, Snapshotter,
    Store, Visibility,
};

/// How much of the log a replay reads at a time.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_RECORDS: u64 = 16 << 10;

/// A snapshot, the records after it and the right to take the next one, all in step.
#[derive(Debug)]
#[non_exhaustive]
pub struct Recovered {
    /// The state to start from, verified. Absent if the whole log is replayed. It is reserved
    /// until it is dropped, so drop it once it is loaded.
    pub snapshot: Option<Snapshot>,
    /// The committed records that the snapshot's state does not include.
    pub replay: Replay,
    /// For snapshots of the state so built.
    pub snapshotter: Snapshotter,
}

impl Store {
    /// Verifies the latest snapshot and gives it with the committed records after it.
    ///
    /// A damaged snapshot is passed over where an older one and the log lose nothing. Otherwise
    /// this fails with [`ErrorKind::NeedsSnapshot`]. Call it again after an install, which kills
    /// the replay and the snapshotter. Dropping the future changes nothing.
    pub async fn recover(&self) -> Result<Recovered> {
        let parts = &self.parts;
        let mut verified = None;
        parts.check_process()?;
        parts.life.check_open()?;
        parts.snapshots.locate().await?;
        loop {
            let turn = Turn::take(parts).await;
            parts.life.check_open()?;
            let inventory = parts.inventory();
            if let Some(through) = inventory.need() {
                return Err(needs_snapshot(&inventory, through));
            }
            let Some(id) = inventory.newest().map(|newest| newest.id) else {
                return Ok(self.recovered(&turn, None, inventory.committed.start));
            };
            // A newer local snapshot does not undo the check, since the reservation keeps the log.
            let still_usable = |held: &Snapshot| inventory.usable().any(|s| s.id == held.id());
            let in_step = |(held, generation): &(Snapshot, Generation)| {
                still_usable(held) && *generation == parts.life.generation()
            };
            if let Some((snapshot, _)) = verified.take().filter(in_step) {
                let next = snapshot.covers().processed_index().saturating_add(1);
                return Ok(self.recovered(
                    &turn,
                    Some(snapshot),
                    next.max(inventory.committed.start),
                ));
            }
            let generation = parts.life.generation();
            let reserved = parts.snapshots.get(id);
            drop(turn);
            let checked = async {
                let snapshot = reserved?;
                snapshot.verify(Progress::default()).await.map(|()| snapshot)
            };
            match checked.await {
                Ok(snapshot) => verified = Some((snapshot, generation)),
                // It is marked as damaged or gone by now, so the next round takes another.
                Err(_) if parts.inventory().usable().all(|s| s.id != id) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// The blocking twin of [`recover`](Self::recover).
    pub fn recover_blocking(&self) -> Result<Recovered> {
        self.block_on(self.recover())
    }

    /// Like [`recover`](Self::recover), for an application that keeps its own state and has applied
    /// the records before `index`. No snapshot is read or given.
    ///
    /// Fails with [`ErrorKind::Compacted`] if the log starts after `index`, and with
    /// [`ErrorKind::Conflict`] if it ends before, unless this is a replica, which may catch up.
    pub async fn recover_from(&self, index: u64) -> Result<Recovered> {
        let turn = Turn::take(&self.parts).await;
        self.parts.life.check_open()?;
        let inventory = self.parts.inventory();
        let first = inventory.committed.start;
        if index < first && !inventory.whole {
            let message = format!("cannot replay from index {index}: the log starts at {first}");
            return Err(
                Error::new(ErrorKind::Compacted, message).with_indexes(index, inventory.committed)
            );
        }
        let in_snapshot = inventory.newest().map_or(0, |it| it.processed_index.saturating_add(1));
        let end = inventory.committed.end.max(in_snapshot);
        if index > end && self.journal().commit_by() == CommitBy::Journal {
            let message = format!("cannot replay from index {index}: the next index is only {end}");
            return Err(Error::new(ErrorKind::Conflict, message).with_indexes(index, first..end));
        }
        Ok(self.recovered(&turn, None, index.max(first)))
    }

    /// The blocking twin of [`recover_from`](Self::recover_from).
    pub fn recover_from_blocking(&self, index: u64) -> Result<Recovered> {
        self.block_on(self.recover_from(index))
    }

    fn recovered(&self, turn: &Turn, snapshot: Option<Snapshot>, next: u64) -> Recovered {
        let snapshotter = Snapshotter { store: self.clone(), generation: turn.life.generation() };
        let journal = self.journal().showing(Visibility::Committed);
        let (history, end) = (journal.history(), journal.indexes().end);
        let (alive, page) = (snapshotter.clone(), VecDeque::new());
        let replay = Replay { alive, journal, history, page, next, end, failed: false };
        Recovered { snapshot, replay, snapshotter }
    }
}

fn needs_snapshot(inventory: &Inventory, through: u64) -> Error {
    let what = format!("the store needs a snapshot through index {through}");
    match inventory.damaged().next_back().and_then(|newest| newest.damage.clone()) {
        Some(damage) => Error::from(damage).wrap(ErrorKind::NeedsSnapshot, what),
        None => Error::new(ErrorKind::NeedsSnapshot, format!("{what}, where its log starts")),
    }
}

/// The records that were committed when the store was recovered. As an iterator it blocks.
///
/// It fails with [`ErrorKind::Reset`] once a snapshot is installed, and gives nothing after an
/// error. Its first record may hold positions that the snapshot includes already.
#[derive(Debug)]
pub struct Replay {
    alive: Snapshotter,
    journal: Journal,
    history: History,
    page: VecDeque<Record>,
    next: u64,
    end: u64,
    failed: bool,
}

impl Replay {
    /// The next record, without blocking the executor. Dropping the future loses none.
    pub async fn recv(&mut self) -> Option<Result<Record>> {
        if self.failed || self.next >= self.end {
            return None;
        }
        let mut read = Ok(());
        if self.page.is_empty() {
            let end = self.end.min(self.next.saturating_add(PAGE_RECORDS));
            let page = self.journal.read(self.next..end, PAGE_BYTES).await;
            read = page.map(|page| self.page = page.into());
        }
        Some(self.take(read))
    }

    /// The blocking twin of [`recv`](Self::recv), and the same as `next`.
    pub fn recv_blocking(&mut self) -> Option<Result<Record>> {
        self.next()
    }

    fn take(&mut self, read: Result<()>) -> Result<Record> {
        // Checked after reading, so that no record of another history gets through.
        let record = self
            .check(self.next)
            .and(read)
            .and_then(|()| self.page.pop_front().ok_or_else(|| truncated(self.next)));
        self.failed = record.is_err();
        self.next += u64::from(record.is_ok());
        record
    }

    fn check(&self, through: u64) -> Result<()> {
        self.alive.store.parts.life.check(self.alive.generation)?;
        if self.history.stands_through(through) { Ok(()) } else { Err(truncated(through)) }
    }

    /// The index of the record that comes next.
    pub fn next_index(&self) -> u64 {
        self.next
    }

    /// Goes on with the rest, and then with each further record as it is committed.
    pub fn follow(self) -> ReplayFollow {
        let follow = self.journal.follow(self.next);
        // A replica's uncommitted records may be truncated while its snapshot is ahead of them.
        let seen =
            self.next.checked_sub(1).filter(|_| self.journal.commit_by() == CommitBy::Journal);
        let error = seen.and_then(|seen| self.check(seen).err());
        ReplayFollow { alive: self.alive, follow: Some(follow), error, installed: None }
    }
}

fn truncated(index: u64) -> Error {
    Error::new(ErrorKind::Truncated, format!("record {index} was dropped during the replay"))
}

impl Iterator for Replay {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        if !self.failed && !self.page.is_empty() {
            return Some(self.take(Ok(())));
        }
        self.journal.disk().clone().block_on(self.recv())
    }
}

/// An endless stream of the committed records after a snapshot, which ends only after an error:
/// [`ErrorKind::Reset`] once a snapshot is installed, or any of a [`Follow`]'s.
#[derive(Debug)]
pub struct ReplayFollow {
    alive: Snapshotter,
    follow: Option<Follow>,
    error: Option<Error>,
    installed: Option<EventListener>,
}

impl ReplayFollow {
    /// Waits for the next record. Dropping the future loses none.
    pub async fn recv(&mut self) -> Option<Result<Record>> {
        futures_lite::StreamExt::next(self).await
    }

    /// The blocking twin of [`recv`](Self::recv).
    pub fn recv_blocking(&mut self) -> Option<Result<Record>> {
        self.alive.store.clone().block_on(self.recv())
    }
}

impl Stream for ReplayFollow {
    type Item = Result<Record>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = &mut *self;
        let parts = &this.alive.store.parts;
        let item = loop {
            let Some(follow) = &mut this.follow else { return Poll::Ready(None) };
            let installed = this.installed.get_or_insert_with(|| parts.life.changed.listen());
            let polled = Pin::new(follow).poll_next(cx);
            let dead = parts.life.check(this.alive.generation).err();
            match (dead.or(this.error.take()), polled) {
                (Some(error), _) => break Some(Err(error)),
                (None, Poll::Ready(item)) => break item,
                (None, Poll::Pending) => ready!(Pin::new(installed).poll(cx)),
            }
            this.installed = None;
        };
        if !matches!(item, Some(Ok(_))) {
            this.follow = None;
        }
        Poll::Ready(item)
    }
}
