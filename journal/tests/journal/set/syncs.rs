//! Nothing builds on what a power cut can still take back, even if a killed process has left it.

use std::time::Duration;

use cairnlog_disk::sim::{Effect, Fault, Keep, Op, OpKind, Rule, Sim, Unsynced};
use cairnlog_journal::internal::{JournalSetExt, MemberHome};
use cairnlog_journal::{Batch, JournalSet};

use super::{
    SET, assert_renames_go_into_durable_directories, before, home, lone, member, open, options,
    segments, try_member, try_move_all, with_files,
};
use crate::support::{
    FIFTH, assert_filled, compact, fill, kill_at_each_change, lose_unsynced, machine, poll, rest,
};

/// Checks copies of the machine after a power cut that keeps nothing unsynced, or only one name.
fn after_each_power_cut(sim: &Sim, check: impl Fn(&Sim)) {
    let names = sim.unsynced().into_iter().filter(|it| matches!(it, Unsynced::Name { .. }));
    for kept in names.map(Some).chain([None]) {
        let sim = sim.fork(1);
        sim.power_cut_with(|it| if Some(it) == kept.as_ref() { Keep::New } else { Keep::Old });
        check(&sim);
    }
}

fn fail_the_shared_journal(sim: &Sim) {
    let rule = Rule::new(Fault::EIO).on(OpKind::Write).path("shared/0");
    sim.inject(rule.effect(Effect::None).rate(1.0));
}

/// The first `count` records of the member `a` are left after a power cut.
#[track_caller]
fn assert_nothing_has_gone(sim: &Sim, count: u64) {
    rest(sim);
    sim.clear_faults();
    sim.power_cut_with(|it| matches!(it, Unsynced::Name { .. }).into());
    assert_filled(&member(&open(sim), "a"), 1..count + 1, FIFTH);
}

#[test]
fn a_set_exists_only_once_its_id_is_durable() {
    for n in 0.. {
        let sim = machine();
        sim.inject(Rule::new(Fault::EIO).on(OpKind::Write).nth(n).effect(Effect::None));
        drop(JournalSet::open_blocking(SET, options(&sim)));
        sim.clear_faults();
        if sim.take_faults().is_empty() {
            return assert!(n > 2);
        }
        // Without the id, this reader would refuse the directory of every later member.
        if let Ok(reader) = JournalSet::open_blocking(SET, options(&sim).read_only(true)) {
            assert!(reader.shared().value("set").is_some());
        }
    }
}

#[test]
fn a_directory_that_a_killed_process_began_is_made_durably() {
    let make = |_: &Sim, set: &JournalSet| MemberHome::of(&try_member(set, "a")?).unwrap().make();
    kill_at_each_change(open, make, |sim, _| {
        let set = open(sim);
        make(sim, &set).unwrap();
        lose_unsynced(sim);
        assert!(sim.exists(home("a").join("journal/watermark")));
    });
}

#[test]
fn a_first_segment_does_not_outlast_the_marker_that_a_killed_move_has_left() {
    let sim = machine();
    fill(&member(&open(&sim), "a"), 4, FIFTH);
    for (kind, path) in [(OpKind::SyncDir, "a/journal"), (OpKind::Sync, "a/journal/0")] {
        sim.inject(Rule::new(Fault::Kill).on(kind).path(path).effect(Effect::None));
        _ = JournalSet::open_blocking(SET, options(&sim)).and_then(|it| try_move_all(&sim, &it));
        assert_eq!(sim.take_faults().len(), 1);
    }
    after_each_power_cut(&sim, |sim| assert_filled(&member(&open(sim), "a"), 1..5, FIFTH));
}

#[test]
fn a_passage_that_the_next_open_has_finished_outlasts_a_power_cut() {
    const OUTSIDE: [&str; 2] = ["/from/in", "/to/out"];
    let prepare = |sim: &Sim| {
        fill(&lone(sim, OUTSIDE[0]).unwrap(), 2, 10);
        open(sim)
    };
    let work = |_: &Sim, set: &JournalSet| {
        set.adopt_blocking("a", OUTSIDE[0])?;
        set.detach_blocking("a", OUTSIDE[1])
    };
    let is_whole_in_one_place = |sim: &Sim| {
        let set = open(sim);
        let mut found = Vec::from_iter(set.members().iter().map(|name| member(&set, name)));
        let outside = OUTSIDE.iter().filter(|dir| sim.exists(dir));
        found.extend(outside.map(|dir| lone(sim, dir).unwrap()));
        assert_eq!(found.len(), 1);
        assert_filled(&found[0], 1..3, 10);
        assert_eq!(sim.exists(home("a")), !set.members().is_empty());
    };
    kill_at_each_change(prepare, work, |sim, _| {
        after_each_power_cut(sim, is_whole_in_one_place);
        let _finished = open(sim);
        lose_unsynced(sim);
        is_whole_in_one_place(sim);
    });
}

#[test]
fn a_journal_passes_only_into_directories_that_are_durable() {
    let sim = machine();
    fill(&lone(&sim, "/in").unwrap(), 2, 10);
    let set = open(&sim);
    sim.start_log();
    set.adopt_blocking("a", "/in").unwrap();
    set.detach_blocking("a", "/new/out").unwrap();
    assert_renames_go_into_durable_directories(&sim);
}

#[test]
fn a_removal_that_could_not_be_written_is_not_finished_by_a_later_call() {
    let sim = with_files(0);
    let set = open(&sim);
    fail_the_shared_journal(&sim);
    set.remove_blocking("a").unwrap_err();
    try_member(&set, "a").unwrap_err();
    assert_nothing_has_gone(&sim, 8);
}

#[test]
fn a_segment_does_not_go_while_its_compaction_is_on_its_way() {
    let sim = with_files(0);
    let a = member(&open(&sim), "a");
    rest(&sim);
    fail_the_shared_journal(&sim);
    // The mover hears of the garbage before the write fails.
    sim.stall(Duration::from_secs(1));
    a.submit_blocking(Batch::new().compact_through(8)).unwrap();
    assert_nothing_has_gone(&sim, 8);
}

#[test]
fn an_erasure_takes_no_segment_whose_compaction_is_on_its_way() {
    let sound = with_files(0);
    for n in 0.. {
        let sim = sound.fork(n);
        let a = member(&open(&sim), "a");
        let (rival, mut syncs) = (a.clone(), 0..);
        let is_due = move |op: &Op| {
            op.kind == OpKind::SyncDir && op.path.ends_with("shared") && syncs.next() == Some(n)
        };
        before(&sim, is_due, move |sim| {
            fail_the_shared_journal(sim);
            drop(poll(Box::pin(rival.submit(Batch::new().compact_through(8)))));
        });
        if a.erase_compacted_blocking().is_ok() && a.indexes().start == 1 {
            sim.clear_hook();
            return assert!(n > 0);
        }
        assert_nothing_has_gone(&sim, 8);
    }
}

#[test]
fn erased_segments_do_not_come_back_after_a_power_cut() {
    let sim = with_files(0);
    let a = member(&open(&sim), "a");
    compact(&a, 8);
    a.erase_compacted_blocking().unwrap();
    lose_unsynced(&sim);
    assert!(segments(&sim, "a").is_empty());
}
