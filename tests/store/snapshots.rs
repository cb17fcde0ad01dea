//! Local snapshots, and the compaction and recovery that follow from them.

use std::time::Duration;

use cairnlog::sim::Fault;
use cairnlog::{Batch, Blocker, Covers, Entry, ErrorKind, Health, PersistOutcome};
use futures_lite::future::{poll_once, zip};

use crate::support::*;

fn with_a_snapshot_at_10(sim: &Sim) -> Node {
    let node = Node::open(sim, options().keep_snapshots(1));
    node.append(1..=30, 1);
    node.snapshot(10);
    node
}

fn snapshot_at_20(node: &Node) -> cairnlog::Result<()> {
    node.persist(&node.snapshotter(), &state(1..=20, 1), Covers::through(20)).map(drop)
}

#[test]
fn compaction_follows_the_oldest_snapshot_that_is_kept() {
    let node = Node::with_log(options(), 40);
    assert_eq!(kind(node.write(Batch::new().compact_through(5))), Some(ErrorKind::Protected));
    let firsts =
        [10, 20, 30].map(|index| (node.snapshot(index), node.store.journal().first_index()).1);
    assert_eq!(firsts, [Some(11), Some(11), Some(21)]);
    assert_eq!(kind(node.write(Batch::new().compact_through(21))), Some(ErrorKind::Protected));
    let node = node.after_a_power_cut(options());
    assert_eq!(node.snapshot_indexes(), [20, 30]);
    assert_eq!(node.recover().unwrap(), state(1..=40, 1));
}

#[test]
fn a_reserved_snapshot_keeps_its_log_until_it_is_let_go() {
    let node = with_a_snapshot_at_10(&Sim::new(0));
    let reserved = node.store.latest_snapshot().unwrap().unwrap();
    node.snapshot(20);
    assert_eq!(node.store.stats().compaction_blocker, Blocker::Snapshot(reserved.id()));
    assert_eq!(node.store.journal().first_index(), Some(11));
    drop(reserved);
    node.sim.advance(Duration::from_secs(5));
    assert_eq!((node.snapshot_indexes(), node.store.journal().first_index()), (vec![20], Some(21)));
}

#[test]
fn without_automatic_compaction_only_force_passes_a_snapshot() {
    let node = Node::with_log(options().auto_compact(false), 30);
    node.snapshot(10);
    assert_eq!(node.store.journal().first_index(), Some(1));
    node.write(Batch::new().force_compact_through(20)).unwrap();
    assert!(matches!(node.store.health(), Health::NeedsSnapshot { through: 20, .. }));
    assert_eq!(kind(node.recover()), Some(ErrorKind::NeedsSnapshot));
    node.snapshot(25);
    assert_eq!(node.recover().unwrap(), state(1..=30, 1));
}

#[test]
fn a_power_cut_in_persist_or_compaction_loses_nothing() {
    at_every_operation(Fault::PowerCut, with_a_snapshot_at_10, snapshot_at_20, |sim, done| {
        sim.power_cut();
        let node = Node::open(sim, options());
        assert_eq!(node.recover().unwrap(), state(1..=30, 1));
        assert!(!done || node.snapshot_indexes().contains(&20));
        assert_eq!(node.names_in("pending"), 0);
    });
}

#[test]
fn a_snapshot_whose_rename_a_kill_left_unsynced_outlasts_compaction_and_a_power_cut() {
    at_every_operation(Fault::Kill, with_a_snapshot_at_10, snapshot_at_20, |sim, _| {
        let node = Node::open(sim, options());
        let latest = node.store.latest_snapshot().unwrap().unwrap().id();
        node.write(Batch::new().force_compact_through(latest.index())).unwrap();
        assert_eq!(node.after_a_power_cut(options()).recover().unwrap(), state(1..=30, 1));
    });
}

#[test]
fn an_error_in_a_persist_costs_the_attempt_or_stops_the_store_and_loses_nothing() {
    let act = |node: &Node| {
        let result = snapshot_at_20(node);
        let failed = matches!(node.store.health(), Health::Failed(_));
        assert!(!failed || node.write(Batch::new().append("more")).is_err());
        assert!(failed || kind(result.clone()) != Some(ErrorKind::OutcomeUnknown));
        result
    };
    at_every_operation(Fault::EIO, with_a_snapshot_at_10, act, |sim, _| {
        sim.power_cut();
        assert_eq!(Node::open(sim, options()).recover().unwrap(), state(1..=30, 1));
    });
}

#[test]
fn nothing_beneath_a_snapshot_can_be_truncated_even_after_a_power_cut() {
    let node = Node::with_log(options().auto_compact(false), 120);
    node.snapshot(100);
    assert_eq!(kind(node.write(Batch::new().truncate_after(50))), Some(ErrorKind::Protected));
    let node = node.after_a_power_cut(options());
    assert_eq!(kind(node.write(Batch::new().truncate_after(50))), Some(ErrorKind::Protected));
    node.write(Batch::new().truncate_after(100)).unwrap();
}

#[test]
fn a_truncation_beneath_a_pending_snapshot_aborts_it_though_the_index_is_filled_again() {
    let node = Node::with_log(options(), 20);
    let pending = node.snapshotter().begin_blocking().unwrap();
    node.write(Batch::new().truncate_after(14)).unwrap();
    node.append(15..=20, 1);
    assert_eq!(kind(pending.persist_blocking(Covers::through(15))), Some(ErrorKind::Aborted));
    assert_eq!((node.snapshot_indexes(), node.names_in("pending")), (vec![], 0));
}

#[test]
fn a_replicas_snapshot_waits_for_the_commit() {
    let node = Node::with_log(replica(), 20);
    let pending = node.snapshotter().begin_blocking().unwrap();
    let mut persist = Box::pin(pending.persist(Covers::through(15)));
    for commit in [5, 14] {
        node.store.journal().advance_commit(commit).unwrap();
        for _ in 0..20 {
            assert!(node.disk.block_on(poll_once(&mut persist)).is_none());
            node.sim.advance(Duration::from_secs(1));
        }
    }
    node.store.journal().advance_commit(15).unwrap();
    node.disk.block_on(persist).unwrap();
    assert_eq!(node.after_a_power_cut(options()).store.journal().commit_index(), Some(15));
}

#[test]
fn two_takers_of_one_snapshot_persist_it_once() {
    let node = Node::with_log(options(), 20);
    let persist = || node.snapshotter().begin_blocking().unwrap().persist(Covers::through(15));
    let (a, b) = node.disk.block_on(zip(persist(), persist()));
    let outcomes = [a.unwrap().outcome, b.unwrap().outcome];
    assert!(
        outcomes.contains(&PersistOutcome::New) && outcomes.contains(&PersistOutcome::Existing)
    );
    assert_eq!(node.store.stats().snapshots.persisted, 1);
}

#[test]
fn a_snapshot_older_than_the_latest_gets_the_latest_though_its_record_is_compacted() {
    let node = Node::with_log(options(), 20);
    let late = node.snapshotter().begin_blocking().unwrap();
    let latest = node.snapshot(15);
    let persisted = late.persist_blocking(Covers::through(10)).unwrap();
    assert_eq!((persisted.outcome, persisted.snapshot.id()), (PersistOutcome::Superseded, latest));
    assert_eq!(node.names_in("pending"), 0);
}

#[test]
fn a_snapshot_past_the_log_is_refused() {
    let node = Node::with_log(options(), 20);
    for covers in [Covers::through(21), Covers::through(20).with_last_written(21)] {
        assert_eq!(
            kind(node.persist(&node.snapshotter(), "", covers)),
            Some(ErrorKind::InvalidInput)
        );
    }
    assert_eq!((node.store.stats().failed_snapshots, node.names_in("pending")), (2, 0));
}

#[test]
fn state_from_before_the_first_record_is_kept_and_missed() {
    let node = Node::open(&Sim::new(0), options());
    let id = node.persist(&node.snapshotter(), "initial ", Covers::through(0)).unwrap();
    assert_eq!(kind(node.write(Batch::new().start_at(0))), Some(ErrorKind::Conflict));
    node.append(1..=1, 1);
    let node = node.after_a_power_cut(options());
    assert_eq!(node.recover().unwrap(), "initial 1/1 ");
    node.sim.flip_bit(state_file(id), 0, 0).unwrap();
    assert_eq!(kind(node.recover()), Some(ErrorKind::NeedsSnapshot));
}

#[test]
fn a_position_within_a_record_leaves_that_record_to_the_replay() {
    let node = Node::open(&Sim::new(0), options());
    let records = [Entry::new("a").position(10), Entry::new("b"), Entry::new("c").position(30)];
    node.write(records.into_iter().fold(Batch::new(), Batch::append)).unwrap();
    let id = node.persist(&node.snapshotter(), "A", Covers::processed_through(25)).unwrap();
    assert_eq!((id.index(), id.processed()), (1, 25));
    assert_eq!(node.recover().unwrap(), "Abc");
}

#[test]
fn the_snapshot_that_the_log_depends_on_is_deleted_only_by_force() {
    let node = Node::with_log(options(), 30);
    let (older, newer) = (node.snapshot(10), node.snapshot(20));
    node.store.delete_snapshot_blocking(newer).unwrap();
    assert_eq!(kind(node.store.delete_snapshot_blocking(older)), Some(ErrorKind::Protected));
    assert_eq!(node.recover().unwrap(), state(1..=30, 1));
    node.store.force_delete_snapshot_blocking(older).unwrap();
    assert_eq!(kind(node.recover()), Some(ErrorKind::NeedsSnapshot));
}

#[test]
fn a_disk_that_fills_under_snapshots_again_and_again_leaks_nothing() {
    let node = Node::with_log(options(), 30);
    // A member gets its directory with its first snapshot.
    node.snapshotter().begin_blocking().unwrap().abort_blocking();
    node.sim.advance(Duration::from_secs(5));
    let used = node.sim.used_space();
    node.sim.set_capacity(Some(used + (64 << 10)));
    for _ in 0..10 {
        let big = node.persist(&node.snapshotter(), &"x".repeat(4 << 20), Covers::through(20));
        assert_eq!(kind(big), Some(ErrorKind::DiskFull));
        node.sim.advance(Duration::from_secs(1));
        assert!(node.names_in("pending") == 0 && node.sim.used_space() <= used);
    }
    node.snapshot(20);
    assert!(node.store.health().is_sound());
}

#[test]
fn a_replica_replays_only_what_is_committed_and_then_follows() {
    let node = Node::with_log(replica(), 20);
    node.store.journal().advance_commit(5).unwrap();
    assert_eq!(node.recover().unwrap(), state(1..=5, 1));
    let mut replay = node.store.recover_blocking().unwrap().replay;
    assert_eq!(replay.by_ref().count(), 5);
    let mut follow = replay.follow();
    node.write(Batch::new().truncate_after(5).append("new").commit_through(6)).unwrap();
    assert_eq!(follow.recv_blocking().unwrap().unwrap().data(), "new");
}

#[test]
fn a_delete_and_a_compaction_never_take_both_copies() {
    for delay in 0..40 {
        let node = Node::with_log(options().auto_compact(false), 30);
        let id = node.snapshot(20);
        let compact = async {
            node.disk.delay(Duration::from_micros(delay * 10)).await;
            node.store.journal().write(Batch::new().compact_through(20)).await
        };
        _ = node.disk.block_on(zip(node.store.delete_snapshot(id), compact));
        assert_eq!(node.recover().unwrap(), state(1..=30, 1));
    }
}

#[test]
fn a_newer_snapshot_that_misses_the_log_is_an_error_not_superseded() {
    let node = Node::with_log(options(), 30);
    node.snapshot(10);
    let covers = Covers::processed_through(20).with_exported(3);
    assert_eq!(kind(node.persist(&node.snapshotter(), "", covers)), Some(ErrorKind::Compacted));
}

#[test]
fn state_ahead_of_the_log_is_refused_unless_a_replica_may_catch_up() {
    let from = |options| kind(Node::with_log(options, 10).store.recover_from_blocking(12));
    assert_eq!([from(options()), from(replica())], [Some(ErrorKind::Conflict), None]);
}

#[test]
fn a_crash_in_a_snapshot_before_the_first_record_leaves_no_need_for_it() {
    let set_up = |sim: &Sim| Node::open(sim, options());
    let seed =
        |node: &Node| node.persist(&node.snapshotter(), "seed", Covers::through(0)).map(drop);
    at_every_operation(Fault::PowerCut, set_up, seed, |sim, done| {
        let node = Node::open(sim, options());
        let state = node.recover().unwrap();
        assert!(state == "seed" || (state.is_empty() && !done));
        assert_eq!(node.store.journal().base().is_some(), state == "seed");
    });
}

#[test]
fn files_that_the_library_wrote_stay_known_to_the_kernel_until_they_are_synced() {
    let scratch = tempfile::tempdir().unwrap();
    let [dir, source] =
        ["store", "state"].map(|it| scratch.path().canonicalize().unwrap().join(it));
    std::fs::write(&source, [7; 5000]).unwrap();
    let store = cairnlog::Store::open_blocking(&dir, options()).unwrap();
    store.journal().append_blocking("a").unwrap();
    // The kernel forgets a failed write-back when it evicts the inode, which a map prevents.
    let mapped = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines()
            .filter(|it| it.contains(dir.to_str().unwrap()) && it.ends_with("/state"))
            .count()
    };
    let pending = store.recover_blocking().unwrap().snapshotter.begin_blocking().unwrap();
    pending.copy_from_blocking(&source).unwrap();
    assert_eq!(mapped(), 1);
    pending.persist_blocking(Covers::through(1)).unwrap();
    assert_eq!(mapped(), 0);
}
