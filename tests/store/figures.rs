//! `stats()`, and the same through the `metrics` crate.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog::{Batch, Blocker, Covers};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};

use crate::support::DIR;
use crate::support::*;

#[test]
fn stats_need_no_io_and_say_what_blocks_compaction() {
    let node = Node::with_log(options(), 30);
    assert_eq!(node.store.stats().compaction_blocker, Blocker::NoSnapshot);
    node.write(Batch::new().hold_from("slow", 6).hold_from("fast", 31)).unwrap();
    let id = node.snapshot(20);
    node.sim.advance(Duration::from_secs(90));
    let operations = node.sim.operations();
    let (stats, health) = (node.store.stats(), node.store.health());
    assert!(health.is_sound() && node.sim.operations() == operations);
    assert!(matches!(&stats.compaction_blocker, Blocker::Hold(hold) if hold.name == "slow"));
    let lags: Vec<_> = stats.holds.iter().map(|lag| (&*lag.hold.name, lag.records)).collect();
    assert_eq!(lags, [("fast", 0), ("slow", 25)]);
    let latest = stats.latest_snapshot.unwrap();
    assert_eq!((latest.id, latest.size), (id, state(1..=20, 1).len() as u64));
    assert!(
        latest.age.unwrap().as_secs() == 90 && latest.duration.unwrap() < Duration::from_secs(1)
    );
    assert!(stats.journal.syncs >= 3 && stats.journal.commit_micros.count() >= 3);
}

#[test]
fn aborts_and_failures_leave_the_figures_right() {
    let node = Node::with_log(options(), 30);
    let id = node.snapshot(10);
    node.snapshotter().begin_blocking().unwrap().abort_blocking();
    node.persist(&node.snapshotter(), "", Covers::through(99)).unwrap_err();
    node.receive(&leaders_snapshot(40, 1)).unwrap().abort_blocking();
    let mut scrub = Box::pin(node.store.scrub());
    assert!(node.disk.block_on(futures_lite::future::poll_once(&mut scrub)).is_none());
    assert_ne!(node.store.stats().scrub.pass_total, 0);
    drop(scrub);
    let stats = node.store.stats();
    assert_eq!((stats.snapshots.persisted, stats.failed_snapshots), (1, 1));
    assert_eq!((stats.scrub.passes, stats.scrub.pass_total), (0, 0));
    assert_eq!((stats.latest_snapshot.unwrap().id, stats.journal.queued_batches), (id, 0));
    let usage = node.store.disk_usage_blocking().unwrap();
    assert!(usage.pending == 0 && usage.snapshots > 0 && usage.journal >= 64 << 10);
}

/// Keeps each series under its name and the values of its labels.
#[derive(Default)]
struct Series(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Series {
    fn cell(&self, key: &Key) -> Arc<AtomicU64> {
        let name =
            key.labels().fold(key.name().to_owned(), |name, label| name + " " + label.value());
        self.0.lock().unwrap().entry(name).or_default().clone()
    }

    fn counter(&self, name: &str) -> u64 {
        self.0.lock().unwrap()[name].load(Relaxed)
    }

    fn gauge(&self, name: &str) -> f64 {
        f64::from_bits(self.counter(name))
    }
}

impl metrics::Recorder for Series {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.cell(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn metrics_follow_the_stats_and_are_all_in_the_manual() {
    let series = Series::default();
    let _guard = metrics::set_default_local_recorder(&series);
    let node = Node::with_log(options(), 30);
    node.write(Batch::new().hold_from("exporter", 21)).unwrap();
    node.snapshot(10);
    node.sim.advance(Duration::from_secs(10));
    assert_eq!(series.counter(&format!("cairnlog_snapshots_persisted_total {DIR}")), 1);
    let committer = if crate::rerun::is_as_member() { "/set" } else { DIR };
    assert_eq!(
        series.counter(&format!("cairnlog_syncs_total {committer}")),
        node.store.stats().journal.syncs
    );
    assert_eq!(series.gauge(&format!("cairnlog_hold_lag_records {DIR} exporter")), 10.0);
    assert_eq!(series.gauge(&format!("cairnlog_health {DIR} sound")), 1.0);
    node.write(Batch::new().release_hold("exporter")).unwrap();
    node.store.close_blocking().unwrap();
    assert_eq!(series.gauge(&format!("cairnlog_hold_lag_records {DIR} exporter")), 0.0);

    let manual = include_str!("../../docs/operations.md");
    for key in series.0.lock().unwrap().keys() {
        let name = key.split(' ').next().unwrap();
        assert!(manual.contains(&format!("`{}`", &name["cairnlog_".len()..])), "{name}");
    }
}
