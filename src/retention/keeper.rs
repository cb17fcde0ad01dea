//! Keeps a store's retention up in the background.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use super::Retention;
use super::apply::Search;
use crate::parts::Parts;
use crate::{Disk, Result};

const TICK: Duration = Duration::from_secs(1);
/// The longest wait for an erasure that is late: one that has failed, or that an earlier run owed.
const SOON: Duration = Duration::from_secs(60);

/// Never ends, unless the store has no retention.
pub(crate) async fn keep_up(parts: &Arc<Parts>) {
    let Some(retention) = parts.retention.option else { return };
    // Side by side, so that a long erasure does not keep expired records readable.
    let work = future::zip(drop_regularly(parts, retention), erase_regularly(parts, retention));
    // Boxed, so that it takes no memory in a store without retention.
    Box::pin(work).await;
}

/// Waits for a multiple of `period`. So the members of a set act together, and share the cost.
async fn next_beat(disk: &Disk, period: Duration) {
    let past = disk.now().as_nanos() % period.as_nanos();
    disk.delay(period - Duration::from_nanos_u128(past)).await;
}

async fn drop_regularly(parts: &Arc<Parts>, retention: Retention) {
    let (mut search, mut has_warned) = (Search::default(), false);
    while parts.check_writable().is_ok() {
        let pass = async {
            let end = search.find_end(parts, retention).await?;
            let retained = search.drop_before(parts, end, retention.break_holds).await;
            // Only now, or the director would take a snapshot where the last one would have done.
            if parts.retention.set_expired_end(end) {
                parts.life.changed.notify();
            }
            retained.map(drop)
        };
        has_warned = warn(parts, Box::pin(pass).await, has_warned, "apply retention");
        next_beat(parts.disk(), TICK).await;
    }
}

async fn erase_regularly(parts: &Parts, retention: Retention) {
    let Some(period) = retention.erase_within.map(|time| TICK.max(time / 2)) else { return };
    let (mut erased_before, mut is_late, mut has_warned) = (0, true, false);
    while parts.check_writable().is_ok() {
        next_beat(parts.disk(), if is_late { period.min(SOON) } else { period }).await;
        let first = parts.journal.base().map_or(0, |base| base.index.saturating_add(1));
        if first != erased_before {
            let journal = parts.journal.clone();
            let erased = parts.spawn(async move { journal.erase_compacted().await }).await;
            erased_before = if erased.is_ok() { first } else { erased_before };
            has_warned = warn(parts, erased, has_warned, "erase dropped records");
        }
        is_late = first != erased_before;
    }
}

/// Tells of the first of several errors in a row. Says whether this is one.
fn warn(parts: &Parts, outcome: Result<()>, has_warned: bool, what: &str) -> bool {
    if let Err(error) = &outcome
        && !has_warned
    {
        tracing::warn!(dir = %parts.dir.display(), %error, "cannot {what}; it will be tried again");
    }
    outcome.is_err()
}
