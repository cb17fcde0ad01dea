//! One record: a checksum, a length, an optional position and the data.

use std::ops::Range;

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
            u32::from_le_bytes(*crc) == cairnlog_disk::cpu::crc32c(rest) ^ binding(salt, index)
        })
    }
}

/// What ties a checksum to its place. The costly part of the checksum needs neither number, so
/// the caller's thread computes it before the record is numbered.
#[inline]
fn binding(salt: Salt, index: u64) -> u32 {
    (salt.0.wrapping_add(index).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

/// Appends a record whose checksum is yet to be bound.
#[inline]
pub(crate) fn put(out: &mut Vec<u8>, position: Option<u64>, data: &[u8]) {
    debug_assert!(data.len() <= MAX_LEN);
    let start = out.len();
    out.reserve(HEAD + 8 + data.len());
    let word = data.len() as u32 | if position.is_some() { HAS_POSITION } else { 0 };
    out.extend_from_slice(Head { value: U32::ZERO, word: word.into() }.as_bytes());
    if let Some(position) = position {
        out.extend_from_slice(&position.to_le_bytes());
    }
    out.extend_from_slice(data);
    super::seal(&mut out[start..]);
}

/// Binds the checksums of `records`, which [`put`] made, numbering them from `first`.
pub(crate) fn bind(records: &mut [u8], salt: Salt, first: u64) {
    let (mut at, mut index) = (0, first);
    while let Some(slot) = slot_at(records, at) {
        let (crc, _) = U32::mut_from_prefix(&mut records[at..]).expect("the slot has a head");
        crc.set(crc.get() ^ binding(salt, index));
        (at, index) = (slot.data.end, index + 1);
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
