//! The records that every log is given, and the check that it gives them back.

use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Result, ensure};

/// The length of a small record.
pub const SMALL: usize = 256;
const LONGEST: usize = 4096;
/// A prime, so that records start at this many different places before one repeats.
const STARTS: u64 = 262_139;

/// Records are slices of this, so making one costs nothing, and none compresses.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; STARTS as usize + LONGEST];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
});

/// The contents of record `number`.
#[inline]
pub fn record(number: u64, len: usize) -> &'static [u8] {
    &NOISE[(number * 4099 % STARTS) as usize..][..len]
}

/// Consecutive records of one length.
#[derive(Clone, Debug)]
pub struct Records {
    /// Which ones.
    pub numbers: Range<u64>,
    /// The length of each.
    pub len: usize,
}

impl Records {
    /// Their contents.
    pub fn iter(&self) -> impl Iterator<Item = &'static [u8]> + use<> {
        let len = self.len;
        self.numbers.clone().map(move |number| record(number, len))
    }

    /// How many there are.
    pub fn count(&self) -> u64 {
        self.numbers.end - self.numbers.start
    }

    /// Their total length.
    pub fn bytes(&self) -> u64 {
        self.count() * self.len as u64
    }

    /// The same records, in batches of `size`.
    pub fn batches(&self, size: u64) -> impl Iterator<Item = Self> + use<> {
        let (end, len) = (self.numbers.end, self.len);
        let starts = self.numbers.clone().step_by(size as usize);
        starts.map(move |start| Self { numbers: start..end.min(start + size), len })
    }
}

/// A digest of some records that does not depend on their order, which racing writers leave open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    whole: bool,
    /// How many records are yet to be passed over.
    skip: u64,
    count: u64,
    bytes: u64,
    sum: u64,
}

impl Tally {
    /// Covers every byte.
    pub const WHOLE: Self = Self { whole: true, skip: 0, count: 0, bytes: 0, sum: 0 };
    /// Covers each record's length and first eight bytes, which is cheap enough for a timed read.
    pub const GLANCE: Self = Self { whole: false, ..Self::WHOLE };

    /// The same, but for the next `skip` records.
    #[must_use]
    pub fn skipping(self, skip: u64) -> Self {
        Self { skip, ..self }
    }

    /// Counts a record.
    #[inline]
    pub fn add(&mut self, record: &[u8]) {
        if self.skip > 0 {
            self.skip -= 1;
            return;
        }
        let digest = match self.whole {
            true => crc32c::crc32c(record).into(),
            false => record.first_chunk().map_or(0, |head| u64::from_le_bytes(*head)),
        };
        self.count += 1;
        self.bytes += record.len() as u64;
        self.sum = self.sum.wrapping_add(digest);
    }

    /// How many were counted.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Fails unless exactly `expected` were counted.
    pub fn check(self, expected: impl Iterator<Item = &'static [u8]>) -> Result<()> {
        let mut wanted = Self { whole: self.whole, ..Self::WHOLE };
        expected.for_each(|record| wanted.add(record));
        ensure!(self == wanted, "the log gave back {self:?} in place of {wanted:?}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_repeated_or_changed_record_fails_the_check() {
        let written = Records { numbers: 0..2, len: SMALL };
        let passes = |read: &[&[u8]]| {
            let mut tally = Tally::WHOLE;
            read.iter().for_each(|record| tally.add(record));
            tally.check(written.iter()).is_ok()
        };
        let (first, second) = (record(0, SMALL), record(1, SMALL));
        let mut changed = second.to_vec();
        changed[SMALL - 1] ^= 1;
        assert!(passes(&[second, first]));
        assert!(!passes(&[first]) && !passes(&[first, first]) && !passes(&[first, &changed]));
    }
}
