//! The handle on a set.

use std::fmt;
use std::future::Future;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex};

use cairnlog_base::internal::{lock, panic_error};
use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Lane, Task};
use futures_lite::FutureExt;

use super::mover::Moves;
use super::open;
use super::parts::Set;
use super::roster::check_name;
use super::submit::{Sender, Share, Submission};
use super::tenant::Tenant;
use super::transit::Unit;
use super::{admit, secondary, transit};
use crate::commit::{Accepted, Lead};
use crate::format::set::MemberId;
use crate::heal::Healing;
use crate::journal::{Journal, Stats};
use crate::log::Batch;
use crate::log::Frozen;
use crate::options::Options;
use crate::options::OptionsExt;
use crate::recovery::OpenReport;

/// Many journals in one directory, whose commits share their writes and syncs. Clones share it.
///
/// A *member* is an ordinary [`Journal`], with the same promises. Its batches go into one shared
/// journal, and what it has not compacted by the time that fills is moved into files of its own.
/// So an idle member costs no descriptor, thread or timer, and a small one no file.
///
/// ```
/// use cairnlog_journal::{Batch, JournalSet, Options};
///
/// # let dir = tempfile::tempdir()?;
/// let set = JournalSet::open_blocking(dir.path(), Options::default())?;
/// let orders = set.journal_blocking("orders", Options::default())?;
/// let ledger = set.journal_blocking("ledger", Options::default())?;
/// orders.append_blocking(b"order 17")?;
///
/// // Both happen, or neither.
/// let (paid, booked) = (Batch::new().append(b"17 is paid"), Batch::new().append(b"+40"));
/// assert_eq!(set.write_blocking([(&orders, paid), (&ledger, booked)])?, [2..3, 1..2]);
/// set.close_blocking()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Dropping the last handle on the set and on its members closes it, and waits for that.
#[derive(Clone)]
pub struct JournalSet(Arc<Owner>);

/// Dropping this closes the set. Background work holds only the set.
struct Owner {
    set: Arc<Set>,
    mover: Mutex<Option<Task<()>>>,
}

impl Owner {
    fn begin_close(&self) {
        if self.set.status.begin_close() {
            let mover = lock(&self.mover).take();
            drop(self.set.disk().spawn_task(open::close(Arc::clone(&self.set), mover)));
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let disk = self.set.disk();
        if disk.is_inherited() {
            // Its files and locks are the parent's too.
            return std::mem::forget((Arc::clone(&self.set), lock(&self.mover).take()));
        }
        self.begin_close();
        if !disk.in_job() && !std::thread::panicking() {
            // A failure was logged when it happened.
            _ = disk.block_on(self.set.status.closed());
        }
    }
}

/// A set's figures. Totals count since it was opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SetStats {
    /// How many members it has.
    pub members: usize,
    /// The shared journal, through which all commits go.
    pub shared: Stats,
    /// The size that the shared journal grows to before records are moved.
    pub shared_size: u64,
    /// How often its oldest part has been moved.
    pub moves: u64,
    /// Whether that is under way now.
    pub is_moving: bool,
    /// Bytes written into members' own files.
    pub bytes_moved: u64,
}

impl JournalSet {
    /// Opens the set in `dir`, creating it unless the options say otherwise, and recovers it after
    /// an unclean stop. All that it then shows is durable.
    ///
    /// It reads the shared journal and no member's files. Damage there fails the open with no file
    /// changed, and [`verify`](Self::verify) then says which members have lost anything. The label
    /// and who commits are each member's own, and are ignored here.
    pub async fn open(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        Self::open_only(dir.as_ref(), options, None).await
    }

    /// With `only`, a read-only set has no other member.
    pub(crate) async fn open_only(
        dir: &Path,
        options: Options,
        only: Option<MemberId>,
    ) -> Result<Self> {
        let (disk, path) = (options.open_disk()?, dir.to_owned());
        let open = move |disk| async move {
            let (set, mover) = open::open(disk, path, options, only).await?;
            Ok(Self(Arc::new(Owner { set, mover: mover.into() })))
        };
        disk.spawn_near(dir, open).await
    }

    /// The blocking twin of [`open`](Self::open).
    pub fn open_blocking(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let disk = options.open_disk()?;
        disk.block_on(Self::open(dir, options.disk(disk.clone())))
    }

    /// Whether `dir` holds a set, sound or not, on the disk that `options` select. May block.
    pub fn exists(dir: impl AsRef<Path>, options: &Options) -> Result<bool> {
        open::is_set(&options.open_disk()?, dir.as_ref())
    }

    pub(super) fn set(&self) -> &Arc<Set> {
        &self.0.set
    }

    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.set().disk().block_on(future)
    }

    /// Runs `work` on the member `name` to its end, whether or not the caller waits.
    async fn spawn<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(Arc<Set>, String) -> F,
    ) -> Result<T> {
        check_name(name).and_then(|()| self.set().check_open())?;
        let (set, work) = (Arc::clone(self.set()), work(Arc::clone(self.set()), name.to_owned()));
        let guarded = async move {
            AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
                set.shared.stop(panic_error(&*panic));
                resume_unwind(panic)
            })
        };
        self.set().disk().spawn_task(guarded).await
    }

    /// Opens the member `name`, creating it durably unless the options say otherwise. If it is
    /// open already, this gives another handle on it.
    ///
    /// A name is any text of 1 to 128 bytes without a slash or a control character, except `.` and
    /// `..`. Of the options, the label, who commits, [`existence`](Options::existence), the
    /// segment size, the batch limit and [`mmap`](Options::mmap) count; the others are the set's.
    /// A member inherits none of those, so a label that only the set was given is
    /// [`ErrorKind::InvalidInput`].
    ///
    /// Damage to the member's own files fails only this call. If the future is dropped, the member
    /// may still be created.
    pub async fn journal(&self, name: &str, options: Options) -> Result<Journal> {
        options.check()?;
        if options.read_only && !self.set().options.read_only {
            let message = "a member can be read-only only in a set that is opened read-only";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        admit::check_nothing_is_lost(name, &self.set().options, &options)?;
        let options = options.budget(self.set().options.budget.clone());
        let owner = Arc::clone(&self.0);
        self.spawn(name, |set, name| admit::open(set, owner, name, options)).await
    }

    /// The blocking twin of [`journal`](Self::journal).
    pub fn journal_blocking(&self, name: &str, options: Options) -> Result<Journal> {
        self.block_on(self.journal(name, options))
    }

    /// The names of its members, in order. No I/O.
    pub fn members(&self) -> Vec<String> {
        self.set().roster().names()
    }

    /// Carries out a batch for each of several members, all or none, and returns the indexes of
    /// each once they are durable. Then so are those members' earlier batches.
    ///
    /// A member can be named once. If the future is dropped, all of it happens or nothing.
    pub async fn write<'a>(
        &self,
        batches: impl IntoIterator<Item = (&'a Journal, Batch)>,
    ) -> Result<Vec<Range<u64>>> {
        self.write_led(self.freeze(batches)?, Lead::Library).await
    }

    /// The blocking twin of [`write`](Self::write).
    pub fn write_blocking<'a>(
        &self,
        batches: impl IntoIterator<Item = (&'a Journal, Batch)>,
    ) -> Result<Vec<Range<u64>>> {
        self.block_on(self.write_led(self.freeze(batches)?, Lead::Caller))
    }

    async fn write_led(
        &self,
        batches: Vec<(&Tenant, Frozen)>,
        lead: Lead,
    ) -> Result<Vec<Range<u64>>> {
        let (accepted, indexes) = self.submit_led(batches, lead).await?;
        accepted.durable().await.map(|()| indexes)
    }

    /// Like [`write`](Self::write), but returns as [`Journal::submit`] does, with one result for
    /// each batch. All become durable at once.
    pub async fn submit<'a>(
        &self,
        batches: impl IntoIterator<Item = (&'a Journal, Batch)>,
    ) -> Result<Vec<Accepted>> {
        let (accepted, indexes) = self.submit_led(self.freeze(batches)?, Lead::Library).await?;
        Ok(indexes.into_iter().map(|indexes| accepted.with_indexes(indexes)).collect())
    }

    /// The blocking twin of [`submit`](Self::submit).
    pub fn submit_blocking<'a>(
        &self,
        batches: impl IntoIterator<Item = (&'a Journal, Batch)>,
    ) -> Result<Vec<Accepted>> {
        self.block_on(self.submit(batches))
    }

    fn freeze<'a>(
        &self,
        batches: impl IntoIterator<Item = (&'a Journal, Batch)>,
    ) -> Result<Vec<(&'a Tenant, Frozen)>> {
        self.set().check_writable()?;
        let refuse = |journal: &Journal, why| {
            Error::new(
                ErrorKind::InvalidInput,
                format!("the journal in {} {why}", journal.dir().display()),
            )
        };
        let freeze = |(journal, batch): (&'a Journal, Batch)| {
            let tenant = Tenant::of(journal).filter(|tenant| Arc::ptr_eq(&tenant.set, self.set()));
            let tenant = tenant.ok_or_else(|| refuse(journal, "is not a member of this set"))?;
            Ok((tenant, batch.freeze(tenant.max_batch_bytes)?))
        };
        let given = batches.into_iter();
        let mut batches = Vec::with_capacity(given.size_hint().0);
        given.map(freeze).try_for_each(|frozen: Result<_>| frozen.map(|it| batches.push(it)))?;
        let mut members = Vec::from_iter(batches.iter().map(|&(tenant, _)| (tenant.id, tenant)));
        members.sort_unstable_by_key(|&(id, _)| id);
        match members.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(Error::new(
                ErrorKind::InvalidInput,
                format!(
                    "the member {:?} has two batches; join them with `Batch::then`",
                    pair[0].1.member.name
                ),
            )),
            None => Ok(batches),
        }
    }

    async fn submit_led(
        &self,
        batches: Vec<(&Tenant, Frozen)>,
        lead: Lead,
    ) -> Result<(Accepted, Vec<Range<u64>>)> {
        let shares = Vec::from_iter(batches.iter().map(|(tenant, batch)| Share { tenant, batch }));
        let mut submission = Submission::new(self.set(), &shares, Sender::Application);
        let accepted = submission.submit(lead).await?;
        let indexes = submission.into_indexes(&accepted);
        Ok((accepted, indexes))
    }

    /// Closes the member `name` and removes it with all its files, durably. It never comes back,
    /// and a new member can have its name. This works on a full disk.
    ///
    /// Once the future has been polled, it goes on even if it is dropped.
    pub async fn remove(&self, name: &str) -> Result<()> {
        self.spawn(name, transit::remove).await
    }

    /// The blocking twin of [`remove`](Self::remove).
    pub fn remove_blocking(&self, name: &str) -> Result<()> {
        self.block_on(self.remove(name))
    }

    /// Moves the lone journal in `from` into the set, as the new member `name`. It must be closed
    /// and on the set's file system. No segment is copied.
    ///
    /// After a crash it is either where it was or a member. Once the future has been polled, it
    /// goes on even if it is dropped.
    pub async fn adopt(&self, name: &str, from: impl AsRef<Path>) -> Result<()> {
        self.adopt_unit(name, from.as_ref(), Unit::Journal).await
    }

    /// The blocking twin of [`adopt`](Self::adopt).
    pub fn adopt_blocking(&self, name: &str, from: impl AsRef<Path>) -> Result<()> {
        self.block_on(self.adopt(name, from))
    }

    /// Closes the member `name` and moves it out of the set, to be a lone journal at `to`. That
    /// must not exist, and be on the set's file system. Only its newest records are copied.
    ///
    /// After a crash it is either a member or at `to`. Once the future has been polled, it goes on
    /// even if it is dropped.
    pub async fn detach(&self, name: &str, to: impl AsRef<Path>) -> Result<()> {
        self.detach_unit(name, to.as_ref(), Unit::Journal).await
    }

    /// The blocking twin of [`detach`](Self::detach).
    pub fn detach_blocking(&self, name: &str, to: impl AsRef<Path>) -> Result<()> {
        self.block_on(self.detach(name, to))
    }

    /// Brings a read-only set and its members up to date with what the writer has made durable. A
    /// member that has been removed is closed. On a writable set this does nothing.
    ///
    /// A read-only set keeps the writer from freeing the shared journal, so refresh or close one
    /// that is idle. [Refreshing](Journal::refresh) a member does the same as this.
    pub async fn refresh(&self) -> Result<()> {
        self.set().run(Lane::Read, |set| secondary::catch_up(set)).await
    }

    /// The blocking twin of [`refresh`](Self::refresh).
    pub fn refresh_blocking(&self) -> Result<()> {
        secondary::catch_up(self.set())
    }

    /// Its directory, as the absolute path at which it was opened.
    pub fn dir(&self) -> &Path {
        &self.set().absolute_dir
    }

    /// What the open found and did in the shared journal.
    pub fn open_report(&self) -> &OpenReport {
        self.set().shared.open_report()
    }

    /// Its figures. No I/O.
    pub fn stats(&self) -> SetStats {
        let (set, Moves { is_moving, count, bytes_written }) =
            (self.set(), self.set().pressure.moves());
        let members = set.roster().len();
        SetStats {
            members,
            shared: set.shared.stats(),
            shared_size: set.shared_size,
            moves: count,
            is_moving,
            bytes_moved: bytes_written,
        }
    }

    /// The cause, if the shared journal has failed, and with it every member. A member can also
    /// [fail](Journal::failure) alone. No I/O.
    pub fn failure(&self) -> Option<Error> {
        self.set().shared.failure()
    }

    /// Resolves with that cause, or with nothing if the set is closed first.
    pub async fn failed(&self) -> Option<Error> {
        self.set().shared.failed().await
    }

    /// The blocking twin of [`failed`](Self::failed).
    pub fn failed_blocking(&self) -> Option<Error> {
        self.block_on(self.failed())
    }

    /// [Closes](Journal::close) every member and then the set, even while clones live.
    ///
    /// Once the future has been polled, closing goes on even if it is dropped.
    pub async fn close(&self) -> Result<()> {
        if self.set().disk().is_inherited() {
            return self.set().check_open();
        }
        self.0.begin_close();
        self.set().status.closed().await
    }

    /// The blocking twin of [`close`](Self::close).
    pub fn close_blocking(&self) -> Result<()> {
        self.block_on(self.close())
    }
}

impl fmt::Debug for JournalSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JournalSet").field("dir", &self.set().dir.path).finish_non_exhaustive()
    }
}

/// What a set of stores needs of its [`JournalSet`].
pub trait JournalSetExt {
    /// The shared journal, which must only be looked at.
    fn shared(&self) -> &Journal;

    /// How far a read-only set has replayed the shared journal. Nothing while a refresh is under
    /// way, when only some members may have their share of a batch.
    fn replayed(&self) -> Option<u64>;

    /// Heals what reads and the scrub have found, and all of a member that `healing` names.
    fn heal(&self, healing: &mut Healing<'_>) -> impl Future<Output = Result<()>> + Send;

    /// Whether there is any such damage.
    fn has_suspects(&self) -> bool;

    /// Works like [`JournalSet::adopt`].
    fn adopt_unit(
        &self,
        name: &str,
        from: &Path,
        unit: Unit,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Works like [`JournalSet::detach`].
    fn detach_unit(
        &self,
        name: &str,
        to: &Path,
        unit: Unit,
    ) -> impl Future<Output = Result<()>> + Send;
}

impl JournalSetExt for JournalSet {
    fn shared(&self) -> &Journal {
        &self.set().shared
    }

    fn replayed(&self) -> Option<u64> {
        let replayed = self.set().roster().replayed;
        (replayed >= self.shared().indexes().end).then_some(replayed)
    }

    async fn heal(&self, healing: &mut Healing<'_>) -> Result<()> {
        super::heal::heal_set(self.set(), false, healing).await
    }

    fn has_suspects(&self) -> bool {
        let members = self.set().members();
        let views = members.iter().filter_map(|member| member.view());
        views
            .chain([Arc::clone(self.shared().view())])
            .any(|view| !view.suspects.segments().is_empty())
    }

    async fn adopt_unit(&self, name: &str, from: &Path, unit: Unit) -> Result<()> {
        self.spawn(name, |set, name| transit::adopt(set, name, from.to_owned(), unit)).await
    }

    async fn detach_unit(&self, name: &str, to: &Path, unit: Unit) -> Result<()> {
        self.spawn(name, |set, name| transit::detach(set, name, to.to_owned(), unit)).await
    }
}
