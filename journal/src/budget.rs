//! The memory, descriptors and maps that journals share.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cairnlog_disk::internal::{DescriptorCache, PerProcess, lock, register_cache};

/// How many segments with many terms have those in memory at once.
const TERM_TABLES: usize = 8;

/// Limits that any number of journals share. Unless told otherwise, all journals of a process
/// draw on one budget of 256 MiB, 64 descriptors and 1,024 maps.
///
/// Clones share the limits. Setting one gives a budget of its own, so set them first.
#[derive(Clone, Debug)]
#[must_use]
pub struct Budget(Arc<Pools>);

#[derive(Debug)]
struct Pools {
    memory_limit: usize,
    memory: AtomicUsize,
    /// In microseconds of the disk's clock, plus one. Zero before the first.
    last_commit: AtomicU64,
    descriptors: Clock,
    maps: Clock,
    term_tables: Clock,
}

/// What a budget counts beside memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    Descriptor,
    Map,
    Terms,
}

/// Keeps resources only to save getting them again.
pub(crate) trait Holder: Send + Sync {
    /// Whether it was used since this was last asked.
    fn take_used(&self) -> bool;

    fn give_back(&self, resource: Resource);
}

/// The holders of one kind of resource, in the order in which they are asked for it back.
#[derive(Debug)]
struct Clock {
    limit: usize,
    holders: Mutex<VecDeque<Weak<dyn Holder>>>,
}

impl Default for Budget {
    /// A budget of its own, with the default limits.
    fn default() -> Self {
        Self::new(256 << 20, 64, 1024)
    }
}

impl Budget {
    /// The memory for queued batches and cached records. Past it, a journal caches nothing and
    /// queues little.
    pub fn memory(self, bytes: usize) -> Self {
        Self::new(bytes, self.0.descriptors.limit, self.0.maps.limit)
    }

    /// The descriptors that stay open for reading. They are closed if the process runs out.
    pub fn descriptors(self, count: usize) -> Self {
        Self::new(self.0.memory_limit, count, self.0.maps.limit)
    }

    /// The maps that stay open, apart from those that records in use keep alive.
    pub fn maps(self, count: usize) -> Self {
        Self::new(self.0.memory_limit, self.0.descriptors.limit, count)
    }

    fn new(memory: usize, descriptors: usize, maps: usize) -> Self {
        let clock = |limit| Clock { limit, holders: Mutex::default() };
        let pools = Arc::new(Pools {
            memory_limit: memory,
            memory: AtomicUsize::new(0),
            last_commit: AtomicU64::new(0),
            descriptors: clock(descriptors),
            maps: clock(maps),
            term_tables: clock(TERM_TABLES),
        });
        register_cache(Arc::<Pools>::downgrade(&pools));
        Self(pools)
    }

    /// The memory that its journals use now for queued batches and cached records.
    pub fn memory_used(&self) -> usize {
        self.0.memory.load(Relaxed)
    }

    pub(crate) fn note_commit(&self, now: Duration) {
        self.0.last_commit.store((now.as_micros() as u64).saturating_add(1), Relaxed);
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.memory_used() > self.0.memory_limit
    }

    pub(crate) fn charge(&self, bytes: usize) {
        self.0.memory.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn refund(&self, bytes: usize) {
        self.0.memory.fetch_sub(bytes, Relaxed);
    }

    /// Counts `bytes` for as long as the result lives.
    pub(crate) fn lend(&self, bytes: usize) -> Loan {
        self.charge(bytes);
        Loan { budget: self.clone(), bytes }
    }

    /// Counts a resource that `holder` has taken, and takes one back if that makes too many.
    pub(crate) fn admit(&self, resource: Resource, holder: Weak<dyn Holder>) {
        let clock = match resource {
            Resource::Descriptor => &self.0.descriptors,
            Resource::Map => &self.0.maps,
            Resource::Terms => &self.0.term_tables,
        };
        let mut holders = lock(&clock.holders);
        holders.push_back(holder);
        let mut reprieves = holders.len();
        while holders.len() > clock.limit {
            let Some(holder) = holders.pop_front().and_then(|weak| weak.upgrade()) else {
                continue;
            };
            if reprieves > 0 && holder.take_used() {
                reprieves -= 1;
                holders.push_back(Arc::downgrade(&holder));
            } else {
                drop(holders);
                return holder.give_back(resource);
            }
        }
    }
}

/// What a store needs of its journal's [`Budget`].
pub trait BudgetExt {
    /// The budget of journals that are given none.
    fn process_wide() -> Self;

    /// When one of its journals last committed, by the disk's clock.
    fn last_commit(&self) -> Option<Duration>;
}

impl BudgetExt for Budget {
    fn process_wide() -> Self {
        static BUDGET: PerProcess<Budget> = PerProcess::new();
        BUDGET.get(Self::default).clone()
    }

    fn last_commit(&self) -> Option<Duration> {
        self.0.last_commit.load(Relaxed).checked_sub(1).map(Duration::from_micros)
    }
}

impl DescriptorCache for Pools {
    fn clear(&self) {
        let holders = std::mem::take(&mut *lock(&self.descriptors.holders));
        holders.iter().filter_map(Weak::upgrade).for_each(|it| it.give_back(Resource::Descriptor));
    }
}

/// Memory that a budget counts until this is dropped.
#[derive(Debug)]
pub(crate) struct Loan {
    budget: Budget,
    bytes: usize,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.budget.refund(self.bytes);
    }
}
