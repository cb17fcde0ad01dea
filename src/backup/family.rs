//! Which of a location's backups a new one goes on from, so that pruning tells one store's from
//! another's.

use std::collections::BTreeMap;
use std::sync::Arc;

use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::internal::JournalExt;

use super::format::manifest::{Family, LONE, Manifest};
use super::format::reach::Fingerprint;
use super::format::saved::Saved;
use super::job::Job;
use super::source::Sources;
use crate::{Digest, Error, ErrorKind, Journal, Result};

/// The newest backup that `sources` go on from, and so the family of theirs.
pub(super) async fn find(
    job: &Arc<Job>,
    sources: &Sources,
) -> Result<(Option<Arc<Manifest>>, Family)> {
    let label = sources.stores.get(LONE).map_or("", |source| &source.saved.label);
    let ids = job.ids().await?;
    let (mut stores, mut has_strangers) = (None, false);
    for &id in ids.iter().rev() {
        let is_newest = Some(&id) == ids.last();
        let manifest = match job.sound_manifest(id).await {
            Err(error) if error.kind() == ErrorKind::Unsupported && !is_newest => continue,
            read => read?,
        };
        let Some(manifest) = manifest else { continue };
        let theirs = manifest.lone().map_or("", |store| &store.label);
        if theirs != label && is_newest {
            // Otherwise one store's backups would be restored as, or crowd out, another's.
            let message =
                format!("the backups in {} are labelled {theirs:?}, not {label:?}", job.storage);
            return Err(Error::new(ErrorKind::WrongLabel, message));
        }
        let is_own =
            manifest.journal() == sources.journal() || (theirs == label && !label.is_empty());
        if is_own || has_shared_past(stores.get_or_insert_with(|| kin(sources)), &manifest).await? {
            let family = manifest.family;
            return Ok((Some(manifest), family));
        }
        has_strangers = true;
    }
    if has_strangers {
        tracing::warn!(
            location = %job.storage,
            "the location has the backups of another store; give each store its own"
        );
    }
    Ok((None, Family(u128::from(job.disk.random()) << 64 | u128::from(job.disk.random()))))
}

/// Each store's log, and the hash of its snapshot.
type Kin = Arc<BTreeMap<String, (Journal, Option<Digest>)>>;

fn kin(sources: &Sources) -> Kin {
    let stores = sources.stores.iter();
    let of = stores.map(|(name, it)| {
        (name.clone(), (it.log.clone(), it.snapshot.as_ref().map(|it| it.hash())))
    });
    Arc::new(of.collect())
}

/// Whether any store has a snapshot or a record of its namesake's, as a restored one or a replica has.
async fn has_shared_past(stores: &Kin, manifest: &Arc<Manifest>) -> Result<bool> {
    let Some(disk) = stores.values().next().map(|(log, _)| log.disk().clone()) else {
        return Ok(false);
    };
    let (stores, manifest) = (Arc::clone(stores), Arc::clone(manifest));
    let look = move || {
        for (name, (log, snapshot)) in stores.iter() {
            if let Some(saved) = manifest.stores.get(name)
                && goes_on_from(log, *snapshot, saved)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    };
    disk.run(Lane::Bulk, look).await
}

/// Blocks.
fn goes_on_from(log: &Journal, snapshot: Option<Digest>, saved: &Saved) -> Result<bool> {
    // An earlier release's backup has nothing to tell by but its length.
    let Some(reach) = saved.reach else { return Ok(log.indexes().end >= saved.indexes.end) };
    let indexes = [saved.indexes.start, saved.indexes.end.wrapping_sub(1)];
    for (index, fingerprint) in indexes.into_iter().zip(reach.fingerprints) {
        if log.indexes().contains(&index) && fingerprint == Some(Fingerprint::of(&log.get(index)?))
        {
            return Ok(true);
        }
    }
    Ok(snapshot.is_some() && snapshot == saved.snapshot.as_ref().map(|it| it.hash))
}
