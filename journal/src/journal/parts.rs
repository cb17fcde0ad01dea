//! What all handles on one journal share, and how it is closed.

use std::path::PathBuf;
use std::sync::Arc;

use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::Writer;
use crate::read::View;
use crate::recovery::OpenReport;

/// Dropping this closes the journal. Background work holds only the view or the writer.
pub(super) struct Parts {
    pub(super) view: Arc<View>,
    /// Absent in a read-only journal.
    pub(super) writer: Option<Arc<Writer>>,
    pub(super) absolute_dir: PathBuf,
    pub(super) report: OpenReport,
}

impl Parts {
    pub(super) fn writer(&self) -> Result<&Arc<Writer>> {
        let read_only = || Error::new(ErrorKind::ReadOnly, "the journal is open read-only");
        self.check_process().and(self.writer.as_ref().ok_or_else(read_only))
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
        if let Some(writer) = &self.writer {
            writer.committer().called_back().await;
        }
        outcome
    }

    /// Starts closing, unless that has begun. It then goes on by itself.
    fn begin_close(&self) {
        let (view, writer) = (Arc::clone(&self.view), self.writer.clone());
        if !view.status.begin_close() {
            return;
        }
        view.change().interrupt_readers();
        view.status.notify_all();
        drop(self.view.disk().spawn_task(async move {
            let outcome = match &writer {
                Some(writer) => writer.finish().await,
                None => Ok(()),
            };
            view.disk().clone().run(Lane::Commit, move || view.release(outcome)).await;
        }));
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        if self.check_process().is_err() {
            // Its files and locks are the parent's too.
            return std::mem::forget((Arc::clone(&self.view), self.writer.take()));
        }
        self.begin_close();
        let disk = self.view.disk();
        if !disk.in_job() && !std::thread::panicking() {
            // A failure was logged when it happened.
            _ = disk.block_on(self.view.status.closed());
        }
    }
}
