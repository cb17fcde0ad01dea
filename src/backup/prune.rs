//! Which backups a rule deletes, and seeing to it that those which stay can be restored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::internal::ErrorExt;
use cairnlog_journal::internal::time_number;

use super::delete::delete;
use super::format::manifest::Family;
use super::format::piece::Piece;
use super::job::Job;
use super::verify::Verdicts;
use super::{BackupId, Deleted};
use crate::{Error, ErrorKind, Result};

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
    is_archivers: bool,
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
/// from the last of an archiver's.
fn keep_since(family: &[Listed], horizon: i64) -> Choice {
    // By their order, so that a clock which was wrong for one backup takes no newer one with it.
    let old = &family[..family.iter().position(|it| it.made >= horizon).unwrap_or(family.len())];
    let anchors = [old.last(), old.iter().rfind(|it| it.is_archivers)];
    let anchors = BTreeSet::from_iter(anchors.into_iter().flatten().map(|it| it.id));
    let doomed = old.iter().map(|it| it.id).filter(|id| !anchors.contains(id)).collect();
    let relied_on = anchors.into_iter().map(|id| vec![id]).collect();
    Choice { doomed, relied_on, is_spared: old.len() == family.len() }
}

pub(super) async fn prune(job: Arc<Job>, rule: Rule) -> Result<Deleted> {
    let (ids, now) = (job.ids().await?, job.disk.clock());
    let first_kept = match rule {
        Rule::Newest(count) if count >= ids.len() => {
            return delete(&job, Vec::new(), Vec::new()).await;
        }
        Rule::Newest(count) => ids.get(ids.len() - count).copied(),
        Rule::Within(_) => None,
    };
    let (mut families, mut doomed, mut newest) =
        (BTreeMap::<Family, Vec<_>>::new(), Vec::new(), None);
    let mut unreadable = Vec::new();
    for id in ids {
        match job.manifest(id).await {
            Ok(it) => {
                let listed = Listed { id, made: it.made, is_archivers: it.node.is_some() };
                families.entry(*newest.insert(it.family)).or_default().push(listed);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported) => {
                unreadable.push((id, error));
            }
            Err(error) => return Err(error),
        }
    }
    let mut spared = Vec::new();
    for (&family, listed) in &families {
        let choice = match rule {
            Rule::Newest(_) => keep_newest(listed, first_kept),
            Rule::Within(span) => {
                keep_since(listed, now.checked_sub(span).map_or(i64::MIN, time_number))
            }
        };
        check(&job, &choice).await.map_err(nothing_deleted)?;
        spared.extend(
            listed.last().map(|it| it.id).filter(|_| choice.is_spared && newest != Some(family)),
        );
        doomed.extend(choice.doomed);
    }
    let last_doomed = doomed.iter().max().copied();
    for (id, error) in unreadable {
        let is_old = match rule {
            Rule::Newest(_) => first_kept.is_none_or(|first| id < first),
            Rule::Within(_) => Some(id) < last_doomed,
        };
        // A backup that cannot be read must not take the place of one that can.
        doomed.push(is_old.then_some(id).ok_or_else(|| nothing_deleted(error))?);
    }
    doomed.sort();
    spared.sort();
    for id in &spared {
        tracing::warn!(%id, "kept the last backup of another store; delete it by its id");
    }
    delete(&job, doomed, spared).await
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
