//! A segment's footer: a cache of what scanning its frames would find.

use std::ops::Range;

use cairnlog_base::internal::tagged::{self, Invalid, REQUIRED};
use cairnlog_disk::AlignedBuf;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::header::Link;
use super::mark::Mark;
use super::state::StoredState;
use super::{BLOCK, Flaw, block_end, is_sealed, pack, seal, unpack};

pub(super) const WORD: u32 = 0xffff_ff45;
const FLOOR: u16 = REQUIRED | 0x201;
const TERM: u16 = REQUIRED | 0x202;
const STATE: u16 = REQUIRED | 0x203;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Head {
    crc: U32,
    word: U32,
    salt: U64,
    end: U32,
    summary_len: U32,
    summary_crc: U32,
    marks_len: U32,
    marks_crc: U32,
}

pub(crate) const HEAD: usize = size_of::<Head>();

/// The records from `first` up to the next run are in `term`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TermRun {
    pub(crate) first: u64,
    pub(crate) term: u64,
}

/// A footer that is ready to be written.
#[derive(Debug)]
pub(crate) struct Footer {
    pub(crate) offset: u64,
    pub(crate) blocks: AlignedBuf,
}

/// What an open needs to know of a segment.
#[derive(Clone, Debug)]
pub(crate) struct Summary {
    /// The segment holds the records from this index up to `state.next`.
    pub(crate) floor: u64,
    /// The highest position before `floor`.
    pub(crate) position_before: Option<u64>,
    pub(crate) terms: Vec<TermRun>,
    /// The journal's state after the last frame.
    pub(crate) state: StoredState,
}

/// The most that a footer takes, in whole blocks.
pub(crate) fn bound(state_len: usize, terms: usize, marks: usize) -> usize {
    let pairs = (terms + 1) * (tagged::OVERHEAD + 16);
    let summary = pairs + tagged::OVERHEAD + state_len;
    (HEAD + summary + marks * size_of::<Mark>()).next_multiple_of(BLOCK)
}

/// The footer of the segment that ends as `link` says.
pub(crate) fn encode(link: Link, summary: &Summary, marks: &[Mark]) -> Footer {
    let mut body = Vec::new();
    tagged::put(&mut body, FLOOR, &[summary.floor, pack(summary.position_before)], &[]);
    for run in &summary.terms {
        tagged::put(&mut body, TERM, &[run.first, run.term], &[]);
    }
    tagged::put(&mut body, STATE, &[], &summary.state.encode());
    let marks = marks.as_bytes();
    let mut head = Head {
        crc: U32::ZERO,
        word: WORD.into(),
        salt: link.salt.0.into(),
        end: link.end.into(),
        summary_len: (body.len() as u32).into(),
        summary_crc: crc32c::crc32c(&body).into(),
        marks_len: (marks.len() as u32).into(),
        marks_crc: crc32c::crc32c(marks).into(),
    };
    seal(head.as_mut_bytes());
    let len = (HEAD + body.len() + marks.len()).next_multiple_of(BLOCK);
    let mut buf = AlignedBuf::with_capacity(len);
    for part in [head.as_bytes(), &body, marks] {
        buf.extend_from_slice(part);
    }
    buf.resize(len);
    Footer { offset: block_end(link.end), blocks: buf }
}

impl Head {
    /// The head that `bytes` start with, if it is that of the segment that ends as `link` says.
    pub(crate) fn parse(bytes: &[u8], link: Link) -> Result<Self, Flaw> {
        let head = Self::read_from_prefix(bytes).ok().map(|(head, _)| head).filter(|head| {
            let ours = head.word == WORD && head.salt == link.salt.0 && head.end == link.end;
            ours && is_sealed(head.as_bytes())
        });
        head.ok_or(Flaw::Broken("the footer is missing or fails its checksum"))
    }

    /// Where the summary lies in the file.
    pub(crate) fn summary_range(&self) -> Range<u64> {
        let start = block_end(self.end.get()) + HEAD as u64;
        start..start + u64::from(self.summary_len.get())
    }

    /// Where the marks lie in the file. They end the footer.
    pub(crate) fn marks_range(&self) -> Range<u64> {
        let start = self.summary_range().end;
        start..start + u64::from(self.marks_len.get())
    }

    pub(crate) fn parse_marks<'a>(&self, bytes: &'a [u8]) -> Result<&'a [Mark], Flaw> {
        let marks = <[Mark]>::ref_from_bytes(bytes).ok();
        let whole = bytes.len() == self.marks_len.get() as usize;
        let marks = marks.filter(|_| whole && crc32c::crc32c(bytes) == self.marks_crc.get());
        marks.ok_or(Flaw::Broken("the footer's index fails its checksum"))
    }

    pub(crate) fn parse_summary(&self, bytes: &[u8]) -> Result<Summary, Flaw> {
        if crc32c::crc32c(bytes) != self.summary_crc.get() {
            return Err(Flaw::Broken("the footer's summary fails its checksum"));
        }
        let (mut floor, mut terms, mut state) = (None, Vec::new(), None);
        for field in tagged::fields(bytes) {
            let mut field = field?;
            match field.tag {
                FLOOR => floor = Some((field.number()?, unpack(field.number()?))),
                TERM => terms.push(TermRun { first: field.number()?, term: field.number()? }),
                STATE => state = Some(StoredState::decode(field.body)?),
                _ => field.skip()?,
            }
        }
        let ((floor, position_before), state) = floor.zip(state).ok_or(Invalid::Malformed)?;
        let live = floor.max(state.first)..state.next;
        let covered = terms.first().map_or(live.is_empty(), |run| run.first <= live.start);
        if floor > state.next || !covered || !terms.is_sorted_by(|a, b| a.first < b.first) {
            return Err(Flaw::Senseless("the footer contradicts itself"));
        }
        Ok(Summary { floor, position_before, terms, state })
    }
}
