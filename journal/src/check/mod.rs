//! Finding damage and mending it.
//!
//! A `survey` says which files are needed. A `sweep` reads their `frames` from a `source` and
//! feeds the `ledger`, from which a `plan` follows. A `repair` swaps in what `rebuild` has copied.

mod cover;
mod frames;
mod ledger;
mod plan;
mod rebuild;
mod repair;
mod report;
mod scrub;
mod source;
mod survey;
mod sweep;

use std::path::Path;

use cairnlog_base::{IoContext, Progress, Result};
use cairnlog_disk::{Disk, Lane};
pub use plan::{Checked, Plan};
pub use repair::Repair;
pub use report::{Finding, Loss, RepairStep, Report};
pub use scrub::Scrub;

use self::source::Source;
use self::sweep::Sweep;
use crate::Options;
use crate::format::header::Link;
use crate::format::name::Name;
use crate::recovery::{enter, no_journal, pin_all};

/// Checks every checksum of the journal in `dir`, past the page cache, and plans its repair.
///
/// Damage is not an error: it is in the report. This needs no open to succeed, changes nothing,
/// and works beside a writer, whose unfinished writes are not damage. If the future is dropped,
/// the check runs to its end unobserved.
pub async fn verify(dir: impl AsRef<Path>, options: Options, progress: Progress) -> Result<Report> {
    let (dir, disk) = (dir.as_ref().to_owned(), options.open_disk()?);
    let near = dir.clone();
    let work = move |disk: Disk| async move {
        Ok(check_live(&disk, &dir, &options, &progress).await?.plan(&[]).report)
    };
    disk.spawn_near(&near, work).await
}

/// The blocking twin of [`verify`].
pub fn verify_blocking(
    dir: impl AsRef<Path>,
    options: Options,
    progress: Progress,
) -> Result<Report> {
    let mut sweep = begin_live(&options.open_disk()?, dir.as_ref(), &options, progress)?;
    while !sweep.is_done() {
        sweep.step()?;
    }
    Ok(sweep.finish(&options)?.plan(&[]).report)
}

/// Mends the journal in `dir` as [`verify`] plans, and reports what it found and did. The
/// originals go into a directory beside it, whose name ends in `.quarantine`. For the journal of a
/// store, use the store's `repair`, which knows what its snapshots cover.
///
/// It needs room for a copy of the records that it keeps, and fails with
/// [`Locked`](crate::ErrorKind::Locked) while the journal is open. On return the result is
/// durable. After a crash or an error the journal is as before or as after, and repairing it again
/// finishes the job. Once the future has been polled, the repair goes on even if it is dropped.
pub async fn repair(
    dir: impl AsRef<Path>,
    options: Options,
    loss: Loss,
    progress: Progress,
) -> Result<Report> {
    let (dir, disk) = (dir.as_ref().to_owned(), options.open_disk()?);
    let near = dir.clone();
    let work = move |disk: Disk| async move {
        let begin = move |disk: Disk| {
            let quarantine = repair::sibling(&dir, ".quarantine")?;
            // A repair swaps the journal's directory, so it keeps to the one above.
            let disk = match dir.parent().filter(|parent| !parent.as_os_str().is_empty()) {
                Some(parent) if !disk.exists(parent).at("inspect", parent)? => {
                    Err(no_journal(&dir))?
                }
                parent => disk.enter(parent.unwrap_or(Path::new("."))).at("open", &dir)?,
            };
            Repair::begin(&disk, &dir, &quarantine, &options)
        };
        let repair = disk.clone().run(Lane::Bulk, move || begin(disk)).await?;
        let mut plan = repair.check(&progress).await?.plan(&[]);
        plan.report.permit(loss)?;
        plan.report.quarantined = repair.apply(&plan, &progress).await?;
        Ok(plan.report)
    };
    disk.spawn_near(&near, work).await
}

/// The blocking twin of [`repair`].
pub fn repair_blocking(
    dir: impl AsRef<Path>,
    options: Options,
    loss: Loss,
    progress: Progress,
) -> Result<Report> {
    let disk = options.open_disk()?;
    disk.block_on(repair(dir, options.disk(disk.clone()), loss, progress))
}

/// Checks a journal that may have a writer.
pub async fn check_live(
    disk: &Disk,
    dir: &Path,
    options: &Options,
    progress: &Progress,
) -> Result<Checked> {
    check(disk, dir, options, progress, begin_live).await
}

type Begin = fn(&Disk, &Path, &Options, Progress) -> Result<Sweep>;

fn begin_live(disk: &Disk, dir: &Path, options: &Options, progress: Progress) -> Result<Sweep> {
    let disk = enter(disk, dir)?;
    let pins = pin_all(&disk, dir)?;
    Sweep::begin(disk, dir, options, pins, progress)
}

fn begin_locked(disk: &Disk, dir: &Path, options: &Options, progress: Progress) -> Result<Sweep> {
    Sweep::begin(enter(disk, dir)?, dir, options, None, progress)
}

/// Reads one segment in each job, so that checks take turns.
async fn check(
    disk: &Disk,
    dir: &Path,
    options: &Options,
    progress: &Progress,
    begin: Begin,
) -> Result<Checked> {
    let (on, dir, progress) = (disk.clone(), dir.to_owned(), progress.clone());
    let (at_first, at_last) = (options.clone(), options.clone());
    let mut sweep = disk.run(Lane::Scan, move || begin(&on, &dir, &at_first, progress)).await?;
    while !sweep.is_done() {
        sweep = disk.run(Lane::Scan, move || sweep.step().map(|()| sweep)).await?;
    }
    disk.run(Lane::Scan, move || sweep.finish(&at_last)).await
}

impl Checked {
    /// Reads the terms of `indexes` where they are left to footers, so that a plan can compare them
    /// with snapshots. Blocks.
    pub fn read_terms(&mut self, disk: &Disk, dir: &Path, indexes: &[u64]) -> Result<()> {
        for &index in indexes {
            let Some(origin) = self.origin_of(index) else { continue };
            let (Some(end), path) = (origin.footer, Name::Segment(origin.seq).within(dir)) else {
                continue;
            };
            // Beside a writer, compaction may have removed it since.
            if let Some(mut source) = Source::open(disk, &path)?
                && let Some((term, _)) = source.terms(Link { salt: origin.salt, end })?.at(index)
            {
                self.terms.insert(index, term);
            }
        }
        Ok(())
    }
}
