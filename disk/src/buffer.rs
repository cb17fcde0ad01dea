//! Buffers that direct I/O accepts.

use std::fmt;
use std::ops::{Deref, DerefMut};

/// A byte buffer of fixed capacity whose address is a multiple of [`ALIGN`](Self::ALIGN).
pub struct AlignedBuf {
    /// Starts with `start` bytes of padding, and never reallocates.
    bytes: Vec<u8>,
    start: usize,
}

impl AlignedBuf {
    /// The largest alignment that a [`File`](crate::File) asks for.
    pub const ALIGN: usize = 4096;

    /// An empty buffer with room for `capacity` bytes.
    pub fn with_capacity(capacity: usize) -> Self {
        let mut bytes = Vec::<u8>::with_capacity(capacity + Self::ALIGN);
        let start = bytes.as_ptr().addr().wrapping_neg() % Self::ALIGN;
        bytes.resize(start, 0);
        Self { bytes, start }
    }

    /// A buffer of `len` zeros.
    pub fn zeroed(len: usize) -> Self {
        let mut buf = Self::with_capacity(len);
        buf.resize(len);
        buf
    }

    /// Appends `bytes`.
    ///
    /// # Panics
    /// If they exceed the capacity.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.bytes.capacity() - self.bytes.len(), "buffer overfilled");
        self.bytes.extend_from_slice(bytes);
    }

    /// Cuts the buffer to `len` bytes, or pads it with zeros.
    ///
    /// # Panics
    /// If `len` exceeds the capacity.
    pub fn resize(&mut self, len: usize) {
        assert!(len <= self.bytes.capacity() - self.start, "buffer overfilled");
        self.bytes.resize(self.start + len, 0);
    }

    /// The allocation, and where the contents start in it.
    pub(crate) fn into_parts(self) -> (Vec<u8>, usize) {
        (self.bytes, self.start)
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for AlignedBuf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}

impl fmt::Debug for AlignedBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AlignedBuf").field("len", &self.len()).finish()
    }
}
