//! Sorts what is left of a shared journal by member, and works out whose each lost record was.
//! No I/O.
//!
//! Members number their changes, so the next change or the second copy shows how many a member has
//! lost. If those add up to all that is lost, nothing else was among it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Range;

use crate::format::op::Op;
use crate::format::set::{Catalogue, Change, Item, MemberEntry, MemberId, Sequence};
use crate::format::time::Time;
use crate::heal::procure::Records;
use crate::log::State;

/// A member as the running set or the second copy has it.
#[derive(Clone, Debug)]
pub(super) struct Latest {
    pub(super) sequence: Sequence,
    pub(super) state: State,
    /// In a running set: by shared record, the first of the member's records that it reads there.
    pub(super) addresses: BTreeMap<u64, u64>,
}

/// A member's changes that are lost, one after another.
#[derive(Debug)]
pub(super) struct Hole {
    /// How many of the changes that are left come before it.
    pub(super) at: usize,
    pub(super) sequences: Range<u64>,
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
    last: Sequence,
    /// The shared record after the last that was about it.
    seen_until: u64,
    carried: u64,
}

impl History {
    fn new(entry: MemberEntry, seen_until: u64) -> Self {
        Self {
            last: entry.sequence,
            entry,
            changes: Vec::new(),
            holes: Vec::new(),
            seen_until,
            carried: 0,
        }
    }

    /// Notes that it had come as far as `sequence` before the shared record `index`.
    fn reach(&mut self, sequence: Sequence, index: u64) {
        if sequence > self.last {
            let (at, sequences) =
                (self.changes.len(), self.last.0 + 1..sequence.0.saturating_add(1));
            self.holes.push(Hole {
                at,
                sequences,
                window: self.seen_until..index,
                slots: Vec::new(),
            });
            self.last = sequence;
        }
    }

    fn add(&mut self, change: Change, index: u64) {
        self.reach(Sequence(change.sequence.0.saturating_sub(1)), index);
        self.last = change.sequence;
        let ops = change.ops().unwrap_or_default();
        self.changes.push((change, ops));
    }
}

pub(super) type Histories = BTreeMap<MemberId, History>;

/// The members that are left in `records`, with their changes and holes.
pub(super) fn sort(
    records: &Records,
    catalogue: &Catalogue,
    latest: &BTreeMap<MemberId, Latest>,
) -> Histories {
    let items = |indexes: Range<u64>| {
        let parse = |(&index, it): (&u64, &crate::heal::Lent)| {
            Some((index, Item::parse(it.data.clone(), Time(it.time)).ok()?))
        };
        records.range(indexes).filter_map(parse)
    };
    let mut all = Histories::new();
    for (_, item) in items(catalogue.indexes.clone()) {
        if let Item::Entry(entry) = item {
            all.entry(entry.member).or_insert_with(|| History::new(*entry, catalogue.cut));
        }
    }
    for (_, item) in items(catalogue.indexes.clone()) {
        if let Item::Carried(change) = item
            && let Some(history) = all.get_mut(&change.member)
        {
            history.carried += 1;
            history.add(change, catalogue.cut);
        }
    }
    for (index, item) in items(catalogue.cut..u64::MAX) {
        match item {
            Item::Create(entry) => {
                _ = all.entry(entry.member).or_insert_with(|| History::new(*entry, index))
            }
            Item::Remove(id) => _ = all.remove(&id),
            Item::Change(change) => {
                let Some(history) = all.get_mut(&change.member) else { continue };
                history.add(change, index);
                history.seen_until = index + 1;
            }
            Item::Carried(_) | Item::Entry(_) | Item::Census(_) => {}
        }
    }
    for (id, latest) in latest {
        all.entry(*id).and_modify(|history| history.reach(latest.sequence, u64::MAX));
    }
    all
}

/// Gives each hole its share of the `lost` shared records. Says whether that comes out even.
pub(super) fn share_out(
    all: &mut Histories,
    latest: &BTreeMap<MemberId, Latest>,
    mut lost: BTreeSet<u64>,
) -> bool {
    let mut holes = Vec::new();
    for (id, history) in all {
        if history.carried != history.entry.carried {
            return false;
        }
        for hole in history.holes.iter_mut() {
            let addresses = latest
                .get(id)
                .filter(|_| !hole.window.is_empty())
                .map(|it| it.addresses.range(hole.window.clone()));
            hole.slots = addresses
                .into_iter()
                .flatten()
                .map(|(&index, _)| index)
                .filter(|it| lost.remove(it))
                .collect();
            holes.push(hole);
        }
    }
    let lacks = |hole: &Hole| (hole.slots.len() as u64) < hole.sequences.end - hole.sequences.start;
    holes.sort_by_key(|hole| hole.window.start);
    let (mut open, mut opened) = (BinaryHeap::new(), 0);
    for index in lost {
        while let Some(hole) = holes.get(opened).filter(|hole| hole.window.start <= index) {
            open.extend(lacks(hole).then_some(Reverse((hole.window.end, opened))));
            opened += 1;
        }
        // The one that ends first cannot wait.
        let Some(&Reverse((_, at))) = open.peek().filter(|Reverse((end, _))| *end > index) else {
            return false;
        };
        holes[at].slots.push(index);
        if !lacks(holes[at]) {
            open.pop();
        }
    }
    holes.iter_mut().for_each(|hole| hole.slots.sort_unstable());
    holes.iter().all(|hole| hole.slots.len() as u64 == hole.sequences.end - hole.sequences.start)
}
