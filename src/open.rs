//! Opening a store: look at everything, and only then change anything.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::{DamageExt, IoContext};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::internal::{JournalExt, OptionsExt};
use cairnlog_snapshot::Snapshots;
use cairnlog_snapshot::internal::{SnapshotsExt, StoreOptionsExt};

use crate::Budget;
use crate::figures::Timing;
use crate::parts::Parts;
use crate::tidy;
use crate::turn::Turn;
use crate::{Disk, Error, ErrorKind, Existence, Journal, Options, Result};

/// The journal's directory within a store's.
pub(crate) const JOURNAL: &str = "journal";
/// Where a restore into a directory that exists builds the store.
pub(crate) const RESTORING: &str = "restoring";
/// How often a read-only open starts over because the writer got ahead between its two looks.
const LOOKS: usize = 4;

pub(crate) async fn open(disk: Disk, dir: PathBuf, options: Options) -> Result<Arc<Parts>> {
    let (on, at) = (disk.clone(), dir.clone());
    let exists = disk.run(Lane::Bulk, move || exists(&on, &at)).await?;
    if !exists && (options.read_only || options.existence == Existence::MustExist) {
        return Err(no_store(&dir));
    } else if exists && options.existence == Existence::MustBeNew {
        let message = format!("there is a store in {} already", dir.display());
        return Err(Error::new(ErrorKind::AlreadyExists, message));
    }
    start_anew(options.read_only, || assemble(&disk, &dir, &options)).await
}

/// Starts the parts that `assemble` gives, or closes them.
pub(crate) async fn start_anew<F: Future<Output = Result<Arc<Parts>>>>(
    read_only: bool,
    assemble: impl Fn() -> F,
) -> Result<Arc<Parts>> {
    let mut looks = 0;
    loop {
        let parts = assemble().await?;
        looks += 1;
        let outrun = read_only && looks < LOOKS && parts.inventory().need().is_some();
        let started = if outrun { Ok(()) } else { start(&parts).await };
        if started.is_ok() && !outrun {
            return Ok(parts);
        }
        _ = parts.snapshots.close().await;
        _ = parts.journal.close().await;
        started?;
    }
}

pub(crate) fn no_store(dir: &Path) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no store in {}", dir.display()))
}

pub(crate) fn half_restored(dir: &Path) -> Error {
    Error::new(ErrorKind::NotFound, format!("a restore into {} has not finished", dir.display()))
}

/// Whether `dir` holds a store. One that has lost its journal is damaged, not absent. Blocks.
pub(crate) fn exists(disk: &Disk, dir: &Path) -> Result<bool> {
    // These are made after the journal, so they are looked at before it.
    let had_journal = has_snapshots(disk, dir)?;
    let (journal, restoring) = (dir.join(JOURNAL), dir.join(RESTORING));
    match cairnlog_journal::internal::exists(disk, &journal)? {
        false if disk.exists(&restoring).at("inspect", &restoring)? => Err(half_restored(dir)),
        false if had_journal => {
            Err(crate::Damage::new(journal, 0, "the journal is missing").into())
        }
        false => cairnlog_journal::internal::refuse_set(disk, dir).map(|()| false),
        true => Ok(true),
    }
}

/// Whether a writer has got as far as making the snapshots' directory in `dir`. Blocks.
fn has_snapshots(disk: &Disk, dir: &Path) -> Result<bool> {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    let (snapshots, lock) = (dir.join("snapshots"), dir.join("snapshots.lock"));
    let entries = match disk.list(&snapshots) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(false),
        listed => listed.at("list", &snapshots)?,
    };
    let is_snapshot = |name: &str| name.parse::<crate::SnapshotId>().is_ok();
    Ok(disk.exists(&lock).at("inspect", &lock)?
        || entries.iter().filter_map(|entry| entry.name.to_str()).any(is_snapshot))
}

/// Locks and reads both halves. The snapshots come first: they change nothing until activated, and
/// beside a live writer the log is then at least as new as they are.
async fn assemble(disk: &Disk, dir: &Path, options: &Options) -> Result<Arc<Parts>> {
    let budget = options.budget_on(disk);
    let snapshots = Snapshots::look(disk, dir, paced(options, &budget)).await?;
    // Through the directory that the snapshots have entered, so that both are of one store.
    let of_journal = options.journal.clone().disk(snapshots.disk().clone());
    let of_journal = of_journal.budget(budget.journal.clone());
    let of_journal = of_journal.must_reach(newest_index(&snapshots));
    let journal = match Journal::open(dir.join(JOURNAL), of_journal).await {
        Ok(journal) => journal,
        Err(error) => {
            _ = snapshots.close().await;
            return Err(error);
        }
    };
    Ok(Parts::new(disk.clone(), journal, snapshots, budget, options, None))
}

/// The options of the snapshots, whose work `budget` paces.
pub(crate) fn paced(options: &Options, budget: &Budget) -> cairnlog_snapshot::Options {
    let pace = budget.clone();
    options.snapshots.clone().paced(move |now, bytes| pace.charge_snapshot(now, bytes))
}

/// The index that the log must reach.
pub(crate) fn newest_index(snapshots: &Snapshots) -> Option<u64> {
    snapshots.list().into_iter().rfind(|info| info.damage().is_none()).map(|info| info.id().index())
}

async fn start(parts: &Arc<Parts>) -> Result<()> {
    parts.snapshots.adopt_label(parts.journal.label())?;
    if !parts.journal.is_read_only() {
        parts.snapshots.activate().await?;
        let turn = Turn::take(parts).await;
        crate::install::settle_intent(&turn).await?;
        tidy::heal(&turn).await?;
    }
    let latest = date_latest(parts);
    parts.figures().latest = latest;
    tracing::info!(dir = %parts.dir.display(), health = %parts.health(), "opened the store");
    Ok(())
}

/// Dates a snapshot of an earlier run by its manifest. This is for figures only.
fn date_latest(parts: &Parts) -> Option<Timing> {
    let disk = parts.disk();
    let id = parts.inventory().newest()?.id;
    let written = parts.snapshots.list().iter().find(|it| it.id() == id)?.persisted_at()?;
    let age = disk.clock().duration_since(written).unwrap_or_default();
    Some(Timing { id, at: disk.now(), age, took: None })
}
