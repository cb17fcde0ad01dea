//! What follows a change among the snapshots: quarantine, deleting old ones, and compaction.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_base::internal::lock;
use cairnlog_journal::internal::{JournalExt, go_on_from};
use cairnlog_snapshot::internal::SnapshotsExt;
use futures_lite::future;

use crate::figures::Timing;
use crate::inventory::starts_after;
use crate::parts::Parts;
use crate::turn::Turn;
use crate::{Batch, Blocker, Error, ErrorKind, Result, Snapshot, SnapshotEvent, SnapshotId};

#[derive(Debug, Default)]
pub(crate) struct Tidying {
    auto_compact: bool,
    /// Compaction follows only a snapshot of this run.
    has_persisted: AtomicBool,
    /// The record before which an archiver has last stopped a compaction.
    held_back_at: Mutex<Option<u64>>,
    /// The snapshots that open checkpoints keep.
    checkpointed: Mutex<Vec<Snapshot>>,
}

impl Tidying {
    pub(crate) fn new(auto_compact: bool) -> Self {
        Self { auto_compact, ..Self::default() }
    }

    pub(crate) fn auto_compacts(&self) -> bool {
        self.auto_compact
    }
}

/// The first record that compaction must keep, unless it is forced.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Floor {
    /// The first that the snapshots need.
    Snapshots,
    /// This one, while the snapshots are changing.
    At(u64),
}

/// The one place where a store tells its journal how far it may be compacted.
pub(crate) fn set_compaction_floor(turn: &Turn, floor: Floor) {
    turn.journal.set_compaction_floor(match floor {
        Floor::Snapshots => turn.inventory().first_needed(),
        Floor::At(index) => index,
    });
}

/// Reserves the newest snapshot before each checkpoint, which a backup at it needs, and lets go of
/// the others.
///
/// Doing so at the start of each change is early enough: a snapshot is published only in a turn
/// that begins after its last-written record, and so its checkpoints, were accepted.
pub(crate) fn reserve_for_checkpoints(turn: &Turn) {
    let (holds, inventory) = (turn.journal.holds(), turn.inventory());
    let serving = |index| inventory.usable().rfind(|s| s.last_written_index < index);
    let needed = holds.iter().filter_map(|hold| serving(hold.checkpoint?));
    let reserved = needed.filter_map(|snapshot| turn.snapshots.get(snapshot.id).ok()).collect();
    // Dropped outside the lock, since that may start retention.
    let _before = std::mem::replace(&mut *lock(&turn.tidying.checkpointed), reserved);
}

/// Sets aside damaged snapshots that nothing depends on, asks for a snapshot if one is needed,
/// and tells the journal what it must keep.
pub(crate) async fn heal(turn: &Turn) -> Result<()> {
    // Replaying the whole log would not give the state of a snapshot that sits just before it.
    // The log says so only once that is durable, or a failed attempt would leave it in need.
    let mut snapshots = turn.inventory().snapshots.into_iter();
    if let Some(seed) = snapshots.find(|it| starts_after(&turn.journal, it.processed_index)) {
        let go_on = go_on_from(seed.id.index(), seed.id.term());
        tolerate(turn.write(go_on).await.map(drop), "give the log a base")?;
    }
    reserve_for_checkpoints(turn);
    set_compaction_floor(turn, Floor::Snapshots);
    for id in turn.inventory().dispensable() {
        tolerate(turn.snapshots.quarantine(id).await.map(drop), "quarantine a snapshot")?;
    }
    if let Some(through) = turn.inventory().need() {
        tracing::error!(dir = %turn.dir.display(), through, "the store needs a snapshot");
        turn.snapshots.request_snapshot();
    }
    Ok(())
}

/// Follows a new snapshot, which is safe whatever comes of this.
pub(crate) async fn after_snapshot(turn: &Turn, id: SnapshotId, took: Option<Duration>) {
    let timing = Timing { id, at: turn.disk().now(), age: Duration::ZERO, took };
    turn.tidying.has_persisted.store(true, SeqCst);
    let latest = turn.figures().latest.filter(|latest| latest.id == id);
    turn.figures().latest = latest.or(Some(timing));
    turn.life.changed.notify();
    let tidied = async {
        heal(turn).await?;
        tolerate(turn.snapshots.apply_retention().await, "delete old snapshots")?;
        compact(turn).await
    };
    // What is left over is a failure of the whole store, which the next call reports.
    _ = tidied.await;
}

/// Compacts as far as the snapshots and holds allow, if the options say so.
async fn compact(turn: &Turn) -> Result<()> {
    loop {
        set_compaction_floor(turn, Floor::Snapshots);
        let inventory = turn.inventory();
        let (keep_from, blocker) = inventory.compaction();
        if turn.tidying.auto_compact && blocker == Blocker::Archiver {
            *lock(&turn.tidying.held_back_at) = Some(keep_from);
            turn.life.changed.notify();
        }
        if !turn.tidying.auto_compact || keep_from <= inventory.committed.start {
            return Ok(());
        }
        match turn.write(Batch::new().compact_through(keep_from - 1)).await {
            // A hold has come in between.
            Err(error)
                if error.kind() == ErrorKind::Protected
                    && turn.inventory().compaction().0 < keep_from => {}
            Ok(()) => {
                tracing::info!(dir = %turn.dir.display(), first_index = keep_from, "compacted");
                return Ok(());
            }
            Err(error) => return tolerate(Err(error), "compact"),
        }
    }
}

pub(crate) async fn delete(turn: &Turn, id: SnapshotId, force: bool) -> Result<()> {
    // Meanwhile nobody may compact on the strength of this snapshot.
    set_compaction_floor(turn, Floor::At(0));
    let deleted = async {
        check_deletable(turn, id, force)?;
        turn.snapshots.delete(id).await
    }
    .await;
    deleted.and(heal(turn).await)
}

fn check_deletable(turn: &Turn, id: SnapshotId, force: bool) -> Result<()> {
    let mut without = turn.inventory();
    without.snapshots.retain(|snapshot| snapshot.id != id);
    let inventory = turn.inventory();
    let processed = inventory.newest().filter(|newest| newest.id == id).map(|s| s.processed_index);
    let ahead = processed.is_some_and(|index| index >= inventory.committed.end);
    if !force && processed.is_some() && (ahead || without.need().is_some()) {
        let message = format!("the log depends on snapshot {id}: without it the state is lost");
        return Err(Error::new(ErrorKind::Protected, message));
    }
    Ok(())
}

/// Reacts to what happens to the snapshots in the background, until they are closed.
pub(crate) async fn watch(parts: &Arc<Parts>) {
    let mut listener = parts.snapshots.listen();
    let react = async {
        while let Some(event) = listener.recv().await {
            let removed = match event {
                SnapshotEvent::Damaged { .. } => false,
                SnapshotEvent::Removed(_) | SnapshotEvent::Lagged => true,
                _ => continue,
            };
            // Tidying may delete a snapshot long after the one that has made it too old.
            let compacts = removed && parts.tidying.has_persisted.load(SeqCst);
            let step = move |turn: Arc<Turn>| async move {
                heal(&turn).await?;
                if compacts { compact(&turn).await } else { Ok(()) }
            };
            _ = Turn::change(parts, step).await;
            parts.life.changed.notify();
        }
    };
    let fail = async {
        parts.snapshots.failed().await;
        parts.share_failure();
    };
    future::or(future::or(react, fail), follow_archivers(parts)).await;
}

/// Goes on with a compaction that an archiver has stopped, whenever that moves on. Never ends.
async fn follow_archivers(parts: &Arc<Parts>) {
    loop {
        let at = parts.life.changed.until(|| lock(&parts.tidying.held_back_at).take()).await;
        // Boxed, since a set may have many thousands of these waiting above.
        Box::pin(async {
            parts.archivers.passed(parts.member_name(), at).await;
            _ = Turn::change(parts, |turn| async move { compact(&turn).await }).await;
        })
        .await;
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
