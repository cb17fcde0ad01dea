//! A snapshot that has arrived whole, and has changed nothing yet.

use std::sync::Arc;

use cairnlog_disk::Disk;

use super::Lease;
use crate::manifest::Manifest;
use crate::shared::Shared;
use crate::stored::Fingerprint;
use crate::transfer::Listed;
use crate::workdir::WorkDir;
use crate::{
    Covers, Digest, Error, ErrorKind, PersistOutcome, Persisted, Result, Snapshot, SnapshotId,
    publish,
};

/// Tells listeners that a transfer has begun, and when it is dropped, how it ended.
#[derive(Debug)]
pub(super) struct Announcement {
    shared: Arc<Shared>,
    id: SnapshotId,
    failure: Option<Error>,
    pub(super) listed: Listed,
}

impl Announcement {
    pub(super) fn new(shared: &Arc<Shared>, manifest: &Manifest) -> Self {
        let (id, listed) = (manifest.id(), Listed::new(shared, manifest, true));
        listed.advance(manifest.bytes.len() as u64);
        shared.update(|catalog| catalog.receive_started(id));
        Self { shared: shared.clone(), id, failure: None, listed }
    }

    pub(super) fn fail(mut self, error: &Error) {
        self.failure = Some(error.clone());
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        self.shared.update(|catalog| catalog.receive_ended(self.id, self.failure.take()));
    }
}

#[derive(Debug)]
pub(super) enum Contents {
    /// The lease tells other receivers not to wait for the directory.
    Files(Arc<WorkDir>, Vec<Fingerprint>, Arc<Lease>),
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

/// How a store installs a [`Received`].
#[allow(async_fn_in_trait, reason = "its one type's futures are `Send`")]
pub trait ReceivedExt: Sized {
    /// Whether this was received by `snapshots` or a clone of it.
    fn belongs_to(&self, snapshots: &crate::Snapshots) -> bool;

    /// `persist` without retention: a rename and two syncs.
    async fn publish(self) -> Result<Persisted>;

    /// Gives the sound snapshot that makes this one needless, and never publishes this one.
    async fn yield_to_held(self) -> Result<Persisted>;
}

impl ReceivedExt for Received {
    fn belongs_to(&self, snapshots: &crate::Snapshots) -> bool {
        Arc::ptr_eq(&self.announcement.shared, &snapshots.0)
    }

    async fn publish(self) -> Result<Persisted> {
        let published = match self.contents {
            Contents::Files(dir, fingerprints, _lease) => {
                publish::publish(dir, self.manifest, fingerprints).await
            }
            Contents::Held(held) => still_held(held.shared(), self.manifest.id()),
        };
        published.inspect_err(|error| self.announcement.fail(error))
    }

    async fn yield_to_held(self) -> Result<Persisted> {
        let held = still_held(&self.announcement.shared, self.id());
        if let Contents::Files(dir, ..) = self.contents {
            dir.discard().await;
        }
        held.inspect_err(|error| self.announcement.fail(error))
    }
}

/// The sound snapshot that makes `id` needless, if there is one.
pub(super) fn held_instead(shared: &Arc<Shared>, id: SnapshotId) -> Option<Persisted> {
    let mut catalog = shared.catalog();
    let (outcome, winner) = catalog.outcome(id);
    let held = outcome != PersistOutcome::New && catalog.entry(winner)?.is_usable();
    held.then(|| Persisted { snapshot: Snapshot::reserve(shared, &mut catalog, winner), outcome })
}

fn still_held(shared: &Arc<Shared>, id: SnapshotId) -> Result<Persisted> {
    shared.check_writable()?;
    held_instead(shared, id).ok_or_else(|| {
        let message = format!("the snapshot held in its place was lost meanwhile: send {id} again");
        Error::new(ErrorKind::Aborted, message)
    })
}
