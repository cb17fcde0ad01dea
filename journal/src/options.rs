//! How a journal is opened.

use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::{Disk, Io};

use crate::budget::{Budget, BudgetExt};
use crate::limits::{
    MAX_BATCH_BYTES, MAX_NAME_BYTES, MAX_SEGMENT_SIZE, MAX_SHARED_SIZE, MIN_SEGMENT_SIZE,
    MIN_SHARED_SIZE,
};

/// Who decides that a record is committed. Chosen at creation, and recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitBy {
    /// Readers and snapshots take every durable record as committed. Truncation still may remove
    /// those above the [stored commit index](crate::Journal::commit_index).
    #[default]
    Journal,
    /// Only the commit index counts, as for a replica.
    Caller,
}

/// What an open expects to find.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Existence {
    /// Open it, or create it if there is none.
    #[default]
    Any,
    /// Fail with [`ErrorKind::NotFound`] if there is none, so that a wrong mount is not taken for
    /// an empty log.
    MustExist,
    /// Fail with [`ErrorKind::AlreadyExists`] if there is one.
    MustBeNew,
}

/// How a journal is opened. All but the label and who commits may differ from run to run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) segment_size: u64,
    pub(crate) max_batch_bytes: usize,
    pub(crate) queue_bytes: usize,
    pub(crate) cache_bytes: usize,
    pub(crate) pad_commits: bool,
    pub(crate) direct_io: bool,
    pub(crate) write_through: bool,
    pub(crate) mmap: bool,
    pub(crate) read_only: bool,
    pub(crate) existence: Existence,
    pub(crate) label: Option<String>,
    pub(crate) commit_by: Option<CommitBy>,
    pub(crate) stateless: Option<bool>,
    pub(crate) budget: Budget,
    pub(crate) must_reach: Option<u64>,
    pub(crate) shared_size: Option<u64>,
    pub(crate) tiny_shared_size: Option<u64>,
    /// Whether the journal is the shared one of a set.
    pub(crate) is_shared: bool,
    /// Whether a read-only journal remembers the changes to values that it replays.
    pub(crate) records_values: bool,
    io: Io,
    disk: Option<Disk>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_size: 64 << 20,
            max_batch_bytes: 256 << 20,
            queue_bytes: 16 << 20,
            cache_bytes: 4 << 20,
            pad_commits: false,
            direct_io: true,
            write_through: false,
            mmap: true,
            read_only: false,
            existence: Existence::Any,
            label: None,
            commit_by: None,
            stateless: None,
            budget: Budget::process_wide(),
            must_reach: None,
            shared_size: None,
            tiny_shared_size: None,
            is_shared: false,
            records_values: false,
            io: Io::Auto,
            disk: None,
        }
    }
}

impl Options {
    /// Those of a read-only journal or set from which a backup reads.
    pub(crate) fn of_a_pinned_view(disk: &Disk, budget: &Budget) -> Self {
        // Without maps, since their pages would count as this process's memory.
        let options = Self { records_values: true, ..Self::default() }.read_only(true).mmap(false);
        options.disk(disk.clone()).budget(budget.clone())
    }

    /// The most that a segment file takes, from 64 KiB to 1 GiB; 64 MiB by default. A young
    /// journal starts with smaller ones, and only a batch that does not fit gets a larger one.
    /// Where named values and holds would take over a quarter of each, segments grow to match.
    pub fn segment_size(self, bytes: u64) -> Self {
        Self { segment_size: bytes, ..self }
    }

    /// The most record data in one batch, up to 512 MiB; 256 MiB by default.
    pub fn max_batch_bytes(self, bytes: usize) -> Self {
        Self { max_batch_bytes: bytes, ..self }
    }

    /// How much may be accepted and not yet durable before submits wait; 16 MiB by default. An
    /// empty queue takes a batch of any size.
    pub fn queue_bytes(self, bytes: usize) -> Self {
        Self { queue_bytes: bytes, ..self }
    }

    /// How much of the log's end is kept in memory for readers; 4 MiB by default.
    pub fn cache_bytes(self, bytes: usize) -> Self {
        Self { cache_bytes: bytes, ..self }
    }

    /// Starts each commit on a fresh 4 KiB block, for devices that can spoil a sector while
    /// rewriting it. Off by default, since a small commit then takes 4 KiB.
    pub fn pad_commits(self, pad: bool) -> Self {
        Self { pad_commits: pad, ..self }
    }

    /// Whether to write past the page cache where the file system allows it. On by default.
    pub fn direct_io(self, direct: bool) -> Self {
        Self { direct_io: direct, ..self }
    }

    /// Whether a commit that is one write makes itself durable, as with `O_DSYNC`, in place of a sync
    /// after it. It is as durable either way when it is acknowledged.
    ///
    /// Off by default. It spares [`Io::Uring`] a round trip, and lets a disk with FUA skip the flush
    /// of its cache. That makes some machines faster and others far slower, so measure it under the
    /// real load: `cairnlog bench` gives a first answer.
    pub fn write_through(self, through: bool) -> Self {
        Self { write_through: through, ..self }
    }

    /// Whether sealed segments are read through memory maps. On by default. Without maps every
    /// read is a copy, but a failing device can only cause an error, never `SIGBUS`.
    ///
    /// A read-only open maps only what a writer had closed by then, and copies the rest.
    pub fn mmap(self, mmap: bool) -> Self {
        Self { mmap, ..self }
    }

    /// Opens without changing anything, also beside a writer in another process. The journal
    /// must exist. See [`Journal::refresh`](crate::Journal::refresh).
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Whether the journal must exist already, or must not.
    pub fn existence(self, existence: Existence) -> Self {
        Self { existence, ..self }
    }

    /// The application's name for this journal, such as its cluster and partition. It is recorded
    /// at creation; a later open that names another fails with [`ErrorKind::WrongLabel`].
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// Who commits. It is recorded at creation, and a later open that names another fails.
    pub fn commit_by(self, who: CommitBy) -> Self {
        Self { commit_by: Some(who), ..self }
    }

    /// For a [set](crate::JournalSet): how large its shared journal grows before records are moved
    /// to their members, from 4 MiB to 8 GiB. It is remembered, and is 128 MiB at first.
    ///
    /// An open reads that much. With more, more records are compacted before they must be moved.
    pub fn shared_size(self, bytes: u64) -> Self {
        Self { shared_size: Some(bytes), ..self }
    }

    /// The budget to draw on, in place of the one that the whole process shares.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    /// Which driver writes to the real file system, unless a [`disk`](Self::disk) is given.
    pub fn io(self, io: Io) -> Self {
        Self { io, ..self }
    }

    /// The disk to use in place of the real file system, such as a simulated one.
    pub fn disk(self, disk: Disk) -> Self {
        Self { disk: Some(disk), ..self }
    }
}

/// What a store needs of its journal's [`Options`].
pub trait OptionsExt {
    /// Takes a log that ends before `index` for damaged, unless it holds an intent.
    fn must_reach(self, index: Option<u64>) -> Self;

    /// Whether the store has no state. It is recorded at creation, and checked at later opens.
    #[must_use]
    fn stateless(self, stateless: impl Into<Option<bool>>) -> Self;

    /// A shared size below the limit, so that a simulation moves records often. It is not remembered.
    #[must_use]
    fn tiny_shared_size(self, bytes: u64) -> Self;

    /// The label, if one was given.
    fn stated_label(&self) -> Option<&str>;

    /// The segment size.
    fn stated_segment_size(&self) -> u64;

    /// The disk that these options select.
    fn open_disk(&self) -> Result<Disk>;

    /// Checks them against the limits.
    fn check(&self) -> Result<()>;
}

impl OptionsExt for Options {
    fn must_reach(self, index: Option<u64>) -> Self {
        Self { must_reach: index, ..self }
    }

    fn stateless(self, stateless: impl Into<Option<bool>>) -> Self {
        Self { stateless: stateless.into(), ..self }
    }

    fn tiny_shared_size(self, bytes: u64) -> Self {
        Self { tiny_shared_size: Some(bytes), ..self }
    }

    fn stated_label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    fn stated_segment_size(&self) -> u64 {
        self.segment_size
    }

    fn open_disk(&self) -> Result<Disk> {
        let real = || {
            Disk::new(self.io).map_err(|error| match error.kind() {
                std::io::ErrorKind::WouldBlock => error.into(),
                _ => Error::new(ErrorKind::Unsupported, error.to_string()),
            })
        };
        self.disk.clone().map_or_else(real, Ok)
    }

    fn check(&self) -> Result<()> {
        let problem = if !(MIN_SEGMENT_SIZE..=MAX_SEGMENT_SIZE).contains(&self.segment_size) {
            format!(
                "the segment size must be from 64 KiB to 1 GiB, not {} bytes",
                self.segment_size
            )
        } else if self.max_batch_bytes > MAX_BATCH_BYTES {
            format!("the batch limit can be at most 512 MiB, not {} bytes", self.max_batch_bytes)
        } else if self.label.as_ref().is_some_and(|label| label.len() > MAX_NAME_BYTES) {
            format!("a label can have at most {MAX_NAME_BYTES} bytes")
        } else if let Some(size) =
            self.shared_size.filter(|size| !(MIN_SHARED_SIZE..=MAX_SHARED_SIZE).contains(size))
        {
            format!("the shared size must be from 4 MiB to 8 GiB, not {size} bytes")
        } else if self.read_only && self.existence == Existence::MustBeNew {
            "a journal that must be new cannot be opened read-only".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidInput, problem))
    }
}
