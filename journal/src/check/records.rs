//! Checking records one by one, and going on past those that are damaged.

use std::ops::Range;

use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, Result};

use crate::format::op::Op;
use crate::format::{Flaw, Found, Salt};
use crate::segment::Scanner;

/// Consecutive records that are all intact, or all not.
#[derive(Clone, Debug)]
pub(super) struct Stretch {
    pub(super) indexes: Range<u64>,
    pub(super) offset: u64,
    pub(super) intact: bool,
}

impl Stretch {
    /// With a `later` one, and all indexes between the two.
    pub(super) fn spanning(self, later: Self) -> Self {
        let start = self.indexes.start.min(later.indexes.start);
        Self { indexes: start..self.indexes.end.max(later.indexes.end), ..self }
    }

    /// The damage that it amounts to, if it is not intact.
    pub(super) fn damage(&self, scanner: &Scanner) -> Damage {
        let cause = "a record is missing or fails its checksum";
        Damage::new(scanner.path(), self.offset, cause).affecting(self.indexes.clone())
    }
}

/// Checks the records `indexes`, which lie within `offsets`, stepping over bad ones by their
/// length. Returns where they end, if the last is intact.
pub(super) fn check_records(
    scanner: &mut Scanner,
    salt: Salt,
    offsets: Range<u64>,
    indexes: Range<u64>,
    found: &mut Vec<Stretch>,
) -> Result<Option<u64>> {
    let (mut at, mut index, known) = (offsets.start, indexes.start, found.len());
    let mut intact = true;
    while index < indexes.end {
        let (offset, end);
        (offset, end, intact) = match scanner.record(at..offsets.end)? {
            Some((start, slot, bytes)) => {
                at = start + slot.data.end as u64;
                (start, index + 1, slot.is_intact(bytes, salt, index))
            }
            None => (at, indexes.end, false),
        };
        match found[known..].last_mut().filter(|last| last.intact == intact) {
            Some(last) => last.indexes.end = end,
            None => found.push(Stretch { indexes: index..end, offset, intact }),
        }
        index = end;
    }
    Ok(intact.then_some(at))
}

/// Checks the records at `offsets` against `ops`. Each append gets stretches of its own.
pub(super) fn check_body(
    scanner: &mut Scanner,
    salt: Salt,
    offsets: Range<u64>,
    ops: &[Op],
) -> Result<Found<Vec<Stretch>>> {
    let (mut found, mut at) = (Vec::new(), Some(offsets.start));
    for indexes in ops.iter().filter_map(Op::appended) {
        if indexes.is_empty() {
            return Ok(Found::Flawed(Flaw::Senseless("a frame appends nothing")));
        }
        // A walk that has lost count could take a truncated record for its replacement.
        match at {
            Some(start) => {
                at = check_records(scanner, salt, start..offsets.end, indexes, &mut found)?;
            }
            None => {
                let offset = found.last().map_or(offsets.start, |last| last.offset);
                found.push(Stretch { indexes, offset, intact: false });
            }
        }
    }
    Ok(match at {
        Some(end) if end != offsets.end => {
            Found::Flawed(Flaw::Senseless("a frame has surplus records"))
        }
        _ => Found::Sound(found),
    })
}
