//! The right to change how the log and the snapshots stand to each other, or to rely on it.

use std::ops::Deref;
use std::sync::Arc;

use crate::parts::Parts;
use crate::{Result, tidy};

/// One at a time has it. It gives the store's parts.
#[derive(Debug)]
pub(crate) struct Turn {
    parts: Arc<Parts>,
    _taken: cairnlog_base::internal::Turn,
}

impl Turn {
    /// Only work that the library polls may await while it has the turn.
    pub(crate) async fn take(parts: &Arc<Parts>) -> Self {
        Self { _taken: parts.turns.take().await, parts: Arc::clone(parts) }
    }

    /// Makes a change in its turn and to its end, whether or not the caller waits.
    pub(crate) async fn change<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        parts: &Arc<Parts>,
        step: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> Result<T> {
        parts.check_process()?;
        let this = Arc::clone(parts);
        let task = async move {
            let turn = Arc::new(Self::take(&this).await);
            turn.check_writable()?;
            tidy::reserve_for_checkpoints(&turn);
            let outcome = turn.guarded(step(Arc::clone(&turn))).await;
            turn.share_failure();
            outcome
        };
        parts.spawn(task).await
    }
}

impl Deref for Turn {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.parts
    }
}
