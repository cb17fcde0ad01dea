//! An archiver keeps the location close behind the store, at a cost that follows the new data.

use std::time::Duration;

use cairnlog::backup::{ArchiverOptions, Point};
use cairnlog::sim::{Fault, OpKind, Rule};
use cairnlog::{Base, Batch, Blocker, CommitBy, ErrorKind, Retention, Store};
use cairnlog_disk::internal::SimExt;

use crate::support::*;

fn gaps(node: &Node) -> u64 {
    node.store.stats().archiver.unwrap().gaps
}

#[test]
fn the_location_is_within_a_second_and_an_idle_store_sends_nothing() {
    let node = Node::with_log(options(), 3);
    let _archiver = node.backups.archive(&node.store, ArchiverOptions::default());
    for last in 4..7 {
        node.append(last..=last);
        node.wait(1);
        let after_a_cut = node.sim.fork(last);
        after_a_cut.power_cut();
        assert_restores_to(&after_a_cut, Point::Latest, last);
    }
    node.sim.start_log();
    node.wait(300);
    let changes = node.sim.take_log().into_iter().filter(|op| OpKind::CHANGES.contains(&op.kind));
    assert_eq!(changes.filter(|op| op.path.starts_with(VAULT)).count(), 0);
    let stats = node.store.stats().archiver.unwrap();
    assert!(stats.lag <= Duration::from_millis(500) && stats.backlog_bytes == 0, "{stats:?}");
}

#[test]
fn neither_a_round_nor_a_restart_nor_a_new_backup_reads_the_old_log_or_lists_the_objects() {
    let node = Node::with_log(options().segment_size(1 << 20).stateless(true), 0);
    (0..24).for_each(|seed| node.write(Batch::new().append(&noise(seed, 600_000))));
    node.archive().stop_blocking().unwrap();
    node.sim.start_log();
    let archiver = node.archive();
    node.write(Batch::new().append("new").compact_through(1));
    archiver.flush_blocking().unwrap();
    assert!(archiver.stats().bytes_sent < 1000);
    // A log that is compacted without snapshots gets a new backup each hour.
    node.sim.set_clock(node.sim.clock() + Duration::from_secs(3600));
    archiver.flush_blocking().unwrap();
    node.wait(2);
    let log = node.sim.take_log();
    assert!(!log.iter().any(|op| op.kind == OpKind::List && op.path.ends_with("objects")));
    let segments =
        log.iter().filter(|op| op.kind == OpKind::Read && op.range.end - op.range.start > 100_000);
    let segments = std::collections::BTreeSet::from_iter(segments.map(|op| &op.path));
    assert!(segments.len() < 12, "{segments:?}");
    let ids = node.backups.list_blocking().unwrap();
    let restored = restore(&node.sim, &node.backups, ids[1]);
    assert!(
        restored.journal().reader(..).map(Result::unwrap).eq(node
            .store
            .journal()
            .reader(..)
            .map(Result::unwrap))
    );
}

#[test]
fn a_new_snapshot_is_sent_and_leaves_no_gap() {
    let node = Node::with_log(options(), 5);
    let archiver = node.archive();
    node.append(6..=12);
    node.snapshot(10);
    node.append(13..=14);
    node.wait(2);
    let spans = node.backups.spans_blocking().unwrap();
    assert_eq!(Vec::from_iter(spans.iter().map(|span| span.indexes.clone())), [1..15, 11..15]);
    assert_eq!(assert_restores_to(&node.sim, Point::Latest, 14).journal().indexes(), 11..15);
    assert_eq!(archiver.stats().gaps, 0);
}

#[test]
fn compaction_waits_through_an_outage_and_appends_do_not() {
    let node = Node::with_log(options(), 5);
    let archiver = node.archive();
    begin_outage(&node.sim);
    node.append(6..=30);
    node.snapshot(30);
    node.wait(20);
    let stats = node.store.stats();
    assert_eq!(
        (stats.compaction_blocker, node.store.journal().indexes()),
        (Blocker::Archiver, 6..31)
    );
    let stats = stats.archiver.unwrap();
    assert!(stats.lag > Duration::from_secs(19) && stats.backlog_bytes > 250_000, "{stats:?}");
    assert_eq!(
        (stats.last_error.unwrap().kind(), kind(archiver.flush_blocking())),
        (ErrorKind::Io, Some(ErrorKind::Io))
    );

    node.sim.clear_faults();
    node.wait(10);
    assert_eq!((node.store.journal().indexes(), gaps(&node)), (31..31, 0));
    assert!(archiver.stats().last_error.is_none());
    assert_restores_to(&node.sim, Point::Index(17), 17);
}

#[test]
fn a_compaction_that_is_asked_for_is_not_refused_and_leaves_no_gap() {
    let node = Node::with_log(options().auto_compact(false), 5);
    let archiver = node.archive();
    begin_outage(&node.sim);
    node.append(6..=30);
    node.snapshot(28);
    node.write(Batch::new().compact_through(28));
    node.wait(20);
    node.sim.clear_faults();
    archiver.flush_blocking().unwrap();
    assert_eq!(gaps(&node), 0);
    assert_restores_to(&node.sim, Point::Index(17), 17);
}

#[test]
fn past_the_limit_the_space_is_freed_and_the_gap_is_reported() {
    let fail: fn(&Node) = |node| begin_outage(&node.sim);
    let crawl: fn(&Node) = |node| {
        node.sim.inject(Rule::new(Fault::EIO).on(OpKind::Create).path(VAULT).times(u64::MAX))
    };
    for outage in [fail, crawl] {
        let node = Node::with_log(options(), 5);
        let archiver = node.archive_with(ArchiverOptions::default().max_backlog(100_000));
        outage(&node);
        node.append(6..=60);
        node.snapshot(58);
        node.wait(120);
        assert_eq!(node.store.journal().indexes(), 59..61);
        let kept = node.sim.files(format!("{DIR}/journal")).unwrap_or_default();
        assert!(
            kept.iter().filter(|file| file.extension().is_some_and(|it| it == "seg")).count() <= 3
        );

        node.sim.clear_faults();
        archiver.flush_blocking().unwrap();
        assert_eq!(gaps(&node), 1);
        assert_restores_to(&node.sim, Point::Latest, 60);
        let refusal = restore_to(&node.sim, &node.backups, Point::Index(30)).unwrap_err();
        assert_eq!(refusal.to_string(), "index 30 cannot be restored; the nearest are 5 and 59");
    }
}

#[test]
fn an_archiver_beside_the_writer_outlives_its_restarts() {
    let node = Node::with_log(options(), 5);
    let other = node.beside();
    let archiver = other.archive();
    other.store.close_blocking().unwrap();
    drop(other.store);
    let mut node = node;
    for last in [20, 40] {
        node.sim.kill(&node.disk);
        node = Node::open(&node.sim, options());
        node.append(node.store.journal().next_index()..=last);
        node.snapshot(last);
        node.wait(2);
    }
    assert_eq!(archiver.stats().gaps, 0);
    assert_restores_to(&node.sim, Point::Index(33), 33);
}

#[test]
fn a_log_that_is_rewritten_begins_a_new_backup_also_while_no_archiver_runs() {
    let rewrites: [fn(&Node); 2] = [
        |node| node.write(Batch::new().truncate_after(3).append("4").append("5").append("6")),
        |node| node.write(Batch::new().reset(Base::new(4, 7)).append("5").append("6")),
    ];
    for (rewrite, is_running) in rewrites.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let node = Node::with_log(options().stateless(true), 5);
        let running = Some(node.archive()).filter(|_| is_running);
        rewrite(&node);
        running.unwrap_or_else(|| node.archive()).stop_blocking().unwrap();
        assert_eq!(node.backups.list_blocking().unwrap().len(), 2);
        let restored = restore_to(&node.sim, &node.backups, Point::Latest).unwrap();
        assert!(restored.journal().get(5).unwrap() == node.store.journal().get(5).unwrap());
    }
}

#[test]
fn a_copy_of_the_store_that_went_another_way_does_not_go_on_in_the_archive() {
    let node = Node::with_log(options(), 3);
    let copy = std::rc::Rc::new(node.sim.fork(1));
    node.append(4..=5);
    node.archive().stop_blocking().unwrap();
    for file in node.sim.files(VAULT).unwrap() {
        copy.write(&file, node.sim.read(&file).unwrap()).unwrap();
    }
    let other = Node::open(&copy, options());
    other.write(Batch::new().append("four").append("five").append("six"));
    assert_eq!(other.archive().stats().gaps, 1);
    let restored = restore_to(&copy, &other.backups, Point::Latest).unwrap();
    assert_eq!(restored.journal().get(4).unwrap().data(), "four");
}

#[test]
fn only_what_a_replica_has_committed_is_archived() {
    let node = Node::with_log(options().commit_by(CommitBy::Caller), 9);
    let archiver = node.archive();
    node.store.journal().advance_commit(4).unwrap();
    archiver.flush_blocking().unwrap();
    node.write(Batch::new().truncate_after(6).commit_through(6));
    archiver.stop_blocking().unwrap();
    node.write(Batch::new().append("not committed"));
    node.write(Batch::new().truncate_after(6));
    assert_eq!(node.archive().stats().gaps, 0);
    assert_eq!(assert_restores_to(&node.sim, Point::Latest, 6).journal().commit_index(), Some(6));
}

#[test]
fn small_files_are_merged_also_across_restarts_and_beside_a_restore() {
    let node = Node::with_log(options().stateless(true), 0);
    let mut archiver = node.archive();
    for index in 1..=1100 {
        node.write(Batch::new().append(&index.to_string()));
        archiver.flush_blocking().unwrap();
        if index == 10 {
            archiver.stop_blocking().unwrap();
            archiver = node.archive();
        }
    }
    archiver.flush_blocking().unwrap();
    // The first session, one of 1,024 rounds, two of 32 and two of one.
    assert_eq!(archived(&node.sim).len(), 6);

    let (slow, options) = (vault(&node.sim).rate_limit(50_000), options().disk(node.disk.clone()));
    let restoring =
        node.disk.spawn_task(async move { slow.restore_to(Point::Latest, "/copy", options).await });
    node.wait(1);
    for _ in 0..40 {
        node.write(Batch::new().append("later"));
        archiver.flush_blocking().unwrap();
    }
    assert!(node.disk.block_on(restoring).unwrap().indexes.end > 1100);
}

#[test]
fn an_archiver_whose_backups_are_deleted_makes_another() {
    let node = Node::with_log(options(), 5);
    let archiver = node.archive();
    node.backups.keep_newest_blocking(0).unwrap();
    node.append(6..=7);
    archiver.flush_blocking().unwrap();
    assert_restores_to(&node.sim, Point::Latest, 7);
    // Also while the store is idle.
    node.backups.keep_newest_blocking(0).unwrap();
    node.wait(62);
    assert_restores_to(&node.sim, Point::Latest, 7);
}

#[test]
fn a_missing_or_altered_file_of_the_archive_is_damage_and_no_earlier_end() {
    let node = Node::with_log(options(), 1);
    for index in 2..=4 {
        let archiver = node.archive();
        node.append(index..=index);
        archiver.stop_blocking().unwrap();
    }
    let (files, id) = (archived(&node.sim), node.backups.latest_blocking().unwrap().unwrap());
    for (file, is_removed) in [(1, true), (1, false), (2, false)] {
        let sim = node.sim.fork(1);
        match is_removed {
            true => sim.remove(&files[file]).unwrap(),
            false => sim.flip_bit(&files[file], 99, 1).unwrap(),
        }
        let verified = vault(&sim).verify_blocking(&[id]).unwrap();
        assert!(verified.damage[0].1.file().starts_with("/vault/archive"));
        assert_eq!(kind(restore_to(&sim, &vault(&sim), Point::Latest)), Some(ErrorKind::Damaged));
        assert_restores_to(&sim, Point::Index(2), 2);
    }
    // The archiver begins again, rather than add to what cannot be restored.
    node.sim.remove(&files[1]).unwrap();
    node.archive().stop_blocking().unwrap();
    assert_restores_to(&node.sim, Point::Latest, 4);
}

#[test]
fn a_round_of_many_parts_counts_only_once_it_is_whole() {
    let start = Node::with_log(options().segment_size(8 << 20).stateless(true), 1);
    start.archive().stop_blocking().unwrap();
    start.write(Batch::new().append(&noise(1, 5 * MIB)).append("last"));
    start.store.close_blocking().unwrap();
    for n in 0.. {
        let node = Node::open(&std::rc::Rc::new(start.sim.fork(n)), options().read_only(true));
        node.sim.inject(Rule::new(Fault::PowerCut).on_any(OpKind::CHANGES).path(VAULT).nth(n));
        let is_flushed =
            node.backups.archive(&node.store, ArchiverOptions::default()).stop_blocking().is_ok();
        node.sim.clear_faults();
        let is_struck = !node.sim.take_faults().is_empty();
        node.sim.power_cut();
        let spans = vault(&node.sim).spans_blocking().unwrap();
        assert!(spans[0].indexes == (1..4) || (spans[0].indexes == (1..2) && !is_flushed));
        assert!(vault(&node.sim).verify_blocking(&[spans[0].backup]).unwrap().is_sound());
        if !is_struck {
            return assert!(is_flushed && n > 5 && node.sim.panicked_tasks() == 0);
        }
    }
}

#[test]
fn an_archiver_follows_the_path_when_a_restored_store_takes_the_place() {
    let node = Node::with_log(options(), 5);
    let (archiver, disk) = (vault(&node.sim), node.sim.process());
    let store = Store::open_blocking("/lone", options().disk(disk.clone())).unwrap();
    store.journal().append_blocking(&record(1)).unwrap();
    let archiver = archiver.archive(&store, ArchiverOptions::default());
    archiver.flush_blocking().unwrap();
    store.close_blocking().unwrap();

    node.sim.rename("/lone", "/old").unwrap();
    node.wait(2);
    assert_eq!(archiver.stats().last_error.unwrap().kind(), ErrorKind::NotFound);
    node.backups.restore_to_blocking(Point::Latest, "/lone", options().disk(disk.clone())).unwrap();
    let store = Store::open_blocking("/lone", options().disk(disk)).unwrap();
    store.journal().append_blocking(&record(2)).unwrap();
    node.wait(6);
    assert_restores_to(&node.sim, Point::Latest, 2);
}

#[test]
fn retention_waits_for_the_archiver_and_then_erases() {
    let retention = Retention::default().size(0).erase_within(Duration::from_secs(10));
    let node = Node::with_log(options().stateless(true).retention(retention), 0);
    let _archiver = node.archive();
    begin_outage(&node.sim);
    node.append(1..=9);
    node.wait(20);
    assert_eq!(node.store.journal().indexes(), 1..10);
    node.sim.clear_faults();
    node.wait(200);
    assert_eq!((node.store.journal().indexes(), gaps(&node)), (10..10, 0));
    for file in node.sim.files("/set").unwrap() {
        let bytes = node.sim.read(&file).unwrap();
        assert!(!bytes.windows(10).any(|it| it == b"000000009 "), "{}", file.display());
    }
}

#[test]
fn a_snapshot_in_a_log_that_was_never_compacted_is_no_gap() {
    let node = Node::with_log(options().auto_compact(false), 5);
    node.snapshot(3);
    for last in [6, 7] {
        let archiver = node.archive();
        node.append(last..=last);
        archiver.flush_blocking().unwrap();
        assert_eq!((archiver.stats().gaps, node.backups.list_blocking().unwrap().len()), (0, 1));
        assert_restores_to(&node.sim, Point::Latest, last);
    }
}

#[test]
fn a_backlog_over_the_limit_is_caught_up_with_if_the_location_is_faster_than_the_writer() {
    let node = Node::with_log(options().segment_size(8 << 20).stateless(true), 1);
    node.archive().stop_blocking().unwrap();
    let append = |seed| node.write(Batch::new().append(&noise(seed, MIB)));
    (0..48).for_each(append);
    let options = ArchiverOptions::default().max_backlog(4 << 20);
    let archiver = node.backups.clone().rate_limit(4 << 20).archive(&node.store, options);
    for seed in 0..18 {
        append(seed);
        node.wait(1);
        assert!(archiver.stats().last_error.is_none());
    }
    assert!(node.backups.spans_blocking().unwrap()[0].indexes.end > 56);
}
