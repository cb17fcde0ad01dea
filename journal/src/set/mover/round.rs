//! Frees the shared journal up to a cut. The order is what makes it safe:
//!
//! 1. Members' own segments are written and synced.
//! 2. A catalogue says how far each has come, and is durable.
//! 3. Readers are sent to the new places.
//! 4. The shared journal is compacted.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use cairnlog_base::internal::{ErrorExt, Turn};
use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::erase::Wish;
use super::{Plan, append};
use crate::commit::Claim;
use crate::format::Seq;
use crate::format::set::Catalogue;
use crate::log::{Batch, SharedAt};
use crate::set::chunks::{Chunks, Restated, entries_len};
use crate::set::home::Home;
use crate::set::member::Rebase;
use crate::set::parts::Set;
use crate::set::replay::addresses_of;

/// How many members' files are open at once in each job, and how many jobs run side by side.
const GROUP: usize = 16;
const JOBS: usize = 2;
/// A member with no more than this to keep is carried, within a share of the shared size.
const CARRIED: RangeInclusive<u64> = 8 << 10..=64 << 10;
/// About what writing to a member takes besides its changes, if its directory must be made too.
const OVERHEAD: u64 = 32 << 10;

/// Nothing is lost when a member's files cannot be written. It is stopped after this many rounds,
/// if its records would otherwise fill the shared journal.
const STRIKES: u32 = 3;

pub(super) fn no_room(needed: u64, free: u64) -> Error {
    let message =
        format!("the disk is full: moving records takes {needed} bytes, and {free} are free");
    Error::new(ErrorKind::DiskFull, message)
}

/// It carries no record that one of the `wishes` is to erase.
///
/// `free` is the room on the disk. If that is too little, `lacked` is set to what would do.
pub(super) async fn run(
    set: &Arc<Set>,
    _: &Turn,
    cut: u64,
    free: u64,
    wishes: &[Wish],
    lacked: &mut u64,
) -> Result<()> {
    let plans = set.run(Lane::Bulk, move |set| plan(set, cut)).await?;
    let most_carried =
        (set.shared_size / 8 / plans.len().max(1) as u64).clamp(*CARRIED.start(), *CARRIED.end());
    // A directory in transit may be anyone's.
    let transit = set.transit()?;
    let erased = BTreeMap::from_iter(wishes.iter().map(|wish| (wish.member.id, wish.first)));
    let must_go =
        |plan: &Plan| erased.get(&plan.member.id).is_some_and(|&first| plan.hinders_erasure(first));
    let is_large = |plan: &Plan| {
        (plan.bytes() > most_carried || must_go(plan))
            && transit.as_ref().is_none_or(|it| it.name() != &*plan.member.name)
    };
    let needed: u64 =
        plans.iter().map(|plan| plan.bytes() + entries_len(&plan.member.name, &plan.basis)).sum();
    *lacked = if needed > free { needed } else { 0 };
    if needed > free {
        return Err(no_room(needed, free));
    }
    let with_files = needed + OVERHEAD * plans.iter().filter(|plan| is_large(plan)).count() as u64;
    let has_room_for_files = with_files <= free;
    let (large, mut plans): (Vec<_>, Vec<_>) =
        plans.into_iter().partition(|plan| has_room_for_files && is_large(plan));
    plans.extend(write_all(set, large).await?);
    set.status.check()?;
    let left =
        BTreeMap::from_iter(plans.iter().filter(|it| must_go(it)).map(|it| (it.member.id, it)));
    for (wish, plan) in wishes.iter().filter_map(|wish| Some((wish, left.get(&wish.member.id)?))) {
        let cause = match &plan.setback {
            Some(error) => error.clone(),
            None if !has_room_for_files => no_room(with_files, free),
            None => Error::new(ErrorKind::Locked, "its directory is being moved or removed"),
        };
        let what = format!("the member {:?} cannot write to its own files", wish.member.name);
        wish.outcome.get_or_init(|| Err(cause.wrap(cause.kind(), what)));
    }

    let (catalogue, bytes, carried) = write_catalogue(set, cut, &plans).await?;
    set.run(Lane::Bulk, move |set| rebase(set, catalogue, bytes, plans.into_iter().zip(carried)))
        .await;
    set.pressure.note_moves(|moves| moves.count += 1);
    compact(set).await
}

/// Blocks.
fn plan(set: &Set, cut: u64) -> Result<Vec<Plan>> {
    let catalogue = set.roster().catalogue.clone();
    let mut changes = set.source().changes(&catalogue, cut, None)?;
    let members = set.members().into_iter().filter(|member| member.created_at < cut);
    members
        .map(|member| {
            Plan::new(
                Arc::clone(&member),
                changes.remove(&member.id).unwrap_or_default(),
                set.source(),
            )
        })
        .collect()
}

async fn write_all(set: &Arc<Set>, mut plans: Vec<Plan>) -> Result<Vec<Plan>> {
    let (mut jobs, mut done, mut outcome) = (VecDeque::new(), Vec::new(), Ok(()));
    loop {
        while jobs.len() < JOBS && !plans.is_empty() && outcome.is_ok() {
            let (set, mut group) =
                (Arc::clone(set), plans.split_off(plans.len().saturating_sub(GROUP)));
            jobs.push_back(
                set.disk()
                    .clone()
                    .run(Lane::Bulk, move || write_group(&set, &mut group).map(|()| group)),
            );
        }
        // Each is awaited, since none may go on once the turn is given up.
        let Some(job) = jobs.pop_front() else { return outcome.map(|()| done) };
        outcome = outcome
            .and(job.await.map(|group| done.extend(group)))
            .and_then(|()| set.status.check());
    }
}

/// Writes each plan's changes, and then syncs them all, which costs less than one after another.
/// Those that cannot be written stay in their plans. Blocks.
fn write_group(set: &Set, plans: &mut [Plan]) -> Result<()> {
    let homes =
        Vec::from_iter(plans.iter().map(|plan| set.home(plan.member.id, &plan.member.name)));
    let marker = |home: &Home, plan: &Plan| home.marker(plan.basis.extent.journal, plan.sequence());
    let check = |(home, plan): (&Home, &Plan)| {
        home.check(|| plan.member.sequence(), !plan.basis.extent.is_empty())
    };
    let mut made = Vec::from_iter(homes.iter().zip(&*plans).map(check));
    for step in Home::STEPS {
        for ((home, plan), made) in homes.iter().zip(&*plans).zip(&mut made) {
            if matches!(made, Ok(false)) {
                *made = step(home, &marker(home, plan)).map(|()| false);
            }
        }
    }
    let write = |((home, plan), made): ((Home, &Plan), Result<bool>)| {
        if made? {
            // A killed process may have left the marker's name unsynced.
            if plan.basis.extent.last == Seq(0) {
                home.journal.sync()?;
            }
            home.advance(&marker(&home, plan))?;
        }
        append(plan, home)
    };
    let appenders = Vec::from_iter(homes.into_iter().zip(&*plans).zip(made).map(write));
    for (plan, appender) in plans.iter_mut().zip(appenders) {
        let outcome = appender.and_then(|it| it.finish(plan.sequence(), &set.commons.placeholder));
        plan.setback = outcome.as_ref().err().cloned();
        match outcome {
            Ok(appended) => {
                set.pressure.note_moves(|moves| moves.bytes_written += appended.bytes);
                plan.written(appended);
            }
            Err(error) if error.is_disk_full() => {}
            Err(error) if error.shortage().is_some() => return Err(error),
            Err(error)
                if error.kind() == ErrorKind::Io
                    && (plan.member.strike() < STRIKES || plan.bytes() <= set.shared_size / 2) =>
            {
                tracing::warn!(member = &*plan.member.name, "{error}; it will be tried again");
            }
            Err(error) => plan.member.fail(error),
        }
    }
    Ok(())
}

/// Returns the catalogue, its size, and the index of each plan's carried changes.
async fn write_catalogue(
    set: &Set,
    cut: u64,
    plans: &[Plan],
) -> Result<(Catalogue, u64, Vec<Vec<u64>>)> {
    let mut chunks = Chunks::new(Vec::from_iter(plans.iter().map(|plan| Restated {
        member: plan.member.id,
        name: &plan.member.name,
        basis: &plan.basis,
        carried: &plan.changes,
    })));
    while let Some(batch) = chunks.next_batch() {
        chunks.note(set.write_ahead(batch, Claim::Bookkeeping).await?);
    }
    let (next_id, bytes) = (set.roster().next_id(), chunks.bytes());
    let catalogue = chunks.catalogue(cut, next_id);
    set.write_with_census(
        Batch::new().set_value(Catalogue::NAME, catalogue.encode()),
        Claim::Bookkeeping,
    )
    .await?;
    Ok((catalogue, bytes, chunks.carried_indexes()))
}

/// Sends readers to the places that `catalogue` names, of the size `bytes`. Blocks.
fn rebase(
    set: &Set,
    catalogue: Catalogue,
    bytes: u64,
    plans: impl Iterator<Item = (Plan, Vec<u64>)>,
) {
    let cut = catalogue.cut;
    for (Plan { member, basis, changes, own, .. }, indexes) in plans {
        let moved = changes
            .iter()
            .zip(indexes)
            .map(|((at, change), index)| (SharedAt { index, is_carried: true, ..*at }, change));
        let carried = addresses_of(&basis, moved)
            .expect("they were checked when they were accepted or replayed");
        let first_before = member.basis().extent.first;
        let has_garbage = basis.extent.first > first_before || own.is_some();
        assert!(
            member.rebase(Rebase { cut, basis, carried, own }),
            "each plan has what it has written"
        );
        if has_garbage && member.first_needed() > first_before {
            set.pressure.note_garbage(member.id);
        }
    }
    set.roster().catalogue = catalogue;
    set.pressure.note_catalogue(cut, bytes, &set.shared.view().log());
    set.pressure.announce();
}

/// Compacts the shared journal up to the newest catalogue's cut, unless that has been done.
pub(super) async fn compact(set: &Set) -> Result<()> {
    let catalogue = set.roster().catalogue.clone();
    if set.shared.indexes().start >= catalogue.cut {
        return Ok(());
    }
    // With the value again, so that no damage leaves a repair with the one before.
    let batch = Batch::new()
        .force_compact_through(catalogue.cut - 1)
        .set_value(Catalogue::NAME, catalogue.encode());
    set.write_ahead(batch, Claim::Compaction).await.map(drop)
}
