//! Publishes a store's figures through the `metrics` crate. `docs/operations.md` lists them.

use std::path::Path;
use std::time::Duration;

use metrics::{Label, counter, gauge};

use crate::parts::Parts;
use crate::store::Clock;
use crate::{Blocker, Health, Histogram};
use crate::{JournalStats, SetStats};

pub(crate) const EVERY: Duration = Duration::from_secs(5);

/// Publishes now, every few seconds, and a last time when it is dropped.
pub(crate) async fn publish_regularly(parts: &Parts, clock: &Clock) {
    let mut publisher =
        Publisher { parts, has_own_commits: matches!(clock, Clock::Own(_)), holds: Vec::new() };
    loop {
        publisher.publish();
        match clock {
            Clock::Own(_) => parts.disk().delay(EVERY).await,
            Clock::Set(due) => due.listen().await,
        }
    }
}

struct Publisher<'a> {
    parts: &'a Parts,
    /// A member's are its set's.
    has_own_commits: bool,
    /// The holds published last time, so that a released one does not keep its lag.
    holds: Vec<String>,
}

impl Drop for Publisher<'_> {
    fn drop(&mut self) {
        self.publish();
    }
}

impl Publisher<'_> {
    fn publish(&mut self) {
        let (stats, health) = (crate::stats::stats(self.parts), self.parts.health());
        let store = Label::new("store", self.parts.dir.display().to_string());
        let with = |key, value: &str| vec![store.clone(), Label::new(key, value.to_owned())];
        let (journal, snapshots) = (&stats.journal, &stats.snapshots);
        for (name, value) in [
            ("cairnlog_snapshots_persisted_total", snapshots.persisted),
            ("cairnlog_snapshots_failed_total", stats.failed_snapshots),
            ("cairnlog_snapshots_removed_total", snapshots.removed),
            ("cairnlog_snapshots_damaged_total", snapshots.damaged),
            ("cairnlog_snapshot_hashed_bytes_total", snapshots.bytes_hashed),
            ("cairnlog_snapshot_sent_bytes_total", snapshots.bytes_sent),
            ("cairnlog_snapshot_received_bytes_total", snapshots.bytes_received),
            ("cairnlog_scrub_passes_total", stats.scrub.passes),
            ("cairnlog_scrub_checked_bytes_total", stats.scrub.bytes_checked),
            ("cairnlog_journal_damage_total", stats.journal_damage as u64),
        ] {
            counter!(name, vec![store.clone()]).absolute(value);
        }
        let latest = stats.latest_snapshot.as_ref();
        let seconds = |time: Option<Duration>| time.map_or(f64::NAN, |time| time.as_secs_f64());
        for (name, value) in [
            ("cairnlog_segments", journal.segments as f64),
            ("cairnlog_log_bytes", journal.log_bytes as f64),
            ("cairnlog_snapshot_bytes", latest.map_or(0.0, |latest| latest.size as f64)),
            ("cairnlog_snapshot_age_seconds", seconds(latest.and_then(|latest| latest.age))),
            (
                "cairnlog_snapshot_duration_seconds",
                seconds(latest.and_then(|latest| latest.duration)),
            ),
            (
                "cairnlog_scrub_progress",
                stats.scrub.pass_done as f64 / stats.scrub.pass_total.max(1) as f64,
            ),
        ] {
            gauge!(name, vec![store.clone()]).set(value);
        }
        if self.has_own_commits {
            publish_commits(&store, journal);
        }

        for (state, is) in [
            ("sound", health.is_sound()),
            ("catching_up", matches!(health, Health::CatchingUp { .. })),
            ("needs_snapshot", matches!(health, Health::NeedsSnapshot { .. })),
            ("damaged", matches!(health, Health::Damaged(_))),
            ("failed", matches!(health, Health::Failed(_))),
        ] {
            gauge!("cairnlog_health", with("state", state)).set(u8::from(is));
        }
        for (by, is) in [
            ("no_snapshot", matches!(stats.compaction_blocker, Blocker::NoSnapshot)),
            ("snapshot", matches!(stats.compaction_blocker, Blocker::Snapshot(_))),
            ("hold", matches!(stats.compaction_blocker, Blocker::Hold(_))),
        ] {
            gauge!("cairnlog_compaction_blocked", with("by", by)).set(u8::from(is));
        }
        self.holds.retain(|name| stats.holds.iter().all(|lag| lag.hold.name != *name));
        for released in self.holds.drain(..) {
            gauge!("cairnlog_hold_lag_records", with("hold", &released)).set(0);
        }
        for lag in stats.holds {
            gauge!("cairnlog_hold_lag_records", with("hold", &lag.hold.name))
                .set(lag.records as f64);
            self.holds.push(lag.hold.name);
        }
    }
}

fn publish_commits(store: &Label, journal: &JournalStats) {
    let with = |key, value: &str| vec![store.clone(), Label::new(key, value.to_owned())];
    for (name, value) in [
        ("cairnlog_commits_total", journal.commit_micros.count()),
        ("cairnlog_syncs_total", journal.syncs),
        ("cairnlog_written_bytes_total", journal.bytes_written),
    ] {
        counter!(name, vec![store.clone()]).absolute(value);
    }
    for (name, value) in [
        ("cairnlog_queued_batches", journal.queued_batches as f64),
        ("cairnlog_queued_bytes", journal.queued_bytes as f64),
        ("cairnlog_cached_bytes", journal.cached_bytes as f64),
    ] {
        gauge!(name, vec![store.clone()]).set(value);
    }
    let histograms: [(_, &Histogram, _); 3] = [
        ("cairnlog_commit_seconds", &journal.commit_micros, 1e-6),
        ("cairnlog_commit_batches", &journal.commit_batches, 1.0),
        ("cairnlog_commit_bytes", &journal.commit_bytes, 1.0),
    ];
    for (name, histogram, unit) in histograms {
        for (label, quantile) in [("0.5", 0.5), ("0.99", 0.99), ("0.999", 0.999), ("1", 1.0)] {
            gauge!(name, with("quantile", label)).set(histogram.quantile(quantile) as f64 * unit);
        }
    }
}

/// Publishes what a set's members share, under the set's own directory.
pub(crate) fn publish_set(dir: &Path, stats: &SetStats) {
    let set = Label::new("store", dir.display().to_string());
    publish_commits(&set, &stats.shared);
    counter!("cairnlog_moves_total", vec![set.clone()]).absolute(stats.moves);
    counter!("cairnlog_moved_bytes_total", vec![set.clone()]).absolute(stats.bytes_moved);
    gauge!("cairnlog_members", vec![set.clone()]).set(stats.members as f64);
    gauge!("cairnlog_shared_bytes", vec![set]).set(stats.shared.log_bytes as f64);
}
