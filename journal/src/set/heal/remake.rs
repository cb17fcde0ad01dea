//! Makes changes that take the places of a member's lost ones, and have the same outcome.

use std::collections::BTreeSet;
use std::mem::take;
use std::ops::Range;

use bytes::Bytes;
use cairnlog_base::Damage;

use super::history::{History, Hole, Latest};
use super::records_of;
use crate::format::op::Op;
use crate::format::set::{Change, Kind, Sequence};
use crate::format::time::Time;
use crate::heal::bridge::{
    Appends, CatchUp, Gap, MOST_STAND_INS, Reach, drops_to, final_state, stand_in,
};
use crate::heal::fetch::{DamagedLog, Records, Wanted, runs_without};
use crate::heal::segments::{Supplied, part};
use crate::heal::{DamagedPart, Healing, Lent, Unhealed, drops_from};
use crate::log::State;
use crate::set::changes;

/// What the shared journal knows of its lost records.
#[derive(Clone, Copy)]
pub(super) struct Lost<'a> {
    /// In order.
    pub(super) wanted: &'a [Wanted],
    pub(super) term: u64,
}

impl<'a> Lost<'a> {
    fn around(self, slot: u64) -> &'a Wanted {
        &self.wanted[self.wanted.partition_point(|it| it.indexes.end <= slot)]
    }

    /// The damage that has taken `slot`. It names no index.
    fn damage(self, slot: u64) -> Damage {
        self.around(slot).damage.clone()
    }

    pub(super) fn record(self, data: Bytes) -> Lent {
        Lent { term: self.term, position: None, time: Time::CLOCK.0, data }
    }

    /// For the report: one part for each damaged place that has any of `slots`, with the first.
    pub(super) fn name(
        self,
        slots: &BTreeSet<u64>,
        why_left: Option<Unhealed>,
    ) -> std::vec::IntoIter<(u64, Supplied)> {
        let name = |wanted: &Wanted| {
            let first = *slots.range(wanted.indexes.clone()).next()?;
            let parts = vec![DamagedPart { why_left, ..part("", wanted.damage.clone()) }];
            Some((first, Supplied { parts, ..Supplied::default() }))
        };
        Vec::from_iter(self.wanted.iter().filter_map(name)).into_iter()
    }
}

/// One member, as its holes are gone through.
pub(super) struct Remaker<'a> {
    history: &'a History,
    latest: Option<&'a Latest>,
    lost: Lost<'a>,
    /// After all its changes.
    outcome: State,
    /// Before the next hole or change.
    state: State,
}

/// What must stand in one hole.
struct Filling {
    lead: Option<Op>,
    indexes: Range<u64>,
    /// Those of them that the log still has.
    live: Range<u64>,
    catch_up: CatchUp,
    /// The shared records at which the running set reads them, each with its first.
    addresses: Vec<(u64, u64)>,
}

impl<'a> Remaker<'a> {
    pub(super) fn new(history: &'a History, latest: Option<&'a Latest>, lost: Lost<'a>) -> Self {
        let state = State::from(history.entry.state.clone());
        let ops = history.changes.iter().flat_map(|(_, ops)| ops);
        let newer = latest.filter(|it| it.sequence > history.entry.sequence);
        let outcome = final_state(&state, ops, newer.and_then(|it| it.state.as_ref()));
        Self { history, latest, lost, outcome, state }
    }

    pub(super) fn damaged_log(&self) -> DamagedLog {
        DamagedLog::new(&self.history.entry.name, &self.outcome)
    }

    /// Gives what it could make of each hole, with that hole's first shared record.
    pub(super) async fn remake(mut self, healing: &mut Healing<'_>) -> Vec<(u64, Supplied)> {
        let (history, mut obstacle) = (self.history, None);
        let (mut all, mut done) = (Vec::new(), 0);
        for (number, hole) in history.holes.iter().enumerate() {
            obstacle = obstacle.or(self.replay(done..hole.at).err());
            let last = self.state.last;
            let filling = obstacle.map_or_else(|| self.plan(number, hole), Err);
            let mut supplied = Supplied { are_remade: true, ..Supplied::default() };
            let made = match &filling {
                Ok(filling) => {
                    let records = self.fetch(healing, hole, filling, &mut supplied.parts).await;
                    let lacking = runs_without(filling.live.clone(), records.keys().copied());
                    let made = self.encode(hole, filling, last, &records, &mut supplied);
                    if lacking.is_empty() {
                        made
                    } else {
                        (supplied.outline, supplied.lacking) =
                            (take(&mut supplied.records), lacking);
                        supplied.shorter.clear();
                        Err(Unhealed::DependsOnOther)
                    }
                }
                Err(why) => Err(*why),
            };
            if supplied.parts.is_empty() {
                supplied.parts.push(part(&history.entry.name, self.lost.damage(hole.slots[0])));
            }
            supplied.parts.iter_mut().for_each(|part| part.why_left = part.why_left.or(made.err()));
            (obstacle, done) = (filling.err(), hole.at);
            all.push((hole.slots[0], supplied));
        }
        // Without this, a set would be written that does not open.
        if let Some(why) = obstacle.or(self.replay(done..history.changes.len()).err()) {
            for (_, supplied) in &mut all {
                supplied.records.clear();
                supplied.outline.clear();
                supplied
                    .parts
                    .iter_mut()
                    .for_each(|it: &mut DamagedPart| it.why_left = it.why_left.or(Some(why)));
            }
        }
        all
    }

    fn replay(&mut self, changes: Range<usize>) -> Result<(), Unhealed> {
        for (_, ops) in &self.history.changes[changes] {
            self.state.check(ops).map_err(|_| Unhealed::NeedsRepair)?;
            ops.iter().for_each(|op| self.state.apply(op));
        }
        Ok(())
    }

    fn ops(&self, changes: Range<usize>) -> impl Iterator<Item = &'a Op> + Clone + use<'a> {
        self.history.changes[changes].iter().flat_map(|(_, ops)| ops)
    }

    /// Also brings the state past the hole.
    fn plan(&mut self, number: usize, hole: &Hole) -> Result<Filling, Unhealed> {
        let (History { changes, holes, .. }, next_hole) =
            (self.history, self.history.holes.get(number + 1));
        let is_covered =
            |it: &&Latest| holes.iter().all(|hole| hole.sequences.end <= it.sequence.0 + 1);
        let latest = self.latest.filter(is_covered).ok_or(Unhealed::MayHaveChangedValues)?;
        let after = latest.state.as_ref().ok_or(Unhealed::MayHaveChangedValues)?;
        let cuts = changes.get(hole.at).map_or(after.cuts, |(change, ops)| {
            change.cuts.wrapping_sub(ops.iter().filter_map(drops_from).count() as u32)
        });
        let has_cut = cuts != self.state.cuts;
        if has_cut && !(self.state.is_blank() && cuts == self.state.cuts.wrapping_add(1)) {
            return Err(Unhealed::MayHaveTruncated);
        }
        let (later, between) = (
            self.ops(hole.at..changes.len()),
            self.ops(hole.at..next_hole.map_or(changes.len(), |it| it.at)),
        );
        // Where nothing shows which of two holes had the records, the first gets no more than it must.
        let least = between.clone().fold(self.state.next, |least, op| match *op {
            Op::Commit { end } => least.max(end),
            _ => least,
        });
        let reach = Reach::of(between, if next_hole.is_some() { least } else { after.next });
        let addresses = Vec::from_iter(
            hole.slots.iter().filter_map(|slot| Some((*slot, *latest.addresses.get(slot)?))),
        );
        let needed_from = later.clone().filter_map(|op| match *op {
            Op::Compact { first, .. } => Some(first.saturating_sub(1)),
            _ => drops_to(op),
        });
        let skippable_before =
            needed_from.chain(addresses.first().map(|it| it.1)).fold(self.outcome.first, u64::min);
        let (before, first_kept, later_states) = (&self.state, None, [after, &self.outcome]);
        let (lead, indexes) =
            Gap { before, reach, has_cut, first_kept, skippable_before, later: later_states }
                .bridge()?;
        if (indexes.end - indexes.start) / 8 > self.room(hole) {
            return Err(Unhealed::NeedsRepair);
        }
        lead.iter().for_each(|op| self.state.apply(op));
        self.state.next = indexes.end;
        let live_end = later.clone().filter_map(drops_from).fold(indexes.end, u64::min);
        let live = indexes.start.max(self.outcome.first).min(live_end)..live_end;
        if indexes.end - indexes.start > MOST_STAND_INS + (live.end - live.start) {
            return Err(Unhealed::NeedsRepair);
        }
        let mut catch_up = CatchUp::default();
        if next_hole.is_none() {
            catch_up = CatchUp::new(&self.state, after, later);
            catch_up.needed.retain(|op| !matches!(op, Op::Retain { .. }));
            catch_up.within(usize::MAX).iter().for_each(|op| self.state.apply(op));
        }
        Ok(Filling { lead, indexes, live, catch_up, addresses })
    }

    fn room(&self, hole: &Hole) -> u64 {
        let mut places = Vec::from_iter(hole.slots.iter().map(|&slot| self.lost.around(slot)));
        places.dedup_by_key(|it| it.indexes.start);
        places.iter().map(|it| it.room).sum()
    }

    async fn fetch(
        &self,
        healing: &mut Healing<'_>,
        hole: &Hole,
        Filling { live, .. }: &Filling,
        parts: &mut Vec<DamagedPart>,
    ) -> Records {
        if live.is_empty() {
            return Records::new();
        }
        let mut wanted =
            Wanted::new(live.clone(), self.lost.damage(hole.slots[0]), self.room(hole));
        let (before, after) = self.history.changes.split_at(hole.at);
        let has = |index: u64| {
            move |(_, ops): &&(Change, Vec<Op>)| {
                ops.iter().filter_map(Op::appended).any(|it| it.contains(&index))
            }
        };
        let earlier = live.start.checked_sub(1).filter(|&index| index >= self.outcome.first);
        let sides = [
            earlier.and_then(|index| before.iter().rfind(has(index))),
            after.iter().rfind(has(live.end)),
        ];
        let records = sides.into_iter().flatten().flat_map(|(change, _)| records_of(change));
        wanted.neighbours =
            records.filter(|(index, _)| Some(*index) == earlier || *index == live.end).collect();
        let last = self
            .latest
            .and_then(|it| it.state.as_ref())
            .filter(|it| it.next == live.end && it.cuts == self.outcome.cuts);
        wanted.terms.0.extend(last.map(|state| (live.end - 1..live.end, state.last.term)));
        let (records, why) = healing.fetch(&self.damaged_log(), &wanted).await;
        parts.extend(wanted.parts(&self.history.entry.name, &records, why));
        records
    }

    /// Adds the hole's shared records to `supplied`. The log had ended like `last` before it.
    fn encode(
        &self,
        hole: &Hole,
        filling: &Filling,
        last: crate::format::Stamp,
        records: &Records,
        supplied: &mut Supplied,
    ) -> Result<(), Unhealed> {
        let Filling { lead, indexes, live, catch_up, addresses } = filling;
        let last = match lead {
            Some(Op::Compact { base, .. } | Op::Reset { base: Some(base), .. }) => *base,
            _ => last,
        };
        let shares = share_out(hole, filling, records)?;
        supplied.mislead_readers = live != indexes || addresses.is_empty() && !indexes.is_empty();
        let mut made = [Records::new(), Records::new()];
        for (made, is_short) in made.iter_mut().zip([false, true]) {
            let extra = catch_up.within(if is_short { 0 } else { usize::MAX });
            let (values, rest): (Vec<_>, Vec<_>) = extra.into_iter().partition(Op::changes_values);
            let (mut opening, mut last) =
                (Vec::from_iter(values.into_iter().chain(lead.clone())), last);
            for ((&slot, sequence), share) in
                hole.slots.iter().zip(hole.sequences.clone()).zip(&shares)
            {
                let first = records.range(share.clone()).next().map(|(_, record)| record);
                let time = self
                    .lost
                    .around(slot)
                    .times
                    .at(slot)
                    .or(first.map(|it| Time(it.time)))
                    .unwrap_or(Time::CLOCK);
                let (filler, mut appends) = (
                    stand_in(first.map_or(last.term, |it| it.term)),
                    Appends::new(share.start, last),
                );
                for index in share.clone() {
                    let record = records.get(&index).unwrap_or(&filler);
                    let own = Some(Time(record.time))
                        .filter(|&it| !is_short && it != Time::CLOCK && time != Time::CLOCK);
                    appends.push(record, own.unwrap_or(time))?;
                }
                last = appends.last();
                let (appends, closing) = (
                    appends.finish(),
                    if sequence + 1 == hole.sequences.end { &rest[..] } else { &[] },
                );
                if appends.len() > 1 {
                    return Err(Unhealed::Mismatch);
                }
                let bare = |op: Op| (op, Bytes::new());
                let ops = opening
                    .drain(..)
                    .map(bare)
                    .chain(appends)
                    .chain(closing.iter().cloned().map(bare));
                let (mut data, numbers) =
                    (Vec::new(), (self.history.entry.member, Sequence(sequence), self.state.cuts));
                Change::put(&mut data, numbers, time, &Vec::from_iter(ops));
                data[0] = if hole.is_carried { Kind::Carried } else { Kind::Change } as u8;
                made.insert(
                    slot,
                    Lent { term: self.lost.term, position: None, time: time.0, data: data.into() },
                );
            }
        }
        [supplied.records, supplied.shorter] = made;
        Ok(())
    }
}

/// The records that each of the hole's changes appends.
fn share_out(
    hole: &Hole,
    filling: &Filling,
    records: &Records,
) -> Result<Vec<Range<u64>>, Unhealed> {
    let Filling { indexes, addresses, .. } = filling;
    let mut starts = Vec::new();
    if let Some(&(first_slot, first)) = addresses.first() {
        // Compacted records before the first address need a change of their own.
        if first < indexes.start || first > indexes.start && first_slot == hole.slots[0] {
            return Err(Unhealed::NeedsRepair);
        }
        let mut later = addresses.iter().peekable();
        for slot in &hole.slots {
            starts.push(later.peek().map_or(indexes.end, |(_, first)| *first));
            later.next_if(|(at, _)| at == slot);
        }
        starts[0] = indexes.start;
    } else {
        // One for each term, and while there are enough, none that is long.
        let by_term = |(a, b): &((&u64, &Lent), (&u64, &Lent))| a.1.term != b.1.term;
        starts.push(indexes.start);
        starts.extend(
            records
                .iter()
                .zip(records.iter().skip(1))
                .filter(by_term)
                .map(|(_, (&index, _))| index),
        );
        let mut len = 0;
        for (&index, record) in records {
            len += record.stored_len();
            if len > changes::PIECE && len > record.stored_len() && starts.len() < hole.slots.len()
            {
                starts.push(index);
                len = record.stored_len();
            }
        }
        starts.sort_unstable();
        starts.dedup();
        if starts.len() > hole.slots.len() {
            return Err(Unhealed::Mismatch);
        }
    }
    starts.resize(hole.slots.len() + 1, indexes.end);
    let shares = Vec::from_iter(starts.windows(2).map(|pair| pair[0]..pair[1]));
    shares.iter().all(|it| it.start <= it.end).then_some(shares).ok_or(Unhealed::NeedsRepair)
}
