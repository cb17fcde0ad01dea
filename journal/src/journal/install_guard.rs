//! Lets a store make a batch and a change of its own one crash-atomic step.
//!
//! The store announces the batch, which makes it durable as an intent without carrying it out;
//! makes its own change; and then fulfils the intent. After a crash it finds the intent, and
//! fulfils or cancels it.

use std::sync::Arc;

use bytes::Bytes;
use cairnlog_base::Result;

use super::Writer;
use crate::commit::InLine;
use crate::format::intent::Intent;
use crate::format::op::Op;
use crate::log::{Batch, Frozen, Lookups};

/// While this lives, all other submits wait, and so do a close and any rise of the commit index.
#[derive(Debug)]
pub struct InstallGuard {
    writer: Arc<Writer>,
    place: InLine,
}

impl InstallGuard {
    pub(crate) async fn take(writer: &Arc<Writer>) -> Result<Self> {
        let place = InLine::reserve(writer.committer()).await?;
        writer.view().change().defer_commits();
        Ok(Self { writer: Arc::clone(writer), place })
    }

    /// Checks `batch` and makes it durable as an intent, with the store's `note`.
    pub async fn announce(&self, note: &[u8], batch: Batch) -> Result<()> {
        let (view, mut lookups) = (self.writer.view(), Lookups::default());
        let batch = batch.freeze(view.options.max_batch_bytes)?;
        let resolve = |lookups: &mut _| view.log().resolve(&batch, lookups);
        let ops = loop {
            match resolve(&mut lookups)? {
                Some(resolved) => break resolved.ops,
                None => self.writer.look_up(&mut lookups).await?,
            }
        };
        self.write(Vec::new(), Intent { note: Bytes::copy_from_slice(note), ops }.encode()).await
    }

    /// Carries out the announced batch, durably.
    pub async fn fulfil(&self) -> Result<()> {
        let intent = Intent::decode(&self.writer.view().log().state().named.intent)?;
        self.write(intent.unwrap_or_default().ops, Bytes::new()).await
    }

    /// Drops the announced batch, durably.
    pub async fn cancel(&self) -> Result<()> {
        self.write(Vec::new(), Bytes::new()).await
    }

    async fn write(&self, mut ops: Vec<(Op, Bytes)>, intent: Bytes) -> Result<()> {
        ops.push((Op::Intent { intent }, Bytes::new()));
        self.writer.submit_from(&self.place, &Frozen::of(ops)).await?.durable().await
    }
}

impl Drop for InstallGuard {
    fn drop(&mut self) {
        let deferred = self.writer.view().change().resume_commits();
        if let Some(through) = deferred {
            // It was valid when it was asked for, and a crash could have set it back too.
            _ = self.writer.advance(|log| log.advance_commit(through));
        }
    }
}
