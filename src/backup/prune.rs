//! Which backups a rule deletes, and seeing to it that those which stay can be restored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::internal::ErrorExt;
use cairnlog_journal::internal::time_number;

use super::create::Made;
use super::delete::delete;
use super::format::chain::Chain;
use super::format::manifest::Family;
use super::format::piece::Piece;
use super::job::Job;
use super::latest::goes_further;
use super::timeline::{Leg, Timeline};
use super::verify::Verdicts;
use super::{BackupId, Deleted};
use crate::{Error, ErrorKind, Result};

/// An archive that is this far behind a single backup has no archiver any more.
const ABANDONED: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Copy, Debug)]
pub(super) enum Rule {
    Newest(usize),
    Within(Duration),
}

/// What matters of a manifest.
#[derive(Clone, Copy, Debug)]
struct Listed {
    id: BackupId,
    /// As a record stores a time.
    made: i64,
    /// The time of the last cut after it, if an archiver has made it.
    archived_until: Option<i64>,
}

/// One family's backups.
#[derive(Debug)]
struct Listing {
    /// Newest first, until all have come.
    backups: Vec<Listed>,
    /// The one that a restore of the latest starts from.
    latest: (Made, Leg),
    /// The same among an archiver's.
    archived: Option<(Made, Leg)>,
}

impl Listing {
    fn add(&mut self, found: (Made, Leg), chain: &Chain) {
        let (Made { id, manifest }, leg) = &found;
        let archived_until = manifest.node.map(|_| leg.time);
        self.backups.push(Listed { id: *id, made: manifest.made, archived_until });
        if archived_until.is_none() {
            return;
        } else if goes_further(&found, &self.latest, chain) {
            self.latest = found.clone();
        }
        if self.archived.as_ref().is_none_or(|best| goes_further(&found, best, chain)) {
            self.archived = Some(found);
        }
    }

    /// Those that stay whatever their age: the latest, and one that an archiver may be adding to.
    fn current(&self) -> Vec<BackupId> {
        let (latest, of_latest) = &self.latest;
        let is_live = |(_, leg): &&(Made, Leg)| {
            leg.progress() == of_latest.progress()
                || latest.manifest.made.saturating_sub(leg.time) < ABANDONED.as_micros() as i64
        };
        self.archived.iter().filter(is_live).map(|(base, _)| base.id).chain([latest.id]).collect()
    }
}

/// What becomes of one family's backups.
#[derive(Debug, Default)]
struct Choice {
    doomed: Vec<BackupId>,
    /// Of each of these lists one must be sound, and the first is the likeliest.
    relied_on: Vec<Vec<BackupId>>,
    /// Whether all would have gone by the rule alone.
    is_spared: bool,
}

/// `family` is oldest first, and those from `first_kept` on are among the newest.
fn keep_newest(family: &[Listed], first_kept: Option<BackupId>) -> Choice {
    let ids = family.iter().map(|it| it.id);
    let Some(first_kept) = first_kept else {
        return Choice { doomed: ids.collect(), ..Choice::default() };
    };
    let (mut doomed, mut kept): (Vec<_>, Vec<_>) = ids.partition(|&id| id < first_kept);
    let is_spared = kept.is_empty();
    kept.extend(doomed.pop_if(|_| is_spared));
    kept.reverse();
    Choice { doomed, relied_on: vec![kept], is_spared }
}

/// A moment just after `horizon` is restored from the last backup before it, or through the archive
/// from one whose rounds reach that far.
fn keep_since(family: &[Listed], horizon: i64) -> Choice {
    // By their order, so that a clock which was wrong for one backup takes no newer one with it.
    let old = &family[..family.iter().position(|it| it.made >= horizon).unwrap_or(family.len())];
    let reaching = old.iter().filter(|it| it.archived_until >= Some(horizon));
    let anchors = BTreeSet::from_iter(reaching.chain(old.last()).map(|it| it.id));
    let doomed = old.iter().map(|it| it.id).filter(|id| !anchors.contains(id)).collect();
    let relied_on = anchors.into_iter().map(|id| vec![id]).collect();
    Choice { doomed, relied_on, is_spared: old.len() == family.len() }
}

/// What a rule makes of the location as it is at one time.
#[derive(Debug, Default)]
struct Plan {
    /// One for each family.
    choices: Vec<Choice>,
    doomed: BTreeSet<BackupId>,
    /// Those of the doomed that an archiver has made.
    bases: Vec<BackupId>,
    spared: Vec<BackupId>,
}

pub(super) async fn prune(job: Arc<Job>, rule: Rule) -> Result<Deleted> {
    let Plan { choices, mut doomed, bases, spared } = plan(&job, rule).await?;
    for choice in &choices {
        check(&job, choice).await.map_err(nothing_deleted)?;
    }
    if !bases.is_empty() && !matches!(rule, Rule::Newest(0)) {
        // An archiver may have added to one since. It looks for a notice after it has sent, so
        // either it finds that, or the second plan finds its round.
        job.give_notice(&bases).await.map_err(nothing_deleted)?;
        doomed = &doomed & &plan(&job, rule).await?.doomed;
    }
    for id in &spared {
        tracing::warn!(%id, "kept the last backup of another store; delete it by its id");
    }
    delete(&job, doomed.into_iter().collect(), spared).await
}

async fn plan(job: &Arc<Job>, rule: Rule) -> Result<Plan> {
    let (ids, now) = (job.ids().await?, job.disk.clock());
    let first_kept = match rule {
        Rule::Newest(count) if count >= ids.len() => return Ok(Plan::default()),
        Rule::Newest(count) => ids.get(ids.len() - count).copied(),
        Rule::Within(_) => None,
    };
    let (mut families, mut newest) = (BTreeMap::<Family, Listing>::new(), None);
    let (mut unreadable, mut timeline) = (Vec::new(), Timeline::of(job, Vec::new()).await?);
    for id in ids.into_iter().rev() {
        match job.manifest(id).await {
            Ok(manifest) => {
                let (family, base) = (manifest.family, Made { id, manifest });
                newest.get_or_insert(family);
                timeline.meet(&base);
                let leg = timeline.leg(&base).await.map_err(nothing_deleted)?;
                let found = (base, leg);
                let first =
                    || Listing { backups: Vec::new(), latest: found.clone(), archived: None };
                families.entry(family).or_insert_with(first).add(found, timeline.chain());
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported) => {
                unreadable.push((id, error));
            }
            Err(error) => return Err(error),
        }
    }
    let mut plan = Plan::default();
    for (family, mut listing) in families {
        listing.backups.reverse();
        let (listed, current) = (&listing.backups, listing.current());
        let mut choice = match rule {
            Rule::Newest(_) => keep_newest(listed, first_kept),
            Rule::Within(span) => {
                keep_since(listed, now.checked_sub(span).map_or(i64::MIN, time_number))
            }
        };
        if !matches!(rule, Rule::Newest(0)) {
            choice.doomed.retain(|id| !current.contains(id));
        }
        plan.spared.extend(
            listed.last().map(|it| it.id).filter(|_| choice.is_spared && newest != Some(family)),
        );
        plan.doomed.extend(&choice.doomed);
        let bases = listed.iter().filter(|it| it.archived_until.is_some()).map(|it| it.id);
        plan.bases.extend(bases.filter(|id| plan.doomed.contains(id)));
        plan.choices.push(choice);
    }
    let last_doomed = plan.doomed.last().copied();
    for (id, error) in unreadable {
        let is_old = match rule {
            Rule::Newest(_) => first_kept.is_none_or(|first| id < first),
            Rule::Within(_) => Some(id) < last_doomed,
        };
        // A backup that cannot be read must not take the place of one that can.
        plan.doomed.insert(is_old.then_some(id).ok_or_else(|| nothing_deleted(error))?);
    }
    plan.spared.sort();
    Ok(plan)
}

fn nothing_deleted(error: Error) -> Error {
    error.wrap(error.kind(), "nothing was deleted")
}

/// Fails unless what `choice` relies on is as sound as what it deletes.
async fn check(job: &Arc<Job>, choice: &Choice) -> Result<()> {
    if choice.doomed.is_empty() || choice.relied_on.is_empty() {
        return Ok(());
    }
    // Were one of these bad, none of those that go could be restored either. So they are not read.
    let mut common: Option<BTreeSet<Piece>> = None;
    for &id in &choice.doomed {
        let Some(manifest) = job.sound_manifest(id).await? else { continue };
        let narrow = move || {
            let shared =
                manifest.pieces().filter(|it| common.as_ref().is_none_or(|all| all.contains(it)));
            Some(shared.collect())
        };
        common = job.compute(narrow).await;
        if common.as_ref().is_some_and(BTreeSet::is_empty) {
            break;
        }
    }
    let (common, mut verdicts) = (Arc::new(common.unwrap_or_default()), Verdicts::default());
    'lists: for ids in &choice.relied_on {
        let mut fault = None;
        for &id in ids {
            let (manifest, common) = (job.manifest(id).await?, Arc::clone(&common));
            let own =
                job.compute(move || manifest.pieces().filter(|it| !common.contains(it)).collect());
            let damage =
                verdicts.check(job, id, own.await).await?.ok_or_else(|| job.no_backup(id))?;
            let Some(damage) = damage.into_iter().next() else { continue 'lists };
            let what = format!("backup {id} would stay and cannot be restored");
            fault.get_or_insert(Error::from(damage).wrap(ErrorKind::Damaged, what));
        }
        fault.map_or(Ok(()), Err)?;
    }
    Ok(())
}
