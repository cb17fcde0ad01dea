//! Heals a log's segments, one after another.

use std::ops::Range;
use std::sync::Arc;

use cairnlog_base::internal::{DamageExt, ProgressExt};
use cairnlog_base::{Damage, Result};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::case::{Case, Ended};
use super::fetch::{DamagedLog, Healing, Records, Wanted};
use super::patch::Patch;
use super::site::Site;
use super::{DamagedPart, Unhealed};
use crate::format::Seq;
use crate::format::name::Name;

/// The records that have been found for a segment.
#[derive(Debug, Default)]
pub(crate) struct Supplied {
    pub(crate) records: Records,
    /// Shorter forms of some, for where there is no room for those above.
    pub(crate) shorter: Records,
    /// In place of `records`, changes that have placeholders for the member's records `lacking`.
    pub(crate) outline: Records,
    pub(crate) lacking: Vec<Range<u64>>,
    /// Whether they are not the very records that were lost, but have the same effect.
    pub(crate) are_remade: bool,
    /// Whether a reader that has met the lost ones could mistake them.
    pub(crate) mislead_readers: bool,
    /// For the report: each part that was wanted, with the reason if it was not found.
    pub(crate) parts: Vec<DamagedPart>,
}

/// Where the records for a log come from, and how its files are replaced.
pub(crate) trait Target: Send {
    fn supply(
        &mut self,
        healing: &mut Healing<'_>,
        wanted: &[Wanted],
    ) -> impl Future<Output = Result<Supplied>> + Send;

    /// Says whether it has, durably. If not, the file was busy.
    fn install(&self, patch: Patch) -> impl Future<Output = Result<bool>> + Send;

    /// Empty unless it is a set's member.
    fn member(&self) -> &str;
}

/// A journal that is in no set, with the call that replaces one of its files.
pub(super) struct Lone<I> {
    damaged_log: DamagedLog,
    install: I,
}

impl<I> Lone<I> {
    pub(super) fn new(site: &Site, healing: &Healing<'_>, install: I) -> Self {
        let asked_as = healing.member.as_deref().unwrap_or_default();
        Self { damaged_log: DamagedLog::new(asked_as, &site.state), install }
    }
}

impl<I, F> Target for Lone<I>
where
    I: Fn(Patch) -> F + Send,
    F: Future<Output = Result<bool>> + Send,
{
    async fn supply(&mut self, healing: &mut Healing<'_>, wanted: &[Wanted]) -> Result<Supplied> {
        Ok(fetch_all(healing, &self.damaged_log, "", wanted).await)
    }

    fn install(&self, patch: Patch) -> impl Future<Output = Result<bool>> + Send {
        (self.install)(patch)
    }

    fn member(&self) -> &str {
        ""
    }
}

/// What a log of the application's own records is supplied with.
pub(crate) async fn fetch_all(
    healing: &mut Healing<'_>,
    damaged_log: &DamagedLog,
    member: &str,
    wanted: &[Wanted],
) -> Supplied {
    let mut supplied = Supplied::default();
    for wanted in wanted {
        let (records, why) = healing.fetch(damaged_log, wanted).await;
        supplied.parts.extend(wanted.parts(member, &records, why));
        supplied.records.extend(records);
    }
    supplied
}

impl Wanted {
    /// For the report: its records by their terms, and by whether they are among those `found`.
    pub(crate) fn parts(&self, member: &str, found: &Records, why: Unhealed) -> Vec<DamagedPart> {
        let (mut parts, mut start) = (Vec::new(), self.indexes.start);
        let kind = |index| (self.terms.at(index), (!found.contains_key(&index)).then_some(why));
        for end in self.indexes.clone().skip(1).chain([self.indexes.end]) {
            let (term, why_left) = kind(start);
            if end == self.indexes.end || kind(end) != (term, why_left) {
                let damage = self.damage.clone().affecting(std::mem::replace(&mut start, end)..end);
                parts.push(DamagedPart { term, why_left, ..part(member, damage) });
            }
        }
        parts
    }
}

pub(crate) fn part(member: &str, damage: Damage) -> DamagedPart {
    let member = (!member.is_empty()).then(|| member.to_owned());
    DamagedPart { member, damage, term: None, why_left: None }
}

/// Heals those of `site`'s segments that `is_due` picks. Returns those that have no damage left.
pub(crate) async fn heal(
    site: &Arc<Site>,
    is_due: impl Fn(Seq) -> bool + Send,
    target: &mut impl Target,
    healing: &mut Healing<'_>,
) -> Result<Vec<Seq>> {
    let (mut sound, mut previous) = (Vec::new(), None::<Ended>);
    let (at, due) = (Arc::clone(site), Vec::from_iter(site.all().filter(|&seq| is_due(seq))));
    let measure = move || {
        let len =
            |seq| at.dir.disk.metadata(&at.dir.path_of(Name::Segment(seq))).map_or(0, |it| it.len);
        Vec::from_iter(due.into_iter().map(|seq| (seq, len(seq))))
    };
    let due = site.dir.disk.run(Lane::Scan, measure).await;
    healing.progress.expect(due.iter().map(|(_, len)| len).sum());
    for (seq, len) in due {
        healing.progress.check()?;
        let (at, ended) = (Arc::clone(site), previous.take());
        let examine = move || {
            let Some(mut case) = Case::examine(&at, seq, ended)? else { return Ok(None) };
            Result::<_>::Ok(Some((case.wanted(&at)?, case)))
        };
        let is_sound = match site.dir.disk.run(Lane::Scan, examine).await? {
            Some((wanted, case)) => {
                heal_segment(site, case, wanted, target, healing, &mut previous).await?
            }
            None => true,
        };
        healing.progress.advance(len);
        if is_sound {
            sound.push(seq);
            healing.healed.sound.push(site.dir.path_of(Name::Segment(seq)));
        }
    }
    Ok(sound)
}

/// Says whether no damage is left. If so, `ended` says how the segment ends.
async fn heal_segment(
    site: &Site,
    case: Case,
    wanted: Vec<Wanted>,
    target: &mut impl Target,
    healing: &mut Healing<'_>,
    ended: &mut Option<Ended>,
) -> Result<bool> {
    let (path, other) = (case.layout.path.clone(), case.other_damage(&wanted));
    let at_the_end = part(target.member(), case.damage_at_the_end());
    let Supplied { mut records, shorter, are_remade, mislead_readers, parts, .. } =
        if wanted.is_empty() {
            Supplied::default()
        } else {
            target.supply(healing, &wanted).await?
        };
    let make = move || match case.patch(&records, !are_remade) {
        (_, Some(_)) if !shorter.is_empty() => {
            records.extend(shorter);
            case.patch(&records, !are_remade)
        }
        made => made,
    };
    let (mut patch, mut obstacle) = site.dir.disk.run(Lane::Scan, make).await;
    patch.misleads_readers |= mislead_readers;
    // Remade records may find no room though the source is the right one.
    obstacle = obstacle
        .map(|it| if are_remade && it == Unhealed::Mismatch { Unhealed::NeedsRepair } else { it });
    let parts = parts.into_iter().chain(other.into_iter().map(|it| part(target.member(), it)));
    let parts =
        Vec::from_iter(parts.map(|it| (patch.is_whole() || patch.covers(it.damage.offset()), it)));
    let (ends, mut is_installed) = (patch.ended(), false);
    if patch.is_whole() || !patch.writes.is_empty() {
        is_installed = healing.is_dry_run || target.install(patch).await?;
        healing.healed.rewritten.extend(is_installed.then_some(path));
        obstacle = if is_installed { obstacle } else { Some(Unhealed::Busy) };
    }
    for (is_patched, part) in parts {
        let why_left = part.why_left.or(obstacle.filter(|_| !is_patched || !is_installed));
        healing.healed.add(DamagedPart { why_left, ..part });
    }
    // All its bad records may have been put back, and the obstacle still stand.
    if obstacle.is_some() && healing.healed.is_sound() {
        healing.healed.add(DamagedPart { why_left: obstacle, ..at_the_end });
    }
    *ended = ends.filter(|_| is_installed);
    Ok(obstacle.is_none())
}
