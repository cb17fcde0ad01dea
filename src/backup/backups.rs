//! The handle on a location that holds backups.

use std::ffi::OsStr;
use std::fmt;
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_base::internal::RateLimit;

#[cfg(feature = "encryption")]
use super::Key;
use super::job::Settings;
use super::location::Storage;
#[cfg(feature = "object-store-014")]
use super::location::bucket::Bucket;
use super::location::directory::Directory;
use super::prune::{self, Rule};
use super::source::{End, Subject};
use super::{
    Archiver, ArchiverOptions, BackupId, BackupInfo, Created, Deleted, Point, Restored, Span,
    Verified, create, delete, restore, spans, verify,
};
use crate::{Disk, Error, ErrorKind, Io, Options, Progress, Result, Store, StoreSet};

/// The backups of one store or set, in a directory or under a prefix in an object store. It displays
/// as that location.
///
/// Any number of handles and processes may use a location at once. Making a handle does no I/O.
#[derive(Clone, Debug)]
#[must_use]
pub struct Backups(pub(super) Settings);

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
        Ok(Self::on(Bucket::s3(url, settings.collect())?, Disk::new(Io::Blocking)?))
    }

    /// The backups under `prefix` in any store of the crate `object_store` 0.14, such as Google's or
    /// Azure's. Its listings must show every finished write.
    ///
    /// Its calls run on a tokio runtime of this handle's own, with the store's own retries.
    #[cfg(feature = "object-store-014")]
    pub fn on_object_store_014(
        store: Arc<dyn object_store::ObjectStore>,
        prefix: &str,
    ) -> Result<Self> {
        Ok(Self::on(Bucket::of_the_user(store, prefix)?, Disk::new(Io::Blocking)?))
    }

    fn on(storage: impl Storage + 'static, disk: Disk) -> Self {
        let (storage, (progress, rate, compress, key, member)) =
            (Arc::new(storage), Default::default());
        Self(Settings { storage, disk, progress, rate, compress, key, member })
    }

    /// The most bytes a second that this handle and its clones read: from the store for a backup,
    /// and otherwise from the location. 0, the default, means no limit.
    pub fn rate_limit(self, bytes_per_second: u64) -> Self {
        let rate = NonZeroU64::new(bytes_per_second).map(RateLimit::new);
        Self(Settings { rate: rate.map(|rate| Arc::new(Mutex::new(rate))), ..self.0 })
    }

    /// Tells `progress` how far backups, checks and restores have come. Its counts add up over all
    /// calls, so give a new one to each call that is to start from 0.
    pub fn with_progress(self, progress: Progress) -> Self {
        Self(Settings { progress, ..self.0 })
    }

    /// Whether what this handle sends is compressed, which it is not by default. Reading needs no
    /// setting, and a location may hold both kinds.
    #[cfg(feature = "compression")]
    pub fn compress(self, compress: bool) -> Self {
        Self(Settings { compress, ..self.0 })
    }

    /// The key of an encrypted location. One that is empty is encrypted from its first backup on.
    ///
    /// Every call fails with [`ErrorKind::InvalidInput`] if the location needs another key, needs
    /// one that is not given, or has backups that are not encrypted.
    #[cfg(feature = "encryption")]
    pub fn key(self, key: Key) -> Self {
        Self(Settings { key: Some(key.0), ..self.0 })
    }

    /// Narrows a whole set's backups to its member `name`: [`describe`](Self::describe) and
    /// [`spans`](Self::spans) tell of that, and a restore makes a lone store of it. It has no effect
    /// on the backups of a lone store, nor on making and verifying backups. Members share their set's
    /// backups, so such a handle refuses to delete any, with [`ErrorKind::InvalidInput`].
    pub fn member(self, name: impl Into<String>) -> Self {
        Self(Settings { member: Some(name.into()), ..self.0 })
    }

    /// Has the location open with `new` in place of this handle's [key](Self::key), durably. No
    /// backup is sent again, so whoever has copied the location with the old key can still read it.
    ///
    /// After an error, a crash or a dropped future one of the two keys works, or both. An archiver
    /// that has the old key must be started again with the new one.
    #[cfg(feature = "encryption")]
    pub async fn rekey(&self, new: Key) -> Result<()> {
        self.0.run(|job| super::encryption::envelope::rekey(job, new.0)).await
    }

    /// The blocking twin of [`rekey`](Self::rekey).
    #[cfg(feature = "encryption")]
    pub fn rekey_blocking(&self, new: Key) -> Result<()> {
        self.0.disk.block_on(self.rekey(new))
    }

    /// Backs up the latest snapshot and all that is committed, as of the call. A read-only store
    /// gives what it shows. The store works on meanwhile, and nothing but its closing can spoil
    /// the backup.
    ///
    /// The backup is durable on return. After an error, a crash or a dropped future it is whole or
    /// not listed, and the next one reuses what arrived.
    pub async fn create(&self, store: &Store) -> Result<Created> {
        self.0
            .run_locked(|job| create::of_store(job, Arc::clone(&store.parts), End::Committed))
            .await
    }

    /// The blocking twin of [`create`](Self::create).
    pub fn create_blocking(&self, store: &Store) -> Result<Created> {
        self.0.disk.block_on(self.create(store))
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
        self.0
            .run_locked(|job| {
                create::of_store(job, Arc::clone(&store.parts), End::Position(position))
            })
            .await
    }

    /// The blocking twin of [`create_at`](Self::create_at).
    pub fn create_at_blocking(&self, store: &Store, position: u64) -> Result<Created> {
        self.0.disk.block_on(self.create_at(store, position))
    }

    /// Like [`create_at`](Self::create_at), at the record of the
    /// [checkpoint](crate::Batch::checkpoint) `name`, whether or not that has a position. Fails
    /// with [`ErrorKind::NotFound`] if there is no such checkpoint.
    ///
    /// That checkpoint ends with the backup, unless the store is read-only. After an error it
    /// stays open, and keeps compaction back until a backup succeeds or it is released.
    pub async fn create_at_checkpoint(&self, store: &Store, name: &str) -> Result<Created> {
        let end = End::Checkpoint(name.to_owned());
        self.0.run_locked(|job| create::of_store(job, Arc::clone(&store.parts), end)).await
    }

    /// The blocking twin of [`create_at_checkpoint`](Self::create_at_checkpoint).
    pub fn create_at_checkpoint_blocking(&self, store: &Store, name: &str) -> Result<Created> {
        self.0.disk.block_on(self.create_at_checkpoint(store, name))
    }

    /// Like [`create`](Self::create), for all members of a set at one moment, while they are being
    /// written: a batch over several members is in the backup wholly or not at all. Of members that
    /// [commit by themselves](crate::CommitBy::Caller), it has what each has committed.
    pub async fn create_set(&self, set: &StoreSet) -> Result<Created> {
        self.0.run_locked(|job| create::of_set(job, Arc::clone(set.parts()))).await
    }

    /// The blocking twin of [`create_set`](Self::create_set).
    pub fn create_set_blocking(&self, set: &StoreSet) -> Result<Created> {
        self.0.disk.block_on(self.create_set(set))
    }

    /// Starts to back up a store continuously, so that it can be [restored to any
    /// point](Self::restore_to). The archiver goes on from what the location has, or else begins with
    /// a backup; then it sends the committed records and the new snapshots as they come.
    ///
    /// It follows the store's path and not this handle, so it outlives restarts of the writer;
    /// close a read-only `store`, which would keep files from being freed. No failure of the location
    /// stops appends: the archiver keeps trying, and meanwhile keeps [a
    /// backlog](ArchiverOptions::max_backlog) on the store's disk.
    ///
    /// This does no I/O. [Flush](Archiver::flush) it to hear whether the location can be used.
    pub fn archive(&self, store: &Store, options: ArchiverOptions) -> Archiver {
        let (subject, weak) = (Subject::of_store(&store.parts), store.downgrade());
        let open = Box::new(move || Vec::from_iter(weak.parts()));
        Archiver::start(self.0.clone(), subject, options, &store.parts.archivers, open)
    }

    /// Like [`archive`](Self::archive), for all members that a set has and will have.
    pub fn archive_set(&self, set: &StoreSet, options: ArchiverOptions) -> Archiver {
        let (subject, weak) = (Subject::of_set(set.parts()), Arc::downgrade(set.parts()));
        let open =
            Box::new(move || weak.upgrade().map(|set| set.members.open()).unwrap_or_default());
        Archiver::start(self.0.clone(), subject, options, &set.parts().archivers, open)
    }

    /// The points that can be restored, by the backup that each starts from, oldest first. Backups
    /// that cannot be read are left out. Dropping the future changes nothing.
    pub async fn spans(&self) -> Result<Vec<Span>> {
        self.0.run(spans::spans).await
    }

    /// The blocking twin of [`spans`](Self::spans).
    pub fn spans_blocking(&self) -> Result<Vec<Span>> {
        self.0.disk.block_on(self.spans())
    }

    /// The finished backups, oldest first. A directory or a bucket that does not exist is
    /// [`ErrorKind::NotFound`]. Dropping the future changes nothing.
    pub async fn list(&self) -> Result<Vec<BackupId>> {
        self.0.run(|job| async move { job.ids().await }).await
    }

    /// The blocking twin of [`list`](Self::list).
    pub fn list_blocking(&self) -> Result<Vec<BackupId>> {
        self.0.disk.block_on(self.list())
    }

    /// The last of [`list`](Self::list), if the location has any.
    pub async fn latest(&self) -> Result<Option<BackupId>> {
        Ok(self.list().await?.pop())
    }

    /// The blocking twin of [`latest`](Self::latest).
    pub fn latest_blocking(&self) -> Result<Option<BackupId>> {
        self.0.disk.block_on(self.latest())
    }

    /// Reads a backup's manifest. Dropping the future changes nothing.
    pub async fn describe(&self, id: BackupId) -> Result<BackupInfo> {
        self.0.run(|job| restore::describe(job, id)).await
    }

    /// The blocking twin of [`describe`](Self::describe).
    pub fn describe_blocking(&self, id: BackupId) -> Result<BackupInfo> {
        self.0.disk.block_on(self.describe(id))
    }

    /// Reads all of these backups and what was archived after them, and names each one's objects that
    /// are missing or altered, which the next backup then sends again. What they share is read once. Damage is no error, nor is a backup that has been deleted: see
    /// [`Verified::is_sound`]. Dropping the future stops the check.
    pub async fn verify(&self, ids: &[BackupId]) -> Result<Verified> {
        if ids.is_empty() {
            // The location need not be there.
            return Ok(Verified { damage: Vec::new(), gone: Vec::new() });
        }
        self.0.run(|job| verify::verify(job, ids.to_vec())).await
    }

    /// The blocking twin of [`verify`](Self::verify).
    pub fn verify_blocking(&self, ids: &[BackupId]) -> Result<Verified> {
        self.0.disk.block_on(self.verify(ids))
    }

    /// Makes a new store or set in `dir`, which must be absent or empty, checking every byte. The label
    /// and who commits are the backup's; if `options` name another label, this fails.
    ///
    /// The store is durable and closed on return. After an error, a crash or a dropped future it
    /// is there whole or not at all. After a crash, a cancellation or an outage of the location, the
    /// same call goes on from what was fetched.
    pub async fn restore(
        &self,
        id: BackupId,
        dir: impl AsRef<Path>,
        options: Options,
    ) -> Result<BackupInfo> {
        let dir = dir.as_ref().to_owned();
        self.0.run(|job| restore::whole(job, id, dir, options)).await
    }

    /// The blocking twin of [`restore`](Self::restore).
    pub fn restore_blocking(
        &self,
        id: BackupId,
        dir: impl AsRef<Path>,
        options: Options,
    ) -> Result<BackupInfo> {
        self.0.disk.block_on(self.restore(id, dir, options))
    }

    /// Like [`restore`](Self::restore), of the store as it was at `point`, with the named values of
    /// that record. It starts from the newest backup whose snapshot lies before it, and goes on
    /// through what was archived.
    ///
    /// A point outside the [spans](Self::spans) is [`ErrorKind::NotFound`], and the message names
    /// the nearest. A whole set can be restored to a time or to the latest.
    pub async fn restore_to(
        &self,
        point: Point,
        dir: impl AsRef<Path>,
        options: Options,
    ) -> Result<Restored> {
        let dir = dir.as_ref().to_owned();
        self.0.run(|job| restore::to_point(job, None, point, dir, options)).await
    }

    /// The blocking twin of [`restore_to`](Self::restore_to).
    pub fn restore_to_blocking(
        &self,
        point: Point,
        dir: impl AsRef<Path>,
        options: Options,
    ) -> Result<Restored> {
        self.0.disk.block_on(self.restore_to(point, dir, options))
    }

    /// Like [`restore_to`](Self::restore_to), but it starts from the backup `id`. That chooses among
    /// histories, as where a store that was restored to an earlier point has gone on in its location.
    pub async fn restore_from(
        &self,
        id: BackupId,
        point: Point,
        dir: impl AsRef<Path>,
        options: Options,
    ) -> Result<Restored> {
        let dir = dir.as_ref().to_owned();
        self.0.run(|job| restore::to_point(job, Some(id), point, dir, options)).await
    }

    /// The blocking twin of [`restore_from`](Self::restore_from).
    pub fn restore_from_blocking(
        &self,
        id: BackupId,
        point: Point,
        dir: impl AsRef<Path>,
        options: Options,
    ) -> Result<Restored> {
        self.0.disk.block_on(self.restore_from(id, point, dir, options))
    }

    /// Deletes a backup, durably, and then the objects that no other uses or may be about to.
    /// After an error, a crash or a dropped future the backup is whole or not listed.
    pub async fn delete(&self, id: BackupId) -> Result<Deleted> {
        self.check_may_delete()?;
        self.0.run(|job| delete::delete_one(job, id)).await
    }

    /// The blocking twin of [`delete`](Self::delete).
    pub fn delete_blocking(&self, id: BackupId) -> Result<Deleted> {
        self.0.disk.block_on(self.delete(id))
    }

    /// Like [`delete`](Self::delete), for all but the newest `count`. It deletes none if the
    /// manifest of one that would stay is damaged, or if that would leave none that restores. Unless
    /// `count` is 0, the last backup of an unrelated store is [spared](Deleted::spared), and so is
    /// the one that an archiver goes on from.
    ///
    /// The newest are those that finished last, even if they were made at earlier records.
    pub async fn keep_newest(&self, count: usize) -> Result<Deleted> {
        self.check_may_delete()?;
        self.0.run(|job| prune::prune(job, Rule::Newest(count))).await
    }

    /// The blocking twin of [`keep_newest`](Self::keep_newest).
    pub fn keep_newest_blocking(&self, count: usize) -> Result<Deleted> {
        self.0.disk.block_on(self.keep_newest(count))
    }

    /// Like [`keep_newest`](Self::keep_newest), for all that is not needed to restore to a moment of
    /// the last `span`. So the last backup before that always stays.
    pub async fn keep_within(&self, span: Duration) -> Result<Deleted> {
        self.check_may_delete()?;
        self.0.run(|job| prune::prune(job, Rule::Within(span))).await
    }

    /// The blocking twin of [`keep_within`](Self::keep_within).
    pub fn keep_within_blocking(&self, span: Duration) -> Result<Deleted> {
        self.0.disk.block_on(self.keep_within(span))
    }

    fn check_may_delete(&self) -> Result<()> {
        let Some(name) = &self.0.member else { return Ok(()) };
        let message = format!(
            "the backups of the member {name:?} are those of its whole set: delete them without naming it"
        );
        Err(Error::new(ErrorKind::InvalidInput, message))
    }
}

impl fmt::Display for Backups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0.storage, f)
    }
}
