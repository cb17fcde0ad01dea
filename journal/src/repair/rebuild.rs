//! Writes the journal that a plan describes, through the ordinary writer.

use std::path::Path;

use bytes::Bytes;
use cairnlog_base::internal::ProgressExt;
use cairnlog_base::{Error, ErrorKind, Progress, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lane};

use super::Copier;
use crate::check::Plan;
use crate::format::op::Op;
use crate::journal::Journal;
use crate::limits::MAX_BATCH_BYTES;
use crate::log::{Batch, Request};
use crate::options::{Existence, Options, OptionsExt};

/// Builds a closed journal in `to` from the files in `from`. All of it is durable on return.
pub(super) async fn rebuild(
    disk: &Disk,
    from: &Path,
    to: &Path,
    options: &Options,
    plan: &Plan,
    progress: &Progress,
) -> Result<()> {
    let identity = &plan.state.named.identity;
    let options = options.clone().disk(disk.clone()).read_only(false);
    let options = options.existence(Existence::MustBeNew).max_batch_bytes(MAX_BATCH_BYTES);
    let options = options.label(&identity.label).commit_by(identity.commit_by).stateless(None);
    let mut copier = Copier::new(disk, from, plan.runs.clone(), plan.report.kept().start);
    let batch_bytes = (options.segment_size / 8).min(4 << 20);
    let journal = Journal::open(to, options).await?;
    let written = async {
        journal.write(batch_of(plan.opening())).await?;
        while !copier.is_done() {
            let batch;
            (batch, copier) =
                disk.run(Lane::Bulk, move || (copier.next_batch(batch_bytes), copier)).await;
            let batch = batch?;
            let bytes = batch.data_bytes() as u64;
            journal.submit(batch).await?;
            progress.expect(bytes);
            progress.advance(bytes);
        }
        journal.write(batch_of(plan.closing())).await
    };
    let written = written.await;
    close_copy(&journal, written.map(drop)).await
}

/// Closes a journal that is being built, whatever has come of what was `written`.
pub(crate) async fn close_copy(journal: &Journal, written: Result<()>) -> Result<()> {
    let closed = journal.close().await;
    written.and(closed)?;
    // After a failed sync it may read back as sound, and be gone at the next power cut.
    if journal.writer()?.committer().has_lost_a_footer() {
        return Err(Error::new(
            ErrorKind::Io,
            "cannot repair: a footer of the copy was not written",
        ));
    }
    Ok(())
}

pub(crate) fn batch_of(ops: impl IntoIterator<Item = Op>) -> Batch {
    ops.into_iter().fold(Batch::new(), |batch, op| batch.with(Request::Resolved(op, Bytes::new())))
}
