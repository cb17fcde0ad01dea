//! A part of a segment that must be written anew, and the records that it has held.

use std::collections::BTreeMap;
use std::ops::Range;

use cairnlog_base::Damage;

use super::Lent;
use super::bridge::CatchUp;
use super::fetch::{Records, Runs};
use super::layout::OPEN;
use super::remains::Remains;
use crate::format::op::Op;
use crate::format::time::Time;
use crate::format::{Stamp, frame};

/// The most that is put into a segment whose end is free to choose.
pub(super) const MOST_IN_ONE: u32 = 2 << 30;

/// Records that were appended in a row.
#[derive(Debug)]
pub(super) struct Stretch {
    pub(super) indexes: Range<u64>,
    /// Those of them that the log still has.
    pub(super) live: Range<u64>,
    pub(super) terms: Runs<u64>,
    pub(super) times: Runs<Time>,
    pub(super) remains: BTreeMap<u64, Remains>,
}

impl Stretch {
    /// Record `index`, if all of it is known without asking.
    pub(super) fn own(&self, index: u64) -> Option<Lent> {
        let remains = self.remains.get(&index).filter(|it| it.is_intact)?;
        remains.as_it_reads(self.terms.at(index)?, self.times.at(index).unwrap_or(Time::CLOCK))
    }
}

#[derive(Debug)]
pub(super) enum Contents {
    /// The frame's own operations. Each append has a stretch.
    Frame {
        ops: Vec<Op>,
        records_len: u64,
        durable: u32,
    },
    Gap(Box<Lost>),
}

/// What takes the place of a gap's operations, around its one stretch.
#[derive(Debug)]
pub(super) struct Lost {
    /// Whether it has held a truncation, if only of its own records.
    pub(super) has_cut: bool,
    pub(super) lead: Option<Op>,
    /// The record that the log ends with after that.
    pub(super) last: Stamp,
    pub(super) catch_up: CatchUp,
    /// That of a record nearby.
    pub(super) time: Time,
    pub(super) doubt: Doubt,
}

/// The earlier records that a gap may have truncated. They are fetched with the gap's own, and
/// those that prove to be the same are not written again.
#[derive(Debug)]
pub(super) struct Doubt {
    pub(super) indexes: Range<u64>,
    /// The log's end before the gap.
    pub(super) next: u64,
    pub(super) records: Records,
}

impl BadPart {
    pub(super) fn lost(&self) -> Option<&Lost> {
        if let Contents::Gap(lost) = &self.contents { Some(lost) } else { None }
    }

    /// The most that its records took.
    pub(super) fn room(&self) -> u64 {
        let doubted = self.lost().into_iter().flat_map(|it| it.doubt.records.values());
        room_of(&self.offsets) + doubted.map(|it| it.stored_len() as u64).sum::<u64>()
    }
}

/// A part of the file that must be written anew.
#[derive(Debug)]
pub(super) struct BadPart {
    pub(super) offsets: Range<u32>,
    pub(super) cuts: u32,
    pub(super) contents: Contents,
    pub(super) stretches: Vec<Stretch>,
    /// Absent if it must change only to go with the rest.
    pub(super) damage: Option<Damage>,
}

/// The bytes that the records of a bad part may take.
pub(super) fn room_of(offsets: &Range<u32>) -> u64 {
    let end = if offsets.end == OPEN { MOST_IN_ONE } else { offsets.end };
    u64::from(end.saturating_sub(offsets.start)).saturating_sub(frame::OVERHEAD as u64)
}
