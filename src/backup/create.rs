//! Making a backup: first the objects that the location lacks, and last the manifest.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::internal::ProgressExt;
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Lane, Readers};
use cairnlog_journal::internal::{History, JournalExt, NO_TIME, time_number};
use cairnlog_snapshot::internal::SnapshotExt;

use super::flight::for_each_store;
use super::format::chain::Node;
use super::format::manifest::{self, Manifest};
use super::format::piece::Object;
use super::job::Job;
use super::location::{Area, Claim};
use super::send::{CheckOpen, Sender};
use super::source::{End, Moment, Sources, of_member};
use super::{BackupId, Created, family};
use crate::parts::Parts;
use crate::set::SetParts;
use crate::turn::Turn;
use crate::{Batch, Error, ErrorKind, Result, tidy};

/// A backup, with its manifest.
#[derive(Clone, Debug)]
pub(super) struct Made {
    pub(super) id: BackupId,
    pub(super) manifest: Arc<Manifest>,
}

/// What only an archiver's backup has.
#[derive(Clone, Debug, Default)]
pub(super) struct Lineage {
    /// The place in the archive after which its records go on.
    pub(super) node: Option<Node>,
    /// The archiver's last, to which [some logs](super::source::Source::goes_on) have only added.
    pub(super) previous: Option<Made>,
    /// Whether the archive after `node` is there only for as long as that is.
    pub(super) needs_previous: bool,
    /// Whether the location has no objects of use but that one's, so that they need not be listed.
    pub(super) knows_objects: bool,
}

pub(super) async fn of_store(job: Arc<Job>, parts: Arc<Parts>, end: End) -> Result<Created> {
    let history = parts.journal.history();
    let (sources, open) = (Sources::of_store(&parts, end.clone()).await?, Arc::clone(&parts));
    let created = of_sources(&job, sources, Box::new(move || open.life.check_open())).await?;
    if !matches!(end, End::Committed) && !parts.journal.is_read_only() {
        let ended = end_checkpoints(&parts, history, created.backup.indexes.end - 1, &end).await;
        ended.unwrap_or_else(
            |error| tracing::warn!(%error, "cannot release the backup's checkpoint"),
        );
    }
    Ok(created)
}

pub(super) async fn of_set(job: Arc<Job>, set: Arc<SetParts>) -> Result<Created> {
    let sources = Sources::of_set(&set).await?;
    of_sources(&job, sources, Box::new(move || set.check_open())).await
}

async fn of_sources(job: &Arc<Job>, sources: Sources, check_open: CheckOpen) -> Result<Created> {
    let (made, bytes_sent) = create(job, sources, Lineage::default(), check_open).await?;
    Ok(Created { backup: made.manifest.info(made.id, None), bytes_sent })
}

/// Also gives the bytes that were sent.
pub(super) async fn create(
    job: &Arc<Job>,
    sources: Sources,
    lineage: Lineage,
    check_open: CheckOpen,
) -> Result<(Made, u64)> {
    let claim = job.unlock_to_create().await?;
    let created = send(job, sources, lineage, check_open, &*claim).await;
    // A claim that cannot be released runs out.
    _ = claim.release().await;
    created.inspect(|(made, _)| tracing::info!(to = %job.storage, id = %made.id, "made a backup"))
}

/// Ends the named checkpoint, or else all at record `index`, unless that is another record by now.
async fn end_checkpoints(
    parts: &Arc<Parts>,
    history: History,
    index: u64,
    end: &End,
) -> Result<()> {
    let ended = parts.journal.holds().into_iter().filter(|hold| hold.checkpoint == Some(index));
    let ended = ended.filter(|hold| !matches!(end, End::Checkpoint(name) if *name != hold.name));
    let batch = ended.fold(Batch::new(), |batch, hold| batch.release_hold(hold.name));
    if batch.is_empty() || !history.stands_through(index) {
        return Ok(());
    }
    parts.write(history.require_through(index).then(batch)).await?;
    Turn::change(parts, |turn| async move { tidy::heal(&turn).await }).await
}

async fn send(
    job: &Arc<Job>,
    mut sources: Sources,
    lineage: Lineage,
    check_open: CheckOpen,
    claim: &dyn Claim,
) -> Result<(Made, u64)> {
    let ids = job.ids().await?;
    let own = lineage.previous.clone().filter(|previous| ids.contains(&previous.id));
    if let Some(gone) = lineage.previous.filter(|_| lineage.needs_previous && own.is_none()) {
        return Err(job.no_backup(gone.id));
    }
    let (previous, family) = match &own {
        Some(Made { manifest, .. }) => (Some(Arc::clone(manifest)), manifest.family),
        None => family::find(job, &sources).await?,
    };
    sources.stores.values_mut().for_each(|source| source.goes_on &= own.is_some());
    let readers = keep_private(job, &sources, lineage.node.is_some()).await?;
    let suspects = job.suspects().await?;
    let mut present: BTreeSet<Object> = match own.filter(|_| lineage.knows_objects) {
        Some(Made { manifest, .. }) => job.compute(move || manifest.objects().collect()).await,
        None => {
            claim.tidy().await?;
            job.objects().await?
        }
    };
    let suspects = Vec::from_iter(suspects.iter().filter_map(|name| Object::named(name, 0)));
    let are_same = |&suspect: &Object| suspect..=Object { len: u64::MAX, ..suspect };
    suspects.iter().for_each(|it| present.extract_if(are_same(it), |_| true).for_each(drop));

    let Sources { stores, moment: Moment { time, sequence }, set, looks: _open, .. } = sources;
    let (sender, now) = (Sender::new(job, present, check_open), job.disk.clock());
    let fixed = if time == NO_TIME { time_number(now) } else { time };
    job.progress.expect(stores.values().map(|source| source.bytes()).sum());
    let work = stores.into_iter().map(|(name, source)| {
        let before = previous.as_ref().and_then(|it| it.stores.get(&name).cloned());
        let bytes = source.bytes();
        let stored = Arc::clone(&sender).store(source, before.unwrap_or_default(), fixed);
        (bytes, async move {
            let saved = stored.await.map_err(|error| of_member(&name, error))?;
            Ok((name, Arc::new(saved)))
        })
    });
    let stores = for_each_store(job, work).await?.into_iter().collect();
    job.storage.sync(Area::Objects).await?;

    let created = now.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_secs();
    let (readers, node, made) = (Some(readers), lineage.node, time_number(now));
    let manifest = Manifest {
        number: 0,
        created,
        made,
        cut: time,
        family,
        readers,
        node,
        set,
        sequence,
        stores,
    };
    acquit(job, &manifest, suspects).await?;
    let (made, len) = publish(job, manifest, claim).await?;
    Ok((made, sender.bytes_sent() + len))
}

/// Shuts those out of the location who cannot read the source, and says who can.
async fn keep_private(job: &Job, sources: &Sources, with_archive: bool) -> Result<Readers> {
    let mut readers = sources.readers;
    for source in sources.stores.values() {
        if let Some(snapshot) = source.snapshot.clone().filter(|_| readers > Readers::Owner) {
            let look = move || snapshot.readers();
            readers = readers.min(source.log.disk().run(Lane::Bulk, look).await?);
        }
    }
    let archive = with_archive.then_some(Area::Archive);
    for area in [Area::Objects, Area::Manifests].into_iter().chain(archive) {
        job.storage.restrict(area, readers).await?;
    }
    Ok(readers)
}

/// Forgets those of the `suspects` that have been sent again for `manifest`.
async fn acquit(job: &Job, manifest: &Manifest, suspects: Vec<Object>) -> Result<()> {
    if suspects.is_empty() {
        return Ok(());
    }
    let sent = BTreeSet::from_iter(manifest.objects().map(|object| object.hash));
    let mended = suspects.iter().filter(|suspect| sent.contains(&suspect.hash));
    // Without the right to delete, each backup sends them again.
    if let Err(error) = job.storage.remove(Area::Suspects, mended.map(Object::name).collect()).await
    {
        tracing::warn!(%error, "cannot note that the objects which were bad are mended");
    }
    job.pause(Duration::ZERO).await
}

async fn publish(job: &Arc<Job>, mut manifest: Manifest, claim: &dyn Claim) -> Result<(Made, u64)> {
    manifest.number = job.ids().await?.last().map_or(1, |id| id.number.saturating_add(1));
    let this = Arc::clone(job);
    let (encoded, manifest) = job.compute(move || (this.encode(&manifest), manifest)).await;
    let (id, bytes) = encoded?;
    let (name, len) = (id.to_string(), bytes.len() as u64);
    if len > manifest::MAX_BYTES {
        let size = manifest.info(id, None).size;
        let message = format!("{size} bytes are too many for one backup");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    job.pause(Duration::ZERO).await?;
    claim.check().await?;
    job.storage.put(Area::Manifests, &name, bytes).await?;
    // If the claim still holds now, every later sweep finds the manifest.
    if let Err(error) = claim.check().await {
        _ = job.storage.remove(Area::Manifests, vec![name]).await;
        return Err(error);
    }
    job.storage.sync(Area::Manifests).await?;
    Ok((Made { id, manifest: Arc::new(manifest) }, len))
}
