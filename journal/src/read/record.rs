//! A record as a reader gets it.

use std::time::SystemTime;

use bytes::Bytes;

use crate::format::time::Time;

/// One record of the log.
///
/// Its data stays valid and unchanged for as long as it is kept, through compaction and past
/// `close`. Data from a sealed segment is not a copy: it keeps that segment mapped, and its disk
/// space in use. Other data shares its allocation with its neighbours. Copy what you keep for long.
///
/// Records are equal whatever their times, as those of two replicas may differ.
#[derive(Clone, Debug, Eq)]
pub struct Record {
    pub(super) index: u64,
    pub(super) term: u64,
    pub(super) position: Option<u64>,
    pub(crate) time: Time,
    pub(super) data: Bytes,
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        let numbers = |it: &Self| (it.index, it.term, it.position);
        numbers(self) == numbers(other) && self.data == other.data
    }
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

    /// The time that it was [given](crate::Entry::time), or else at which its batch was accepted.
    /// A record that the first release wrote has none.
    pub fn time(&self) -> Option<SystemTime> {
        self.time.get()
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

/// A record that [`Reader::visit`](crate::Reader::visit) lends for one call.
#[derive(Clone, Copy, Debug)]
pub struct RecordRef<'a> {
    pub(super) index: u64,
    pub(super) term: u64,
    pub(super) position: Option<u64>,
    pub(super) time: Time,
    pub(super) data: &'a [u8],
}

impl<'a> RecordRef<'a> {
    pub(crate) fn of(record: &'a Record) -> Self {
        let Record { index, term, position, time, ref data } = *record;
        Self { index, term, position, time, data }
    }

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

    /// See [`Record::time`].
    pub fn time(&self) -> Option<SystemTime> {
        self.time.get()
    }

    /// Its bytes.
    #[inline]
    pub fn data(&self) -> &'a [u8] {
        self.data
    }
}
