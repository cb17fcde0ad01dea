//! Reading backups through, without restoring them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::BackupId;
use super::job::{Flight, Job};
use super::manifest::Object;
use crate::{Damage, Error, Result};

fn damage_in(error: Error) -> Result<Damage> {
    error.damage().cloned().ok_or(error)
}

pub(super) async fn verify(job: Arc<Job>, ids: Vec<BackupId>) -> Result<Vec<(BackupId, Damage)>> {
    // Backups share most of their objects, and each is read once.
    let (mut verdicts, mut found) = (BTreeMap::<Object, Option<Box<Damage>>>::new(), Vec::new());
    for id in ids {
        let objects: BTreeSet<_> = match job.manifest(id).await {
            Ok(manifest) => job.compute(move || manifest.objects().collect()).await,
            Err(error) => {
                found.push((id, damage_in(error)?));
                continue;
            }
        };
        let unread =
            Vec::from_iter(objects.iter().copied().filter(|it| !verdicts.contains_key(it)));
        job.progress.expect(unread.iter().map(|object| object.len).sum());
        let mut work =
            unread.clone().into_iter().map(|object| Arc::clone(&job).fetch(object, drop));
        let mut flight = Flight::new();
        for object in unread {
            let checked = flight.next(&job, &mut work).await.expect("one for each object");
            verdicts.insert(object, checked.err().map(damage_in).transpose()?.map(Box::new));
        }
        let damage =
            Vec::from_iter(objects.iter().filter_map(|it| verdicts[it].as_deref().cloned()));
        if !damage.is_empty() {
            job.check_listed(id).await?;
        }
        found.extend(damage.into_iter().map(|damage| (id, damage)));
    }
    Ok(found)
}
