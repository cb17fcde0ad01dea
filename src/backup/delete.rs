//! Deleting backups: first their manifests, durably, and then the objects and the archived records
//! that no other one uses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::archive::read;
use super::files::notice;
use super::format::chain::Chain;
use super::job::Job;
use super::location::{Area, Claim, Purpose};
use super::{BackupId, Deleted};
use crate::{Error, ErrorKind, Result};

/// What S3 deletes in one request.
const BATCH: usize = 1000;

pub(super) async fn delete_one(job: Arc<Job>, id: BackupId) -> Result<Deleted> {
    job.check_listed(id).await?;
    delete(&job, vec![id], Vec::new()).await
}

pub(super) async fn delete(
    job: &Arc<Job>,
    backups: Vec<BackupId>,
    spared: Vec<BackupId>,
) -> Result<Deleted> {
    let mut deleted = Deleted { backups, spared, bytes_freed: 0, postponed: None };
    if deleted.backups.is_empty()
        && job.objects().await?.is_empty()
        && read::list(job).await?.is_empty()
    {
        return Ok(deleted);
    }
    job.storage
        .remove(Area::Manifests, deleted.backups.iter().map(BackupId::to_string).collect())
        .await?;
    job.storage.sync(Area::Manifests).await?;
    let Some(claim) = job.storage.claim(Purpose::Sweep).await? else {
        let message = format!("a backup or another delete is at work in {}", job.storage);
        deleted.postponed = Some(Error::new(ErrorKind::Locked, message));
        return Ok(deleted);
    };
    let swept = sweep(job, &*claim).await;
    // A claim that cannot be released runs out.
    _ = claim.release().await;
    match swept {
        Ok(bytes) => deleted.bytes_freed = bytes,
        Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported) => {
            deleted.postponed = Some(error);
        }
        Err(error) => return Err(error),
    }
    Ok(deleted)
}

/// Removes what no backup uses, and gives its size.
async fn sweep(job: &Arc<Job>, claim: &dyn Claim) -> Result<u64> {
    claim.tidy().await?;
    let (objects, mut suspects) = (job.objects().await?, job.suspects().await?);
    let index = move || objects.into_iter().map(|object| (object.hash, object)).collect();
    let (mut unused, mut nodes): (BTreeMap<_, _>, _) = (job.compute(index).await, Vec::new());
    for id in job.ids().await? {
        let manifest = match job.manifest(id).await {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            read => read?,
        };
        nodes.extend(manifest.node);
        suspects.remove(&id.to_string());
        suspects.remove(&notice(id));
        let spare = move || {
            for used in manifest.objects() {
                unused.remove(&used.hash);
                if !suspects.is_empty() {
                    suspects.remove(&used.name());
                }
            }
            (unused, suspects)
        };
        (unused, suspects) = job.compute(spare).await;
    }
    let files = BTreeMap::from_iter(read::list(job).await?);
    let unneeded = BTreeSet::from_iter(Chain::of(files.keys().copied()).unneeded(nodes));
    // Another delete may have removed a manifest just now, which a power cut could bring back.
    job.storage.sync(Area::Manifests).await?;
    if !unneeded.is_empty() {
        // Likewise, a merged file may not be durable yet.
        job.storage.sync(Area::Archive).await?;
    }
    remove(job, claim, Area::Archive, unneeded.iter().map(ToString::to_string).collect()).await?;
    remove(job, claim, Area::Objects, unused.values().map(|object| object.name()).collect())
        .await?;
    // Only now, or a bad object could be taken for sound.
    remove(job, claim, Area::Suspects, suspects.into_iter().collect()).await?;
    let of_objects = unused.values().map(|object| object.len + job.overhead());
    Ok(of_objects.chain(unneeded.iter().map(|file| files[file])).sum())
}

async fn remove(job: &Job, claim: &dyn Claim, area: Area, names: Vec<String>) -> Result<()> {
    for batch in names.chunks(BATCH) {
        job.pause(Duration::ZERO).await?;
        claim.check().await?;
        job.storage.remove(area, batch.to_vec()).await?;
    }
    if names.is_empty() { Ok(()) } else { job.storage.sync(area).await }
}
