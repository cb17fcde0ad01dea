//! The start of a segment and of a watermark slot, which no format version may change.

use cairnlog_base::FORMAT_VERSION;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Flaw;

/// It has a checksum of its own, so that a flipped bit is never taken for a newer version.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Preamble {
    magic: [u8; 8],
    version: U32,
    /// Features that a reader may ignore.
    compatible: U32,
    /// Features that a reader must know.
    incompatible: U32,
    crc: U32,
}

impl Preamble {
    pub(super) fn new(magic: [u8; 8]) -> Self {
        Self::needing(magic, 0)
    }

    /// One that a reader refuses unless it knows `features`.
    pub(super) fn needing(magic: [u8; 8], features: u32) -> Self {
        let (version, zero) = (FORMAT_VERSION.into(), U32::ZERO);
        let open =
            Self { magic, version, compatible: zero, incompatible: features.into(), crc: zero };
        Self { crc: open.checksum().into(), ..open }
    }

    fn checksum(&self) -> u32 {
        crc32c::crc32c(&self.as_bytes()[..size_of::<Self>() - 4])
    }

    /// Checks the preamble that `bytes` start with, and returns the rest.
    pub(super) fn check(bytes: &[u8], magic: [u8; 8]) -> Result<&[u8], Flaw> {
        let (found, rest) =
            Self::ref_from_prefix(bytes).map_err(|_| Flaw::Broken("the file is cut short"))?;
        if found.magic != magic {
            Err(Flaw::Broken("the magic number is wrong"))
        } else if found.crc.get() != found.checksum() || found.version == 0 {
            Err(Flaw::Broken("the format version fails its checksum"))
        } else if found.version.get() > FORMAT_VERSION {
            Err(Flaw::Newer(format!(
                "it has format version {}, and this release reads up to {FORMAT_VERSION}",
                found.version
            )))
        } else if found.incompatible != 0 {
            Err(Flaw::Newer(format!("it needs features {:#x}", found.incompatible.get())))
        } else {
            Ok(rest)
        }
    }
}
