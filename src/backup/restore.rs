//! Building a new store from a backup, through the ordinary writers, which check all they are given.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::internal::{ErrorExt, ProgressExt};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::internal::{OptionsExt, broken_hold};
use cairnlog_snapshot::Snapshots;
use cairnlog_snapshot::internal::{Chunker, CoversExt};

use super::job::{Flight, Job};
use super::manifest::{Manifest, SavedSnapshot};
use super::records::Decoder;
use super::site::Site;
use super::storage::Area;
use super::{BackupId, BackupInfo};
use crate::limits::journal::MAX_BATCH_BYTES;
use crate::open::JOURNAL;
use crate::{Batch, Error, ErrorKind, Existence, Journal, Options, Progress, Result};

pub(super) async fn restore(
    job: Arc<Job>,
    id: BackupId,
    to: PathBuf,
    options: Options,
) -> Result<BackupInfo> {
    options.journal.check()?;
    let (manifest, disk) = (job.manifest(id).await?, options.journal.open_disk()?.near(&to).await);
    let options = options.disk(disk.clone());
    let backup = manifest.info(id);
    if let Some(label) = options.journal.stated_label().filter(|&label| label != backup.label) {
        let message = format!("backup {id} is labelled {:?}, not {label:?}", backup.label);
        return Err(Error::new(ErrorKind::WrongLabel, message));
    }
    let on = disk.clone();
    let site = disk.run(Lane::Bulk, move || Site::prepare(&on, to, backup.size)).await?;
    job.progress.expect(backup.size);
    let built = match build(&job, &manifest, &site.store(), &options).await {
        Ok(()) => job.pause(Duration::ZERO).await,
        Err(error) => Err(explain(&job, id, error).await),
    };
    let finish = move || {
        let published = built.and_then(|()| site.publish());
        site.remove();
        published
    };
    disk.run(Lane::Bulk, finish).await.map(|()| backup)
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

async fn build(job: &Arc<Job>, manifest: &Manifest, dir: &Path, options: &Options) -> Result<()> {
    let disk = options.journal.open_disk()?;
    let of_journal = options.journal.clone().budget(options.budget_on(&disk).journal);
    let of_journal = of_journal.read_only(false).existence(Existence::MustBeNew);
    let of_journal = of_journal.label(&manifest.label).commit_by(manifest.commit_by);
    let of_journal = of_journal.stateless(manifest.stateless);
    let batch_bytes = (of_journal.stated_segment_size() / 8).min(1 << 20) as usize;
    let journal =
        Journal::open(dir.join(JOURNAL), of_journal.max_batch_bytes(MAX_BATCH_BYTES)).await?;
    let written = write_log(job, manifest, &journal, batch_bytes).await;
    written.map_err(as_bad_stream).and(journal.close().await)?;

    let mut of_snapshots = cairnlog_snapshot::Options::default().disk(disk.clone());
    if !manifest.label.is_empty() {
        of_snapshots = of_snapshots.label(&manifest.label);
    }
    let snapshots = Snapshots::open(dir, of_snapshots).await?;
    let written = match &manifest.snapshot {
        Some(snapshot) => write_snapshot(job, snapshot, &manifest.indexes, &snapshots).await,
        None => Ok(()),
    };
    written.map_err(as_bad_stream).and(snapshots.close().await)
}

/// What a writer refuses came from the backup, and not from the caller.
fn as_bad_stream(error: Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidInput => Error::new(ErrorKind::BadStream, error.to_string()),
        _ => error,
    }
}

async fn write_log(
    job: &Arc<Job>,
    manifest: &Manifest,
    journal: &Journal,
    batch_bytes: usize,
) -> Result<()> {
    // The values come first, so that a later backup at any of these records has them.
    let values = manifest.values.iter();
    let opening = values.fold(Batch::new(), |batch, (name, value)| batch.set_value(name, value));
    journal
        .submit(match manifest.base {
            Some(base) => opening.reset(base),
            None => opening.start_at(manifest.indexes.start),
        })
        .await?;

    let mut work = manifest
        .log
        .clone()
        .into_iter()
        .map(|(next, object)| Arc::clone(job).fetch(object, move |bytes| (next, bytes)));
    let (mut flight, mut decoder) = (Flight::new(), Decoder::new());
    while let Some(fetched) = flight.next(job, &mut work).await {
        let (next, bytes) = fetched?;
        let batches;
        (batches, decoder) =
            job.compute(move || (decoder.batches(&bytes, batch_bytes), decoder)).await;
        for batch in batches? {
            journal.submit(batch).await?;
        }
        journal.submit(Batch::new().expect_index(next)).await?;
    }
    decoder.finish()?;

    let mut closing = Batch::new();
    if manifest.commit_end > manifest.indexes.start {
        closing = closing.commit_through(manifest.commit_end - 1);
    }
    for hold in &manifest.holds {
        closing = match hold.broken {
            true => closing.then(broken_hold(&hold.name, hold.from)),
            false => closing.hold_from(&hold.name, hold.from),
        };
    }
    journal.write(closing).await.map(drop)
}

async fn write_snapshot(
    job: &Arc<Job>,
    saved: &SavedSnapshot,
    log: &Range<u64>,
    to: &Snapshots,
) -> Result<()> {
    let total = saved.pieces.iter().map(|(_, object)| object.len).sum();
    let (chunker, mut end) = (Chunker::new(saved.hash, saved.manifest_len, total), 0);
    let mut work = (0..saved.pieces.len()).map(|number| {
        let (chunker, object, offset) = (chunker.clone(), saved.pieces[number].1, end);
        end += object.len;
        Arc::clone(job).fetch(object, move |bytes| chunker.chunks(offset, &bytes))
    });
    let (mut flight, mut receiver) = (Flight::new(), to.receiver(Progress::default()));
    while let Some(chunks) = flight.next(job, &mut work).await {
        for chunk in chunks? {
            receiver.accept(chunk).await?;
        }
    }
    let received = receiver.finish().await?;
    let covers = received.covers();
    let reaches = covers.processed_index().saturating_add(1) >= log.start;
    if received.id() != saved.id || !reaches || covers.last_written_index() >= log.end {
        return Err(Error::new(ErrorKind::BadStream, "its snapshot does not go with its log"));
    }
    received.persist().await.map(drop)
}
