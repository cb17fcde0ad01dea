//! Deleting a backup never harms another.

use std::time::Duration;

use cairnlog::ErrorKind;

use crate::support::*;

#[test]
fn only_what_no_other_backup_uses_is_freed() {
    let node = Node::with_log(options(), 5);
    node.snapshot(2);
    let first = node.back_up();
    node.append(6..=10);
    let second = node.back_up();
    node.snapshot(10);
    let third = node.back_up();
    let strays = ["objects/notes.txt", "backups/.DS_Store"].map(|name| format!("{VAULT}/{name}"));
    strays.iter().for_each(|stray| node.sim.write(stray, "x").unwrap());

    assert_eq!(node.backups.delete_blocking(first).unwrap().bytes_freed, 0);
    assert_eq!(kind(node.backups.delete_blocking(first)), Some(ErrorKind::NotFound));
    assert_restores(&node.sim, second, 10);
    let size = node.backups.describe_blocking(second).unwrap().size;
    let deleted = node.backups.keep_newest_blocking(1).unwrap();
    assert_eq!((deleted.backups, deleted.bytes_freed), (vec![second], size));
    assert_restores(&node.sim, third, 10);
    node.backups.keep_newest_blocking(0).unwrap();
    assert!(objects(&node.sim).len() == 1 && strays.iter().all(|stray| node.sim.exists(stray)));
}

#[test]
fn a_backup_in_progress_keeps_the_objects_that_it_counts_on() {
    let node = Node::with_log(options(), 5);
    node.snapshot(2);
    let first = node.back_up();
    let second = node.stalled_backup(None);
    let deleted = vault(&node.sim).delete_blocking(first).unwrap();
    assert_eq!(deleted.postponed.unwrap().kind(), ErrorKind::Locked);
    assert_restores(&node.sim, node.disk.block_on(second).unwrap().backup.id, 5);
}

#[test]
fn a_killed_backup_does_not_keep_the_space() {
    let node = Node::with_log(options(), 30);
    node.snapshot(20);
    let other = node.beside();
    let _killed = other.stalled_backup(None);
    node.sim.advance(Duration::from_secs(250));
    node.sim.kill(&other.disk);
    assert!(node.backups.keep_newest_blocking(1).unwrap().bytes_freed > 200_000);
    assert!(objects(&node.sim).is_empty());
}

#[test]
fn a_damaged_manifest_neither_displaces_a_sound_backup_nor_loses_its_objects() {
    let node = Node::with_log(options(), 5);
    let first = node.back_up();
    node.snapshot(5);
    let second = node.back_up();
    let manifest = format!("{VAULT}/backups/{second}");
    node.sim.flip_bit(&manifest, 30, 0).unwrap();
    assert_eq!(kind(node.backups.keep_newest_blocking(1)), Some(ErrorKind::Damaged));
    assert!(node.backups.delete_blocking(first).unwrap().postponed.is_some());
    node.sim.flip_bit(&manifest, 30, 0).unwrap();
    assert_restores(&node.sim, second, 5);
}

#[test]
fn a_backup_that_is_deleted_during_its_restore_is_not_called_damaged() {
    let node = Node::with_log(options(), 5);
    let (id, slow) = (node.back_up(), node.backups.clone().rate_limit(1000));
    let options = options().disk(node.disk.clone());
    let restoring = node.disk.spawn_task(async move { slow.restore(id, "/copy", options).await });
    node.sim.advance(Duration::from_secs(1));
    vault(&node.sim).delete_blocking(id).unwrap();
    assert_eq!(kind(node.disk.block_on(restoring)), Some(ErrorKind::NotFound));
    assert!(!node.sim.exists("/copy"));
}

#[test]
fn a_backup_that_is_deleted_during_a_check_does_not_end_it() {
    let node = Node::with_log(options(), 5);
    let (first, second) = (node.back_up(), node.back_up());
    node.snapshot(5);
    let (third, slow) = (node.back_up(), node.backups.clone().rate_limit(1000));
    let checking = node.disk.spawn_task(async move { slow.verify(&[first, second, third]).await });
    node.sim.advance(Duration::from_secs(1));
    vault(&node.sim).keep_newest_blocking(1).unwrap();
    let verified = node.disk.block_on(checking).unwrap();
    assert!(!verified.is_sound());
    assert_eq!((verified.gone, verified.damage), (vec![first, second], vec![]));
}

#[test]
fn a_location_without_backups_is_told_from_a_missing_one() {
    let node = Node::with_log(options(), 5);
    assert_eq!(kind(node.backups.latest_blocking()), Some(ErrorKind::NotFound));
    let id = node.back_up();
    node.backups.delete_blocking(id).unwrap();
    assert_eq!(node.backups.latest_blocking().unwrap(), None);
    node.sim.remove(VAULT).unwrap();
    assert_eq!(kind(node.backups.verify_blocking(&[id])), Some(ErrorKind::NotFound));
}
