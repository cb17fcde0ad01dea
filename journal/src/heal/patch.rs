//! The bytes that take the place of a segment's wounds. No I/O.

use std::ops::Range;

use bytes::Bytes;
use cairnlog_disk::FileId;

use super::Unmended;
use super::bridge::{Appends, CatchUp, stand_in};
use super::case::{Case, Contents, Ended, MOST_IN_ONE, Stretch, Wound};
use super::layout::{OPEN, ops_of};
use super::procure::Records;
use crate::format::frame::{Draft, Site};
use crate::format::header::Header;
use crate::format::op::Op;
use crate::format::time::Time;
use crate::format::{BLOCK, Salt, Seq, Stamp, block_end, record};
use crate::log::State;

/// A gap is filled with frames of about this size, where it has room for their headers.
const FRAME: usize = 1 << 20;

/// What turns a damaged file into a sound one, or into one with less damage.
#[derive(Debug)]
pub(crate) struct Patch {
    pub(crate) seq: Seq,
    /// The file that it is for. Absent if that is missing.
    pub(super) file: Option<FileId>,
    /// In order. Each part of the file that goes, and what it then starts with.
    pub(super) writes: Vec<(Range<u64>, Vec<u8>)>,
    /// Absent if some damage is left.
    pub(super) whole: Option<Whole>,
    /// Whether a reader that is behind the log could mistake any of it for records that it knows.
    pub(crate) misleads_readers: bool,
    /// The dropped records in whose places it has empty ones.
    pub(crate) stand_ins: Vec<u64>,
}

#[derive(Debug)]
pub(super) struct Whole {
    pub(super) header: Header,
    pub(super) end: u32,
    /// The state for a new footer. Without one, all that lies behind `end` is kept.
    pub(super) sealed_with: Option<State>,
}

impl Patch {
    pub(super) fn ended(&self) -> Option<Ended> {
        let Whole { header, end, sealed_with } = self.whole.as_ref()?;
        Some((self.seq, header.link(*end), sealed_with.clone()?))
    }

    /// Whether it leaves no damage.
    pub(crate) fn is_whole(&self) -> bool {
        self.whole.is_some()
    }

    /// Whether it writes over `offset`.
    pub(super) fn covers(&self, offset: u64) -> bool {
        self.writes.iter().any(|(offsets, _)| offsets.contains(&offset))
    }
}

/// The frames for one wound.
struct Filling {
    bytes: Vec<u8>,
    end: u32,
    /// The record that the log then ends with, if that was appended here.
    last: Option<Stamp>,
    stand_ins: Vec<u64>,
}

impl Case {
    /// All that `supplied` can mend, and why that is not the whole. Unless they are `exact`, the
    /// records may be shorter than those that were lost.
    pub(super) fn patch(&self, supplied: &Records, exact: bool) -> (Patch, Option<Unmended>) {
        let fill = |wound| {
            Filler { salt: self.salt, wound, supplied, exact, stand_ins: Vec::new() }.fill()
        };
        let fillings = Vec::from_iter(self.wounds.iter().map(fill));
        let failure = fillings.iter().filter_map(|it| it.as_ref().err()).min().copied();
        let obstacle = self.obstacle.or(failure);
        let (seq, file) = (self.layout.seq, self.layout.file.as_ref().map(|(_, id)| *id));
        let mut patch = Patch {
            seq,
            file,
            writes: Vec::new(),
            whole: None,
            misleads_readers: false,
            stand_ins: Vec::new(),
        };
        let (mut end, mut last) = (self.layout.end, None);
        for (wound, filling) in self.wounds.iter().zip(fillings) {
            let Ok(filling) = filling else { continue };
            // Beside other damage, the footer stays, so no record may move.
            let stays_in_place = exact
                && filling.stand_ins.is_empty()
                && wound.damage.is_some()
                && matches!(&wound.contents, Contents::Frame { ops, .. } if self.has_all_ops(wound, ops));
            if obstacle.is_none() || stays_in_place {
                patch.misleads_readers |= !filling.stand_ins.is_empty();
                patch.stand_ins.extend(filling.stand_ins);
                patch.writes.push((wound.offsets.start.into()..filling.end.into(), filling.bytes));
            }
            if wound.offsets.end == OPEN {
                end = Some(filling.end);
            }
            last = filling.last.map(|last| (wound.offsets.start, last)).or(last);
        }
        if let (None, Some((header, blocks))) = (obstacle, &self.header) {
            if let Some(blocks) = blocks {
                patch.writes.insert(0, (0..blocks.len() as u64, blocks.to_vec()));
            }
            let end = end.unwrap_or(0).max(header.start());
            let sealed_with = self.needs_footer.then(|| self.final_state(last)).flatten();
            patch.whole = Some(Whole { header: *header, end, sealed_with });
        }
        (patch, obstacle)
    }

    fn has_all_ops(&self, wound: &Wound, ops: &[Op]) -> bool {
        let mut frames = self.layout.pieces.iter().filter_map(|it| it.frame());
        frames.any(|frame| frame.offset == wound.offsets.start && frame.ops == ops)
    }

    /// `filled` is the last record that was appended in a gap, with that gap's offset.
    fn final_state(&self, filled: Option<(u32, Stamp)>) -> Option<State> {
        let (after, is_invented) = self.after.as_ref()?;
        if !is_invented {
            return Some(after.clone());
        }
        // Only the frames know how the log ended.
        let mut state = self.layout.before.clone().unwrap_or_else(|_| after.clone());
        let mut wounds =
            self.wounds.iter().filter(|it| matches!(it.contents, Contents::Gap { .. }));
        for at in 0..self.layout.pieces.len() {
            if self.layout.pieces[at].frame().is_some() {
                ops_of(&self.layout.pieces[at..=at]).for_each(|op| state.apply(op));
            } else if let Some(Wound {
                offsets,
                stretches,
                contents: Contents::Gap { last, .. },
                ..
            }) = wounds.next()
            {
                let filled = filled.filter(|(offset, _)| *offset == offsets.start);
                (state.next, state.last) =
                    (stretches[0].indexes.end, filled.map_or(*last, |it| it.1));
            }
        }
        let first = after.first.min(state.next);
        let base = after.base.filter(|_| first > 0);
        Some(State {
            first,
            commit_end: first,
            base,
            next: state.next,
            last: state.last,
            ..after.clone()
        })
    }
}

struct Filler<'a> {
    salt: Salt,
    wound: &'a Wound,
    supplied: &'a Records,
    exact: bool,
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
    fn fill(mut self) -> Result<Filling, Unmended> {
        match &self.wound.contents {
            Contents::Frame { ops, records_len, durable } => {
                self.refill(ops, *records_len, *durable)
            }
            Contents::Gap { lead, last, catch_up, time } => {
                let ways = [(FRAME, Dating::Each)].into_iter();
                let ways = ways.chain(
                    [Dating::Each, Dating::Alike, Dating::Undated].map(|it| (usize::MAX, it)),
                );
                for (frame_len, dating) in ways {
                    let (appends, last) = self.appends(*last, *time, frame_len, dating)?;
                    if let Some((bytes, end)) = self.frames(lead, appends, catch_up, frame_len) {
                        return Ok(Filling { bytes, end, last, stand_ins: self.stand_ins });
                    }
                }
                Err(Unmended::Mismatch)
            }
        }
    }

    fn record(
        &mut self,
        stretch: &Stretch,
        index: u64,
        term: u64,
    ) -> Result<super::Lent, Unmended> {
        if stretch.live.contains(&index) {
            let found = stretch.own(index).or_else(|| self.supplied.get(&index).cloned());
            return found.ok_or(Unmended::DependsOnOther);
        }
        let is_framed = matches!(self.wound.contents, Contents::Frame { .. });
        let own = stretch.own(index).filter(|_| is_framed);
        self.stand_ins.extend(own.is_none().then_some(index));
        Ok(own.unwrap_or_else(|| stand_in(term)))
    }

    fn refill(&mut self, ops: &[Op], records_len: u64, durable: u32) -> Result<Filling, Unmended> {
        let Wound { offsets, stretches, cuts, .. } = self.wound;
        let (mut draft, mut stretches, mut len) = (Draft::default(), stretches.iter(), 0);
        for op in ops {
            let mut records = Vec::new();
            if let Some(stretch) = op.appended().and_then(|_| stretches.next()) {
                for index in stretch.indexes.clone() {
                    let record = self.record(stretch, index, 0)?;
                    record::put(&mut records, record.position, &record.data);
                    if len + records.len() as u64 > records_len {
                        return Err(Unmended::Mismatch);
                    }
                }
            }
            len += records.len() as u64;
            draft.push(op.clone(), records.into());
        }
        if len != records_len && self.exact && self.stand_ins.is_empty() {
            return Err(Unmended::Mismatch);
        }
        draft.cuts = *cuts;
        let site = Site { salt: self.salt, offset: offsets.start, next: offsets.end, durable };
        let (bytes, stand_ins) = (encode(draft, site), std::mem::take(&mut self.stand_ins));
        Ok(Filling { bytes, end: offsets.end, last: None, stand_ins })
    }

    /// The appends of a gap, none much longer than `frame_len`, and their last record.
    fn appends(
        &mut self,
        last: Stamp,
        near: Time,
        frame_len: usize,
        dating: Dating,
    ) -> Result<(Vec<(Op, Bytes)>, Option<Stamp>), Unmended> {
        let stretch = &self.wound.stretches[0];
        let (mut appends, mut time) = (Appends::new(stretch.indexes.start, last), near);
        for index in stretch.indexes.clone() {
            let record = self.record(stretch, index, appends.last().term)?;
            let own = stretch.times.at(index).filter(|_| stretch.live.contains(&index));
            time = match (dating, own.unwrap_or(Time(record.time))) {
                (Dating::Undated, _) => Time::NONE,
                (_, Time::CLOCK) => time,
                (Dating::Alike, _) if index > stretch.indexes.start => time,
                (_, stated) => stated,
            };
            if appends.open_len() >= frame_len {
                appends.close();
            }
            appends.push(&record, time)?;
        }
        let last = (!stretch.indexes.is_empty()).then(|| appends.last());
        Ok((appends.finish(), last))
    }

    /// The frames of a gap and their end, if they fit.
    fn frames(
        &self,
        lead: &Option<Op>,
        appends: Vec<(Op, Bytes)>,
        catch_up: &CatchUp,
        frame_len: usize,
    ) -> Option<(Vec<u8>, u32)> {
        let Wound { offsets, cuts, .. } = self.wound;
        let mut drafts = vec![Draft::default()];
        lead.iter().for_each(|op| drafts[0].push(op.clone(), Bytes::new()));
        for (op, records) in appends {
            if drafts.last()?.len() >= frame_len {
                drafts.push(Draft::default());
            }
            drafts.last_mut()?.push(op, records);
        }
        let limit = if offsets.end == OPEN { MOST_IN_ONE } else { offsets.end };
        let len = |drafts: &[Draft]| drafts.iter().map(Draft::len).sum::<usize>();
        let room = (limit.checked_sub(offsets.start)? as usize).checked_sub(len(&drafts))?;
        catch_up
            .within(room)
            .into_iter()
            .try_for_each(|op| drafts.last_mut().map(|draft| draft.push(op, Bytes::new())))?;
        let used = u32::try_from(len(&drafts))
            .ok()?
            .checked_add(offsets.start)
            .filter(|&end| end <= limit)?;
        let end = if offsets.end == OPEN { block_end(used) as u32 } else { offsets.end };
        let (mut bytes, count) = (Vec::new(), drafts.len());
        for (number, mut draft) in drafts.into_iter().enumerate() {
            let offset = offsets.start + bytes.len() as u32;
            let next = if number + 1 == count { end } else { offset + draft.len() as u32 };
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
