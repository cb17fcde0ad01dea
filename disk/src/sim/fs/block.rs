//! One block of a file, shared between its versions and between forks until it changes.

use std::ops::Range;
use std::sync::Arc;

/// The size of a page and of a file system block.
pub(crate) const BLOCK: usize = 4096;

static ZEROS: [u8; BLOCK] = [0; BLOCK];

/// Zeros need no memory.
#[derive(Clone, Default)]
pub(crate) struct Block(Option<Arc<[u8; BLOCK]>>);

impl Block {
    pub(crate) const ZERO: &Self = &Self(None);

    pub(crate) fn bytes(&self) -> &[u8; BLOCK] {
        self.0.as_deref().unwrap_or(&ZEROS)
    }

    pub(crate) fn edit(&mut self) -> &mut [u8; BLOCK] {
        Arc::make_mut(self.0.get_or_insert_with(|| Arc::new(ZEROS)))
    }

    pub(crate) fn is_zero(&self) -> bool {
        self.same(Self::ZERO, 0..BLOCK)
    }

    pub(crate) fn same(&self, other: &Self, part: Range<usize>) -> bool {
        std::ptr::eq(self.bytes(), other.bytes())
            || self.bytes()[part.clone()] == other.bytes()[part]
    }

    /// This block with `bytes` written at `at`.
    pub(crate) fn with(&self, at: usize, bytes: &[u8]) -> Self {
        if bytes == ZEROS {
            return Self(None);
        }
        let (mut block, part) = (self.clone(), at..at + bytes.len());
        if self.bytes()[part.clone()] != *bytes {
            block.edit()[part].copy_from_slice(bytes);
        }
        block
    }

    /// This block with zeros from `at` on.
    pub(crate) fn cut(&self, at: usize) -> Self {
        self.with(at, &ZEROS[at..])
    }
}

/// The number of the block that holds `offset`, and the offset within it.
pub(crate) fn locate(offset: u64) -> (u64, usize) {
    (offset / BLOCK as u64, (offset % BLOCK as u64) as usize)
}

/// Splits `len` bytes at `offset` into a block's number, the offset in it, and which of the bytes.
pub(crate) fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (number, at) = locate(offset + done as u64);
        let part = done..len.min(done + BLOCK - at);
        done = part.end;
        (!part.is_empty()).then_some((number, at, part))
    })
}
