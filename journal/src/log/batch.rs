//! What a caller asks the journal to do in one atomic step.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use cairnlog_base::internal::ErrorExt;
use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::internal::{out_of_memory, prefetch};

use super::{Base, Entry, RecordWriter, Watch};
use crate::format::op::Op;
use crate::format::record;
use crate::format::time::{Time, TimeRun, Times};
use crate::limits::{MAX_BATCH_BYTES, MAX_ENCODED_BATCH_BYTES, MAX_INDEX};

/// How far ahead of a batch's end memory is asked for.
const PREFETCH: usize = 4 << 10;

/// Changes that happen in the order given, all or none, at the cost of one write and one sync.
///
/// Building a batch copies and checksums its records on the caller's thread. Mistakes, and a
/// lack of memory for the copy, surface when it is submitted, and then nothing of it happens.
///
/// ```
/// use cairnlog_journal::{Batch, Entry};
///
/// let batch = Batch::new()
///     .truncate_after(41)
///     .append(Entry::new(b"from the new leader").term(7))
///     .set_value("vote", b"node-3");
/// assert_eq!(batch.record_count(), 1);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Batch {
    encoded: Vec<u8>,
    requests: Vec<Request>,
    records: u64,
    data_bytes: usize,
    mistake: Option<Error>,
}

#[derive(Clone, Debug)]
pub(crate) enum Request {
    Append(Run),
    Expect {
        index: u64,
    },
    StartAt {
        index: u64,
    },
    TruncateFrom {
        index: u64,
    },
    Compact {
        through: u64,
        force: bool,
    },
    Reset(Base),
    /// Has the batch begin a new segment, unless the active one has no frames.
    NewSegment,
    /// Breaks the hold if it keeps a record before this index.
    BreakHold {
        name: String,
        before: u64,
    },
    /// Gives a whole log a base, just before its first record.
    GoOnFrom {
        index: u64,
        term: u64,
    },
    Commit {
        through: u64,
    },
    SetValue {
        name: String,
        value: Bytes,
    },
    RemoveValue {
        name: String,
    },
    Hold {
        name: String,
        from: u64,
    },
    Checkpoint {
        name: String,
    },
    Release {
        name: String,
    },
    Stands {
        watch: Arc<Watch>,
        through: u64,
    },
    /// An operation that was checked before, with its records.
    Resolved(Op, Bytes),
}

/// Consecutive records of one term.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) count: u64,
    pub(crate) term: Option<u64>,
    /// Where they lie in the batch's encoded records.
    pub(crate) bytes: Range<usize>,
    /// The first and the last position among them.
    pub(crate) positions: Option<(u64, u64)>,
    pub(crate) times: Times,
}

/// A batch that has passed the checks that need no journal.
#[derive(Debug, Default)]
pub(crate) struct Frozen {
    pub(crate) encoded: Bytes,
    /// The memory that any slice of `encoded` keeps alive.
    pub(crate) allocated: usize,
    pub(crate) requests: Vec<Request>,
}

impl Batch {
    /// A batch that does nothing. Writing it waits for all that was accepted before.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty batch with room for `records` records holding `data_bytes` in all.
    pub fn with_capacity(records: usize, data_bytes: usize) -> Self {
        let bytes =
            records.saturating_mul(16).saturating_add(data_bytes).min(MAX_ENCODED_BATCH_BYTES);
        let mut batch = Self::default();
        // Only a hint: a record that then finds no memory says so.
        _ = batch.encoded.try_reserve_exact(bytes);
        batch
    }

    /// Appends a record.
    pub fn append<'a>(mut self, entry: impl Into<Entry<'a>>) -> Self {
        self.push(entry);
        self
    }

    /// Appends a record, for use in a loop.
    pub fn push<'a>(&mut self, entry: impl Into<Entry<'a>>) {
        let entry @ Entry { data, position, .. } = entry.into();
        self.records += 1;
        self.data_bytes = self.data_bytes.saturating_add(data.len());
        if self.data_bytes > MAX_BATCH_BYTES || self.encoded.len() > MAX_ENCODED_BATCH_BYTES {
            return; // No journal will take it, so it need not grow.
        }
        // No more, since a buffer that is full is frozen without another allocation.
        if !self.reserve(record::len(position, data)) {
            return;
        }
        let (start, room) = (self.encoded.len(), self.encoded.spare_capacity_mut());
        // A large batch's memory is cold, and the copy would wait for each line of it.
        let coming = PREFETCH..PREFETCH + data.len().min(PREFETCH) + record::MAX_OVERHEAD;
        prefetch(room.get(coming).unwrap_or_default());
        record::put(&mut self.encoded, position, data);
        self.note_record(start, entry);
    }

    /// Appends a record that `write` encodes straight into the batch, which saves a buffer and a
    /// copy. `entry` gives its term, position and time, and any bytes that come first.
    ///
    /// If `write` fails or panics, the batch is as it was before.
    ///
    /// ```
    /// use std::io::Write;
    /// use cairnlog_journal::{Batch, Entry};
    ///
    /// let mut batch = Batch::new();
    /// batch.push_with(Entry::new(b"").term(7), |out| write!(out, "order {}", 42))?;
    /// assert_eq!(batch.data_bytes(), "order 42".len());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn push_with<'a, E>(
        &mut self,
        entry: impl Into<Entry<'a>>,
        write: impl FnOnce(&mut RecordWriter<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (entry, start) = (entry.into(), self.encoded.len());
        if start > MAX_ENCODED_BATCH_BYTES || !self.reserve(record::MAX_OVERHEAD) {
            self.records += 1;
            return Ok(()); // It will be refused already.
        }
        let mut out = RecordWriter::new(&mut self.encoded, entry.position, self.data_bytes);
        // The writer remembers a failure.
        _ = out.write_all(entry.data);
        write(&mut out)?;
        let written @ (Ok(len) | Err(len)) = out.finish();
        (self.records, self.data_bytes) = (self.records + 1, self.data_bytes.saturating_add(len));
        match written {
            Ok(_) => self.note_record(start, entry),
            // If it is too large, that is reported first.
            Err(_) => self.note_no_memory(len),
        }
        Ok(())
    }

    /// Notes the record that `encoded` has from `start` on.
    #[inline]
    fn note_record(&mut self, start: usize, Entry { term, position, time, .. }: Entry<'_>) {
        let joins = |run: &Run| term.is_none() || term == run.term;
        if !matches!(self.requests.last(), Some(Request::Append(run)) if joins(run)) {
            let run = Run {
                count: 0,
                term,
                bytes: start..start,
                positions: None,
                times: Times::all(time),
            };
            self.requests.push(Request::Append(run));
        }
        let Some(Request::Append(run)) = self.requests.last_mut() else { unreachable!() };
        run.times.push(TimeRun { first: run.count, time });
        (run.count, run.bytes.end) = (run.count + 1, self.encoded.len());
        if let Some(position) = position {
            if let Err(mistake) = check_position(position, run.positions.map(|(_, last)| last)) {
                self.mistake.get_or_insert(mistake);
            }
            run.positions = Some((run.positions.map_or(position, |(first, _)| first), position));
        }
    }

    /// Appends a record of about `len` bytes, which `write` adds to the buffer that it is given.
    #[inline]
    pub(crate) fn push_item(&mut self, len: usize, time: Time, write: impl FnOnce(&mut Vec<u8>)) {
        self.records += 1;
        if !self.reserve(record::MAX_OVERHEAD + len) {
            return;
        }
        let start = self.encoded.len();
        record::put_with(&mut self.encoded, write);
        let end = self.encoded.len();
        match self.requests.last_mut() {
            Some(Request::Append(run)) => {
                run.times.push(TimeRun { first: run.count, time });
                (run.count, run.bytes.end) = (run.count + 1, end);
            }
            _ => {
                let run = Run {
                    count: 1,
                    term: None,
                    bytes: start..end,
                    positions: None,
                    times: Times::all(time),
                };
                self.requests.push(Request::Append(run));
            }
        }
    }

    pub(crate) fn encoded_len(&self) -> usize {
        self.encoded.len()
    }

    /// Makes room for `more` bytes, or else notes that the batch must fail.
    #[inline]
    fn reserve(&mut self, more: usize) -> bool {
        let encoded = &mut self.encoded;
        let found = encoded.try_reserve(more).or_else(|_| encoded.try_reserve_exact(more)).is_ok();
        if !found {
            self.note_no_memory(more);
        }
        found
    }

    #[cold]
    fn note_no_memory(&mut self, more: usize) {
        let what =
            format!("cannot make a batch of {} bytes", self.encoded.len().saturating_add(more));
        self.mistake.get_or_insert(Error::from(out_of_memory()).wrap(ErrorKind::Io, what));
    }

    /// Fails the batch with [`ErrorKind::Conflict`] unless the next record would get `index`.
    pub fn expect_index(self, index: u64) -> Self {
        self.with(Request::Expect { index })
    }

    /// Like [`expect_index`](Self::expect_index), but an empty journal that has never been
    /// compacted or reset starts at `index` instead, which may be 0.
    pub fn start_at(self, index: u64) -> Self {
        self.with(Request::StartAt { index })
    }

    /// Drops the records after `index`, if there are any. Fails with [`ErrorKind::Protected`] if
    /// one is at or below the commit index. Holds beyond the cut are pulled back to it.
    pub fn truncate_after(self, index: u64) -> Self {
        self.truncate_from(index.saturating_add(1))
    }

    /// Like [`truncate_after`](Self::truncate_after), but drops record `index` too.
    pub fn truncate_from(self, index: u64) -> Self {
        self.with(Request::TruncateFrom { index })
    }

    /// Drops the records through `index`, and frees the segments that held only those. Fails with
    /// [`ErrorKind::Protected`] past the end, a hold, a commit index of the caller's, or what a
    /// store's snapshots cover.
    pub fn compact_through(self, index: u64) -> Self {
        self.with(Request::Compact { through: index, force: false })
    }

    /// Compacts whatever stands in the way. Holds that it passes are marked broken, and past the
    /// end the log goes on at `index + 1`.
    pub fn force_compact_through(self, index: u64) -> Self {
        self.with(Request::Compact { through: index, force: true })
    }

    /// Drops all records and goes on after `base`, which counts as committed. Named values stay,
    /// and holds are marked broken. Fails with [`ErrorKind::Protected`] below the commit index.
    pub fn reset(self, base: Base) -> Self {
        self.with(Request::Reset(base))
    }

    /// Raises the commit index to `index`, which must be in the log. A lower one changes nothing.
    pub fn commit_through(self, index: u64) -> Self {
        self.with(Request::Commit { through: index })
    }

    /// Sets a small named value, such as a vote. See [`limits`](crate::limits).
    pub fn set_value(self, name: impl Into<String>, value: impl AsRef<[u8]>) -> Self {
        let value = Bytes::copy_from_slice(value.as_ref());
        self.with(Request::SetValue { name: name.into(), value })
    }

    /// Removes a named value, if it is there.
    pub fn remove_value(self, name: impl Into<String>) -> Self {
        self.with(Request::RemoveValue { name: name.into() })
    }

    /// Makes or moves a hold that keeps the records from `index` on from being compacted. `index`
    /// may be the next one. This also mends a broken hold.
    pub fn hold_from(self, name: impl Into<String>, index: u64) -> Self {
        self.with(Request::Hold { name: name.into(), from: index })
    }

    /// Makes the record that this batch has just appended a checkpoint: a hold that keeps all that
    /// a backup at that record needs, which in a store includes a snapshot. It replaces any hold of
    /// that name, and ends on release, with a store's backup, or when the record is truncated.
    pub fn checkpoint(self, name: impl Into<String>) -> Self {
        self.with(Request::Checkpoint { name: name.into() })
    }

    /// Removes a hold or a checkpoint, if it is there.
    pub fn release_hold(self, name: impl Into<String>) -> Self {
        self.with(Request::Release { name: name.into() })
    }

    /// Does all that `later` does, after this.
    pub fn then(mut self, later: Self) -> Self {
        let shift = self.encoded.len();
        if self.reserve(later.encoded.len()) {
            self.encoded.extend_from_slice(&later.encoded);
        }
        self.requests.extend(later.requests.into_iter().map(|mut request| {
            if let Request::Append(run) = &mut request {
                run.bytes = run.bytes.start + shift..run.bytes.end + shift;
            }
            request
        }));
        self.records += later.records;
        self.data_bytes = self.data_bytes.saturating_add(later.data_bytes);
        Self { mistake: self.mistake.or(later.mistake), ..self }
    }

    /// How many records it appends.
    pub fn record_count(&self) -> u64 {
        self.records
    }

    /// The size of its records' data.
    pub fn data_bytes(&self) -> usize {
        self.data_bytes
    }

    /// Whether it does nothing.
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.records == 0
    }

    pub(crate) fn with(mut self, request: Request) -> Self {
        self.requests.push(request);
        self
    }

    pub(crate) fn freeze(self, max_batch_bytes: usize) -> Result<Frozen> {
        check_size(self.data_bytes, max_batch_bytes)?;
        check_size(self.encoded.len(), MAX_ENCODED_BATCH_BYTES)?;
        let allocated = self.encoded.capacity();
        let frozen = Frozen { encoded: self.encoded.into(), allocated, requests: self.requests };
        self.mistake.map_or(Ok(frozen), Err)
    }
}

impl Frozen {
    /// A batch of operations that were checked before, each with its records if it is an append.
    pub(crate) fn of(ops: impl IntoIterator<Item = (Op, Bytes)>) -> Self {
        let requests = ops.into_iter().map(|(op, records)| Request::Resolved(op, records));
        Self { requests: requests.collect(), ..Self::default() }
    }
}

pub(crate) fn check_size(bytes: usize, limit: usize) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    let message = format!("a batch of {bytes} bytes is over the limit of {limit}");
    Err(Error::new(ErrorKind::TooLarge, message))
}

pub(super) fn check_position(position: u64, previous: Option<u64>) -> Result<()> {
    let message = match previous {
        Some(previous) if position <= previous => {
            format!("position {position} does not rise above the last one, {previous}")
        }
        _ if position > MAX_INDEX => format!("a position can be at most {MAX_INDEX}"),
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::InvalidInput, message))
}
