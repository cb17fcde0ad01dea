//! Stopping the journal for good, so that everyone who waits on it hears why.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::Lane;

use crate::shared::{Core, Shared};

/// Why a step in the background did not succeed.
#[derive(Debug)]
pub(crate) enum Setback {
    /// Nothing is lost or in doubt, so the step can be tried again.
    Passing(Error),
    /// The journal must stop.
    Fatal(Error),
}

impl Setback {
    /// For an error in opening a file, which has changed nothing.
    pub(super) fn unless_gone(error: Error) -> Self {
        if error.is_gone() { Self::Fatal(error) } else { Self::Passing(error) }
    }

    /// For an error in changing something that can be changed again.
    pub(super) fn unless_short(error: Error) -> Self {
        if error.shortage().is_some() { Self::Passing(error) } else { Self::Fatal(error) }
    }
}

impl From<Setback> for Error {
    fn from((Setback::Passing(error) | Setback::Fatal(error)): Setback) -> Self {
        error
    }
}

/// The failure that a panic amounts to.
pub fn panic_error(panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::new(ErrorKind::Failed, format!("cairnlog has panicked: {text}"))
}

impl Shared {
    /// Passes on what a step that must not fail gave, or else stops the journal.
    pub(super) fn check<T>(&self, core: &mut Core, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.fail(core, error)).ok()
    }

    pub(crate) fn fail(&self, core: &mut Core, error: Error) {
        if core.failure.is_none() {
            core.failure = Some(error.clone());
            core.writer.pipeline.abandon();
            tracing::error!(dir = %self.dir.display(), "the journal has failed: {error}");
        }
    }

    /// Runs `work`. If that panics, the journal fails before the panic goes on.
    pub(crate) fn guarded<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        self.guarded_then(work, || ())
    }

    /// The same, with something that must follow whether or not `work` panics.
    pub(super) fn guarded_then<T>(
        self: &Arc<Self>,
        work: impl FnOnce() -> T,
        then: impl FnOnce(),
    ) -> T {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        if let Err(panic) = &outcome {
            // The panic hook has reported it, and logging may be what panics.
            let mut core = self.core();
            core.failure.get_or_insert_with(|| panic_error(&**panic));
            core.writer.panicked = true;
            core.writer.pipeline.abandon();
            self.settle(core);
        }
        then();
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Runs blocking `work` on `lane`. `ended` then notes that it is over, even after a panic.
    pub(super) fn start_job(
        self: &Arc<Self>,
        lane: Lane,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
        ended: fn(&mut Core),
    ) {
        let this = Arc::clone(self);
        let job = move || {
            let end = || {
                let mut core = this.core();
                ended(&mut core);
                this.settle(core);
            };
            this.guarded_then(|| work(&this), || this.guarded(end));
        };
        self.disk.spawn(lane, Box::new(job));
    }
}
