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

use cairnlog_base::lock::LockFile;
use cairnlog_base::{Progress, Result};
use cairnlog_disk::{Disk, Lane};
pub use plan::{Checked, Plan};
pub use repair::Repair;
pub use report::{Finding, Loss, RepairStep, Report};
pub use scrub::Scrub;

use crate::Options;
use crate::recovery::{check_identity, pin_all};

/// Checks every checksum of the journal in `dir`, past the page cache, and plans its repair.
///
/// Damage is not an error: it is in the report. This needs no open to succeed, changes nothing,
/// and works beside a writer, whose unfinished writes are not damage. If the future is dropped,
/// the check runs to its end unobserved.
pub async fn verify(dir: impl AsRef<Path>, options: Options, progress: Progress) -> Result<Report> {
    let (dir, disk) = (dir.as_ref().to_owned(), options.open_disk()?);
    disk.clone().run(Lane::Bulk, || verify_blocking(dir, options.disk(disk), progress)).await
}

/// The blocking twin of [`verify`].
pub fn verify_blocking(
    dir: impl AsRef<Path>,
    options: Options,
    progress: Progress,
) -> Result<Report> {
    Ok(check_live(&options.open_disk()?, dir.as_ref(), &options, &progress)?.plan(&[]).report)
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
    let (on, heard) = (disk.clone(), progress.clone());
    let planned = disk.run(Lane::Bulk, move || {
        let repair = Repair::begin(&on, &dir, &repair::sibling(&dir, ".quarantine")?, &options)?;
        repair.check(&heard).map(|checked| (checked.plan(&[]), repair))
    });
    let work = async move {
        let (mut plan, repair) = planned.await?;
        plan.report.permit(loss)?;
        plan.report.quarantined = repair.apply(&plan, &progress).await?;
        Ok(plan.report)
    };
    disk.spawn_task(work).await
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

/// Checks a journal that may have a writer. Blocks.
pub fn check_live(
    disk: &Disk,
    dir: &Path,
    options: &Options,
    progress: &Progress,
) -> Result<Checked> {
    check(disk, dir, options, pin_all(disk, dir)?.as_ref(), progress)
}

fn check(
    disk: &Disk,
    dir: &Path,
    options: &Options,
    pins: Option<&LockFile>,
    progress: &Progress,
) -> Result<Checked> {
    let (ledger, bytes) = sweep::Sweep::run(disk, dir, options, pins, progress)?;
    let checked = Checked::new(ledger, bytes, dir);
    checked.state().map_or(Ok(()), |state| check_identity(dir, options, &state.named.identity))?;
    Ok(checked)
}
