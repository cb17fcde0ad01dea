//! The bytes on disk, as `docs/internals/format.md` describes them. Nothing here does I/O.

pub(crate) mod footer;
pub(crate) mod frame;
pub(crate) mod header;
pub(crate) mod intent;
pub(crate) mod mark;
pub(crate) mod marker;
pub(crate) mod name;
pub(crate) mod op;
mod preamble;
pub(crate) mod record;
pub(crate) mod second_copy;
pub(crate) mod set;
pub(crate) mod state;
pub(crate) mod time;
pub(crate) mod watermark;

use std::fmt;
use std::path::Path;

use cairnlog_base::internal::DamageExt;
use cairnlog_base::internal::tagged::Invalid;
use cairnlog_base::{Damage, Error, ErrorKind};

/// The unit of writing, and what the first frame and the footer of a segment are aligned to.
pub(crate) const BLOCK: usize = 4096;

/// A segment's number. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seq(pub(crate) u64);

impl Seq {
    /// Keeps every number within the lock file's range of pins.
    pub(crate) const MAX: Self = Self(1 << 60);

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub(crate) fn previous(self) -> Self {
        Self(self.0 - 1)
    }
}

/// The random number that ties frames and records to one life of one segment file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Salt(pub(crate) u64);

/// The random number that ties files to one journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct JournalId(pub(crate) u128);

/// A point in the log: everything before `offset` in `segment`, and all earlier segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) segment: Seq,
    /// Zero while the segment has no frames.
    pub(crate) offset: u32,
}

/// A record's term, and how far positions had come with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) term: u64,
    /// The highest position of this record and those before it.
    pub(crate) position: Option<u64>,
}

impl Stamp {
    /// Stands for the record before the first of a new journal.
    pub(crate) const INITIAL: Self = Self { term: 1, position: None };
}

/// An optional position as one number, which orders the same way.
pub(crate) fn pack(position: Option<u64>) -> u64 {
    position.map_or(0, |position| position.saturating_add(1))
}

pub(crate) fn unpack(packed: u64) -> Option<u64> {
    packed.checked_sub(1)
}

/// `offset`, rounded up to a whole block.
pub(crate) fn block_end(offset: u32) -> u64 {
    u64::from(offset).next_multiple_of(BLOCK as u64)
}

/// Why some bytes cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// They fail a checksum or are missing, as after a torn write.
    Broken(&'static str),
    /// They pass their checksum and still make no sense, which no torn write explains.
    Senseless(&'static str),
    /// A newer release wrote them.
    Newer(String),
}

/// What a read of a file has come upon.
#[derive(Debug)]
pub(crate) enum Found<T> {
    Sound(T),
    Flawed(Flaw),
}

impl<T> From<Result<T, Flaw>> for Found<T> {
    fn from(parsed: Result<T, Flaw>) -> Self {
        parsed.map_or_else(Self::Flawed, Self::Sound)
    }
}

impl<T> Found<T> {
    pub(crate) fn sound(self) -> Option<T> {
        if let Self::Sound(item) = self { Some(item) } else { None }
    }

    /// For an item at `offset` of `file` that must be whole.
    pub(crate) fn or_error(self, file: &Path, offset: u64) -> Result<T, Error> {
        match self {
            Self::Sound(item) => Ok(item),
            Self::Flawed(flaw) => Err(flaw.into_error(file, offset, None)),
        }
    }
}

impl Flaw {
    /// The error for this flaw in an item that must be whole.
    pub(crate) fn into_error(
        self,
        file: &Path,
        offset: u64,
        indexes: Option<std::ops::Range<u64>>,
    ) -> Error {
        if let Self::Newer(what) = &self {
            let message = format!("{} is from a newer cairnlog: {what}", file.display());
            return Error::new(ErrorKind::Unsupported, message);
        }
        let damage = Damage::new(file, offset, self.to_string());
        indexes.into_iter().fold(damage, Damage::affecting).into()
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broken(what) | Self::Senseless(what) => f.write_str(what),
            Self::Newer(what) => f.write_str(what),
        }
    }
}

impl From<Invalid> for Flaw {
    fn from(invalid: Invalid) -> Self {
        match invalid {
            Invalid::Malformed => Self::Senseless("a field is malformed"),
            Invalid::Unknown(tag) => Self::Newer(format!("it needs field {tag:#06x}")),
        }
    }
}

/// Stores in the first four bytes of `item` the checksum of the rest.
fn seal(item: &mut [u8]) {
    let (crc, rest) = item.split_at_mut(4);
    crc.copy_from_slice(&cairnlog_disk::internal::crc32c(rest).to_le_bytes());
}

fn is_sealed(item: &[u8]) -> bool {
    item.split_first_chunk().is_some_and(|(crc, rest)| *crc == crc32c::crc32c(rest).to_le_bytes())
}
