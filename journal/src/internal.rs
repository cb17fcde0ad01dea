//! What the `cairnlog` crate needs to tie snapshots to a journal. It may change in any release.

use std::future::Future;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use cairnlog_base::internal::Signal;
use cairnlog_base::{Error, Result};
use cairnlog_disk::Disk;

use crate::budget::Budget;
use crate::format::intent::Intent;
use crate::format::name::Name;
use crate::format::set::MemberId;
use crate::format::time::Time;
use crate::journal::{Hold, Journal};
use crate::log::{Batch, Entry, HoldState, Request, Watch};
use crate::options::Options;
use crate::read::{self, Record, refreshing};
use crate::recovery::short_of_snapshot;
use crate::set::{JournalSet, PINS_FILE};

pub use crate::budget::BudgetExt;
pub use crate::check::{Checked, Outline, Plan, ReportExt, Scrub, check_live};
#[cfg(feature = "fuzzing")]
pub use crate::fuzzing::{mend_marker, mend_segment, mend_watermark};
pub use crate::heal::{
    Answer, Answering, Closing, DamageWatch, DamagedPart, Healed, HealedExt, Healing, Lent, PAGE,
    Question, Reply, Source, Unhealed, heal_closed,
};
pub use crate::journal::InstallGuard;
pub use crate::log::{ValueChange, ValueHistory};
pub use crate::options::OptionsExt;
pub use crate::read::Expiry;
pub use crate::repair::Repair;
pub use crate::set::{
    JournalSetExt, Lender, MemberHome, SetCheck, SetReportExt, Unit, heal_closed_set, not_inherited,
};

/// Whether `dir` holds a journal. Blocks.
pub fn exists(disk: &Disk, dir: &Path) -> Result<bool> {
    Ok(crate::recovery::survey(disk, dir)?.is_some())
}

/// Fails if `dir` is a set's, or is where a set keeps the files of a member. Blocks.
pub fn refuse_set(disk: &Disk, dir: &Path) -> Result<()> {
    crate::recovery::refuse_set(disk, dir)
}

/// Remembers which records were dropped from the end of the log since it was made.
#[derive(Clone, Debug)]
pub struct History(Arc<Watch>);

impl History {
    /// Whether record `index` and those before it are the ones that they were.
    pub fn stands_through(&self, index: u64) -> bool {
        self.0.stands_through(index)
    }

    /// The first record that is not, if any has been dropped.
    pub fn dropped_from(&self) -> Option<u64> {
        if self.0.was_reset() { Some(0) } else { Some(self.0.cut()).filter(|&cut| cut < u64::MAX) }
    }

    /// A batch that fails with `Aborted` unless the records through `index` stand.
    pub fn require_through(&self, index: u64) -> Batch {
        Batch::new().with(Request::Stands { watch: Arc::clone(&self.0), through: index })
    }
}

/// Which journal a log is in, and which of its histories it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub journal: u128,
    /// Counts its truncations and resets, wrapping.
    pub cuts: u32,
}

/// The options of a read-only journal or set from which a backup reads.
pub fn of_a_pinned_view(disk: &Disk, budget: &Budget) -> Options {
    Options::of_a_pinned_view(disk, budget)
}

/// Opens a read-only set with no other member than the one whose [pins](MemberHome::pins) have `id`.
pub async fn open_set_for(dir: &Path, options: Options, id: u64) -> Result<JournalSet> {
    JournalSet::open_only(dir, options, Some(MemberId(id))).await
}

/// A batch which records that a log that starts after `index` is not the whole history.
pub fn go_on_from(index: u64, term: u64) -> Batch {
    Batch::new().with(Request::GoOnFrom { index, term })
}

/// A batch that makes a hold which is broken from the start.
pub fn broken_hold(name: &str, from: u64) -> Batch {
    let hold = HoldState { from, broken: true, checkpoint: None };
    Batch::new().with(Request::Resolved(hold.op(name), Bytes::new()))
}

/// A batch that breaks the hold `name` if that keeps a record before `index`.
pub fn break_hold(name: String, index: u64) -> Batch {
    Batch::new().with(Request::BreakHold { name, before: index })
}

/// A record's time as one number, as it is stored.
pub fn time_of(record: &Record) -> i64 {
    record.time.0
}

/// The entry with that time, or without any if the record had none.
pub fn with_time(entry: Entry<'_>, time: i64) -> Entry<'_> {
    Entry { time: Time(time), ..entry }
}

/// A time as [`time_of`] gives it.
pub fn time_number(time: SystemTime) -> i64 {
    Time::of(time).0
}

/// The reverse, for all but [`NO_TIME`].
pub fn time_from_number(time: i64) -> Option<SystemTime> {
    Time(time).get()
}

/// What [`time_of`] gives for a record that has none.
pub const NO_TIME: i64 = Time::NONE.0;

/// A store's controls on its journal.
pub trait JournalExt: Sized {
    fn disk(&self) -> &Disk;

    fn is_read_only(&self) -> bool;

    /// Whether its store was made without a state.
    fn is_stateless(&self) -> bool;

    /// The hold that keeps the most, of those that are not broken.
    fn lowest_hold(&self) -> Option<Hold>;

    /// How far the committed records have expired, going on from what was `found` of this history.
    /// Times before `young` are expired, and those after it are not credible. Blocks.
    fn find_expiry(&self, found: Expiry, young: Range<SystemTime>) -> Result<Expiry>;

    /// The first of the newest records that take no more than `bytes` on the disk together. Blocks.
    fn find_size(&self, bytes: u64) -> Result<u64>;

    /// The files whose locks tell who writes and reads it.
    fn lock_files(&self) -> Vec<PathBuf>;

    /// Waits for the submits that are in line already, and holds up all others. Only a task of the
    /// library's may call this, since they then depend on its being polled.
    fn guard_install(&self) -> impl Future<Output = Result<InstallGuard>> + Send;

    /// The note of an intent that is neither fulfilled nor cancelled.
    fn intent(&self) -> Result<Option<Bytes>>;

    /// Keeps compaction that is not forced from dropping the records from `index` on.
    fn set_compaction_floor(&self, index: u64);

    /// A read-only journal that keeps all that is durable now on the disk, whatever is compacted.
    fn pinned_view(&self) -> impl Future<Output = Result<Self>> + Send;

    /// Gives spare segments back, since something else has found the disk full.
    fn release_spares(&self);

    /// Stops the journal as a failed sync of its own would.
    fn fail(&self, cause: Error);

    fn history(&self) -> History;

    /// Notified when the log, its commit index or a hold changes, or the journal fails or closes.
    fn changes(&self) -> &Signal;

    /// Fails if the journal has failed or begun to close.
    fn check(&self) -> Result<()>;

    /// Fails too if it is read-only.
    fn check_writable(&self) -> Result<()>;

    /// A handle whose writes, paged reads and terms wait out a shortage of descriptors or memory,
    /// for a Raft library, which takes any error for its end.
    #[must_use]
    fn patient(self) -> Self;

    /// Like [`Journal::term`], with the error if there is one.
    fn try_term(&self, index: u64) -> Result<Option<u64>>;

    /// The highest position among the accepted records through `index`, which may be the base.
    /// Blocks.
    fn position_through(&self, index: u64) -> Result<Option<u64>>;

    /// The named values as the batch of the record `index` left them. Blocks, and reads that
    /// record's segment, to which no commit of this journal's own may be under way.
    fn values_at(&self, index: u64) -> Result<Vec<(String, Bytes)>>;

    /// The same for that record and some after it. A pinned view reads nothing for the records
    /// that it has replayed itself.
    fn value_history(&self, index: u64) -> Result<ValueHistory>;

    /// Frees what a pinned view remembers of the values at the records before `index`.
    fn forget_values_before(&self, index: u64);

    fn origin(&self) -> Origin;

    /// The first record that can be read. A read-only journal keeps compacted ones for its readers.
    fn readable_from(&self) -> u64;

    /// The bytes of the frames that a read-only journal, or its set, has met since it was opened.
    fn bytes_replayed(&self) -> u64;

    /// Begins a pass over the sealed segments.
    fn scrub(&self) -> Scrub;

    /// Heals what reads and the scrub have found: for a member, also in the shared journal.
    fn heal(&self, healing: &mut Healing<'_>) -> impl Future<Output = Result<()>> + Send;

    /// Says, for as long as the result lives, that somebody heals what is found.
    fn watch_for_damage(&self) -> DamageWatch;

    /// Whether somebody does, for this log or for its set.
    fn is_watched_for_damage(&self) -> bool;

    /// The file of the log's first segment. Names sort as segments do.
    fn oldest_file(&self) -> PathBuf;

    /// Fails as an open would if the log ends before the snapshot at `index`.
    fn check_reaches(&self, index: u64) -> Result<()>;

    /// For a set's member, the span of its records that lie in these records of the shared journal.
    fn records_within(&self, shared: Range<u64>) -> Option<Range<u64>>;

    /// The bytes of records accepted since the journal was opened.
    fn bytes_appended(&self) -> u64;
}

impl JournalExt for Journal {
    fn disk(&self) -> &Disk {
        self.view().disk()
    }

    fn is_read_only(&self) -> bool {
        self.view().options.read_only
    }

    fn is_stateless(&self) -> bool {
        self.view().log().state().is_stateless()
    }

    fn lowest_hold(&self) -> Option<Hold> {
        let log = self.view().log();
        let holds = log.state().named.holds.iter().filter(|(_, hold)| !hold.broken);
        holds.min_by_key(|(_, hold)| hold.from).map(Hold::of)
    }

    fn find_expiry(&self, found: Expiry, young: Range<SystemTime>) -> Result<Expiry> {
        read::find_expiry(self.view(), found, Time::of(young.start)..Time::of(young.end))
    }

    fn find_size(&self, bytes: u64) -> Result<u64> {
        read::find_size(self.view(), bytes)
    }

    fn lock_files(&self) -> Vec<PathBuf> {
        let view = self.membership().map_or(self, |member| member.shared()).view();
        let pins = view.options.is_shared.then(|| view.dir.path.with_file_name(PINS_FILE));
        pins.into_iter().chain([view.dir.path_of(Name::Lock)]).collect()
    }

    async fn guard_install(&self) -> Result<InstallGuard> {
        InstallGuard::take(self).await
    }

    fn intent(&self) -> Result<Option<Bytes>> {
        Ok(Intent::decode(&self.view().log().state().named.intent)?.map(|intent| intent.note))
    }

    fn set_compaction_floor(&self, index: u64) {
        self.view().change().set_compaction_floor(index);
    }

    async fn pinned_view(&self) -> Result<Self> {
        if let Some(member) = self.membership() {
            return member.pinned_view().await;
        }
        let options = Options::of_a_pinned_view(self.disk(), &self.view().options.budget);
        Self::open(self.dir(), options).await
    }

    fn release_spares(&self) {
        self.writer().into_iter().for_each(|writer| writer.committer().release_spares());
    }

    fn fail(&self, cause: Error) {
        self.stop(cause);
    }

    fn history(&self) -> History {
        History(self.view().log().watch(u64::MAX))
    }

    fn changes(&self) -> &Signal {
        self.view().changes()
    }

    fn check(&self) -> Result<()> {
        self.view().status.check()
    }

    fn check_writable(&self) -> Result<()> {
        self.writer().and_then(|_| self.check())
    }

    fn patient(mut self) -> Self {
        self.patient = true;
        self
    }

    fn try_term(&self, index: u64) -> Result<Option<u64>> {
        self.read_term(index)
    }

    fn position_through(&self, index: u64) -> Result<Option<u64>> {
        match self.base() {
            Some(base) if base.index == index => Ok(base.position),
            _ if self.last_position().is_none() => Ok(None),
            _ => Ok(refreshing(self.view(), || read::stamp_of(self.view(), index))?.position),
        }
    }

    fn values_at(&self, index: u64) -> Result<Vec<(String, Bytes)>> {
        refreshing(self.view(), || read::values_at(self.view(), index))
    }

    fn value_history(&self, index: u64) -> Result<ValueHistory> {
        refreshing(self.view(), || read::value_history(self.view(), index))
    }

    fn forget_values_before(&self, index: u64) {
        self.view().change().forget_values_before(index);
    }

    fn origin(&self) -> Origin {
        let log = self.view().log();
        Origin { journal: log.active().header.journal.0, cuts: log.state().cuts }
    }

    fn readable_from(&self) -> u64 {
        self.view().log().readable_from()
    }

    fn bytes_replayed(&self) -> u64 {
        self.membership().map_or(self, |member| member.shared()).view().log().bytes_replayed()
    }

    fn scrub(&self) -> Scrub {
        Scrub::new(self.view())
    }

    async fn heal(&self, healing: &mut Healing<'_>) -> Result<()> {
        crate::set::heal_journal(self, healing).await
    }

    fn watch_for_damage(&self) -> DamageWatch {
        DamageWatch::new(self.view())
    }

    fn is_watched_for_damage(&self) -> bool {
        DamageWatch::is_kept(self.view())
    }

    fn oldest_file(&self) -> PathBuf {
        self.view().dir.path_of(Name::Segment(self.view().log().oldest().header.seq))
    }

    fn check_reaches(&self, index: u64) -> Result<()> {
        let short = short_of_snapshot(&self.view().dir.path, self.view().log().state(), index);
        short.map_or(Ok(()), |damage| Err(damage.into()))
    }

    fn records_within(&self, shared: Range<u64>) -> Option<Range<u64>> {
        let log = self.view().log();
        let within = log.addresses().within(shared, log.state().next)?;
        Some(within.start.max(log.state().first)..within.end)
    }

    fn bytes_appended(&self) -> u64 {
        self.view().log().bytes_appended()
    }
}
