//! Finding damage, and planning how to mend it. Nothing here changes a file.
//!
//! A `survey` says which files are needed. A `sweep` reads their `frames` and `records` and feeds
//! the `ledger`, from which a `plan` follows. The `scrub` reads an open journal's sealed segments.
//! A set's `member` has a ledger too, which goes on with its changes in the shared journal.

mod cover;
mod frames;
mod holding;
mod ledger;
mod member;
mod outline;
mod plan;
mod records;
mod report;
mod scrub;
mod survey;
mod sweep;

use std::path::Path;

use cairnlog_base::{Progress, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lane};
pub(crate) use holding::Holding;
pub(crate) use ledger::Origin;
pub(crate) use member::{MemberCheck, SHARED};
pub use outline::Outline;
pub(crate) use outline::Outlined;
pub use plan::{Checked, Plan};
pub use report::{Finding, Loss, RepairStep, Report, ReportExt};
pub use scrub::Scrub;
pub(crate) use survey::Survey;

use self::sweep::Sweep;
use crate::options::{Options, OptionsExt};
use crate::recovery::{enter, pin_all};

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

/// Checks a journal that may have a writer.
pub async fn check_live(
    disk: &Disk,
    dir: &Path,
    options: &Options,
    progress: &Progress,
) -> Result<Checked> {
    check(disk, dir, options, progress, begin_live).await
}

/// Checks a journal whose lock the caller has.
pub(crate) async fn check_locked(
    disk: &Disk,
    dir: &Path,
    options: &Options,
    progress: &Progress,
) -> Result<Checked> {
    let begin: Begin = |disk, dir, options, progress| {
        Sweep::begin(enter(disk, dir)?.disk, dir, options, None, progress)
    };
    check(disk, dir, options, progress, begin).await
}

type Begin = fn(&Disk, &Path, &Options, Progress) -> Result<Sweep>;

fn begin_live(disk: &Disk, dir: &Path, options: &Options, progress: Progress) -> Result<Sweep> {
    let disk = enter(disk, dir)?.disk;
    let pins = pin_all(&disk, dir)?;
    Sweep::begin(disk, dir, options, pins, progress)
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
