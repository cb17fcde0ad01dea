//! Mending a journal as a check has planned: `rebuild` copies what is sound through an ordinary
//! journal, and `swap` puts the copy in the original's place.

mod copier;
mod dating;
mod rebuild;
mod swap;

use std::path::Path;

use cairnlog_base::internal::IoContext;
use cairnlog_base::{Progress, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lane};
pub(crate) use copier::Copier;
pub(crate) use rebuild::{batch_of, close_copy};
pub use swap::Repair;

use crate::check::{Loss, Report, ReportExt};
use crate::options::{Options, OptionsExt};
use crate::recovery::no_journal;

/// Mends the journal in `dir` as [`verify`](crate::verify) plans, and reports what it found and did. The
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
            let quarantine = swap::sibling(&dir, ".quarantine")?;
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
        let quarantined = repair.apply(&plan, &progress).await?;
        quarantined.into_iter().for_each(|path| plan.report.add_quarantined(path));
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
