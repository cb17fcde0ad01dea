//! The watermark: a lower bound on the end of the log, in two slots written in turn.

use cairnlog_disk::AlignedBuf;
use zerocopy::little_endian::{U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::preamble::Preamble;
use super::{BLOCK, Flaw, JournalId, Place, Seq, is_sealed, seal};

pub(super) const MAGIC: [u8; 8] = *b"CAIRNMRK";
const CLEAN: u32 = 1;

/// The length of the file.
pub(crate) const LEN: usize = 2 * BLOCK;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Slot {
    crc: U32,
    flags: U32,
    journal: U128,
    generation: U64,
    segment: U64,
    next_index: U64,
    offset: U32,
    cuts: U32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Watermark {
    pub(crate) journal: JournalId,
    /// Counts writes. Its lowest bit says which slot holds it.
    pub(crate) generation: u64,
    /// Everything before this was durable. Segment 0 means that creation is under way.
    pub(crate) place: Place,
    /// The log's end at `place`. For reports only.
    pub(crate) next_index: u64,
    /// The journal's count of truncations and resets, at `place` or later. For repair only.
    pub(crate) cuts: u32,
    /// The log ends exactly at `place`, and no frame was ever begun after it.
    pub(crate) clean: bool,
}

impl Watermark {
    /// The same, for the other slot.
    pub(crate) fn advanced(self) -> Self {
        Self { generation: self.generation + 1, ..self }
    }

    /// The offset of its slot, and the block to write there.
    pub(crate) fn encode(&self) -> (u64, AlignedBuf) {
        let mut slot = Slot {
            crc: U32::ZERO,
            flags: if self.clean { CLEAN } else { 0 }.into(),
            journal: self.journal.0.into(),
            generation: self.generation.into(),
            segment: self.place.segment.0.into(),
            next_index: self.next_index.into(),
            offset: self.place.offset.into(),
            cuts: self.cuts.into(),
        };
        seal(slot.as_mut_bytes());
        let mut buf = AlignedBuf::with_capacity(BLOCK);
        buf.extend_from_slice(Preamble::new(MAGIC).as_bytes());
        buf.extend_from_slice(slot.as_bytes());
        buf.resize(BLOCK);
        (self.generation % 2 * BLOCK as u64, buf)
    }

    /// What each slot of `file` holds.
    pub(crate) fn parse_slots(file: &[u8]) -> [Result<Self, Flaw>; 2] {
        [0, BLOCK].map(|start| Self::parse_slot(file.get(start..).unwrap_or_default()))
    }

    fn parse_slot(bytes: &[u8]) -> Result<Self, Flaw> {
        let slot = Slot::ref_from_prefix(Preamble::check(bytes, MAGIC)?).ok();
        let slot = slot.map(|(slot, _)| slot).filter(|slot| is_sealed(slot.as_bytes()));
        let slot = slot.ok_or(Flaw::Broken("the watermark fails its checksum"))?;
        if Seq(slot.segment.get()) >= Seq::MAX || slot.generation.get() > u64::MAX / 2 {
            return Err(Flaw::Senseless("the watermark is impossibly high"));
        }
        Ok(Self {
            journal: JournalId(slot.journal.get()),
            generation: slot.generation.get(),
            place: Place { segment: Seq(slot.segment.get()), offset: slot.offset.get() },
            next_index: slot.next_index.get(),
            cuts: slot.cuts.get(),
            clean: slot.flags.get() & CLEAN != 0,
        })
    }

    /// The newer slot of `file`. One is enough, since either is a true lower bound.
    pub(crate) fn parse(file: &[u8]) -> Result<Self, Flaw> {
        match Self::parse_slots(file) {
            [Err(newer @ Flaw::Newer(_)), _] | [_, Err(newer @ Flaw::Newer(_))] => Err(newer),
            [Ok(a), Ok(b)] => Ok(if a.generation > b.generation { a } else { b }),
            [Ok(only), Err(_)] | [Err(_), Ok(only)] => Ok(only),
            [Err(flaw), Err(_)] => Err(flaw),
        }
    }
}
