//! Building a new store or set from a backup, and from what was archived after it.

mod build;
mod draft;
mod plan;
mod reserve;
mod resume;
mod site;
mod target;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cairnlog_base::internal::ErrorExt;
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::internal::OptionsExt;

use self::build::Build;
use self::plan::Plan;
use self::resume::Note;
use self::site::{Needs, Site};
use self::target::Target;
use super::create::Made;
use super::format::chain::Chain;
use super::format::manifest::Manifest;
use super::job::Job;
use super::location::Area;
use super::{BackupId, BackupInfo, PIECE, Point, Restored};
use crate::{Error, ErrorKind, Options, Result};

/// An interrupted restore that has fetched less leaves nothing behind.
const WORTH_RESUMING: u64 = 2 * PIECE as u64;

/// What restoring a backup as it is would give.
pub(super) async fn describe(job: Arc<Job>, id: BackupId) -> Result<BackupInfo> {
    Ok(Plan::whole(&job, Made { id, manifest: job.manifest(id).await? })?.info())
}

pub(super) async fn whole(
    job: Arc<Job>,
    id: BackupId,
    to: PathBuf,
    options: Options,
) -> Result<BackupInfo> {
    options.journal.check()?;
    let plan = Plan::whole(&job, Made { id, manifest: job.manifest(id).await? })?;
    let backup = plan.info();
    restore(&job, plan, &Chain::default(), None, to, options).await.map(|_| backup)
}

pub(super) async fn to_point(
    job: Arc<Job>,
    from: Option<BackupId>,
    point: Point,
    to: PathBuf,
    options: Options,
) -> Result<Restored> {
    options.journal.check()?;
    let (plan, chain) = plan::plan(&job, from, point).await?;
    restore(&job, plan, &chain, Some(point), to, options).await
}

async fn restore(
    job: &Arc<Job>,
    plan: Plan,
    chain: &Chain,
    point: Option<Point>,
    to: PathBuf,
    options: Options,
) -> Result<Restored> {
    let disk = options.journal.open_disk()?.near(&to).await;
    let (options, needs) = (options.disk(disk.clone()), needs(job, &plan).await?);
    let saved = plan.only.as_ref().and_then(|name| plan.base.manifest.stores.get(name));
    if let Some((stated, saved)) =
        options.journal.stated_label().zip(saved.filter(|_| plan.added_in.is_none()))
        && stated != saved.label
    {
        let message =
            format!("backup {} is labelled {:?}, not {stated:?}", plan.base.id, saved.label);
        return Err(Error::new(ErrorKind::WrongLabel, message));
    }
    let (site, left) = Site::prepare(&disk, to, needs).await?;
    let attempt = async {
        if let Some(left) = left.filter(|left| left.leads_to(&Note::of(&plan, point), chain))
            && let Some(base) = earlier_base(job, &plan, &left, point).await?
        {
            let plan = Plan { base, ..plan.clone() };
            let mut note = Note::of(&plan, point);
            note.done = left.done;
            site.resume(note).await?;
            match build(job, &site, plan, chain, left.done, &options).await {
                // What was left may be the cause.
                Err(error) if !is_interruption(job, &error) => {
                    tracing::info!(%error, "starting over")
                }
                built => return built,
            }
        }
        site.begin(Note::of(&plan, point)).await?;
        build(job, &site, plan.clone(), chain, None, &options).await
    };
    match attempt.await {
        Ok(restored) => site.publish().await.map(|()| restored),
        Err(error)
            if is_interruption(job, &error)
                && (site.was_resumed() || job.fetched.load(SeqCst) >= WORTH_RESUMING) =>
        {
            let what = format!(
                "the same restore will go on from what it has left in {}",
                site.work().display()
            );
            Err(error.wrap(error.kind(), what))
        }
        Err(error) => {
            site.remove().await;
            Err(explain(job, plan.base.id, error).await)
        }
    }
}

async fn needs(job: &Job, plan: &Plan) -> Result<Needs> {
    let manifest = &plan.base.manifest;
    let stores =
        manifest.stores.iter().filter(|(name, _)| plan.only.as_ref().is_none_or(|it| it == *name));
    // With a stop it may need next to none of the log.
    let bytes = stores
        .filter(|_| plan.stop.is_none() && plan.added_in.is_none())
        .map(|(_, it)| it.size())
        .sum();
    let readers = match manifest.readers {
        Some(readers) => readers,
        None => job.storage.readers().await?,
    };
    Ok(Needs { bytes, readers, is_set: plan.only.is_none() })
}

/// The backup that the attempt which has `left` its note started from, if that still serves. The
/// latest may have become another since.
async fn earlier_base(
    job: &Arc<Job>,
    plan: &Plan,
    left: &Note,
    point: Option<Point>,
) -> Result<Option<Made>> {
    if left.base == plan.base.id {
        return Ok(Some(plan.base.clone()));
    } else if point != Some(Point::Latest) || plan.base.manifest.node.is_none() {
        return Ok(None);
    }
    // A member may have been removed and made again in between.
    let is_same = |manifest: &Arc<Manifest>| {
        let origins = [manifest, &plan.base.manifest].map(|it| {
            let saved = it.stores.get(plan.only.as_ref()?)?;
            Some(saved.reach?.origin.journal)
        });
        manifest.node.is_some() && origins[0] == origins[1]
    };
    Ok(job
        .sound_manifest(left.base)
        .await?
        .filter(is_same)
        .map(|manifest| Made { id: left.base, manifest }))
}

async fn build(
    job: &Arc<Job>,
    site: &Site,
    plan: Plan,
    chain: &Chain,
    done: Option<u64>,
    options: &Options,
) -> Result<Restored> {
    let target = Arc::new(Target::open(job, site.store(), options, plan.only.is_none()).await?);
    let built = Build::new(job, site, &target, plan, done).run(chain).await;
    let closed = target.close().await;
    let restored = built.map_err(|error| as_bad_stream(job, error))?;
    closed.and(job.pause(Duration::ZERO).await).map(|()| restored)
}

/// Whether nothing is wrong with what has been built.
fn is_interruption(job: &Job, error: &Error) -> bool {
    match error.kind() {
        ErrorKind::Aborted => true,
        // Credentials can run out.
        ErrorKind::Io | ErrorKind::InvalidInput => job.could_not_read.load(SeqCst),
        _ => false,
    }
}

/// What a writer refuses came from the backup, and not from the caller.
fn as_bad_stream(job: &Job, error: Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidInput if !is_interruption(job, &error) => {
            Error::new(ErrorKind::BadStream, error.to_string())
        }
        _ => error,
    }
}

async fn explain(job: &Job, id: BackupId, error: Error) -> Error {
    use ErrorKind::*;
    match error.kind() {
        _ if error.is_disk_full() => error.wrap(DiskFull, format!("cannot restore backup {id}")),
        Damaged => {
            job.check_listed(id).await.err().filter(|e| e.kind() == NotFound).unwrap_or(error)
        }
        // The store that has failed is thrown away, so there is nothing to reopen.
        Failed | OutcomeUnknown => error.wrap(Io, format!("cannot restore backup {id}")),
        // The objects had their hashes, so it is the manifest that lists the wrong ones.
        BadStream | Conflict | WrongLabel | TooLarge => {
            job.damage(Area::Manifests, &id.to_string(), error.to_string())
        }
        _ => error,
    }
}
