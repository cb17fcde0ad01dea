//! Finding damage in a whole store, and mending it.
//!
//! The journal and the snapshots are each checked on their own. `plan` then judges them together.
//! In a `set`, that is done for each member.

mod plan;
mod set;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::IoContext;
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::internal::{
    Checked, HealedExt, OptionsExt, Outline, Repair, ReportExt, check_live,
};
use cairnlog_snapshot::Snapshots;
use cairnlog_snapshot::internal::is_missing_directory;
use cairnlog_snapshot::internal::{CoversExt, SnapshotsExt};

use self::plan::{Examined, Plan};
use crate::open::{JOURNAL, exists, no_store};
use crate::{
    Damage, Disk, Error, ErrorKind, Healed, Loss, Options, Progress, Report, Result, SnapshotId,
};

/// Checks every checksum of the store in `dir`, past the page cache, and says what
/// [`repair`] would do.
///
/// Damage is not an error: it is in the report. This needs no open to succeed, changes nothing,
/// and works beside a writer. Once the future has been polled, the check runs to its end even if
/// it is dropped.
///
/// ```
/// use cairnlog::{Loss, Options, Progress, Store};
///
/// # let dir = tempfile::tempdir()?;
/// Store::open_blocking(&dir, Options::default())?.journal().append_blocking(b"paid 40")?;
/// std::fs::remove_file(dir.path().join("journal/watermark"))?;
///
/// let report = cairnlog::verify_blocking(&dir, Options::default(), Progress::default())?;
/// assert!(!report.is_sound() && !report.loses_data());
///
/// cairnlog::repair_blocking(&dir, Options::default(), Loss::Refuse, Progress::default())?;
/// assert_eq!(Store::open_blocking(&dir, Options::default())?.journal().indexes(), 1..2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub async fn verify(dir: impl AsRef<Path>, options: Options, progress: Progress) -> Result<Report> {
    let job = Job::new(dir.as_ref(), options, progress)?;
    job.start(Job::verify).await
}

/// The blocking twin of [`verify`].
pub fn verify_blocking(
    dir: impl AsRef<Path>,
    options: Options,
    progress: Progress,
) -> Result<Report> {
    let disk = options.journal.open_disk()?;
    disk.block_on(verify(dir, options.disk(disk.clone()), progress))
}

/// Mends the store in `dir` as [`verify`] plans, and reports what it found and did. The originals
/// go into its `quarantine/`.
///
/// Mending the journal needs room for a copy of the records that it keeps. Fails with
/// [`Locked`](ErrorKind::Locked) while the store is open. On return the result is durable. After
/// a crash or an error, the journal and each snapshot are as before or as after, and repairing
/// again finishes the job. Once the future has been polled, the repair goes on even if it is
/// dropped.
pub async fn repair(
    dir: impl AsRef<Path>,
    options: Options,
    loss: Loss,
    progress: Progress,
) -> Result<Report> {
    if options.read_only {
        return Err(Error::new(ErrorKind::ReadOnly, "a repair cannot be read-only"));
    }
    let job = Job::new(dir.as_ref(), options, progress)?;
    job.start(move |job| job.repair(loss)).await
}

/// The blocking twin of [`repair`].
pub fn repair_blocking(
    dir: impl AsRef<Path>,
    options: Options,
    loss: Loss,
    progress: Progress,
) -> Result<Report> {
    let disk = options.journal.open_disk()?;
    disk.block_on(repair(dir, options.disk(disk.clone()), loss, progress))
}

/// Repairs what healing has left in a store or a set, unless that loses data. Records that a source
/// has compacted are no loss to a replica. A lone store has asked for them as `member`.
pub(crate) async fn repair_after(
    (healed, outline): (&Healed, Outline),
    (dir, is_set, member): (&Path, bool, Option<&str>),
    options: Options,
    progress: Progress,
) -> Result<()> {
    let (healed, member) = (Some(Arc::new(healed.clone())), member.unwrap_or_default().to_owned());
    let job =
        Job { healed, outline: Arc::new(outline), member, ..Job::new(dir, options, progress)? };
    match is_set {
        true => set::start_job(job, None, Some(Loss::Refuse)).await.map(drop),
        false => job.start(|job| job.repair(Loss::Refuse)).await.map(drop),
    }
}

/// Whether the device could not read a file, which the check reports as damage.
fn is_unreadable(error: &Error) -> bool {
    const EIO: i32 = 5;
    error.raw_os_error() == Some(EIO)
}

#[derive(Clone)]
struct Job {
    disk: Disk,
    dir: PathBuf,
    journal: PathBuf,
    options: Options,
    progress: Progress,
    /// What healing has learned of the peers, if it has led to this.
    healed: Option<Arc<Healed>>,
    outline: Arc<Outline>,
    /// Empty for a lone store.
    member: String,
}

impl Job {
    fn new(dir: &Path, options: Options, progress: Progress) -> Result<Self> {
        let disk = options.journal.open_disk()?;
        let (journal, (healed, outline, member)) = (dir.join(JOURNAL), Default::default());
        Ok(Self { disk, dir: dir.to_owned(), journal, options, progress, healed, outline, member })
    }

    /// Runs `work` to its end, in one directory and on its device's threads.
    async fn start<F: Future<Output = Result<Report>> + Send>(
        self,
        work: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Result<Report> {
        let enter = |job: &Self| match job.disk.enter(&job.dir) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(no_store(&job.dir)),
            entered => entered.at("open", &job.dir),
        };
        let (disk, dir) = (self.disk.clone(), self.dir.clone());
        let run = move |disk| async move {
            let near = Self { disk, ..self };
            work(Self { disk: near.run(enter).await?, ..near }).await
        };
        disk.spawn_near(&dir, run).await
    }

    async fn verify(self) -> Result<Report> {
        let missing = self.run(Self::missing_journal).await?;
        // Beside a writer, the log must reach the snapshots that were there before it was read,
        // and may have been compacted up to those that are there afterwards.
        let before = self.look(true).await?;
        let earlier = Vec::from_iter(before.list().iter().map(|info| info.id()));
        _ = before.close().await;
        let checked = match missing {
            Some(damage) => Checked::missing(damage, &self.journal, &self.options.journal),
            None => {
                check_live(&self.disk, &self.journal, &self.options.journal, &self.progress).await?
            }
        };
        let snapshots = self.look(true).await?;
        let plan = self.plan(checked, &snapshots, |id| earlier.contains(&id)).await;
        _ = snapshots.close().await;
        Ok(plan?.report)
    }

    async fn repair(self, loss: Loss) -> Result<Report> {
        // A first look, so that a wrong path gains no lock file.
        self.run(Self::missing_journal).await?;
        let snapshots = self.look(false).await?;
        let report = self.repair_locked(&snapshots, loss).await;
        _ = snapshots.close().await;
        report
    }

    async fn repair_locked(&self, snapshots: &Snapshots, loss: Loss) -> Result<Report> {
        let (site, checked) = self.lock_and_check().await?;
        let Plan { mut report, journal, damaged } = self.plan(checked, snapshots, |_| true).await?;
        report.permit(loss)?;
        let site = match site {
            Some(site) => site,
            None => self.run(|job| job.begin(Repair::begin_anew)).await?,
        };
        // This syncs, so that no record is dropped for a snapshot that a power cut can take back.
        // It also makes the empty directories that are missing.
        snapshots.activate().await?;
        // The snapshots go first: the journal's plan counts none of them, but may forget the
        // install that makes one of them dispensable.
        for id in damaged {
            report.add_quarantined(snapshots.quarantine(id).await?);
        }
        for path in site.apply(&journal, &self.progress).await? {
            report.add_quarantined(path);
        }
        Ok(report)
    }

    async fn run<T: Send + 'static>(&self, work: fn(&Self) -> Result<T>) -> Result<T> {
        let job = self.clone();
        self.disk.run(Lane::Bulk, move || work(&job)).await
    }

    async fn look(&self, read_only: bool) -> Result<Snapshots> {
        Snapshots::look(&self.disk, &self.dir, self.options.snapshots.clone().read_only(read_only))
            .await
    }

    /// Fails if there is no store, and gives the damage if it has lost its whole journal. Blocks.
    fn missing_journal(&self) -> Result<Option<Damage>> {
        match exists(&self.disk, &self.dir) {
            Ok(false) => Err(no_store(&self.dir)),
            Ok(true) => Ok(None),
            // The check meets any other damage again, and knows more about it.
            Err(error) => match error.damage() {
                Some(damage) => Ok((damage.file() == self.journal).then(|| damage.clone())),
                None if is_unreadable(&error) => Ok(None),
                None => Err(error),
            },
        }
    }

    fn begin(
        &self,
        begin: fn(&Disk, &Path, &Path, &cairnlog_journal::Options) -> Result<Repair>,
    ) -> Result<Repair> {
        begin(&self.disk, &self.journal, &self.dir.join("quarantine"), &self.options.journal)
    }

    async fn lock_and_check(&self) -> Result<(Option<Repair>, Checked)> {
        if let Some(damage) = self.run(Self::missing_journal).await? {
            return Ok((None, Checked::missing(damage, &self.journal, &self.options.journal)));
        }
        let site = self.run(|job| job.begin(Repair::begin)).await?;
        site.check(&self.progress).await.map(|checked| (Some(site), checked))
    }

    /// Reads the snapshots, and judges all. The log must reach those that `is_due` picks.
    async fn plan(
        &self,
        mut checked: Checked,
        snapshots: &Snapshots,
        is_due: impl Fn(SnapshotId) -> bool,
    ) -> Result<Plan> {
        let mut examined = Vec::new();
        for info in snapshots.list() {
            let label = snapshots.get(info.id()).ok().map(|held| held.label().to_owned());
            let mut damage = snapshots.find_damage(info.id(), self.progress.clone()).await?;
            let gap = damage.iter().all(is_missing_directory).then(|| damage.pop()).flatten();
            examined.push(Examined { due: is_due(info.id()), info, label, damage, gap });
        }
        let covers = examined.iter().filter_map(|snapshot| snapshot.info.covers());
        let indexes = Vec::from_iter(covers.flat_map(|it| [it.index(), it.processed_index()]));
        let (disk, dir) = (self.disk.clone(), self.journal.clone());
        let read = move || checked.read_terms(&disk, &dir, &indexes).map(|()| checked);
        let checked = self.disk.run(Lane::Bulk, read).await?;
        let peers_base = self.healed.as_ref().and_then(|it| it.compacted_base(&self.member));
        Plan::new(&self.journal, checked, examined, self.options.labelled, peers_base)
    }
}
