//! The source of every choice that the simulation makes.

use std::sync::Arc;
use std::time::Duration;

#[derive(Debug)]
pub(super) struct Dice {
    /// A fuzzer's bytes, which decide until they run out.
    loaded: Arc<[u8]>,
    used: usize,
    rng: fastrand::Rng,
}

impl Dice {
    pub(super) fn new(seed: u64, loaded: Arc<[u8]>) -> Self {
        Self { loaded, used: 0, rng: fastrand::Rng::with_seed(seed) }
    }

    /// A number below `bound`, or 0 if there is none.
    pub(super) fn below(&mut self, bound: u64) -> u64 {
        if bound <= 1 {
            return 0;
        }
        let width = (bound - 1).ilog2() as usize / 8 + 1;
        let Some(bytes) = self.loaded.get(self.used..self.used + width) else {
            return self.rng.u64(..bound);
        };
        self.used += width;
        bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)) % bound
    }

    pub(super) fn index(&mut self, len: usize) -> usize {
        self.below(len as u64) as usize
    }

    pub(super) fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.index(from.len())]
    }

    pub(super) fn one_in(&mut self, n: u64) -> bool {
        self.below(n) == n - 1
    }

    pub(super) fn chance(&mut self, rate: f64) -> bool {
        const STEPS: u64 = 1 << 24;
        // High rolls hit, so that a fuzzer's zeros mean that nothing happens.
        rate >= 1.0 || rate > 0.0 && ((STEPS - 1 - self.below(STEPS)) as f64) < rate * STEPS as f64
    }

    /// A time of at most `limit`. It takes none of a fuzzer's bytes, as each operation needs one.
    pub(super) fn up_to(&mut self, limit: Duration) -> Duration {
        Duration::from_nanos(self.rng.u64(..=limit.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    pub(super) fn fill(&mut self, bytes: &mut [u8]) {
        self.rng.fill(bytes);
    }
}

/// A running hash that is the same on every machine and in every run. Not for adversaries.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Digest(pub(super) u64);

impl Digest {
    pub(super) fn add(&mut self, number: u64) {
        let mixed = (self.0 ^ number).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.0 = mixed ^ mixed >> 29;
    }

    pub(super) fn add_bytes(&mut self, bytes: &[u8]) {
        self.add(bytes.len() as u64);
        let (words, rest) = bytes.as_chunks();
        words.iter().for_each(|word| self.add(u64::from_le_bytes(*word)));
        rest.iter().for_each(|&byte| self.add(byte.into()));
    }
}
