//! `stats()`.

use std::time::Duration;

use cairnlog::{Batch, Blocker, Covers, DirectorState, Progress, Triggers};

use crate::director::direct;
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
    assert_eq!(node.disk.block_on(node.store.disk_usage()).unwrap().snapshots, usage.snapshots);
}

#[test]
fn the_director_says_what_it_waits_for() {
    let (node, second) = (Node::with_log(replica(), 0), Duration::from_secs(1));
    assert!(node.store.stats().director.is_none());
    let disk = node.disk.clone();
    let (_, _, running) =
        direct(&node, Triggers::default().period(100 * second), move |call, _| {
            let writing = disk.delay(30 * second);
            async move {
                writing.await;
                if call == 0 {
                    Err(std::io::Error::other("no state yet"))
                } else {
                    Ok(Covers::through(5))
                }
            }
        });
    let director = || node.store.stats().director.unwrap();
    let next_state = || {
        let before = std::mem::discriminant(&director().state);
        for _ in (0..1000).take_while(|_| std::mem::discriminant(&director().state) == before) {
            node.sim.advance(second / 4);
        }
        director().state
    };
    assert_eq!(director().state, DirectorState::UpToDate);
    node.append(1..=5, 1);
    node.store.journal().advance_commit(2).unwrap();
    assert!(
        matches!(next_state(), DirectorState::Waiting { remaining: Some(time), .. } if time > 70 * second)
    );
    assert_eq!(next_state(), DirectorState::Writing);
    node.sim.advance(20 * second);
    assert_eq!(director().elapsed.as_secs(), 20);
    assert!(matches!(next_state(), DirectorState::BackingOff { .. }));
    assert!(director().last_error.unwrap().to_string().contains("no state yet"));
    assert_eq!(next_state(), DirectorState::Writing);
    assert!(matches!(next_state(), DirectorState::AwaitingCommit { index: 5, .. }));
    node.store.journal().advance_commit(5).unwrap();
    assert_eq!((next_state(), director().last_error.is_none()), (DirectorState::UpToDate, true));
    node.store.close_blocking().unwrap();
    node.disk.block_on(running).unwrap();
    assert!(node.store.stats().director.is_none());
}

#[test]
fn transfers_are_listed_while_they_last() {
    let (leader, follower) = (Node::with_log(options(), 3000), Node::with_log(options(), 0));
    let id = leader.snapshot(3000);
    let mut chunks = leader.store.snapshot(id).unwrap().chunks(4096);
    let (mut receiver, mut bytes) = (follower.store.receiver(Progress::default()), 0);
    for _ in 0..3 {
        let chunk = chunks.read_blocking().unwrap().unwrap();
        bytes = chunk.range().end;
        receiver.accept_blocking(chunk).unwrap();
    }
    let listed = |node: &Node| {
        let transfers = node.store.stats().transfers.into_iter();
        Vec::from_iter(transfers.map(|it| (it.id, it.is_incoming, it.bytes, it.total)))
    };
    assert_eq!(listed(&leader), [(id, false, bytes, chunks.total())]);
    assert_eq!(listed(&follower), [(id, true, bytes, chunks.total())]);
    assert!(follower.store.activity_blocking().unwrap().unfinished[0].is_incoming);
    drop((chunks, receiver));
    assert_eq!([listed(&leader), listed(&follower)], [[], []]);
}
