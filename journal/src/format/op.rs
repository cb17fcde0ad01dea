//! The operations in a frame. Each states its outcome, so replaying it needs no look-up.

use std::ops::Range;

use bytes::Bytes;
use cairnlog_base::internal::tagged::{self, Field, Invalid, REQUIRED};

use super::time::{Time, Times};
use super::{Flaw, Seq, Stamp, pack, unpack};

const APPEND: u16 = REQUIRED | 1;
const CUT: u16 = REQUIRED | 2;
const COMPACT: u16 = REQUIRED | 3;
const RESET: u16 = REQUIRED | 4;
const RETAIN: u16 = REQUIRED | 5;
const COMMIT: u16 = REQUIRED | 6;
const SET_VALUE: u16 = REQUIRED | 7;
const REMOVE_VALUE: u16 = REQUIRED | 8;
const HOLD: u16 = REQUIRED | 9;
const RELEASE: u16 = REQUIRED | 10;
const INTENT: u16 = REQUIRED | 11;
const CHECKPOINT: u16 = REQUIRED | 12;
/// Follows its append. It is optional, so that the first release reads the rest.
const TIMES: u16 = 13;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    /// The frame's next records are `first..next`, all in the term of `last`.
    Append {
        first: u64,
        next: u64,
        last: Stamp,
        times: Times,
    },
    /// Drops the records from `next` on.
    Cut {
        next: u64,
        last: Stamp,
    },
    /// Drops the records before `first`, which may lie past the end.
    Compact {
        first: u64,
        base: Stamp,
    },
    /// Drops all records and goes on at `first`. Without a base it moves a log that is still whole.
    Reset {
        first: u64,
        base: Option<Stamp>,
    },
    /// Segments before this one are garbage.
    Retain {
        segment: Seq,
    },
    /// The records before `end` are committed.
    Commit {
        end: u64,
    },
    SetValue {
        name: String,
        value: Bytes,
    },
    RemoveValue {
        name: String,
    },
    /// Keeps the records from `from` on.
    Hold {
        name: String,
        from: u64,
        broken: bool,
        /// The record with which it ends, if it is a checkpoint.
        checkpoint: Option<u64>,
    },
    Release {
        name: String,
    },
    /// What the store is about to do, in the store's own encoding; empty once that is settled.
    Intent {
        intent: Bytes,
    },
}

impl Op {
    /// The length of the longest operation without a name.
    pub(crate) const MAX_PLAIN_LEN: usize = tagged::OVERHEAD + 4 * 8;

    /// The records that this operation adds.
    pub(crate) fn appended(&self) -> Option<Range<u64>> {
        match *self {
            Self::Append { first, next, .. } => Some(first..next),
            _ => None,
        }
    }

    pub(crate) fn changes_values(&self) -> bool {
        matches!(self, Self::SetValue { .. } | Self::RemoveValue { .. })
    }

    /// The times of the records that it adds.
    pub(crate) fn times(&self) -> Option<&Times> {
        if let Self::Append { times, .. } = self { Some(times) } else { None }
    }

    /// Takes in `later` if one operation can say both. It grows by no more than that one's length.
    pub(crate) fn absorb(&mut self, later: &Self) -> bool {
        match (self, later) {
            (
                Self::Append { first, next, last, times },
                Self::Append { next: to, last: stamp, times: more, .. },
            ) if last.term == stamp.term => {
                more.runs(*next - *first).for_each(|run| times.push(run));
                (*next, *last) = (*to, *stamp);
                true
            }
            _ => false,
        }
    }

    /// Hands the tag, the numbers and the byte strings of the encoding to `take`.
    fn with_parts<T>(&self, take: impl FnOnce(u16, &[u64], [&[u8]; 2]) -> T) -> T {
        const NONE: [&[u8]; 2] = [&[], &[]];
        match self {
            Self::Append { first, next, last, .. } => {
                take(APPEND, &[*first, *next, last.term, pack(last.position)], NONE)
            }
            Self::Cut { next, last } => take(CUT, &[*next, last.term, pack(last.position)], NONE),
            Self::Compact { first, base } => {
                take(COMPACT, &[*first, base.term, pack(base.position)], NONE)
            }
            Self::Reset { first, base: Some(base) } => {
                take(RESET, &[*first, base.term, pack(base.position)], NONE)
            }
            Self::Reset { first, base: None } => take(RESET, &[*first], NONE),
            Self::Retain { segment } => take(RETAIN, &[segment.0], NONE),
            Self::Commit { end } => take(COMMIT, &[*end], NONE),
            Self::SetValue { name, value } => {
                take(SET_VALUE, &[name.len() as u64], [name.as_bytes(), value])
            }
            Self::RemoveValue { name } => take(REMOVE_VALUE, &[], [name.as_bytes(), &[]]),
            Self::Hold { name, from, broken, checkpoint: None } => {
                take(HOLD, &[*from, u64::from(*broken)], [name.as_bytes(), &[]])
            }
            Self::Hold { name, from, broken, checkpoint: Some(index) } => {
                take(CHECKPOINT, &[*from, u64::from(*broken), *index], [name.as_bytes(), &[]])
            }
            Self::Release { name } => take(RELEASE, &[], [name.as_bytes(), &[]]),
            Self::Intent { intent } => take(INTENT, &[], [intent, &[]]),
        }
    }

    fn stated_times(&self, implied: Time) -> Option<&Times> {
        self.times().filter(|times| !times.are_all(implied))
    }

    #[inline]
    pub(crate) fn encoded_len(&self) -> usize {
        let times = self.stated_times(Time::NONE).map(|it| tagged::OVERHEAD + 8 + it.steps().len());
        self.with_parts(|_, numbers, [a, b]| {
            tagged::OVERHEAD + 8 * numbers.len() + a.len() + b.len() + times.unwrap_or(0)
        })
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        self.encode_at(Time::NONE, out);
    }

    /// For a place where records have the time `implied` unless others are stated.
    pub(crate) fn encode_at(&self, implied: Time, out: &mut Vec<u8>) {
        self.with_parts(|tag, numbers, bytes| match bytes {
            [bytes, []] => tagged::put(out, tag, numbers, bytes),
            _ => tagged::put(out, tag, numbers, &bytes.concat()),
        });
        if let Some(times) = self.stated_times(implied) {
            tagged::put(out, TIMES, &[times.first().0 as u64], times.steps());
        }
    }

    pub(crate) fn decode_all(bytes: &[u8]) -> Result<Vec<Self>, Flaw> {
        Self::decode_all_at(Time::NONE, bytes)
    }

    /// The reverse of [`encode_at`](Self::encode_at).
    pub(crate) fn decode_all_at(implied: Time, bytes: &[u8]) -> Result<Vec<Self>, Flaw> {
        let mut ops = Vec::new();
        for field in tagged::fields(bytes) {
            let mut op = Self::decode(field?, ops.last_mut())?;
            if let Some(Self::Append { times, .. }) = &mut op {
                *times = Times::all(implied);
            }
            ops.extend(op);
        }
        Ok(ops)
    }

    /// Nothing, if the field belongs to the operation `before` it, or is unknown and may be skipped.
    pub(crate) fn decode(
        mut field: Field<'_>,
        before: Option<&mut Self>,
    ) -> Result<Option<Self>, Invalid> {
        let f = &mut field;
        Ok(Some(match f.tag {
            APPEND => Self::Append {
                first: f.number()?,
                next: f.number()?,
                last: stamp(f)?,
                times: Times::default(),
            },
            TIMES => {
                let Some(Self::Append { first, next, times, .. }) = before else {
                    return Err(Invalid::Malformed);
                };
                *times =
                    Times::decode(Time(f.number()? as i64), f.body, next.saturating_sub(*first))?;
                return Ok(None);
            }
            CUT => Self::Cut { next: f.number()?, last: stamp(f)? },
            COMPACT => Self::Compact { first: f.number()?, base: stamp(f)? },
            RESET => Self::Reset { first: f.number()?, base: optional_stamp(f)? },
            RETAIN => Self::Retain { segment: Seq(f.number()?) },
            COMMIT => Self::Commit { end: f.number()? },
            SET_VALUE => {
                let len = f.number()?;
                Self::SetValue { name: text(f.bytes(len)?)?, value: Bytes::copy_from_slice(f.body) }
            }
            REMOVE_VALUE => Self::RemoveValue { name: text(f.body)? },
            HOLD | CHECKPOINT => Self::Hold {
                from: f.number()?,
                broken: f.number()? != 0,
                checkpoint: (f.tag == CHECKPOINT).then(|| f.number()).transpose()?,
                name: text(f.body)?,
            },
            RELEASE => Self::Release { name: text(f.body)? },
            INTENT => Self::Intent { intent: Bytes::copy_from_slice(f.body) },
            _ => return field.skip().map(|()| None),
        }))
    }
}

pub(crate) fn stamp(field: &mut Field<'_>) -> Result<Stamp, Invalid> {
    Ok(Stamp { term: field.number()?, position: unpack(field.number()?) })
}

pub(crate) fn optional_stamp(field: &mut Field<'_>) -> Result<Option<Stamp>, Invalid> {
    if field.body.is_empty() { Ok(None) } else { stamp(field).map(Some) }
}

pub(crate) fn text(bytes: &[u8]) -> Result<String, Invalid> {
    String::from_utf8(bytes.to_vec()).map_err(|_| Invalid::Malformed)
}
