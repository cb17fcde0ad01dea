//! A segment's sparse index. The same layout serves in memory and in the footer.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::format::{pack, unpack};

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
    pub(super) fn new(rank: u64, offset: u32, before: Option<u64>, after_gap: bool) -> Self {
        let rank = rank as u32 | if after_gap { AFTER_GAP } else { 0 };
        Self { rank: rank.into(), offset: offset.into(), position_before: pack(before).into() }
    }

    pub(crate) fn rank(&self) -> u64 {
        u64::from(self.rank.get() & !AFTER_GAP)
    }

    pub(crate) fn offset(&self) -> usize {
        self.offset.get() as usize
    }

    fn position_before(&self) -> Option<u64> {
        unpack(self.position_before.get())
    }
}

/// Records that follow one another in a segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) first: u64,
    /// Walking is valid up to this index, or to the segment's last record if that comes first.
    pub(crate) end: u64,
    pub(crate) offset: usize,
    /// Every record of the span starts before this offset.
    pub(crate) starts_before: usize,
    pub(crate) position_before: Option<u64>,
}

/// The marks of a segment whose first record is `floor`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Marks<'a> {
    pub(crate) floor: u64,
    pub(crate) marks: &'a [Mark],
}

impl Marks<'_> {
    /// The span that holds `index`, reaching for the records before `end` within `reach` bytes.
    pub(crate) fn span(&self, index: u64, end: u64, reach: usize) -> Option<Span> {
        let at = self.count_through(index.checked_sub(self.floor)?).checked_sub(1)?;
        let first = self.marks.get(at)?;
        let joins = |mark: &&Mark| {
            let near = mark.offset() < first.offset() + reach;
            near && mark.rank.get() & AFTER_GAP == 0 && self.index_of(mark) < end
        };
        let last = at + self.marks[at + 1..].iter().take_while(joins).count();
        let span = Span {
            first: self.index_of(first),
            end: self.marks.get(last + 1).map_or(u64::MAX, |mark| self.index_of(mark)),
            offset: first.offset(),
            starts_before: self.marks[last].offset().max(first.offset()) + STRIDE,
            position_before: first.position_before(),
        };
        (span.first..span.end).contains(&index).then_some(span)
    }

    /// An index below `end` before which no record reaches `position`.
    pub(crate) fn seek(&self, position: u64, end: u64) -> u64 {
        let below = |m: &Mark| self.index_of(m) < end && m.position_before() < Some(position);
        let count = self.marks.partition_point(below);
        self.marks[..count].last().map_or(self.floor, |mark| self.index_of(mark))
    }

    fn index_of(&self, mark: &Mark) -> u64 {
        self.floor.saturating_add(mark.rank())
    }

    /// How many marks rank at most `rank`. Records are often alike in size, so a proportional
    /// guess saves most of the cache misses of a binary search.
    fn count_through(&self, rank: u64) -> usize {
        const NEAR: usize = 4;
        let Some(last) = self.marks.last() else { return 0 };
        let len = self.marks.len();
        let guess = (rank.min(last.rank()) * len as u64 / (last.rank() + 1)) as usize;
        let (low, high) = (guess.saturating_sub(NEAR), (guess + NEAR).min(len));
        let (low, high) = match (self.marks[low].rank() <= rank, self.marks.get(high)) {
            (false, _) => (0, low),
            (true, Some(mark)) if mark.rank() <= rank => (high, len),
            (true, _) => (low, high),
        };
        low + self.marks[low..high].partition_point(|mark| mark.rank() <= rank)
    }
}
