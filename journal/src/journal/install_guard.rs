//! Lets a store make a batch and a change of its own one crash-atomic step.
//!
//! The store announces the batch, which makes it durable as an intent without carrying it out;
//! makes its own change; and then fulfils the intent. After a crash it finds the intent, and
//! fulfils or cancels it.

use std::sync::Arc;

use bytes::Bytes;
use cairnlog_base::Result;

use super::route::{Right, Route};
use super::{Journal, look_up};
use crate::commit::{InLine, Lead};
use crate::format::intent::Intent;
use crate::format::op::Op;
use crate::format::time::Time;
use crate::log::{Batch, Frozen, Lookups};
use crate::read::View;

/// While this lives, all other submits wait, and so do a close and any rise of the commit index.
#[derive(Debug)]
pub struct InstallGuard {
    view: Arc<View>,
    right: Right,
}

impl InstallGuard {
    pub(crate) async fn take(journal: &Journal) -> Result<Self> {
        let right = match journal.parts.route()? {
            Route::Set(member) => {
                member.exclude().await.map(|()| Right::Member(Arc::clone(member)))?
            }
            _ => {
                let writer = journal.writer()?;
                Right::Line(Arc::clone(writer), InLine::reserve(writer.committer()).await?)
            }
        };
        journal.view().change().defer_commits();
        Ok(Self { view: Arc::clone(journal.view()), right })
    }

    /// Checks `batch` and makes it durable as an intent, with the store's `note`.
    pub async fn announce(&self, note: &[u8], batch: Batch) -> Result<()> {
        let (view, mut lookups) = (&self.view, Lookups::default());
        let batch = batch.freeze(view.options.max_batch_bytes)?;
        let now = Time::of(view.disk().clock());
        let resolve = |lookups: &mut _| view.log().resolve(&batch, lookups, now);
        let ops = loop {
            match resolve(&mut lookups)? {
                Some(resolved) => break resolved.ops,
                None => look_up(view, &mut lookups).await?,
            }
        };
        self.write(Vec::new(), Intent { note: Bytes::copy_from_slice(note), ops }.encode()).await
    }

    /// Carries out the announced batch, durably.
    pub async fn fulfil(&self) -> Result<()> {
        let intent = Intent::decode(&self.view.log().state().named.intent)?;
        self.write(intent.unwrap_or_default().ops, Bytes::new()).await
    }

    /// Drops the announced batch, durably.
    pub async fn cancel(&self) -> Result<()> {
        self.write(Vec::new(), Bytes::new()).await
    }

    async fn write(&self, mut ops: Vec<(Op, Bytes)>, intent: Bytes) -> Result<()> {
        ops.push((Op::Intent { intent }, Bytes::new()));
        let batch = Frozen::of(ops);
        let accepted = match &self.right {
            Right::Line(writer, place) => writer.submit_from(place, &batch).await?,
            Right::Member(member) => member.submit(&batch, Lead::Library, true).await?,
        };
        accepted.durable().await
    }
}

impl Drop for InstallGuard {
    fn drop(&mut self) {
        let route = match &self.right {
            Right::Line(writer, _) => Route::Own(Arc::clone(writer)),
            Right::Member(member) => Route::Set(Arc::clone(member)),
        };
        let deferred = self.view.change().resume_commits();
        if let Some(through) = deferred {
            // It was valid when it was asked for, and a crash could have set it back too.
            _ = route.advance(&self.view, |log| log.advance_commit(through));
        }
        if let Route::Set(member) = route {
            member.readmit();
        }
    }
}
