//! Waiting for damage to be found.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_lite::future;

use crate::read::View;

/// Tells readers that damage which they meet is about to be healed.
#[derive(Debug)]
pub struct DamageWatch(Arc<View>);

/// The log that hears of all damage: a set's shared journal, or else the log itself.
fn head_of(view: &View) -> &View {
    view.host.as_ref().map_or(view, |host| host.shared())
}

impl DamageWatch {
    pub(crate) fn new(view: &Arc<View>) -> Self {
        view.suspects.healers.fetch_add(1, SeqCst);
        Self(Arc::clone(view))
    }

    pub(crate) fn is_kept(view: &View) -> bool {
        [view, head_of(view)].iter().any(|it| it.suspects.healers.load(SeqCst) > 0)
    }

    /// Whether damage has been found in the log, or in its shared journal, and is not yet healed.
    pub fn has_suspects(&self) -> bool {
        [&self.0, head_of(&self.0)].iter().any(|it| !it.suspects.segments().is_empty())
    }

    /// Resolves with true at the first finding from now on, anywhere in its set, and with false when
    /// the journal has failed or closed.
    pub fn next_finding(&self) -> impl Future<Output = bool> + Send + '_ {
        let (found, status) = (head_of(&self.0).suspects.found.listen(), &self.0.status);
        let ended = status.work_done.until(|| status.check().is_err().then_some(false));
        future::or(ended, async {
            found.await;
            true
        })
    }
}

impl Drop for DamageWatch {
    fn drop(&mut self) {
        self.0.suspects.healers.fetch_sub(1, SeqCst);
    }
}
