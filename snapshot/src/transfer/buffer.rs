//! Room for one frame. Large ones are reused, and aligned so that they can be written directly.
//!
//! Without reuse the allocator gives each MiB back to the kernel and faults it in again.

use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use cairnlog_disk::AlignedBuf;
use cairnlog_disk::internal::lock;

use super::frame::HEADER;
use crate::manifest::BLOCK;

/// The payloads that get a reused buffer.
const POOLED: std::ops::RangeInclusive<usize> = BLOCK as usize / 2..=BLOCK as usize;
/// Where the payload starts in one.
const PAYLOAD: usize = AlignedBuf::ALIGN;
const MOST_SPARE: usize = 12;

type Spare = Mutex<Vec<AlignedBuf>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Pool(Arc<Spare>);

impl Pool {
    /// Room for a header and `payload` bytes, with any contents.
    pub(super) fn frame(&self, payload: usize) -> Buffer {
        if !POOLED.contains(&payload) {
            return Buffer::Plain(vec![0; HEADER + payload]);
        }
        let spare = lock(&self.0).pop();
        let mut buf = spare.unwrap_or_else(|| AlignedBuf::with_capacity(PAYLOAD + POOLED.end()));
        buf.resize(PAYLOAD + payload);
        Buffer::Pooled(Lent { buf, home: Arc::downgrade(&self.0) })
    }
}

pub(super) enum Buffer {
    Plain(Vec<u8>),
    Pooled(Lent),
}

pub(super) struct Lent {
    buf: AlignedBuf,
    home: Weak<Spare>,
}

impl Drop for Lent {
    fn drop(&mut self) {
        let Some(home) = self.home.upgrade() else { return };
        let mut spare = lock(&home);
        if spare.len() < MOST_SPARE {
            spare.push(std::mem::replace(&mut self.buf, AlignedBuf::with_capacity(0)));
        }
    }
}

impl Buffer {
    pub(super) fn is_aligned(&self) -> bool {
        matches!(self, Self::Pooled(_))
    }

    pub(super) fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Plain(bytes) => bytes,
            Self::Pooled(lent) => &lent.buf[PAYLOAD - HEADER..],
        }
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Plain(bytes) => bytes,
            Self::Pooled(lent) => &mut lent.buf[PAYLOAD - HEADER..],
        }
    }
}
