//! Carries out the repair of a set.
//!
//! What each damaged member keeps is written into new segments beside its old ones, where it counts
//! for nothing yet. A new shared journal, which is only a catalogue, then takes the old one's place.
//! That one step is the repair.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::Result;
use cairnlog_base::internal::{IoContext, ProgressExt};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::salvage::{Event, Salvage, Salvaged};
use super::{QUARANTINE, Site};
use crate::check::{Plan, SHARED};
use crate::format::Place;
use crate::format::marker::Marker;
use crate::format::name::Name;
use crate::format::op::Op;
use crate::format::record;
use crate::format::set::{Catalogue, Extent, MemberId, SetId, Transit};
use crate::format::time::Time;
use crate::journal::Journal;
use crate::limits::MAX_MEMBERS;
use crate::log::Dates;
use crate::log::{Batch, Entry, Identity, Lookups, State, resolve};
use crate::options::{Existence, Options};
use crate::recovery;
use crate::recovery::{Listing, MEMBERS};
use crate::repair::Repair;
use crate::repair::{Copier, batch_of, close_copy};
use crate::segment::Directory;
use crate::set::appender::Appender;
use crate::set::chunks::{Chunks, Restated};
use crate::set::member::Basis;
use crate::set::open;
use crate::set::replay::Placed;

/// How much of a member is copied at a time.
const BATCH_BYTES: u64 = 1 << 20;

pub(super) async fn apply(site: &Arc<Site>, plans: Vec<(String, Plan)>) -> Result<Vec<PathBuf>> {
    assert!(site.for_repair, "the set is not locked");
    let (disk, at) = (&site.dir.disk, Arc::clone(site));
    let begin = move || {
        let Directory { disk, path } = &at.dir;
        let anew = || {
            Repair::begin_anew(disk, &path.join(open::SHARED), &path.join(QUARANTINE), &at.options)
        };
        at.repair.clone().map_or_else(anew, Ok)
    };
    let repair = disk.run(Lane::Bulk, begin).await?;
    let is_shared_sound =
        site.shared.is_sound() && site.salvage.senseless.is_empty() && site.salvage.lost == 0;
    let is_sound = is_shared_sound && plans.is_empty();
    let (mut quarantined, mut mended) = (Vec::new(), BTreeMap::new());
    for (name, plan) in plans {
        let (site, of) = (Arc::clone(site), name.clone());
        let (basis, originals) = disk.run(Lane::Bulk, move || rewrite(&site, &of, &plan)).await?;
        quarantined.extend(originals);
        mended.insert(name, basis);
    }
    if !is_shared_sound {
        let site = Arc::clone(site);
        quarantined.extend(disk.run(Lane::Bulk, move || set_strays_aside(&site)).await?);
    }
    quarantined
        .extend(repair.replace((!is_sound).then(|| build(site, repair.sibling(), &mended))).await?);
    let site = Arc::clone(site);
    let tidy = move || {
        for (name, basis) in mended {
            site.member(&name)?.1.remove_segments(None, |seq| seq < basis.extent.first)?;
        }
        open::mark(&site.dir, site.shared_size)
    };
    disk.run(Lane::Bulk, tidy).await.map(|()| quarantined)
}

/// A new directory in quarantine, named after `what`. It is not made. Blocks.
fn quarantine_for(site: &Site, what: &OsStr) -> Result<PathBuf> {
    let (disk, dir) = (&site.dir.disk, site.dir.path.join(QUARANTINE).join(MEMBERS).join(what));
    disk.create_dir_durably(&dir).at("create", &dir)?;
    let taken = disk.list(&dir).at("list", &dir)?;
    let name = (1..)
        .map(|number: u64| number.to_string())
        .find(|name| taken.iter().all(|it| it.name != name.as_str()));
    Ok(dir.join(name.expect("the names never end")))
}

/// Writes what `plan` keeps of a member after its last segment. Also says where the old ones have
/// got second names. Blocks.
fn rewrite(site: &Site, name: &str, plan: &Plan) -> Result<(Basis, Option<PathBuf>)> {
    let ((member, home), disk) = (site.member(name)?, &site.dir.disk);
    let segments = Listing::read(disk, &home.journal.path)?.segments;
    let originals =
        (!segments.is_empty()).then(|| quarantine_for(site, name.as_ref())).transpose()?;
    if let Some(dir) = &originals {
        disk.create_dir_durably(dir).at("create", dir)?;
        for name in segments.iter().map(|&seq| Name::Segment(seq)) {
            disk.hard_link(&home.journal.path_of(name), &name.within(dir))
                .at("link", &name.within(dir))?;
        }
        home.sync(dir)?;
    }
    let (old, sequence) = (member.basis.extent, member.latest());
    // Should this be cut short, a repair that has only the directory to go by must not take the
    // new segments for the member's.
    let log_end = Place { segment: old.last, offset: Marker::UNDER_REPAIR };
    let stated = if member.is_orphan { member.basis.sequence } else { sequence };
    home.mark(&Marker { log_end, ..home.marker(old.journal, stated) })?;
    let identity = &plan.state.named.identity;
    let state =
        State::new(Identity { label: identity.label.clone(), commit_by: identity.commit_by });
    let extent =
        Extent::empty(old.journal, segments.last().map_or(old.last, |&last| last.max(old.last)));
    let mut appender = Appender::open(
        home.clone(),
        &Basis { sequence, state, extent },
        Options::default().segment_size,
    )?;
    let mut write = |batch: Batch| {
        let batch = batch.freeze(usize::MAX)?;
        let resolved = resolve(&batch, appender.log(), &mut Lookups::default(), None, Time::NONE)?;
        site.progress.expect(batch.encoded.len() as u64);
        site.progress.advance(batch.encoded.len() as u64);
        appender.push(resolved.expect("nothing is cut or compacted").ops, batch.encoded.len())
    };
    write(batch_of(plan.opening()))?;
    let first = plan.report.kept().start;
    let (shared, own): (Vec<_>, Vec<_>) =
        plan.runs.iter().cloned().partition(|(_, origin)| origin.seq == SHARED);
    let mut copier = Copier::new(disk, &home.journal.path, own, first);
    while !copier.is_done() {
        write(copier.next_batch(BATCH_BYTES)?)?;
    }
    let changes = Vec::from_iter(member.changes());
    for (indexes, origin) in shared {
        let change = &changes[origin.offset as usize].1;
        let (records, ops, mut batch) =
            (change.records(), change.ops().unwrap_or_default(), Batch::new());
        let dates = ops.iter().find_map(|op| Some(Dates::of_append(op.times()?, op.appended()?)));
        let mut dates = dates.unwrap_or_default();
        let appended = ops.iter().find_map(Op::appended).unwrap_or_default();
        let is_kept = |(index, _): &(u64, _)| *index >= first && indexes.contains(index);
        for (index, slot) in appended.zip(record::slots(&records)).filter(is_kept) {
            let entry = Entry {
                time: dates.of(index),
                ..Entry::new(&records[slot.data]).term(origin.term)
            };
            batch.push(slot.position.into_iter().fold(entry, Entry::position));
        }
        write(batch)?;
    }
    write(batch_of(plan.closing()))?;
    appender.flush()?;
    let placeholder = home.segment(extent.successor());
    Ok((appender.finish(sequence, &placeholder)?.basis, originals))
}

/// Moves the directories that are no member's into quarantine, and says where. Blocks.
fn set_strays_aside(site: &Site) -> Result<Vec<PathBuf>> {
    let (Salvage { members, transit, .. }, disk) = (&site.salvage, &site.dir.disk);
    let (dir, mut moved) = (site.dir.path.join(MEMBERS), Vec::new());
    let is_claimed = |name: &str| {
        members.contains_key(name) || transit.as_ref().is_some_and(|it| it.name() == name)
    };
    for entry in disk.list(&dir).at("list", &dir)? {
        let from = dir.join(&entry.name);
        let marker = recovery::read_marker(disk, &from.join("journal"))?;
        if marker.is_some_and(|it| it.set == site.salvage.id)
            && !entry.name.to_str().is_some_and(is_claimed)
        {
            let to = quarantine_for(site, &entry.name)?;
            disk.rename(&from, &to).at("rename", &from)?;
            let parent = to.parent().expect("it was joined");
            disk.sync_dir(parent).at("sync", parent)?;
            moved.push(to);
        }
    }
    // Even if none was moved: a repair that was killed may have moved one.
    disk.sync_dir(&dir).at("sync", &dir).map(|()| moved)
}

/// Builds the new shared journal in `to`, where the `mended` members have new bases.
async fn build(site: &Site, to: &Path, mended: &BTreeMap<String, Basis>) -> Result<()> {
    let Salvage { id, members, transit, next_id, next, .. } = &site.salvage;
    let intact = |(name, member): (&String, &Salvaged)| match mended.contains_key(name) {
        true => Vec::new(),
        // One that is being detached is not mended, and keeps what comes before its first gap.
        false => member
            .changes()
            .take(member.events.iter().take_while(|it| matches!(it, Event::Change(_))).count())
            .cloned()
            .collect(),
    };
    let carried: Vec<Vec<Placed>> = members.iter().map(intact).collect();
    let restated = members.iter().zip(&carried).map(|((name, member), carried)| Restated {
        member: member.id,
        name,
        basis: mended.get(name).unwrap_or(&member.basis),
        carried,
    });
    let mut chunks = Chunks::new(restated.collect());
    let journal =
        Journal::open(to, site.options.clone().read_only(false).existence(Existence::MustBeNew))
            .await?;
    let written = async {
        let mut opening = Batch::new().start_at(*next).set_value(SetId::NAME, id.encode());
        if let Some(transit) = transit {
            opening = opening.set_value(Transit::NAME, transit.encode());
        }
        journal.write(opening).await?;
        while let Some(batch) = chunks.next_batch() {
            chunks.note(journal.write(batch).await?);
        }
        // A member may have been created in what is lost, and its id must not come again.
        let next_id = MemberId(
            next_id.0 + if site.salvage.is_roster_in_doubt { MAX_MEMBERS as u64 } else { 0 },
        );
        journal
            .write(
                Batch::new().set_value(Catalogue::NAME, chunks.catalogue(*next, next_id).encode()),
            )
            .await
            .map(drop)
    };
    close_copy(&journal, written.await).await
}
