//! How a store is opened.

use std::time::Duration;

use cairnlog_journal::internal::OptionsExt;
use cairnlog_snapshot::internal::StoreOptionsExt;

use crate::{Budget, CommitBy, Disk, DriverKind, Existence, Io, Retention};

/// How a store is opened. All but the label, who commits and whether it is stateless may differ from run to run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) journal: cairnlog_journal::Options,
    pub(crate) snapshots: cairnlog_snapshot::Options,
    pub(crate) read_only: bool,
    pub(crate) existence: Existence,
    pub(crate) labelled: bool,
    pub(crate) auto_compact: bool,
    pub(crate) retention: Option<Retention>,
    #[cfg_attr(not(feature = "metrics"), expect(dead_code))]
    pub(crate) own_metrics: bool,
    pub(crate) scrub_interval: Option<Duration>,
    pub(crate) budget: Option<Budget>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            journal: cairnlog_journal::Options::default(),
            snapshots: cairnlog_snapshot::Options::default().managed(),
            read_only: false,
            existence: Existence::Any,
            labelled: false,
            auto_compact: true,
            retention: None,
            own_metrics: false,
            scrub_interval: Some(Duration::from_secs(6 * 60 * 60)),
            budget: None,
        }
    }
}

impl Options {
    /// The most that a segment file takes, from 64 KiB to 1 GiB; 64 MiB by default. A young
    /// journal starts with smaller ones, and only a batch that does not fit gets a larger one.
    /// Where named values and holds would take over a quarter of each, segments grow to match.
    pub fn segment_size(self, bytes: u64) -> Self {
        Self { journal: self.journal.segment_size(bytes), ..self }
    }

    /// The most record data in one batch, up to 512 MiB; 256 MiB by default.
    pub fn max_batch_bytes(self, bytes: usize) -> Self {
        Self { journal: self.journal.max_batch_bytes(bytes), ..self }
    }

    /// How much may be accepted and not yet durable before submits wait; 16 MiB by default.
    pub fn queue_bytes(self, bytes: usize) -> Self {
        Self { journal: self.journal.queue_bytes(bytes), ..self }
    }

    /// How much of the log's end is kept in memory for readers; 4 MiB by default.
    pub fn cache_bytes(self, bytes: usize) -> Self {
        Self { journal: self.journal.cache_bytes(bytes), ..self }
    }

    /// Starts each commit on a fresh 4 KiB block, for devices that can spoil a sector while
    /// rewriting it. Off by default.
    pub fn pad_commits(self, pad: bool) -> Self {
        Self { journal: self.journal.pad_commits(pad), ..self }
    }

    /// Whether the journal writes past the page cache where it can. On by default.
    pub fn direct_io(self, direct: bool) -> Self {
        Self { journal: self.journal.direct_io(direct), ..self }
    }

    /// Whether a commit that is one write makes itself durable, as with `O_DSYNC`, in place of a sync
    /// after it. It is as durable either way when it is acknowledged.
    ///
    /// Off by default. It spares [`Io::Uring`] a round trip, and lets a disk with FUA skip the flush
    /// of its cache. That makes some machines faster and others far slower, so measure it under the
    /// real load: `cairnlog bench` gives a first answer.
    pub fn write_through(self, through: bool) -> Self {
        Self { journal: self.journal.write_through(through), ..self }
    }

    /// Whether sealed segments are read through memory maps. On by default. Without maps every
    /// read is a copy, but a failing device can only cause an error, never `SIGBUS`.
    ///
    /// A read-only open maps only what a writer had closed by then, and copies the rest.
    pub fn mmap(self, mmap: bool) -> Self {
        Self { journal: self.journal.mmap(mmap), ..self }
    }

    /// Who commits. It is recorded at creation, and a later open that names another fails.
    pub fn commit_by(self, who: CommitBy) -> Self {
        Self { journal: self.journal.commit_by(who), ..self }
    }

    /// Which driver writes to the real file system.
    pub fn io(self, io: Io) -> Self {
        Self { journal: self.journal.io(io), ..self }
    }

    /// The disk to use in place of the real file system, such as a simulated one.
    pub fn disk(self, disk: Disk) -> Self {
        Self { journal: self.journal.disk(disk), ..self }
    }

    /// Opens without changing anything, also beside a writer in another process. The store must
    /// exist. Until it is closed, the writer keeps the snapshots and segments that it shows.
    pub fn read_only(self, read_only: bool) -> Self {
        let journal = self.journal.read_only(read_only);
        Self { journal, snapshots: self.snapshots.read_only(read_only), read_only, ..self }
    }

    /// Whether the store must exist already, or must not.
    pub fn existence(self, existence: Existence) -> Self {
        Self { journal: self.journal.existence(existence), existence, ..self }
    }

    /// The application's name for this store, such as its cluster and partition. It is recorded
    /// at creation. An open that names another, and a snapshot that arrives with another, fail
    /// with [`ErrorKind::WrongLabel`](crate::ErrorKind::WrongLabel).
    pub fn label(self, label: impl Into<String>) -> Self {
        let label = label.into();
        let journal = self.journal.label(label.clone());
        Self { journal, snapshots: self.snapshots.label(label), labelled: true, ..self }
    }

    /// How many sound snapshots stay after a new one, besides reserved ones; 2 by default.
    pub fn keep_snapshots(self, count: usize) -> Self {
        Self { snapshots: self.snapshots.keep(count), ..self }
    }

    /// Whether the log is compacted after each snapshot, up to the oldest that is kept. On by
    /// default. A Raft library turns it off, and forces compaction when it sees fit.
    pub fn auto_compact(self, auto_compact: bool) -> Self {
        Self { auto_compact, ..self }
    }

    /// Which records the store keeps, while it is open for writing. This takes the place of
    /// [compaction after each snapshot](Self::auto_compact): records within the limits stay.
    pub fn retention(self, retention: impl Into<Option<Retention>>) -> Self {
        Self { retention: retention.into(), ..self }
    }

    /// Whether the store is a plain topic, from which no state is built. It then takes no snapshot,
    /// and needs none to be compacted, to be sound or to be backed up.
    ///
    /// It is recorded at creation, and a later open that names the other kind fails.
    pub fn stateless(self, stateless: bool) -> Self {
        Self { journal: self.journal.stateless(stateless), ..self }
    }

    /// For a set's member, with the feature `metrics`: whether it has series of its own. By default
    /// it only counts towards its set's.
    pub fn own_metrics(self, own_metrics: bool) -> Self {
        Self { own_metrics, ..self }
    }

    /// The pause between two background scrubs, or none for no scrubs; 6 hours by default. The
    /// first comes within ten minutes of opening, so that frequent restarts do not put it off.
    pub fn scrub_interval(self, interval: impl Into<Option<Duration>>) -> Self {
        Self { scrub_interval: interval.into(), ..self }
    }

    /// For a [set](crate::StoreSet): how large its shared journal grows before records are moved to
    /// their members, from 4 MiB to 8 GiB. It is remembered, and is 128 MiB at first.
    ///
    /// An open reads that much. With more, more records are compacted before they must be moved.
    pub fn shared_size(self, bytes: u64) -> Self {
        Self { journal: self.journal.shared_size(bytes), ..self }
    }

    /// The budget to draw on, in place of the one that the whole process shares.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget: Some(budget), ..self }
    }

    pub(crate) fn budget_on(&self, disk: &Disk) -> Budget {
        self.budget.clone().unwrap_or_else(|| match disk.kind() {
            // A simulation has its own clock, and must not depend on its neighbours.
            DriverKind::Simulated => Budget::default(),
            _ => Budget::process_wide(),
        })
    }
}
