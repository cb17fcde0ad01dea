//! The committer's part in erasing compacted records: the files that are no segments.

use std::sync::Arc;

use cairnlog_base::{Error, ErrorKind, Result};

use super::Committer;
use crate::segment::{Pins, pinned};

/// While this lives, no file with old records in it is kept for reuse, and a close waits.
#[derive(Debug)]
pub(crate) struct Erasure(Arc<Committer>);

impl Erasure {
    pub(crate) fn begin(committer: &Arc<Committer>) -> Result<Self> {
        let mut state = committer.lock();
        committer.status.check()?;
        state.allocator().begin_erasure();
        committer.settle(state);
        Ok(Self(Arc::clone(committer)))
    }

    pub(crate) fn pins(&self) -> &Pins {
        self.0.pins()
    }

    /// Waits until all that was accepted is durable, and its garbage and all recycled spares are gone.
    pub(crate) async fn remove_old_files(&self) -> Result<()> {
        let committer = &self.0;
        committer.all_accepted().durable().await?;
        let is_over = || {
            let mut state = committer.lock();
            match committer.status.check() {
                Ok(()) if !state.has_removed_old_files() => None,
                Ok(()) if state.allocator().has_stuck_garbage() => {
                    Some(Err(pinned(&committer.dir)))
                }
                Ok(()) if state.has_durable_garbage() => Some(Err(Error::new(
                    ErrorKind::Io,
                    "old segments stay until the watermark can be saved",
                ))),
                outcome => Some(outcome),
            }
        };
        committer.status.work_done.until(is_over).await
    }
}

impl Drop for Erasure {
    fn drop(&mut self) {
        self.0.lock().allocator().end_erasure();
        self.0.status.work_done.notify();
    }
}
