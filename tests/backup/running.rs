//! The store works on while it is backed up.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog::{Base, Batch, ErrorKind, Progress};
use futures_lite::future;

use crate::support::DIR;
use crate::support::*;

#[test]
fn compaction_and_newer_snapshots_cannot_spoil_a_stalled_backup() {
    for (beside, position) in [(false, None), (false, Some(28)), (true, None), (true, Some(28))] {
        let node = Node::with_log(options(), 30);
        node.snapshot(10);
        let other = beside.then(|| node.beside());
        let maker = other.as_ref().unwrap_or(&node);
        let backup = maker.stalled_backup(position);
        node.append(31..=60);
        [40, 50].into_iter().for_each(|at| node.snapshot(at));
        node.write(Batch::new().force_compact_through(55));
        node.write(Batch::new().reset(Base::new(99, 2)));
        (0..30).for_each(|_| node.write(Batch::new().append(&record(0))));
        assert_eq!(node.backups.list_blocking().unwrap(), []);

        let id = maker.disk.block_on(backup).unwrap().backup.id;
        assert_restores(&node.sim, id, position.unwrap_or(30));
    }
}

#[test]
fn the_rate_limit_holds_and_progress_reaches_its_total() {
    let node = Node::with_log(options(), 30);
    node.snapshot(10);
    let seen = Arc::new(Mutex::new((0, 0)));
    let sink = seen.clone();
    let progress = Progress::new(move |done, total| *sink.lock().unwrap() = (done, total));
    let (backups, began) = (node.backups.clone().with_progress(progress), node.sim.now());
    let size = backups.rate_limit(10_000).create_blocking(&node.store).unwrap().backup.size;
    assert_eq!((size / 10_000, (node.sim.now() - began).as_secs_f64().round()), (30, 30.0));
    let (done, total) = *seen.lock().unwrap();
    assert!(done == total && total.abs_diff(size) < size / 2, "{done} of {total}, for {size}");
}

#[test]
fn a_dropped_backup_is_not_listed_and_lets_go_of_everything() {
    let node = Node::with_log(options(), 30);
    node.snapshot(10);
    let slow = node.backups.clone().rate_limit(1);
    let created = async { Some(slow.create(&node.store).await) };
    let impatience = async {
        node.disk.delay(Duration::from_secs(1)).await;
        None
    };
    assert!(node.disk.block_on(future::or(created, impatience)).is_none());
    node.snapshot(30);
    node.sim.advance(Duration::from_secs(10));
    assert_eq!(
        (node.snapshot_indexes(), node.backups.list_blocking().unwrap()),
        (vec![30], vec![])
    );
    assert!(!node.sim.exists(format!("{DIR}/journal/00000000000000000002.seg")));
}

#[test]
fn closing_the_store_ends_its_backup() {
    let node = Node::with_log(options(), 30);
    let backup = node.stalled_backup(None);
    node.store.close_blocking().unwrap();
    assert_eq!(kind(node.disk.block_on(backup)), Some(ErrorKind::Closed));
    assert_eq!(node.backups.list_blocking().unwrap(), []);
}

#[test]
fn a_store_that_needs_a_snapshot_is_not_backed_up() {
    let node = Node::with_log(options(), 9);
    node.write(Batch::new().force_compact_through(5));
    assert_eq!(kind(node.backups.create_blocking(&node.store)), Some(ErrorKind::NeedsSnapshot));
}

#[test]
fn a_rate_limit_of_zero_is_none() {
    let node = Node::with_log(options(), 30);
    let (backups, began) = (node.backups.clone().rate_limit(1).rate_limit(0), node.sim.now());
    backups.create_blocking(&node.store).unwrap();
    assert!(node.sim.now() - began < Duration::from_secs(1));
}

#[test]
fn a_backup_that_is_set_aside_at_any_point_does_not_hold_up_the_close() {
    for polls in 1.. {
        let node = Node::with_log(options(), 12);
        node.snapshot(10);
        let mut backup = std::pin::pin!(node.backups.create(&node.store));
        let mut poll = || (future::block_on(future::poll_once(&mut backup)), node.sim.step()).0;
        if (0..polls).any(|_| poll().is_some()) {
            return assert!(polls > 3);
        }
        node.append(13..=13);
        node.store.close_blocking().unwrap();
    }
}
