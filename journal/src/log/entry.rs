//! A record on its way into a batch.

use std::time::SystemTime;

use crate::format::time::Time;

/// A record to append.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Entry<'a> {
    pub(crate) data: &'a [u8],
    pub(crate) term: Option<u64>,
    pub(crate) position: Option<u64>,
    pub(crate) time: Time,
}

impl<'a> Entry<'a> {
    /// Any bytes, or none.
    pub fn new(data: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { data: data.as_ref(), term: None, position: None, time: Time::CLOCK }
    }

    /// Its term. The default is that of the record before it, or 1. Terms are not checked, so one
    /// may be lower than the last.
    pub fn term(self, term: u64) -> Self {
        Self { term: Some(term), ..self }
    }

    /// The application's own number for it: the highest that the record contains. Positions must
    /// rise strictly among the records that have one.
    pub fn position(self, position: u64) -> Self {
        Self { position: Some(position), ..self }
    }

    /// Its time, which is kept to the microsecond. The default is the clock's when its batch is
    /// accepted. Times need not be in order.
    pub fn time(self, time: SystemTime) -> Self {
        Self { time: Time::of(time), ..self }
    }

    pub(crate) fn len(&self) -> usize {
        self.data.len()
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Entry<'a> {
    fn from(data: &'a T) -> Self {
        Self::new(data)
    }
}
