//! Room for one object. It is aligned for direct writes, and reused so that its pages stay mapped.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use cairnlog_disk::AlignedBuf;
use cairnlog_disk::internal::lock;

use super::PIECE;

/// A piece, and what a file of the archive and encryption put around one.
const ROOM: usize = PIECE + AlignedBuf::ALIGN;

/// Never holds more buffers than were in use at once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pool(Arc<Mutex<Vec<AlignedBuf>>>);

impl Pool {
    /// An empty buffer with room for a piece, or for `len` bytes if that is more.
    pub(crate) fn take(&self, len: usize) -> Buffer {
        let room = len.next_multiple_of(AlignedBuf::ALIGN).max(ROOM);
        let home = (room == ROOM).then(|| self.clone());
        let spare = home.as_ref().and_then(|pool| lock(&pool.0).pop());
        Buffer { bytes: spare.unwrap_or_else(|| AlignedBuf::with_capacity(room)), len: 0, home }
    }

    pub(crate) fn copy(&self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.take(bytes.len());
        buffer.push(bytes);
        buffer
    }
}

#[derive(Debug)]
pub(crate) struct Buffer {
    /// As long as it has ever been, so that it is zeroed only once.
    bytes: AlignedBuf,
    len: usize,
    home: Option<Pool>,
}

impl Buffer {
    /// Adds `len` bytes of any contents, to be overwritten.
    #[inline]
    pub(crate) fn grow(&mut self, len: usize) -> &mut [u8] {
        let added = self.len..self.len + len;
        if added.end > self.bytes.len() {
            self.bytes.resize(added.end.next_multiple_of(AlignedBuf::ALIGN));
        }
        self.len = added.end;
        &mut self.bytes[added]
    }

    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.grow(bytes.len()).copy_from_slice(bytes);
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(pool) = &self.home {
            let bytes = std::mem::replace(&mut self.bytes, AlignedBuf::with_capacity(0));
            lock(&pool.0).push(bytes);
        }
    }
}
