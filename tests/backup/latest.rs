//! A restore of the latest has all that was sent, whoever else has used the location.

use std::time::Duration;

use cairnlog::ErrorKind;
use cairnlog::backup::Point;

use crate::support::*;

#[test]
fn the_latest_is_the_archive_or_a_later_backup_whichever_has_more() {
    let node = Node::with_log(options(), 2);
    let archiver = node.archive();
    node.back_up();
    node.append(3..=4);
    archiver.stop_blocking().unwrap();
    assert_restores_to(&node.sim, Point::Latest, 4);
    node.append(5..=5);
    node.back_up();
    assert_restores_to(&node.sim, Point::Latest, 5);
}

#[test]
fn a_second_archiver_that_has_stopped_hides_nothing_of_the_first() {
    for takes_a_snapshot in [false, true] {
        let node = Node::with_log(options().auto_compact(false), 2);
        let (first, second) = (node.archive(), node.archive());
        node.append(3..=4);
        if takes_a_snapshot {
            node.snapshot(3);
        }
        node.wait(2);
        second.stop_blocking().unwrap();
        node.append(5..=6);
        first.stop_blocking().unwrap();
        assert_restores_to(&node.sim, Point::Latest, 6);
        node.backups.keep_newest_blocking(1).unwrap();
        assert_restores_to(&node.sim, Point::Latest, 6);
    }
}

#[test]
fn a_later_backup_at_an_earlier_record_does_not_pass_for_the_latest() {
    let node = Node::with_log(options(), 5);
    node.archive().stop_blocking().unwrap();
    node.back_up_at(2).unwrap();
    assert_restores_to(&node.sim, Point::Latest, 5);
}

#[test]
fn a_slow_backup_that_ends_last_does_not_pass_for_the_latest() {
    let node = Node::with_log(options(), 2);
    let slow = node.stalled_backup(None);
    node.append(3..=5);
    node.archive().stop_blocking().unwrap();
    node.disk.block_on(slow).unwrap();
    assert_restores_to(&node.sim, Point::Latest, 5);
}

#[test]
fn rounds_after_a_damaged_manifest_are_not_passed_over() {
    let node = Node::with_log(options(), 2);
    let archiver = node.archive();
    let base = node.backups.latest_blocking().unwrap().unwrap();
    node.back_up();
    node.wait(1);
    node.append(3..=4);
    archiver.stop_blocking().unwrap();
    node.sim.flip_bit(format!("{VAULT}/backups/{base}"), 20, 0).unwrap();
    assert_eq!(kind(restore_to(&node.sim, &node.backups, Point::Latest)), Some(ErrorKind::Damaged));
}

#[test]
fn a_store_that_takes_its_location_back_is_the_latest_again() {
    let node = Node::with_log(options(), 5);
    node.archive().stop_blocking().unwrap();
    let restored = assert_restores_to(&node.sim, Point::Index(3), 3);
    node.backups.archive(&restored, Default::default()).stop_blocking().unwrap();
    node.archive().stop_blocking().unwrap();
    assert_restores_to(&node.sim, Point::Latest, 5);
}

#[test]
fn a_clock_that_is_set_back_changes_nothing() {
    let node = Node::with_log(options(), 5);
    let archiver = node.archive();
    node.append(6..=7);
    archiver.flush_blocking().unwrap();
    node.sim.set_clock(node.sim.clock() - Duration::from_secs(3600));
    node.write(cairnlog::Batch::new().truncate_after(4));
    archiver.stop_blocking().unwrap();
    assert_restores_to(&node.sim, Point::Latest, 4);
}
