//! The short half of a persist: from `pending/` into `snapshots/`.

use std::path::Path;
use std::sync::Arc;

use cairnlog_base::internal::{ErrorExt, IoContext};
use cairnlog_disk::Open;

use crate::manifest::Manifest;
use crate::shared::{Shared, Turn};
use crate::stored::{Fingerprint, MANIFEST, Stored};
use crate::workdir::WorkDir;
use crate::{Error, ErrorKind, Result, Snapshot, remove};

/// What a persist came to. Each is a success, which leaves that snapshot or a newer one durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PersistOutcome {
    /// The snapshot was added.
    New,
    /// A sound snapshot of that id was there already, and stays.
    Existing,
    /// A newer sound snapshot was there already, and stays.
    Superseded,
}

/// The result of a persist.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Persisted {
    /// The latest sound snapshot, which is durable.
    pub snapshot: Snapshot,
    /// Whether that is the one which was handed in.
    pub outcome: PersistOutcome,
}

impl Persisted {
    /// Applies retention. The snapshot is safe whatever comes of that.
    pub(crate) async fn tidied(self) -> Self {
        if let Err(error) = remove::apply_retention(self.snapshot.shared()).await {
            tracing::warn!(%error, "cannot delete old snapshots");
        }
        self
    }
}

/// Makes the manifest durable in `dir`, with the other names there.
pub(crate) fn write_manifest(shared: &Shared, dir: &Path, manifest: &Manifest) -> Result<()> {
    let path = dir.join(MANIFEST);
    let file = shared.disk.open(&path, Open::CREATE).at("create", &path)?;
    file.write_all_at(&manifest.bytes, 0).at("write", &path)?;
    file.set_len(manifest.bytes.len() as u64).at("write", &path)?;
    file.sync_data().at("sync", &path)?;
    shared.disk.sync_dir(dir).at("sync", dir)
}

/// Publishes `work`, in which everything is durable, or else removes it.
pub(crate) async fn publish(
    work: Arc<WorkDir>,
    manifest: Arc<Manifest>,
    fingerprints: Vec<Fingerprint>,
) -> Result<Persisted> {
    let target = work.shared.snapshots.join(manifest.id().to_string());
    let (stored, dir) =
        (Stored::new(target, manifest, fingerprints, Some(work.shared.disk.clock())), work.clone());
    let result = work.shared.change(move |_, turn| enter(&dir, stored, turn)).await;
    match &result {
        Ok(Persisted { outcome: PersistOutcome::New, .. }) => {}
        Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {}
        _ => work.discard().await,
    }
    result
}

fn enter(work: &WorkDir, stored: Arc<Stored>, turn: &Turn) -> Result<Persisted> {
    let (shared, id) = (&work.shared, stored.id());
    let mut catalog = shared.catalog();
    let (outcome, winner) = catalog.outcome(id);
    if outcome != PersistOutcome::New {
        catalog.reinstate(winner);
        return Ok(Persisted {
            snapshot: Snapshot::reserve(shared, &mut catalog, winner),
            outcome,
        });
    }
    if let Some(damage) = catalog.inherited_damage(&stored, work.known_bad) {
        let what = format!("snapshot {id} links a file that has just been found damaged");
        return Err(Error::from(damage).wrap(ErrorKind::Damaged, what));
    }
    let replaces_damage = catalog.entry(id).is_some();
    drop(catalog);
    if replaces_damage {
        remove::quarantine(shared, id, turn)?;
    }
    let moved = shared.move_durably(&work.path, &stored.root, turn);
    work.keep(moved.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::OutcomeUnknown));
    moved?;
    tracing::info!(snapshot = %id, bytes = stored.manifest.size, "persisted a snapshot");
    let snapshot = shared.update(|catalog| {
        catalog.insert(stored, work.known_bad);
        Snapshot::reserve(shared, catalog, id)
    });
    Ok(Persisted { snapshot, outcome })
}
