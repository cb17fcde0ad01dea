//! Reading backups through, without restoring them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cairnlog_base::internal::ProgressExt;

use super::job::{Flight, Job};
use super::manifest::Object;
use super::{BackupId, Verified};
use crate::{Damage, Error, ErrorKind, Result};

fn damage_in(error: Error) -> Result<Damage> {
    error.damage().cloned().ok_or(error)
}

pub(super) async fn verify(job: Arc<Job>, ids: Vec<BackupId>) -> Result<Verified> {
    // Backups share most of their objects, and each is read once.
    let mut verdicts = BTreeMap::<Object, Option<Box<Damage>>>::new();
    let mut found = Verified { damage: Vec::new(), gone: Vec::new() };
    for id in ids {
        let objects: BTreeSet<_> = match job.manifest(id).await {
            Ok(manifest) => job.compute(move || manifest.objects().collect()).await,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // This fails if it is the location that is missing.
                job.ids().await?;
                found.gone.push(id);
                continue;
            }
            Err(error) => {
                found.damage.push((id, damage_in(error)?));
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
        // The objects of a deleted backup go without being damaged.
        if damage.is_empty() || job.ids().await?.contains(&id) {
            found.damage.extend(damage.into_iter().map(|damage| (id, damage)));
        } else {
            found.gone.push(id);
        }
    }
    Ok(found)
}
