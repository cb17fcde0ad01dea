//! A restore gives the store as it was at any record that the location covers.

use std::time::{Duration, SystemTime};

use cairnlog::backup::Point;
use cairnlog::{Batch, Covers, Entry, ErrorKind};

use crate::support::*;

fn time(index: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(index * 60)
}

/// Each record has a position, a time, and a value that its batch sets.
fn append(node: &Node, indexes: std::ops::RangeInclusive<u64>) {
    for index in indexes {
        let data = record(index);
        let batch = Batch::new().append(Entry::new(&data).position(index * 10).time(time(index)));
        node.write(batch.set_value("last", index.to_string()));
    }
}

fn snapshot(node: &Node, index: u64, last_written: u64) {
    let fill =
        |dir: &std::path::Path| write_file(&node.disk, &dir.join("state"), &state(index)).unwrap();
    node.snapshot_with(Covers::through(index).with_last_written(last_written * 10), fill);
}

#[test]
fn every_record_is_reached_by_index_position_and_time_with_its_values() {
    let node = Node::with_log(options(), 0);
    let archiver = node.archive();
    for last in [3, 6, 9] {
        append(&node, last - 2..=last);
        node.write(Batch::new().set_value("last", "between").hold_from("out", last + 1));
        archiver.flush_blocking().unwrap();
        if last > 3 {
            snapshot(&node, last - (last == 6) as u64 * 2, last - u64::from(last == 6));
            node.wait(1);
        }
    }
    for last in 1..=9 {
        let between =
            [Point::Position(last * 10 + 5), Point::Time(time(last) + Duration::from_secs(5))];
        let points = [Point::Index(last), Point::Position(last * 10), Point::Time(time(last))];
        for point in points.into_iter().chain(between.into_iter().filter(|_| last < 9)) {
            let store = assert_restores_to(&node.sim, point, last);
            let snapshot = store.latest_snapshot().unwrap().map(|it| it.covers().last_written());
            if last < 9 || !matches!(point, Point::Time(_)) {
                assert_eq!(store.journal().value("last").unwrap(), last.to_string(), "{point:?}");
                assert_eq!(snapshot, (last > 5).then_some(50), "{point:?}");
            }
            assert!(store.journal().hold("out").is_none_or(|hold| hold.from <= last + 1));
        }
    }
    let latest = assert_restores_to(&node.sim, Point::Latest, 9);
    assert_eq!(latest.journal().value("last").unwrap(), "between");
    assert_eq!(latest.journal().hold("out").unwrap().from, 10);
}

#[test]
fn an_ordinary_backup_restores_to_any_record_after_its_snapshot() {
    let node = Node::with_log(options(), 0);
    append(&node, 1..=9);
    snapshot(&node, 3, 5);
    let before = node.sim.clock() - Duration::from_millis(1);
    node.back_up();
    let span = node.backups.spans_blocking().unwrap().remove(0);
    assert_eq!((span.indexes, span.positions), (6..10, Some(60..=90)));
    assert!(span.times.is_some_and(|it| *it.start() == time(6) && it.contains(&before)));
    assert_eq!(
        assert_restores_to(&node.sim, Point::Index(7), 7).journal().value("last").unwrap(),
        "7"
    );

    for (point, words) in [
        (Point::Index(5), "index 5 cannot be restored; the earliest is 6"),
        (Point::Position(91), "position 91 cannot be restored; the latest is 90"),
        (Point::Time(time(2)), "the earliest is 1970-01-01T00:06:00.000000Z"),
        (Point::Time(node.sim.clock() + Duration::from_secs(9)), "the latest is 20"),
        (Point::Index(u64::MAX), "the latest is 9"),
    ] {
        let refusal = restore_to(&node.sim, &node.backups, point).unwrap_err();
        assert!(
            refusal.kind() == ErrorKind::NotFound && refusal.to_string().contains(words),
            "{refusal}"
        );
    }
    // The store, the location, and the one restore that has succeeded.
    assert_eq!(node.sim.list("/").unwrap().len(), 3);
}

#[test]
fn a_restored_store_keeps_the_history_of_its_values() {
    let node = Node::with_log(options(), 0);
    append(&node, 1..=9);
    let restored = restore(&node.sim, &node.backups, node.back_up());
    let id = node.backups.create_at_blocking(&restored, 40).unwrap().backup.id;
    assert_eq!(restore(&node.sim, &node.backups, id).journal().value("last").unwrap(), "4");
}

#[test]
fn a_backup_chooses_between_two_histories() {
    let node = Node::with_log(options(), 5);
    node.archive().stop_blocking().unwrap();
    let first = node.backups.latest_blocking().unwrap().unwrap();
    let restored = assert_restores_to(&node.sim, Point::Index(3), 3);
    restored.journal().append_blocking("another").unwrap();
    node.backups.archive(&restored, Default::default()).stop_blocking().unwrap();

    let newer = restore_to(&node.sim, &node.backups, Point::Index(4)).unwrap();
    assert_eq!(newer.journal().get(4).unwrap().data(), "another");
    let options = options().disk(node.disk.clone());
    node.backups.restore_from_blocking(first, Point::Index(4), "/older", options.clone()).unwrap();
    assert!(
        recover(&node.sim, &cairnlog::Store::open_blocking("/older", options).unwrap()) == state(4)
    );
}

#[test]
fn a_time_before_a_truncation_has_the_records_that_were_dropped() {
    for is_idle in [false, true] {
        let node = Node::with_log(options(), 2);
        let archiver = node.archive();
        node.append(3..=5);
        node.wait(if is_idle { 10 } else { 0 });
        let before = node.sim.clock();
        archiver.flush_blocking().unwrap();
        node.wait(10);
        node.write(Batch::new().truncate_after(2));
        archiver.stop_blocking().unwrap();
        assert_restores_to(&node.sim, Point::Time(before), 5);
        assert_restores_to(&node.sim, Point::Latest, 2);
    }
}

#[test]
fn a_truncation_hides_no_later_record_that_is_dated_before_the_last_backup() {
    let node = Node::with_log(options(), 0);
    append(&node, 1..=2);
    node.back_up();
    append(&node, 3..=4);
    node.write(Batch::new().truncate_after(3));
    node.back_up();
    assert_restores_to(&node.sim, Point::Time(time(3)), 3);
}

#[test]
fn a_single_backup_hides_no_archived_record_that_is_dated_before_it() {
    let node = Node::with_log(options(), 0);
    let archiver = node.archive();
    append(&node, 1..=2);
    node.back_up();
    append(&node, 3..=4);
    archiver.stop_blocking().unwrap();
    assert_restores_to(&node.sim, Point::Time(time(3)), 3);
}
