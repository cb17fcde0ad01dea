//! Buffers that direct I/O accepts.

use std::ops::{Deref, DerefMut};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::{fmt, io};

use memmap2::{Advice, MmapMut};

use crate::internal::{PerProcess, lock, out_of_memory};

/// A buffer of more than `LARGE` bytes and at most this many is one huge page. The kernel pins
/// that at once and hands it to the device in one piece, where small pages take hundreds.
const HUGE_PAGE: usize = 2 << 20;
const LARGE: usize = 256 << 10;
/// How many huge pages the process keeps for the next buffers: a journal's writes in flight, and
/// the one being encoded.
const KEPT: usize = 9;

fn kept() -> MutexGuard<'static, Vec<MmapMut>> {
    static PAGES: PerProcess<Mutex<Vec<MmapMut>>> = PerProcess::new();
    lock(PAGES.get(Mutex::default))
}

/// A byte buffer of fixed capacity whose address is a multiple of [`ALIGN`](Self::ALIGN).
pub struct AlignedBuf {
    /// Holds the bytes, or else `heap` does.
    page: Option<MmapMut>,
    heap: Box<[u8]>,
    /// The padding at the start of `heap`.
    start: usize,
    len: usize,
}

impl AlignedBuf {
    /// The largest alignment that a [`File`](crate::File) asks for.
    pub const ALIGN: usize = 4096;

    /// The largest buffer that is quick to get and to write.
    pub const PIECE: usize = HUGE_PAGE;

    /// An empty buffer with room for `capacity` bytes.
    pub fn with_capacity(capacity: usize) -> Self {
        let is_large = (LARGE + 1..=HUGE_PAGE).contains(&capacity);
        let page = is_large.then(huge_page).flatten();
        let heap_len = if page.is_some() { 0 } else { capacity + Self::ALIGN };
        let heap = vec![0; heap_len].into_boxed_slice();
        let start = heap.as_ptr().addr().wrapping_neg() % Self::ALIGN;
        Self { page, heap, start, len: 0 }
    }

    /// The largest buffer that takes no more memory than it holds.
    pub const SMALL_PIECE: usize = LARGE;

    /// Like [`with_capacity`](Self::with_capacity) for up to [`PIECE`](Self::PIECE) bytes, but a
    /// lack of memory for a large one is an error, and not the end of the process.
    pub fn piece(capacity: usize) -> io::Result<Self> {
        assert!(capacity <= Self::PIECE);
        if capacity <= LARGE {
            return Ok(Self::with_capacity(capacity));
        }
        let page = Some(huge_page().ok_or_else(out_of_memory)?);
        Ok(Self { page, heap: Box::default(), start: 0, len: 0 })
    }

    /// The memory that it takes.
    pub fn footprint(&self) -> usize {
        self.page.as_ref().map_or(self.heap.len(), |page| page.len())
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
        self.grow(bytes.len()).copy_from_slice(bytes);
    }

    /// Cuts the buffer to `len` bytes, or pads it with zeros.
    ///
    /// # Panics
    /// If `len` exceeds the capacity.
    pub fn resize(&mut self, len: usize) {
        self.grow(len.saturating_sub(self.len)).fill(0);
        self.len = len;
    }

    /// Adds `more` bytes, which the caller must overwrite: a page has its last user's.
    #[inline]
    fn grow(&mut self, more: usize) -> &mut [u8] {
        let room = self.page.as_deref_mut().unwrap_or_else(|| &mut self.heap[self.start..]);
        let added = room[self.len..].get_mut(..more).expect("buffer overfilled");
        self.len += more;
        added
    }
}

/// 2 MiB of aligned zeros. They are never written, so the kernel backs them with its own page of
/// zeros, and they reach the device in one piece.
pub fn zeros() -> &'static [u8] {
    static ZEROS: LazyLock<AlignedBuf> = LazyLock::new(|| match fresh_huge_page() {
        Some(page) => {
            AlignedBuf { page: Some(page), heap: Box::default(), start: 0, len: HUGE_PAGE }
        }
        None => AlignedBuf::zeroed(HUGE_PAGE),
    });
    &ZEROS
}

fn huge_page() -> Option<MmapMut> {
    let reused = kept().pop();
    reused.or_else(fresh_huge_page)
}

fn fresh_huge_page() -> Option<MmapMut> {
    let page = MmapMut::map_anon(HUGE_PAGE).ok()?;
    // Without huge pages it is still a buffer that need not be faulted in again.
    _ = page.advise(Advice::HugePage);
    Some(page)
}

impl Drop for AlignedBuf {
    fn drop(&mut self) {
        if let Some(page) = self.page.take()
            && let mut kept = kept()
            && kept.len() < KEPT
        {
            kept.push(page);
        }
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.page.as_deref().unwrap_or_else(|| &self.heap[self.start..])[..self.len]
    }
}

impl DerefMut for AlignedBuf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.page.as_deref_mut().unwrap_or_else(|| &mut self.heap[self.start..])[..self.len]
    }
}

impl fmt::Debug for AlignedBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AlignedBuf").field("len", &self.len()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_zeros_are_no_buffer_that_was_used_before() {
        AlignedBuf::zeroed(HUGE_PAGE).fill(7);
        assert!(zeros().as_ptr().addr().is_multiple_of(AlignedBuf::ALIGN));
        assert!(*zeros() == *vec![0; HUGE_PAGE]);
    }

    #[test]
    fn a_buffer_is_aligned_and_shows_nothing_of_an_earlier_one() {
        for len in [0, 1, LARGE, LARGE + 1, HUGE_PAGE, HUGE_PAGE + 1].repeat(2) {
            let mut buf = AlignedBuf::zeroed(len);
            assert!(buf.as_ptr().addr().is_multiple_of(AlignedBuf::ALIGN));
            assert!(buf.len() == len && buf.iter().all(|&byte| byte == 0));
            buf.fill(7);
            buf.resize(len / 2);
            buf.resize(len);
            assert!(buf[..len / 2].iter().all(|&byte| byte == 7));
            assert!(buf[len / 2..].iter().all(|&byte| byte == 0));
        }
    }
}
