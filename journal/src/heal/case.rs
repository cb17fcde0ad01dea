//! What is wrong with one segment, and which records it takes to mend it. All of it blocks.

use std::collections::BTreeMap;
use std::ops::Range;

use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, Result};
use cairnlog_disk::AlignedBuf;

use super::bridge::{CatchUp, FirstKept, Gap, Reach};
use super::layout::{Framed, Layout, OPEN, Piece, moves_the_end, ops_of};
use super::procure::{Records, Runs, Wanted, runs_without};
use super::remains::{Remains, gather};
use super::site::{Site, Tail, drops_from, invent_before};
use super::{Lent, Unmended};
use crate::format::frame::{self, HEADER};
use crate::format::header::{Header, Link};
use crate::format::op::Op;
use crate::format::time::Time;
use crate::format::{Salt, Seq, Stamp, block_end};
use crate::log::State;

/// The most that is put into a segment whose end is free to choose.
pub(super) const MOST_IN_ONE: u32 = 2 << 30;
/// The fewest bytes that a record takes.
const SMALLEST_RECORD: u64 = 8;

/// How the segment before has ended, or would have if this were no dry run.
pub(super) type Ended = (Seq, Link, State);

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
    Frame { ops: Vec<Op>, records_len: u64, durable: u32 },
    /// One stretch, between operations that take the place of the lost ones.
    Gap { lead: Option<Op>, last: Stamp, catch_up: CatchUp, time: Time },
}

/// A part of the file that must be written anew.
#[derive(Debug)]
pub(super) struct Wound {
    pub(super) offsets: Range<u32>,
    pub(super) cuts: u32,
    pub(super) contents: Contents,
    pub(super) stretches: Vec<Stretch>,
    /// Absent if it must change only to go with the rest.
    pub(super) damage: Option<Damage>,
}

#[derive(Debug)]
pub(super) struct Case {
    pub(super) layout: Layout,
    pub(super) salt: Salt,
    /// The header, and its blocks if it is written anew.
    pub(super) header: Option<(Header, Option<AlignedBuf>)>,
    pub(super) wounds: Vec<Wound>,
    /// The state for its footer, and whether that is made up.
    pub(super) after: Option<(State, bool)>,
    pub(super) needs_footer: bool,
    /// Why no more can be done than to put records back into their frames.
    pub(super) obstacle: Option<Unmended>,
}

impl Case {
    /// Nothing, if the segment is sound.
    pub(super) fn examine(site: &Site, seq: Seq, previous: Option<Ended>) -> Result<Option<Self>> {
        let layout = site.layout(seq)?;
        let (is_unclosed, may_grow) = match (&site.tail, seq == *site.seqs.end()) {
            (Tail::Active { is_closed, .. }, true) => (!is_closed, false),
            // A set's mover writes over the footer of a member's last segment.
            (Tail::Sealed { state, .. }, true) => (false, state.is_some()),
            _ => (false, false),
        };
        let needs_footer = !is_unclosed && !layout.pieces.is_empty();
        let is_whole = layout.pieces.iter().all(|it| it.frame().is_some_and(|it| it.is_intact));
        let lacks_footer = needs_footer && !may_grow && layout.footer.is_none();
        if is_whole && layout.before.is_ok() && !lacks_footer && !layout.may_have_gone_on {
            return Ok(None);
        }
        let salt = layout.salt.unwrap_or_else(|| Salt(site.dir.disk.random()));
        let after = match site.stated_after(&layout)? {
            None if !site.is_active(seq) => site.invent_after(seq)?.map(|state| (state, true)),
            stated => stated.map(|state| (state, false)),
        };
        let (header, wounds, obstacle) = Default::default();
        let mut case = Self { layout, salt, header, wounds, after, needs_footer, obstacle };
        let before = case.begin(site, previous)?;
        case.obstacle = case.replay(site, before).err();
        case.clip(site.state.first, site.dropped_from(seq)?);
        case.gather_remains()?;
        Ok(Some(case))
    }

    /// The state as the segment began. A lost header is made anew.
    fn begin(&mut self, site: &Site, previous: Option<Ended>) -> Result<Option<State>> {
        let (seq, layout) = (self.layout.seq, &mut self.layout);
        if let (Some(header), Ok(state)) = (layout.header, &layout.before) {
            self.header = Some((header, None));
            return Ok(Some(state.clone()));
        }
        let ended = match previous.filter(|(of, ..)| of.next() == seq) {
            _ if seq == *site.seqs.start() => None,
            Some((_, link, state)) => Some((link, state)),
            None => {
                let Layout { salt, end, footer, .. } = site.layout(seq.previous())?;
                let link = salt.zip(end).map(|(salt, end)| Link { salt, end });
                link.zip(footer.map(|(summary, _)| summary.state.into()))
            }
        };
        let link = site.previous_of(layout).or(ended.as_ref().map(|(link, _)| *link));
        let state = match (ended, &self.after) {
            (Some((_, state)), _) => Some(state),
            (None, Some((after, _))) if seq == *site.seqs.start() => {
                Some(invent_before(layout, after, |reach| reach.min(site.state.first)))
            }
            _ => None,
        };
        let (Some(link), Some(mut state)) = (link, state) else { return Ok(None) };
        // A roll may declare segments garbage by itself, and only the header has said so.
        state.first_segment = state.first_segment.max(site.state.first_segment.min(seq));
        let (header, blocks) = Header::encode(site.journal, seq, self.salt, link, &state.stored());
        let fits = match layout.pieces.first_mut() {
            Some(Piece::Gap(gap, _)) => {
                gap.start = header.start();
                gap.start <= gap.end
            }
            Some(Piece::Frame(first)) => first.offset == header.start(),
            None => true,
        };
        layout
            .pieces
            .retain(|it| !matches!(it, Piece::Gap(gap, _) if fits && Range::is_empty(gap)));
        self.needs_footer &= !layout.pieces.is_empty();
        self.header = fits.then_some((header, Some(blocks)));
        Ok(fits.then_some(state))
    }

    /// Goes through the pieces, and notes each that must be written anew. After an obstacle those
    /// are only frames with bad records.
    fn replay(&mut self, site: &Site, before: Option<State>) -> Result<(), Unmended> {
        let mut state = before.ok_or(Unmended::DependsOnOther);
        if self.layout.is_stranger {
            state = Err(Unmended::NeedsRepair);
        } else if self.layout.may_have_gone_on {
            state = Err(Unmended::MayHaveChangedValues);
        }
        for at in 0..self.layout.pieces.len() {
            let (ops, wound) = match &self.layout.pieces[at] {
                Piece::Frame(frame) => (frame.ops.clone(), self.pass_frame(frame, &mut state)),
                Piece::Gap(offsets, damage) => {
                    let wound = match &mut state {
                        Ok(state) => self.pass_gap(site, at, offsets.clone(), state),
                        Err(obstacle) => Err(*obstacle),
                    };
                    let wound = wound.inspect_err(|&obstacle| state = Err(obstacle)).ok();
                    let wound = wound.map(|it| Wound { damage: Some(damage.clone()), ..it });
                    let lead = wound.as_ref().and_then(|it| match &it.contents {
                        Contents::Gap { lead, .. } => lead.clone(),
                        Contents::Frame { .. } => None,
                    });
                    (Vec::from_iter(lead), wound)
                }
            };
            ops.iter().filter_map(drops_from).for_each(|next| self.clip(0, next));
            self.wounds.extend(wound);
        }
        state.map(drop)
    }

    fn pass_frame(&self, frame: &Framed, state: &mut Result<State, Unmended>) -> Option<Wound> {
        let (mut ops, mut stretches) = (Vec::new(), Vec::<Stretch>::new());
        for op in &frame.ops {
            match state {
                Ok(state) if state.admits(op) => state.apply(op),
                // What stands in a gap has gone further than the lost frames did.
                Ok(_) if !moves_the_end(op) => continue,
                Ok(_) => *state = Err(Unmended::NeedsRepair),
                Err(_) => {}
            }
            ops.push(op.clone());
            if let Some(next) = drops_from(op) {
                stretches.iter_mut().for_each(|it| it.live.end = it.live.end.min(next));
            } else if let &Op::Append { first, next, last, ref times } = op {
                let ends = times.runs(first).skip(1).map(|run| run.first).chain([next]);
                let times =
                    times.runs(first).zip(ends).map(|(run, end)| (run.first..end, run.time));
                let (terms, times) = (Runs(vec![(first..next, last.term)]), Runs(times.collect()));
                let (indexes, remains) = (first..next, BTreeMap::new());
                stretches.push(Stretch { live: indexes.clone(), indexes, terms, times, remains });
            }
        }
        let cause = "a record is missing or fails its checksum";
        let damage = Damage::new(&self.layout.path, frame.records.start, cause);
        let (records_len, durable) =
            (frame.records.end - frame.records.start, frame.header.durable());
        (!frame.is_intact || ops.len() < frame.ops.len()).then(|| Wound {
            offsets: frame.offset..frame.header.next(),
            cuts: frame.header.cuts.get(),
            contents: Contents::Frame { ops, records_len, durable },
            stretches,
            damage: (!frame.is_intact).then_some(damage),
        })
    }

    fn pass_gap(
        &self,
        site: &Site,
        at: usize,
        offsets: Range<u32>,
        state: &mut State,
    ) -> Result<Wound, Unmended> {
        let (layout, is_active) = (&self.layout, site.is_active(self.layout.seq));
        let is_covered = layout.footer.is_some()
            || site.copy_in(layout.seq).is_some_and(|copy| copy.place.offset >= offsets.end);
        let (after, is_invented) = match &self.after {
            Some((after, is_invented)) if is_covered || !is_active => (after, *is_invented),
            _ if is_active => return Err(Unmended::MayHaveChangedValues),
            _ => return Err(Unmended::DependsOnOther),
        };
        let following = ops_of(&layout.pieces[at + 1..]);
        let is_trailing = !following.clone().any(moves_the_end);
        let first_kept = self.first_kept(site, at, offsets.start, after);
        let cuts = layout.cuts_before(at + 1).unwrap_or(after.cuts);
        let has_cut = cuts != state.cuts
            || is_trailing && is_invented && first_kept.is_some_and(|it| it.index < state.next);
        // The active segment's count of truncations goes on, so none may be left out.
        let is_start = state.is_blank() && cuts == state.cuts.wrapping_add(1);
        if has_cut && is_active && !is_start {
            return Err(Unmended::MayHaveTruncated);
        }
        let reach = match Reach::of(following.clone(), after.next) {
            Reach::Exactly(end) if is_trailing && is_invented && end < state.next && !has_cut => {
                Reach::AtLeast(end)
            }
            reach => reach,
        };
        let cut_to = following.clone().filter_map(|op| match *op {
            Op::Cut { next, .. } => Some(next),
            _ => None,
        });
        let skippable_before = cut_to.fold(site.state.first, u64::min);
        let later = [after, &site.state];
        let gap = Gap { before: state, reach, has_cut, first_kept, skippable_before, later };
        let (lead, indexes) = gap.bridge()?;
        if indexes.end - indexes.start > room_of(&offsets) / SMALLEST_RECORD {
            return Err(if has_cut { Unmended::MayHaveTruncated } else { Unmended::NeedsRepair });
        }
        lead.iter().for_each(|op| state.apply(op));
        let last = state.last;
        (state.next, state.cuts) = (indexes.end, cuts);
        let is_last_gap = layout.pieces[at + 1..].iter().all(|it| it.frame().is_some());
        let mut catch_up = CatchUp::default();
        if is_last_gap {
            catch_up = CatchUp::new(state, after, following);
        }
        if !is_active {
            // The next header restates them, so they serve only the history of the values.
            catch_up.optional = std::mem::take(&mut catch_up.needed);
            catch_up.optional.retain(Op::changes_values);
        }
        let final_term =
            (is_trailing && !is_invented && indexes.end == after.next).then_some(after.last.term);
        let stretches = vec![self.stretch(site, indexes, final_term)];
        let contents = Contents::Gap { lead, last, catch_up, time: self.time_near(at) };
        Ok(Wound { offsets, cuts, contents, stretches, damage: None })
    }

    fn first_kept(&self, site: &Site, at: usize, offset: u32, after: &State) -> Option<FirstKept> {
        let Some((summary, index)) = &self.layout.footer else {
            return site.remembered(self.layout.seq).filter(|_| at == 0).map(|it| it.first_kept);
        };
        let mark = index.marks.iter().find(|mark| mark.offset() >= offset as usize);
        Some(FirstKept {
            index: mark.map_or(after.next, |mark| summary.floor.saturating_add(mark.rank())),
            position_before: mark.map_or(after.last.position, |mark| mark.position_before()),
        })
    }

    /// For the records of a gap, the last of which may be known to have `final_term`.
    fn stretch(&self, site: &Site, indexes: Range<u64>, final_term: Option<u64>) -> Stretch {
        let (mut terms, mut times) =
            (Runs(site.terms.within(indexes.clone()).collect()), Runs::default());
        if let Some((summary, index)) = &self.layout.footer {
            let ends =
                summary.terms.iter().skip(1).map(|run| run.first).chain([summary.state.next]);
            terms = Runs(
                summary
                    .terms
                    .iter()
                    .zip(ends)
                    .map(|(run, end)| (run.first..end, run.term))
                    .collect(),
            );
            times = Runs(index.times().runs(indexes.clone()).collect());
        } else if let Some(term) = final_term.filter(|_| !indexes.is_empty())
            && terms.0.last().is_none_or(|(known, _)| known.end < indexes.end)
        {
            terms.0.push((indexes.end - 1..indexes.end, term));
        }
        Stretch { live: indexes.clone(), indexes, terms, times, remains: BTreeMap::new() }
    }

    /// The time of a record beside the piece `at`.
    fn time_near(&self, at: usize) -> Time {
        let (before, after) = self.layout.pieces.split_at(at);
        let near =
            ops_of(before).filter_map(Op::times).last().or(ops_of(after).find_map(Op::times));
        near.map_or(Time::NONE, |times| times.first())
    }

    /// Notes that the log has only the records `first..next` of those so far.
    fn clip(&mut self, first: u64, next: u64) {
        for Stretch { live, .. } in self.wounds.iter_mut().flat_map(|it| &mut it.stretches) {
            *live = live.start.max(first)..live.end.min(next);
        }
    }

    fn gather_remains(&mut self) -> Result<()> {
        let Layout { file: Some((scanner, _)), salt: Some(salt), footer, .. } = &mut self.layout
        else {
            return Ok(());
        };
        for Wound { offsets, contents, stretches, .. } in &mut self.wounds {
            let start = u64::from(offsets.start) + HEADER as u64;
            // After a truncation a walk could take a dropped record for its replacement.
            let (mut at, end) = match *contents {
                Contents::Frame { records_len, .. } => (Some(start), start + records_len),
                Contents::Gap { lead: None, .. } => (Some(start), offsets.end.into()),
                Contents::Gap { .. } => (None, offsets.end.into()),
            };
            for Stretch { indexes, live, remains, .. } in stretches {
                if let Some(start) = at {
                    at = gather(scanner, *salt, start..end, indexes.clone(), remains)?;
                }
                let Some((summary, index)) = footer else { continue };
                let floor = summary.floor;
                let firsts = index.marks.iter().map(|it| floor.saturating_add(it.rank()));
                let ends = firsts.clone().skip(1).chain([summary.state.next]);
                for ((mark, first), until) in index.marks.iter().zip(firsts).zip(ends) {
                    let offset = mark.offset() as u64;
                    if (start..end).contains(&offset) && first < live.end && until > live.start {
                        gather(scanner, *salt, offset..end, first..until.min(live.end), remains)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The intact records in its wounds that the log still has.
    pub(super) fn own_records(&self) -> Records {
        let stretches = self.wounds.iter().flat_map(|wound| &wound.stretches);
        let own = |it: &Stretch| {
            let live = it.remains.keys().filter(|index| it.live.contains(index));
            Vec::from_iter(live.filter_map(|&index| Some((index, it.own(index)?))))
        };
        stretches.flat_map(own).collect()
    }

    /// The records that it takes, in order.
    pub(super) fn wanted(&mut self, site: &Site) -> Result<Vec<Wanted>> {
        let (own, mut all) = (self.own_records(), Vec::<Wanted>::new());
        for wound in &self.wounds {
            let Some(damage) = &wound.damage else { continue };
            for stretch in wound.stretches.iter().filter(|it| !it.live.is_empty()) {
                let has = own.range(stretch.live.clone()).map(|(&index, _)| index);
                for run in runs_without(stretch.live.clone(), has) {
                    let offset =
                        stretch.remains.get(&run.start).map_or(damage.offset(), |it| it.offset);
                    let damage = match wound.contents {
                        Contents::Frame { .. } => {
                            Damage::new(damage.file(), offset, damage.cause())
                        }
                        Contents::Gap { .. } => damage.clone(),
                    };
                    let before = all.pop_if(|last| last.indexes.end == run.start);
                    let mut wanted = before.unwrap_or_else(|| Wanted::new(run.clone(), damage, 0));
                    (wanted.indexes.end, wanted.room) =
                        (run.end, wanted.room + room_of(&wound.offsets));
                    wanted.terms.0.extend(stretch.terms.within(run.clone()));
                    wanted.times.0.extend(stretch.times.within(run.clone()));
                    wanted
                        .remains
                        .extend(stretch.remains.range(run).map(|(&at, it)| (at, it.clone())));
                    all.push(wanted);
                }
            }
        }
        let seq = self.layout.seq;
        for Wanted { indexes, neighbours, .. } in &mut all {
            let before = indexes.start.checked_sub(1).filter(|&index| index >= site.state.first);
            for (index, is_later) in [(before, false), (Some(indexes.end), true)] {
                let Some(index) = index else { continue };
                let mut found = own.get(&index).cloned();
                if found.is_none() && index < site.dropped_from(seq)? {
                    found = self.layout.record(index)?;
                }
                let found = found
                    .map_or_else(|| site.neighbour(seq, index, is_later), |it| Ok(Some(it)))?;
                neighbours.extend(found.map(|record| (index, record)));
            }
        }
        Ok(all)
    }

    /// All its damage, apart from records that are wanted.
    pub(super) fn other_damage(&self, wanted: &[Wanted]) -> Vec<Damage> {
        let Layout { path, before, pieces, footer, end, .. } = &self.layout;
        let mut all = Vec::from_iter(before.clone().err());
        for piece in pieces {
            let offsets = match piece {
                Piece::Gap(offsets, _) => offsets.clone(),
                Piece::Frame(frame) => frame.offset..frame.header.next(),
            };
            let wound = self.wounds.iter().find(|it| it.offsets == offsets);
            let is_named = |it: &Stretch| {
                wanted
                    .iter()
                    .any(|w| w.indexes.start < it.live.end && w.indexes.end > it.live.start)
            };
            match (piece, wound) {
                (_, Some(wound)) if wound.stretches.iter().any(is_named) => {}
                (_, Some(wound)) => all.extend(wound.damage.clone()),
                (Piece::Gap(_, damage), None) => all.push(damage.clone()),
                (Piece::Frame(_), None) => {}
            }
        }
        all.dedup();
        all.retain(|it| wanted.iter().all(|wanted| wanted.damage != *it));
        if all.is_empty() && wanted.is_empty() {
            all.push(match (end, footer) {
                (&Some(end), None) if self.needs_footer => {
                    Damage::new(path, block_end(end), "the footer is missing or fails its checksum")
                }
                _ => Damage::new(path, end.unwrap_or(0).into(), "its end cannot be read"),
            });
        }
        all
    }
}

/// All intact records of a log that has never been truncated, and all that is wanted for it.
pub(crate) fn inventory(site: &Site) -> Result<(Records, Vec<Wanted>)> {
    let (mut intact, mut wanted) = (Records::new(), Vec::new());
    for seq in site.all() {
        site.layout(seq)?
            .each_record(0..u64::MAX, |index, record| _ = intact.insert(index, record))?;
        if let Some(mut case) = Case::examine(site, seq, None)? {
            intact.extend(case.own_records());
            wanted.extend(case.wanted(site)?);
        }
    }
    Ok((intact, wanted))
}

/// The bytes that the records of a wound may take.
fn room_of(offsets: &Range<u32>) -> u64 {
    let end = if offsets.end == OPEN { MOST_IN_ONE } else { offsets.end };
    u64::from(end.saturating_sub(offsets.start)).saturating_sub(frame::OVERHEAD as u64)
}
