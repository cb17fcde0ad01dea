//! What a repair of a set leaves besides its members' records.

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::{Effect, Fault, OpKind, Rule, Sim};
use cairnlog_journal::internal::{JournalExt, MemberHome};
use cairnlog_journal::{Batch, Journal};

use super::{
    SET, assert_renames_go_into_durable_directories, copy, home, lose_the_shared_journal, member,
    open, repair, segments, with_files,
};
use crate::support::{FIFTH, assert_filled, find, lose_unsynced, rest, write};

fn spoil(sim: &Sim, text: &str) {
    let (path, offset) = find(sim, text.as_bytes()).unwrap();
    sim.flip_bit(path, offset, 0).unwrap();
}

#[test]
fn originals_and_a_removed_members_directory_are_durably_in_quarantine() {
    let sim = with_files(0);
    let (old, set) = (sim.fork(1), open(&sim));
    set.remove_blocking("a").unwrap();
    write(&member(&set, "b"), Batch::new().append("to be spoiled"));
    set.close_blocking().unwrap();
    copy(&old, &home("a"), &sim, &home("a"));
    spoil(&sim, "to be spoiled");
    sim.start_log();
    repair(&sim).unwrap();
    assert_renames_go_into_durable_directories(&sim);
    lose_unsynced(&sim);
    for (name, within) in [("a", "a/1/journal"), ("b", "b/1")] {
        for original in segments(&old, name) {
            let kept = format!(
                "{SET}/quarantine/stores/{within}/{}",
                original.file_name().unwrap().display()
            );
            assert!(sim.read(&kept).ok() == old.read(&original).ok(), "{kept}");
        }
    }
    assert!(!sim.exists(home("a")));
}

#[test]
fn a_directory_from_another_set_is_neither_taken_in_nor_set_aside() {
    let (sim, stranger) = (with_files(0), with_files(1));
    copy(&stranger, &home("a"), &sim, &home("x"));
    let before = sim.digest(home("x")).unwrap();
    lose_the_shared_journal(&sim);
    repair(&sim).unwrap();
    assert_eq!(open(&sim).members(), ["a", "b"]);
    assert_eq!(sim.digest(home("x")).unwrap(), before);
}

#[test]
fn the_number_of_a_member_that_is_lost_without_a_trace_is_not_given_again() {
    let number = |journal: &Journal| MemberHome::of(journal).unwrap().pins().1;
    let sim = with_files(0);
    let lost = member(&open(&sim), "to be spoiled");
    rest(&sim);
    sim.kill(lost.disk());
    // Its entry is written twice.
    (0..2).for_each(|_| spoil(&sim, "to be spoiled"));
    repair(&sim).unwrap();
    let set = open(&sim);
    assert_eq!(set.members(), ["a", "b", "crowd"]);
    assert!(number(&member(&set, "new")) > number(&lost));
}

#[test]
fn the_unfinished_copy_of_a_killed_repair_is_not_taken_for_the_member() {
    let sim = with_files(0);
    lose_the_shared_journal(&sim);
    let kill = Rule::new(Fault::Kill).on(OpKind::Write).path("stores/a/journal/0");
    sim.inject(kill.nth(1).effect(Effect::None));
    repair(&sim).unwrap_err();
    repair(&sim).unwrap();
    assert_filled(&member(&open(&sim), "a"), 1..9, FIFTH);
}

#[test]
fn a_sets_lost_marker_is_put_back_durably() {
    let sim = with_files(0);
    sim.remove("/set/watermark").unwrap();
    repair(&sim).unwrap();
    lose_unsynced(&sim);
    assert!(sim.exists("/set/watermark"));
}
