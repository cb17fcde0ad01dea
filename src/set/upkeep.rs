//! What a set does by itself, on one timer for all its members: scrubbing, and publishing figures.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::internal::{DamageExt, panic_error};
use cairnlog_disk::internal::lock;
use cairnlog_journal::internal::{JournalExt, JournalSetExt};
use futures_lite::{FutureExt, future};

use super::SetParts;
use crate::scrub;
use crate::{Damage, ErrorKind, Result, findings};

/// Runs until the set stops.
pub(super) async fn run(set: Arc<SetParts>, scrub_interval: Option<Duration>) {
    let work = async {
        scrub::regularly(set.disk(), set.journals.dir(), scrub_interval, || scrub(&set)).await;
        future::pending().await
    };
    #[cfg(feature = "metrics")]
    let work = future::or(
        work,
        set.series.publish_regularly(set.disk(), || {
            let (stats, health) = (set.journals.stats(), set.health());
            crate::metrics::OfSet { stats, health, journal_damage: lock(&set.findings).count() }
        }),
    );
    let outcome: Result<Result<()>, _> =
        AssertUnwindSafe(set.life.unless_stopped(work)).catch_unwind().await;
    if let Err(panic) = outcome {
        set.journals.shared().fail(panic_error(&*panic));
    }
}

pub(super) async fn scrub(set: &SetParts) -> Result<Vec<Damage>> {
    set.check_open()?;
    // An error in one file must not keep the others from being checked.
    let (mut found, mut outcome, mut shared) = (Vec::new(), Ok(()), set.journals.shared().scrub());
    loop {
        let bytes = match shared.step(scrub::STEP).await {
            Ok(None) => break,
            Ok(Some(bytes)) => bytes,
            Err(error) => {
                match error.damage() {
                    Some(damage) => found.push(note_damage(set, damage)),
                    None => outcome = outcome.and(Err(error)),
                }
                scrub::STEP
            }
        };
        found.truncate(findings::MOST);
        set.disk().delay(set.budget.charge_scrub(set.disk().now(), bytes)).await;
    }
    // A member that is closed meanwhile must not be kept from going.
    for member in Vec::from_iter(set.members.open().iter().map(Arc::downgrade)) {
        let Some(member) = member.upgrade() else { continue };
        match member.life.unless_stopped(scrub::scrub(&member)).await {
            Ok(damage) => found.extend(damage),
            Err(error) if error.kind() == ErrorKind::Closed => {}
            Err(error) => outcome = outcome.and(Err(error)),
        }
        found.truncate(findings::MOST);
    }
    outcome.map(|()| found)
}

/// Notes damage to the shared journal, and tells the open members whose records it has taken.
fn note_damage(set: &SetParts, damage: &Damage) -> Damage {
    if lock(&set.findings).add(damage.clone(), set.journals.shared().history()) {
        tracing::error!(%damage, "the scrub found damage in the shared journal");
    }
    for member in set.members.open() {
        if let Some(indexes) =
            damage.indexes().and_then(|shared| member.journal.records_within(shared))
        {
            scrub::note_journal_damage(&member, damage.clone().affecting(indexes));
        }
    }
    damage.clone()
}
