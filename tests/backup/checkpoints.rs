//! How long a checkpoint keeps its backup possible, and what is said when none is.

use cairnlog::{Batch, CommitBy, Covers, Entry, ErrorKind};

use crate::support::*;

#[test]
fn several_checkpoints_each_keep_their_snapshot_through_a_restart() {
    let node = Node::with_log(options(), 4);
    node.checkpoint(5);
    for at in [10, 20, 30] {
        node.append(at - 4..=at + 4);
        node.snapshot(at);
        node.checkpoint(at + 5);
    }
    let node = node.after_a_power_cut();
    node.append(36..=50);
    [40, 50].into_iter().for_each(|at| node.snapshot(at));
    assert_eq!(node.snapshot_indexes(), [10, 20, 30, 50]);
    let oldest = node.store.snapshots()[0].id();
    assert_eq!(kind(node.store.delete_snapshot_blocking(oldest)), Some(ErrorKind::Protected));

    for (at, left) in [(25, &[10, 30, 50][..]), (5, &[10, 30, 50]), (35, &[10, 50]), (15, &[50])] {
        assert_restores(&node.sim, node.back_up_at(at).unwrap(), at);
        node.sim.run_until_idle();
        assert_eq!(node.snapshot_indexes(), left);
    }
    assert_eq!(node.store.journal().indexes(), 51..51);
    assert_eq!(node.after_a_power_cut().store.journal().holds(), []);
}

#[test]
fn a_released_checkpoint_keeps_nothing_back() {
    let node = Node::with_log(options(), 9);
    node.snapshot(5);
    node.checkpoint(10);
    node.append(11..=20);
    node.snapshot(15);
    node.write(Batch::new().release_hold("at 10"));
    node.snapshot(20);
    assert_eq!((node.snapshot_indexes(), node.store.journal().indexes()), (vec![20], 21..21));
}

#[test]
fn a_truncated_checkpoint_is_not_taken_for_the_record_in_its_place() {
    let node = Node::with_log(options(), 0);
    let at = |position| Entry::new("x").position(position);
    node.write(Batch::new().append(at(10)).append(at(20)).checkpoint("cp"));
    node.write(Batch::new().truncate_after(1).append(at(21)));
    assert_eq!(node.store.journal().holds(), []);
    assert_eq!(kind(node.back_up_at(20)), Some(ErrorKind::NotFound));
    assert_eq!(kind(node.back_up_at(22)), Some(ErrorKind::NotFound));
}

#[test]
fn a_backup_does_not_end_a_checkpoint_that_replaced_its_own() {
    let node = Node::with_log(options(), 4);
    node.checkpoint(5);
    let backup = node.stalled_backup(Some(5));
    node.write(Batch::new().truncate_after(4).append("another").checkpoint("at 5"));
    assert_restores(&node.sim, node.disk.block_on(backup).unwrap().backup.id, 5);
    assert!(node.store.journal().hold("at 5").is_some());
}

#[test]
fn a_backup_from_beside_leaves_the_checkpoint() {
    let node = Node::with_log(options(), 4);
    node.checkpoint(5);
    assert_restores(&node.sim, node.beside().back_up_at(5).unwrap(), 5);
    assert_eq!(node.store.journal().hold("at 5").unwrap().checkpoint, Some(5));
}

#[test]
fn an_impossible_backup_names_each_snapshot_and_why_it_fails() {
    let node = Node::with_log(options().keep_snapshots(3), 30);
    node.snapshot(10);
    node.snapshot_with(Covers::through(12).with_last_written(20), |_| {});
    node.snapshot(25);
    node.write(Batch::new().force_compact_through(12));
    assert_eq!(
        node.back_up_at(20).unwrap_err().to_string(),
        "no backup is possible at position 20: the log starts at index 13, and \
         snapshot 25-1-25-25 depends on record 25, which is not before record 20; \
         snapshot 12-1-12-12 depends on record 20, which is not before record 20; \
         snapshot 10-1-10-10 needs the records after 10"
    );
    assert!(!node.sim.exists(VAULT));
    node.back_up_at(21).unwrap();
}

#[test]
fn a_replica_backs_up_only_what_is_committed() {
    let node = Node::with_log(options().commit_by(CommitBy::Caller).label("p1"), 9);
    // Not yet saved.
    node.store.journal().advance_commit(6).unwrap();
    assert_eq!(kind(node.back_up_at(7)), Some(ErrorKind::Conflict));
    node.checkpoint(10);
    let early = node.backups.create_at_checkpoint_blocking(&node.store, "at 10");
    assert_eq!(kind(early), Some(ErrorKind::Conflict));
    let restored = restore(&node.sim, &node.backups, node.back_up());
    let journal = restored.journal();
    assert_eq!((journal.indexes(), journal.commit_index()), (1..7, Some(6)));
    assert_eq!((journal.commit_by(), journal.label()), (CommitBy::Caller, "p1".into()));
}

#[test]
fn values_are_those_of_the_checkpoints_batch_and_holds_are_clamped() {
    let node = Node::with_log(options().auto_compact(false), 5);
    node.snapshot(4);
    node.write(Batch::new().set_value("vote", "before").set_value("gone later", "x"));
    node.write(Batch::new().append(&record(6)).append(&record(7)).set_value("vote", "with it"));
    node.write(Batch::new().set_value("vote", "after").remove_value("gone later"));
    node.append(8..=20);
    let holds = Batch::new().hold_from("ahead", 15).hold_from("within", 6).hold_from("behind", 2);
    node.write(holds);
    node.checkpoint(21);

    let restored = restore(&node.sim, &node.backups, node.beside().back_up_at(6).unwrap());
    let values = [("gone later".to_owned(), "x".into()), ("vote".to_owned(), "with it".into())];
    assert_eq!(restored.journal().values(), values);
    let holds = restored.journal().holds();
    let holds = Vec::from_iter(holds.iter().map(|it| (it.name.as_str(), it.from, it.broken)));
    assert_eq!(holds, [("ahead", 7, false), ("behind", 2, true), ("within", 6, false)]);
    assert_eq!(restored.journal().commit_index(), Some(4));

    // The copy knows that they came with that record.
    let again = node.backups.create_at_blocking(&restored, 5).unwrap().backup.id;
    assert_eq!(restore(&node.sim, &node.backups, again).journal().values(), []);
}

#[test]
fn a_checkpoint_on_a_record_without_a_position_is_backed_up_by_its_name() {
    let node = Node::with_log(options(), 0);
    let at = |position| Entry::new("x").position(position);
    node.write(Batch::new().append(at(3)).append(at(20)).append("no position").checkpoint("day"));
    node.write(Batch::new().append(at(30)).checkpoint("a").checkpoint("b").hold_from("plain", 1));
    let back_up = |name| node.backups.create_at_checkpoint_blocking(&node.store, name);
    for (name, indexes, position) in [("day", 1..4, None), ("a", 1..5, Some(30))] {
        let backup = back_up(name).unwrap().backup;
        assert_eq!((&backup.indexes, backup.checkpoint), (&indexes, position));
        assert_eq!(restore(&node.sim, &node.backups, backup.id).journal().indexes(), indexes);
        assert_eq!(kind(back_up(name)), Some(ErrorKind::NotFound));
    }
    assert_eq!(kind(back_up("plain")), Some(ErrorKind::InvalidInput));
    node.write(Batch::new().force_compact_through(4));
    assert_eq!(kind(back_up("b")), Some(ErrorKind::Compacted));
}

#[test]
fn a_snapshot_that_goes_as_a_backup_starts_is_either_kept_or_passed_over() {
    let mut outcomes = Vec::new();
    for moment in (0..60).chain((60..300).step_by(8)) {
        let node = Node::with_log(options(), 20);
        node.snapshot(5);
        let (mut older, mut operations) = (node.store.latest_snapshot().unwrap(), 0..);
        node.snapshot(15);
        node.sim.set_hook(move |sim, _| {
            if operations.next() == Some(moment) {
                drop(older.take());
                sim.run_until_idle();
            }
        });
        let made = node.back_up_at(10);
        node.sim.clear_hook();
        outcomes.push(kind(made.map(|id| assert_restores(&node.sim, id, 10))));
    }
    outcomes.dedup();
    assert_eq!(outcomes, [Some(ErrorKind::Compacted), None]);
}
