//! Work on snapshots gives way to commits.

use std::time::Duration;

use cairnlog::{Budget, Covers, ErrorKind, Progress};

use crate::support::*;

const SIZE: usize = 8 << 20;

/// A store that commits every 10 ms or never, and a file to take a snapshot of.
fn node(rate: u64, committing: bool) -> Node {
    let node = Node::with_log(options().budget(Budget::default().snapshot_rate(rate)), 1);
    let (journal, disk) = (node.store.journal().clone(), node.disk.clone());
    drop(node.disk.spawn_task(async move {
        while committing && journal.append("x").await.is_ok() {
            disk.delay(Duration::from_millis(10)).await;
        }
    }));
    write_state(&node.disk, "/".as_ref(), &"x".repeat(SIZE)).unwrap();
    node
}

/// How long it takes to copy a snapshot in, to persist it and to send it.
fn seconds(node: &Node) -> [f64; 3] {
    let time = |work: &mut dyn FnMut()| {
        node.sim.advance(Duration::from_secs(2));
        let began = node.sim.now();
        work();
        (node.sim.now() - began).as_secs_f64()
    };
    let mut pending = node.snapshotter().begin_blocking().ok();
    let mut stream = Vec::new();
    let times = [
        time(&mut || pending.as_ref().unwrap().copy_from_blocking("/state").unwrap()),
        time(&mut || _ = pending.take().unwrap().persist_blocking(Covers::through(1)).unwrap()),
        time(&mut || {
            let snapshot = node.store.latest_snapshot().unwrap().unwrap();
            snapshot.write_to_blocking(&mut stream, Progress::default()).unwrap();
        }),
    ];
    assert!(stream.len() > SIZE);
    let id = node.store.snapshots()[0].id();
    assert!(node.sim.read(state_file(id)).unwrap() == node.sim.read("/state").unwrap());
    times
}

#[test]
fn snapshots_keep_to_their_rate_beside_commits() {
    let times = seconds(&node(4 << 20, true));
    assert!(times.iter().all(|time| (1.5..2.5).contains(time)), "{times:?}");
}

#[test]
fn snapshots_run_at_full_speed_without_commits_or_without_a_limit() {
    for times in [seconds(&node(1, false)), seconds(&node(0, true))] {
        assert!(times.iter().all(|&time| time < 0.05), "{times:?}");
    }
}

#[test]
fn a_close_does_not_wait_for_a_pause() {
    let node = node(1, true);
    let pending = node.snapshotter().begin_blocking().unwrap();
    write_state(&node.disk, pending.dir(), &"x".repeat(SIZE)).unwrap();
    let persist = node.disk.spawn_task(pending.persist(Covers::through(1)));
    node.sim.advance(Duration::from_secs(1));
    let began = node.sim.now();
    node.store.close_blocking().unwrap();
    assert_eq!(kind(node.disk.block_on(persist)), Some(ErrorKind::Closed));
    assert!(node.sim.now() - began < Duration::from_secs(1));
}
