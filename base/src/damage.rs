//! Where stored data is not what was written.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// One place where stored data is missing or is not what was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    file: PathBuf,
    offset: u64,
    indexes: Option<Range<u64>>,
    cause: String,
}

impl Damage {
    /// The damaged or missing file.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// The byte at which the damaged item starts; 0 if the file is missing.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The records that may be affected. The range is empty if the damage lies just before the
    /// record at its start, and absent if it concerns no place in the log.
    pub fn indexes(&self) -> Option<Range<u64>> {
        self.indexes.clone()
    }

    /// What is wrong, in words.
    pub fn cause(&self) -> &str {
        &self.cause
    }
}

/// How cairnlog makes a [`Damage`].
pub trait DamageExt {
    /// Damage that names no records.
    fn new(file: impl Into<PathBuf>, offset: u64, cause: impl Into<String>) -> Self;

    /// The same, naming the records that may be affected.
    #[must_use]
    fn affecting(self, indexes: Range<u64>) -> Self;
}

impl DamageExt for Damage {
    fn new(file: impl Into<PathBuf>, offset: u64, cause: impl Into<String>) -> Self {
        Self { file: file.into(), offset, indexes: None, cause: cause.into() }
    }

    fn affecting(self, indexes: Range<u64>) -> Self {
        Self { indexes: Some(indexes), ..self }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is damaged at offset {}", self.file.display(), self.offset)?;
        match self.indexes {
            None => {}
            Some(Range { start, end }) if end <= start => write!(f, ", before index {start}")?,
            Some(Range { start, end }) if end - start == 1 => write!(f, ", index {start}")?,
            Some(Range { start, end }) => write!(f, ", indexes {start} to {}", end - 1)?,
        }
        write!(f, ": {}", self.cause)
    }
}
