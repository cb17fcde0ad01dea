//! What all handles on one journal share, and how it is closed.

use std::path::PathBuf;
use std::sync::Arc;

use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::route::Route;
use crate::read::View;
use crate::recovery::OpenReport;

/// Dropping this closes the journal. Background work holds only the view or the writer.
pub(super) struct Parts {
    pub(super) view: Arc<View>,
    pub(super) route: Route,
    pub(super) absolute_dir: PathBuf,
    pub(super) report: OpenReport,
    /// Keeps a member's set open.
    pub(super) set: Option<Arc<dyn Send + Sync>>,
}

pub(super) fn read_only() -> Error {
    Error::new(ErrorKind::ReadOnly, "the journal is open read-only")
}

impl Parts {
    /// Fails unless batches can go anywhere.
    pub(super) fn route(&self) -> Result<&Route> {
        self.check_process()?;
        match self.view.options.read_only {
            true => Err(read_only()),
            false => Ok(&self.route),
        }
    }

    /// Refuses a forked child. Its copy of the state goes stale, and it has none of the threads.
    fn check_process(&self) -> Result<()> {
        let message = "the journal was opened before this process was forked";
        match self.view.disk().is_inherited() {
            true => Err(Error::new(ErrorKind::Closed, message)),
            false => Ok(()),
        }
    }

    pub(super) async fn close(&self) -> Result<()> {
        self.check_process()?;
        self.begin_close();
        let outcome = self.view.status.closed().await;
        if let Route::Own(writer) = &self.route {
            writer.committer().called_back().await;
        }
        outcome
    }

    /// Starts closing, unless that has begun. It then goes on by itself.
    pub(super) fn begin_close(&self) {
        let (view, route) = (Arc::clone(&self.view), self.route.clone());
        if !view.status.begin_close() {
            return;
        }
        view.change().interrupt_readers();
        view.status.notify_all();
        drop(self.view.disk().spawn_task(async move {
            let outcome = route.finish().await;
            view.disk().clone().run(Lane::Commit, move || view.release(outcome)).await;
        }));
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        if self.check_process().is_err() {
            // Its files and locks are the parent's too.
            return std::mem::forget((Arc::clone(&self.view), self.route.clone(), self.set.take()));
        }
        self.begin_close();
        let disk = self.view.disk();
        if !disk.in_job() && !std::thread::panicking() {
            // A failure was logged when it happened.
            _ = disk.block_on(self.view.status.closed());
        }
    }
}
