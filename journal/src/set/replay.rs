//! Reading a set's members back from its shared journal. All of it blocks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use cairnlog_base::internal::lock;
use cairnlog_base::{Error, Result};

use super::chunks::entries_len;
use super::member::Commons;
use super::member::{Basis, Member};
use super::roster::Roster;
use crate::format::Flaw;
use crate::format::op::Op;
use crate::format::set::{Catalogue, Change, Item, MemberEntry, MemberId, Sequence};
use crate::log::{Addresses, SharedAt, State, Visibility};
use crate::options::Options;
use crate::read::{Cursor, View};

/// A change, and the shared record that it is.
pub(super) type Placed = (SharedAt, Change);

/// A member as a catalogue has it.
#[derive(Debug)]
pub(super) struct Listed {
    pub(super) entry: MemberEntry,
    pub(super) carried: Vec<Placed>,
}

/// The shared journal, as a source of items.
#[derive(Clone, Copy)]
pub(super) struct Source<'a>(pub(super) &'a Arc<View>);

impl Source<'_> {
    /// The error for a shared record that is intact and makes no sense.
    pub(super) fn senseless(self, index: u64, flaw: Flaw) -> Error {
        let path = self.0.log().part_of(index).file.path.clone();
        flaw.into_error(&path, 0, Some(index..index.saturating_add(1)))
    }

    pub(super) fn value<T>(
        self,
        name: &str,
        decode: fn(&[u8]) -> Result<T, Flaw>,
    ) -> Result<Option<T>> {
        let value = self.0.log().state().named.values.get(name).cloned();
        let value = value.map(|value| decode(&value)).transpose();
        value.map_err(|flaw| flaw.into_error(&self.0.dir.path, 0, None))
    }

    pub(super) fn catalogue(self) -> Result<Catalogue> {
        Ok(self.value(Catalogue::NAME, Catalogue::decode)?.unwrap_or(Catalogue::empty(1)))
    }

    /// Hands `take` each durable item among `indexes`.
    pub(super) fn each(
        self,
        indexes: Range<u64>,
        mut take: impl FnMut(SharedAt, Item) -> Result<(), Flaw>,
    ) -> Result<()> {
        let mut cursor = Cursor::over(self.0, Visibility::Durable, indexes);
        while let Some(record) = cursor.next()? {
            let (index, len) = (record.index(), record.data().len() as u32);
            let time = record.time;
            let taken = Item::parse(record.into_data(), time).and_then(|item| {
                take(SharedAt { index, len, is_carried: matches!(item, Item::Carried(_)) }, item)
            });
            taken.map_err(|flaw| self.senseless(index, flaw))?;
        }
        Ok(())
    }

    /// The members that `catalogue` lists, or `only` one of them.
    pub(super) fn listed(
        self,
        catalogue: &Catalogue,
        only: Option<MemberId>,
    ) -> Result<BTreeMap<MemberId, Listed>> {
        let mut listed = BTreeMap::new();
        self.each(catalogue.indexes.clone(), |at, item| {
            match item {
                Item::Entry(entry) if only.is_none_or(|only| only == entry.member) => {
                    listed
                        .entry(entry.member)
                        .or_insert(Listed { entry: *entry, carried: Vec::new() });
                }
                Item::Carried(change) => {
                    listed
                        .get_mut(&change.member)
                        .into_iter()
                        .for_each(|it| it.carried.push((at, change.clone())));
                }
                _ => {}
            }
            Ok(())
        })?;
        let is_whole = listed.values().all(|it| it.carried.len() as u64 == it.entry.carried);
        match is_whole && (only.is_some() || listed.len() as u64 == catalogue.members) {
            true => Ok(listed),
            false => Err(self.senseless(
                catalogue.indexes.start,
                Flaw::Senseless("the catalogue is incomplete"),
            )),
        }
    }

    /// Each member's changes that `catalogue` has not folded in and that come before the shared
    /// record `end`, or those of `only` one.
    pub(super) fn changes(
        self,
        catalogue: &Catalogue,
        end: u64,
        only: Option<MemberId>,
    ) -> Result<BTreeMap<MemberId, Vec<Placed>>> {
        let listed = self.listed(catalogue, only)?.into_iter();
        let mut changes = BTreeMap::from_iter(listed.map(|(id, it)| (id, it.carried)));
        self.each(catalogue.cut..end, |at, item| {
            if let Item::Change(change) = item
                && only.is_none_or(|only| only == change.member)
            {
                changes.entry(change.member).or_default().push((at, change));
            }
            Ok(())
        })?;
        Ok(changes)
    }
}

/// The operations of `change`, if it can follow change `last`, which has left `state`.
pub(super) fn checked_ops(change: &Change, last: Sequence, state: &State) -> Result<Vec<Op>, Flaw> {
    if change.sequence != last.next() {
        return Err(Flaw::Senseless("a member's changes are out of order"));
    }
    change.ops().and_then(|ops| state.check(&ops).map(|()| ops))
}

/// Where the records of the changes that follow `basis` lie.
pub(super) fn addresses_of<'a>(
    basis: &Basis,
    carried: impl IntoIterator<Item = (SharedAt, &'a Change)>,
) -> Result<Addresses, Flaw> {
    let (mut addresses, mut state, mut last) =
        (Addresses::default(), basis.state.clone(), basis.sequence);
    for (at, change) in carried {
        for op in checked_ops(change, last, &state)? {
            addresses.apply(&op, &state, at);
            state.apply(&op);
        }
        last = change.sequence;
    }
    Ok(addresses)
}

/// Carries out the changes of one member that lie side by side, as those of one batch do.
fn replay(member: &Member, changes: impl IntoIterator<Item = Placed>) -> Result<(), Flaw> {
    let mut log = member.change();
    for (at, change) in changes {
        let ops = checked_ops(&change, log.sequence(), log.state())?;
        log.replay_change(&ops, at);
        // One that is open may have readers, which are served first.
        if ops.iter().any(|op| op.appended().is_none()) && !member.is_loaded() {
            log.trim_compacted();
        }
    }
    Ok(())
}

/// Builds a roster, and keeps it up to date.
pub(super) struct Replay<'a> {
    pub(super) source: Source<'a>,
    pub(super) commons: &'a Commons,
    pub(super) options: &'a Options,
    /// The one member that is wanted.
    pub(super) only: Option<MemberId>,
}

/// What a replay has done to members.
#[derive(Debug, Default)]
pub(super) struct News {
    /// Only those that are open.
    pub(super) changed: BTreeMap<MemberId, Arc<Member>>,
    pub(super) removed: Vec<Arc<Member>>,
}

impl Replay<'_> {
    /// The members as the newest catalogue has them.
    pub(super) fn begin(&self) -> Result<Roster> {
        let mut roster = Roster::new(self.source.catalogue()?);
        let start = roster.catalogue.indexes.start;
        for Listed { entry, carried } in
            self.source.listed(&roster.catalogue, self.only)?.into_values()
        {
            roster.catalogue_bytes += carried.iter().map(|(at, _)| u64::from(at.len)).sum::<u64>();
            let member = Member::new(entry, 0, self.commons, self.options);
            roster.catalogue_bytes += entries_len(&member.name, &member.basis());
            let added = replay(&member, carried).and_then(|()| add(&mut roster, member));
            added.map_err(|flaw| self.source.senseless(start, flaw))?;
        }
        Ok(roster)
    }

    /// Carries out all that is durable. Calls may overlap: each skips what another has done.
    pub(super) fn catch_up(&self, roster: &Mutex<Roster>) -> Result<News> {
        let (mut news, mut run) = (News::default(), Vec::<Placed>::new());
        let start = lock(roster).replayed;
        self.source.each(start..u64::MAX, |at, item| {
            let last = run.last().map(|(_, last)| last.member);
            if !matches!(&item, Item::Change(change) if Some(change.member) == last) {
                self.end_run(roster, &mut run, &mut news)?;
            }
            match item {
                Item::Change(change) => run.push((at, change)),
                other => self.take(&mut lock(roster), at.index, other, &mut news)?,
            }
            Ok(())
        })?;
        let last = run.last().map_or(start, |(at, _)| at.index);
        self.end_run(roster, &mut run, &mut news)
            .map_err(|flaw| self.source.senseless(last, flaw))?;
        Ok(news)
    }

    fn end_run(
        &self,
        roster: &Mutex<Roster>,
        run: &mut Vec<Placed>,
        news: &mut News,
    ) -> Result<(), Flaw> {
        let Some((end, id)) = run.last().map(|(at, last)| (at.index + 1, last.member)) else {
            return Ok(());
        };
        let mut roster = lock(roster);
        let new = run.drain(..).filter(|(at, _)| at.index >= roster.replayed);
        match roster.get(id) {
            Some(member) => {
                replay(member, new)?;
                if self.options.read_only && member.is_loaded() {
                    news.changed.insert(id, Arc::clone(member));
                }
            }
            // The catalogue omits a member that was removed after its cut.
            None if id < roster.next_id() || self.only.is_some() => drop(new),
            None => return Err(Flaw::Senseless("a change is for no member")),
        }
        roster.replayed = roster.replayed.max(end);
        Ok(())
    }

    fn take(
        &self,
        roster: &mut Roster,
        index: u64,
        item: Item,
        news: &mut News,
    ) -> Result<(), Flaw> {
        match item {
            _ if index < roster.replayed => return Ok(()),
            // It is written twice.
            Item::Create(entry) if roster.get(entry.member).is_some() => {}
            Item::Create(entry) if self.only.is_none_or(|only| only == entry.member) => {
                add(roster, Member::new(*entry, index, self.commons, self.options))?;
            }
            Item::Remove(id) => news.removed.extend(roster.remove(id)),
            _ => {}
        }
        roster.replayed = index + 1;
        Ok(())
    }
}

fn add(roster: &mut Roster, member: Arc<Member>) -> Result<(), Flaw> {
    roster.insert(member).then_some(()).ok_or(Flaw::Senseless("two members have one name"))
}
