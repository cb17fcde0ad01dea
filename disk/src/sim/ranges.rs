//! A set of numbers, kept as ranges: a file's allocated blocks, or its locked bytes.

use std::ops::Range;

/// Sorted, and no two touch.
#[derive(Clone, Debug, Default)]
pub(super) struct Ranges(Vec<Range<u64>>);

impl Ranges {
    pub(super) fn insert(&mut self, new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        let first = self.0.partition_point(|old| old.end < new.start);
        let end = self.0.partition_point(|old| old.start <= new.end);
        let touched = self.0[first..end].iter();
        let merged = touched.fold(new, |all, old| all.start.min(old.start)..all.end.max(old.end));
        self.0.splice(first..end, [merged]);
    }

    pub(super) fn remove(&mut self, gone: Range<u64>) {
        let hit = self.overlapping(&gone);
        if !hit.is_empty() {
            let ends = [self.0[hit.start].start..gone.start, gone.end..self.0[hit.end - 1].end];
            self.0.splice(hit, ends.into_iter().filter(|end| !end.is_empty()));
        }
    }

    /// Where the first range starts that overlaps `range`.
    pub(super) fn find(&self, range: &Range<u64>) -> Option<u64> {
        self.overlapping(range).next().map(|index| self.0[index].start)
    }

    pub(super) fn count(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    /// How far into `range` one gets by adding at most `budget` numbers to the set.
    pub(super) fn reach(&self, range: Range<u64>, mut budget: u64) -> u64 {
        let mut at = range.start;
        for held in &self.0[self.overlapping(&range)] {
            let gap = held.start.saturating_sub(at);
            if gap > budget {
                break;
            }
            (at, budget) = (held.end, budget - gap);
        }
        at.saturating_add(budget).min(range.end)
    }

    fn overlapping(&self, range: &Range<u64>) -> Range<usize> {
        let first = self.0.partition_point(|old| old.end <= range.start);
        first..self.0.partition_point(|old| old.start < range.end).max(first)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ranges_agree_with_a_set() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut ranges, mut set) = (Ranges::default(), BTreeSet::new());
        for _ in 0..5000 {
            let start = rng.u64(..60);
            let (range, budget) = (start..start + rng.u64(1..12), rng.u64(..6));
            let missing = range.clone().filter(|n| !set.contains(n)).nth(budget as usize);
            assert_eq!(ranges.reach(range.clone(), budget), missing.unwrap_or(range.end));
            let first = set.range(range.clone()).next();
            let run = first.and_then(|&n| (0..=n).rev().take_while(|n| set.contains(n)).last());
            assert_eq!(ranges.find(&range), run);
            if rng.bool() {
                ranges.insert(range.clone());
                set.extend(range);
            } else {
                ranges.remove(range.clone());
                set.retain(|n| !range.contains(n));
            }
            assert_eq!(ranges.count(), set.len() as u64);
        }
    }
}
