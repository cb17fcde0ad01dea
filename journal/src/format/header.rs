//! A segment's header: who it is, what it follows, and the journal's state as it began.

use cairnlog_disk::AlignedBuf;
use zerocopy::little_endian::{U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::footer::Footer;
use super::preamble::Preamble;
use super::state::StoredState;
use super::{BLOCK, Flaw, JournalId, Place, Salt, Seq, is_sealed, seal};

const MAGIC: [u8; 8] = *b"CAIRNSEG";

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Fixed {
    crc: U32,
    state_len: U32,
    journal: U128,
    seq: U64,
    salt: U64,
    previous_salt: U64,
    previous_end: U32,
    state_crc: U32,
}

/// The bytes that a header takes besides the state.
pub(crate) const FIXED: usize = size_of::<Preamble>() + size_of::<Fixed>();

/// How a segment ended, as its successor attests. All zero before a journal's first segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Link {
    pub(crate) salt: Salt,
    /// Where the frame after its last would have begun.
    pub(crate) end: u32,
}

/// The fixed part of a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) journal: JournalId,
    pub(crate) seq: Seq,
    pub(crate) salt: Salt,
    pub(crate) previous: Link,
    state_len: u32,
    state_crc: u32,
}

/// The bytes that end one segment and begin the next.
#[derive(Debug)]
pub(crate) struct Rollover {
    /// Absent if there is no old segment, or it has no frames and is replaced.
    pub(crate) footer: Option<Footer>,
    pub(crate) header: Header,
    /// The whole blocks that hold the header.
    pub(crate) blocks: AlignedBuf,
}

impl Header {
    /// A header, and the whole blocks that hold it.
    pub(crate) fn encode(
        journal: JournalId,
        seq: Seq,
        salt: Salt,
        previous: Link,
        state: &StoredState,
    ) -> (Self, AlignedBuf) {
        let body = state.encode();
        let (state_len, state_crc) = (body.len() as u32, crc32c::crc32c(&body));
        let mut fixed = Fixed {
            crc: U32::ZERO,
            state_len: state_len.into(),
            journal: journal.0.into(),
            seq: seq.0.into(),
            salt: salt.0.into(),
            previous_salt: previous.salt.0.into(),
            previous_end: previous.end.into(),
            state_crc: state_crc.into(),
        };
        seal(fixed.as_mut_bytes());
        let header = Self { journal, seq, salt, previous, state_len, state_crc };
        let mut buf = AlignedBuf::with_capacity(header.start() as usize);
        for part in [Preamble::new(MAGIC).as_bytes(), fixed.as_bytes(), &body] {
            buf.extend_from_slice(part);
        }
        buf.resize(header.start() as usize);
        (header, buf)
    }

    /// Stands for the segment that would follow the one which ends as `previous` says.
    pub(crate) fn unwritten(journal: JournalId, seq: Seq, previous: Link) -> Self {
        Self { journal, seq, salt: Salt::default(), previous, state_len: 0, state_crc: 0 }
    }

    /// Reads the first [`FIXED`] of `bytes`.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Flaw> {
        let rest = Preamble::check(bytes, MAGIC)?;
        let fixed = Fixed::ref_from_prefix(rest).ok().map(|(fixed, _)| fixed);
        let fixed = fixed.filter(|fixed| is_sealed(fixed.as_bytes()));
        let fixed = fixed.ok_or(Flaw::Broken("the header fails its checksum"))?;
        if fixed.state_len.get() > 1 << 31 {
            return Err(Flaw::Senseless("the header is impossibly long"));
        }
        Ok(Self {
            journal: JournalId(fixed.journal.get()),
            seq: Seq(fixed.seq.get()),
            salt: Salt(fixed.salt.get()),
            previous: Link { salt: Salt(fixed.previous_salt.get()), end: fixed.previous_end.get() },
            state_len: fixed.state_len.get(),
            state_crc: fixed.state_crc.get(),
        })
    }

    /// The length of the state that follows the fixed part.
    pub(crate) fn state_len(&self) -> usize {
        self.state_len as usize
    }

    pub(crate) fn parse_state(&self, bytes: &[u8]) -> Result<StoredState, Flaw> {
        if bytes.len() != self.state_len() || crc32c::crc32c(bytes) != self.state_crc {
            return Err(Flaw::Broken("the state in the header fails its checksum"));
        }
        StoredState::decode(bytes)
    }

    /// How the segment ends if its frames end at `end`.
    pub(crate) fn link(&self, end: u32) -> Link {
        Link { salt: self.salt, end }
    }

    /// The end of the log, if this is its last segment and the frames end at `end`.
    pub(crate) fn place(&self, end: u32) -> Place {
        Place { segment: self.seq, offset: if end > self.start() { end } else { 0 } }
    }

    /// The offset of the first frame.
    pub(crate) fn start(&self) -> u32 {
        (FIXED + self.state_len()).next_multiple_of(BLOCK) as u32
    }
}
