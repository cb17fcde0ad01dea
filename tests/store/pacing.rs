//! Work on snapshots gives way to commits.

use std::time::Duration;

use cairnlog::{Budget, Covers, Progress};

use crate::support::*;

const SIZE: usize = 8 << 20;

/// How long it takes to persist a snapshot and to send it, with or without commits beside it.
fn seconds(rate: u64, committing: bool) -> [f64; 2] {
    let node = Node::with_log(options().budget(Budget::default().snapshot_rate(rate)), 1);
    let pending = node.snapshotter().begin_blocking().unwrap();
    write_state(&node.disk, pending.dir(), &"x".repeat(SIZE)).unwrap();
    let (journal, disk) = (node.store.journal().clone(), node.disk.clone());
    let _writer = node.disk.spawn_task(async move {
        while committing && journal.append("x").await.is_ok() {
            disk.delay(Duration::from_millis(10)).await;
        }
    });
    let began = node.sim.now();
    let persisted = pending.persist_blocking(Covers::through(1));
    let (snapshot, between) = (persisted.unwrap().snapshot, node.sim.now());
    let mut stream = Vec::new();
    snapshot.write_to_blocking(&mut stream, Progress::default()).unwrap();
    assert!(stream.len() > SIZE);
    [between - began, node.sim.now() - between].map(|time| time.as_secs_f64())
}

#[test]
fn snapshots_keep_to_their_rate_beside_commits() {
    let times = seconds(4 << 20, true);
    assert!(times.iter().all(|time| (1.5..2.5).contains(time)), "{times:?}");
}

#[test]
fn snapshots_run_at_full_speed_without_commits_or_without_a_limit() {
    // The set-up's commits, and the persist's own, still count for a moment.
    for times in [seconds(4 << 20, false), seconds(0, true)] {
        assert!(times.iter().all(|&time| time < 0.5), "{times:?}");
    }
}
