//! One record: a checksum, a length, an optional position and the data.

use std::ops::Range;

use cairnlog_disk::internal::{crc32c, crc32c_append, crc32c_of_three};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Salt;

/// The longest data that the length field can state.
pub(crate) const MAX_LEN: usize = (1 << 30) - 1;
const HAS_POSITION: u32 = 1 << 30;
/// Set in the words that mark other items, and kept for codecs.
const NOT_PLAIN: u32 = 1 << 31;

/// The first eight bytes of a record, and of every other item in a frame.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Head {
    pub(super) value: U32,
    pub(super) word: U32,
}

pub(super) const HEAD: usize = size_of::<Head>();

/// What an empty record takes.
pub(crate) const SMALLEST_RECORD: u64 = HEAD as u64;

/// The most that a record takes besides its data.
pub(crate) const MAX_OVERHEAD: usize = HEAD + 8;

/// Where a record lies in some bytes, whose end it may pass.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub(crate) start: usize,
    pub(crate) position: Option<u64>,
    pub(crate) data: Range<usize>,
}

impl Slot {
    /// Whether the record is all there and is record `index` of the segment with `salt`.
    #[inline]
    pub(crate) fn is_intact(&self, bytes: &[u8], salt: Salt, index: u64) -> bool {
        let parts = bytes.get(self.start..self.data.end).and_then(<[u8]>::split_first_chunk);
        parts.is_some_and(|(crc, rest)| {
            u32::from_le_bytes(*crc) == crc32c(rest) ^ binding(salt, index)
        })
    }
}

/// The three records that lie end to end from `start` on, if they are records `index` and on of the
/// segment with `salt`, and intact.
#[inline(always)]
pub(crate) fn three_intact(
    bytes: &[u8],
    start: usize,
    salt: Salt,
    index: u64,
) -> Option<[Slot; 3]> {
    let first = slot_at(bytes, start)?;
    let second = slot_at(bytes, first.data.end)?;
    let last = slot_at(bytes, second.data.end)?;
    let parts = |slot: &Slot| bytes.get(slot.start..slot.data.end)?.split_first_chunk();
    let [a, b, c] = [parts(&first)?, parts(&second)?, parts(&last)?];
    let found = crc32c_of_three([a.1, b.1, c.1]);
    let holds = |crc: &[u8; 4], n: usize| {
        u32::from_le_bytes(*crc) == found[n] ^ binding(salt, index.wrapping_add(n as u64))
    };
    (holds(a.0, 0) && holds(b.0, 1) && holds(c.0, 2)).then_some([first, second, last])
}

/// What ties a checksum to its place. The costly part of the checksum needs neither number, so
/// the caller's thread computes it before the record is numbered.
#[inline]
fn binding(salt: Salt, index: u64) -> u32 {
    (salt.0.wrapping_add(index).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

/// What [`put`] appends.
#[inline]
pub(crate) fn len(position: Option<u64>, data: &[u8]) -> usize {
    data.len() + if position.is_some() { MAX_OVERHEAD } else { HEAD }
}

/// Appends a record whose checksum is yet to be bound.
#[inline]
pub(crate) fn put(out: &mut Vec<u8>, position: Option<u64>, data: &[u8]) {
    debug_assert!(data.len() <= MAX_LEN);
    out.reserve(len(position, data));
    let word = data.len() as u32 | if position.is_some() { HAS_POSITION } else { 0 };
    let position = position.map(u64::to_le_bytes);
    // Of the originals, since reading the copy would wait for its writes.
    let head = position.iter().fold(crc32c(&word.to_le_bytes()), |crc, it| crc32c_append(crc, it));
    let value = crc32c_append(head, data).into();
    out.extend_from_slice(Head { value, word: word.into() }.as_bytes());
    if let Some(position) = position {
        out.extend_from_slice(&position);
    }
    out.extend_from_slice(data);
}

/// Appends what precedes the data of a record. [`end`] completes it.
pub(crate) fn begin(out: &mut Vec<u8>, position: Option<u64>) {
    let word = if position.is_some() { HAS_POSITION } else { 0 };
    out.extend_from_slice(Head { value: U32::ZERO, word: word.into() }.as_bytes());
    out.extend(position.into_iter().flat_map(u64::to_le_bytes));
}

/// Completes a `record` that was [begun](begin) and then given `len` bytes of data.
pub(crate) fn end(record: &mut [u8], len: usize) {
    assert!(len <= MAX_LEN, "callers bound their records");
    Head::mut_from_prefix(record).expect("it was begun").0.word |= len as u32;
    super::seal(record);
}

/// Like [`put`], for data without a position that `write` appends.
#[inline]
pub(crate) fn put_with(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; HEAD]);
    write(out);
    let len = out.len() - start - HEAD;
    assert!(len <= MAX_LEN, "callers bound their records");
    let head = Head { value: U32::ZERO, word: (len as u32).into() };
    out[start..][..HEAD].copy_from_slice(head.as_bytes());
    super::seal(&mut out[start..]);
}

/// Zeroes the data of record `index`, which is all of `bytes`, and keeps it intact.
pub(crate) fn blank(bytes: &mut [u8], slot: &Slot, salt: Salt, index: u64) {
    bytes[slot.data.clone()].fill(0);
    let crc = crc32c(&bytes[4..]) ^ binding(salt, index);
    bytes[..4].copy_from_slice(&crc.to_le_bytes());
}

/// Whether `bytes` are exactly `count` records, end to end.
pub(crate) fn are_exactly(bytes: &[u8], count: u64) -> bool {
    slots(bytes).fold((0, 0), |(found, _), slot| (found + 1, slot.data.end)) == (count, bytes.len())
}

/// Copies records that [`put`] made, a part at a time, and binds the checksums of the copy.
#[derive(Debug)]
pub(crate) struct Binder {
    salt: Salt,
    /// How many bytes have been copied.
    copied: usize,
    /// The first record whose checksum is not wholly bound: where it starts, and its index.
    start: usize,
    index: u64,
}

impl Binder {
    /// For records that are numbered from `first`.
    pub(crate) fn new(salt: Salt, first: u64) -> Self {
        Self { salt, copied: 0, start: 0, index: first }
    }

    pub(crate) fn copied(&self) -> usize {
        self.copied
    }

    /// Binds `copy`, which holds the next bytes of `records`.
    pub(crate) fn bind(&mut self, records: &[u8], copy: &mut [u8]) {
        let part = self.copied..self.copied + copy.len();
        while self.start < part.end
            && let Some(slot) = slot_at(records, self.start)
        {
            let mask = binding(self.salt, self.index);
            let at = self.start.checked_sub(part.start);
            if let Some(Ok((crc, _))) = at.map(|at| U32::mut_from_prefix(&mut copy[at..])) {
                crc.set(crc.get() ^ mask);
            } else {
                // The checksum lies across two parts.
                let bytes = (self.start..).zip(mask.to_le_bytes());
                let here = bytes.filter(|(at, _)| part.contains(at));
                here.for_each(|(at, byte)| copy[at - part.start] ^= byte);
                if self.start + size_of::<U32>() > part.end {
                    break;
                }
            }
            (self.start, self.index) = (slot.data.end, self.index + 1);
        }
        self.copied = part.end;
    }
}

/// The record that starts at `start`, if its head is there and is a record's.
#[inline]
pub(crate) fn slot_at(bytes: &[u8], start: usize) -> Option<Slot> {
    let (head, rest) = Head::ref_from_prefix(bytes.get(start..)?).ok()?;
    let word = head.word.get();
    let (position, data) = match word & (NOT_PLAIN | HAS_POSITION) {
        0 => (None, start + HEAD),
        HAS_POSITION => (Some(U64::read_from_prefix(rest).ok()?.0.get()), start + HEAD + 8),
        _ => return None,
    };
    Some(Slot { start, position, data: data..data + (word as usize & MAX_LEN) })
}

/// The records that lie end to end in `bytes`.
pub(crate) fn slots(bytes: &[u8]) -> impl Iterator<Item = Slot> {
    std::iter::successors(slot_at(bytes, 0), |slot| slot_at(bytes, slot.data.end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_bound_wherever_their_copy_is_cut() {
        let mut records = Vec::new();
        for (position, data) in [(None, "a"), (Some(9), "bcd"), (None, ""), (None, "efghi")] {
            put(&mut records, position, data.as_bytes());
        }
        for part in 1..=records.len() {
            let (mut copy, mut binder) = (records.clone(), Binder::new(Salt(7), 41));
            copy.chunks_mut(part).for_each(|part| binder.bind(&records, part));
            let intact = (41..).zip(slots(&copy)).filter(|(n, s)| s.is_intact(&copy, Salt(7), *n));
            assert_eq!(intact.count(), 4, "in parts of {part}");
        }
    }
}
