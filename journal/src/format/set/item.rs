//! The records of a shared journal.

use bytes::Bytes;
use cairnlog_base::internal::tagged::Invalid;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{MemberEntry, MemberId, Sequence};
use crate::format::op::Op;
use crate::format::time::Time;
use crate::format::{Flaw, record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A member's batch, or a piece of a large one.
    Change = 1,
    /// An earlier change, written again within a catalogue.
    Carried = 2,
    /// The entry of a new member.
    Create = 3,
    /// An entry within a catalogue.
    Entry = 4,
    Remove = 5,
    Census = 6,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Head {
    /// The kind in its low byte, and the member above that.
    word: U64,
    sequence: U64,
    ops_len: U32,
    cuts: U32,
}

const HEAD: usize = size_of::<Head>();

impl Head {
    fn new(kind: Kind, member: MemberId, sequence: Sequence) -> Self {
        let (word, sequence) = ((member.0 << 8 | kind as u64).into(), sequence.0.into());
        Self { word, sequence, ops_len: U32::ZERO, cuts: U32::ZERO }
    }
}

/// One record of a shared journal.
#[derive(Debug)]
pub(crate) enum Item {
    Change(Change),
    Carried(Change),
    Create(Box<MemberEntry>),
    Entry(Box<MemberEntry>),
    Remove(MemberId),
    Census(Census),
}

impl Item {
    /// `time` is that of the shared record.
    pub(crate) fn parse(data: Bytes, time: Time) -> Result<Self, Flaw> {
        let (head, body) = Head::read_from_prefix(&data).map_err(|_| Invalid::Malformed)?;
        let (member, sequence) = (MemberId(head.word.get() >> 8), Sequence(head.sequence.get()));
        let entry = || MemberEntry::decode(member, sequence, body).map(Box::new);
        let (ops_end, cuts) = (HEAD + head.ops_len.get() as usize, head.cuts.get());
        if ops_end > data.len() || !(MemberId(1)..MemberId::MAX).contains(&member) {
            return Err(Invalid::Malformed.into());
        }
        Ok(match head.word.get() as u8 {
            1 => Self::Change(Change { member, sequence, cuts, time, ops_end, data }),
            2 => Self::Carried(Change { member, sequence, cuts, time, ops_end, data }),
            3 => Self::Create(entry()?),
            4 => Self::Entry(entry()?),
            5 => Self::Remove(member),
            6 if body.len().is_multiple_of(size_of::<Count>()) => {
                Self::Census(Census { next_id: member, data })
            }
            6 => return Err(Invalid::Malformed.into()),
            kind => return Err(Flaw::Newer(format!("it needs records of kind {kind}"))),
        })
    }

    /// Appends a record that is a [`Kind::Create`] or a [`Kind::Entry`].
    pub(crate) fn put_entry(out: &mut Vec<u8>, kind: Kind, entry: &MemberEntry) {
        out.extend_from_slice(Head::new(kind, entry.member, entry.sequence).as_bytes());
        entry.encode(out);
    }

    /// A record that nothing heeds, and that is as short as any: a carried change for no member.
    pub(crate) fn filler() -> Bytes {
        let nobody = MemberId(MemberId::MAX.0 - 1);
        Bytes::copy_from_slice(Head::new(Kind::Carried, nobody, Sequence::default()).as_bytes())
    }

    /// Whether `data` is that of a carried change.
    pub(crate) fn is_carried(data: &[u8]) -> bool {
        data.first() == Some(&(Kind::Carried as u8))
    }

    pub(crate) fn put_remove(out: &mut Vec<u8>, member: MemberId) {
        out.extend_from_slice(Head::new(Kind::Remove, member, Sequence::default()).as_bytes());
    }
}

/// Operations on one member, of which one at most is an append, with its records.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) member: MemberId,
    pub(crate) sequence: Sequence,
    /// The member's count of truncations and resets after it. For repair only.
    pub(crate) cuts: u32,
    /// That of the shared record, which its own records have unless it states others.
    pub(crate) time: Time,
    ops_end: usize,
    data: Bytes,
}

impl Change {
    /// The most that one takes in a frame besides its operations and records.
    pub(crate) const OVERHEAD: usize = HEAD + record::MAX_OVERHEAD;

    #[inline]
    pub(crate) fn put(
        out: &mut Vec<u8>,
        (member, sequence, cuts): (MemberId, Sequence, u32),
        time: Time,
        ops: &[(Op, impl AsRef<[u8]>)],
    ) {
        let start = out.len();
        out.extend_from_slice(&[0; HEAD]);
        ops.iter().for_each(|(op, _)| op.encode_at(time, out));
        let (ops_len, cuts) = (((out.len() - start - HEAD) as u32).into(), cuts.into());
        let head = Head { ops_len, cuts, ..Head::new(Kind::Change, member, sequence) };
        out[start..][..HEAD].copy_from_slice(head.as_bytes());
        ops.iter().for_each(|(_, records)| out.extend_from_slice(records.as_ref()));
    }

    /// Appends it again, as a [`Kind::Carried`].
    pub(crate) fn put_carried(&self, out: &mut Vec<u8>) {
        out.push(Kind::Carried as u8);
        out.extend_from_slice(&self.data[1..]);
    }

    pub(crate) fn len(&self) -> usize {
        self.data.len()
    }

    /// Its records, end to end, with checksums that are not yet bound.
    pub(crate) fn records(&self) -> Bytes {
        self.data.slice(self.ops_end..)
    }

    /// Its operations, which announce exactly its records.
    pub(crate) fn ops(&self) -> Result<Vec<Op>, Flaw> {
        let ops = Op::decode_all_at(self.time, &self.data[HEAD..self.ops_end])?;
        let mut appends = ops.iter().filter_map(Op::appended);
        let count =
            appends.next().map_or(Some(0), |it| it.end.checked_sub(it.start).filter(|&n| n > 0));
        let is_whole =
            count.is_some_and(|count| record::are_exactly(&self.data[self.ops_end..], count));
        match is_whole
            && appends.next().is_none()
            && !ops.iter().any(|op| matches!(op, Op::Retain { .. }))
        {
            true => Ok(ops),
            false => Err(Flaw::Senseless("a member's change contradicts itself")),
        }
    }
}

/// How far one member has come.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Count {
    pub(crate) member: U64,
    pub(crate) sequence: U64,
    pub(crate) next_index: U64,
    pub(crate) cuts: U32,
}

/// All members and how far each has come. It shows which of them earlier damage has not touched.
#[derive(Clone, Debug)]
pub(crate) struct Census {
    /// A member below this that is not counted has been removed.
    pub(crate) next_id: MemberId,
    data: Bytes,
}

impl Census {
    pub(crate) fn put(out: &mut Vec<u8>, next_id: MemberId, counts: impl Iterator<Item = Count>) {
        out.extend_from_slice(Head::new(Kind::Census, next_id, Sequence::default()).as_bytes());
        counts.for_each(|count| out.extend_from_slice(count.as_bytes()));
    }

    pub(crate) fn counts(&self) -> &[Count] {
        <[Count]>::ref_from_bytes(&self.data[HEAD..]).unwrap_or_default()
    }
}
