//! How snapshots leave: by retention, by deletion, or into quarantine.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cairnlog_base::internal::IoContext;
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Lane, Lock};

use crate::shared::{Shared, Turn};
use crate::shrink::Shrink;
use crate::workdir::{self, DROP, WorkDir};
use crate::{Error, ErrorKind, Result, SnapshotId};

/// How long retention waits to try again where nothing will tell it when: after a failure, or
/// for another process's pin.
const RETRY: Duration = Duration::from_secs(5);

/// What retention has left for later.
#[derive(Debug, Default)]
pub(crate) struct Retention {
    is_owed: AtomicBool,
    timer_set: AtomicBool,
}

pub(crate) fn not_found(shared: &Shared, id: SnapshotId) -> Error {
    Error::new(ErrorKind::NotFound, format!("{} has no snapshot {id}", shared.root.display()))
}

fn protected(id: SnapshotId, why: &str) -> Error {
    Error::new(ErrorKind::Protected, format!("snapshot {id} is {why}"))
}

/// Moves a snapshot to `to`, durably, and forgets it.
fn move_out(shared: &Shared, id: SnapshotId, to: &Path, turn: &Turn) -> Result<()> {
    let from = shared.snapshots.join(id.to_string());
    let moved = match shared.move_durably(&from, to, turn) {
        // Someone has removed it by hand.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            match shared.disk.exists(&from).at("inspect", &from)? {
                true => Err(error),
                false => shared.sync_change(&shared.open_dir(&shared.snapshots)?),
            }
        }
        moved => moved,
    };
    if moved.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::OutcomeUnknown) {
        shared.update(|catalog| catalog.remove(id));
    }
    moved
}

/// Leaves the snapshot as an orphan in `pending/`, unless it is reserved or pinned.
fn unlist(shared: &Arc<Shared>, id: SnapshotId, turn: &Turn) -> Result<Option<Shrink>> {
    let mut catalog = shared.catalog();
    let entry = catalog.entry(id).ok_or_else(|| not_found(shared, id))?;
    if entry.is_reserved() {
        return Err(protected(id, "reserved"));
    }
    let stored = entry.stored.clone();
    catalog.set_leaving(id, true);
    drop(catalog);
    let lock = shared.lock.as_ref().expect("a writer has the lock file");
    let moved = lock.try_lock(shared.pin(id), Lock::Exclusive).and_then(|claimed| {
        if !claimed {
            return Err(protected(id, "being read by another process"));
        }
        let trash = WorkDir::unique(shared, DROP);
        trash.keep(true);
        let moved = move_out(shared, id, &trash.path, turn);
        moved.and(lock.unlock(shared.pin(id)))?;
        Ok(stored.and_then(|stored| Shrink::new(trash, &stored.manifest)))
    });
    shared.catalog().set_leaving(id, false);
    moved.inspect(|_| tracing::info!(snapshot = %id, "deleted a snapshot"))
}

async fn sweep(shared: &Arc<Shared>, large: impl IntoIterator<Item = Shrink>) {
    for files in large {
        files.run(shared).await;
    }
    _ = shared
        .run(Lane::Bulk, |shared| {
            workdir::sweep(shared);
            Ok(())
        })
        .await;
}

pub(crate) async fn delete(shared: &Arc<Shared>, id: SnapshotId) -> Result<()> {
    let large = shared.change(move |shared, turn| unlist(shared, id, turn)).await?;
    sweep(shared, large).await;
    Ok(())
}

/// Moves a damaged snapshot aside. Reservations and pins do not count: healing must not wait for
/// a reader of bad data.
pub(crate) fn quarantine(shared: &Shared, id: SnapshotId, turn: &Turn) -> Result<PathBuf> {
    match shared.catalog().entry(id) {
        None => return Err(not_found(shared, id)),
        Some(entry) if entry.damage.is_none() => return Err(protected(id, "not damaged")),
        Some(_) => {}
    }
    let dir = shared.root.join("quarantine");
    shared.disk.create_dir_durably(&dir).at("create", &dir)?;
    let taken = shared.disk.list(&dir).at("list", &dir)?;
    let mut names = (1..).map(|n| if n == 1 { id.to_string() } else { format!("{id}.{n}") });
    let name = names.find(|name| taken.iter().all(|entry| entry.name != name.as_str()));
    let to = dir.join(name.expect("the names never end"));
    move_out(shared, id, &to, turn)?;
    tracing::warn!(snapshot = %id, to = %to.display(), "quarantined a snapshot");
    Ok(to)
}

fn retain(shared: &Arc<Shared>, turn: &Turn) -> Result<Vec<Shrink>> {
    let mut large = Vec::new();
    for id in note_surplus(shared) {
        // Damage that was found meanwhile may have made this one needed again.
        let due = shared.catalog().deletable(shared.options.keep).contains(&id);
        match if due { unlist(shared, id, turn) } else { Ok(None) } {
            Ok(files) => large.extend(files),
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => return Err(error),
            Err(error) => {
                if error.kind() != ErrorKind::Protected {
                    tracing::warn!(snapshot = %id, %error, "cannot delete; will try again later");
                }
                retry_later(shared);
            }
        }
    }
    note_surplus(shared);
    Ok(large)
}

fn note_surplus(shared: &Shared) -> Vec<SnapshotId> {
    let catalog = shared.catalog();
    let surplus = catalog.surplus(shared.options.keep);
    // Under the lock, so that whoever lets a reservation go sees it.
    shared.retention.is_owed.store(!surplus.is_empty(), SeqCst);
    surplus
}

/// Deletes the snapshots that are too old, and all orphans.
pub(crate) async fn apply_retention(shared: &Arc<Shared>) -> Result<()> {
    let large = shared.change(retain).await?;
    sweep(shared, large).await;
    Ok(())
}

fn retry_later(shared: &Arc<Shared>) {
    if shared.retention.timer_set.swap(true, SeqCst) {
        return;
    }
    let weak = Arc::downgrade(shared);
    let retry = move || {
        if let Some(shared) = weak.upgrade() {
            shared.retention.timer_set.store(false, SeqCst);
            resume_retention(&shared);
        }
    };
    shared.disk.spawn_after(RETRY, Lane::Task, Box::new(retry));
}

/// Goes on, in the background, with what the last pass of retention had to leave.
pub(crate) fn resume_retention(shared: &Arc<Shared>) {
    let is_owed = shared.retention.is_owed.load(SeqCst) && !shared.gate.is_closed();
    if is_owed && !shared.catalog().deletable(shared.options.keep).is_empty() {
        let shared = shared.clone();
        // A failure is kept in the state, for whoever asks.
        drop(shared.disk.clone().spawn_task(async move { apply_retention(&shared).await }));
    }
}
