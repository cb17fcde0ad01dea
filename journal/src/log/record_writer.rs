//! A record that its caller encodes in place.

use std::io;

use cairnlog_disk::internal::out_of_memory;

use crate::format::record;
use crate::limits::MAX_BATCH_BYTES;

/// Takes the data of one record, in [`Batch::push_with`](crate::Batch::push_with).
///
/// A write fails only for a lack of memory, or past the most that any batch can hold. The batch is
/// then refused when it is submitted, unless the record is given up.
#[derive(Debug)]
pub struct RecordWriter<'a> {
    encoded: &'a mut Vec<u8>,
    /// How much of `encoded` stays when this is dropped.
    kept: usize,
    len: usize,
    /// The data that the batch may still take.
    room: usize,
    is_whole: bool,
}

impl<'a> RecordWriter<'a> {
    /// `encoded` must have room for the record's head. The batch has `data_bytes` so far.
    pub(super) fn new(encoded: &'a mut Vec<u8>, position: Option<u64>, data_bytes: usize) -> Self {
        let (kept, room) = (encoded.len(), MAX_BATCH_BYTES.saturating_sub(data_bytes));
        record::begin(encoded, position);
        Self { encoded, kept, len: 0, room, is_whole: true }
    }

    /// Keeps the record, unless a write has failed. Either way, gives the length of all writes.
    pub(super) fn finish(mut self) -> Result<usize, usize> {
        if !self.is_whole {
            return Err(self.len);
        }
        record::end(&mut self.encoded[self.kept..], self.len);
        self.kept = self.encoded.len();
        Ok(self.len)
    }

    #[cold]
    fn refuse(&mut self) -> io::Error {
        self.is_whole = false;
        let too_large = || io::Error::other(format!("a batch has at most {MAX_BATCH_BYTES} bytes"));
        if self.len > self.room { too_large() } else { out_of_memory() }
    }
}

impl io::Write for RecordWriter<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.len = self.len.saturating_add(bytes.len());
        if self.len > self.room || self.encoded.try_reserve(bytes.len()).is_err() {
            return Err(self.refuse());
        }
        self.encoded.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for RecordWriter<'_> {
    fn drop(&mut self) {
        self.encoded.truncate(self.kept);
    }
}
