//! Retention by age and by size, in the simulation's time.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use cairnlog::sim::OpKind;
use cairnlog::{
    Batch, Blocker, Covers, DirectorState, Entry, ErrorKind, Options, Retention, Triggers,
};
use futures_lite::future;

use crate::director::{direct, direct_current};
use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const YEAR: Duration = Duration::from_secs(365 * 86_400);

fn by_age() -> Retention {
    Retention::default().age(10 * MINUTE)
}

fn topic(retention: Retention) -> Options {
    options().stateless(true).retention(retention)
}

fn no_triggers() -> Triggers {
    Triggers::default().period(None).bytes(None)
}

impl Node {
    fn indexes(&self) -> Range<u64> {
        self.store.journal().indexes()
    }

    fn indexes_after(&self, time: Duration) -> Range<u64> {
        self.sim.advance(time);
        self.indexes()
    }

    fn append_at(&self, times: &[SystemTime]) {
        let dated = |batch: Batch, &time| batch.append(Entry::new("dated").time(time));
        self.write(times.iter().fold(Batch::new(), dated)).unwrap();
    }

    fn has_on_disk(&self, text: &str) -> bool {
        let files =
            self.sim.files("/set").unwrap().into_iter().map(|it| self.sim.read(it).unwrap());
        files.into_iter().any(|bytes| bytes.windows(text.len()).any(|it| it == text.as_bytes()))
    }
}

#[test]
fn a_topic_drops_each_record_at_its_age_and_at_last_all() {
    let node = Node::with_log(topic(by_age()), 5);
    node.sim.advance(4 * MINUTE);
    node.append(6..=8, 1);
    assert_eq!(node.indexes_after(6 * MINUTE - SECOND), 1..9);
    assert_eq!(node.indexes_after(3 * SECOND), 6..9);
    assert_eq!(kind(node.store.journal().get(5)), Some(ErrorKind::Compacted));
    let node = node.after_a_power_cut(topic(by_age()));
    assert_eq!(node.indexes_after(4 * MINUTE - 4 * SECOND), 6..9);
    assert_eq!(node.indexes_after(4 * SECOND), 9..9);
    assert!(node.store.health().is_sound() && node.recover().unwrap().is_empty());
}

#[test]
fn an_idle_store_does_no_io_for_its_retention() {
    let node = Node::with_log(topic(by_age().size(1 << 20)), 5);
    node.sim.advance(2 * MINUTE);
    let before = node.sim.count(cairnlog::sim::OpKind::Read);
    node.sim.advance(5 * MINUTE);
    assert_eq!(node.sim.count(cairnlog::sim::OpKind::Read), before);
}

#[test]
fn only_a_prefix_that_is_expired_throughout_goes() {
    let node = Node::with_log(topic(by_age()), 0);
    let (now, old) = (node.sim.clock(), node.sim.clock() - 20 * MINUTE);
    node.append_at(&[old, old, now, old]);
    assert_eq!(node.indexes_after(2 * SECOND), 3..5);
}

#[test]
fn a_record_from_the_far_future_holds_nothing_up_for_good() {
    let node = Node::with_log(topic(by_age()), 0);
    let (now, old) = (node.sim.clock(), node.sim.clock() - 20 * MINUTE);
    node.append_at(&[now + YEAR, old, now + YEAR, now, now + YEAR]);
    assert_eq!(node.indexes_after(2 * SECOND), 3..6);
    assert_eq!(node.indexes_after(9 * MINUTE), 3..6);
    assert_eq!(node.indexes_after(2 * MINUTE), 6..6);
}

#[test]
fn a_step_of_the_clock_neither_expires_young_records_nor_keeps_old_ones() {
    for forward in [true, false] {
        let node = Node::with_log(topic(by_age()), 5);
        node.sim.advance(5 * MINUTE);
        node.sim.set_clock(if forward { node.sim.clock() + YEAR } else { node.sim.clock() - YEAR });
        node.append(6..=8, 1);
        assert_eq!(node.indexes_after(4 * MINUTE), 1..9);
        assert_eq!(node.store.retain_blocking(by_age()).unwrap().dropped, 1..1);
        assert_eq!(node.indexes_after(2 * MINUTE), 6..9);
        assert_eq!(node.indexes_after(5 * MINUTE), 9..9);
    }
}

#[test]
fn records_that_replace_truncated_ones_have_their_own_age() {
    let node = Node::with_log(topic(by_age()), 5);
    node.sim.advance(8 * MINUTE);
    node.write(Batch::new().truncate_from(3).append("new").append("new").append("new")).unwrap();
    assert_eq!(node.indexes_after(3 * MINUTE), 3..6);
    assert_eq!(node.indexes_after(8 * MINUTE), 6..6);
}

#[test]
fn a_replica_drops_only_what_is_committed() {
    let node = Node::with_log(replica().stateless(true).retention(by_age()), 5);
    node.write(Batch::new().commit_through(2)).unwrap();
    assert_eq!(node.indexes_after(20 * MINUTE), 3..6);
    node.store.journal().advance_commit(4).unwrap();
    assert_eq!(node.indexes_after(2 * SECOND), 5..6);
}

#[test]
fn the_newest_records_that_fit_the_size_stay() {
    for (batch, len) in [(1, 1000), (40, 1000), (500, 100), (1, 30_000)] {
        let node = Node::with_log(topic(Retention::default().size(200_000)), 0);
        for _ in 0..1_000_000 / (batch * len) {
            node.write((0..batch).fold(Batch::new(), |it, _| it.append(&vec![7; len]))).unwrap();
        }
        let Range { start, end } = node.indexes_after(2 * SECOND);
        let kept = (end - start) as usize;
        // What is stored beside the data counts too.
        assert!(
            kept * len <= 200_000 && (kept + 1) * (len + len / 8 + 16) > 200_000,
            "{kept} of {len}"
        );
    }
}

#[test]
fn a_compaction_amid_the_search_by_size_is_no_error() {
    let options = || options().stateless(true).mmap(false).cache_bytes(0);
    let node = Node::with_log(options(), 0);
    node.write((0..20).fold(Batch::new(), |it, _| it.append(&[7; 1000]))).unwrap();
    node.sim.power_cut();
    let node = Node::open(&node.sim, options());
    let journal = node.store.journal().clone();
    node.sim.set_hook(move |sim, op| {
        if op.kind == OpKind::Read {
            sim.clear_hook();
            _ = future::block_on(future::poll_once(
                journal.write(Batch::new().compact_through(18)),
            ));
        }
    });
    node.store.retain_blocking(Retention::default().size(10_000)).unwrap();
    assert_eq!(node.indexes(), 19..21);
}

#[test]
fn a_hold_keeps_the_log_above_its_limits_unless_it_is_to_be_broken() {
    for breaks in [false, true] {
        let node = Node::with_log(topic(Retention::default().size(0).break_holds(breaks)), 0);
        let batch = Batch::new().append("a").append("b").append("c");
        node.write(batch.hold_from("slow", 2).hold_from("fast", 4)).unwrap();
        assert_eq!(node.indexes_after(2 * SECOND), if breaks { 4..4 } else { 2..4 });
        let broken = ["slow", "fast"].map(|it| node.store.journal().hold(it).unwrap().broken);
        assert_eq!(
            (broken, node.store.stats().overdue_records),
            ([breaks, false], if breaks { 0 } else { 2 })
        );
    }
}

#[test]
fn an_idle_store_with_a_state_expires_wholly_and_keeps_the_state() {
    let node = Node::with_log(options().retention(by_age()), 30);
    node.snapshot(10);
    node.snapshot(20);
    let (_, calls, _) = direct_current(&node, no_triggers());
    assert_eq!((node.indexes_after(9 * MINUTE), calls.load(Relaxed)), (1..31, 0));
    assert_eq!((node.indexes_after(2 * MINUTE), calls.load(Relaxed)), (31..31, 1));
    assert_eq!((node.indexes_after(60 * MINUTE), calls.load(Relaxed)), (31..31, 1));
    assert_eq!(node.snapshot_indexes(), [30]);
    assert_eq!(node.after_a_power_cut(options()).recover().unwrap(), state(1..=30, 1));
}

#[test]
fn no_snapshot_is_taken_where_the_last_will_do() {
    let node = Node::with_log(options().retention(by_age()), 10);
    node.sim.advance(5 * MINUTE);
    node.append(11..=30, 1);
    node.snapshot(15);
    node.snapshot(20);
    let (_, calls, _) = direct_current(&node, no_triggers());
    assert_eq!((node.indexes_after(6 * MINUTE), calls.load(Relaxed)), (11..31, 0));
    assert_eq!(node.snapshot_indexes(), [15, 20]);
}

#[test]
fn the_state_comes_first_and_the_stats_say_so() {
    let node = Node::with_log(options().retention(by_age()), 30);
    assert_eq!(node.indexes_after(11 * MINUTE), 1..31);
    let stats = node.store.stats();
    assert_eq!((stats.overdue_records, stats.compaction_blocker), (30, Blocker::NoSnapshot));
    // An application that is stuck is asked less and less often.
    let disk = node.disk.clone();
    let (_, calls, _) = direct(&node, no_triggers(), move |_, dir| {
        future::ready(write_state(&disk, &dir, &state(1..=12, 1)).map(|()| Covers::through(12)))
    });
    assert_eq!(node.indexes_after(5 * MINUTE), 13..31);
    assert!((2..12).contains(&calls.load(Relaxed)));
    assert!(matches!(node.store.stats().director.unwrap().state, DirectorState::BackingOff { .. }));
    assert_eq!(node.recover().unwrap(), state(1..=30, 1));
}

#[test]
fn a_hold_that_a_snapshot_cannot_pass_is_broken_first() {
    let node = Node::with_log(options().retention(by_age().break_holds(true)), 30);
    node.write(Batch::new().hold_from("first", 1).hold_from("second", 12)).unwrap();
    let _running = direct_current(&node, no_triggers());
    assert_eq!(node.indexes_after(11 * MINUTE), 31..31);
    assert_eq!(node.recover().unwrap(), state(1..=30, 1));
}

#[test]
fn nothing_is_dropped_on_the_strength_of_a_damaged_snapshot() {
    let node = Node::with_log(options().auto_compact(false), 30);
    let (_, newest) = (node.snapshot(10), node.snapshot(25));
    node.sim.flip_bit(state_file(newest), 3, 0).unwrap();
    let retained = node.store.retain_blocking(Retention::default().size(0)).unwrap();
    assert_eq!((retained.dropped, retained.overdue), (1..11, 20));
    assert_eq!(node.recover().unwrap(), state(1..=30, 1));
}

#[test]
fn a_reserved_snapshot_keeps_its_records() {
    let node = Node::with_log(options().auto_compact(false), 30);
    let held = node.store.snapshot(node.snapshot(10)).unwrap();
    node.snapshot(25);
    let retain = || node.store.retain_blocking(Retention::default().size(0)).unwrap();
    assert_eq!(retain().blocker, Some(Blocker::Snapshot(held.id())));
    drop(held);
    assert_eq!((retain().dropped, node.snapshot_indexes()), (11..26, vec![25]));
}

#[test]
fn a_pass_is_not_failed_by_an_old_snapshot_that_goes_meanwhile() {
    for seed in 0..60 {
        let node = Node::open(&Sim::new(seed), options().auto_compact(false).keep_snapshots(1));
        node.append(1..=30, 1);
        let held = node.store.snapshot(node.snapshot(10)).unwrap();
        node.snapshot(25);
        let store = node.store.clone();
        let pass = async move { store.retain(Retention::default().size(0)).await };
        let pass = node.disk.spawn_task(pass);
        (0..seed / 2).for_each(|_| _ = node.sim.step());
        drop(held);
        node.disk.block_on(pass).unwrap();
    }
}

#[test]
fn a_crash_at_any_point_of_a_pass_keeps_the_state() {
    let set_up = |sim: &Sim| {
        let node = Node::open(sim, options().auto_compact(false));
        node.append(1..=30, 1);
        _ = [10, 25].map(|index| node.snapshot(index));
        node
    };
    let act = |node: &Node| node.store.retain_blocking(Retention::default().size(0)).map(drop);
    at_every_operation(cairnlog::sim::Fault::PowerCut, set_up, act, |sim, done| {
        let node = Node::open(sim, options());
        assert_eq!(node.recover().unwrap(), state(1..=30, 1));
        assert!(!done || node.indexes() == (26..31));
    });
}

#[test]
fn dropped_records_are_erased_within_the_stated_time_even_across_a_restart() {
    for restarts in [false, true] {
        let options = || topic(by_age().erase_within(20 * MINUTE));
        let mut node = Node::with_log(options(), 0);
        node.write(Batch::new().append("a secret")).unwrap();
        node.sim.advance(10 * MINUTE + 5 * SECOND);
        node.write(Batch::new().append(Entry::new("stays").time(node.sim.clock() + YEAR))).unwrap();
        assert!(node.indexes() == (2..3) && node.has_on_disk("a secret"));
        if restarts {
            node = node.after_a_power_cut(options());
        }
        node.sim.advance(if restarts { MINUTE + SECOND } else { 10 * MINUTE - 2 * SECOND });
        assert!(!node.has_on_disk("a secret") && node.has_on_disk("stays"));
    }
}

#[test]
fn a_stateless_store_stays_so_and_has_no_snapshots() {
    let node = Node::with_log(options().stateless(true), 30);
    node.write(Batch::new().compact_through(20)).unwrap();
    let node = node.after_a_power_cut(options());
    assert!(node.store.is_stateless() && node.store.health().is_sound());
    assert_eq!(
        (node.recover().unwrap(), node.store.journal().values()),
        (state(21..=30, 1), vec![])
    );
    assert_eq!(kind(node.snapshotter().begin_blocking()), Some(ErrorKind::InvalidInput));
    assert_eq!(kind(node.install(&leaders_snapshot(40, 1))), Some(ErrorKind::InvalidInput));
    node.sim.power_cut();
    let refused = Node::try_open(&node.sim, options().stateless(false)).err().unwrap();
    assert!(refused.to_string().contains("stateless"), "{refused}");
}

#[test]
fn a_store_that_is_dropped_amid_its_own_work_can_be_opened_at_once() {
    for steps in 0..120 {
        let sim = Sim::new(steps);
        let node = Node::open(&sim, options().auto_compact(false));
        node.append(1..=30, 1);
        _ = [5, 10, 25].map(|index| node.snapshot(index));
        drop(node);
        let node = Node::open(&sim, options().retention(Retention::default().size(0)));
        (0..steps).for_each(|_| _ = sim.step());
        drop(node);
        assert_eq!(Node::open(&sim, options()).recover().unwrap(), state(1..=30, 1));
    }
}
