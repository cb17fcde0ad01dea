//! The handles on a journal, and the only place where its layers meet.
//!
//! `open` and `resume` turn what recovery has found into a `View` for readers and, unless the
//! journal is read-only, a `writer`.
//! A set's `member` has the same handles, with another `route` for its batches.

mod erase;
mod find;
mod follow;
mod inspect;
mod install_guard;
mod member;
mod need;
mod open;
mod parts;
mod preallocate;
mod reader;
mod resume;
mod route;
mod second_copy;
mod writer;

use std::fmt;
use std::ops::{Range, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::internal::ErrorExt;
use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lane};
pub use follow::Follow;
pub use inspect::{Hold, Overview, Stats};
pub use install_guard::InstallGuard;
pub use reader::Reader;

pub(crate) use self::member::WeakJournal;
pub(crate) use self::need::claim_of;
use self::parts::Parts;
use self::route::Route;
pub(crate) use self::route::{Boxed, Guest, Membership};
pub(crate) use self::writer::{Writer, look_up};
use crate::commit::{Accepted, Lead};
use crate::log::{Batch, Entry, Visibility, check_size};
use crate::options::{Options, OptionsExt};
use crate::read::{self, Cursor, Page, Record, View, refreshing};

/// How often a patient handle tries again.
const RETRY: Duration = Duration::from_millis(20);

/// A handle on an open journal. Clones share it, across threads and executors.
///
/// Each async call has a blocking twin, which must not be called from a callback. Dropping the
/// last handle and reader closes the journal, and waits for that; call [`close`](Self::close) to
/// do so without blocking, and to hear the outcome.
#[derive(Clone)]
pub struct Journal {
    parts: Arc<Parts>,
    visibility: Visibility,
    /// Whether it waits out a shortage that would refuse a call.
    pub(crate) patient: bool,
}

impl Journal {
    /// Opens the journal in `dir`, creating it unless the options say otherwise, and recovers it
    /// after an unclean stop. All that it then shows is durable.
    ///
    /// Damage that the open meets fails it with [`ErrorKind::Damaged`]
    /// and no file changed. It does not read sealed records, so damage to those shows when they
    /// are read or verified. If the future is dropped, the journal is closed once it has opened.
    ///
    /// This takes the options of the crate `cairnlog-journal`, for a journal on its own. With the
    /// crate `cairnlog`, open a `Store` and call `Store::journal`.
    pub async fn open(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let (dir, disk) = (dir.as_ref().to_owned(), options.open_disk()?);
        let near = dir.clone();
        let open = |disk: Disk| {
            disk.clone().run(Lane::Bulk, || Self::open_blocking(dir, options.disk(disk)))
        };
        disk.spawn_near(&near, open).await
    }

    /// The blocking twin of [`open`](Self::open).
    pub fn open_blocking(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let parts = Arc::new(open::open(&options.open_disk()?, dir.as_ref(), options)?);
        Ok(Self { parts, visibility: Visibility::default(), patient: false })
    }

    pub(crate) fn view(&self) -> &Arc<View> {
        &self.parts.view
    }

    /// The writer that commits its batches, which for a member is that of the shared journal.
    /// Fails in a read-only journal.
    pub(crate) fn writer(&self) -> Result<&Arc<Writer>> {
        match self.parts.route()? {
            Route::Nowhere => Err(parts::read_only()),
            Route::Own(writer) => Ok(writer),
            Route::Set(member) => member.shared().writer(),
        }
    }

    /// Stops it as a failed sync would.
    pub(crate) fn stop(&self, cause: Error) {
        self.parts.route.fail(self.view(), cause);
    }

    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.view().disk().block_on(future)
    }

    /// Appends one record, and returns its index once it is durable.
    ///
    /// If the future is dropped, the record is appended whole or not at all.
    pub async fn append<'a>(&self, entry: impl Into<Entry<'a>>) -> Result<u64> {
        Ok(self.write(self.batch_of(entry.into())?).await?.start)
    }

    /// The blocking twin of [`append`](Self::append).
    pub fn append_blocking<'a>(&self, entry: impl Into<Entry<'a>>) -> Result<u64> {
        Ok(self.write_blocking(self.batch_of(entry.into())?)?.start)
    }

    fn batch_of(&self, entry: Entry<'_>) -> Result<Batch> {
        check_size(entry.len(), self.view().options.max_batch_bytes)?;
        Ok(Batch::new().append(entry))
    }

    /// Carries out a batch, and returns the [indexes](Accepted::indexes) of its records once it
    /// is durable.
    ///
    /// If the future is dropped, the batch happens whole or not at all.
    pub async fn write(&self, batch: Batch) -> Result<Range<u64>> {
        self.write_led(batch, Lead::Library).await
    }

    /// The blocking twin of [`write`](Self::write). If no other commit is under way, it does the
    /// I/O on the calling thread.
    pub fn write_blocking(&self, batch: Batch) -> Result<Range<u64>> {
        self.block_on(self.write_led(batch, Lead::Caller))
    }

    async fn write_led(&self, batch: Batch, lead: Lead) -> Result<Range<u64>> {
        let accepted = self.submit_led(batch, lead).await?;
        accepted.durable().await.map(|()| accepted.indexes())
    }

    /// Hands over a batch, waiting only for room in the queue and on the disk. On return it is
    /// ordered and numbered, and its effects show, but it is not yet durable.
    ///
    /// If this fails or the future is dropped, nothing of the batch happens. Batches that have to
    /// wait are accepted in order of arrival, except that one whose future is not polled for 25 ms
    /// after it was woken lets the others pass.
    ///
    /// ```
    /// # use cairnlog_journal::{Batch, Journal, Options};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open_blocking(dir.path(), Options::default())?;
    /// journal.submit_blocking(Batch::new().append(b"paid 40"))?;
    /// let last = journal.submit_blocking(Batch::new().append(b"paid 2"))?;
    /// assert_eq!(last.indexes(), 2..3);
    /// last.durable_blocking()?; // and so is every batch before it
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn submit(&self, batch: Batch) -> Result<Accepted> {
        self.submit_led(batch, Lead::Library).await
    }

    async fn submit_led(&self, batch: Batch, lead: Lead) -> Result<Accepted> {
        let batch = batch.freeze(self.view().options.max_batch_bytes)?;
        loop {
            let submitted = match self.parts.route()? {
                Route::Set(member) => member.submit(&batch, lead, false).await,
                _ => self.writer()?.submit(&batch, lead).await,
            };
            match submitted {
                Err(error) if self.waits_out(&error) => self.view().disk().delay(RETRY).await,
                outcome => return outcome,
            }
        }
    }

    fn waits_out(&self, error: &Error) -> bool {
        self.patient && error.kind() == ErrorKind::Io && error.shortage().is_some()
    }

    /// Like [`term`](Self::term), with the error if there is one.
    pub(crate) fn read_term(&self, index: u64) -> Result<Option<u64>> {
        let view = self.view();
        self.waiting_out(|| refreshing(view, || read::term(view, index, self.visibility)))
    }

    fn waiting_out<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match call() {
                Err(error) if self.waits_out(&error) => self.view().disk().sleep(RETRY),
                outcome => return outcome,
            }
        }
    }

    /// The blocking twin of [`submit`](Self::submit).
    pub fn submit_blocking(&self, batch: Batch) -> Result<Accepted> {
        self.block_on(self.submit(batch))
    }

    /// Raises the commit index to `index` at once, without I/O. It is saved with the next batch
    /// or within a second, so a crash may set it back. [`Batch::commit_through`] is durable.
    ///
    /// A lower index changes nothing, and one past the last accepted record fails with
    /// [`Conflict`](crate::ErrorKind::Conflict). While a store installs a snapshot, the rise waits
    /// until that has ended, and is dropped if the install cuts or resets the log.
    pub fn advance_commit(&self, index: u64) -> Result<()> {
        self.parts.route()?.advance(self.view(), |log| log.advance_commit(index))
    }

    /// Moves a hold forward so that it keeps the records from `index` on, at once and without
    /// I/O. It is saved like [`advance_commit`](Self::advance_commit). [`Batch::hold_from`] makes
    /// the hold.
    ///
    /// A lower index changes nothing. It fails with [`NotFound`](crate::ErrorKind::NotFound) if
    /// there is no such hold, [`InvalidInput`](crate::ErrorKind::InvalidInput) for a checkpoint,
    /// [`Compacted`](crate::ErrorKind::Compacted) for a broken hold, and
    /// [`Conflict`](crate::ErrorKind::Conflict) past the next index.
    ///
    /// ```
    /// # use cairnlog_journal::{Batch, Journal, Options};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open_blocking(dir.path(), Options::default())?;
    /// journal.write_blocking(Batch::new().hold_from("exporter", 1).append(b"paid 40"))?;
    /// assert!(journal.write_blocking(Batch::new().compact_through(1)).is_err());
    /// journal.advance_hold("exporter", 2)?; // record 1 is exported
    /// journal.write_blocking(Batch::new().compact_through(1))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn advance_hold(&self, name: &str, index: u64) -> Result<()> {
        self.parts.route()?.advance(self.view(), |log| log.advance_hold(name, index))
    }

    /// A handle whose reads and bounds show other records than the durable ones.
    #[must_use]
    pub fn showing(&self, visibility: Visibility) -> Self {
        Self { visibility, ..self.clone() }
    }

    /// Iterates over those of `range` that are visible now. The iterator may block on the disk.
    ///
    /// A range that starts before the first index gives
    /// [`Compacted`](crate::ErrorKind::Compacted), as does `0..` on a log that starts at 1. Use
    /// `..` for all that is there.
    pub fn reader(&self, range: impl RangeBounds<u64>) -> Reader {
        Reader::new(self, range)
    }

    /// Reads from the start of `range` for as long as the records are visible and their data fits
    /// in `max_bytes`, an empty record counting as one byte. The first record is returned whatever
    /// its size. A start before the first index is an error, as for [`reader`](Self::reader).
    /// A damaged record ends the page before it, unless it would surely have fitted.
    ///
    /// Never blocks the executor on the disk. Dropping the future changes nothing.
    pub async fn read(
        &self,
        range: impl RangeBounds<u64>,
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        let range = (range.start_bound().cloned(), range.end_bound().cloned());
        loop {
            let cursor = Cursor::over(self.view(), self.visibility, range);
            match self.read_page(cursor, Page::new(max_bytes)).await {
                Err(error) if self.waits_out(&error) => self.view().disk().delay(RETRY).await,
                outcome => return outcome,
            }
        }
    }

    /// Moves to a library thread once it takes I/O.
    async fn read_page(&self, mut cursor: Cursor, mut page: Page) -> Result<Vec<Record>> {
        if cursor.try_fill(&mut page)?.is_none() {
            return Ok(page.into_records());
        }
        let view = Arc::clone(self.view());
        self.view().disk().run(Lane::Read, move || fill(&view, cursor, page)).await
    }

    /// The blocking twin of [`read`](Self::read).
    pub fn read_blocking(
        &self,
        range: impl RangeBounds<u64>,
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        let range = (range.start_bound(), range.end_bound());
        let cursor = || Cursor::over(self.view(), self.visibility, range);
        self.waiting_out(|| fill(self.view(), cursor(), Page::new(max_bytes)))
    }

    /// Streams the records from `index` on, as they become visible. On a read-only journal it
    /// keeps [refreshing](Self::refresh). An `index` before the first gives
    /// [`Compacted`](crate::ErrorKind::Compacted).
    ///
    /// ```
    /// # use cairnlog_journal::{Journal, Options};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open_blocking(dir.path(), Options::default())?;
    /// let mut records = journal.follow(journal.indexes().start);
    /// let writer = std::thread::spawn(move || journal.append_blocking(b"paid 40"));
    /// assert_eq!(records.recv_blocking().unwrap()?.data(), &b"paid 40"[..]);
    /// # writer.join().unwrap()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn follow(&self, index: u64) -> Follow {
        Follow::new(self, index)
    }

    /// Brings a read-only journal up to date with what its writer has made durable.
    ///
    /// A read-only journal keeps the writer from freeing the segments that it shows, so refresh or
    /// close one that is idle. While it has readers, it keeps only what they have yet to read.
    /// A read of an earlier record may then refresh it, and fail with [`ErrorKind::Compacted`].
    ///
    /// On a writable journal this does nothing. Dropping the future changes nothing.
    pub async fn refresh(&self) -> Result<()> {
        let this = self.clone();
        self.view().disk().run(Lane::Read, move || this.refresh_blocking()).await
    }

    /// The blocking twin of [`refresh`](Self::refresh).
    pub fn refresh_blocking(&self) -> Result<()> {
        if self.view().options.read_only { read::catch_up(self.view()) } else { Ok(()) }
    }

    /// The cause, if the journal has [failed](Self::failed). No I/O.
    pub fn failure(&self) -> Option<Error> {
        self.view().status.failure().cloned()
    }

    /// Resolves with the cause when a write or sync has failed or the files being written have
    /// been removed or replaced. Nothing is then accepted or acknowledged until the journal is
    /// reopened. Gives nothing if it is closed first.
    pub async fn failed(&self) -> Option<Error> {
        let status = &self.view().status;
        status.work_done.until(|| status.check().err()).await;
        self.failure()
    }

    /// The blocking twin of [`failed`](Self::failed).
    pub fn failed_blocking(&self) -> Option<Error> {
        self.block_on(self.failed())
    }

    /// Makes all that was accepted durable, runs its callbacks, stops background work and frees
    /// the lock, even while clones and records live. Calls on clones then fail with
    /// [`ErrorKind::Closed`].
    ///
    /// Once the future has been polled, closing goes on even if it is dropped.
    pub async fn close(&self) -> Result<()> {
        self.parts.close().await
    }

    /// The blocking twin of [`close`](Self::close).
    pub fn close_blocking(&self) -> Result<()> {
        self.block_on(self.close())
    }
}

/// Blocks.
fn fill(view: &View, mut cursor: Cursor, mut page: Page) -> Result<Vec<Record>> {
    refreshing(view, || cursor.fill(&mut page)).map(|()| page.into_records())
}

impl fmt::Debug for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Journal").field("dir", &self.view().dir.path).finish_non_exhaustive()
    }
}
