//! A snapshot that has arrived whole, and has changed nothing yet.

use std::sync::Arc;

use cairnlog_disk::Disk;

use super::Claim;
use crate::manifest::Manifest;
use crate::shared::Shared;
use crate::stored::Stamp;
use crate::workdir::WorkDir;
use crate::{
    Covers, Digest, Error, ErrorKind, Event, PersistOutcome, Persisted, Result, Snapshot,
    SnapshotId, publish,
};

/// Tells listeners that a transfer has begun, and when it is dropped, how it ended.
#[derive(Debug)]
pub(super) struct Announcement {
    shared: Arc<Shared>,
    id: SnapshotId,
    failure: Option<Error>,
}

impl Announcement {
    pub(super) fn new(shared: &Arc<Shared>, id: SnapshotId) -> Self {
        shared.update(|state| state.catalog.history.push(Event::ReceiveStarted(id)));
        Self { shared: shared.clone(), id, failure: None }
    }

    pub(super) fn fail(mut self, error: &Error) {
        self.failure = Some(error.clone());
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        let (id, failure) = (self.id, self.failure.take());
        self.shared.update(|state| {
            let outcome = match (failure, state.catalog.outcome(id).0) {
                (Some(error), _) => Err(error),
                (None, PersistOutcome::New) => {
                    Err(Error::new(ErrorKind::Aborted, format!("snapshot {id} was given up")))
                }
                (None, _) => Ok(()),
            };
            state.requested &= outcome.is_err();
            state.catalog.history.push(Event::ReceiveEnded { id, outcome });
        });
    }
}

#[derive(Debug)]
pub(super) enum Contents {
    /// The claim tells other receivers not to wait for the directory.
    Files(Arc<WorkDir>, Vec<Stamp>, Arc<Claim>),
    /// Nothing was needed: this one has the same id or a newer.
    Held(Snapshot),
}

/// A snapshot that has arrived whole, verified and durable, and has changed nothing yet. Dropping
/// it aborts it, in the background.
///
/// If a sound snapshot with the same id or a newer one was held, no file was transferred, and
/// persisting gives that one.
#[derive(Debug)]
pub struct Received {
    pub(super) manifest: Arc<Manifest>,
    pub(super) contents: Contents,
    pub(super) announcement: Announcement,
}

impl Received {
    /// Its id.
    pub fn id(&self) -> SnapshotId {
        self.manifest.id()
    }

    /// The part of the log that it stands for, and the application's own bytes.
    pub fn covers(&self) -> &Covers {
        &self.manifest.covers
    }

    /// The hash of its manifest.
    pub fn hash(&self) -> Digest {
        self.manifest.hash
    }

    /// The label that it was taken under; empty if there was none.
    pub fn label(&self) -> &str {
        &self.manifest.label
    }

    /// The bytes of its files.
    pub fn size(&self) -> u64 {
        self.manifest.size
    }

    /// Whether this was received by `snapshots` or a clone of it.
    #[doc(hidden)]
    pub fn belongs_to(&self, snapshots: &crate::Snapshots) -> bool {
        Arc::ptr_eq(&self.announcement.shared, &snapshots.0)
    }

    /// Makes the snapshot visible, durably, after moving a damaged one of its id into quarantine.
    /// Tells listeners, and deletes the snapshots that are then too old.
    ///
    /// An error costs only this attempt, unless it is
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown). If the future is dropped, the snapshot is
    /// either aborted or persisted whole. One that a store has received is refused: it goes to
    /// the store's `install`.
    pub async fn persist(self) -> Result<Persisted> {
        if self.announcement.shared.options.managed {
            let message = "a snapshot that a store has received must be installed, not persisted";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(self.publish().await?.tidied().await)
    }

    /// [`persist`](Self::persist), blocking.
    pub fn persist_blocking(self) -> Result<Persisted> {
        self.disk().block_on(self.persist())
    }

    /// `persist` without retention: a rename and two syncs.
    #[doc(hidden)]
    pub async fn publish(self) -> Result<Persisted> {
        let published = match self.contents {
            Contents::Files(dir, stamps, _claim) => {
                publish::publish(dir, self.manifest, stamps).await
            }
            Contents::Held(held) => still_held(held.shared(), self.manifest.id()),
        };
        published.inspect_err(|error| self.announcement.fail(error))
    }

    /// Gives the sound snapshot that makes this one needless, and never publishes this one.
    #[doc(hidden)]
    pub async fn yield_to_held(self) -> Result<Persisted> {
        let held = still_held(&self.announcement.shared, self.id());
        if let Contents::Files(dir, ..) = self.contents {
            dir.discard().await;
        }
        held.inspect_err(|error| self.announcement.fail(error))
    }

    /// Removes what arrived. That goes on if the future is dropped.
    pub async fn abort(self) {
        if let Contents::Files(dir, ..) = self.contents {
            dir.discard().await;
        }
    }

    /// [`abort`](Self::abort), blocking.
    pub fn abort_blocking(self) {
        self.disk().block_on(self.abort());
    }

    fn disk(&self) -> Disk {
        self.announcement.shared.disk.clone()
    }
}

/// The sound snapshot that makes `id` needless, if there is one.
pub(super) fn held_instead(shared: &Arc<Shared>, id: SnapshotId) -> Option<Persisted> {
    let mut state = shared.state();
    let (outcome, winner) = state.catalog.outcome(id);
    let held = outcome != PersistOutcome::New && state.catalog.entries[&winner].is_usable();
    held.then(|| Persisted { snapshot: Snapshot::reserve(shared, &mut state, winner), outcome })
}

fn still_held(shared: &Arc<Shared>, id: SnapshotId) -> Result<Persisted> {
    shared.check_writable()?;
    held_instead(shared, id).ok_or_else(|| {
        let message = format!("the snapshot held in its place was lost meanwhile: send {id} again");
        Error::new(ErrorKind::Aborted, message)
    })
}
