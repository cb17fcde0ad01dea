//! What follows a change among the snapshots: quarantine, retention and compaction.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use crate::inner::{Inner, Timing};
use crate::install::starts_after;
use crate::{Batch, Error, ErrorKind, Result, SnapshotEvent, SnapshotId};

impl Inner {
    /// Sets aside damaged snapshots that nothing depends on, asks for a snapshot if one is needed,
    /// and tells the journal what it must keep. Needs the turn.
    pub(crate) async fn heal(&self) -> Result<()> {
        // Replaying the whole log would not give the state of a snapshot that sits just before it.
        // The log says so only once that is durable, or a failed attempt would leave it in need.
        let mut snapshots = self.standing().snapshots.into_iter();
        if let Some(seed) = snapshots.find(|it| starts_after(&self.journal, it.processed_index)) {
            let go_on = Batch::new().go_on_from(seed.id.index(), seed.id.term());
            tolerate(self.write(go_on).await.map(drop), "give the log a base")?;
        }
        self.reserve_for_checkpoints();
        self.journal.limit_compaction(self.standing().first_needed());
        for id in self.standing().dispensable() {
            tolerate(self.snapshots.quarantine(id).await.map(drop), "quarantine a snapshot")?;
        }
        if let Some(through) = self.standing().need() {
            tracing::error!(dir = %self.dir.display(), through, "the store needs a snapshot");
            self.snapshots.request_snapshot();
        }
        Ok(())
    }

    /// Follows a new snapshot, which is safe whatever comes of this. Needs the turn.
    pub(crate) async fn tidy(&self, id: SnapshotId, took: Option<Duration>) {
        let timing = Timing { id, at: self.disk().now(), age: Duration::ZERO, took };
        self.update(|state| {
            state.has_persisted = true;
            state.latest = state.latest.filter(|latest| latest.id == id).or(Some(timing));
        });
        let tidied = async {
            self.heal().await?;
            tolerate(self.snapshots.apply_retention().await, "delete old snapshots")?;
            self.compact().await
        };
        // What is left over is a failure of the whole store, which the next call reports.
        _ = tidied.await;
    }

    /// Compacts as far as the snapshots and holds allow, if the options say so. Needs the turn.
    async fn compact(&self) -> Result<()> {
        loop {
            let standing = self.standing();
            self.journal.limit_compaction(standing.first_needed());
            let (keep_from, _) = standing.compaction();
            if !self.auto_compact || keep_from <= standing.committed.start {
                return Ok(());
            }
            match self.write(Batch::new().compact_through(keep_from - 1)).await {
                // A hold has come in between.
                Err(error)
                    if error.kind() == ErrorKind::Protected
                        && self.standing().compaction().0 < keep_from => {}
                Ok(()) => {
                    tracing::info!(dir = %self.dir.display(), first_index = keep_from, "compacted");
                    return Ok(());
                }
                Err(error) => return tolerate(Err(error), "compact"),
            }
        }
    }

    /// Needs the turn.
    pub(crate) async fn delete(&self, id: SnapshotId, force: bool) -> Result<()> {
        // Meanwhile nobody may compact on the strength of this snapshot.
        self.journal.limit_compaction(0);
        let deleted = async {
            self.check_deletable(id, force)?;
            self.snapshots.delete(id).await
        }
        .await;
        deleted.and(self.heal().await)
    }

    fn check_deletable(&self, id: SnapshotId, force: bool) -> Result<()> {
        let mut without = self.standing();
        without.snapshots.retain(|snapshot| snapshot.id != id);
        let standing = self.standing();
        let processed =
            standing.newest().filter(|newest| newest.id == id).map(|s| s.processed_index);
        let ahead = processed.is_some_and(|index| index >= standing.committed.end);
        if !force && processed.is_some() && (ahead || without.need().is_some()) {
            let message = format!("the log depends on snapshot {id}: without it the state is lost");
            return Err(Error::new(ErrorKind::Protected, message));
        }
        Ok(())
    }

    /// Reacts to what happens to the snapshots in the background, until they are closed.
    pub(crate) async fn watch(self: &Arc<Self>) {
        let mut listener = self.snapshots.listen();
        let react = async {
            while let Some(event) = listener.recv().await {
                let removed = match event {
                    SnapshotEvent::Damaged { .. } => false,
                    SnapshotEvent::Removed(_) | SnapshotEvent::Lagged => true,
                    _ => continue,
                };
                // Retention may delete late. Compaction follows only a snapshot of this run.
                let compacts = removed && self.state().has_persisted;
                let step = move |this: Arc<Self>| async move {
                    this.heal().await?;
                    if compacts { this.compact().await } else { Ok(()) }
                };
                _ = self.in_turn(step).await;
                self.changed.notify(usize::MAX);
            }
        };
        let fail = async {
            self.snapshots.failed().await;
            self.share_failure();
        };
        future::or(react, fail).await;
    }
}

/// Turns an error into a warning, unless it is the end of the store.
fn tolerate(result: Result<()>, what: &str) -> Result<()> {
    use ErrorKind::{Closed, Failed, OutcomeUnknown};
    match result {
        Err(error) if !matches!(error.kind(), Closed | Failed | OutcomeUnknown) => {
            tracing::warn!(%error, "cannot {what}; the next snapshot will try again");
            Ok(())
        }
        result => result,
    }
}
