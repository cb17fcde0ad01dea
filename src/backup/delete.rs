//! Deleting backups: first their manifests, durably, and then the objects that no other one uses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::internal::ErrorExt;

use super::job::Job;
use super::manifest::Object;
use super::storage::{Area, Claim, Purpose};
use super::{BackupId, Deleted};
use crate::{Error, ErrorKind, Result};

/// What S3 deletes in one request.
const BATCH: usize = 1000;

pub(super) async fn delete_one(job: Arc<Job>, id: BackupId) -> Result<Deleted> {
    job.check_listed(id).await?;
    delete(&job, vec![id]).await
}

pub(super) async fn keep_newest(job: Arc<Job>, count: usize) -> Result<Deleted> {
    let mut ids = job.ids().await?;
    let kept = ids.split_off(ids.len().saturating_sub(count));
    // A backup that cannot be read must not take the place of one that can.
    for &id in kept.iter().filter(|_| !ids.is_empty()) {
        job.manifest(id).await.map_err(|error| error.wrap(error.kind(), "nothing was deleted"))?;
    }
    delete(&job, ids).await
}

async fn delete(job: &Job, backups: Vec<BackupId>) -> Result<Deleted> {
    if backups.is_empty() && job.objects().await?.is_empty() {
        return Ok(Deleted { backups, bytes_freed: 0, postponed: None });
    }
    job.storage.remove(Area::Manifests, backups.iter().map(BackupId::to_string).collect()).await?;
    job.storage.sync(Area::Manifests).await?;
    let Some(claim) = job.storage.claim(Purpose::Sweep).await? else {
        let message = format!("a backup or another delete is at work in {}", job.storage);
        let postponed = Some(Error::new(ErrorKind::Locked, message));
        return Ok(Deleted { backups, bytes_freed: 0, postponed });
    };
    let swept = sweep(job, &*claim).await;
    // A claim that cannot be released runs out.
    _ = claim.release().await;
    match swept {
        Ok(bytes_freed) => Ok(Deleted { backups, bytes_freed, postponed: None }),
        Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported) => {
            Ok(Deleted { backups, bytes_freed: 0, postponed: Some(error) })
        }
        Err(error) => Err(error),
    }
}

/// Removes the objects that no backup uses, and gives their size.
async fn sweep(job: &Job, claim: &dyn Claim) -> Result<u64> {
    let objects = job.objects().await?;
    let index = move || objects.into_iter().map(|object| (object.hash, object)).collect();
    let mut unused: BTreeMap<_, _> = job.compute(index).await;
    for id in job.ids().await? {
        let manifest = match job.manifest(id).await {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            read => read?,
        };
        let spare = move || {
            manifest.objects().for_each(|used| _ = unused.remove(&used.hash));
            unused
        };
        unused = job.compute(spare).await;
    }
    // Another delete may have removed a manifest just now, which a power cut could bring back.
    job.storage.sync(Area::Manifests).await?;
    let unused: Vec<Object> = unused.into_values().collect();
    for batch in unused.chunks(BATCH) {
        job.pause(Duration::ZERO).await?;
        claim.check().await?;
        job.storage.remove(Area::Objects, batch.iter().map(Object::name).collect()).await?;
    }
    job.storage.sync(Area::Objects).await?;
    Ok(unused.iter().map(|object| object.len).sum())
}
