//! The frames that take the place of one bad part. No I/O.

use std::ops::Range;

use bytes::Bytes;

use super::bad_part::{BadPart, Contents, Lost, MOST_IN_ONE, Stretch};
use super::bridge::{Appends, CatchUp, MOST_STAND_INS, stand_in};
use super::fetch::Records;
use super::layout::OPEN;
use super::{Lent, Unhealed};
use crate::format::frame::{Draft, Site};
use crate::format::op::Op;
use crate::format::time::Time;
use crate::format::{BLOCK, Salt, Stamp, block_end, record};

/// A gap is filled with frames of about this size, where it has room for their headers.
const FRAME: usize = 1 << 20;

pub(super) struct Filling {
    pub(super) bytes: Vec<u8>,
    pub(super) end: u32,
    /// The record that the log then ends with, if that is one of a gap's.
    pub(super) last: Option<Stamp>,
    pub(super) stand_ins: Vec<u64>,
}

/// Unless they are `exact`, the `supplied` records may be shorter than those that were lost.
/// `caught_up` collects the operations that gaps have made up for.
pub(super) fn fill(
    salt: Salt,
    bad_part: &BadPart,
    supplied: &Records,
    exact: bool,
    caught_up: &mut Vec<Op>,
) -> Result<Filling, Unhealed> {
    let filler = Filler { salt, bad_part, supplied, stand_ins: Vec::new() };
    match &bad_part.contents {
        Contents::Frame { ops, records_len, durable } => {
            filler.frame(ops, *records_len, *durable, exact)
        }
        Contents::Gap(lost) => filler.gap(lost, caught_up),
    }
}

struct Filler<'a> {
    salt: Salt,
    bad_part: &'a BadPart,
    supplied: &'a Records,
    stand_ins: Vec<u64>,
}

/// How the records in a gap get their times, from the best way to the one that takes least room.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dating {
    Each,
    /// All have the first one's.
    Alike,
    Undated,
}

impl Filler<'_> {
    /// `term` is for a stand-in.
    fn record(&mut self, stretch: &Stretch, index: u64, term: u64) -> Result<Lent, Unhealed> {
        if stretch.live.contains(&index) {
            let found = stretch.own(index).or_else(|| self.supplied.get(&index).cloned());
            return found.ok_or(Unhealed::DependsOnOther);
        }
        let own = stretch.own(index).filter(|_| self.bad_part.lost().is_none());
        self.stand_ins.extend(own.is_none().then_some(index));
        Ok(own.unwrap_or_else(|| stand_in(term)))
    }

    fn frame(
        mut self,
        ops: &[Op],
        records_len: u64,
        durable: u32,
        exact: bool,
    ) -> Result<Filling, Unhealed> {
        let BadPart { offsets, stretches, cuts, .. } = self.bad_part;
        let (mut draft, mut stretches, mut len) = (Draft::default(), stretches.iter(), 0);
        for op in ops {
            let mut records = Vec::new();
            if let Some(stretch) = op.appended().and_then(|_| stretches.next()) {
                for index in stretch.indexes.clone() {
                    let record = self.record(stretch, index, 0)?;
                    record::put(&mut records, record.position, &record.data);
                    if len + records.len() as u64 > records_len {
                        return Err(Unhealed::Mismatch);
                    }
                }
            }
            len += records.len() as u64;
            draft.push(op.clone(), records.into());
        }
        if len != records_len && exact && self.stand_ins.is_empty() {
            return Err(Unhealed::Mismatch);
        }
        draft.cuts = *cuts;
        let site = Site { salt: self.salt, offset: offsets.start, next: offsets.end, durable };
        Ok(Filling {
            bytes: encode(draft, site),
            end: offsets.end,
            last: None,
            stand_ins: self.stand_ins,
        })
    }

    fn gap(mut self, lost: &Lost, caught_up: &mut Vec<Op>) -> Result<Filling, Unhealed> {
        let (lead, indexes, before) = self.past_doubt(lost);
        let mut catch_up = lost.catch_up.clone();
        [&mut catch_up.needed, &mut catch_up.optional]
            .into_iter()
            .for_each(|ops| ops.retain(|op| !caught_up.contains(op)));
        let ways = [Dating::Each, Dating::Alike, Dating::Undated].map(|it| (usize::MAX, it));
        for (frame_len, dating) in [(FRAME, Dating::Each)].into_iter().chain(ways) {
            self.stand_ins.clear();
            let appends = self.appends(indexes.clone(), (before, lost.time), frame_len, dating)?;
            let last = Some(appends.last());
            let ops = lead.clone().map(|op| (op, Bytes::new())).into_iter().chain(appends.finish());
            if let Some((bytes, end)) = self.frames(ops, frame_len, &catch_up, caught_up) {
                return Ok(Filling { bytes, end, last, stand_ins: self.stand_ins });
            }
        }
        Err(match lead {
            Some(Op::Cut { .. }) => Unhealed::MayHaveTruncated,
            _ if !catch_up.needed.is_empty() => Unhealed::MayHaveChangedValues,
            _ => Unhealed::Mismatch,
        })
    }

    /// The gap's first operation, its records and the one before those, once the earlier records that
    /// it turns out to have kept are left out.
    fn past_doubt(&self, Lost { lead, last, doubt, .. }: &Lost) -> (Option<Op>, Range<u64>, Stamp) {
        let (mut indexes, mut last) = (self.bad_part.stretches[0].indexes.clone(), *last);
        while let Some(own) = doubt.records.get(&indexes.start)
            && self.supplied.get(&indexes.start).is_some_and(|it| it.is_same_as(own))
            && self.bad_part.stretches[0].live.contains(&indexes.start)
        {
            (indexes.start, last) = (
                indexes.start + 1,
                Stamp { term: own.term, position: own.position.or(last.position) },
            );
        }
        let lead = match lead {
            Some(Op::Cut { .. }) => {
                (indexes.start < doubt.next).then_some(Op::Cut { next: indexes.start, last })
            }
            other => other.clone(),
        };
        (lead, indexes, last)
    }

    /// The gap's `indexes` after a record like `before`, in appends not much longer than `frame_len`.
    fn appends(
        &mut self,
        indexes: Range<u64>,
        (before, mut time): (Stamp, Time),
        frame_len: usize,
        dating: Dating,
    ) -> Result<Appends, Unhealed> {
        let (stretch, mut appends) =
            (&self.bad_part.stretches[0], Appends::new(indexes.start, before));
        for index in indexes.clone() {
            let record = self.record(stretch, index, appends.last().term)?;
            if self.stand_ins.len() as u64 > MOST_STAND_INS {
                return Err(Unhealed::NeedsRepair);
            }
            let own = stretch.times.at(index).filter(|_| stretch.live.contains(&index));
            time = match (dating, own.unwrap_or(Time(record.time))) {
                (Dating::Undated, _) => Time::NONE,
                (_, Time::CLOCK) => time,
                (Dating::Alike, _) if index > indexes.start => time,
                (_, stated) => stated,
            };
            if appends.open_len() >= frame_len {
                appends.close();
            }
            appends.push(&record, time)?;
        }
        Ok(appends)
    }

    /// The frames of a gap and their end, if they fit.
    fn frames(
        &self,
        ops: impl Iterator<Item = (Op, Bytes)>,
        frame_len: usize,
        catch_up: &CatchUp,
        caught_up: &mut Vec<Op>,
    ) -> Option<(Vec<u8>, u32)> {
        let BadPart { offsets, cuts, .. } = self.bad_part;
        let (mut full, mut draft) = (Vec::new(), Draft::default());
        for (op, records) in ops {
            if draft.len() >= frame_len {
                full.push(std::mem::take(&mut draft));
            }
            draft.push(op, records);
        }
        let limit = if offsets.end == OPEN { MOST_IN_ONE } else { offsets.end } as usize;
        let start = offsets.start as usize + full.iter().map(Draft::len).sum::<usize>();
        let more = catch_up.within(limit.checked_sub(start + draft.len())?);
        more.iter().for_each(|op| draft.push(op.clone(), Bytes::new()));
        let used = Some(start + draft.len()).filter(|&used| used <= limit)? as u32;
        caught_up.extend(more);
        let (mut bytes, end) =
            (Vec::new(), if offsets.end == OPEN { block_end(used) as u32 } else { offsets.end });
        for mut draft in full.into_iter().chain([draft]) {
            let offset = offsets.start + bytes.len() as u32;
            let next = Some(offset + draft.len() as u32).filter(|&next| next < used).unwrap_or(end);
            draft.cuts = *cuts;
            bytes.extend(encode(draft, Site { salt: self.salt, offset, next, durable: offset }));
        }
        Some((bytes, end))
    }
}

/// The frame without its padding.
fn encode(draft: Draft, site: Site) -> Vec<u8> {
    let (skipped, len) = (site.offset as usize % BLOCK, draft.len());
    let (mut encoder, mut bytes) = (draft.encoder(site, vec![0; skipped]), Vec::new());
    while !encoder.is_done() {
        bytes.extend_from_slice(&encoder.next_piece(true));
    }
    bytes.truncate(skipped + len);
    bytes.split_off(skipped)
}
