//! Making a backup: first the objects that the location lacks, and last the manifest.

use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::internal::ProgressExt;
use cairnlog_journal::internal::{History, JournalExt};

use super::job::Job;
use super::manifest::{self, Manifest};
use super::records::Encoder;
use super::send::Sender;
use super::source::{End, Source};
use super::storage::{Area, Claim, Purpose};
use super::{BackupInfo, Created};
use crate::parts::Parts;
use crate::turn::Turn;
use crate::{Batch, Error, ErrorKind, Result, tidy};

/// How often a backup looks whether a delete has finished.
const WAIT: Duration = Duration::from_millis(250);

pub(super) async fn create(job: Arc<Job>, parts: Arc<Parts>, end: End) -> Result<Created> {
    let history = parts.journal.history();
    let source = Source::fix(&parts, end.clone()).await?;
    let claim = claim(&job).await?;
    let created = send(&job, &parts, source, &*claim).await;
    // A claim that cannot be released runs out.
    _ = claim.release().await;
    let backup = &created.as_ref().map_err(Error::clone)?.backup;
    tracing::info!(dir = %parts.dir.display(), to = %job.storage, id = %backup.id, "made a backup");
    if !matches!(end, End::Committed) && !parts.journal.is_read_only() {
        let ended = end_checkpoints(&parts, history, backup.indexes.end - 1, &end).await;
        ended.unwrap_or_else(
            |error| tracing::warn!(%error, "cannot release the backup's checkpoint"),
        );
    }
    created
}

async fn claim(job: &Job) -> Result<Box<dyn Claim>> {
    let mut waited = false;
    loop {
        if let Some(claim) = job.storage.claim(Purpose::Create).await? {
            return Ok(claim);
        } else if !std::mem::replace(&mut waited, true) {
            tracing::info!(location = %job.storage, "waiting for a delete to finish");
        }
        job.pause(WAIT).await?;
    }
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
    parts: &Arc<Parts>,
    source: Source,
    claim: &dyn Claim,
) -> Result<Created> {
    let Source { mut manifest, snapshot, records, log_bytes } = source;
    let previous = previous(job, &manifest.label).await?;
    let sender = Sender::new(job, parts).await?;
    job.progress.expect(log_bytes);
    if let Some(snapshot) = snapshot {
        manifest.snapshot = Some(sender.snapshot(snapshot, previous.snapshot).await?);
    }
    let known_ends = previous.log.iter().map(|&(next, _)| next).collect();
    let encoder = Encoder::new(records, manifest.indexes.start, known_ends);
    sender.log(encoder, &mut manifest, log_bytes).await?;
    job.storage.sync(Area::Objects).await?;

    let (backup, len) = publish(job, manifest, claim).await?;
    Ok(Created { backup, bytes_sent: sender.bytes_sent() + len })
}

/// The newest backup, which tells what need not be read and where the log was cut.
async fn previous(job: &Job, label: &str) -> Result<Manifest> {
    let Some(&id) = job.ids().await?.last() else { return Ok(Manifest::default()) };
    match job.manifest(id).await {
        Ok(manifest) if manifest.label == label => Ok(manifest),
        // Otherwise one store's backups would be restored as, or crowd out, another's.
        Ok(Manifest { label: theirs, .. }) => {
            let message =
                format!("the backups in {} are labelled {theirs:?}, not {label:?}", job.storage);
            Err(Error::new(ErrorKind::WrongLabel, message))
        }
        Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NotFound) => {
            Ok(Manifest::default())
        }
        Err(error) => Err(error),
    }
}

async fn publish(
    job: &Job,
    mut manifest: Manifest,
    claim: &dyn Claim,
) -> Result<(BackupInfo, u64)> {
    manifest.number = job.ids().await?.last().map_or(1, |id| id.number.saturating_add(1));
    let pool = job.pool.clone();
    let encode = move || {
        let (id, bytes) = manifest.encode();
        (manifest.info(id), pool.copy(&bytes))
    };
    let (backup, bytes) = job.compute(encode).await;
    let (name, len) = (backup.id.to_string(), bytes.len() as u64);
    if len > manifest::MAX_BYTES {
        let message = format!("a store of {} bytes is too large for one backup", backup.size);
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
    job.storage.sync(Area::Manifests).await.map(|()| (backup, len))
}
