//! The fixed header of everything on the wire.

use std::ops::Range;

use cairnlog_base::FORMAT_VERSION;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::bad_stream;
use crate::manifest::Manifest;
use crate::{Digest, Error, ErrorKind, Result, limits};

pub(crate) const HEADER: usize = size_of::<Header>();
const MAGIC: [u8; 8] = *b"CAIRNCHK";

pub(crate) const CHUNK: u16 = 1;
pub(crate) const END: u16 = 2;
pub(crate) const ASK: u16 = 3;
pub(crate) const MISSING: u16 = 4;
pub(crate) const BUSY: u16 = 5;
pub(crate) const DONE: u16 = 6;
pub(crate) const FAILED: u16 = 7;
pub(crate) const NEED: u16 = 8;

/// Which transfer a frame belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    pub(crate) hash: Digest,
    pub(crate) manifest_len: u64,
    pub(crate) total: u64,
}

impl Offer {
    pub(crate) fn of(manifest: &Manifest) -> Self {
        Self {
            hash: manifest.hash,
            manifest_len: manifest.bytes.len() as u64,
            total: manifest.total(),
        }
    }

    /// For the frames that name no transfer.
    pub(crate) fn none() -> Self {
        Self { hash: Digest::from([0; 32]), manifest_len: 0, total: 0 }
    }

    pub(crate) fn check(&self) -> Result<()> {
        limits::check(self.manifest_len, limits::MAX_MANIFEST_BYTES, "bytes of manifest")?;
        match self.total.checked_sub(self.manifest_len) {
            Some(data) if self.manifest_len > 0 => {
                limits::check(data, limits::MAX_DATA_BYTES, "bytes")
            }
            _ => Err(bad_stream("a frame gives its snapshot impossible lengths")),
        }
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Header {
    magic: [u8; 8],
    version: U16,
    pub(crate) kind: U16,
    pub(crate) len: U32,
    hash: [u8; 32],
    manifest_len: U64,
    total: U64,
    offset: U64,
    pub(crate) payload_crc: U32,
    header_crc: U32,
}

impl Header {
    /// `len` is at most [`limits::MAX_CHUNK_BYTES`].
    pub(crate) fn new(kind: u16, offer: Offer, offset: u64, len: usize, payload_crc: u32) -> Self {
        let header = Self {
            magic: MAGIC,
            version: (FORMAT_VERSION as u16).into(),
            kind: kind.into(),
            len: (len as u32).into(),
            hash: *offer.hash.as_bytes(),
            manifest_len: offer.manifest_len.into(),
            total: offer.total.into(),
            offset: offset.into(),
            payload_crc: payload_crc.into(),
            header_crc: U32::ZERO,
        };
        header.sealed()
    }

    pub(crate) fn sealed(self) -> Self {
        Self { header_crc: crc32c::crc32c(&self.as_bytes()[..HEADER - 4]).into(), ..self }
    }

    /// Refuses what cannot be the start of a frame.
    pub(crate) fn check_start(bytes: &[u8]) -> Result<()> {
        if bytes.iter().zip(MAGIC).all(|(&found, magic)| found == magic) {
            return Ok(());
        }
        Err(bad_stream("this is not a snapshot stream, or it was altered: no frame starts here"))
    }

    /// Reads the header at the start of `bytes`. Its length can then be trusted.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        Self::check_start(bytes)?;
        let (header, _) = Self::read_from_prefix(bytes)
            .map_err(|_| bad_stream("a frame's header is cut short"))?;
        if header.sealed().header_crc != header.header_crc {
            return Err(bad_stream("the stream was altered: a frame's header fails its checksum"));
        }
        if !(1..=FORMAT_VERSION).contains(&header.version.get().into()) {
            let message = format!("the stream has format {}, from a newer release", header.version);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        limits::check(
            header.len.get().into(),
            limits::MAX_CHUNK_BYTES as u64,
            "bytes in one chunk",
        )?;
        Ok(header)
    }

    pub(crate) fn check_payload(&self, payload: &[u8]) -> Result<()> {
        if payload.len() != self.len.get() as usize {
            Err(bad_stream(format!("a frame has {} bytes, not {}", payload.len(), self.len)))
        } else if crc32c::crc32c(payload) != self.payload_crc.get() {
            let at = self.offset;
            Err(bad_stream(format!("the stream was altered: the chunk at {at} fails its checksum")))
        } else {
            Ok(())
        }
    }

    pub(crate) fn offer(&self) -> Offer {
        Offer {
            hash: self.hash.into(),
            manifest_len: self.manifest_len.get(),
            total: self.total.get(),
        }
    }

    pub(crate) fn range(&self) -> Range<u64> {
        self.offset.get()..self.offset.get().saturating_add(self.len.get().into())
    }
}
