//! Healing a set: first its `shared` journal, whose lost changes are put together from members'
//! records (`history`, `remake`), and then each `member`'s own segments. A `lender` serves others.

mod history;
mod lender;
mod member;
mod remake;
mod shared;

use std::path::Path;
use std::sync::Arc;

use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, ErrorKind, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lane};
pub use lender::Lender;

use crate::format::record;
use crate::format::set::Change;
use crate::heal::segments::part;
use crate::heal::{Closed, DamagedPart, Healing, Lent, Unhealed, heal_lone};
use crate::journal::Journal;
use crate::log::Dates;
use crate::options::{Existence, Options};
use crate::segment::Directory;
use crate::set::parts::Set;
use crate::set::tenant::Tenant;
use crate::set::{JournalSet, SetCheck, open};

/// The records of `change`, each with its index.
fn records_of(change: &Change) -> Vec<(u64, Lent)> {
    let (records, ops) = (change.records(), change.ops().unwrap_or_default());
    let append = ops.iter().find_map(|op| match op {
        crate::format::op::Op::Append { first, next, last, times } => {
            Some((*first..*next, last.term, times))
        }
        _ => None,
    });
    let Some((indexes, term, times)) = append else { return Vec::new() };
    let mut dates = Dates::of_append(times, indexes.clone());
    let lend = |(index, slot): (u64, record::Slot)| {
        let (time, data) = (dates.of(index).0, records.slice(slot.data));
        (index, Lent { term, position: slot.position, time, data })
    };
    indexes.zip(record::slots(&records)).map(lend).collect()
}

fn leave_to_repair(healing: &mut Healing<'_>, member: &str, damage: Damage) {
    healing
        .healed
        .add(DamagedPart { why_left: Some(Unhealed::NeedsRepair), ..part(member, damage) });
}

/// Heals what has been found in `journal`, which may be a member.
pub(crate) async fn heal_journal(journal: &Journal, healing: &mut Healing<'_>) -> Result<()> {
    journal.writer().and_then(|_| journal.view().status.check())?;
    let Some(Tenant { set, member, .. }) = Tenant::of(journal) else {
        return heal_lone(journal, healing).await;
    };
    shared::heal_open(set, healing).await?;
    member::heal(set, member, false, healing).await
}

/// Examines what has been found, or else all segments of every member or of the one that is named.
pub(super) async fn heal_set(
    set: &Arc<Set>,
    examines_all: bool,
    healing: &mut Healing<'_>,
) -> Result<()> {
    if !examines_all {
        set.check_writable()?;
        shared::heal_open(set, healing).await?;
    }
    let members = match &healing.member {
        Some(name) => vec![set.roster().named(name).ok_or_else(|| set.no_member(name))?],
        None => set.members(),
    };
    for member in members {
        member::heal(set, &member, examines_all || healing.member.is_some(), healing).await?;
    }
    Ok(())
}

/// Examines all of the set in `dir`, which must not be open for writing, and heals it. Members' own
/// segments are reached only once the shared journal is sound.
pub async fn heal_closed_set(
    disk: &Disk,
    dir: &Path,
    options: &Options,
    healing: &mut Healing<'_>,
) -> Result<()> {
    let (on, path, of_set) = (disk.clone(), dir.to_owned(), options.clone());
    let enter = move || {
        let dir = Directory { disk: SetCheck::enter(&on, &path)?, path };
        Result::<_>::Ok((
            open::shared_options(&of_set, &dir.disk, open::shared_size(&dir, &of_set)?),
            dir.disk,
        ))
    };
    let (of_shared, entered) = disk.run(Lane::Bulk, enter).await?;
    let shared_dir = dir.join(open::SHARED);
    match Closed::lock(&entered, &shared_dir, &of_shared, healing).await {
        Ok(Some(closed)) => {
            let healed = shared::heal_closed(&closed, healing).await;
            closed.release();
            healed?;
        }
        Ok(None) => return Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            leave_to_repair(
                healing,
                "",
                Damage::new(shared_dir, 0, "the shared journal is missing"),
            );
            return Ok(());
        }
        Err(error) => return Err(error),
    }
    let options = options.clone().disk(disk.clone()).existence(Existence::MustExist);
    let set = match JournalSet::open(dir, options.read_only(healing.is_dry_run)).await {
        Ok(set) => set,
        Err(error) => {
            let damage = error.damage().cloned().ok_or(error)?;
            let is_explained = !healing.healed.is_sound()
                || healing.is_dry_run && !healing.healed.parts().is_empty();
            if !is_explained {
                leave_to_repair(healing, "", damage);
            }
            return Ok(());
        }
    };
    let healed = heal_set(set.set(), true, healing).await;
    healed.and(set.close().await)
}
