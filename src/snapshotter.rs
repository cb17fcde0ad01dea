//! Taking a snapshot of a store.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::internal::ErrorExt;
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::internal::{History, JournalExt};
use cairnlog_snapshot::internal::{CoversExt, PendingExt, SnapshotsExt};
use futures_lite::future;

use crate::cover::{self, Surroundings};
use crate::inventory::unexported_from;
use crate::life::Generation;
use crate::parts::Parts;
use crate::turn::Turn;
use crate::{
    Covers, DirectorState, Error, ErrorKind, Health, Persisted, Progress, Result, Store,
    Visibility, tidy,
};

/// The right to snapshot the state that [`Store::recover`] gave.
///
/// It dies at the next install, after which its calls fail with [`ErrorKind::Reset`]. So state
/// that was built before an install can never be persisted after it.
#[derive(Clone, Debug)]
pub struct Snapshotter {
    pub(crate) store: Store,
    pub(crate) generation: Generation,
}

impl Snapshotter {
    /// Starts a snapshot. Nothing is durable yet, and dropping the future aborts it.
    ///
    /// Fails with [`ErrorKind::Conflict`] while the store is [catching up](Health::CatchingUp).
    pub async fn begin(&self) -> Result<Pending> {
        let (parts, attempt) = (&self.store.parts, self.attempt()?);
        let files = parts.snapshots.begin().await?;
        Ok(Pending { files, attempt })
    }

    /// The blocking twin of [`begin`](Self::begin).
    pub fn begin_blocking(&self) -> Result<Pending> {
        self.store.block_on(self.begin())
    }

    /// Fails as [`persist`](Pending::persist) would if `covers` does not fit the log, and with
    /// [`ErrorKind::Conflict`] if it would wait for a commit. It changes nothing, so it can come
    /// before the state is written.
    pub async fn check(&self, covers: &Covers) -> Result<()> {
        let through = self.attempt()?.complete(covers.clone()).await?.last_written_index();
        let committed = self.store.journal().showing(Visibility::Committed).indexes();
        if through < committed.end {
            return Ok(());
        }
        let message = format!("a snapshot cannot cover record {through} before it is committed");
        Err(Error::new(ErrorKind::Conflict, message).with_indexes(through, committed))
    }

    /// The blocking twin of [`check`](Self::check).
    pub fn check_blocking(&self, covers: &Covers) -> Result<()> {
        self.store.block_on(self.check(covers))
    }

    fn attempt(&self) -> Result<Attempt> {
        let parts = &self.store.parts;
        parts.check_writable()?;
        parts.check_has_state()?;
        parts.life.check(self.generation)?;
        if let health @ Health::CatchingUp { .. } = parts.inventory().health() {
            let message = format!("no snapshot can be taken while the store is {health}");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(Attempt {
            snapshotter: self.clone(),
            history: parts.journal.history(),
            held_from: unexported_from(&parts.journal),
            began: parts.disk().now(),
        })
    }
}

/// A snapshot that is being taken: write the state into [`dir`](Self::dir), then
/// [`persist`](Self::persist) it. Dropping it aborts it, in the background.
#[derive(Debug)]
pub struct Pending {
    files: cairnlog_snapshot::Pending,
    attempt: Attempt,
}

#[derive(Debug)]
struct Attempt {
    snapshotter: Snapshotter,
    history: History,
    /// The lowest hold as the snapshot began, since an exporter's state in it may be that old.
    held_from: Option<u64>,
    began: Duration,
}

impl Pending {
    /// An empty directory for the state: files and directories only, which need no sync. The path
    /// is absolute, and was checked as the snapshot began.
    ///
    /// Hard links cost nothing to persist again, but a linked file must never change.
    pub fn dir(&self) -> &Path {
        self.files.dir()
    }

    /// Tells `progress` of the bytes that it copies and hashes from now on.
    #[must_use]
    pub fn with_progress(self, progress: Progress) -> Self {
        Self { files: self.files.with_progress(progress), ..self }
    }

    /// Copies a file, or all that a directory holds, into [`dir`](Self::dir). A symbolic link or
    /// a device in the tree is refused by name, and so is a file that changes meanwhile. Long runs
    /// of zeros become holes.
    ///
    /// Nothing is durable yet. An error, or dropping the future, leaves a part of the copy.
    pub async fn copy_from(&self, source: impl AsRef<Path>) -> Result<()> {
        self.files.copy_from(source).await
    }

    /// The blocking twin of [`copy_from`](Self::copy_from).
    pub fn copy_from_blocking(&self, source: impl AsRef<Path>) -> Result<()> {
        self.attempt.snapshotter.store.block_on(self.copy_from(source))
    }

    /// Waits until the last-written record is durable and committed, makes the commit index and
    /// then the snapshot durable, deletes older ones and compacts the log.
    ///
    /// The store fills in the term, and lowers the index to the slowest hold. Fails with
    /// [`ErrorKind::Aborted`] if a record beneath the snapshot was truncated since it began. An
    /// error costs only this attempt, unless it is [`ErrorKind::OutcomeUnknown`]. If the future is
    /// dropped, the snapshot is either aborted or persisted whole.
    pub async fn persist(self, covers: Covers) -> Result<Persisted> {
        self.persist_holding(covers, (), drop).await
    }

    /// The blocking twin of [`persist`](Self::persist).
    pub fn persist_blocking(self, covers: Covers) -> Result<Persisted> {
        self.attempt.snapshotter.store.clone().block_on(self.persist(covers))
    }

    /// Keeps `permit` for as long as the disk is busy with the files, and `report`s each step.
    pub(crate) async fn persist_holding<P>(
        self,
        covers: Covers,
        permit: P,
        report: impl Fn(DirectorState),
    ) -> Result<Persisted> {
        let parts = Arc::clone(self.attempt.parts());
        let persisted = self.persist_in_order(covers, permit, report).await;
        persisted.inspect_err(|_| parts.figures().failed_snapshots += 1)
    }

    /// The whole of a persist.
    async fn persist_in_order<P>(
        self,
        given: Covers,
        permit: P,
        report: impl Fn(DirectorState),
    ) -> Result<Persisted> {
        report(DirectorState::Sealing);
        let Self { files, attempt } = self;
        let covers = match attempt.complete(given.clone()).await {
            Ok(covers) => covers,
            Err(error) => {
                files.abort().await;
                return attempt.overtaken(&given, error);
            }
        };
        let sealed = files.seal().await?;
        drop(permit);
        let through = covers.last_written_index();
        report(DirectorState::AwaitingCommit { index: through });
        if let Err(error) = attempt.decided(through).await {
            sealed.abort().await;
            return Err(error);
        }
        report(DirectorState::Publishing);
        let (generation, began) = (attempt.snapshotter.generation, attempt.began);
        // After this nothing beneath the snapshot can be truncated, even after a crash.
        let commit = attempt.history.require_through(through).commit_through(through);
        let publish = move |turn: Arc<Turn>| async move {
            let committed = async {
                turn.life.check(generation)?;
                turn.write(commit).await
            };
            if let Err(error) = committed.await {
                sealed.abort().await;
                return Err(error);
            }
            let persisted = sealed.publish(covers).await?;
            let took = turn.disk().now() - began;
            tidy::after_snapshot(&turn, persisted.snapshot.id(), Some(took)).await;
            Ok(persisted)
        };
        Turn::change(attempt.parts(), publish).await
    }

    /// Removes what was written. That goes on if the future is dropped.
    pub async fn abort(self) {
        self.files.abort().await;
    }

    /// The blocking twin of [`abort`](Self::abort).
    pub fn abort_blocking(self) {
        self.files.abort_blocking();
    }
}

impl Attempt {
    fn parts(&self) -> &Arc<Parts> {
        &self.snapshotter.store.parts
    }

    async fn complete(&self, given: Covers) -> Result<Covers> {
        let (parts, generation) = (self.parts(), self.snapshotter.generation);
        parts.life.check(generation)?;
        let inventory = parts.inventory();
        let held_now = unexported_from(&parts.journal);
        let around = Surroundings {
            held_from: self.held_from.into_iter().chain(held_now).min(),
            latest: inventory.newest().map(|latest| latest.id.index()),
        };
        let journal = parts.journal.clone();
        let complete = move || cover::complete(&journal, &given, around);
        parts.disk().run(Lane::Read, complete).await.map_err(|error| {
            // The numbers may have been right until the log changed.
            match parts.life.check(generation) {
                Err(dead) => dead,
                Ok(()) if self.history.stands_through(u64::MAX - 1) => error,
                Ok(()) => error.wrap(ErrorKind::Aborted, "the log was truncated meanwhile"),
            }
        })
    }

    /// A record that is gone because a newer snapshot compacted it is no error.
    fn overtaken(&self, given: &Covers, error: Error) -> Result<Persisted> {
        let (parts, inventory) = (self.parts(), self.parts().inventory());
        let newer = inventory.newest().filter(|newest| match given.stated().processed {
            Some(position) => newest.id.processed() >= position,
            None => newest.processed_index >= given.index(),
        });
        match newer.filter(|_| error.kind() == ErrorKind::Compacted) {
            Some(newer) => parts.snapshots.superseded_by(newer.id),
            None => Err(error),
        }
    }

    /// Waits until record `index` is committed or truncated.
    async fn decided(&self, index: u64) -> Result<()> {
        let Parts { journal, life, .. } = &**self.parts();
        let decided = journal.changes().until(|| {
            let is_committed = journal.showing(Visibility::Committed).indexes().end > index;
            match is_committed || !self.history.stands_through(index) {
                true => Some(Ok(())),
                false => journal.check().err().map(Err),
            }
        });
        future::or(async { Err(life.outlived(self.snapshotter.generation).await) }, decided).await
    }
}
