//! What the stores of a process share.

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_base::internal::RateLimit;
use cairnlog_disk::internal::{PerProcess, lock};
use cairnlog_journal::internal::BudgetExt;

use crate::director::Permits;

/// Limits that any number of stores share. Clones share them too.
///
/// Unless told otherwise, all stores of a process draw on one budget with the default limits.
#[derive(Clone, Debug)]
#[must_use]
pub struct Budget {
    pub(crate) journal: cairnlog_journal::Budget,
    scrub: Arc<Mutex<RateLimit>>,
    pub(crate) snapshots: Arc<Permits>,
    snapshot_rate: Option<Arc<Mutex<RateLimit>>>,
}

/// Work on snapshots is paced until this long after a commit.
const BUSY: Duration = Duration::from_millis(100);

fn even_limit(bytes_per_second: u64) -> Option<Arc<Mutex<RateLimit>>> {
    NonZeroU64::new(bytes_per_second).map(|rate| Arc::new(Mutex::new(RateLimit::new(rate).even())))
}

impl Default for Budget {
    /// A budget of its own, with the default limits.
    fn default() -> Self {
        let scrub = RateLimit::new(const { NonZeroU64::new(16 << 20).unwrap() });
        Self {
            journal: cairnlog_journal::Budget::default(),
            scrub: Arc::new(Mutex::new(scrub)),
            snapshots: Permits::lapsing(2),
            snapshot_rate: even_limit(100 << 20),
        }
    }
}

impl Budget {
    pub(crate) fn process_wide() -> Self {
        static BUDGET: PerProcess<Budget> = PerProcess::new();
        let make = || Self { journal: cairnlog_journal::Budget::process_wide(), ..Self::default() };
        BUDGET.get(make).clone()
    }

    /// The memory for queued batches and cached records; 256 MiB by default. Past it, a store
    /// caches nothing and queues little.
    pub fn memory(self, bytes: usize) -> Self {
        Self { journal: self.journal.memory(bytes), ..self }
    }

    /// The descriptors that stay open for reading; 64 by default. They are closed if the process
    /// runs out.
    pub fn descriptors(self, count: usize) -> Self {
        Self { journal: self.journal.descriptors(count), ..self }
    }

    /// The maps that stay open, apart from those that records in use keep alive; 1,024 by default.
    pub fn maps(self, count: usize) -> Self {
        Self { journal: self.journal.maps(count), ..self }
    }

    /// The bytes a second that scrubs read; 16 MiB by default. 0 means no limit.
    pub fn scrub_rate(self, bytes_per_second: u64) -> Self {
        let rate = NonZeroU64::new(bytes_per_second).unwrap_or(NonZeroU64::MAX);
        Self { scrub: Arc::new(Mutex::new(RateLimit::new(rate))), ..self }
    }

    /// The bytes a second that [`copy_from`](crate::Pending::copy_from), persisting and sending
    /// work through together while any of its stores is committing, so that commits stay quick;
    /// 100 MiB by default. 0 means no limit.
    ///
    /// Freeing a deleted snapshot's large files counts too, at an eighth of their bytes.
    ///
    /// Without commits that work runs at full speed, and receiving always does.
    pub fn snapshot_rate(self, bytes_per_second: u64) -> Self {
        Self { snapshot_rate: even_limit(bytes_per_second), ..self }
    }

    /// How many directors may be taking a snapshot at once, at least 1.
    ///
    /// By default it is 2, not counting any whose files have not grown for three seconds, so that
    /// a callback which hangs holds up no other store. A limit that is set here is strict: such a
    /// callback then counts until its timeout.
    pub fn concurrent_snapshots(self, count: usize) -> Self {
        Self { snapshots: Permits::strict(count.max(1)), ..self }
    }

    /// The memory that its stores use now for queued batches and cached records.
    pub fn memory_used(&self) -> usize {
        self.journal.memory_used()
    }

    /// How long a scrub that has just read `bytes` must pause.
    pub(crate) fn charge_scrub(&self, now: Duration, bytes: u64) -> Duration {
        lock(&self.scrub).charge(now, bytes)
    }

    /// How long work on a snapshot must pause after `bytes`. Nothing while there are no commits.
    pub(crate) fn charge_snapshot(&self, now: Duration, bytes: u64) -> Option<Duration> {
        self.journal.last_commit().filter(|&last| now.abs_diff(last) < BUSY)?;
        Some(lock(self.snapshot_rate.as_ref()?).charge(now, bytes))
    }
}
