//! cairnlog's journal, through its public interface.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use cairnlog_journal::{Batch, Journal, JournalSet, Options};

use super::{Appending, Log};
use crate::records::{Records, Tally};

/// The default size of a segment.
const SEGMENT: u64 = 64 << 20;

#[derive(Debug)]
pub(super) struct Cairnlog {
    journal: Journal,
    /// The last index at the last compaction.
    mark: AtomicU64,
    /// Whether a scan takes owned records, in place of borrowing them.
    iterates: bool,
}

impl Cairnlog {
    pub(super) fn open(dir: &Path, options: Options, prefill: u64) -> Result<Self> {
        let journal = Journal::open_blocking(dir, options)?;
        if prefill > 0 {
            // A journal that is on its last segment prepares another, so it gets room to spare.
            journal.preallocate_blocking(prefill + prefill.min(SEGMENT) * 2)?;
        }
        Ok(Self { journal, mark: 0.into(), iterates: false })
    }

    pub(super) fn iterating(self) -> Self {
        Self { iterates: true, ..self }
    }

    pub(super) fn member(dir: &Path) -> Result<Self> {
        let set = JournalSet::open_blocking(dir, Options::default())?;
        Ok(Self {
            journal: set.journal_blocking("only", Options::default())?,
            mark: 0.into(),
            iterates: false,
        })
    }
}

fn batch_of(records: &Records) -> Batch {
    let mut batch = Batch::with_capacity(records.count() as usize, records.bytes() as usize);
    records.iter().for_each(|record| batch.push(record));
    batch
}

impl Log for Cairnlog {
    fn append(&self, _writer: usize, records: Records) -> Result<()> {
        Ok(self.journal.write_blocking(batch_of(&records)).map(drop)?)
    }

    fn is_async(&self) -> bool {
        true
    }

    fn append_async(self: Arc<Self>, _writer: usize, records: Records) -> Appending {
        Box::pin(async move { Ok(self.journal.write(batch_of(&records)).await.map(drop)?) })
    }

    fn stream(&self, records: Records, batch: u64) -> Result<()> {
        for records in records.batches(batch) {
            self.journal.submit_blocking(batch_of(&records))?;
        }
        Ok(self.journal.write_blocking(Batch::new()).map(drop)?)
    }

    fn scan(&self, mut tally: Tally) -> Result<Tally> {
        if self.iterates {
            for record in self.journal.reader(..) {
                tally.add(record?.data());
            }
            return Ok(tally);
        }
        _ = self.journal.reader(..).visit(|record| {
            tally.add(record.data());
            ControlFlow::<()>::Continue(())
        })?;
        Ok(tally)
    }

    fn get_each(&self, numbers: &[u64], mut tally: Tally) -> Result<Tally> {
        for number in numbers {
            tally.add(self.journal.get(number + 1)?.data());
        }
        Ok(tally)
    }

    fn compact(&self) -> Result<()> {
        let through = self.mark.swap(self.journal.last_index().unwrap_or(0), Relaxed);
        Ok(self.journal.write_blocking(Batch::new().compact_through(through)).map(drop)?)
    }

    fn close(&self) -> Result<()> {
        Ok(self.journal.close_blocking()?)
    }
}
