//! Whether a journal is open and sound. Every layer can ask without a lock.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use cairnlog_base::internal::{ErrorExt, Signal};
use cairnlog_base::{Error, ErrorKind, Result};

#[derive(Debug, Default)]
pub(crate) struct Status {
    closing: AtomicBool,
    /// Whether anyone has ever waited for `log_changed`. A set's member is told of commits only then.
    is_watched: AtomicBool,
    /// That of the shared journal, if this is a set's member. Its failure is the member's too.
    shared: Option<Arc<Status>>,
    /// What has stopped the journal for good.
    failure: OnceLock<Error>,
    /// The outcome of the close, once it is over.
    closed: OnceLock<Result<()>>,
    /// Notified when readers may see more, or the journal fails or closes.
    pub(crate) log_changed: Signal,
    /// Notified when background work has got further, or the journal fails or closes.
    pub(crate) work_done: Signal,
}

impl Status {
    pub(crate) fn within(shared: &Arc<Self>) -> Self {
        Self { shared: Some(Arc::clone(shared)), ..Self::default() }
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.is_watched.load(SeqCst)
    }

    /// Says whether this is the first call.
    pub(crate) fn watch(&self) -> bool {
        !self.is_watched() && !self.is_watched.swap(true, SeqCst)
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.closing.load(SeqCst)
    }

    pub(crate) fn failure(&self) -> Option<&Error> {
        self.failure.get().or_else(|| self.shared.as_ref()?.failure())
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        match self.is_open() {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Closed, "the journal is closed")),
        }
    }

    pub(crate) fn check_sound(&self) -> Result<()> {
        self.failure().map_or(Ok(()), |cause| {
            Err(cause.wrap(ErrorKind::Failed, "the journal has failed and must be reopened"))
        })
    }

    /// Checks that it is open and sound.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_open().and_then(|()| self.check_sound())
    }

    /// Says whether this is the first failure.
    pub(crate) fn fail(&self, cause: Error) -> bool {
        self.failure.set(cause).is_ok()
    }

    /// Says whether this is the first call.
    pub(crate) fn begin_close(&self) -> bool {
        !self.closing.swap(true, SeqCst)
    }

    pub(crate) fn end_close(&self, outcome: Result<()>) {
        self.closed.get_or_init(|| self.check_sound().and(outcome));
        self.notify_all();
    }

    pub(crate) async fn closed(&self) -> Result<()> {
        self.work_done.until(|| self.closed.get().cloned()).await
    }

    pub(crate) fn notify_all(&self) {
        self.log_changed.notify();
        self.work_done.notify();
    }
}
