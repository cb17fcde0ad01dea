//! The source of a history's choices: a seed, or a fuzzer's bytes.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use cairnlog_journal::Bytes;
use fastrand::Rng;

/// Data is cut from this, so that making and keeping it costs nothing.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 4 << 20];
    Rng::with_seed(0).fill(&mut noise);
    // Zeros look like space that was never written.
    noise.chunks_mut(64 << 10).for_each(|stretch| stretch[..6 << 10].fill(0));
    noise
});

pub(crate) struct Dice {
    /// A fuzzer's bytes, which decide until they run out.
    loaded: Option<VecDeque<u8>>,
    rng: Rng,
}

impl Dice {
    /// Long before the simulation's clock, or long after it.
    pub(crate) fn time(&mut self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.magnitude(56))
    }

    pub(crate) fn seeded(seed: u64) -> Self {
        Self { loaded: None, rng: Rng::with_seed(seed) }
    }

    pub(crate) fn loaded(bytes: &[u8]) -> Self {
        let mut dice = Self { loaded: Some(bytes.iter().copied().collect()), ..Self::seeded(0) };
        dice.rng = Rng::with_seed(dice.below(1 << 16));
        dice
    }

    /// Whether a fuzzer's bytes have run out, which ends its history.
    pub(crate) fn is_spent(&self) -> bool {
        self.loaded.as_ref().is_some_and(VecDeque::is_empty)
    }

    /// A number that takes none of a fuzzer's bytes.
    pub(crate) fn seed(&mut self) -> u64 {
        self.rng.u64(..)
    }

    /// A number below `bound`, or 0 if there is none.
    pub(crate) fn below(&mut self, bound: u64) -> u64 {
        if bound <= 1 {
            return 0;
        }
        let width = (bound - 1).ilog2() as usize / 8 + 1;
        match self.loaded.as_mut().filter(|bytes| !bytes.is_empty()) {
            Some(bytes) => {
                let taken = bytes.drain(..width.min(bytes.len()));
                taken.fold(0, |number, byte| number << 8 | u64::from(byte)) % bound
            }
            None => self.rng.u64(..bound),
        }
    }

    pub(crate) fn within(&mut self, range: Range<u64>) -> u64 {
        range.start + self.below(range.end.saturating_sub(range.start))
    }

    /// Mostly a number in `range`, often one of its ends, and now and then one just outside.
    pub(crate) fn around(&mut self, range: Range<u64>) -> u64 {
        match self.below(12) {
            0 => range.start.saturating_sub(1 + self.below(2)),
            1 => range.start,
            2 | 3 => range.end.saturating_sub(1 + self.below(2)),
            4 => range.end + self.below(2),
            _ => self.within(range),
        }
    }

    pub(crate) fn one_in(&mut self, n: u64) -> bool {
        self.below(n) == n - 1
    }

    pub(crate) fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.below(from.len() as u64) as usize].clone()
    }

    /// An index into `weights`, each as likely as its weight.
    pub(crate) fn weighted(&mut self, weights: &[u64]) -> usize {
        let mut left = self.below(weights.iter().sum());
        let spends = |&weight: &u64| left.checked_sub(weight).map(|rest| left = rest).is_none();
        weights.iter().position(spends).unwrap_or(0)
    }

    /// A number below `1 << bits`, of any magnitude.
    pub(crate) fn magnitude(&mut self, bits: u64) -> u64 {
        let bits = self.below(bits + 1);
        self.below(1 << bits)
    }

    /// From no time to that of a few dozen disk operations.
    pub(crate) fn moment(&mut self) -> Duration {
        Duration::from_micros(self.magnitude(11))
    }

    pub(crate) fn data(&mut self, len: u64) -> Bytes {
        let start = self.rng.usize(..=NOISE.len() - len as usize);
        Bytes::from_static(&NOISE[start..][..len as usize])
    }
}
