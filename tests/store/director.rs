//! The director, in the simulation's time.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cairnlog::Task;
use cairnlog::{Batch, Budget, Covers, Director, Entry, ErrorKind, Store, Triggers};
use futures_lite::future;

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);

/// Runs a director whose callback is told how many calls came before.
pub(crate) fn direct<F: Future<Output = Result<Covers, std::io::Error>> + Send + 'static>(
    node: &Node,
    triggers: Triggers,
    callback: impl Fn(u64, PathBuf) -> F + Send + Sync + 'static,
) -> (Director, Arc<AtomicU64>, Task<cairnlog::Result<()>>) {
    let (director, calls) =
        (Director::new(node.snapshotter(), triggers), Arc::<AtomicU64>::default());
    let (running, count) = (director.clone(), calls.clone());
    let run = async move { running.run(|dir| callback(count.fetch_add(1, Relaxed), dir)).await };
    let task = node.disk.spawn_task(run);
    node.sim.run_until_idle();
    (director, calls, task)
}

/// Runs a director for an application that has applied the whole log.
pub(crate) fn direct_current(
    node: &Node,
    triggers: Triggers,
) -> (Director, Arc<AtomicU64>, Task<cairnlog::Result<()>>) {
    let (journal, disk) = (node.store.journal().clone(), node.disk.clone());
    direct(node, triggers, move |_, dir| {
        let last = journal.next_index() - 1;
        future::ready(write_state(&disk, &dir, &state(1..=last, 1)).map(|()| Covers::through(last)))
    })
}

#[test]
fn processed_714_exported_591_last_written_715() {
    // Once with indexes for positions, and once with positions of the application's own.
    for offset in [0, 500] {
        let node = Node::open(&Sim::new(0), replica());
        let index = |position: u64| position - offset;
        let mut batch = Batch::new();
        for position in offset + 1..=720 {
            let entry = Entry::new("r");
            batch.push(if offset == 0 { entry } else { entry.position(position) });
        }
        node.write(batch.commit_through(index(714)).hold_from("exporter", index(592))).unwrap();
        let covers = || Ok(Covers::processed_through(714).with_last_written(715));
        let (_, calls, _) = direct(&node, Triggers::default(), move |_, _| future::ready(covers()));
        node.sim.advance(20 * MINUTE);
        assert_eq!((calls.load(Relaxed), node.names_in("snapshots")), (1, 0));

        node.store.journal().advance_commit(index(715)).unwrap();
        node.sim.advance(MINUTE);
        assert_eq!((calls.load(Relaxed), node.store.stats().snapshots.persisted), (1, 1));

        let node = node.after_a_power_cut(replica());
        let recovered = node.store.recover_blocking().unwrap();
        let id = recovered.snapshot.unwrap().id();
        assert_eq!((id.index(), id.processed(), id.exported()), (index(591), 714, 591));
        assert_eq!(node.store.journal().indexes(), index(592)..index(721));
        let replayed: Vec<_> = recovered.replay.map(|record| record.unwrap().index()).collect();
        assert_eq!(replayed, [index(715)]);
    }
}

#[test]
fn the_period_takes_one_snapshot_of_each_change_and_none_of_no_change() {
    let node = Node::with_log(options(), 10);
    let (director, calls, _) = direct_current(&node, Triggers::default().period(4 * MINUTE));
    node.sim.advance(3 * MINUTE - Duration::from_secs(1));
    assert_eq!(calls.load(Relaxed), 0);
    node.sim.advance(60 * MINUTE);
    assert_eq!(director.snapshot_now_blocking().unwrap().unwrap().index(), 10);
    assert_eq!(calls.load(Relaxed), 1);
    node.append(11..=12, 1);
    node.sim.advance(60 * MINUTE);
    assert_eq!((calls.load(Relaxed), node.snapshot_indexes()), (2, vec![10, 12]));
}

#[test]
fn bytes_and_demands_trigger_without_a_period() {
    let node = Node::with_log(options(), 1);
    let (director, ..) = direct_current(&node, Triggers::default().period(None).bytes(300));
    node.append(2..=20, 1);
    node.sim.advance(60 * MINUTE);
    assert!(node.snapshot_indexes().is_empty());
    node.append(21..=30, 1);
    node.sim.advance(MINUTE);
    node.append(31..=31, 1);
    assert_eq!(director.snapshot_now_blocking().unwrap().unwrap().index(), 31);
    assert_eq!(node.snapshot_indexes(), [30, 31]);
}

#[test]
fn an_exporter_that_catches_up_lets_an_idle_log_be_compacted() {
    let node = Node::with_log(options().keep_snapshots(1), 30);
    node.write(Batch::new().hold_from("exporter", 11)).unwrap();
    let _running = direct_current(&node, Triggers::default());
    node.sim.advance(10 * MINUTE);
    assert_eq!(node.store.journal().indexes(), 11..31);
    node.store.journal().advance_hold("exporter", 31).unwrap();
    node.sim.advance(10 * MINUTE);
    assert_eq!(node.store.journal().indexes(), 31..31);
}

#[test]
fn a_callback_that_fails_panics_or_hangs_costs_one_attempt() {
    let node = Node::with_log(options(), 10);
    let disk = node.disk.clone();
    let triggers = Triggers::default().period(None).timeout(MINUTE);
    let (director, ..) = direct(&node, triggers, move |call, dir| {
        write_state(&disk, &dir, &state(1..=10, 1)).unwrap();
        async move {
            match call {
                0 => Err(std::io::Error::other("out of ink")),
                1 => panic!("the application has a bug"),
                2 => future::pending().await,
                _ => Ok(Covers::through(10)),
            }
        }
    });
    for cause in ["out of ink", "panicked", "longer than"] {
        let error = director.snapshot_now_blocking().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(node.store.health().is_sound() && node.names_in("pending") == 0);
    }
    // Nobody asks again.
    node.sim.advance(MINUTE);
    assert_eq!((node.snapshot_indexes(), node.store.stats().failed_snapshots), (vec![10], 3));
}

#[test]
fn a_blocking_callback_that_hangs_is_left_behind() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open_blocking(dir.path(), options()).unwrap();
    store.journal().append_blocking("a").unwrap();
    let triggers = Triggers::default().period(None).timeout(Duration::from_millis(50));
    let director = Director::new(store.recover_blocking().unwrap().snapshotter, triggers);
    let (_never, hang) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let run = scope
            .spawn(|| director.run_blocking(move |_| hang.recv().map(|()| Covers::through(1))));
        assert_eq!(kind(director.snapshot_now_blocking()), Some(ErrorKind::Aborted));
        store.journal().append_blocking("b").unwrap();
        store.close_blocking().unwrap();
        run.join().unwrap().unwrap();
    });
}

#[test]
fn a_truncation_beneath_an_attempt_aborts_it_and_the_next_one_succeeds() {
    let node = Node::with_log(replica(), 20);
    node.store.journal().advance_commit(5).unwrap();
    let (_, calls, _) = direct_current(&node, Triggers::default());
    node.sim.advance(6 * MINUTE);
    node.write(Batch::new().truncate_after(10).commit_through(10)).unwrap();
    node.sim.advance(MINUTE);
    assert_eq!((calls.load(Relaxed), node.snapshot_indexes()), (2, vec![10]));
}

#[test]
fn an_install_ends_the_director_and_its_attempt() {
    let node = Node::with_log(replica(), 20);
    node.store.journal().advance_commit(5).unwrap();
    let (director, calls, task) = direct_current(&node, Triggers::default());
    node.sim.advance(6 * MINUTE);
    assert_eq!((calls.load(Relaxed), node.names_in("pending")), (1, 1));
    node.install(&leaders_snapshot(15, 1)).unwrap();
    assert_eq!(kind(node.disk.block_on(task)), Some(ErrorKind::Reset));
    assert_eq!(kind(director.snapshot_now_blocking()), Some(ErrorKind::Reset));
    node.store.journal().advance_commit(20).unwrap();
    node.sim.advance(60 * MINUTE);
    assert_eq!((node.snapshot_indexes(), node.names_in("pending")), (vec![15], 0));
}

#[test]
fn a_damaged_snapshot_is_replaced_at_once_from_the_state_in_memory() {
    let node = Node::with_log(options(), 10);
    let (director, ..) = direct_current(&node, Triggers::default().period(None));
    let id = director.snapshot_now_blocking().unwrap().unwrap();
    node.sim.flip_bit(state_file(id), 0, 0).unwrap();
    assert_eq!(node.store.scrub_blocking().unwrap().len(), 1);
    node.sim.advance(Duration::from_secs(1));
    assert_eq!(node.recover().unwrap(), state(1..=10, 1));
}

#[test]
fn stores_on_one_budget_take_turns() {
    let (sim, budget) = (Sim::new(0), Budget::default().concurrent_snapshots(2));
    let (disk, calls) = (sim.process(), Arc::<AtomicU64>::default());
    for n in 0..5 {
        let options = options().disk(disk.clone()).budget(budget.clone());
        let store = Store::open_blocking(format!("/{n}"), options).unwrap();
        store.journal().append_blocking("a").unwrap();
        let triggers = Triggers::default().period(MINUTE);
        let director = Director::new(store.recover_blocking().unwrap().snapshotter, triggers);
        let (clock, calls) = (disk.clone(), calls.clone());
        let slow = move |_| {
            calls.fetch_add(1, Relaxed);
            let writing = clock.delay(10 * MINUTE);
            async { Ok::<_, std::io::Error>((writing.await, Covers::through(1)).1) }
        };
        drop(disk.spawn_task(async move { director.run(slow).await }));
    }
    let begun = [5, 10, 10].map(|minutes| (sim.advance(minutes * MINUTE), calls.load(Relaxed)).1);
    assert_eq!(begun, [2, 4, 5]);
}

#[test]
fn records_without_a_position_are_snapshotted_if_they_can_be_and_tried_once_if_not() {
    for by_index in [true, false] {
        let node = Node::open(&Sim::new(0), options());
        node.write(Batch::new().append(Entry::new("a").position(7))).unwrap();
        let journal = node.store.journal().clone();
        let (_, calls, _) = direct(&node, Triggers::default(), move |_, _| {
            let last = Covers::through(journal.next_index() - 1);
            future::ready(Ok(if by_index { last } else { Covers::processed_through(7) }))
        });
        node.sim.advance(10 * MINUTE);
        node.append(2..=3, 1);
        node.sim.advance(60 * MINUTE);
        let expected = if by_index { vec![1, 3] } else { vec![1] };
        assert_eq!((calls.load(Relaxed), node.snapshot_indexes()), (2, expected));
    }
}
