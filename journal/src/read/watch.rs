//! How a cursor learns that the log changed beneath it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use crate::format::op::Op;

/// Shared between a cursor and the journal. Only `stirred` is used outside the journal's lock.
#[derive(Debug)]
pub(crate) struct Watch {
    /// Something happened, so what the cursor has read ahead may be stale.
    stirred: AtomicBool,
    /// The lowest index that a truncation has dropped.
    pub(super) cut: AtomicU64,
    pub(super) reset: AtomicBool,
    /// The cursor needs no record before this.
    pub(super) at: AtomicU64,
}

impl Watch {
    #[inline]
    pub(super) fn is_stirred(&self) -> bool {
        self.stirred.load(Acquire)
    }

    pub(crate) fn stands_through(&self, index: u64) -> bool {
        !self.reset.load(Relaxed) && self.cut.load(Relaxed) > index
    }

    pub(super) fn calm(&self) {
        self.stirred.store(false, Relaxed);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Watches(Vec<Weak<Watch>>);

impl Watches {
    pub(crate) fn add(&mut self, at: u64) -> Arc<Watch> {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|watch| watch.strong_count() > 0);
            // Room for as many again keeps this sweep rare.
            self.0.reserve(self.0.len());
        }
        let (stirred, reset) = Default::default();
        let watch = Arc::new(Watch { stirred, cut: u64::MAX.into(), reset, at: at.into() });
        self.0.push(Arc::downgrade(&watch));
        watch
    }

    fn live(&self) -> impl Iterator<Item = Arc<Watch>> {
        self.0.iter().filter_map(Weak::upgrade)
    }

    pub(crate) fn tell(&self, op: &Op) {
        match *op {
            Op::Cut { next, .. } => {
                self.live().for_each(|watch| _ = watch.cut.fetch_min(next, Relaxed))
            }
            Op::Reset { base: Some(_), .. } => {
                self.live().for_each(|watch| watch.reset.store(true, Relaxed))
            }
            Op::Compact { .. } => {}
            _ => return,
        }
        self.stir();
    }

    pub(crate) fn stir(&self) {
        self.live().for_each(|watch| watch.stirred.store(true, Release));
    }

    /// The first record that some cursor still needs.
    pub(crate) fn lowest(&self) -> Option<u64> {
        self.live().map(|watch| watch.at.load(Relaxed)).min()
    }
}
