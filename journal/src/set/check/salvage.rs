//! Sorts what is intact of a shared journal by member, and works out whom its holes have touched.
//!
//! A hole does not say whose records it held. Later evidence does: a member's next change has a
//! sequence number, and a census has one for each. A member without any may have lost its end.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, Result};

use super::orphans;
use crate::check::{Checked, MemberCheck, Outline};
use crate::format::Flaw;
use crate::format::set::{
    Catalogue, Census, Item, MemberEntry, MemberId, Sequence, SetId, Transit,
};
use crate::log::SharedAt;
use crate::repair::Copier;
use crate::segment::Directory;
use crate::set::member::Basis;
use crate::set::replay::Placed;

/// One thing that is known of a member's history, after its basis.
#[derive(Debug)]
pub(super) enum Event {
    Change(Placed),
    /// Changes are missing here.
    Gap(Damage),
    /// After a gap, a census found the log with this end and this count of truncations.
    Counted {
        next: u64,
        cuts: u32,
    },
    /// Changes may be missing from here on.
    Doubt(Damage),
}

#[derive(Debug)]
pub(super) struct Salvaged {
    pub(super) id: MemberId,
    name: String,
    pub(super) basis: Basis,
    pub(super) events: Vec<Event>,
    /// The last change that is known to have been made, intact or not.
    latest: Sequence,
    /// All its changes before this shared record are accounted for.
    known_until: u64,
    /// Whether its basis comes from its own segments.
    pub(super) is_orphan: bool,
}

impl Salvaged {
    fn new(entry: MemberEntry, known_until: u64) -> Self {
        let (id, name, latest) = (entry.member, entry.name.clone(), entry.sequence);
        let (basis, events) = (Basis::of(entry), Vec::new());
        Self { id, name, basis, events, latest, known_until, is_orphan: false }
    }

    fn orphan(entry: MemberEntry) -> Self {
        Self { is_orphan: true, ..Self::new(entry, 0) }
    }

    pub(super) fn latest(&self) -> Sequence {
        self.latest
    }

    /// Whether it has lost changes, or may have.
    pub(super) fn is_harmed(&self) -> bool {
        self.events.iter().any(|event| !matches!(event, Event::Change(_)))
    }

    /// In the order in which a [`MemberCheck`] numbers them.
    pub(super) fn changes(&self) -> impl Iterator<Item = &Placed> {
        self.events
            .iter()
            .filter_map(|event| if let Event::Change(placed) = event { Some(placed) } else { None })
    }

    pub(super) fn replay(&self, check: &mut MemberCheck, lacking: &Lacking, shared_dir: &Path) {
        for event in &self.events {
            match event {
                Event::Change((at, change)) => {
                    let lacking = lacking.get(&at.index).map_or(&[][..], Vec::as_slice);
                    if !check.add(&change.ops().unwrap_or_default(), change.cuts, lacking) {
                        check.gap(Damage::new(
                            shared_dir,
                            0,
                            "a change does not follow from those before it",
                        ));
                    }
                }
                Event::Gap(damage) => check.gap(damage.clone()),
                &Event::Counted { next, cuts } => check.reach(next, cuts),
                Event::Doubt(damage) => check.doubt_end(damage.clone()),
            }
        }
    }

    /// Notes that it had come as far as `sequence`. Says whether changes are missing.
    fn reach(&mut self, sequence: Sequence, cause: impl FnOnce() -> Damage) -> bool {
        // Nothing vouches that an orphan's segments end where its marker says.
        let has_gap = sequence > self.latest || (self.is_orphan && self.events.is_empty());
        if has_gap {
            self.events.push(Event::Gap(cause()));
            self.latest = sequence.max(self.latest);
        }
        has_gap
    }

    fn add(&mut self, (at, change): Placed, cause: impl FnOnce() -> Damage) {
        if self.is_orphan && change.sequence <= self.basis.sequence {
            return;
        } else if change.sequence <= self.latest {
            return self.events.push(Event::Gap(cause()));
        }
        self.reach(Sequence(change.sequence.0 - 1), cause);
        self.latest = change.sequence;
        self.events.push(Event::Change((at, change)));
    }
}

/// By shared record, the members' records for which an [`Outline`] has only placeholders.
type Lacking = BTreeMap<u64, Vec<Damage>>;

/// Shared records that cannot be used.
#[derive(Debug)]
struct Holes {
    /// In order, each with its cause.
    all: Vec<(Range<u64>, Damage)>,
    dir: PathBuf,
}

impl Holes {
    /// The cause of the first that reaches past the shared record `index`.
    fn after(&self, index: u64) -> Option<Damage> {
        let (_, damage) =
            self.all.get(self.all.partition_point(|(indexes, _)| indexes.end <= index))?;
        // Its indexes are the shared journal's, and would be taken for the member's.
        Some(Damage::new(damage.file(), damage.offset(), damage.cause()))
    }

    fn cause(&self, index: u64) -> Damage {
        self.after(index)
            .unwrap_or_else(|| Damage::new(&self.dir, 0, "a member's changes are out of order"))
    }
}

#[derive(Debug)]
pub(super) struct Salvage {
    pub(super) id: SetId,
    pub(super) members: BTreeMap<String, Salvaged>,
    pub(super) transit: Option<Transit>,
    pub(super) next_id: MemberId,
    /// The shared journal's next index.
    pub(super) next: u64,
    /// What makes no sense although its checksums hold.
    pub(super) senseless: Vec<Damage>,
    /// How many members are known to be lost with their names.
    pub(super) lost: u64,
    /// Whether a member may have been created or removed in a hole, unknown to any later record.
    pub(super) is_roster_in_doubt: bool,
    pub(super) lacking: Lacking,
}

impl Salvage {
    /// Reads what `checked` has found intact in `dir`, the shared journal of `set`. Blocks.
    pub(super) fn read(
        set: &Directory,
        dir: &Path,
        checked: &Checked,
        outline: &Outline,
    ) -> Result<Self> {
        let (disk, state) = (&set.disk, checked.last_state());
        let flawed = |flaw: Flaw| flaw.into_error(dir, 0, None);
        let value = |name| state.named.values.get(name);
        let catalogue =
            value(Catalogue::NAME).map(|it| Catalogue::decode(it)).transpose().map_err(flawed)?;
        let catalogue = catalogue.unwrap_or(Catalogue::empty(1));
        let transit =
            value(Transit::NAME).map(|it| Transit::decode(it)).transpose().map_err(flawed)?;
        let id = value(SetId::NAME).map(|it| SetId::decode(it)).transpose().map_err(flawed)?;

        let (mut items, mut senseless, mut newer) = (Vec::new(), Vec::new(), None);
        let mut copier = Copier::new(disk, dir, checked.intact_runs(), catalogue.cut);
        copier.read(u64::MAX, |index, entry| {
            let at = SharedAt { index, len: entry.data.len() as u32, is_carried: false };
            let is_whole = |item: Item| match &item {
                Item::Change(change) | Item::Carried(change) => change.ops().map(|_| item),
                _ => Ok(item),
            };
            match Item::parse(Bytes::copy_from_slice(entry.data), entry.time).and_then(is_whole) {
                Ok(item) => items.push((at, item)),
                Err(flaw @ Flaw::Newer(_)) => newer = Some(flaw),
                Err(flaw) => senseless
                    .push(Damage::new(dir, 0, flaw.to_string()).affecting(index..index + 1)),
            }
        })?;
        newer.map_or(Ok(()), |flaw| Err(flawed(flaw)))?;
        // A member that is being detached is not mended, and so would keep its placeholders.
        let lacking = match transit {
            None => fill_in(&mut items, catalogue.cut..state.next, outline, checked),
            Some(_) => Lacking::new(),
        };

        let (mut holes, mut reached) =
            (Holes { all: Vec::new(), dir: dir.to_owned() }, catalogue.cut);
        for end in
            items.iter().map(|(at, _)| at.index).chain([state.next.max(catalogue.indexes.end)])
        {
            if reached < end {
                let cause =
                    senseless.iter().find(|it| it.indexes().is_some_and(|it| it.start == reached));
                let cause = cause.or(checked.cause_of(&(reached..end))).cloned();
                holes.all.push((
                    reached..end,
                    cause.unwrap_or_else(|| Damage::new(dir, 0, "records are missing")),
                ));
            }
            reached = end.saturating_add(1);
        }
        holes.all.extend(checked.open_end().map(|cause| (state.next..u64::MAX, cause.clone())));
        let next = state.next.max(catalogue.indexes.end);
        let is_whole = id.is_some() && holes.all.is_empty();
        let marked = if is_whole { Vec::new() } else { orphans::marked(set)? };
        let id = id.or(orphans::elect(&marked)).unwrap_or_else(|| SetId(disk.random().into()));
        let known = BTreeSet::from_iter(items.iter().filter_map(|(at, item)| match item {
            Item::Entry(entry) if catalogue.indexes.contains(&at.index) => Some(entry.member),
            Item::Create(entry) => Some(entry.member),
            _ => None,
        }));
        let mut members = BTreeMap::new();
        for it in
            marked.iter().filter(|it| it.marker.set == id && !known.contains(&it.marker.member))
        {
            if transit.as_ref().is_none_or(|transit| transit.name() != it.name) {
                let orphan = |entry| (it.marker.member, Salvaged::orphan(entry));
                members.extend(it.entry()?.map(orphan));
            }
        }
        let mut sorter = Sorter {
            holes,
            members,
            lost: BTreeSet::new(),
            strays: Vec::new(),
            unlisted: 0,
            next_id: catalogue.next_id,
            counted_at: 0,
        };
        sorter.take_catalogue(&catalogue, &items);
        items.into_iter().for_each(|(at, item)| sorter.take(at, item, &catalogue));
        let stray =
            |&index| Damage::new(dir, 0, "a change is for no member").affecting(index..index + 1);
        senseless.extend(sorter.strays.iter().map(stray));
        Ok(Self { lacking, ..sorter.finish(id, transit, next, senseless) })
    }
}

/// Adds to `items` what the `outline` has for the shared records that are missing `within` them.
fn fill_in(
    items: &mut Vec<(SharedAt, Item)>,
    within: Range<u64>,
    outline: &Outline,
    checked: &Checked,
) -> Lacking {
    let (intact, mut lacking) = (items.len(), Lacking::new());
    for (&index, record) in outline.0.iter().filter(|(index, _)| within.contains(index)) {
        if items[..intact].binary_search_by_key(&index, |(at, _)| at.index).is_err()
            && let Some(cause) = checked.cause_of(&(index..index + 1))
            && let Ok(item) = Item::parse(record.data.clone(), record.time)
        {
            items
                .push((SharedAt { index, len: record.data.len() as u32, is_carried: false }, item));
            let damage = Damage::new(cause.file(), cause.offset(), cause.cause());
            lacking.insert(
                index,
                record.lacking.iter().map(|it| damage.clone().affecting(it.clone())).collect(),
            );
        }
    }
    items.sort_by_key(|(at, _)| at.index);
    lacking
}

struct Sorter {
    holes: Holes,
    members: BTreeMap<MemberId, Salvaged>,
    /// The members of which there are traces, but no entry.
    lost: BTreeSet<MemberId>,
    /// The shared records with changes for a member that there never was.
    strays: Vec<u64>,
    /// How many entries the catalogue lacks.
    unlisted: u64,
    next_id: MemberId,
    /// The shared record that is the last census.
    counted_at: u64,
}

impl Sorter {
    fn take_catalogue(&mut self, catalogue: &Catalogue, items: &[(SharedAt, Item)]) {
        let within = || items.iter().filter(|(at, _)| catalogue.indexes.contains(&at.index));
        let (start, mut last_carried) = (catalogue.indexes.start, BTreeMap::new());
        for (_, item) in within() {
            if let Item::Entry(entry) = item {
                last_carried
                    .insert(entry.member, Sequence(entry.sequence.0.saturating_add(entry.carried)));
                self.members
                    .entry(entry.member)
                    .or_insert_with(|| Salvaged::new((**entry).clone(), catalogue.cut));
            }
        }
        for (at, item) in within() {
            if let Item::Carried(change) = item
                && let Some(member) = self.members.get_mut(&change.member)
            {
                member.add((*at, change.clone()), || self.holes.cause(start));
            }
        }
        for (id, last) in last_carried {
            self.members.entry(id).and_modify(|it| _ = it.reach(last, || self.holes.cause(start)));
        }
        let listed = self.members.range(..catalogue.next_id).count();
        self.unlisted = catalogue.members.saturating_sub(listed as u64);
    }

    fn take(&mut self, at: SharedAt, item: Item, catalogue: &Catalogue) {
        match item {
            Item::Change(change) => match self.members.get_mut(&change.member) {
                Some(member) => {
                    let from = std::mem::replace(&mut member.known_until, at.index);
                    member.add((at, change), || self.holes.cause(from));
                }
                // The catalogue omits one that was removed before it was written.
                None if change.member < catalogue.next_id && at.index < catalogue.indexes.end => {}
                None if self.holes.all.is_empty() && change.member >= self.next_id => {
                    self.strays.push(at.index);
                }
                None => _ = self.lost.insert(change.member),
            },
            Item::Create(entry) => {
                self.next_id = self.next_id.max(entry.member.next());
                self.members.entry(entry.member).or_insert_with(|| Salvaged::new(*entry, at.index));
            }
            Item::Remove(id) => {
                self.members.remove(&id);
                self.lost.remove(&id);
            }
            // An earlier one may count members that the catalogue omits, or fewer changes.
            Item::Census(census) if at.index >= catalogue.indexes.end => {
                self.take_census(at.index, &census)
            }
            Item::Census(_) | Item::Carried(_) | Item::Entry(_) => {}
        }
    }

    fn take_census(&mut self, index: u64, census: &Census) {
        let counts =
            BTreeMap::from_iter(census.counts().iter().map(|it| (MemberId(it.member.get()), it)));
        self.members.retain(|id, _| counts.contains_key(id));
        self.lost = counts.keys().copied().filter(|id| !self.members.contains_key(id)).collect();
        for member in self.members.values_mut() {
            let (count, from) =
                (counts[&member.id], std::mem::replace(&mut member.known_until, index));
            let had_gap = matches!(member.events.last(), Some(Event::Gap(_)));
            if member.reach(Sequence(count.sequence.get()), || self.holes.cause(from)) || had_gap {
                member
                    .events
                    .push(Event::Counted { next: count.next_index.get(), cuts: count.cuts.get() });
            }
        }
        (self.next_id, self.unlisted, self.counted_at) =
            (self.next_id.max(census.next_id), 0, index);
    }

    fn finish(
        self,
        id: SetId,
        transit: Option<Transit>,
        next: u64,
        senseless: Vec<Damage>,
    ) -> Salvage {
        let (mut members, last) = (BTreeMap::new(), self.members.keys().next_back().copied());
        // Of two with one name, the earlier has been removed.
        for mut member in self.members.into_values() {
            let doubt = match member.is_orphan && member.events.is_empty() {
                true => Some(self.holes.cause(0)),
                false => self.holes.after(member.known_until),
            };
            member.events.extend(doubt.map(Event::Doubt));
            members.insert(member.name.clone(), member);
        }
        let passing = transit
            .iter()
            .filter_map(|it| if let Transit::Passage { id, .. } = it { Some(id) } else { None });
        let next_id = self
            .lost
            .iter()
            .chain(passing)
            .chain(&last)
            .map(|id| id.next())
            .fold(self.next_id, MemberId::max);
        let (lost, is_roster_in_doubt) = (
            self.unlisted.max(self.lost.len() as u64),
            self.holes.after(self.counted_at).is_some(),
        );
        Salvage {
            id,
            members,
            transit,
            next_id,
            next,
            senseless,
            lost,
            is_roster_in_doubt,
            lacking: Lacking::new(),
        }
    }
}
