//! What is left of the records in a damaged place, and what that says of a replacement.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use cairnlog_base::Result;

use super::Lent;
use crate::format::record::{self, Binder, MAX_OVERHEAD};
use crate::format::{Salt, time::Time};
use crate::segment::Scanner;

/// The bytes where a record should lie.
#[derive(Clone, Debug)]
pub(crate) struct Remains {
    pub(crate) offset: u64,
    pub(crate) bytes: Bytes,
    salt: Salt,
    pub(super) is_intact: bool,
    /// Whether it follows something intact, and so surely starts here.
    is_placed: bool,
    /// Whether an intact record follows it too, which proves its length.
    is_measured: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The checksum fits it, or all else does.
    Proven,
    /// The checksum has survived, and is another record's.
    Contradicted,
    Unknown,
}

impl Remains {
    /// Those of a record within a shared one, whose checksum is not bound to its place.
    pub(crate) fn unbound(index: u64, bytes: Bytes) -> Self {
        // With this salt, binding changes nothing.
        let salt = Salt(index.wrapping_neg());
        Self { offset: 0, bytes, salt, is_intact: false, is_placed: true, is_measured: true }
    }

    /// The record as it reads, intact or not.
    pub(crate) fn as_it_reads(&self, term: u64, time: Time) -> Option<Lent> {
        let slot = record::slot_at(&self.bytes, 0).filter(|it| it.data.end == self.bytes.len())?;
        Some(Lent {
            term,
            position: slot.position,
            time: time.0,
            data: self.bytes.slice(slot.data),
        })
    }

    /// Whether these are the remains of `offered`, as record `index`.
    pub(crate) fn judge(&self, index: u64, offered: &Lent) -> Verdict {
        let mut plain = Vec::new();
        record::put(&mut plain, offered.position, &offered.data);
        let mut bound = plain.clone();
        Binder::new(self.salt, index).bind(&plain, &mut bound);
        let Some((check, rest)) = self.bytes.split_at_checked(4) else { return Verdict::Unknown };
        // An empty record is mostly zeros, which is also what a lost block reads as.
        if check == &bound[..4] || rest == &bound[4..] && (self.is_measured || rest != [0; 4]) {
            Verdict::Proven
        } else if self.is_intact || self.is_placed && (self.is_measured || has_length(rest, &bound))
        {
            Verdict::Contradicted
        } else {
            Verdict::Unknown
        }
    }
}

fn has_length(after_check: &[u8], record: &[u8]) -> bool {
    after_check.starts_with(&record[4..8]) && record[4..8] != [0; 4]
}

/// Adds to `found` what lies where the records `indexes` should, from the start of `offsets` on.
/// An intact one takes the place of one that is not. Returns where they end, if the last is intact.
/// Blocks.
pub(super) fn gather(
    scanner: &mut Scanner,
    salt: Salt,
    offsets: Range<u64>,
    indexes: Range<u64>,
    found: &mut BTreeMap<u64, Remains>,
) -> Result<Option<u64>> {
    let (mut at, mut is_placed, mut last_added) = (offsets.start, true, None);
    for index in indexes {
        let record = scanner.record(at..offsets.end)?.map(|(offset, slot, bytes)| {
            let bytes = &bytes[..slot.data.end.min(bytes.len())];
            (offset, Bytes::copy_from_slice(bytes), slot.is_intact(bytes, salt, index))
        });
        let is_stuck = record.is_none();
        let (offset, bytes, is_intact) = match record {
            Some(record) => record,
            None => {
                (at, Bytes::copy_from_slice(scanner.read(at..at + MAX_OVERHEAD as u64)?), false)
            }
        };
        if let Some(before) = last_added.take().and_then(|index| found.get_mut(&index)) {
            // Zeros read as empty records, of which there may be as many as it takes.
            before.is_measured = is_intact && before.bytes.iter().any(|&byte| byte != 0);
        }
        at = offset + bytes.len() as u64;
        let is_better = |old: &Remains| is_intact || is_placed && !old.is_placed && !old.is_intact;
        if found.get(&index).is_none_or(is_better) {
            let remains = Remains { offset, bytes, salt, is_intact, is_placed, is_measured: false };
            found.insert(index, remains);
            last_added = Some(index);
        }
        if is_stuck {
            return Ok(None);
        }
        is_placed = is_intact;
    }
    Ok(is_placed.then_some(at))
}
