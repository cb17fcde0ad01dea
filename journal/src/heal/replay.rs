//! Replays what is left of a segment, and notes each part that must be written anew. No I/O.

use std::collections::BTreeMap;
use std::ops::Range;

use cairnlog_base::Damage;
use cairnlog_base::internal::DamageExt;

use super::Unhealed;
use super::bad_part::{BadPart, Contents, Doubt, Lost, Stretch, room_of};
use super::bridge::{CatchUp, FirstKept, Gap, Reach, drops_to};
use super::case::Case;
use super::fetch::{Records, Runs};
use super::layout::{Framed, OPEN, Piece, moves_the_end, ops_of};
use super::site::{Site, drops_from};
use crate::format::op::Op;
use crate::format::record::SMALLEST_RECORD;
use crate::format::time::Time;
use crate::log::State;

/// The most records that are compared to find where a lost commit has truncated the log.
const MOST_DOUBTED: u64 = 1 << 16;

impl Case {
    /// Goes through the pieces, and notes each that must be written anew. After an obstacle those
    /// are only frames with bad records. Without one, it gives the state after them.
    pub(super) fn replay(&mut self, site: &Site, before: Option<State>) -> Result<State, Unhealed> {
        let mut state = before.ok_or(Unhealed::DependsOnOther);
        // No segment ends at `OPEN`, whatever the next one says.
        if self.layout.is_stranger || self.layout.end == Some(OPEN) {
            state = Err(Unhealed::NeedsRepair);
        } else if self.layout.may_have_gone_on {
            state = Err(Unhealed::MayHaveChangedValues);
        }
        for at in 0..self.layout.pieces.len() {
            let (ops, bad_part) = match &self.layout.pieces[at] {
                Piece::Frame(frame) => (frame.ops.clone(), self.pass_frame(frame, &mut state)),
                Piece::Gap(offsets, damage) => {
                    let bad_part = match &mut state {
                        Ok(state) => self.pass_gap(site, at, offsets.clone(), state),
                        Err(obstacle) => Err(*obstacle),
                    };
                    let bad_part = bad_part.inspect_err(|&obstacle| state = Err(obstacle)).ok();
                    let bad_part =
                        bad_part.map(|it| BadPart { damage: Some(damage.clone()), ..it });
                    let lead = bad_part.as_ref().and_then(|it| it.lost()?.lead.clone());
                    (Vec::from_iter(lead), bad_part)
                }
            };
            ops.iter().filter_map(drops_from).for_each(|next| self.clip(0, next));
            self.bad_parts.extend(bad_part);
        }
        state
    }

    fn pass_frame(&self, frame: &Framed, state: &mut Result<State, Unhealed>) -> Option<BadPart> {
        let (mut ops, mut stretches) = (Vec::new(), Vec::<Stretch>::new());
        for op in &frame.ops {
            match state {
                Ok(state) if state.admits(op) => state.apply(op),
                // What stands in a gap has gone further than the lost frames did.
                Ok(_) if !moves_the_end(op) => continue,
                Ok(_) => *state = Err(Unhealed::NeedsRepair),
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
        (!frame.is_intact || ops.len() < frame.ops.len()).then(|| BadPart {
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
    ) -> Result<BadPart, Unhealed> {
        let (layout, is_active) = (&self.layout, site.is_active(self.layout.seq));
        let is_covered = layout.footer.is_some()
            || site.copy_in(layout.seq).is_some_and(|copy| copy.place.offset >= offsets.end);
        let (after, is_invented) = match &self.after {
            Some((after, is_invented)) if is_covered || !is_active => (after, *is_invented),
            _ if is_active => return Err(Unhealed::MayHaveChangedValues),
            _ => return Err(Unhealed::DependsOnOther),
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
            return Err(Unhealed::MayHaveTruncated);
        }
        let reach = match Reach::of(following.clone(), after.next) {
            Reach::Exactly(end) if is_trailing && is_invented && end < state.next && !has_cut => {
                Reach::AtLeast(end)
            }
            reach => reach,
        };
        let cut_to = following.clone().filter_map(drops_to);
        let skippable_before = cut_to.fold(site.state.first, u64::min);
        let later = [after, &site.state];
        let gap = Gap { before: state, reach, has_cut, first_kept, skippable_before, later };
        let (lead, indexes) = gap.bridge()?;
        let is_guess = matches!(lead, Some(Op::Cut { .. })) && first_kept.is_none();
        let doubted =
            indexes.start..if is_guess { state.next.min(indexes.end) } else { indexes.start };
        let is_far = doubted.end - doubted.start > MOST_DOUBTED;
        if is_far || indexes.end - doubted.end > room_of(&offsets) / SMALLEST_RECORD {
            return Err(if has_cut { Unhealed::MayHaveTruncated } else { Unhealed::NeedsRepair });
        }
        let next = state.next;
        lead.iter().for_each(|op| state.apply(op));
        let last = state.last;
        (state.next, state.cuts) = (indexes.end, cuts);
        let mut catch_up = CatchUp::new(state, after, following);
        if !is_active || layout.pieces[at + 1..].iter().any(|it| it.frame().is_none()) {
            // They may have been in a later gap. Where the next header restates them, they serve
            // only the history of the values.
            let frees = |op: &Op| is_active && matches!(op, Op::Compact { .. } | Op::Retain { .. });
            catch_up.needed.retain(|op| op.changes_values() || frees(op));
            catch_up = CatchUp { optional: catch_up.needed, needed: Vec::new() };
        }
        let final_term =
            (is_trailing && !is_invented && indexes.end == after.next).then_some(after.last.term);
        let stretches = vec![self.stretch(site, indexes, final_term)];
        let (time, doubt) =
            (self.time_near(at), Doubt { indexes: doubted, next, records: Records::new() });
        let contents = Contents::Gap(Box::new(Lost { has_cut, lead, last, catch_up, time, doubt }));
        Ok(BadPart { offsets, cuts, contents, stretches, damage: None })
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
    pub(super) fn clip(&mut self, first: u64, next: u64) {
        for Stretch { live, .. } in self.bad_parts.iter_mut().flat_map(|it| &mut it.stretches) {
            *live = live.start.max(first)..live.end.min(next);
        }
    }
}
