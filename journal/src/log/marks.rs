//! Searching a segment's sparse index.

use crate::format::mark::{Mark, STRIDE};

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
            near && !mark.is_after_gap() && self.index_of(mark) < end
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

    /// The first record of each span and its offset.
    pub(crate) fn starts(&self) -> impl DoubleEndedIterator<Item = (u64, usize)> {
        self.marks.iter().map(|mark| (self.index_of(mark), mark.offset()))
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
