//! cairnlog's journal, through its public interface.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use cairnlog::{Covers, Director, Store, Triggers};
use cairnlog_journal::JournalSet;
use cairnlog_journal::{Batch, Journal, Options};

use super::{Appending, Log, Plan};
use crate::records::{Records, Tally};

/// A compacting store takes a snapshot after this many bytes.
const SNAPSHOT_EVERY: u64 = 32 << 20;
/// The default size of a segment.
const SEGMENT: u64 = 64 << 20;

#[derive(Debug)]
pub(super) struct Cairnlog {
    journal: Journal,
    store: Option<Store>,
}

impl Cairnlog {
    pub(super) fn open(dir: &Path, options: Options, plan: Plan) -> Result<Self> {
        let journal = Journal::open_blocking(dir, options)?;
        if plan.prefill > 0 {
            // A journal that is on its last segment prepares another, so it gets room to spare.
            journal.preallocate_blocking(plan.prefill + plan.prefill.min(SEGMENT) * 2)?;
        }
        Ok(Self { journal, store: None })
    }

    pub(super) fn member(dir: &Path) -> Result<Self> {
        let set = JournalSet::open_blocking(dir, Options::default())?;
        Ok(Self { journal: set.journal_blocking("only", Options::default())?, store: None })
    }

    /// A store with a director. Its state is a few bytes, so that the cost is the store's own.
    pub(super) fn compacting(dir: &Path) -> Result<Self> {
        let store = Store::open_blocking(dir, cairnlog::Options::default())?;
        let triggers = Triggers::default().bytes(SNAPSHOT_EVERY);
        let director = Director::new(store.recover_blocking()?.snapshotter, triggers);
        let journal = store.journal().clone();
        std::thread::spawn(move || {
            director.run_blocking(move |dir| {
                let through = journal.last_index().unwrap_or(0);
                std::fs::write(dir.join("state"), through.to_le_bytes())
                    .map(|()| Covers::through(through))
            })
        });
        Ok(Self { journal: store.journal().clone(), store: Some(store) })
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
        for record in self.journal.reader(..) {
            tally.add(record?.data());
        }
        Ok(tally)
    }

    fn get_each(&self, numbers: &[u64], mut tally: Tally) -> Result<Tally> {
        for number in numbers {
            tally.add(self.journal.get(number + 1)?.data());
        }
        Ok(tally)
    }

    fn compacted(&self) -> u64 {
        self.journal.base().map_or(0, |base| base.index)
    }

    fn close(&self) -> Result<()> {
        self.store.as_ref().map_or(Ok(()), Store::close_blocking)?;
        Ok(self.journal.close_blocking()?)
    }
}
