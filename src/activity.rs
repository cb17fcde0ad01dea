//! Who else is at work in a store's directory.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cairnlog_base::internal::{IoContext, LockFile};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::internal::JournalExt;
use cairnlog_snapshot::internal::{SnapshotsExt, is_incoming};

use crate::stats::{if_there, measure_tree};
use crate::{Disk, Result, Store};

/// What the directory of a store or a set tells of the processes that use it. Each id is the one
/// that its process has within its own container.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// The process that has it open for writing.
    pub writer: Option<u32>,
    /// The other processes that have it open for reading, in order. Each keeps on the disk the
    /// snapshots that it shows and the records that it has yet to read.
    pub pinned_by: Vec<u32>,
    /// The store's snapshots that are not finished. Without a writer, they were interrupted.
    pub unfinished: Vec<Unfinished>,
}

/// A snapshot in `pending/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unfinished {
    /// Whether it is being received, and not taken.
    pub is_incoming: bool,
    /// The lengths of its files so far.
    pub bytes: u64,
}

impl Activity {
    /// What these lock files tell. Blocks.
    pub(crate) fn of_locks(disk: &Disk, paths: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let (mut writer, mut readers) = (None, BTreeSet::new());
        for path in paths {
            let Some(lock) = LockFile::reader(disk, &path)? else { continue };
            writer = writer.or(lock.writing_process()?);
            readers.extend(lock.reading_processes()?);
        }
        readers.remove(&disk.process_id());
        Ok(Self { writer, pinned_by: readers.into_iter().collect(), unfinished: Vec::new() })
    }
}

impl Store {
    /// Looks who writes it, who reads it, and what snapshots are under way, in any process.
    /// Dropping the future changes nothing.
    pub async fn activity(&self) -> Result<Activity> {
        let parts = &self.parts;
        parts.check_process()?;
        parts.life.check_open()?;
        let (disk, outside) = (parts.disk().clone(), parts.outside.clone());
        let locks = parts.journal.lock_files().into_iter().chain([parts.snapshots.lock_file()]);
        let pending = parts.snapshots.location().join("pending");
        let look = move || {
            let unfinished = unfinished(&outside, &pending)?;
            Ok(Activity { unfinished, ..Activity::of_locks(&disk, locks)? })
        };
        parts.disk().run(Lane::Bulk, look).await
    }

    /// The blocking twin of [`activity`](Self::activity).
    pub fn activity_blocking(&self) -> Result<Activity> {
        self.block_on(self.activity())
    }
}

/// Blocks.
fn unfinished(disk: &Disk, pending: &Path) -> Result<Vec<Unfinished>> {
    let entries = if_there(disk.list(pending)).at("list", pending)?.unwrap_or_default();
    let ours =
        entries.into_iter().filter_map(|it| Some((is_incoming(it.name.to_str()?)?, it.name)));
    ours.map(|(is_incoming, name)| {
        let bytes = measure_tree(disk, pending.join(name), &mut BTreeSet::new())?;
        Ok(Unfinished { is_incoming, bytes })
    })
    .collect()
}
