//! An entry of a segment's sparse index. The same layout serves in memory and in the footer.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{pack, unpack};

/// Every record starts less than this many bytes after its mark.
pub(crate) const STRIDE: usize = 2048;
const AFTER_GAP: u32 = 1 << 31;

/// A record from which the following ones can be found by walking.
#[derive(
    Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub(crate) struct Mark {
    /// The record's index less the segment's floor, with [`AFTER_GAP`].
    rank: U32,
    offset: U32,
    position_before: U64,
}

impl Mark {
    /// `after_gap` says that dropped records may lie between this one and its predecessor.
    pub(crate) fn new(rank: u64, offset: u32, before: Option<u64>, after_gap: bool) -> Self {
        let rank = rank as u32 | if after_gap { AFTER_GAP } else { 0 };
        Self { rank: rank.into(), offset: offset.into(), position_before: pack(before).into() }
    }

    pub(crate) fn rank(&self) -> u64 {
        u64::from(self.rank.get() & !AFTER_GAP)
    }

    pub(crate) fn offset(&self) -> usize {
        self.offset.get() as usize
    }

    pub(crate) fn is_after_gap(&self) -> bool {
        self.rank.get() & AFTER_GAP != 0
    }

    pub(crate) fn position_before(&self) -> Option<u64> {
        unpack(self.position_before.get())
    }
}
