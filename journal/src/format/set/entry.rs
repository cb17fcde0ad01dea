//! All that a set must know of a member besides its changes in the shared journal.

use cairnlog_base::internal::tagged::{self, Invalid, REQUIRED};

use super::{MemberId, Sequence, is_member_name};
use crate::format::header::{Header, Link};
use crate::format::state::StoredState;
use crate::format::{Flaw, JournalId, Salt, Seq, op};

const NAME: u16 = REQUIRED | 0x401;
const EXTENT: u16 = REQUIRED | 0x402;
const STATE: u16 = REQUIRED | 0x403;

/// A member's own segments. It serves as their watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) journal: JournalId,
    /// The segments before this are garbage. It lies past `last` if all are.
    pub(crate) first: Seq,
    /// Zero before there has been any.
    pub(crate) last: Seq,
    /// How the last one ends.
    pub(crate) link: Link,
    /// Whether the last one may take more frames.
    pub(crate) grows: bool,
}

impl Extent {
    /// No segments, after those through `last`.
    pub(crate) fn empty(journal: JournalId, last: Seq) -> Self {
        Self { journal, first: last.next(), last, link: Link::default(), grows: false }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.first > self.last
    }

    /// Stands for the segment that would come next.
    pub(crate) fn successor(&self) -> Header {
        Header::unwritten(self.journal, self.last.next(), self.link)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct MemberEntry {
    pub(crate) member: MemberId,
    pub(crate) name: String,
    /// The last change that `state` includes.
    pub(crate) sequence: Sequence,
    /// How many changes follow it within the catalogue.
    pub(crate) carried: u64,
    pub(crate) extent: Extent,
    pub(crate) state: StoredState,
}

impl MemberEntry {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let Extent { journal: JournalId(journal), first, last, link, grows } = self.extent;
        let (low, high) = (journal as u64, (journal >> 64) as u64);
        let extent = [low, high, first.0, last.0, link.salt.0, link.end.into(), grows.into()];
        tagged::put(out, NAME, &[self.carried], self.name.as_bytes());
        tagged::put(out, EXTENT, &extent, &[]);
        tagged::put(out, STATE, &[], &self.state.encode());
    }

    pub(super) fn decode(member: MemberId, sequence: Sequence, bytes: &[u8]) -> Result<Self, Flaw> {
        let (mut named, mut extent, mut state) = (None, None, None);
        for field in tagged::fields(bytes) {
            let mut field = field?;
            match field.tag {
                NAME => named = Some((field.number()?, op::text(field.body)?)),
                EXTENT => {
                    let mut number = || field.number();
                    let journal = JournalId(u128::from(number()?) | u128::from(number()?) << 64);
                    let (first, last, salt) = (Seq(number()?), Seq(number()?), Salt(number()?));
                    let end = number()?.try_into().map_err(|_| Invalid::Malformed)?;
                    let (link, grows) = (Link { salt, end }, number()? != 0);
                    extent = Some(Extent { journal, first, last, link, grows });
                }
                STATE => state = Some(StoredState::decode(field.body)?),
                _ => field.skip()?,
            }
        }
        let (((carried, name), extent), state) =
            named.zip(extent).zip(state).ok_or(Invalid::Malformed)?;
        let is_ordered =
            extent.last < Seq::MAX && (Seq(1)..=extent.last.next()).contains(&extent.first);
        if !is_ordered || !is_member_name(&name) {
            return Err(Flaw::Senseless("a member's entry contradicts itself"));
        }
        Ok(Self { member, name, sequence, carried, extent, state })
    }
}
