//! A stretch of a snapshot, ready for the wire.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use zerocopy::IntoBytes;

use super::bad_stream;
use super::buffer::Buffer;
use super::frame::{CHUNK, HEADER, Header, Offer};
use crate::{Digest, Result};

/// A stretch of a snapshot, with the checksums that show it arrived unchanged. Cheap to clone.
#[derive(Clone)]
pub struct Chunk {
    header: Header,
    frame: Bytes,
    /// Whether the payload is sure to start on a page. Luck does not count, so that a simulation
    /// replays.
    pub(crate) aligned: bool,
}

impl Chunk {
    /// `frame` is room for a header, and then the payload whose checksum is `crc`.
    pub(super) fn seal(mut frame: Buffer, offer: Offer, offset: u64, crc: u32) -> Self {
        let header = Header::new(CHUNK, offer, offset, frame.as_ref().len() - HEADER, crc);
        frame.as_mut()[..HEADER].copy_from_slice(header.as_bytes());
        Self { header, aligned: frame.is_aligned(), frame: frame.freeze() }
    }

    pub(crate) fn copy_of(payload: &[u8], offer: Offer, offset: u64) -> Self {
        let frame = Buffer::Plain([&[0; HEADER], payload].concat());
        Self::seal(frame, offer, offset, crc32c::crc32c(payload))
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave, without a copy. Anything cut or altered is a
    /// [`BadStream`](crate::ErrorKind::BadStream).
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        let frame = bytes.into();
        let header = Header::parse(&frame)?;
        header.check_payload(&frame[HEADER..])?;
        let (offer, range) = (header.offer(), header.range());
        if header.kind != CHUNK {
            return Err(bad_stream(format!("a frame of kind {} is no chunk", header.kind)));
        }
        offer.check()?;
        let end = if range.start < offer.manifest_len { offer.manifest_len } else { offer.total };
        if range.is_empty() || range.end > end {
            return Err(bad_stream(format!(
                "the chunk at {} lies outside its snapshot",
                range.start
            )));
        }
        Ok(Self { header, frame, aligned: false })
    }

    /// Its wire encoding, without a copy.
    pub fn to_bytes(&self) -> Bytes {
        self.frame.clone()
    }

    /// The hash of the manifest of its snapshot.
    pub fn manifest_hash(&self) -> Digest {
        self.offer().hash
    }

    /// Which bytes of the transfer it carries.
    pub fn range(&self) -> Range<u64> {
        self.header.range()
    }

    /// The length of the whole transfer: the manifest and all files.
    pub fn total(&self) -> u64 {
        self.offer().total
    }

    pub(crate) fn offer(&self) -> Offer {
        self.header.offer()
    }

    pub(crate) fn payload(&self) -> &[u8] {
        &self.frame[HEADER..]
    }

    pub(crate) fn crc(&self) -> u32 {
        self.header.payload_crc.get()
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunk")
            .field("of", &self.manifest_hash())
            .field("range", &self.range())
            .finish()
    }
}
