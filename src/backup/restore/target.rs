//! The store or the set that is being built, through the ordinary writers, which check all that they
//! are given.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use cairnlog_base::internal::ProgressExt;
use cairnlog_journal::JournalSet;
use cairnlog_journal::internal::{JournalExt, NO_TIME, OptionsExt, time_of};
use cairnlog_snapshot::Snapshots;
use cairnlog_snapshot::internal::{Chunker, CoversExt, Location, SnapshotsExt};

use super::draft::{Draft, Limits};
use crate::backup::flight::Flight;
use crate::backup::format::saved::{Saved, SavedSnapshot};
use crate::backup::job::Job;
use crate::limits::journal::MAX_BATCH_BYTES;
use crate::open::JOURNAL;
use crate::set::look_at_snapshots;
use crate::{Batch, Error, ErrorKind, Existence, Journal, Options, Progress, Result};

#[derive(Debug)]
pub(super) struct Target {
    job: Arc<Job>,
    dir: PathBuf,
    options: cairnlog_journal::Options,
    set: Option<JournalSet>,
    location: OnceLock<Arc<Location>>,
    /// A lone store's journal, once it is open.
    lone: OnceLock<Journal>,
}

impl Target {
    pub(super) async fn open(
        job: &Arc<Job>,
        dir: PathBuf,
        options: &Options,
        is_set: bool,
    ) -> Result<Self> {
        let budget = options.budget_on(&options.journal.open_disk()?).journal;
        let options =
            options.journal.clone().budget(budget).read_only(false).existence(Existence::Any);
        let options = options.max_batch_bytes(MAX_BATCH_BYTES);
        let set = if is_set { Some(JournalSet::open(&dir, options.clone()).await?) } else { None };
        let (job, (location, lone)) = (Arc::clone(job), Default::default());
        Ok(Self { job, dir, options, set, location, lone })
    }

    pub(super) fn batch_bytes(&self) -> usize {
        (self.options.stated_segment_size() / 8).min(1 << 20) as usize
    }

    /// The journal of the store `name`, which is made as `saved` begins if it is new.
    pub(super) async fn journal(&self, name: &str, saved: &Saved) -> Result<Journal> {
        let options = self.options.clone().label(&saved.label).commit_by(saved.commit_by);
        let journal = self.open_journal(name, options.stateless(saved.stateless)).await?;
        if journal.indexes().is_empty() && journal.base().is_none() {
            let start = Batch::new().start_at(saved.indexes.start);
            journal.submit(saved.base.map_or(start, |base| Batch::new().reset(base))).await?;
        }
        Ok(journal)
    }

    async fn open_journal(
        &self,
        name: &str,
        options: cairnlog_journal::Options,
    ) -> Result<Journal> {
        match (&self.set, self.lone.get()) {
            (Some(set), _) => set.journal(name, options).await,
            (None, Some(journal)) => Ok(journal.clone()),
            (None, None) => {
                let journal = Journal::open(self.dir.join(JOURNAL), options).await?;
                Ok(self.lone.get_or_init(|| journal).clone())
            }
        }
    }

    /// The journals that an interrupted restore has left, where `only` names a lone store's.
    pub(super) async fn journals(&self, only: Option<&String>) -> Result<Vec<(String, Journal)>> {
        let names =
            self.set.as_ref().map_or_else(|| Vec::from_iter(only.cloned()), JournalSet::members);
        let mut journals = Vec::new();
        for name in names {
            let options = self.options.clone().existence(Existence::MustExist);
            journals.push((name.clone(), self.open_journal(&name, options).await?));
        }
        Ok(journals)
    }

    pub(super) async fn remove(&self, name: &str) -> Result<()> {
        match &self.set {
            Some(set) if set.members().iter().any(|it| it == name) => set.remove(name).await,
            _ => Ok(()),
        }
    }

    pub(super) async fn close(&self) -> Result<()> {
        match (&self.set, self.lone.get()) {
            (Some(set), _) => set.close().await,
            (None, Some(journal)) => journal.close().await,
            (None, None) => Ok(()),
        }
    }

    /// Writes a store of the backup, which was made at `time`. What is there already is not fetched.
    pub(super) async fn write(
        self: Arc<Self>,
        name: String,
        saved: Arc<Saved>,
        time: i64,
        limits: Limits,
    ) -> Result<(Journal, Draft)> {
        let journal = self.journal(&name, &saved).await?;
        let mut draft = self.write_log(&journal, &saved, limits).await?;
        draft.end_stream(&saved, time, limits.stop, true)?;
        if self.set.is_none() || saved.snapshot.is_some() {
            // A log that ends before its snapshot would be taken for damaged.
            journal.write(Batch::new()).await?;
            self.write_snapshots(
                &journal,
                saved.snapshot.as_ref(),
                saved.indexes.start..draft.next(),
            )
            .await?;
        }
        Ok((journal, draft))
    }

    async fn write_log(&self, journal: &Journal, saved: &Saved, limits: Limits) -> Result<Draft> {
        let (job, mut draft, first) = (&self.job, Draft::of(journal), saved.indexes.start);
        // The last record is read again, since it may be the one to stop at.
        let start_of = |at: usize| at.checked_sub(1).map_or(first, |at| saved.log[at].0);
        let is_written =
            |&at: &usize| start_of(at) < saved.log[at].0 && saved.log[at].0 < draft.next();
        let skipped = (0..saved.log.len()).rfind(is_written).map_or(0, |at| at + 1);
        match skipped {
            // An earlier release's log has no values. They come first, so that a later backup at
            // any of these records has them.
            0 => draft.begin_stream(
                first,
                NO_TIME,
                Some(saved.reach.map_or(saved.values.clone(), |_| Default::default())),
            ),
            _ => {
                let time = time_of(&journal.get_async(draft.next() - 1).await?);
                draft.begin_stream(start_of(skipped), time, None);
            }
        }
        job.progress.advance(saved.log[..skipped].iter().map(|(_, piece)| piece.len).sum());
        let mut work = (skipped..saved.log.len()).map(|at| {
            let (next, piece) = saved.log[at];
            Arc::clone(job).fetch(piece, move |bytes| (next, bytes))
        });
        let mut flight = Flight::new();
        while !draft.is_done()
            && let Some(fetched) = flight.next(job, &mut work).await
        {
            let ((next, bytes), read);
            (next, bytes) = fetched?;
            (read, draft) =
                job.compute(move || (draft.read(first, &bytes, next, limits), draft)).await;
            read?;
            for batch in draft.batches() {
                journal.submit(batch).await?;
            }
        }
        Ok(draft)
    }

    /// Also makes a lone store's directories for them.
    pub(super) async fn write_snapshots(
        &self,
        journal: &Journal,
        saved: Option<&SavedSnapshot>,
        log: Range<u64>,
    ) -> Result<()> {
        let mut options = cairnlog_snapshot::Options::default().disk(self.options.open_disk()?);
        if !journal.label().is_empty() {
            options = options.label(journal.label());
        }
        let snapshots = match self.set {
            Some(_) => look_at_snapshots(journal, &self.location, options).await?,
            None => Snapshots::look(journal.disk(), &self.dir, options).await?,
        };
        let write = async {
            snapshots.activate().await?;
            let Some(saved) = saved else { return Ok(()) };
            match snapshots.get(saved.id) {
                Ok(_) => self.job.progress.advance(saved.pieces.iter().map(|(_, it)| it.len).sum()),
                Err(_) => write_snapshot(&self.job, saved, &log, &snapshots).await?,
            }
            Ok(())
        };
        write.await.and(snapshots.close().await)
    }
}

async fn write_snapshot(
    job: &Arc<Job>,
    saved: &SavedSnapshot,
    log: &Range<u64>,
    to: &Snapshots,
) -> Result<()> {
    let total = saved.pieces.iter().map(|(_, piece)| piece.len).sum();
    let (chunker, mut end) = (Chunker::new(saved.hash, saved.manifest_len, total), 0);
    let placed = Vec::from_iter(saved.pieces.iter().map(|&(_, piece)| {
        end += piece.len;
        (end - piece.len..end, piece)
    }));
    let (of_manifest, of_files) =
        placed.split_at(placed.partition_point(|it| it.0.start < saved.manifest_len));
    let mut receiver = to.receiver(Progress::default());
    // Only once the receiver has the manifest does it know what an earlier attempt has left.
    for (pieces, is_manifest) in [(of_manifest, true), (of_files, false)] {
        let missing = if is_manifest { Vec::new() } else { receiver.missing() };
        let is_missing = |range: &Range<u64>| {
            let next = missing.get(missing.partition_point(|it| it.end <= range.start));
            // The list of what is missing has a limit.
            is_manifest || next.map_or(missing.len() > u16::MAX.into(), |it| it.start < range.end)
        };
        let (wanted, there): (Vec<_>, Vec<_>) =
            pieces.iter().cloned().partition(|it| is_missing(&it.0));
        job.progress.advance(there.iter().map(|(_, piece)| piece.len).sum());
        let mut work = wanted.into_iter().map(|(range, piece)| {
            let chunker = chunker.clone();
            Arc::clone(job).fetch(piece, move |bytes| chunker.chunks(range.start, &bytes))
        });
        let mut flight = Flight::new();
        while let Some(chunks) = flight.next(job, &mut work).await {
            for chunk in chunks? {
                receiver.accept(chunk).await?;
            }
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
