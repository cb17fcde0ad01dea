//! The log as a stream of bytes, cut so that the same records mostly give the same pieces.

use std::collections::{BTreeMap, BTreeSet};

use cairnlog_base::internal::ErrorExt;
use cairnlog_base::internal::tagged::{self, REQUIRED};
use cairnlog_disk::internal::out_of_memory;
use cairnlog_journal::internal::{NO_TIME, time_of, with_time};

use super::text;
use crate::backup::PIECE;
use crate::backup::buffer::{Buffer, Pool};
use crate::limits::journal::{MAX_BATCH_BYTES, MAX_VALUES_BYTES};
use crate::{Bytes, Entry, Error, ErrorKind, Record, Result};

const HAS_POSITION: u32 = 1 << 30;
const HAS_TERM: u32 = 1 << 31;
/// In place of a length, which is never so high: the time of the records from here on follows.
const NEW_TIME: u32 = HAS_POSITION - 1;
/// Likewise: the changes to the values that the next record is the first to see.
const NEW_VALUES: u32 = HAS_POSITION - 2;
const SET_VALUE: u16 = REQUIRED | 0x31;
const REMOVE_VALUE: u16 = REQUIRED | 0x32;
const LONGEST_HEAD: usize = 4 + 8 + 8;
const TIME_LEN: usize = 4 + 8;
/// The last piece of the previous backup is sent again, and so grows, until it has this size.
pub(crate) const WORTH_KEEPING: usize = 16 << 10;

pub(crate) type Values = BTreeMap<String, Bytes>;
/// A value's name, and what it becomes unless it is removed.
pub(crate) type Change = (String, Option<Bytes>);

/// What turns the values `from` into the values `to`.
pub(crate) fn changes(from: &Values, to: &Values) -> Vec<Change> {
    let removed = from.keys().filter(|name| !to.contains_key(*name)).map(|name| (name, None));
    let set = to.iter().filter(|(name, value)| from.get(*name) != Some(value));
    let all = removed.chain(set.map(|(name, value)| (name, Some(value.clone()))));
    all.map(|(name, value)| (name.clone(), value)).collect()
}

/// A record, and the changes to the values since the one before it. A stream starts without values.
pub(crate) type Step = (Vec<Change>, Record);

/// Whether a piece ends with this record. That depends on no other, so a log that has been
/// compacted is still cut in the same places: about once in the length of a full piece.
fn ends_piece(index: u64, len: usize) -> bool {
    let mixed = (index ^ index >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    ((mixed >> 32) as usize % PIECE) < len
}

fn encode_changes(changes: &[Change]) -> Vec<u8> {
    let mut fields = Vec::new();
    for (name, value) in changes {
        let (name, len) = (name.as_bytes(), name.len() as u64);
        match value {
            Some(value) => tagged::put(&mut fields, SET_VALUE, &[len], &[name, value].concat()),
            None => tagged::put(&mut fields, REMOVE_VALUE, &[], name),
        }
    }
    [&NEW_VALUES.to_le_bytes()[..], &(fields.len() as u32).to_le_bytes(), &fields].concat()
}

#[derive(Debug)]
pub(crate) struct Encoder<I> {
    steps: I,
    /// Where the pieces of the previous backup end.
    known_ends: BTreeSet<u64>,
    /// The first record that is not wholly written.
    next: u64,
    term: Option<u64>,
    time: i64,
    /// It did not fit in the last piece.
    waiting: Option<Step>,
    /// What is left of a record that is longer than a piece.
    rest: Bytes,
}

impl<I: Iterator<Item = Result<Step>>> Encoder<I> {
    pub(crate) fn new(steps: I, first: u64, known_ends: BTreeSet<u64>) -> Self {
        let (term, waiting, rest) = Default::default();
        Self { steps, known_ends, next: first, term, time: NO_TIME, waiting, rest }
    }

    /// Takes the first record as one that an earlier piece has, and goes on from there.
    pub(crate) fn pass_one(&mut self) -> Result<()> {
        if let Some((_, record)) = self.steps.next().transpose()? {
            (self.next, self.term, self.time) =
                (self.next + 1, Some(record.term()), time_of(&record));
        }
        Ok(())
    }

    pub(crate) fn into_steps(self) -> I {
        self.steps
    }

    /// The next piece, after the index of the first record that it does not complete.
    pub(crate) fn piece(&mut self, pool: &Pool) -> Result<Option<(u64, Buffer)>> {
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
        while let Some(step) = self.waiting.take().map(Ok).or_else(|| self.steps.next()) {
            let (changes, record) = step?;
            let new_values = if changes.is_empty() { Vec::new() } else { encode_changes(&changes) };
            let len = LONGEST_HEAD + record.data().len();
            // Each piece states its term and its time, so that one record can be had without the rest.
            self.term.take_if(|_| out.is_empty());
            let is_new_time =
                time_of(&record) != self.time || out.is_empty() && self.time != NO_TIME;
            let room = new_values.len() + len + if is_new_time { TIME_LEN } else { 0 };
            if out.len() + room > PIECE && !out.is_empty() {
                self.waiting = Some((changes, record));
                break;
            }
            out.push(&new_values);
            if is_new_time {
                self.time = time_of(&record);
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
}

/// A record as a stream gives it.
#[derive(Debug)]
pub(crate) struct Decoded<'a> {
    pub(crate) index: u64,
    pub(crate) position: Option<u64>,
    pub(crate) time: i64,
    pub(crate) states_term: bool,
    /// Without a term it has that of the one before, here as in a batch.
    pub(crate) entry: Entry<'a>,
    pub(crate) values: &'a Values,
    /// Whether the values may differ from those of the record before.
    pub(crate) has_new_values: bool,
}

#[derive(Debug)]
pub(crate) struct Decoder {
    next: u64,
    time: i64,
    values: Values,
    has_new_values: bool,
    /// A record that is longer than a piece, and its data so far.
    long: Option<(Head, Vec<u8>)>,
}

impl Decoder {
    /// For a stream from its start.
    pub(crate) fn new(first: u64) -> Self {
        Self::after(first, NO_TIME, Values::new())
    }

    /// For a stream from a piece that starts with the record `next`. The one before that had this
    /// time and these values.
    pub(crate) fn after(next: u64, time: i64, values: Values) -> Self {
        Self { next, time, values, has_new_values: true, long: None }
    }

    /// Hands `take` the records that `piece` completes, which must be those before `next`.
    pub(crate) fn read(
        &mut self,
        mut piece: &[u8],
        next: u64,
        mut take: impl FnMut(Decoded<'_>),
    ) -> Result<()> {
        if let Some((head, mut data)) = self.long.take() {
            let room = data.try_reserve_exact(head.len.saturating_sub(data.len()));
            room.map_err(|_| {
                Error::from(out_of_memory()).wrap(ErrorKind::Io, "cannot hold a record")
            })?;
            data.extend_from_slice(std::mem::take(&mut piece));
            match data.len() {
                len if len > head.len => return Err(malformed()),
                len if len == head.len => self.give(head, &data, &mut take)?,
                _ => self.long = Some((head, data)),
            }
        }
        while !piece.is_empty() {
            let head = self.head(&mut piece).ok_or_else(malformed)?;
            match piece.split_off(..head.len) {
                Some(data) => self.give(head, data, &mut take)?,
                None => self.long = Some((head, std::mem::take(&mut piece).to_vec())),
            }
        }
        if self.next == next { Ok(()) } else { Err(malformed()) }
    }

    #[inline]
    fn give(&mut self, head: Head, data: &[u8], take: &mut impl FnMut(Decoded<'_>)) -> Result<()> {
        let (index, position, time) = (self.next, head.position, self.time);
        self.next = index.checked_add(1).ok_or_else(malformed)?;
        let entry = head.term.into_iter().fold(Entry::new(data), Entry::term);
        let entry = with_time(position.into_iter().fold(entry, Entry::position), time);
        let has_new_values = std::mem::take(&mut self.has_new_values);
        let states_term = head.term.is_some();
        take(Decoded {
            index,
            position,
            time,
            states_term,
            entry,
            values: &self.values,
            has_new_values,
        });
        Ok(())
    }

    #[inline]
    fn head(&mut self, bytes: &mut &[u8]) -> Option<Head> {
        if let Some(rest) = bytes.strip_prefix(&NEW_VALUES.to_le_bytes()) {
            let (len, rest) = rest.split_first_chunk()?;
            let fields;
            (fields, *bytes) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
            self.change_values(fields)?;
        }
        if let Some(rest) = bytes.strip_prefix(&NEW_TIME.to_le_bytes()) {
            let (new, rest) = rest.split_first_chunk()?;
            (self.time, *bytes) = (i64::from_le_bytes(*new), rest);
        }
        let word = u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?);
        let mut number = || Some(u64::from_le_bytes(*bytes.split_off(..8)?.first_chunk()?));
        let term = if word & HAS_TERM == 0 { None } else { Some(number()?) };
        let position = if word & HAS_POSITION == 0 { None } else { Some(number()?) };
        let len = (word & !(HAS_TERM | HAS_POSITION)) as usize;
        (len <= MAX_BATCH_BYTES).then_some(Head { len, term, position })
    }

    fn change_values(&mut self, fields: &[u8]) -> Option<()> {
        for field in tagged::fields(fields) {
            let mut field = field.ok()?;
            match field.tag {
                SET_VALUE => {
                    let name = field.number().and_then(|len| text(field.bytes(len)?)).ok()?;
                    self.values.insert(name, Bytes::copy_from_slice(field.body))
                }
                REMOVE_VALUE => self.values.remove(&text(field.body).ok()?),
                _ => return None,
            };
        }
        self.has_new_values = true;
        let len: usize = self.values.iter().map(|(name, value)| name.len() + value.len()).sum();
        (len <= MAX_VALUES_BYTES).then_some(())
    }

    /// Fails unless the stream has ended with the record before `next`.
    pub(crate) fn finish(&self, next: u64) -> Result<()> {
        if self.long.is_none() && self.next == next { Ok(()) } else { Err(malformed()) }
    }
}

fn malformed() -> Error {
    Error::new(ErrorKind::InvalidInput, "its records are malformed")
}
