//! Healing a shared journal. No other copy has its records, which are put together from members'.

use std::collections::BTreeSet;
use std::sync::Arc;

use cairnlog_base::Result;
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::history::{Histories, Latest, Roll};
use super::records_of;
use super::remake::{Lost, Remaker};
use crate::check::{Outline, Outlined};
use crate::format::set::{Catalogue, Item, Kind};
use crate::format::time::Time;
use crate::format::{Salt, record};
use crate::heal::fetch::{Records, Wanted, runs_without};
use crate::heal::segments::{self, Supplied, Target};
use crate::heal::{
    Closed, DamageWatch, DamagedPart, Healing, Lent, Open, Patch, Remains, Site, Tail, Unhealed,
    Verdict, inventory,
};
use crate::set::member::Member;
use crate::set::parts::Set;

pub(super) async fn heal_closed(closed: &Closed, healing: &mut Healing<'_>) -> Result<()> {
    let site = &closed.site;
    let catalogue = site.state.named.values.get(Catalogue::NAME).map(|it| Catalogue::decode(it));
    let catalogue =
        catalogue.transpose().map_err(|flaw| flaw.into_error(&site.dir.path, 0, None))?;
    let mut roll = Roll::default();
    if let Tail::Active { copy: Some(copy), .. } = &site.tail {
        roll.members.extend(copy.members.iter().map(|(&id, it)| (id, it.clone().into())));
        roll.complete_before = copy.complete_before;
    }
    let catalogue = catalogue.unwrap_or(Catalogue::empty(1));
    let mut target = Shared { files: Files::Closed(closed), site, catalogue, roll, found: None };
    segments::heal(site, |_| true, &mut target, healing).await.map(drop)
}

/// Heals what reads and the scrub have found.
pub(super) async fn heal_open(set: &Arc<Set>, healing: &mut Healing<'_>) -> Result<()> {
    if set.shared.view().suspects.segments().is_empty() {
        return Ok(());
    }
    // Sealing may start a move, which must not fail the set for this damage.
    let _watch = DamageWatch::new(set.shared.view());
    // All that these show lies in the segments that are then sealed.
    let roll = set.run(Lane::Scan, |set| {
        let (complete_before, members) = set.settled_members();
        let of = |member: &Arc<Member>| {
            let log = member.read();
            let addresses = log.addresses().places().collect();
            (member.id, Latest { addresses, ..member.copy(&log, true).into() })
        };
        Roll { members: members.iter().map(of).collect(), complete_before }
    });
    let (roll, catalogue) = (roll.await, set.source().catalogue()?);
    let Some(open) = Open::seal(&set.shared, true).await? else { return Ok(()) };
    let mut target =
        Shared { files: Files::Open(&open), site: &open.site, catalogue, roll, found: None };
    open.heal(&mut target, healing).await
}

enum Files<'a> {
    Closed(&'a Closed),
    Open(&'a Open),
}

struct Shared<'a> {
    files: Files<'a>,
    site: &'a Arc<Site>,
    catalogue: Catalogue,
    roll: Roll,
    /// All that could be found for the whole journal, each with its first shared record.
    found: Option<Vec<(u64, Supplied)>>,
}

impl Target for Shared<'_> {
    async fn supply(&mut self, healing: &mut Healing<'_>, wanted: &[Wanted]) -> Result<Supplied> {
        if self.found.is_none() {
            self.found = Some(self.find_all(healing).await?);
        }
        let is_wanted = |index: &u64| {
            let later = wanted.get(wanted.partition_point(|it| it.indexes.end <= *index));
            later.is_some_and(|it| it.indexes.contains(index))
        };
        let mut all = Supplied::default();
        for (first, found) in self.found.iter().flatten() {
            let among = |records: &Records| {
                Vec::from_iter(
                    records.iter().filter(|it| is_wanted(it.0)).map(|(&at, it)| (at, it.clone())),
                )
            };
            if found.records.keys().any(is_wanted) {
                all.records.extend(among(&found.records));
                all.shorter.extend(among(&found.shorter));
                all.are_remade |= found.are_remade;
                all.mislead_readers |= found.mislead_readers;
            }
            all.parts.extend(found.parts.iter().filter(|_| is_wanted(first)).cloned());
        }
        Ok(all)
    }

    async fn install(&self, patch: Patch) -> Result<bool> {
        match self.files {
            Files::Closed(closed) => closed.install(patch).await,
            Files::Open(open) => open.install(patch).await,
        }
    }

    fn member(&self) -> &str {
        ""
    }
}

/// All that was `found`, for a repair. A record whose time is lost takes that of a `sound` one before it.
fn outline(found: &[(u64, Supplied)], sound: &Records) -> Outline {
    let mut outline = Outline::default();
    for Supplied { records, outline: partial, lacking, .. } in found.iter().map(|(_, it)| it) {
        for (&index, record) in records.iter().chain(partial) {
            let earlier = sound.range(..index).rev().map(|(_, it)| it);
            let mut times = [record].into_iter().chain(earlier).map(|it| Time(it.time));
            let time = times.find(|&it| it != Time::CLOCK).unwrap_or(Time::NONE);
            outline.0.insert(
                index,
                Outlined { data: record.data.clone(), time, lacking: lacking.clone() },
            );
        }
    }
    outline
}

impl Shared<'_> {
    async fn find_all(&self, healing: &mut Healing<'_>) -> Result<Vec<(u64, Supplied)>> {
        let (site, Self { catalogue, roll, .. }) = (Arc::clone(self.site), self);
        let (mut records, wanted) =
            self.site.dir.disk.run(Lane::Scan, move || inventory(&site)).await?;
        let lost = Lost { wanted: &wanted, term: self.site.state.last.term };
        let mut slots = BTreeSet::from_iter(wanted.iter().flat_map(|it| it.indexes.clone()));
        // The catalogue stands for those before its cut.
        let mut unneeded = Vec::from_iter(slots.extract_if(..catalogue.cut, |_| true));
        let mut copies = Records::new();
        for (at, item) in roll.members.values().filter_map(|it| it.creation.clone()) {
            copies.extend(slots.take(&at).map(|at| (at, lost.record(item.into()))));
        }
        records.extend(copies.clone());
        let (histories, mut found) = (Histories::sort(&records, catalogue, roll), Vec::new());
        for (wanted, (&index, remains)) in
            wanted.iter().flat_map(|it| std::iter::repeat(it).zip(&it.remains))
        {
            if slots.contains(&index)
                && let Some((record, parts)) =
                    self.complete(healing, &histories, lost, (wanted, index, remains)).await
            {
                slots.remove(&index);
                records.insert(index, record.clone());
                found.push((
                    index,
                    Supplied { records: [(index, record)].into(), parts, ..Supplied::default() },
                ));
            }
        }
        let known = BTreeSet::from_iter(records.keys().chain(&slots).copied());
        let end = known.last().map_or(catalogue.cut, |&last| last.max(catalogue.cut));
        let is_whole = runs_without(catalogue.cut..end, known.into_iter()).is_empty();
        let mut histories = Histories::sort(&records, catalogue, roll);
        match histories.share_out(catalogue, roll, slots.clone()).filter(|_| is_whole) {
            Some(spare) => {
                unneeded.extend(spare);
                for (id, history) in &histories.members {
                    copies.extend(history.entry_slot.map(|slot| {
                        let mut item = Vec::new();
                        Item::put_entry(&mut item, Kind::Entry, &history.entry);
                        (slot, lost.record(item.into()))
                    }));
                    if !history.holes.is_empty() {
                        found.extend(
                            Remaker::new(history, roll.members.get(id), lost).remake(healing).await,
                        );
                    }
                }
            }
            None => found.extend(lost.name(&slots, Some(Unhealed::MayHaveChangedValues))),
        }
        copies.extend(unneeded.into_iter().map(|index| (index, lost.record(Item::filler()))));
        let named = lost.name(&copies.keys().copied().collect(), None);
        found.extend(
            named.chain([(
                0,
                Supplied { records: copies, are_remade: true, ..Supplied::default() },
            )]),
        );
        if found.iter().any(|(_, it)| !it.outline.is_empty())
            && matches!(self.files, Files::Closed(_))
        {
            healing.outline = outline(&found, &records);
        }
        Ok(found)
    }

    /// Puts sound records into a change that has bad ones, if its own checksum then proves it.
    async fn complete(
        &self,
        healing: &mut Healing<'_>,
        histories: &Histories,
        lost: Lost<'_>,
        (outer, index, remains): (&Wanted, u64, &Remains),
    ) -> Option<(Lent, Vec<DamagedPart>)> {
        let shared =
            remains.as_it_reads(lost.term, outer.times.at(index).unwrap_or(Time::CLOCK))?;
        let (Item::Change(change) | Item::Carried(change)) =
            Item::parse(shared.data.clone(), Time(shared.time)).ok()?
        else {
            return None;
        };
        let (history, bytes) = (histories.members.get(&change.member)?, change.records());
        let damaged_log =
            Remaker::new(history, self.roll.members.get(&change.member), lost).damaged_log();
        let (mut data, mut parts) =
            (shared.data[..shared.data.len() - bytes.len()].to_vec(), Vec::new());
        for ((index, mut record), slot) in
            records_of(&change).into_iter().zip(record::slots(&bytes))
        {
            // With no salt and no index, a checksum is as it was before it was bound.
            if !slot.is_intact(&bytes, Salt(0), 0) {
                let mut wanted = Wanted::new(index..index + 1, outer.damage.clone(), outer.room);
                wanted.terms.0.push((index..index + 1, record.term));
                wanted
                    .remains
                    .insert(index, Remains::unbound(index, bytes.slice(slot.start..slot.data.end)));
                let (mut records, why) = healing.fetch(&damaged_log, &wanted).await;
                parts.extend(wanted.parts(&history.entry.name, &records, why));
                record = records.remove(&index)?;
            }
            record::put(&mut data, record.position, &record.data);
        }
        let completed = Lent { data: data.into(), ..shared };
        (!parts.is_empty() && remains.judge(index, &completed) == Verdict::Proven)
            .then_some((completed, parts))
    }
}
