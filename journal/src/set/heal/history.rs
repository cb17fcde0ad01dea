//! Sorts what is left of a shared journal by member, and works out what must fill each lost record.
//! No I/O.
//!
//! Members number their changes, so the next change or the second copy shows how many a member has
//! lost. The other lost records were censuses, spare copies or parts of an old catalogue.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Range;

use crate::format::op::Op;
use crate::format::second_copy::MemberCopy;
use crate::format::set::{Catalogue, Change, Item, MemberEntry, MemberId, Sequence};
use crate::format::time::Time;
use crate::heal::Lent;
use crate::heal::fetch::Records;
use crate::log::State;

/// The members as the running set or the second copy has them.
#[derive(Debug, Default)]
pub(super) struct Roll {
    pub(super) members: BTreeMap<MemberId, Latest>,
    /// They show all that the shared records before this one did.
    pub(super) complete_before: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Latest {
    pub(super) sequence: Sequence,
    /// Absent while it was installing a snapshot.
    pub(super) state: Option<State>,
    /// The shared record that created it, if no catalogue had it yet.
    pub(super) creation: Option<(u64, Vec<u8>)>,
    /// In a running set: by shared record, the first of the member's records that it reads there.
    pub(super) addresses: BTreeMap<u64, u64>,
}

impl From<MemberCopy> for Latest {
    fn from(MemberCopy { sequence, state, creation }: MemberCopy) -> Self {
        Self { sequence, state: state.map(State::from), creation, addresses: BTreeMap::new() }
    }
}

/// A member's changes that are lost, one after another.
#[derive(Debug)]
pub(super) struct Hole {
    /// How many of the changes that are left come before it.
    pub(super) at: usize,
    pub(super) sequences: Range<u64>,
    pub(super) is_carried: bool,
    /// The shared records between its neighbours.
    window: Range<u64>,
    /// Those that it gets, in order.
    pub(super) slots: Vec<u64>,
}

#[derive(Debug)]
pub(super) struct History {
    pub(super) entry: MemberEntry,
    pub(super) changes: Vec<(Change, Vec<Op>)>,
    pub(super) holes: Vec<Hole>,
    /// Where its entry must be written again, since its carried changes count only after one.
    pub(super) entry_slot: Option<u64>,
    last: Sequence,
    /// The shared record after the last that was about it.
    seen_until: u64,
    /// The first that is left of its entry.
    known_since: u64,
    /// Present if that is not the one before its carried changes, which then begin no later.
    lacks_entry_before: Option<u64>,
    is_removed: bool,
}

impl History {
    fn new(entry: MemberEntry, index: u64) -> Self {
        let (changes, holes, entry_slot, lacks_entry_before, is_removed) = Default::default();
        let (last, seen_until, known_since) = (entry.sequence, index + 1, index);
        Self {
            entry,
            changes,
            holes,
            entry_slot,
            last,
            seen_until,
            known_since,
            lacks_entry_before,
            is_removed,
        }
    }

    /// Notes that it had come as far as `sequence` before the shared record `index`.
    fn reach(&mut self, sequence: Sequence, index: u64, is_carried: bool) {
        if sequence > self.last {
            let (at, sequences) =
                (self.changes.len(), self.last.0 + 1..sequence.0.saturating_add(1));
            let window = self.seen_until..index;
            self.holes.push(Hole { at, sequences, is_carried, window, slots: Vec::new() });
            self.last = sequence;
        }
    }

    fn add(&mut self, change: Change, index: u64, is_carried: bool) {
        self.reach(Sequence(change.sequence.0.saturating_sub(1)), index, is_carried);
        (self.last, self.seen_until) = (change.sequence, index + 1);
        let ops = change.ops().unwrap_or_default();
        self.changes.push((change, ops));
    }
}

#[derive(Debug, Default)]
pub(super) struct Histories {
    pub(super) members: BTreeMap<MemberId, History>,
    /// Whether no member has been lost with all word of its name, or has lost its removal.
    is_roster_whole: bool,
}

fn items(records: &Records, indexes: Range<u64>) -> impl Iterator<Item = (u64, Item)> {
    let parse = |(&index, it): (&u64, &Lent)| {
        Some((index, Item::parse(it.data.clone(), Time(it.time)).ok()?))
    };
    records.range(indexes).filter_map(parse)
}

impl Histories {
    /// The members that are left in `records`, with their changes and holes.
    pub(super) fn sort(records: &Records, catalogue: &Catalogue, roll: &Roll) -> Self {
        let mut members = listed(records, catalogue);
        let (mut is_roster_whole, mut removed) =
            (members.len() as u64 == catalogue.members, BTreeSet::new());
        for (index, item) in items(records, catalogue.cut..u64::MAX) {
            match item {
                Item::Create(entry) => {
                    _ = members.entry(entry.member).or_insert_with(|| History::new(*entry, index))
                }
                Item::Remove(id) => _ = removed.insert(id),
                Item::Change(change) => match members.get_mut(&change.member) {
                    Some(history) => history.add(change, index, false),
                    None => is_roster_whole &= change.member < catalogue.next_id,
                },
                Item::Carried(_) | Item::Entry(_) | Item::Census(_) => {}
            }
        }
        for (id, history) in &mut members {
            history.is_removed = removed.contains(id);
            match roll.members.get(id).filter(|_| !history.is_removed) {
                Some(latest) => history.reach(latest.sequence, u64::MAX, false),
                None => {
                    is_roster_whole &=
                        history.is_removed || history.known_since >= roll.complete_before
                }
            }
        }
        is_roster_whole &=
            roll.members.keys().all(|id| members.contains_key(id) || removed.contains(id));
        Self { members, is_roster_whole }
    }

    /// Gives each hole its share of the `lost` shared records, and returns those that are left
    /// over. Nothing, unless all that they held is known.
    pub(super) fn share_out(
        &mut self,
        catalogue: &Catalogue,
        roll: &Roll,
        mut lost: BTreeSet<u64>,
    ) -> Option<Vec<u64>> {
        if !self.is_roster_whole || lost.last().is_some_and(|&last| last >= roll.complete_before) {
            return None;
        }
        for (id, history) in &mut self.members {
            for hole in history.holes.iter_mut().filter(|hole| !hole.window.is_empty()) {
                let addresses =
                    roll.members.get(id).map(|it| it.addresses.range(hole.window.clone()));
                hole.slots = addresses
                    .into_iter()
                    .flatten()
                    .map(|(&index, _)| index)
                    .filter(|it| lost.remove(it))
                    .collect();
            }
        }
        // Halfway through a move, a member still reads from the catalogue before.
        if roll
            .members
            .values()
            .flat_map(|it| it.addresses.keys())
            .any(|index| lost.contains(index))
        {
            return None;
        }
        // Entries come first, each as early as it can: every member's carried changes follow its own.
        let mut lacking =
            Vec::from_iter(self.members.values_mut().filter(|it| it.lacks_entry_before.is_some()));
        for history in &mut lacking {
            let first = history.holes.first_mut().filter(|hole| hole.is_carried && hole.at == 0);
            let before = first
                .as_ref()
                .and_then(|hole| hole.slots.first().copied())
                .or(history.lacks_entry_before)?;
            let slot = *lost.range(catalogue.indexes.start..before).next()?;
            lost.remove(&slot);
            history.entry_slot = Some(slot);
            first.into_iter().for_each(|hole| hole.window.start = slot + 1);
        }
        let holes = self.members.values_mut().flat_map(|history| &mut history.holes);
        schedule(holes.collect(), lost)
    }
}

/// The members of the catalogue, with their carried changes.
fn listed(records: &Records, catalogue: &Catalogue) -> BTreeMap<MemberId, History> {
    let (mut members, mut highest, mut is_repeat) = (BTreeMap::new(), None, false);
    let Range { start, end } = catalogue.indexes;
    for (index, item) in items(records, start..end) {
        let Item::Entry(entry) = item else { continue };
        // The entries come twice, each time in the order of the members.
        is_repeat |= Some(entry.member) <= highest;
        highest = highest.max(Some(entry.member));
        let is_followed = records.get(&(index + 1)).is_none_or(|next| Item::is_carried(&next.data))
            && index + 1 < end;
        let is_first = entry.carried == 0 || !is_repeat && is_followed;
        members.entry(entry.member).or_insert_with(|| match is_first {
            true => History::new(*entry, index),
            false => History {
                seen_until: start,
                lacks_entry_before: Some(end),
                ..History::new(*entry, index)
            },
        });
    }
    for (index, item) in items(records, start..end) {
        if let Item::Carried(change) = item
            && let Some(history) = members.get_mut(&change.member)
        {
            if history.changes.is_empty() {
                history.lacks_entry_before = (index < history.known_since).then_some(index);
                history.seen_until =
                    if index < history.known_since { start } else { history.known_since + 1 };
            }
            history.add(change, index, true);
        }
    }
    for history in members.values_mut() {
        history.reach(
            Sequence(history.entry.sequence.0.saturating_add(history.entry.carried)),
            end,
            true,
        );
        history.seen_until = catalogue.cut;
    }
    members
}

/// Fills the holes with the `lost` records, and returns those that are left over.
fn schedule(mut holes: Vec<&mut Hole>, lost: BTreeSet<u64>) -> Option<Vec<u64>> {
    let len = |hole: &Hole| hole.sequences.end - hole.sequences.start;
    holes.sort_by_key(|hole| hole.window.start);
    let (mut open, mut opened, mut spare) = (BinaryHeap::new(), 0, Vec::new());
    for index in lost {
        while let Some(hole) = holes.get(opened).filter(|hole| hole.window.start <= index) {
            open.extend(
                ((hole.slots.len() as u64) < len(hole))
                    .then_some(Reverse((hole.window.end, opened))),
            );
            opened += 1;
        }
        // The one that ends first cannot wait.
        match open.peek() {
            None => spare.push(index),
            Some(&Reverse((end, _))) if end <= index => return None,
            Some(&Reverse((_, at))) => {
                holes[at].slots.push(index);
                if holes[at].slots.len() as u64 == len(holes[at]) {
                    open.pop();
                }
            }
        }
    }
    holes.iter_mut().for_each(|hole| hole.slots.sort_unstable());
    holes.iter().all(|hole| hole.slots.len() as u64 == len(hole)).then_some(spare)
}
