//! The two names of a snapshot: its numbers, and the hash of its manifest.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use cairnlog_base::internal::PINS;

use crate::{Error, ErrorKind};

/// Names a snapshot as `<index>-<term>-<processed>-<exported>`. Ids order by those numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SnapshotId([u64; 4]);

impl SnapshotId {
    pub(crate) fn new(index: u64, term: u64, processed: u64, exported: u64) -> Self {
        Self([index, term, processed, exported])
    }

    /// The last record that neither the state nor an exporter still needs.
    pub fn index(self) -> u64 {
        self.0[0]
    }

    /// That record's term.
    pub fn term(self) -> u64 {
        self.0[1]
    }

    /// The position that the state includes.
    pub fn processed(self) -> u64 {
        self.0[2]
    }

    /// The slowest exporter's position.
    pub fn exported(self) -> u64 {
        self.0[3]
    }

    /// The byte of the lock file that stands for this snapshot.
    pub(crate) fn pin(self) -> Range<u64> {
        let hash = blake3::hash(self.to_string().as_bytes());
        let byte = u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at])) % PINS;
        byte..byte + 1
    }
}

impl fmt::Display for SnapshotId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [index, term, processed, exported] = self.0;
        f.pad(&format!("{index}-{term}-{processed}-{exported}"))
    }
}

impl fmt::Debug for SnapshotId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for SnapshotId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let numbers: Option<Vec<u64>> = text.split('-').map(|part| part.parse().ok()).collect();
        let id = numbers.and_then(|numbers| numbers.try_into().ok()).map(Self);
        // One spelling for each id, so that two directories cannot claim the same.
        id.filter(|id| id.to_string() == text).ok_or_else(|| {
            let message = format!("{text:?} is not a snapshot id: INDEX-TERM-PROCESSED-EXPORTED");
            Error::new(ErrorKind::InvalidInput, message)
        })
    }
}

/// The BLAKE3 hash of a file or a manifest. It displays as hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    /// Its bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub(crate) fn of(hasher: &blake3::Hasher) -> Self {
        Self(hasher.finalize().into())
    }
}

impl From<[u8; 32]> for Digest {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_order_by_number_and_have_one_spelling() {
        let id = |text: &str| text.parse::<SnapshotId>();
        assert!(id("9-1-9-9").unwrap() < id("10-1-10-10").unwrap());
        for text in ["", "1-1-1", "1-1-1-1-1", "01-1-1-1", "+1-1-1-1", "1-1-1-1~", "1-1-1-x"] {
            assert!(id(text).is_err(), "{text}");
        }
    }
}
