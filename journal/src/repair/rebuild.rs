//! Writes the journal that a plan describes, through the ordinary writer.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use cairnlog_base::internal::{DamageExt, ProgressExt};
use cairnlog_base::{Damage, Error, ErrorKind, Progress, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lane};

use crate::check::{Origin, Plan};
use crate::format::Seq;
use crate::format::name::Name;
use crate::format::op::Op;
use crate::journal::Journal;
use crate::limits::MAX_BATCH_BYTES;
use crate::log::{Batch, Entry, Request, Terms};
use crate::options::{Existence, Options};
use crate::segment::{Scanner, missing};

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
    let options = options.label(&identity.label).commit_by(identity.commit_by);
    let mut copier = Copier {
        disk: disk.clone(),
        dir: from.to_owned(),
        runs: plan.runs.iter().rev().cloned().collect(),
        first: plan.report.kept().start,
        batch_bytes: (options.segment_size / 8).min(4 << 20),
        open: None,
        terms: None,
    };
    let journal = Journal::open(to, options).await?;
    let written = async {
        journal.write(batch_of(plan.opening())).await?;
        while !copier.runs.is_empty() {
            let batch;
            (batch, copier) = disk.run(Lane::Bulk, move || (copier.next_batch(), copier)).await;
            let batch = batch?;
            let bytes = batch.data_bytes() as u64;
            journal.submit(batch).await?;
            progress.expect(bytes);
            progress.advance(bytes);
        }
        journal.write(batch_of(plan.closing())).await
    };
    let written = written.await;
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

fn batch_of(ops: impl IntoIterator<Item = Op>) -> Batch {
    ops.into_iter().fold(Batch::new(), |batch, op| batch.with(Request::Resolved(op, Bytes::new())))
}

struct Copier {
    disk: Disk,
    dir: PathBuf,
    /// What is left to copy, last first.
    runs: Vec<(Range<u64>, Origin)>,
    /// Earlier records are only walked over.
    first: u64,
    batch_bytes: u64,
    open: Option<(Seq, Scanner)>,
    /// From the footer of the last segment that had its terms left there.
    terms: Option<(Seq, Terms)>,
}

impl Copier {
    fn next_batch(&mut self) -> Result<Batch> {
        let (mut batch, mut bytes) = (Batch::new(), 0);
        while bytes < self.batch_bytes
            && let Some((indexes, origin)) = self.runs.last_mut()
        {
            let scanner = match &mut self.open {
                Some((seq, scanner)) if *seq == origin.seq => scanner,
                other => {
                    let path = Name::Segment(origin.seq).within(&self.dir);
                    let scanner =
                        Scanner::open_to_check(&self.disk, &path)?.ok_or_else(|| missing(&path))?;
                    &mut other.insert((origin.seq, scanner)).1
                }
            };
            let index = indexes.start;
            if origin.footer.is_some()
                && self.terms.as_ref().is_none_or(|(seq, _)| *seq != origin.seq)
            {
                self.terms = Some((origin.seq, origin.read_terms(scanner)?));
            }
            let stored = origin.footer.and(self.terms.as_ref()).and_then(|(_, all)| all.at(index));
            let term = stored.map_or(origin.term, |(term, _)| term);
            let found = scanner.record(origin.offset..scanner.len())?;
            let found = found.filter(|(_, slot, bytes)| slot.is_intact(bytes, origin.salt, index));
            let Some((start, slot, data)) = found else {
                let cause = "a record was spoiled during the repair";
                let damage = Damage::new(scanner.path(), origin.offset, cause);
                return Err(damage.affecting(index..index + 1).into());
            };
            // A record of the largest size needs a batch to itself.
            if bytes > 0 && slot.data.len() as u64 > self.batch_bytes {
                break;
            }
            if index >= self.first {
                let entry = Entry::new(&data[slot.data.clone()]).term(term);
                batch.push(slot.position.into_iter().fold(entry, Entry::position));
            }
            bytes += slot.data.end as u64;
            (indexes.start, origin.offset) = (index + 1, start + slot.data.end as u64);
            self.runs.pop_if(|(indexes, _)| indexes.is_empty());
        }
        Ok(batch)
    }
}
