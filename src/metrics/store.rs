//! The metrics that each store has, and that a set sums over its members.

use std::time::Duration;

use metrics::Label;
use metrics::Unit::{Bytes, Count, Seconds};

use super::series::{Counted, Metric};
use crate::{Blocker, DirectorState, Health, Stats};

const TOTALS: [Metric; 10] = [
    Metric("cairnlog_journal_damage_total", Count, "Places in the journal found damaged"),
    Metric("cairnlog_snapshots_persisted_total", Count, "Snapshots taken or received"),
    Metric("cairnlog_snapshots_failed_total", Count, "Attempts to take a snapshot that failed"),
    Metric("cairnlog_snapshots_removed_total", Count, "Snapshots deleted or quarantined"),
    Metric("cairnlog_snapshots_damaged_total", Count, "Snapshots found damaged"),
    Metric("cairnlog_snapshot_hashed_bytes_total", Bytes, "Bytes hashed to take snapshots"),
    Metric("cairnlog_snapshot_sent_bytes_total", Bytes, "Bytes of snapshots sent"),
    Metric("cairnlog_snapshot_received_bytes_total", Bytes, "Bytes of snapshots received"),
    Metric("cairnlog_scrub_passes_total", Count, "Scrubs completed"),
    Metric("cairnlog_scrub_checked_bytes_total", Bytes, "Bytes that scrubs have checked"),
];
const SUMS: [Metric; 5] = [
    Metric("cairnlog_segments", Count, "The log's segments"),
    Metric("cairnlog_log_bytes", Bytes, "The log's size"),
    Metric("cairnlog_overdue_records", Count, "Records that are past the retention, and kept"),
    Metric("cairnlog_snapshot_bytes", Bytes, "The latest snapshot's size"),
    Metric("cairnlog_snapshot_transfers", Count, "Snapshots being sent or received"),
];
const HIGHEST: [Metric; 6] = [
    Metric("cairnlog_snapshot_age_seconds", Seconds, "The latest snapshot's age"),
    Metric("cairnlog_snapshot_duration_seconds", Seconds, "How long the latest snapshot took"),
    Metric("cairnlog_scrub_progress", Count, "The share done of the scrub under way"),
    Metric("cairnlog_archive_lag_seconds", Seconds, "How far the archiver is behind"),
    Metric("cairnlog_archive_backlog_bytes", Bytes, "What the archiver has yet to send"),
    Metric("cairnlog_archive_gaps", Count, "Gaps that the running archiver has left"),
];
pub(super) const HOLD_LAG: Metric =
    Metric("cairnlog_hold_lag_records", Count, "The records that a hold is behind");

/// A metric that counts the stores in each of some states, and the label that names those.
struct States<const N: usize>(Metric, &'static str, [&'static str; N]);

const HEALTH: States<5> = States(
    Metric("cairnlog_health", Count, "Stores in each state of health"),
    "state",
    ["sound", "catching_up", "needs_snapshot", "damaged", "failed"],
);
const BLOCKED: States<4> = States(
    Metric("cairnlog_compaction_blocked", Count, "Stores by what holds their compaction back"),
    "by",
    ["no_snapshot", "snapshot", "hold", "archiver"],
);
const DIRECTOR: States<5> = States(
    Metric("cairnlog_director", Count, "Running directors in each state"),
    "state",
    ["idle", "backing_off", "queued", "working", "awaiting_commit"],
);

impl<const N: usize> States<N> {
    fn publish(&self, store: &Label, counts: [u32; N]) {
        for (state, count) in self.2.into_iter().zip(counts) {
            self.0.set([store.clone(), Label::new(self.1, state)], count.into());
        }
    }
}

/// What has been published of one store's totals.
#[derive(Debug, Default)]
pub(super) struct Totals(Counted<10>);

impl Totals {
    fn of(stats: &Stats) -> [u64; 10] {
        [
            stats.journal_damage as u64,
            stats.snapshots.persisted,
            stats.failed_snapshots,
            stats.snapshots.removed,
            stats.snapshots.damaged,
            stats.snapshots.bytes_hashed,
            stats.snapshots.bytes_sent,
            stats.snapshots.bytes_received,
            stats.scrub.passes,
            stats.scrub.bytes_checked,
        ]
    }

    pub(super) fn publish(&mut self, store: &Label, stats: &Stats) {
        self.0.publish(store, &TOTALS, Self::of(stats));
    }

    /// Spares the recorder a set's idle members.
    pub(super) fn publish_changed(&mut self, store: &Label, stats: &Stats) {
        if Self::of(stats) != self.0.0 {
            self.publish(store, stats);
        }
    }

    /// For a shared journal, which has none of the others.
    pub(super) fn publish_damage(&mut self, set: &Label, places: usize) {
        let mut totals = [0; 10];
        totals[0] = places as u64;
        self.0.publish(set, &TOTALS, totals);
    }
}

/// The gauges of one store, or of several.
#[derive(Debug, Default)]
pub(super) struct Levels {
    sums: [u64; 5],
    highest: [Option<f64>; 6],
    health: [u32; 5],
    blocked: [u32; 4],
    director: [u32; 5],
}

fn one_at<const N: usize>(place: Option<usize>) -> [u32; N] {
    std::array::from_fn(|at| u32::from(Some(at) == place))
}

fn add<T: Copy + std::ops::AddAssign>(to: &mut [T], more: &[T]) {
    to.iter_mut().zip(more).for_each(|(to, more)| *to += *more);
}

impl Levels {
    pub(super) fn of_health(health: &Health) -> Self {
        let place = match health {
            Health::Sound => 0,
            Health::CatchingUp { .. } => 1,
            Health::NeedsSnapshot { .. } => 2,
            Health::Damaged(_) => 3,
            Health::Failed(_) => 4,
        };
        Self { health: one_at(Some(place)), ..Self::default() }
    }

    pub(super) fn of(stats: &Stats, health: &Health) -> Self {
        let (latest, archiver) = (stats.latest_snapshot.as_ref(), stats.archiver.as_ref());
        let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
        let blocked = match stats.compaction_blocker {
            Blocker::NoSnapshot => Some(0),
            Blocker::Snapshot(_) => Some(1),
            Blocker::Hold(_) => Some(2),
            Blocker::Archiver => Some(3),
            Blocker::Nothing => None,
        };
        let director = stats.director.as_ref().map(|director| match director.state {
            DirectorState::UpToDate | DirectorState::CatchingUp | DirectorState::Waiting { .. } => {
                0
            }
            DirectorState::BackingOff { .. } => 1,
            DirectorState::Queued => 2,
            DirectorState::Writing | DirectorState::Sealing | DirectorState::Publishing => 3,
            DirectorState::AwaitingCommit { .. } => 4,
        });
        Self {
            sums: [
                stats.journal.segments as u64,
                stats.journal.log_bytes,
                stats.overdue_records,
                latest.map_or(0, |latest| latest.size),
                stats.transfers.len() as u64,
            ],
            highest: [
                seconds(latest.and_then(|latest| latest.age)),
                seconds(latest.and_then(|latest| latest.duration)),
                Some(stats.scrub.pass_done as f64 / stats.scrub.pass_total.max(1) as f64),
                seconds(archiver.map(|archiver| archiver.lag)),
                archiver.map(|archiver| archiver.backlog_bytes as f64),
                archiver.map(|archiver| archiver.gaps as f64),
            ],
            blocked: one_at(blocked),
            director: one_at(director),
            ..Self::of_health(health)
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        add(&mut self.sums, &other.sums);
        add(&mut self.health, &other.health);
        add(&mut self.blocked, &other.blocked);
        add(&mut self.director, &other.director);
        for (highest, value) in self.highest.iter_mut().zip(other.highest) {
            *highest = if value > *highest { value } else { *highest };
        }
    }

    pub(super) fn publish(&self, store: &Label) {
        for (metric, sum) in SUMS.iter().zip(self.sums) {
            metric.set([store.clone()], sum as f64);
        }
        for (metric, highest) in HIGHEST.iter().zip(self.highest) {
            metric.set([store.clone()], highest.unwrap_or(f64::NAN));
        }
        HEALTH.publish(store, self.health);
        BLOCKED.publish(store, self.blocked);
        DIRECTOR.publish(store, self.director);
    }
}
