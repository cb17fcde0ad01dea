//! The metrics, as the Prometheus exporter shows them.

use std::collections::BTreeSet;
use std::time::Duration;

use cairnlog::{Batch, StoreSet};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use crate::support::*;

const PERIOD: Duration = Duration::from_secs(6);

/// With the naming that adds units, which must find nothing to add.
fn exporter() -> PrometheusRecorder {
    let builder = PrometheusBuilder::new().with_recommended_naming(true);
    builder.set_buckets(&[0.01, 10.0]).unwrap().build_recorder()
}

/// `labels` are those after the store's.
#[track_caller]
fn value(exporter: &PrometheusRecorder, name: &str, store: &str, labels: &str) -> f64 {
    let (page, series) =
        (exporter.handle().render(), format!("cairnlog_{name}{{store={store:?}{labels}}} "));
    let found = page.lines().find_map(|line| line.strip_prefix(&series));
    found.unwrap_or_else(|| panic!("{series}is not in {page}")).parse().unwrap()
}

fn committer() -> &'static str {
    if crate::rerun::is_as_member() { "/set" } else { DIR }
}

#[test]
fn metrics_follow_the_stats_and_are_all_described_and_in_the_manual() {
    let exporter = exporter();
    let _guard = metrics::set_default_local_recorder(&exporter);
    let node = Node::with_log(options().own_metrics(true), 30);
    node.write(Batch::new().hold_from("exporter", 21)).unwrap();
    node.snapshot(10);
    node.sim.advance(PERIOD);
    let of_store = |name, labels| value(&exporter, name, DIR, labels);
    assert_eq!(of_store("snapshots_persisted_total", ""), 1.0);
    assert_eq!(
        value(&exporter, "syncs_total", committer(), ""),
        node.store.stats().journal.syncs as f64
    );
    assert_eq!(of_store("hold_lag_records", ",hold=\"exporter\""), 10.0);
    assert_eq!(of_store("health", ",state=\"sound\""), 1.0);
    node.write(Batch::new().release_hold("exporter")).unwrap();
    node.store.close_blocking().unwrap();
    assert_eq!(of_store("hold_lag_records", ",hold=\"exporter\""), 0.0);

    let (page, manual) =
        (exporter.handle().render(), include_str!("../../docs/reference/metrics.md"));
    let named = |kind| page.lines().filter_map(move |it| it.strip_prefix(kind)?.split(' ').next());
    assert!(named("# TYPE cairnlog_").eq(named("# HELP cairnlog_")));
    assert!(named("# TYPE cairnlog_").count() > 30);
    named("# TYPE cairnlog_").for_each(|it| assert!(manual.contains(&format!("`{it}`")), "{it}"));
}

#[test]
fn counters_go_on_after_a_reopen() {
    let exporter = exporter();
    let _guard = metrics::set_default_local_recorder(&exporter);
    let node = Node::with_log(options(), 30);
    _ = [5, 10, 15].map(|index| node.snapshot(index));
    let (sim, mut commits) = (node.sim.clone(), node.store.stats().journal.commit_micros.count());
    drop(node);
    let node = Node::open(&sim, options());
    node.snapshot(20);
    sim.advance(PERIOD);
    commits += node.store.stats().journal.commit_micros.count();
    assert_eq!(value(&exporter, "snapshots_persisted_total", committer(), ""), 4.0);
    assert!(value(&exporter, "commits_total", committer(), "") >= commits as f64);
}

#[test]
fn a_disk_that_slows_down_shows_in_the_histogram() {
    let exporter = exporter();
    let _guard = metrics::set_default_local_recorder(&exporter);
    let node = Node::with_log(options(), 0);
    (1..=300).for_each(|index| node.append(index..=index, 1));
    let slow = || {
        node.sim.advance(PERIOD);
        let within = |le| value(&exporter, "commit_duration_seconds_bucket", committer(), le);
        (within(",le=\"10\"") - within(",le=\"0.01\""), within(",le=\"+Inf\""))
    };
    let (before, count) = slow();
    assert_eq!(count, node.store.stats().journal.commit_micros.count() as f64);
    node.sim.set_hook(|sim, op| {
        if op.kind == cairnlog::sim::OpKind::Sync {
            sim.clear_hook();
            sim.advance(Duration::from_millis(500));
        }
    });
    node.append(301..=301, 1);
    assert_eq!((before, slow()), (0.0, (1.0, count + 1.0)));
}

#[test]
fn a_set_has_as_many_series_whatever_its_members() {
    let (exporter, sim) = (exporter(), Sim::new(0));
    let _guard = metrics::set_default_local_recorder(&exporter);
    let set = StoreSet::open_blocking("/set", options().disk(sim.process())).unwrap();
    let series = || {
        sim.advance(PERIOD);
        let page = exporter.handle().render();
        BTreeSet::from_iter(page.lines().filter_map(|it| Some(it.rsplit_once(' ')?.0.to_owned())))
    };
    let (before, mut members) = (series(), Vec::new());
    for number in 0..600 {
        let member = set.store_blocking(&number.to_string(), options()).unwrap();
        let batch = Batch::new().append("a").append("b").hold_from(number.to_string(), 1);
        member.journal().write_blocking(batch).unwrap();
        members.push(member);
    }
    members[7].scrub_blocking().unwrap();
    members[599].scrub_blocking().unwrap();
    members.pop();
    assert_eq!(series(), before);
    // The shared journal counts as one.
    assert_eq!(value(&exporter, "health", "/set", ",state=\"sound\""), 600.0);
    assert_eq!(value(&exporter, "hold_lag_records", "/set", ""), 2.0);
    assert_eq!(value(&exporter, "scrub_passes_total", "/set", ""), 2.0);
}
