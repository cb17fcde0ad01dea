//! A segment's footer: a cache of what scanning its frames would find.

use std::ops::Range;

use cairnlog_base::internal::tagged::{self, Invalid, REQUIRED};
use cairnlog_disk::AlignedBuf;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::header::Link;
use super::mark::Mark;
use super::state::StoredState;
use super::time::{Time, TimeIndex, TimeMark};
use super::{BLOCK, Flaw, Salt, block_end, is_sealed, pack, seal, unpack};

pub(super) const WORD: u32 = 0xffff_ff45;
const FLOOR: u16 = REQUIRED | 0x201;
const TERM: u16 = REQUIRED | 0x202;
const STATE: u16 = REQUIRED | 0x203;
const LATEST: u16 = 0x204;
pub(crate) const TIMES_WORD: u32 = 0xffff_ff44;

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

/// Follows the marks, where the first release does not look, and precedes the index of times.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct TimesHead {
    crc: U32,
    word: U32,
    /// That of the footer's head, which ties it to that.
    head_crc: U32,
    marks_len: U32,
    steps_len: U32,
    body_crc: U32,
}

pub(crate) const TIMES_HEAD: usize = size_of::<TimesHead>();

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
    /// The latest of its records' times. Without any, the footer has no index of them.
    pub(crate) latest: Time,
    /// The journal's state after the last frame.
    pub(crate) state: StoredState,
}

/// The parts of a footer whose size follows the number of records.
#[derive(Debug)]
pub(crate) struct Index {
    pub(crate) marks: Vec<Mark>,
    pub(crate) time_marks: Vec<TimeMark>,
    pub(crate) steps: Vec<u8>,
}

impl Index {
    pub(crate) fn new(marks: &[Mark], times: TimeIndex<'_>) -> Self {
        Self {
            marks: marks.to_vec(),
            time_marks: times.marks.to_vec(),
            steps: times.steps.to_vec(),
        }
    }

    pub(crate) fn times(&self) -> TimeIndex<'_> {
        TimeIndex { marks: &self.time_marks, steps: &self.steps }
    }
}

/// The most that a footer takes, in whole blocks. `times` is the length of their index.
pub(crate) fn bound(state_len: usize, terms: usize, marks: usize, times: usize) -> usize {
    let pairs = (terms + 1) * (tagged::OVERHEAD + 16);
    let summary = pairs + 2 * tagged::OVERHEAD + 8 + state_len;
    (HEAD + summary + marks * size_of::<Mark>() + TIMES_HEAD + times).next_multiple_of(BLOCK)
}

/// The footer of the segment that ends as `link` says.
pub(crate) fn encode(
    link: Link,
    summary: &Summary,
    marks: &[Mark],
    times: TimeIndex<'_>,
) -> Footer {
    let mut body = Vec::new();
    tagged::put(&mut body, FLOOR, &[summary.floor, pack(summary.position_before)], &[]);
    for run in &summary.terms {
        tagged::put(&mut body, TERM, &[run.first, run.term], &[]);
    }
    tagged::put(&mut body, STATE, &[], &summary.state.encode());
    let is_dated = summary.latest != Time::NONE;
    if is_dated {
        tagged::put(&mut body, LATEST, &[summary.latest.0 as u64], &[]);
    }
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
    let times_head = TimesHead::new(&head, times);
    let parts =
        [head.as_bytes(), &body, marks, times_head.as_bytes(), times.marks.as_bytes(), times.steps];
    let parts = &parts[..if is_dated { 6 } else { 3 }];
    let len = parts.iter().map(|part| part.len()).sum::<usize>().next_multiple_of(BLOCK);
    let mut buf = AlignedBuf::with_capacity(len);
    parts.iter().for_each(|part| buf.extend_from_slice(part));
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

    /// The end of the frames, if `bytes` start with the head of a segment that has `salt`.
    pub(crate) fn stated_end(bytes: &[u8], salt: Salt) -> Option<u32> {
        let end = Self::read_from_prefix(bytes).ok()?.0.end.get();
        Self::parse(bytes, Link { salt, end }).ok().map(|_| end)
    }

    /// Where the summary lies in the file.
    pub(crate) fn summary_range(&self) -> Range<u64> {
        let start = block_end(self.end.get()) + HEAD as u64;
        start..start + u64::from(self.summary_len.get())
    }

    /// Where the marks lie in the file.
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
        let (mut floor, mut terms, mut state, mut latest) = (None, Vec::new(), None, Time::NONE);
        for field in tagged::fields(bytes) {
            let mut field = field?;
            match field.tag {
                FLOOR => floor = Some((field.number()?, unpack(field.number()?))),
                TERM => terms.push(TermRun { first: field.number()?, term: field.number()? }),
                STATE => state = Some(StoredState::decode(field.body)?),
                LATEST => latest = Time(field.number()? as i64),
                _ => field.skip()?,
            }
        }
        let ((floor, position_before), state) = floor.zip(state).ok_or(Invalid::Malformed)?;
        let live = floor.max(state.first)..state.next;
        let covered = terms.first().map_or(live.is_empty(), |run| run.first <= live.start);
        if floor > state.next || !covered || !terms.is_sorted_by(|a, b| a.first < b.first) {
            return Err(Flaw::Senseless("the footer contradicts itself"));
        }
        Ok(Summary { floor, position_before, terms, latest, state })
    }
}

impl TimesHead {
    const BROKEN: Flaw = Flaw::Broken("the footer's times fail their checksum");

    fn new(head: &Head, TimeIndex { marks, steps }: TimeIndex<'_>) -> Self {
        let mut times = Self {
            crc: U32::ZERO,
            word: TIMES_WORD.into(),
            head_crc: head.crc,
            marks_len: (size_of_val(marks) as u32).into(),
            steps_len: (steps.len() as u32).into(),
            body_crc: crc32c::crc32c_append(crc32c::crc32c(marks.as_bytes()), steps).into(),
        };
        seal(times.as_mut_bytes());
        times
    }

    /// The one that `bytes` start with, if it belongs to `head`.
    pub(crate) fn parse(bytes: &[u8], head: &Head) -> Result<Self, Flaw> {
        let is_ours = |it: &Self| {
            it.word == TIMES_WORD && it.head_crc == head.crc && is_sealed(it.as_bytes())
        };
        Self::read_from_prefix(bytes)
            .ok()
            .map(|(times, _)| times)
            .filter(is_ours)
            .ok_or(Self::BROKEN)
    }

    /// Where the index lies in the file. It ends the footer.
    pub(crate) fn range(&self, head: &Head) -> Range<u64> {
        let start = head.marks_range().end + TIMES_HEAD as u64;
        start..start + u64::from(self.marks_len.get()) + u64::from(self.steps_len.get())
    }

    pub(crate) fn parse_index<'a>(&self, bytes: &'a [u8]) -> Result<TimeIndex<'a>, Flaw> {
        let parts = bytes.split_at_checked(self.marks_len.get() as usize);
        let (marks, steps) =
            parts.filter(|_| crc32c::crc32c(bytes) == self.body_crc.get()).ok_or(Self::BROKEN)?;
        Ok(TimeIndex {
            marks: <[TimeMark]>::ref_from_bytes(marks).map_err(|_| Self::BROKEN)?,
            steps,
        })
    }
}
