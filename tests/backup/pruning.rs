//! Pruning leaves a backup that restores, and takes no other store's last.

use std::time::Duration;

use cairnlog::backup::{ArchiverOptions, Backups, Deleted, Point};
use cairnlog::{ErrorKind, Store};
use cairnlog_disk::sim::{Fault, OpKind, Rule};

use crate::support::*;

#[test]
fn the_only_backup_that_restores_is_never_deleted() {
    for is_removed in [true, false] {
        let node = Node::with_log(options(), 5);
        let (first, before) = (node.back_up(), objects(&node.sim));
        node.append(6..=9);
        node.back_up();
        let new = objects(&node.sim).into_iter().find(|file| !before.contains(file)).unwrap();
        match is_removed {
            true => node.sim.remove(&new).unwrap(),
            false => node.sim.flip_bit(&new, 9, 0).unwrap(),
        }
        node.wait(10);
        assert_eq!(kind(node.backups.keep_newest_blocking(1)), Some(ErrorKind::Damaged));
        assert_eq!(
            kind(node.backups.keep_within_blocking(Duration::ZERO)),
            Some(ErrorKind::Damaged)
        );
        assert_restores(&node.sim, first, 5);

        // The check has seen to it that the next backup sends the object again.
        let third = node.back_up();
        assert_eq!(node.backups.keep_newest_blocking(1).unwrap().backups.len(), 2);
        assert_restores(&node.sim, third, 9);
        assert!(node.sim.files(format!("{VAULT}/suspects")).unwrap().is_empty());
    }
}

#[test]
fn an_object_that_a_check_has_named_is_sent_again_also_by_an_archiver() {
    let node = Node::with_log(options(), 9);
    node.snapshot(4);
    let archiver = node.archive();
    let ids = node.backups.list_blocking().unwrap();
    objects(&node.sim).iter().for_each(|file| node.sim.flip_bit(file, 9, 0).unwrap());
    assert_eq!(node.backups.verify_blocking(&ids).unwrap().damage.len(), 3);
    archiver.flush_blocking().unwrap();
    node.wait(2);
    assert!(node.backups.verify_blocking(&ids).unwrap().is_sound());
}

#[test]
fn the_last_backup_of_an_unrelated_store_is_spared() {
    let node = Node::with_log(options(), 5);
    let own = [node.back_up(), node.back_up()];
    let other = Store::open_blocking("/other", options().disk(node.disk.clone())).unwrap();
    // As it would be with one program, the first record is the same.
    node.wait(1);
    other.journal().append_blocking(&record(1)).unwrap();
    let theirs = [(); 2].map(|()| node.backups.create_blocking(&other).unwrap().backup.id);

    let deleted = node.backups.keep_newest_blocking(1).unwrap();
    assert_eq!((deleted.backups, deleted.spared), (vec![own[0], theirs[0]], vec![own[1]]));
    node.wait(10);
    assert_eq!(node.backups.keep_within_blocking(Duration::from_secs(1)).unwrap().spared, [own[1]]);
    assert_restores(&node.sim, own[1], 5);
    assert_eq!(node.backups.keep_newest_blocking(0).unwrap().backups.len(), 2);
}

#[test]
fn a_restored_store_and_a_replica_go_on_in_their_location() {
    let node = Node::with_log(options(), 5);
    let restored = restore(&node.sim, &node.backups, node.back_up());
    let replicas = ["/a", "/b"].map(|dir| {
        Store::open_blocking(dir, options().disk(node.disk.clone()).label("p1")).unwrap()
    });
    let of_replicas = Backups::on_disk(node.disk.clone(), "/replicas");
    of_replicas.create_blocking(&replicas[0]).unwrap();
    for (backups, store) in [(&node.backups, &restored), (&of_replicas, &replicas[1])] {
        let id = backups.create_blocking(store).unwrap().backup.id;
        assert!(backups.keep_newest_blocking(1).unwrap().spared.is_empty());
        assert_eq!(backups.list_blocking().unwrap(), [id]);
    }
}

#[test]
fn pruning_by_age_keeps_every_moment_of_the_span_and_frees_the_rest() {
    let node = Node::with_log(options(), 0);
    let (_archiver, mut times) = (node.archive(), vec![node.sim.clock()]);
    for index in 1..=12 {
        node.append(index..=index);
        times.push(node.sim.clock());
        node.wait(5);
        if index % 3 == 0 {
            node.snapshot(index - 1);
        }
        node.wait(5);
    }
    // Back to just after record 8, which follows the backup at record 6.
    let deleted = node.backups.keep_within_blocking(Duration::from_secs(49)).unwrap();
    assert!(deleted.backups.len() == 2 && deleted.bytes_freed > 60_000, "{deleted:?}");
    // A round for each record, and for each snapshot's commit.
    assert_eq!(archived(&node.sim).len(), 6 + 2);
    for index in 6..=12 {
        assert_restores_to(
            &node.sim,
            Point::Time(times[index as usize] + Duration::from_secs(1)),
            index,
        );
    }
    assert_eq!(
        kind(restore_to(&node.sim, &node.backups, Point::Index(5))),
        Some(ErrorKind::NotFound)
    );
    node.backups.keep_newest_blocking(0).unwrap();
    assert!(archived(&node.sim).is_empty() && objects(&node.sim).is_empty());
}

#[test]
fn a_single_backup_beside_an_archiver_takes_none_of_its_rounds_along() {
    let rules: [fn(&Backups) -> cairnlog::Result<Deleted>; 2] =
        [|it| it.keep_newest_blocking(1), |it| it.keep_within_blocking(Duration::ZERO)];
    for prune in rules {
        let node = Node::with_log(options(), 2);
        let archiver = node.archive();
        // The archiver is level with it, then behind it, and then ahead.
        for (before, after) in [(2, 2), (3, 3), (3, 5)] {
            node.append(node.store.journal().next_index()..=before);
            node.back_up();
            node.append(before + 1..=after);
            if after > before {
                archiver.flush_blocking().unwrap();
            }
            prune(&node.backups).unwrap();
            assert_restores_to(&node.sim, Point::Latest, after);
        }
        assert_eq!(archiver.stats().gaps, 0);

        // An archive that nobody adds to is not kept for ever.
        archiver.stop_blocking().unwrap();
        node.sim.set_clock(node.sim.clock() + Duration::from_secs(7200));
        node.append(6..=6);
        let id = node.back_up();
        node.wait(1);
        prune(&node.backups).unwrap();
        assert_eq!(
            (node.backups.list_blocking().unwrap(), archived(&node.sim)),
            (vec![id], vec![])
        );
    }
}

#[test]
fn a_prune_under_way_takes_nothing_that_is_flushed_meanwhile() {
    for steps in 0.. {
        let node = Node::with_log(options(), 2);
        let archiver =
            node.archive_with(ArchiverOptions::default().interval(Duration::from_secs(60)));
        // The archive looks abandoned until its next round.
        node.wait(3700);
        node.append(3..=3);
        node.back_up();
        node.append(4..=4);
        let backups = node.backups.clone();
        let prune = node.disk.spawn_task(async move { backups.keep_newest(1).await });
        let has_ended = !(0..steps).all(|_| node.sim.step());
        archiver.flush_blocking().unwrap();
        node.disk.block_on(prune).unwrap();
        assert_restores_to(&node.sim, Point::Latest, 4);
        if has_ended {
            return assert!(steps > 10, "the prune was never under way");
        }
    }
}

#[test]
fn a_full_location_can_be_pruned_of_an_archivers_backups() {
    let node = Node::with_log(options(), 2);
    let archiver = node.archive();
    node.snapshot(2);
    node.wait(2);
    archiver.stop_blocking().unwrap();
    node.sim
        .inject(Rule::new(Fault::ENOSPC).path("suspects").on(OpKind::CreateDir).times(u64::MAX));
    assert_eq!(node.backups.keep_newest_blocking(1).unwrap().backups.len(), 1);
    assert!(!node.sim.take_faults().is_empty());
    assert_restores_to(&node.sim, Point::Latest, 2);
}

#[test]
fn an_archiver_gets_past_a_file_that_a_check_has_found_altered() {
    let node = Node::with_log(options(), 1);
    let archiver = node.archive();
    for index in 2..=4 {
        node.append(index..=index);
        archiver.flush_blocking().unwrap();
    }
    node.sim.flip_bit(&archived(&node.sim)[1], 99, 1).unwrap();
    let ids = node.backups.list_blocking().unwrap();
    assert!(!node.backups.verify_blocking(&ids).unwrap().is_sound());
    node.backups.keep_newest_blocking(1).unwrap();
    node.wait(70);
    assert_restores_to(&node.sim, Point::Latest, 4);
    node.backups.keep_newest_blocking(1).unwrap();
    assert!(node.sim.files(format!("{VAULT}/suspects")).unwrap().is_empty());
}

#[test]
fn only_partial_files_that_are_an_hour_older_than_the_rest_of_the_archive_are_removed() {
    let dir = tempfile::tempdir().unwrap();
    let store =
        cairnlog::Store::open_blocking(dir.path().join("data"), Default::default()).unwrap();
    let backups = cairnlog::backup::Backups::open(dir.path().join("vault")).unwrap();
    store.journal().append_blocking(b"paid 40").unwrap();
    backups.create_blocking(&store).unwrap();
    let archive = dir.path().join("vault/archive");
    std::fs::create_dir_all(&archive).unwrap();
    // The location's clock is years behind.
    for (name, seconds) in [("dead.partial", 100), ("live.partial", 3000), ("new.partial", 4000)] {
        let file = std::fs::File::create(archive.join(name)).unwrap();
        file.set_modified(std::time::UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
    }
    backups.keep_newest_blocking(0).unwrap();
    let is_left = ["dead", "live", "new"].map(|it| archive.join(format!("{it}.partial")).exists());
    assert_eq!(is_left, [false, true, true]);
}
