//! How far a long job has come.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Hears how far a long job has come. The default hears nothing.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<Meter>>);

struct Meter {
    done: AtomicU64,
    total: AtomicU64,
    report: Box<dyn Fn(u64, u64) + Send + Sync>,
}

impl Progress {
    /// Calls `report` with the bytes done and the bytes known so far to need doing. It runs on
    /// the working threads, so it should be quick. Several may call it at once, and so a lower
    /// count may arrive after a higher.
    ///
    /// The counts add up over all jobs that are given this value or a clone.
    pub fn new(report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        let (done, total) = Default::default();
        Self(Some(Arc::new(Meter { done, total, report: Box::new(report) })))
    }
}

/// How a job reports to a [`Progress`].
pub trait ProgressExt {
    /// Adds to the bytes that need doing.
    fn expect(&self, bytes: u64);

    /// Adds to the bytes done.
    fn advance(&self, bytes: u64);
}

impl ProgressExt for Progress {
    fn expect(&self, bytes: u64) {
        if let Some(meter) = &self.0 {
            let total = meter.total.fetch_add(bytes, Relaxed).saturating_add(bytes);
            (meter.report)(meter.done.load(Relaxed), total);
        }
    }

    fn advance(&self, bytes: u64) {
        if let Some(meter) = &self.0 {
            let done = meter.done.fetch_add(bytes, Relaxed).saturating_add(bytes);
            (meter.report)(done, meter.total.load(Relaxed));
        }
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Progress").finish_non_exhaustive()
    }
}
