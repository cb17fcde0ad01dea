//! The handle on a set of stores: a `JournalSet`, with snapshots beside each open member's journal.

mod members;
mod upkeep;

use std::fmt;
use std::future::Future;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use cairnlog_base::internal::{ErrorExt, IoContext};
use cairnlog_disk::internal::{DiskExt, lock};
use cairnlog_disk::{Lane, Task};
use cairnlog_journal::JournalSet;
use cairnlog_journal::internal::{JournalExt, JournalSetExt};
use cairnlog_journal::internal::{OptionsExt, Unit};
use cairnlog_snapshot::internal::Location;

#[cfg(feature = "backup")]
pub(crate) use self::members::look_at_snapshots;
use self::members::{Members, Place};
use crate::archiving::Archivers;
use crate::findings::Findings;
use crate::life::Life;
use crate::open;
use crate::{
    Accepted, Budget, Damage, Disk, Error, ErrorKind, Health, Journal, OpenReport, Result,
    SetStats, Store,
};
use crate::{Activity, Batch, Options};

/// Many stores in one directory, whose commits share their writes and syncs. Clones share it.
///
/// A *member* is an ordinary [`Store`], with the same promises. Its batches go into one shared
/// journal, and what it has not compacted by the time that fills is moved into files of its own.
/// So an idle member costs no descriptor, thread or timer, and a small one no file.
///
/// ```
/// use cairnlog::{Batch, Options, StoreSet};
///
/// # let dir = tempfile::tempdir()?;
/// let set = StoreSet::open_blocking(dir.path(), Options::default())?;
/// let orders = set.store_blocking("orders", Options::default())?;
/// let ledger = set.store_blocking("ledger", Options::default())?;
/// orders.journal().append_blocking(b"order 17")?;
///
/// // Both happen, or neither.
/// let (paid, booked) = (Batch::new().append(b"17 is paid"), Batch::new().append(b"+40"));
/// set.write_blocking([(orders.journal(), paid), (ledger.journal(), booked)])?;
///
/// set.remove_blocking("orders")?;
/// assert_eq!(set.members(), ["ledger"]);
/// set.close_blocking()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Dropping the last handle on the set and on its members closes it, and waits for that.
#[derive(Clone)]
pub struct StoreSet(Arc<Owner>);

/// Stops the set's own work when the last handle is gone. That work holds only the parts.
struct Owner {
    parts: Arc<SetParts>,
    upkeep: Option<Task<()>>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        let disk = self.parts.disk();
        if disk.is_inherited() {
            // Its files and locks are the parent's too.
            return std::mem::forget((Arc::clone(&self.parts), self.upkeep.take()));
        }
        self.parts.life.stop();
        if let Some(upkeep) =
            self.upkeep.take().filter(|_| !disk.in_job() && !std::thread::panicking())
        {
            disk.block_on(upkeep);
        }
    }
}

/// What all handles on one set share.
pub(crate) struct SetParts {
    pub(crate) journals: JournalSet,
    /// It has entered no directory.
    pub(crate) outside: Disk,
    pub(crate) budget: Budget,
    life: Life,
    pub(crate) members: Members,
    was_given_a_retention: bool,
    pub(crate) archivers: Arc<Archivers>,
    /// One for all members, from when the first is opened.
    location: OnceLock<Arc<Location>>,
    #[cfg(feature = "metrics")]
    series: Arc<crate::metrics::SetSeries>,
    /// What the scrub has found in the shared journal.
    pub(crate) findings: Mutex<Findings>,
}

impl SetParts {
    pub(crate) fn disk(&self) -> &Disk {
        self.journals.shared().disk()
    }

    fn health(&self) -> Health {
        let first = self.journals.shared().indexes().start;
        match (self.journals.failure(), lock(&self.findings).in_log(first)) {
            (Some(failure), _) => Health::Failed(failure),
            (None, Some(damage)) => Health::Damaged(damage.clone()),
            (None, None) => Health::Sound,
        }
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        let closed = |message| Err(Error::new(ErrorKind::Closed, message));
        match (self.disk().is_inherited(), self.life.check_open()) {
            (true, _) => closed("the set was opened before this process was forked"),
            (_, Err(_)) => closed("the set is closed"),
            _ => Ok(()),
        }
    }
}

impl StoreSet {
    /// Opens the set in `dir`, creating it unless the options say otherwise, and recovers it after
    /// an unclean stop. All that it then shows is durable.
    ///
    /// It reads the shared journal and no member's files. Damage there fails the open, and
    /// [`verify`](Self::verify) then says which members have lost anything.
    pub async fn open(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let (dir, disk) = (dir.as_ref().to_owned(), options.journal.open_disk()?);
        let near = dir.clone();
        let open = move |outside: Disk| async move {
            let (on, at, of_journals) = (outside.clone(), dir.clone(), options.journal.clone());
            outside.run(Lane::Bulk, move || refuse_half_restored(&on, &at, &of_journals)).await?;
            let (budget, was_given_a_retention) =
                (options.budget_on(&outside), options.retention.is_some());
            let of_journals = options.journal.disk(outside.clone()).budget(budget.journal.clone());
            let journals = JournalSet::open(dir, of_journals).await?;
            let (life, members, archivers, location, findings) = Default::default();
            let parts = Arc::new(SetParts {
                #[cfg(feature = "metrics")]
                series: crate::metrics::SetSeries::new(journals.dir()),
                journals,
                outside,
                budget,
                life,
                members,
                was_given_a_retention,
                archivers,
                location,
                findings,
            });
            let interval = options.scrub_interval.filter(|_| !options.read_only);
            let upkeep = Some(parts.disk().spawn_task(upkeep::run(Arc::clone(&parts), interval)));
            Ok(Self(Arc::new(Owner { parts, upkeep })))
        };
        disk.spawn_near(&near, open).await
    }

    /// The blocking twin of [`open`](Self::open).
    pub fn open_blocking(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let disk = options.journal.open_disk()?;
        disk.block_on(Self::open(dir, options.disk(disk.clone())))
    }

    /// Whether `dir` holds a set, sound or not, on the disk that `options` select. May block.
    pub fn exists(dir: impl AsRef<Path>, options: &Options) -> Result<bool> {
        JournalSet::exists(dir, &options.journal)
    }

    pub(crate) fn parts(&self) -> &Arc<SetParts> {
        &self.0.parts
    }

    fn journals(&self) -> &JournalSet {
        &self.0.parts.journals
    }

    /// For the blocking calls of `cairnlog-raft`.
    #[doc(hidden)]
    pub fn disk(&self) -> &Disk {
        self.0.parts.disk()
    }

    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.disk().block_on(future)
    }

    /// Runs `work` on the member `name` to its end, whether or not the caller waits.
    async fn spawn<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(Self, Place) -> F + Send + 'static,
    ) -> Result<T> {
        self.0.parts.check_open()?;
        let (this, name) = (self.clone(), name.to_owned());
        let task = async move {
            let place = Place::take(&this.0.parts, name).await?;
            work(this, place).await
        };
        self.0.parts.disk().spawn_task(task).await
    }

    /// Opens the member `name`, creating it durably unless the options say otherwise. If it is
    /// open already, this gives another handle on it, and it keeps the options that it has.
    ///
    /// A name is any text of 1 to 128 bytes without a slash or a control character, except `.` and
    /// `..`. Of the options, the label, who commits, [`stateless`](Options::stateless),
    /// [`existence`](Options::existence), the segment size, the batch limit, [`mmap`](Options::mmap),
    /// [`own_metrics`](Options::own_metrics) and those of snapshots, compaction and retention count;
    /// the others are the set's.
    ///
    /// A member inherits none of those. So that a label, a retention or `stateless` is not lost
    /// unnoticed, this fails with [`ErrorKind::InvalidInput`] if only the set's options have one, and
    /// if the member is open without the retention that is asked for.
    ///
    /// Damage to the member's own files fails only this call. If the future is dropped, the member
    /// may still be created.
    pub async fn store(&self, name: &str, options: Options) -> Result<Store> {
        self.spawn(name, |this, place| async move { place.open(options, this).await }).await
    }

    /// The blocking twin of [`store`](Self::store).
    pub fn store_blocking(&self, name: &str, options: Options) -> Result<Store> {
        self.block_on(self.store(name, options))
    }

    /// The names of its members, in order. No I/O.
    pub fn members(&self) -> Vec<String> {
        self.journals().members()
    }

    /// Carries out a batch for each of several members' [journals](Store::journal), all or none,
    /// and returns the indexes of each once they are durable. Then so are those members' earlier
    /// batches.
    ///
    /// A member can be named once. If the future is dropped, all of it happens or nothing.
    pub async fn write<'a>(
        &self,
        batches: impl IntoIterator<Item = (&'a Journal, Batch)>,
    ) -> Result<Vec<Range<u64>>> {
        self.journals().write(batches).await
    }

    /// The blocking twin of [`write`](Self::write).
    pub fn write_blocking<'a>(
        &self,
        batches: impl IntoIterator<Item = (&'a Journal, Batch)>,
    ) -> Result<Vec<Range<u64>>> {
        self.journals().write_blocking(batches)
    }

    /// Like [`write`](Self::write), but returns as [`Journal::submit`] does, with one result for
    /// each batch. All become durable at once.
    pub async fn submit<'a>(
        &self,
        batches: impl IntoIterator<Item = (&'a Journal, Batch)>,
    ) -> Result<Vec<Accepted>> {
        self.journals().submit(batches).await
    }

    /// The blocking twin of [`submit`](Self::submit).
    pub fn submit_blocking<'a>(
        &self,
        batches: impl IntoIterator<Item = (&'a Journal, Batch)>,
    ) -> Result<Vec<Accepted>> {
        self.journals().submit_blocking(batches)
    }

    /// Closes the member `name` and removes it with its log and its snapshots, durably. It never
    /// comes back, and a new member can have its name. This works on a full disk.
    ///
    /// Once the future has been polled, it goes on even if it is dropped.
    pub async fn remove(&self, name: &str) -> Result<()> {
        self.journals().shared().check_writable()?;
        let remove = |this: Self, place: Place| async move {
            place.close().await;
            this.journals().remove(place.name()).await
        };
        self.spawn(name, remove).await
    }

    /// The blocking twin of [`remove`](Self::remove).
    pub fn remove_blocking(&self, name: &str) -> Result<()> {
        self.block_on(self.remove(name))
    }

    /// Moves the lone store in `from` into the set, as the new member `name`. It must be closed and
    /// on the set's file system. No segment or snapshot is copied.
    ///
    /// After a crash it is either where it was or a member. Once the future has been polled, it
    /// goes on even if it is dropped.
    pub async fn adopt(&self, name: &str, from: impl AsRef<Path>) -> Result<()> {
        let from = from.as_ref().to_owned();
        let adopt = |this: Self, place: Place| async move {
            // What no open accepts is refused where it lies.
            let options = Options::default().disk(this.0.parts.outside.clone()).read_only(true);
            Store::open(&from, options).await?.close().await?;
            this.journals().adopt_unit(place.name(), &from, Unit::Store).await
        };
        self.spawn(name, adopt).await
    }

    /// The blocking twin of [`adopt`](Self::adopt).
    pub fn adopt_blocking(&self, name: &str, from: impl AsRef<Path>) -> Result<()> {
        self.block_on(self.adopt(name, from))
    }

    /// Closes the member `name` and moves it out of the set, to be a lone store at `to`. That must
    /// not exist, and be on the set's file system. Only its newest records are copied.
    ///
    /// After a crash it is either a member or at `to`. Once the future has been polled, it goes on
    /// even if it is dropped.
    pub async fn detach(&self, name: &str, to: impl AsRef<Path>) -> Result<()> {
        self.journals().shared().check_writable()?;
        let to = to.as_ref().to_owned();
        let detach = |this: Self, place: Place| async move {
            place.close().await;
            this.journals().detach_unit(place.name(), &to, Unit::Store).await
        };
        self.spawn(name, detach).await
    }

    /// The blocking twin of [`detach`](Self::detach).
    pub fn detach_blocking(&self, name: &str, to: impl AsRef<Path>) -> Result<()> {
        self.block_on(self.detach(name, to))
    }

    /// Brings a read-only set's list of members, and their journals, up to date with what the
    /// writer has made durable. On a writable set this does nothing.
    ///
    /// A read-only set keeps the writer from freeing the shared journal, so refresh or close one
    /// that is idle. [Refreshing](Journal::refresh) a member's journal does the same as this.
    pub async fn refresh(&self) -> Result<()> {
        self.journals().refresh().await
    }

    /// The blocking twin of [`refresh`](Self::refresh).
    pub fn refresh_blocking(&self) -> Result<()> {
        self.journals().refresh_blocking()
    }

    /// Its directory, as the absolute path at which it was opened.
    pub fn dir(&self) -> &Path {
        self.journals().dir()
    }

    /// What the open found and did in the shared journal.
    pub fn open_report(&self) -> &OpenReport {
        self.journals().open_report()
    }

    /// Its figures. Each member has [its own](Store::stats) too. No I/O.
    pub fn stats(&self) -> SetStats {
        self.journals().stats()
    }

    /// Looks who writes it and who reads it, in any process. Dropping the future changes nothing.
    pub async fn activity(&self) -> Result<Activity> {
        self.0.parts.check_open()?;
        let (disk, locks) = (self.0.parts.disk().clone(), self.journals().shared().lock_files());
        self.0.parts.disk().run(Lane::Bulk, move || Activity::of_locks(&disk, locks)).await
    }

    /// The blocking twin of [`activity`](Self::activity).
    pub fn activity_blocking(&self) -> Result<Activity> {
        self.block_on(self.activity())
    }

    /// That of the shared journal: sound, damaged or failed. Each member has
    /// [its own](Store::health) too. No I/O.
    pub fn health(&self) -> Health {
        self.0.parts.health()
    }

    /// [Scrubs](Store::scrub) the shared journal and then each open member, as is done in the
    /// background. [`verify`](Self::verify) also checks those that are not open.
    pub async fn scrub(&self) -> Result<Vec<Damage>> {
        upkeep::scrub(&self.0.parts).await
    }

    /// The blocking twin of [`scrub`](Self::scrub).
    pub fn scrub_blocking(&self) -> Result<Vec<Damage>> {
        self.block_on(self.scrub())
    }

    /// Resolves with the cause when the shared journal has failed, and with it every member. Gives
    /// nothing if the set is closed first. A member can also [fail](Store::failed) alone.
    pub async fn failed(&self) -> Option<Error> {
        self.journals().failed().await
    }

    /// The blocking twin of [`failed`](Self::failed).
    pub fn failed_blocking(&self) -> Option<Error> {
        self.block_on(self.failed())
    }

    /// [Closes](Store::close) every member and then the set, even while clones live.
    ///
    /// Once the future has been polled, closing goes on even if it is dropped.
    pub async fn close(&self) -> Result<()> {
        let parts = Arc::clone(&self.0.parts);
        if parts.disk().is_inherited() {
            return parts.check_open();
        }
        parts.life.stop();
        let closing = self.0.parts.disk().spawn_task(async move {
            parts.members.stop_all().await;
            parts.journals.close().await
        });
        closing.await
    }

    /// The blocking twin of [`close`](Self::close).
    pub fn close_blocking(&self) -> Result<()> {
        self.block_on(self.close())
    }
}

/// Otherwise an empty set would be made in its place. Blocks.
fn refuse_half_restored(
    disk: &Disk,
    dir: &Path,
    options: &cairnlog_journal::Options,
) -> Result<()> {
    let restoring = dir.join(open::RESTORING);
    match disk.exists(&restoring).at("inspect", &restoring) {
        Ok(true) if !JournalSet::exists(dir, options)? => Err(open::half_restored(dir)),
        Err(error) if !error.is_gone() => Err(error),
        _ => Ok(()),
    }
}

impl fmt::Debug for StoreSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreSet").field(&self.dir()).finish()
    }
}
