//! Something else happens in the midst of a call on a set.

use cairnlog_disk::sim::{Effect, Fault, Op, OpKind, Rule};
use cairnlog_journal::ErrorKind::{AlreadyExists, Closed, Failed, WrongLabel};
use cairnlog_journal::internal::{JournalExt, JournalSetExt};
use cairnlog_journal::{Error, ErrorKind, JournalSet, Options};

use super::{
    SET, assert_refused, before, copy, home, lone, member, move_all, open, options, try_member,
    with_files,
};
use crate::support::{FIFTH, assert_filled, compact, fill, kind, machine, poll};

fn is_in_a(op: &Op) -> bool {
    op.path.starts_with(home("a"))
}

#[test]
fn an_open_that_waits_for_a_removal_makes_a_new_member() {
    let sim = machine();
    let set = open(&sim);
    fill(&member(&set, "a"), 1, 10);
    assert!(poll(Box::pin(set.remove("a"))).is_none());
    assert_filled(&member(&set, "a"), 1..1, 10);
}

#[test]
fn a_member_does_not_open_if_its_set_fails_meanwhile() {
    let sim = with_files(0);
    let set = open(&sim);
    let shared = set.shared().clone();
    before(&sim, is_in_a, move |_| shared.fail(Error::new(ErrorKind::Io, "the cause")));
    assert_eq!(kind(try_member(&set, "a")), Failed);
}

#[test]
fn an_erasure_does_not_succeed_if_its_member_closes_meanwhile() {
    let sim = with_files(0);
    let a = member(&open(&sim), "a");
    compact(&a, 2);
    let mut erased = Box::pin(a.erase_compacted());
    assert!(poll(&mut erased).is_none());
    a.close_blocking().unwrap();
    assert_eq!(kind(a.disk().block_on(erased)), Closed);
}

#[test]
fn an_adoption_gives_way_to_a_member_that_takes_its_name_meanwhile() {
    let sim = machine();
    fill(&lone(&sim, "/lone").unwrap(), 2, 10);
    let set = open(&sim);
    let rival = set.clone();
    let create = move |_: &_| drop(poll(Box::pin(rival.journal("a", Options::default()))));
    before(&sim, |op| op.path.starts_with("/lone"), create);
    assert_refused(set.adopt_blocking("a", "/lone"), AlreadyExists, "\"a\"");
    assert_filled(&member(&set, "a"), 1..1, 10);
    assert_filled(&lone(&sim, "/lone").unwrap(), 1..3, 10);
}

#[test]
fn an_adoption_removes_no_files_that_appear_in_its_place_meanwhile() {
    let sim = machine();
    fill(&lone(&sim, "/lone").unwrap(), 2, 10);
    let (set, notes) = (open(&sim), "/set/stores/a/notes");
    before(&sim, |op| op.path.starts_with("/lone"), move |sim| sim.write(notes, "mine").unwrap());
    assert_refused(set.adopt_blocking("a", "/lone"), WrongLabel, "files of no member");
    assert!(sim.exists(notes) && sim.exists("/lone"));
}

#[test]
fn a_move_makes_no_new_directory_for_a_member_that_is_half_detached() {
    let sim = machine();
    let set = open(&sim);
    fill(&member(&set, "a"), 7, FIFTH);
    let no_sync = Rule::new(Fault::EIO).on(OpKind::SyncDir).path("/far").effect(Effect::None);
    sim.inject(no_sync.rate(1.0));
    set.detach_blocking("a", "/far/out").unwrap_err();
    move_all(&sim, &set);
    sim.clear_faults();
    set.close_blocking().unwrap();
    assert_eq!(open(&sim).members(), ["crowd"]);
    assert_filled(&lone(&sim, "/far/out").unwrap(), 1..8, FIFTH);
}

#[test]
fn a_refresh_that_another_overtakes_does_not_go_back_to_its_older_catalogue() {
    let sim = with_files(0);
    let set = open(&sim);
    let reader = JournalSet::open_blocking(SET, options(&sim).read_only(true)).unwrap();
    let (a, other) = (member(&reader, "a"), reader.clone());
    let write_on = move |sim: &_| {
        fill(&member(&set, "a"), 8, FIFTH);
        move_all(sim, &set);
    };
    write_on(&sim);
    let overtake = write_on.clone();
    before(&sim, is_in_a, move |sim| {
        overtake(sim);
        other.refresh_blocking().unwrap();
    });
    reader.refresh_blocking().unwrap();
    assert_filled(&a, 1..25, FIFTH);
}

#[test]
fn an_open_keeps_nothing_from_its_first_reading_that_its_recovery_lacks() {
    let sim = machine();
    fill(&member(&open(&sim), "a"), 2, 10);
    let (shorter, shared) = (sim.fork(1), "/set/shared".as_ref());
    fill(&member(&open(&sim), "a"), 2, 10);
    // The set's marker is synced between the two.
    let is_between = |op: &Op| op.kind == OpKind::SyncDir && op.path.as_os_str() == SET;
    before(&sim, is_between, move |sim| copy(&shorter, shared, sim, shared));
    assert_filled(&member(&open(&sim), "a"), 1..3, 10);
}
