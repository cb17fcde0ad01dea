//! What a backup says of its log beside the records: where a restore can stop, and what tells
//! whether another log goes on from it.

use cairnlog_base::internal::tagged::{Field, Invalid};
use cairnlog_journal::internal::{Origin, time_of};

use super::{halves, wide_number};
use crate::Record;

/// The log up to a record, in each of the ways in which a restore can be told to stop there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    /// The index after the record.
    pub(crate) end: u64,
    /// The highest so far, if any record has one.
    pub(crate) position: Option<u64>,
    /// As a record stores it.
    pub(crate) time: i64,
}

/// Tells a record from all others, since it includes the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub(crate) fn of(record: &Record) -> Self {
        let position = record.position().unwrap_or(u64::MAX);
        let numbers = [record.index(), record.term(), position, time_of(record) as u64];
        let mut hasher = blake3::Hasher::new();
        hasher.update(numbers.map(u64::to_le_bytes).as_flattened()).update(record.data());
        let mut start = [0; 8];
        hasher.finalize_xof().fill(&mut start);
        Self(u64::from_le_bytes(start))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reach {
    pub(crate) origin: Origin,
    /// The earliest that a restore can stop at. Absent until there is a record or a snapshot.
    pub(crate) first: Option<Mark>,
    pub(crate) last: Mark,
    /// Of the first and the last record, where those were still in the log.
    pub(crate) fingerprints: [Option<Fingerprint>; 2],
    /// Where the log starts, if it has no base.
    pub(crate) whole_from: Option<u64>,
    /// Whether the records' times never fall, and the named values never change among them. Only
    /// then does a time divide a set's batches as their order did.
    pub(crate) is_steady: bool,
    /// Whether `first` is the snapshot's last-written record, since the backup has no later one.
    pub(crate) starts_at_snapshot: bool,
}

fn put_optional(out: &mut Vec<u64>, number: Option<u64>) {
    out.extend([number.is_some().into(), number.unwrap_or(0)]);
}

fn take_optional(field: &mut Field<'_>) -> Result<Option<u64>, Invalid> {
    let (is_there, number) = (field.number()? != 0, field.number()?);
    Ok(is_there.then_some(number))
}

impl Mark {
    fn put(self, out: &mut Vec<u64>) {
        out.extend([self.end, self.time as u64]);
        put_optional(out, self.position);
    }

    fn take(field: &mut Field<'_>) -> Result<Self, Invalid> {
        let (end, time) = (field.number()?, field.number()? as i64);
        Ok(Self { end, time, position: take_optional(field)? })
    }
}

impl Reach {
    pub(super) fn numbers(&self) -> Vec<u64> {
        let mut out = halves(self.origin.journal).to_vec();
        let flags = u64::from(self.is_steady) | u64::from(self.starts_at_snapshot) << 1;
        out.extend([u64::from(self.origin.cuts), flags]);
        let [first, last] = self.fingerprints.map(|it| it.map(|Fingerprint(number)| number));
        [self.whole_from, first, last].into_iter().for_each(|it| put_optional(&mut out, it));
        [self.last].into_iter().chain(self.first).for_each(|mark| mark.put(&mut out));
        out
    }

    pub(super) fn take(field: &mut Field<'_>) -> Result<Self, Invalid> {
        let origin = Origin { journal: wide_number(field)?, cuts: field.number()? as u32 };
        let (flags, whole_from) = (field.number()?, take_optional(field)?);
        let (is_steady, starts_at_snapshot) = (flags & 1 != 0, flags & 2 != 0);
        let fingerprints = [take_optional(field)?, take_optional(field)?];
        let last = Mark::take(field)?;
        let first = (!field.body.is_empty()).then(|| Mark::take(field)).transpose()?;
        let fingerprints = fingerprints.map(|number| number.map(Fingerprint));
        Ok(Self { origin, first, last, fingerprints, whole_from, is_steady, starts_at_snapshot })
    }
}
