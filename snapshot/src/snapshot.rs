//! A persisted snapshot, reserved for as long as the value lives.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use cairnlog_base::internal::IoContext;
use cairnlog_disk::internal::readers_reaching;
use cairnlog_disk::{Open, Readers};

use crate::catalog::Catalog;
use crate::scrub::Scrub;
use crate::shared::Shared;
use crate::stored::Stored;
use crate::{Covers, Digest, FileInfo, Progress, Result, SnapshotId, check, remove, restore};

/// A persisted snapshot. It is not deleted while this value or a clone lives, and its
/// [`Snapshots`](crate::Snapshots) is open; only one that is found damaged may be moved aside.
#[derive(Clone)]
pub struct Snapshot(Arc<Reservation>);

struct Reservation {
    shared: Arc<Shared>,
    stored: Arc<Stored>,
    /// The data, as the application reaches it.
    dir: PathBuf,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shared.catalog().release(&self.stored);
        remove::resume_retention(&self.shared);
    }
}

impl Snapshot {
    /// `id` must be in the catalog, with a sound manifest.
    pub(crate) fn reserve(shared: &Arc<Shared>, catalog: &mut Catalog, id: SnapshotId) -> Self {
        let stored = catalog.reserve(id);
        let dir = shared.location.of(&stored.data);
        Self(Arc::new(Reservation { shared: shared.clone(), stored, dir }))
    }

    /// Reserves `stored`, if it is still offered.
    pub(crate) fn again(shared: &Arc<Shared>, stored: &Arc<Stored>) -> Option<Self> {
        let mut catalog = shared.catalog();
        let offered = catalog.entry_of(stored)?.is_offered();
        offered.then(|| Self::reserve(shared, &mut catalog, stored.id()))
    }

    /// Newest first.
    pub(crate) fn all_sound(shared: &Arc<Shared>) -> Vec<Self> {
        let mut catalog = shared.catalog();
        let ids: Vec<_> = catalog.usable().collect();
        ids.into_iter().map(|id| Self::reserve(shared, &mut catalog, id)).collect()
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    pub(crate) fn stored(&self) -> &Arc<Stored> {
        &self.0.stored
    }

    /// Its id.
    pub fn id(&self) -> SnapshotId {
        self.stored().id()
    }

    /// The part of the log that it stands for, and the application's own bytes.
    pub fn covers(&self) -> &Covers {
        &self.stored().manifest.covers
    }

    /// The hash of its manifest, which is the same wherever the snapshot is sent.
    pub fn hash(&self) -> Digest {
        self.stored().manifest.hash
    }

    /// The label that it was taken under; empty if there was none.
    pub fn label(&self) -> &str {
        &self.stored().manifest.label
    }

    /// The bytes of its files.
    pub fn size(&self) -> u64 {
        self.stored().manifest.size
    }

    /// The directory that holds its files, to be read and never changed. Reads made there are not
    /// checked: [`verify`](Self::verify) first.
    ///
    /// The path is absolute, and led there within the second before this value was made.
    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    /// Its files, in the order of a sorted walk.
    pub fn files(&self) -> impl ExactSizeIterator<Item = FileInfo<'_>> {
        self.stored().manifest.files().map(FileInfo)
    }

    /// Reads every byte and checks it. Damage is an error with the file and offset; the snapshot
    /// then counts as damaged, as does every other that links the bad file.
    ///
    /// Changes no file. Dropping the future stops the check.
    pub async fn verify(&self, progress: Progress) -> Result<()> {
        let found =
            check::verify(self.shared(), self.stored().clone(), Open::READ, progress).await?;
        found.into_iter().next().map_or(Ok(()), |damage| Err(damage.into()))
    }

    /// [`verify`](Self::verify), blocking.
    pub fn verify_blocking(&self, progress: Progress) -> Result<()> {
        self.shared().disk.block_on(self.verify(progress))
    }

    /// Makes a verified working copy at `to`, which must be absent or an empty directory. Files
    /// whose names `immutable` accepts are hard-linked where that is possible, and must then
    /// never be changed; the rest are copied.
    ///
    /// The copy is durable on return, and an error takes it away again. If the future is dropped,
    /// the copy is either finished or taken away, in the background. If `to` was absent, it is
    /// whole or absent even after a crash. In any case no file that is cut short has its real name,
    /// and the same call finishes the job. Long runs of zeros become holes. A mount point's `lost+found` is not in the way.
    ///
    /// ```
    /// # use cairnlog_snapshot::{Covers, Options, Progress, Snapshots};
    /// # let dir = tempfile::tempdir()?;
    /// # let snapshots = Snapshots::open_blocking(dir.path().join("data"), Options::default())?;
    /// # let (pending, work) = (snapshots.begin_blocking()?, dir.path().join("work"));
    /// # std::fs::write(pending.dir().join("1.sst"), "table")?;
    /// # let snapshot = pending.persist_blocking(Covers::through(7))?.snapshot;
    /// let is_table = |name: &std::path::Path| name.extension() == Some("sst".as_ref());
    /// snapshot.restore_into_blocking(&work, is_table, Progress::default())?;
    /// assert_eq!(std::fs::read(work.join("1.sst"))?, b"table");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn restore_into(
        &self,
        to: impl AsRef<Path>,
        immutable: impl Fn(&Path) -> bool,
        progress: Progress,
    ) -> Result<()> {
        let linked = self.files().map(|file| immutable(file.name())).collect();
        restore::restore(self, to.as_ref().to_owned(), linked, progress).await
    }

    /// [`restore_into`](Self::restore_into), blocking.
    pub fn restore_into_blocking(
        &self,
        to: impl AsRef<Path>,
        immutable: impl Fn(&Path) -> bool,
        progress: Progress,
    ) -> Result<()> {
        self.shared().disk.block_on(self.restore_into(to, immutable, progress))
    }
}

/// What a store's scrub and backups need of a [`Snapshot`].
pub trait SnapshotExt {
    /// The manifest, as it is stored.
    fn manifest_bytes(&self) -> Bytes;

    /// Starts a check that goes a step at a time.
    fn scrub(&self) -> Scrub;

    /// Who can read all of it. Blocks.
    fn readers(&self) -> Result<Readers>;
}

impl SnapshotExt for Snapshot {
    fn manifest_bytes(&self) -> Bytes {
        self.stored().manifest.bytes.clone()
    }

    fn readers(&self) -> Result<Readers> {
        let (disk, stored) = (&self.shared().disk, self.stored());
        let data = &stored.data;
        let mut readers = readers_reaching(disk, data).at("inspect", data)?;
        let dirs = stored.directories();
        for path in dirs.chain((0..self.files().len()).map(|file| stored.path_of(file))) {
            if readers == Readers::Owner {
                break;
            }
            // Whoever reads the snapshot reports a file that is missing.
            readers = readers.min(disk.readers(&path).unwrap_or(readers));
        }
        Ok(readers)
    }

    fn scrub(&self) -> Scrub {
        Scrub::new(self)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshot").field(&self.id()).finish()
    }
}
