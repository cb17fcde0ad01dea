//! Whether a store is still open, and whether what `recover` gave is still in step with it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use cairnlog_base::internal::Signal;

use crate::{Error, ErrorKind, Result};

/// Counts installs. State that was built before one is stale after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Generation(u64);

#[derive(Debug, Default)]
pub(crate) struct Life {
    generation: AtomicU64,
    stopping: AtomicBool,
    /// Whether the snapshots have been closed.
    ended: AtomicBool,
    tasks: Arc<Tasks>,
    /// Notified at an install, at the close, and at whatever may change the store's health.
    pub(crate) changed: Signal,
}

/// The tasks that hold a store's parts, or its journal.
#[derive(Debug, Default)]
struct Tasks {
    count: AtomicU64,
    ended: Signal,
}

/// Counts as one of them until it is dropped.
pub(crate) struct Running(Arc<Tasks>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.count.fetch_sub(1, SeqCst);
        self.0.ended.notify();
    }
}

impl Life {
    pub(crate) fn begin_task(&self) -> Running {
        self.tasks.count.fetch_add(1, SeqCst);
        Running(Arc::clone(&self.tasks))
    }

    pub(crate) async fn tasks_ended(&self) {
        self.tasks.ended.until(|| (self.tasks.count.load(SeqCst) == 0).then_some(())).await;
    }

    pub(crate) fn generation(&self) -> Generation {
        Generation(self.generation.load(SeqCst))
    }

    pub(crate) fn begin_generation(&self) {
        self.generation.fetch_add(1, SeqCst);
        self.changed.notify();
    }

    pub(crate) fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.changed.notify();
    }

    pub(crate) fn end(&self) {
        self.ended.store(true, SeqCst);
        self.changed.notify();
    }

    pub(crate) async fn ended(&self) {
        self.changed.until(|| self.ended.load(SeqCst).then_some(())).await;
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        match self.stopping.load(SeqCst) {
            true => Err(Error::new(ErrorKind::Closed, "the store is closed")),
            false => Ok(()),
        }
    }

    pub(crate) fn check(&self, generation: Generation) -> Result<()> {
        self.check_open()?;
        if generation == self.generation() {
            return Ok(());
        }
        let message = "a snapshot was installed, so the state must be recovered again";
        Err(Error::new(ErrorKind::Reset, message))
    }

    /// Resolves, with the reason, once handles of `generation` are dead.
    pub(crate) async fn outlived(&self, generation: Generation) -> Error {
        self.changed.until(|| self.check(generation).err()).await
    }

    /// Gives up `work` once the store stops.
    pub(crate) async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let stopped = async { Err(self.changed.until(|| self.check_open().err()).await) };
        futures_lite::future::or(work, stopped).await
    }
}
