//! A record as a reader gets it.

use bytes::Bytes;

/// One record of the log.
///
/// Its data stays valid and unchanged for as long as it is kept, through compaction and past
/// `close`. Data from a sealed segment is not a copy: it keeps that segment mapped, and its disk
/// space in use. Other data shares its allocation with its neighbours. Copy what you keep for long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub(super) index: u64,
    pub(super) term: u64,
    pub(super) position: Option<u64>,
    pub(super) data: Bytes,
}

impl Record {
    /// Its place in the log.
    #[inline]
    pub fn index(&self) -> u64 {
        self.index
    }

    /// Its term.
    #[inline]
    pub fn term(&self) -> u64 {
        self.term
    }

    /// The application's own number for it, if it was given one.
    #[inline]
    pub fn position(&self) -> Option<u64> {
        self.position
    }

    /// Its bytes.
    #[inline]
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// Its bytes, owned.
    #[inline]
    pub fn into_data(self) -> Bytes {
        self.data
    }
}
