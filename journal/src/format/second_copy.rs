//! The second copy of the small state, which lies in the watermark's file.
//!
//! Each slot has an *annex*, where the first release does not look. The copy's fields lie in the
//! annex if they fit, and otherwise in an *area* behind the slots.

use std::collections::BTreeMap;
use std::ops::Range;

use cairnlog_base::internal::tagged::{self, Invalid, REQUIRED};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::set::{MemberId, Sequence};
use super::state::StoredState;
use super::watermark::Watermark;
use super::{BLOCK, Flaw, JournalId, Place, Salt, Seq, is_sealed, seal};

const STATE: u16 = REQUIRED | 0x501;
const MEMBER: u16 = REQUIRED | 0x502;
const CREATION: u16 = REQUIRED | 0x503;
const COMPLETE: u16 = REQUIRED | 0x504;

/// Where the annex starts in its slot.
pub(crate) const ANNEX_AT: usize = 128;
/// The most that an annex holds itself.
pub(crate) const MAX_INLINE: usize = BLOCK - ANNEX_AT - size_of::<Head>();

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Head {
    crc: U32,
    inline_len: U32,
    area_offset: U64,
    area_len: U32,
    area_crc: U32,
}

/// Fields that lie behind the slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Area {
    pub(crate) offset: u64,
    pub(crate) len: u32,
    pub(crate) crc: u32,
}

impl Area {
    pub(crate) fn range(self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.len.into())
    }

    /// The same with `fields` at its end.
    pub(crate) fn extended(self, fields: &[u8]) -> Self {
        let crc = crc32c::crc32c_append(self.crc, fields);
        Self { len: self.len.saturating_add(fields.len() as u32), crc, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Annex {
    Inline(Vec<u8>),
    Behind(Area),
}

impl Annex {
    /// Adds it to the block of a slot.
    pub(crate) fn put(&self, slot: &mut [u8]) {
        let (inline, area) = match self {
            Self::Inline(fields) => (&fields[..], Area::default()),
            Self::Behind(area) => (&[][..], *area),
        };
        let head = Head {
            crc: U32::ZERO,
            inline_len: (inline.len() as u32).into(),
            area_offset: area.offset.into(),
            area_len: area.len.into(),
            area_crc: area.crc.into(),
        };
        let mut bytes = [head.as_bytes(), inline].concat();
        seal(&mut bytes);
        slot[ANNEX_AT..][..bytes.len()].copy_from_slice(&bytes);
    }

    fn parse(slot: &[u8]) -> Option<Self> {
        let bytes = slot.get(ANNEX_AT..BLOCK)?;
        let (head, _) = Head::read_from_prefix(bytes).ok()?;
        let bytes = bytes.get(..size_of::<Head>() + head.inline_len.get() as usize)?;
        let (offset, len, crc) = (head.area_offset.get(), head.area_len.get(), head.area_crc.get());
        is_sealed(bytes).then(|| match len {
            0 => Self::Inline(bytes[size_of::<Head>()..].to_vec()),
            _ => Self::Behind(Area { offset, len, crc }),
        })
    }

    /// Those of the slots in `file` that are `journal`'s, newest first.
    pub(crate) fn all_in(file: &[u8], journal: JournalId) -> Vec<Self> {
        let slots = Watermark::parse_slots(file).into_iter().zip(file.chunks(BLOCK));
        let mut found = Vec::from_iter(slots.filter_map(|(mark, slot)| {
            Some((mark.ok().filter(|it| it.journal == journal)?.generation, Self::parse(slot)?))
        }));
        found.sort_by_key(|&(generation, _)| std::cmp::Reverse(generation));
        found.into_iter().map(|(_, annex)| annex).collect()
    }
}

/// What the frames before `place` have left, all of which were durable when it was written.
#[derive(Clone, Debug)]
pub(crate) struct SecondCopy {
    /// It may lie within a frame.
    pub(crate) place: Place,
    /// That of the segment there.
    pub(crate) salt: Salt,
    pub(crate) state: StoredState,
    /// In a shared journal: its members.
    pub(crate) members: BTreeMap<MemberId, MemberCopy>,
    /// They show all that the shared records before this one did.
    pub(crate) complete_before: u64,
}

/// A member as one of its changes has left it.
#[derive(Clone, Debug, Default)]
pub(crate) struct MemberCopy {
    pub(crate) sequence: Sequence,
    /// Absent while it is installing a snapshot.
    pub(crate) state: Option<StoredState>,
    /// The index and the data of the shared record that created it, if no catalogue has it yet.
    pub(crate) creation: Option<(u64, Vec<u8>)>,
}

impl SecondCopy {
    pub(crate) fn put_state(out: &mut Vec<u8>, place: Place, salt: Salt, state: &StoredState) {
        tagged::put(out, STATE, &[place.segment.0, place.offset.into(), salt.0], &state.encode());
    }

    pub(crate) fn put_member(out: &mut Vec<u8>, id: MemberId, member: &MemberCopy) {
        let state = member.state.as_ref().map(StoredState::encode).unwrap_or_default();
        tagged::put(out, MEMBER, &[id.0, member.sequence.0], &state);
        member
            .creation
            .iter()
            .for_each(|(at, item)| tagged::put(out, CREATION, &[id.0, *at], item));
    }

    pub(crate) fn put_complete_before(out: &mut Vec<u8>, index: u64) {
        tagged::put(out, COMPLETE, &[index], &[]);
    }

    /// A later field takes the place of an earlier one.
    pub(crate) fn decode(fields: &[u8]) -> Result<Self, Flaw> {
        let (mut own, mut members, mut complete_before) =
            (None, BTreeMap::<_, MemberCopy>::new(), 0);
        for field in tagged::fields(fields) {
            let mut field = field?;
            match field.tag {
                STATE => {
                    let (segment, offset) = (Seq(field.number()?), field.number()? as u32);
                    let salt = Salt(field.number()?);
                    own = Some((Place { segment, offset }, salt, StoredState::decode(field.body)?));
                }
                MEMBER => {
                    let member = members.entry(MemberId(field.number()?)).or_default();
                    member.sequence = Sequence(field.number()?);
                    let state = Some(field.body).filter(|it| !it.is_empty());
                    member.state = state.map(StoredState::decode).transpose()?;
                }
                CREATION => {
                    let member = members.entry(MemberId(field.number()?)).or_default();
                    member.creation = Some((field.number()?, field.body.to_vec()));
                }
                COMPLETE => complete_before = field.number()?,
                _ => field.skip()?,
            }
        }
        let (place, salt, state) = own.ok_or(Invalid::Malformed)?;
        Ok(Self { place, salt, state, members, complete_before })
    }
}
