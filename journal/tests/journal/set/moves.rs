//! Records leave the shared journal for their members' own files.

use std::time::Duration;

use cairnlog_disk::sim::{Effect, Fault, OpKind, Rule, Sim};
use cairnlog_journal::{Batch, Journal, JournalSet, Loss, Progress};

use super::{
    SET, after_a_power_cut, assert_sound, home, lose_the_shared_journal, member, move_all, open,
    options, repair, segments, try_move_all,
};
use crate::support::{
    FIFTH, assert_filled, data, files, fill, kill_at_each_change, lose_unsynced, machine, rest,
    texts, write,
};

#[test]
fn a_truncation_into_moved_records_outlasts_a_restart_and_the_next_move() {
    for moves_again in [false, true] {
        let sim = machine();
        let set = open(&sim);
        let a = member(&set, "a");
        fill(&a, 3, FIFTH);
        fill(&a, 12, FIFTH + 1);
        move_all(&sim, &set);
        write(&a, Batch::new().truncate_after(3));
        fill(&a, 2, FIFTH);
        moves_again.then(|| move_all(&sim, &set));
        assert_filled(&a, 1..6, FIFTH);
        assert_filled(&member(&after_a_power_cut(&sim), "a"), 1..6, FIFTH);
        assert_sound(&sim);
    }
}

#[test]
fn a_value_that_is_removed_after_a_move_stays_removed() {
    for moves_again in [false, true] {
        let sim = machine();
        let set = open(&sim);
        let a = member(&set, "a");
        write(&a, Batch::new().set_value("gone", "1").set_value("kept", "2").hold_from("h", 1));
        fill(&a, 5, FIFTH);
        move_all(&sim, &set);
        write(&a, Batch::new().remove_value("gone").release_hold("h"));
        moves_again.then(|| move_all(&sim, &set));
        let a = member(&after_a_power_cut(&sim), "a");
        assert_eq!((a.values(), a.holds()), (vec![("kept".into(), "2".into())], vec![]));
    }
}

/// One member has files that will grow, one will get its first, and one is carried.
fn before_a_move(sim: &Sim) -> JournalSet {
    let set = open(sim);
    fill(&member(&set, "grows"), 3, FIFTH);
    move_all(sim, &set);
    fill(&member(&set, "grows"), 5, FIFTH);
    fill(&member(&set, "first"), 4, FIFTH);
    fill(&member(&set, "carried"), 2, 10);
    set
}

fn assert_whole(set: &JournalSet) {
    assert_filled(&member(set, "grows"), 1..9, FIFTH);
    assert_filled(&member(set, "first"), 1..5, FIFTH);
    assert_filled(&member(set, "carried"), 1..3, 10);
}

#[test]
fn a_move_that_is_cut_short_twice_is_made_again_and_moves_each_record_once() {
    let mut case = 0;
    kill_at_each_change(before_a_move, try_move_all, |sim, _| {
        case += 1;
        if case % 2 == 0 {
            sim.power_cut();
        }
        let again = Rule::new(Fault::PowerCut).on_any(OpKind::CHANGES).nth(case * 7 % 60);
        sim.inject(again.effect(Effect::None));
        _ = JournalSet::open_blocking(SET, options(sim)).and_then(|set| try_move_all(sim, &set));
        sim.clear_faults();
        let set = after_a_power_cut(sim);
        assert_whole(&set);
        move_all(sim, &set);
        assert_whole(&after_a_power_cut(sim));
    });
}

#[test]
fn readers_here_and_in_another_process_go_on_across_moves() {
    let sim = machine();
    let set = open(&sim);
    let a = member(&set, "a");
    fill(&a, 10, FIFTH);
    let beside = JournalSet::open_blocking(SET, options(&sim).read_only(true)).unwrap();
    let (held, other) = (a.get(2).unwrap(), member(&beside, "a"));
    let mut readers = [a.reader(..), other.reader(..)];
    for index in 1..=10 {
        for reader in &mut readers {
            assert!(*reader.next().unwrap().unwrap().data() == data(index, FIFTH));
        }
        match index {
            3 | 5 => move_all(&sim, &set),
            7 => beside.refresh_blocking().unwrap(),
            _ => {}
        }
    }
    assert!(*held.data() == data(2, FIFTH) && !segments(&sim, "a").is_empty());
}

#[test]
fn a_reader_that_is_always_behind_compaction_lets_the_shared_journal_be_freed() {
    // Records of these sizes are moved, and carried.
    for len in [FIFTH, 10] {
        let sim = machine();
        let set = open(&sim);
        let a = member(&set, "a");
        fill(&a, 30, len);
        let beside = JournalSet::open_blocking(SET, options(&sim).read_only(true)).unwrap();
        let other = member(&beside, "a");
        let mut reader = other.reader(..);
        let kept = [1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23].map(|at| {
            for index in at..at + 2 {
                assert!(*reader.next().unwrap().unwrap().data() == data(index, len));
            }
            write(&a, Batch::new().compact_through(at + 5));
            move_all(&sim, &set);
            beside.refresh_blocking().unwrap();
            // The writer tries ever more rarely to remove what is pinned.
            sim.advance(Duration::from_secs(120));
            files(&sim, ".seg").len()
        });
        let [early, late] = [&kept[..6], &kept[6..]].map(|it| *it.iter().max().unwrap());
        assert!(late < early + early / 2, "{kept:?}");
    }
}

#[test]
fn a_small_member_has_no_file_and_one_that_compacts_has_nothing_moved() {
    let sim = machine();
    let set = open(&sim);
    write(&member(&set, "small"), Batch::new().append("only").set_value("vote", "1"));
    (0..3).for_each(|_| move_all(&sim, &set));
    assert!(sim.list("/set/stores").unwrap().is_empty());
    assert_eq!(set.stats().bytes_moved, 0);
    assert_eq!(texts(&member(&after_a_power_cut(&sim), "small")), ["only"]);
}

#[test]
fn a_member_that_never_compacts_is_copied_once() {
    let sim = machine();
    let set = open(&sim);
    fill(&member(&set, "a"), 20, FIFTH);
    move_all(&sim, &set);
    let moved = set.stats().bytes_moved;
    assert!((200_000..300_000).contains(&moved), "{moved}");
    (0..3).for_each(|_| move_all(&sim, &set));
    assert_eq!(set.stats().bytes_moved, moved);
}

#[test]
fn an_open_reads_no_members_files_and_a_members_open_only_its_own() {
    let sim = machine();
    let set = before_a_move(&sim);
    move_all(&sim, &set);
    set.close_blocking().unwrap();
    sim.start_log();
    let set = open(&sim);
    let touched = |text| {
        rest(&sim);
        sim.take_log().iter().any(|op| op.path.to_string_lossy().contains(text))
    };
    assert!(!touched("stores/"));
    sim.start_log();
    assert_filled(&member(&set, "first"), 1..5, FIFTH);
    assert!(!touched("stores/grows"));
}

#[test]
fn a_members_segment_goes_only_once_its_compaction_is_durable() {
    let sim = machine();
    let set = open(&sim);
    let journal = member(&set, "a");
    fill(&journal, 30, FIFTH);
    move_all(&sim, &set);
    let before = segments(&sim, "a");
    sim.inject(Rule::new(Fault::EIO).on(OpKind::Write).path("shared").effect(Effect::None));
    journal.write_blocking(Batch::new().compact_through(25)).unwrap_err();
    rest(&sim);
    assert_eq!(segments(&sim, "a"), before);
}

/// Its own files have the records 1 to 4, and only the shared journal knows that two are compacted.
fn compacted_after_a_move(sim: &Sim) -> (JournalSet, Journal) {
    let set = open(sim);
    let journal = member(&set, "a");
    fill(&journal, 4, FIFTH);
    move_all(sim, &set);
    write(&journal, Batch::new().compact_through(2));
    (set, journal)
}

#[test]
fn erased_records_do_not_come_back_when_the_shared_journal_is_lost() {
    let sim = machine();
    let (set, journal) = compacted_after_a_move(&sim);
    journal.erase_compacted_blocking().unwrap();
    set.close_blocking().unwrap();
    lose_the_shared_journal(&sim);
    repair(&sim).unwrap();
    assert_filled(&member(&open(&sim), "a"), 3..5, FIFTH);
}

#[test]
fn nothing_is_erased_while_a_members_files_cannot_record_the_compaction() {
    let sim = machine();
    let (_set, journal) = compacted_after_a_move(&sim);
    sim.inject(Rule::new(Fault::EIO).on(OpKind::Write).path("stores/a/journal/0").rate(1.0));
    journal.erase_compacted_blocking().unwrap_err();
    rest(&sim);
    sim.clear_faults();
    sim.power_cut();
    lose_the_shared_journal(&sim);
    repair(&sim).unwrap();
    assert_filled(&member(&open(&sim), "a"), 1..5, FIFTH);
}

#[test]
fn a_repair_makes_durable_the_marker_that_a_killed_one_has_put_back() {
    let prepare = |sim: &Sim| {
        let set = open(sim);
        fill(&member(&set, "a"), 4, FIFTH);
        move_all(sim, &set);
        set.close_blocking().unwrap();
        sim.remove(home("a").join("journal/watermark")).unwrap();
    };
    let repair = |sim: &Sim, (): &()| {
        JournalSet::repair_blocking(SET, options(sim), Loss::Refuse, Progress::default())
    };
    kill_at_each_change(prepare, repair, |sim, _| {
        repair(sim, &()).unwrap();
        lose_unsynced(sim);
        assert_sound(sim);
        assert_filled(&member(&open(sim), "a"), 1..5, FIFTH);
    });
}
