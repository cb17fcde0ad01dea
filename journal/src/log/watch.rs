//! How a reader learns that the log has changed beneath it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};

use cairnlog_disk::internal::lock;

use crate::format::op::Op;

/// What has been dropped from the log since a reader began, and how far that reader has come.
#[derive(Debug)]
pub(crate) struct Watch {
    /// Whether what the reader has read ahead may be stale. Only this is used outside the lock.
    changed: AtomicBool,
    /// The lowest index that a truncation has dropped.
    cut: AtomicU64,
    reset: AtomicBool,
    /// The reader needs no record before this.
    at: AtomicU64,
}

impl Watch {
    #[inline]
    pub(crate) fn has_changed(&self) -> bool {
        self.changed.load(Acquire)
    }

    /// Notes that the reader has looked at the log again, and needs no record before `at`.
    pub(crate) fn acknowledge(&self, at: u64) {
        self.changed.store(false, Relaxed);
        self.at.store(at, Relaxed);
    }

    pub(crate) fn was_reset(&self) -> bool {
        self.reset.load(Relaxed)
    }

    /// The lowest index that a truncation has dropped, or else `u64::MAX`.
    pub(crate) fn cut(&self) -> u64 {
        self.cut.load(Relaxed)
    }

    pub(crate) fn forget_cut(&self) {
        self.cut.store(u64::MAX, Relaxed);
    }

    /// Whether record `index` and those before it are the ones that they were.
    pub(crate) fn stands_through(&self, index: u64) -> bool {
        !self.was_reset() && self.cut() > index
    }
}

/// It has a lock of its own, so that a reader can join while others are reading.
#[derive(Debug, Default)]
pub(super) struct Watches(Mutex<Vec<Weak<Watch>>>);

impl Watches {
    pub(super) fn add(&self, at: u64) -> Arc<Watch> {
        let mut all = lock(&self.0);
        if all.len() == all.capacity() {
            all.retain(|watch| watch.strong_count() > 0);
            // Room for as many again keeps this sweep rare.
            let live = all.len();
            all.reserve(live);
        }
        let (changed, reset) = Default::default();
        let watch = Arc::new(Watch { changed, cut: u64::MAX.into(), reset, at: at.into() });
        all.push(Arc::downgrade(&watch));
        watch
    }

    pub(super) fn tell(&self, op: &Op) {
        match *op {
            Op::Cut { next, .. } => self.change(|watch| _ = watch.cut.fetch_min(next, Relaxed)),
            Op::Reset { base: Some(_), .. } => self.change(|it| it.reset.store(true, Relaxed)),
            Op::Compact { .. } => self.change(|_| ()),
            _ => {}
        }
    }

    /// Changes each watch, and has its reader look at the log again.
    pub(super) fn change(&self, change: impl Fn(&Watch)) {
        for watch in lock(&self.0).iter().filter_map(Weak::upgrade) {
            change(&watch);
            watch.changed.store(true, Release);
        }
    }

    /// The first record that some reader still needs.
    pub(super) fn lowest(&self) -> Option<u64> {
        lock(&self.0).iter().filter_map(Weak::upgrade).map(|watch| watch.at.load(Relaxed)).min()
    }
}
