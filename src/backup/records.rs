//! The log as a stream of bytes, cut so that the same records mostly give the same pieces. No I/O.

use std::collections::BTreeSet;

use cairnlog_base::internal::ErrorExt;
use cairnlog_disk::internal::out_of_memory;
use cairnlog_journal::internal::{NO_TIME, time_of, with_time};

use super::PIECE;
use super::buffer::{Buffer, Pool};
use crate::limits::journal::MAX_BATCH_BYTES;
use crate::{Batch, Bytes, Entry, Error, ErrorKind, Record, Result};

const HAS_POSITION: u32 = 1 << 30;
const HAS_TERM: u32 = 1 << 31;
/// In place of a length, which is never so high: the time of the records from here on follows.
const NEW_TIME: u32 = HAS_POSITION - 1;
const LONGEST_HEAD: usize = 4 + 8 + 8;
const TIME_LEN: usize = 4 + 8;
/// The last piece of the previous backup is sent again, and so grows, until it has this size.
const WORTH_KEEPING: usize = 16 << 10;

/// Whether a piece ends with this record. That depends on no other, so a log that has been
/// compacted is still cut in the same places: about once in the length of a full piece.
fn ends_piece(index: u64, len: usize) -> bool {
    let mixed = (index ^ index >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    ((mixed >> 32) as usize % PIECE) < len
}

#[derive(Debug)]
pub(super) struct Encoder<I> {
    records: I,
    /// Where the pieces of the previous backup end.
    known_ends: BTreeSet<u64>,
    /// The first record that is not wholly written.
    next: u64,
    term: Option<u64>,
    time: i64,
    has_times: bool,
    /// It did not fit in the last piece.
    waiting: Option<Record>,
    /// What is left of a record that is longer than a piece.
    rest: Bytes,
}

impl<I: Iterator<Item = Result<Record>>> Encoder<I> {
    pub(super) fn new(records: I, first: u64, known_ends: BTreeSet<u64>) -> Self {
        Self {
            records,
            known_ends,
            next: first,
            term: None,
            time: NO_TIME,
            has_times: false,
            waiting: None,
            rest: Bytes::new(),
        }
    }

    /// Whether any record so far has a time.
    pub(super) fn has_times(&self) -> bool {
        self.has_times
    }

    /// The next piece, after the index of the first record that it does not complete.
    pub(super) fn piece(&mut self, pool: &Pool) -> Result<Option<(u64, Buffer)>> {
        let mut out = pool.take(PIECE);
        if self.rest.is_empty() {
            self.fill(&mut out)?;
        }
        if !self.rest.is_empty() {
            out.push(&self.rest.split_to(self.rest.len().min(PIECE - out.len())));
            self.next += u64::from(self.rest.is_empty());
        }
        Ok((!out.is_empty()).then_some((self.next, out)))
    }

    fn fill(&mut self, out: &mut Buffer) -> Result<()> {
        let mut known_ends = self.known_ends.range(self.next..).copied().peekable();
        while let Some(record) = self.waiting.take().map(Ok).or_else(|| self.records.next()) {
            let record = record?;
            let len = LONGEST_HEAD + record.data().len();
            let is_new_time = time_of(&record) != self.time;
            let room = len + if is_new_time { TIME_LEN } else { 0 };
            if out.len() + room > PIECE && !out.is_empty() {
                self.waiting = Some(record);
                break;
            }
            if is_new_time {
                (self.time, self.has_times) = (time_of(&record), true);
                out.push(&NEW_TIME.to_le_bytes());
                out.push(&self.time.to_le_bytes());
            }
            let term = Some(record.term()).filter(|&term| self.term.replace(term) != Some(term));
            let flags =
                term.map_or(0, |_| HAS_TERM) | record.position().map_or(0, |_| HAS_POSITION);
            out.push(&(record.data().len() as u32 | flags).to_le_bytes());
            term.into_iter().chain(record.position()).for_each(|n| out.push(&n.to_le_bytes()));
            if room > PIECE {
                self.rest = record.into_data();
                break;
            }
            out.push(record.data());
            self.next += 1;
            while known_ends.next_if(|&end| end < self.next).is_some() {}
            let known = known_ends.peek() == Some(&self.next);
            if ends_piece(record.index(), len) || (known && out.len() >= WORTH_KEEPING) {
                break;
            }
        }
        Ok(())
    }
}

/// What precedes a record's data.
#[derive(Clone, Copy, Debug)]
struct Head {
    len: usize,
    term: Option<u64>,
    position: Option<u64>,
    time: i64,
}

impl Head {
    /// `time` is that of the record before, and then this one's.
    fn take(bytes: &mut &[u8], time: &mut i64) -> Option<Self> {
        if let Some(rest) = bytes.strip_prefix(&NEW_TIME.to_le_bytes()) {
            let (new, rest) = rest.split_first_chunk()?;
            (*time, *bytes) = (i64::from_le_bytes(*new), rest);
        }
        let word = u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?);
        let mut number = || Some(u64::from_le_bytes(*bytes.split_off(..8)?.first_chunk()?));
        let term = if word & HAS_TERM == 0 { None } else { Some(number()?) };
        let position = if word & HAS_POSITION == 0 { None } else { Some(number()?) };
        let len = (word & !(HAS_TERM | HAS_POSITION)) as usize;
        let head = Self { len, term, position, time: *time };
        (len <= MAX_BATCH_BYTES).then_some(head)
    }

    fn entry(self, data: &[u8]) -> Entry<'_> {
        let entry = self.term.into_iter().fold(Entry::new(data), Entry::term);
        with_time(self.position.into_iter().fold(entry, Entry::position), self.time)
    }
}

/// A record without a term has that of the one before, here as in a batch.
#[derive(Debug)]
pub(super) struct Decoder {
    time: i64,
    /// A record that is longer than a piece, and its data so far.
    long: Option<(Head, Vec<u8>)>,
}

impl Decoder {
    pub(super) fn new() -> Self {
        Self { time: NO_TIME, long: None }
    }

    /// The records that `piece` completes, in batches of about `batch_bytes`.
    pub(super) fn batches(&mut self, mut piece: &[u8], batch_bytes: usize) -> Result<Vec<Batch>> {
        let mut batches = Vec::new();
        if let Some((head, data)) = &mut self.long {
            let room = data.try_reserve_exact(head.len.saturating_sub(data.len()));
            room.map_err(|_| {
                Error::from(out_of_memory()).wrap(ErrorKind::Io, "cannot hold a record")
            })?;
            data.extend_from_slice(piece);
            if data.len() > head.len {
                return Err(malformed());
            } else if data.len() == head.len {
                batches.push(Batch::new().append(head.entry(data)));
                self.long = None;
            }
            return Ok(batches);
        }
        while !piece.is_empty() {
            let stop = piece.len().saturating_sub(batch_bytes);
            let mut batch = Batch::with_capacity(0, (piece.len() - stop) / 8 * 9);
            while piece.len() > stop {
                let head = Head::take(&mut piece, &mut self.time).ok_or_else(malformed)?;
                match piece.split_off(..head.len) {
                    Some(data) => batch.push(head.entry(data)),
                    None => self.long = Some((head, std::mem::take(&mut piece).to_vec())),
                }
            }
            batches.push(batch);
        }
        Ok(batches)
    }

    pub(super) fn finish(self) -> Result<()> {
        self.long.map_or(Ok(()), |_| Err(malformed()))
    }
}

fn malformed() -> Error {
    Error::new(ErrorKind::InvalidInput, "its records are malformed")
}
