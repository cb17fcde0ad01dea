//! How far a long job has come.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::signal::Signal;
use crate::{Error, ErrorKind, Result};

/// Hears how far a long job has come. The default hears nothing.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<Meter>>);

struct Meter {
    done: AtomicU64,
    total: AtomicU64,
    report: Box<dyn Fn(u64, u64) + Send + Sync>,
    is_cancelled: AtomicBool,
    cancelled: Signal,
}

impl Progress {
    /// Calls `report` with the bytes done and the bytes known so far to need doing. It runs on
    /// the working threads, so it should be quick. Several may call it at once, and so a lower
    /// count may arrive after a higher.
    ///
    /// The counts add up over all jobs that are given this value or a clone.
    pub fn new(report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        let (done, total, is_cancelled, cancelled) = Default::default();
        Self(Some(Arc::new(Meter {
            done,
            total,
            report: Box::new(report),
            is_cancelled,
            cancelled,
        })))
    }

    /// Has the jobs that are given this value or a clone tidy up and then fail with
    /// [`Aborted`](ErrorKind::Aborted), from now on. Backups, restores, healing, probes, and the
    /// copying and hashing of a snapshot's files heed it, and an archiver stops. On the default value
    /// it does nothing.
    pub fn cancel(&self) {
        if let Some(meter) = &self.0 {
            meter.is_cancelled.store(true, SeqCst);
            meter.cancelled.notify();
        }
    }
}

/// How a job reports to a [`Progress`].
pub trait ProgressExt {
    /// Adds to the bytes that need doing.
    fn expect(&self, bytes: u64);

    /// Adds to the bytes done.
    fn advance(&self, bytes: u64);

    /// Fails if the job is cancelled.
    fn check(&self) -> Result<()>;

    /// Resolves once it is.
    fn cancelled(&self) -> impl Future<Output = ()> + Send;
}

impl ProgressExt for Progress {
    fn check(&self) -> Result<()> {
        match self.0.as_ref().is_some_and(|meter| meter.is_cancelled.load(SeqCst)) {
            true => Err(Error::new(ErrorKind::Aborted, "the call was cancelled")),
            false => Ok(()),
        }
    }

    async fn cancelled(&self) {
        let Some(meter) = &self.0 else { return std::future::pending().await };
        meter.cancelled.until(|| self.check().err().map(drop)).await;
    }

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
