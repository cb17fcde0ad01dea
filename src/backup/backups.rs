//! The handle on a location that holds backups.

use std::ffi::OsStr;
use std::fmt;
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use cairnlog_base::internal::RateLimit;

use super::directory::Directory;
use super::job::Job;
use super::source::End;
use super::storage::Storage;
use super::{BackupId, BackupInfo, Created, Deleted, Verified, create, delete, restore, verify};
use crate::{Disk, Error, ErrorKind, Io, Options, Progress, Result, Store};

/// The backups of one store, in a directory or under a prefix in S3. It displays as that location.
///
/// Any number of handles and processes may use a location at once. Making a handle does no I/O.
#[derive(Clone, Debug)]
#[must_use]
pub struct Backups {
    storage: Arc<dyn Storage>,
    disk: Disk,
    progress: Progress,
    rate: Option<Arc<Mutex<RateLimit>>>,
}

impl Backups {
    /// The backups at a path, or at `s3://bucket/prefix` as the `AWS_*` variables of the
    /// environment describe it. Any other URL is refused, and so is a path that starts with `s3:`.
    ///
    /// S3 needs the feature `s3`. Unless the process has a default provider for rustls, opening
    /// such a location makes `ring` that, for the whole process: install your own first.
    pub fn open(location: impl AsRef<OsStr>) -> Result<Self> {
        let location = location.as_ref();
        let bytes = location.as_bytes();
        let scheme = bytes.split(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or_default();
        let refuse = |what: &str| {
            let s3 = if cfg!(feature = "s3") { "" } else { ", which needs the feature `s3`" };
            let message =
                format!("backups go to a path or to s3://bucket/prefix{s3}, not to {what}");
            Err(Error::new(ErrorKind::InvalidInput, message))
        };
        match (scheme, &bytes[scheme.len()..]) {
            #[cfg(feature = "s3")]
            (b"s3", [b':', b'/', b'/', ..]) => {
                let text = |text: std::ffi::OsString| text.into_string().ok();
                let settings = std::env::vars_os().filter_map(|(k, v)| Some((text(k)?, text(v)?)));
                Self::s3(&location.to_string_lossy(), settings)
            }
            (_, [b':', b'/', b'/', ..]) => refuse(&format!("{}://", scheme.escape_ascii())),
            // As a path, this slip would leave the backups on the machine that they are to outlive.
            (b"s3" | b"S3", [b':', ..]) => refuse("s3: without its two slashes"),
            ([], []) => {
                Err(Error::new(ErrorKind::InvalidInput, "the path for the backups is empty"))
            }
            _ => Ok(Self::on_disk(Disk::new(Io::Blocking)?, location)),
        }
    }

    /// The backups in a directory of `disk`, which may be a simulated one.
    pub fn on_disk(disk: Disk, path: impl AsRef<Path>) -> Self {
        Self::on(Directory::new(disk.clone(), path.as_ref().to_owned()), disk)
    }

    /// The backups at `s3://bucket/prefix`, with `settings` in place of the environment: pairs
    /// such as `("AWS_ENDPOINT_URL", "http://127.0.0.1:8333")`. Other names are ignored.
    ///
    /// Unless the process has a default provider for rustls, this makes `ring` that.
    #[cfg(feature = "s3")]
    pub fn s3<K: AsRef<str>, V: Into<String>>(
        url: &str,
        settings: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self> {
        let settings = settings.into_iter().map(|(k, v)| (k.as_ref().to_owned(), v.into()));
        Ok(Self::on(super::s3::S3::new(url, settings.collect())?, Disk::new(Io::Blocking)?))
    }

    fn on(storage: impl Storage + 'static, disk: Disk) -> Self {
        Self { storage: Arc::new(storage), disk, progress: Progress::default(), rate: None }
    }

    /// The most bytes a second that this handle and its clones read: from the store for a backup,
    /// and otherwise from the location. 0, the default, means no limit.
    pub fn rate_limit(self, bytes_per_second: u64) -> Self {
        let rate = NonZeroU64::new(bytes_per_second).map(RateLimit::new);
        Self { rate: rate.map(|rate| Arc::new(Mutex::new(rate))), ..self }
    }

    /// Tells `progress` how far backups, checks and restores have come. Its counts add up over all
    /// calls, so give a new one to each call that is to start from 0.
    pub fn with_progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    fn job(&self) -> Job {
        let Self { storage, disk, progress, rate } = self.clone();
        let storage = storage.for_one_job().unwrap_or(storage);
        Job { storage, disk, progress, rate, pool: Default::default(), stop: Default::default() }
    }

    /// Backs up the latest snapshot and all that is committed, as of the call. A read-only store
    /// gives what it shows. The store works on meanwhile, and nothing but its closing can spoil
    /// the backup.
    ///
    /// The backup is durable on return. After an error, a crash or a dropped future it is whole or
    /// not listed, and the next one reuses what arrived.
    pub async fn create(&self, store: &Store) -> Result<Created> {
        self.job().run(|job| create::create(job, Arc::clone(&store.parts), End::Committed)).await
    }

    /// The blocking twin of [`create`](Self::create).
    pub fn create_blocking(&self, store: &Store) -> Result<Created> {
        self.disk.block_on(self.create(store))
    }

    /// Like [`create`](Self::create), but exactly of the state at the committed record that has
    /// `position`; where no record has one, that is its index. In a log with positions an index
    /// names another record, or none.
    ///
    /// It needs a snapshot that depends only on earlier records, or the whole log, and fails with
    /// [`ErrorKind::Compacted`] if both are gone. A [checkpoint](crate::Batch::checkpoint) keeps
    /// them. Those at this record end with the backup, unless the store is read-only. After an
    /// error they stay open.
    pub async fn create_at(&self, store: &Store, position: u64) -> Result<Created> {
        self.job()
            .run(|job| create::create(job, Arc::clone(&store.parts), End::Position(position)))
            .await
    }

    /// The blocking twin of [`create_at`](Self::create_at).
    pub fn create_at_blocking(&self, store: &Store, position: u64) -> Result<Created> {
        self.disk.block_on(self.create_at(store, position))
    }

    /// Like [`create_at`](Self::create_at), at the record of the
    /// [checkpoint](crate::Batch::checkpoint) `name`, whether or not that has a position. Fails
    /// with [`ErrorKind::NotFound`] if there is no such checkpoint.
    ///
    /// That checkpoint ends with the backup, unless the store is read-only. After an error it
    /// stays open, and keeps compaction back until a backup succeeds or it is released.
    pub async fn create_at_checkpoint(&self, store: &Store, name: &str) -> Result<Created> {
        let end = End::Checkpoint(name.to_owned());
        self.job().run(|job| create::create(job, Arc::clone(&store.parts), end)).await
    }

    /// The blocking twin of [`create_at_checkpoint`](Self::create_at_checkpoint).
    pub fn create_at_checkpoint_blocking(&self, store: &Store, name: &str) -> Result<Created> {
        self.disk.block_on(self.create_at_checkpoint(store, name))
    }

    /// The finished backups, oldest first. A directory or a bucket that does not exist is
    /// [`ErrorKind::NotFound`]. Dropping the future changes nothing.
    pub async fn list(&self) -> Result<Vec<BackupId>> {
        self.job().ids().await
    }

    /// The blocking twin of [`list`](Self::list).
    pub fn list_blocking(&self) -> Result<Vec<BackupId>> {
        self.disk.block_on(self.list())
    }

    /// The last of [`list`](Self::list), if the location has any.
    pub async fn latest(&self) -> Result<Option<BackupId>> {
        Ok(self.list().await?.pop())
    }

    /// The blocking twin of [`latest`](Self::latest).
    pub fn latest_blocking(&self) -> Result<Option<BackupId>> {
        self.disk.block_on(self.latest())
    }

    /// Reads a backup's manifest. Dropping the future changes nothing.
    pub async fn describe(&self, id: BackupId) -> Result<BackupInfo> {
        Ok(self.job().manifest(id).await?.info(id))
    }

    /// The blocking twin of [`describe`](Self::describe).
    pub fn describe_blocking(&self, id: BackupId) -> Result<BackupInfo> {
        self.disk.block_on(self.describe(id))
    }

    /// Reads all of these backups, and names each one's objects that are missing or altered. What
    /// they share is read once. Damage is no error, nor is a backup that has been deleted: see
    /// [`Verified::is_sound`]. Dropping the future stops the check.
    pub async fn verify(&self, ids: &[BackupId]) -> Result<Verified> {
        self.job().run(|job| verify::verify(job, ids.to_vec())).await
    }

    /// The blocking twin of [`verify`](Self::verify).
    pub fn verify_blocking(&self, ids: &[BackupId]) -> Result<Verified> {
        self.disk.block_on(self.verify(ids))
    }

    /// Makes a new store in `dir`, which must be absent or empty, checking every byte. The label
    /// and who commits are the backup's; if `options` name another label, this fails.
    ///
    /// The store is durable and closed on return. After an error, a crash or a dropped future it
    /// is there whole or not at all.
    pub async fn restore(
        &self,
        id: BackupId,
        dir: impl AsRef<Path>,
        options: Options,
    ) -> Result<BackupInfo> {
        let dir = dir.as_ref().to_owned();
        self.job().run(|job| restore::restore(job, id, dir, options)).await
    }

    /// The blocking twin of [`restore`](Self::restore).
    pub fn restore_blocking(
        &self,
        id: BackupId,
        dir: impl AsRef<Path>,
        options: Options,
    ) -> Result<BackupInfo> {
        self.disk.block_on(self.restore(id, dir, options))
    }

    /// Deletes a backup, durably, and then the objects that no other uses or may be about to.
    /// After an error, a crash or a dropped future the backup is whole or not listed.
    pub async fn delete(&self, id: BackupId) -> Result<Deleted> {
        self.job().run(|job| delete::delete_one(job, id)).await
    }

    /// The blocking twin of [`delete`](Self::delete).
    pub fn delete_blocking(&self, id: BackupId) -> Result<Deleted> {
        self.disk.block_on(self.delete(id))
    }

    /// Like [`delete`](Self::delete), for all but the newest `count`. It deletes none if the
    /// manifest of one that would stay is damaged.
    ///
    /// The newest are those that finished last, even if they were made at earlier records.
    pub async fn keep_newest(&self, count: usize) -> Result<Deleted> {
        self.job().run(|job| delete::keep_newest(job, count)).await
    }

    /// The blocking twin of [`keep_newest`](Self::keep_newest).
    pub fn keep_newest_blocking(&self, count: usize) -> Result<Deleted> {
        self.disk.block_on(self.keep_newest(count))
    }
}

impl fmt::Display for Backups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.storage, f)
    }
}
