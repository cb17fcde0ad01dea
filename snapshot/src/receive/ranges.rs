//! A set of bytes of a transfer.

use std::collections::BTreeMap;
use std::ops::Range;

/// Stretches that neither overlap nor touch, as their ends by their starts.
#[derive(Clone, Debug, Default)]
pub(super) struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub(super) fn stretches(&self) -> usize {
        self.0.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    pub(super) fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        while let Some((&from, &to)) =
            self.0.range(..=end).next_back().filter(|(_, to)| **to >= start)
        {
            self.0.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.0.insert(start, end);
    }

    /// The parts of `range` that are not in the set, in order.
    pub(super) fn gaps(&self, mut range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            let before = self.0.range(..=range.start).next_back();
            let start = before.map_or(range.start, |(_, &end)| end.max(range.start));
            let end =
                self.0.range(start..).next().map_or(range.end, |(&next, _)| next.min(range.end));
            range.start = end;
            (start < end).then_some(start..end)
        })
    }

    pub(super) fn contains(&self, range: Range<u64>) -> bool {
        self.gaps(range).next().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_agree_with_a_bitmap() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut set, mut model) = (Ranges::default(), [false; 80]);
            for _ in 0..12 {
                let (start, len) = (rng.u64(..70), rng.u64(..10));
                set.insert(start..start + len);
                model[start as usize..][..len as usize].fill(true);
                let asked = rng.u64(..80)..rng.u64(..=80);
                let lacking: Vec<_> = asked.clone().filter(|&at| !model[at as usize]).collect();
                assert_eq!(set.gaps(asked).flatten().collect::<Vec<_>>(), lacking);
                assert_eq!(set.stretches(), model.chunk_by(bool::eq).filter(|run| run[0]).count());
            }
        }
    }
}
