//! A store's figures.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cairnlog_base::internal::IoContext;
use cairnlog_disk::internal::{DiskExt, lock};
use cairnlog_disk::{FileKind, Lane};
use cairnlog_snapshot::internal::SnapshotsExt;

use crate::parts::Parts;
use crate::{
    ArchiverStats, Blocker, DirectorStats, Disk, Hold, JournalStats, Result, SnapshotId,
    SnapshotStats, Store, Transfer,
};

/// A store's figures. Totals count since it was opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Commits, the queue and segments.
    pub journal: JournalStats,
    /// Snapshots persisted, removed and damaged, and transfers.
    pub snapshots: SnapshotStats,
    /// Attempts to take a snapshot that failed.
    pub failed_snapshots: u64,
    /// The snapshot that a recovery would start from.
    pub latest_snapshot: Option<LatestSnapshot>,
    /// How far each hold is behind.
    pub holds: Vec<HoldLag>,
    /// What keeps compaction from going further.
    pub compaction_blocker: Blocker,
    /// The last record that compaction may drop now, if there is one.
    pub compactable_through: Option<u64>,
    /// The records that are past the [retention](crate::Options::retention), and still kept.
    pub overdue_records: u64,
    /// What the director is doing, if one is running.
    pub director: Option<DirectorStats>,
    /// The snapshots that are being sent or received, oldest first.
    pub transfers: Vec<Transfer>,
    /// The scrub's progress.
    pub scrub: ScrubStats,
    /// The places in the journal where the scrub has found damage.
    pub journal_damage: usize,
    /// How far its archiver, or its set's, is behind. Of several, this is the slowest.
    pub archiver: Option<ArchiverStats>,
}

/// The snapshot that a recovery would start from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LatestSnapshot {
    /// Its id.
    pub id: SnapshotId,
    /// The bytes of its files.
    pub size: u64,
    /// The time since it was persisted, if that is known.
    pub age: Option<Duration>,
    /// The time from its beginning to its being durable, if it was taken since the open.
    pub duration: Option<Duration>,
}

/// How far a hold is behind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HoldLag {
    /// The hold.
    pub hold: Hold,
    /// The durable records from the hold on.
    pub records: u64,
}

/// The scrub's progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScrubStats {
    /// Passes completed.
    pub passes: u64,
    /// Bytes checked in all passes.
    pub bytes_checked: u64,
    /// Bytes checked in the pass under way.
    pub pass_done: u64,
    /// About how many bytes that pass has to check; 0 between passes.
    pub pass_total: u64,
}

/// The lengths of a store's files, by directory. A file with several names counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskUsage {
    /// Segments, spares and the reserve.
    pub journal: u64,
    /// Persisted snapshots.
    pub snapshots: u64,
    /// Snapshots being taken or received.
    pub pending: u64,
    /// What was set aside as damaged.
    pub quarantine: u64,
}

impl Store {
    /// Its figures. No I/O.
    pub fn stats(&self) -> Stats {
        stats(&self.parts)
    }

    /// Adds up its files. Dropping the future changes nothing.
    pub async fn disk_usage(&self) -> Result<DiskUsage> {
        let (disk, dir) = (self.parts.outside.clone(), self.parts.snapshots.location());
        self.parts.disk().run(Lane::Bulk, move || measure(&disk, &dir)).await
    }

    /// The blocking twin of [`disk_usage`](Self::disk_usage).
    pub fn disk_usage_blocking(&self) -> Result<DiskUsage> {
        measure(&self.parts.outside, &self.parts.snapshots.location())
    }
}

pub(crate) fn stats(parts: &Parts) -> Stats {
    let (inventory, end) = (parts.inventory(), parts.journal.indexes().end);
    let (keep_from, compaction_blocker) = inventory.compaction();
    let lag = |hold: Hold| HoldLag { records: end.saturating_sub(hold.from), hold };
    let holds = parts.journal.holds().into_iter().map(lag).collect();
    let newest = inventory.newest().map(|newest| newest.id);
    let info = parts.snapshots.list().into_iter().find(|info| Some(info.id()) == newest);
    let (journal, snapshots, now) =
        (parts.journal.stats(), parts.snapshots.stats(), parts.disk().now());
    let figures = *parts.figures();
    let timing = figures.latest.filter(|timing| Some(timing.id) == newest);
    Stats {
        journal,
        snapshots,
        failed_snapshots: figures.failed_snapshots,
        latest_snapshot: info.map(|info| LatestSnapshot {
            id: info.id(),
            size: info.size(),
            age: timing.map(|timing| timing.age + now.saturating_sub(timing.at)),
            duration: timing.and_then(|timing| timing.took),
        }),
        holds,
        compaction_blocker,
        compactable_through: (keep_from > inventory.committed.start).then(|| keep_from - 1),
        overdue_records: parts.retention.expired_end().saturating_sub(inventory.committed.start),
        director: lock(&parts.director).as_ref().map(|it| it.stats(now)),
        transfers: parts.snapshots.transfers(),
        scrub: figures.scrub,
        journal_damage: parts.findings().count(),
        archiver: parts.archivers.slowest(parts.member_name(), now),
    }
}

fn measure(disk: &Disk, dir: &Path) -> Result<DiskUsage> {
    let mut seen = BTreeSet::new();
    let mut tree = |name| measure_tree(disk, dir.join(name), &mut seen);
    Ok(DiskUsage {
        journal: tree(crate::open::JOURNAL)?,
        snapshots: tree("snapshots")?,
        pending: tree("pending")?,
        quarantine: tree("quarantine")?,
    })
}

/// `seen` has the device and inode of each file so far that has several names.
pub(crate) fn measure_tree(
    disk: &Disk,
    root: PathBuf,
    seen: &mut BTreeSet<(u64, u64)>,
) -> Result<u64> {
    let (mut bytes, mut dirs) = (0, vec![root]);
    while let Some(dir) = dirs.pop() {
        for entry in if_there(disk.list(&dir)).at("list", &dir)?.unwrap_or_default() {
            let path = dir.join(entry.name);
            match entry.kind {
                FileKind::Directory => dirs.push(path),
                FileKind::File => {
                    let found = if_there(disk.metadata(&path)).at("inspect", &path)?;
                    let counted =
                        found.filter(|f| f.links == 1 || seen.insert((f.device, f.inode)));
                    bytes += counted.map_or(0, |found| found.len);
                }
                FileKind::Symlink | FileKind::Special => {}
            }
        }
    }
    Ok(bytes)
}

/// Files come and go beside a writer, and a stranger's directory (`lost+found`) may be closed.
pub(crate) fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotFound, PermissionDenied};
    match result {
        Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => Ok(None),
        result => result.map(Some),
    }
}
