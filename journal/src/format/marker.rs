//! The marker that stands in a watermark's place, in a set's directory and in each member's.
//!
//! It needs a feature that no lone journal knows, so no release opens such a directory alone.

use zerocopy::little_endian::{U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::preamble::Preamble;
use super::set::{MemberId, Sequence, SetId};
use super::watermark::MAGIC;
use super::{BLOCK, JournalId, Place, Seq, is_sealed, seal};

const PART_OF_A_SET: u32 = 1;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Slot {
    crc: U32,
    offset: U32,
    set: U128,
    journal: U128,
    member: U64,
    sequence: U64,
    segment: U64,
    shared_size: U64,
}

/// In the set's own directory it has only `shared_size`, and in a member's all but that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marker {
    pub(crate) set: SetId,
    pub(crate) member: MemberId,
    pub(crate) journal: JournalId,
    /// The member's changes through this one have been written into the directory.
    pub(crate) sequence: Sequence,
    /// Where the log ended when it was adopted, or when its repair began.
    pub(crate) log_end: Place,
    pub(crate) shared_size: u64,
}

impl Marker {
    /// The offset of the slot that is rewritten. The first stays as it was made.
    pub(crate) const CHANGING_SLOT: u64 = BLOCK as u64;

    /// The offset in `log_end` when later segments are a repair's, which may be unfinished.
    pub(crate) const UNDER_REPAIR: u32 = u32::MAX;

    pub(crate) fn is_of_a_member(&self) -> bool {
        self.member != MemberId::default()
    }

    /// One of the file's two slots.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut slot = Slot {
            crc: U32::ZERO,
            offset: self.log_end.offset.into(),
            set: self.set.0.into(),
            journal: self.journal.0.into(),
            member: self.member.0.into(),
            sequence: self.sequence.0.into(),
            segment: self.log_end.segment.0.into(),
            shared_size: self.shared_size.into(),
        };
        seal(slot.as_mut_bytes());
        let mut block =
            [Preamble::needing(MAGIC, PART_OF_A_SET).as_bytes(), slot.as_bytes()].concat();
        block.resize(BLOCK, 0);
        block
    }

    /// The later of the sound slots in `file`.
    pub(crate) fn parse(file: &[u8]) -> Option<Self> {
        file.chunks(BLOCK).take(2).rev().find_map(Self::parse_slot)
    }

    /// Whether `file` was a marker, sound or not.
    pub(crate) fn was_begun(file: &[u8]) -> bool {
        file.chunks(BLOCK)
            .any(|slot| slot.starts_with(Preamble::needing(MAGIC, PART_OF_A_SET).as_bytes()))
    }

    fn parse_slot(bytes: &[u8]) -> Option<Self> {
        let rest = bytes.strip_prefix(Preamble::needing(MAGIC, PART_OF_A_SET).as_bytes())?;
        let (slot, _) = Slot::ref_from_prefix(rest).ok()?;
        let segment = Seq(slot.segment.get());
        (is_sealed(slot.as_bytes()) && segment < Seq::MAX).then(|| Self {
            set: SetId(slot.set.get()),
            member: MemberId(slot.member.get()),
            journal: JournalId(slot.journal.get()),
            sequence: Sequence(slot.sequence.get()),
            log_end: Place { segment, offset: slot.offset.get() },
            shared_size: slot.shared_size.get(),
        })
    }
}
