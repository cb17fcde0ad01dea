//! Space that is made ready before the records come.

use std::pin::pin;

use cairnlog_disk::sim::{Fault, OpKind, Rule, Sim};
use cairnlog_journal::ErrorKind::{Closed, DiskFull, Io, ReadOnly, TooLarge};
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::limits::MAX_PREALLOCATED_SEGMENTS;

use crate::support::*;

fn spare_bytes(sim: &Sim) -> u64 {
    files(sim, "spare").iter().map(|file| sim.read(file).unwrap().len() as u64).sum()
}

#[test]
fn records_go_into_the_space_that_was_made_ready() {
    let sim = machine();
    let journal = open(&sim);
    sim.start_log();
    journal.preallocate_blocking(8 * SEGMENT).unwrap();
    let done = sim.take_log();
    assert_eq!(spare_bytes(&sim), 8 * SEGMENT);
    for spare in files(&sim, "spare") {
        let mut kinds = done.iter().filter(|op| op.path == spare).map(|op| op.kind);
        assert!(kinds.any(|kind| kind == OpKind::Write) && kinds.any(|kind| kind == OpKind::Sync));
    }
    let made = || [OpKind::Create, OpKind::Allocate].map(|kind| sim.count(kind));
    let before = made();
    fill(&journal, 35, FIFTH);
    rest(&sim);
    assert_eq!(made(), before);
    sim.power_cut();
    assert_filled(&open(&sim), 1..36, FIFTH);
}

#[test]
fn space_that_is_ready_counts_and_a_later_call_replaces_the_amount() {
    let sim = machine();
    let journal = open(&sim);
    for (asked, ready) in
        [(0, 0), (1, 1), (3 * SEGMENT, 3), (4 * SEGMENT + 1, 5), (4 * SEGMENT, 4), (0, 2)]
    {
        journal.preallocate_blocking(asked).unwrap();
        assert_eq!(spare_bytes(&sim), ready * SEGMENT, "after asking for {asked}");
    }
}

#[test]
fn two_callers_are_both_served_and_a_dropped_one_too() {
    let sim = machine();
    let journal = open(&sim);
    let both = futures_lite::future::zip(
        journal.preallocate(2 * SEGMENT),
        journal.preallocate(5 * SEGMENT),
    );
    assert!(matches!(journal.disk().block_on(both), (Ok(()), Ok(()))));
    assert_eq!(spare_bytes(&sim), 5 * SEGMENT);
    assert!(poll(pin!(journal.preallocate(9 * SEGMENT))).is_none());
    rest(&sim);
    assert_eq!(spare_bytes(&sim), 9 * SEGMENT);
}

#[test]
fn compaction_keeps_as_much_as_was_asked_for() {
    for (asked, kept) in [(0, 2), (6, 6)] {
        let sim = machine();
        let journal = open(&sim);
        journal.preallocate_blocking(asked * SEGMENT).unwrap();
        fill(&journal, 60, FIFTH);
        compact(&journal, 60);
        rest(&sim);
        assert_eq!(spare_bytes(&sim), kept * SEGMENT);
    }
}

#[test]
fn spares_do_not_outlast_a_close_or_pile_up_over_crashes() {
    let sim = machine();
    for _ in 0..3 {
        let journal = open(&sim);
        journal.preallocate_blocking(6 * SEGMENT).unwrap();
        assert_eq!(spare_bytes(&sim), 6 * SEGMENT);
        kill(&sim, journal);
    }
    let journal = open(&sim);
    journal.preallocate_blocking(6 * SEGMENT).unwrap();
    journal.close_blocking().unwrap();
    assert_eq!(spare_bytes(&sim), 0);
}

#[test]
fn more_than_is_free_or_allowed_is_refused_before_any_is_taken() {
    let sim = machine();
    let journal = open(&sim);
    sim.set_capacity(Some(sim.used_space() + 4 * SEGMENT));
    let most = MAX_PREALLOCATED_SEGMENTS * SEGMENT;
    let refused =
        [(5 * SEGMENT, DiskFull), (most, DiskFull), (most + 1, TooLarge), (u64::MAX, TooLarge)];
    for (bytes, expected) in refused {
        let error = journal.preallocate_blocking(bytes).unwrap_err();
        assert!(error.kind() == expected && error.to_string().contains(&bytes.to_string()));
        assert_eq!(spare_bytes(&sim), 0);
    }
    fill(&journal, 12, FIFTH);
}

#[test]
fn a_failure_on_the_way_gives_all_back_and_appends_go_on() {
    for (fault, expected) in [(Fault::ENOSPC, DiskFull), (Fault::EIO, Io)] {
        for on in [OpKind::Allocate, OpKind::Write, OpKind::Sync] {
            let sim = machine();
            let journal = open(&sim);
            sim.inject(Rule::new(fault).on(on).path("spare").nth(2));
            assert_eq!(kind(journal.preallocate_blocking(8 * SEGMENT)), expected, "{on:?}");
            rest(&sim);
            assert_eq!(spare_bytes(&sim), 0);
            fill(&journal, 12, FIFTH);
            journal.preallocate_blocking(8 * SEGMENT).unwrap();
            sim.power_cut();
            assert_filled(&open(&sim), 1..13, FIFTH);
        }
    }
}

#[test]
fn only_an_open_writer_preallocates() {
    let sim = machine();
    let journal = open(&sim);
    assert_eq!(kind(open_with(&sim, small().read_only(true)).preallocate_blocking(1)), ReadOnly);
    let mut overtaken = pin!(journal.preallocate(100 * SEGMENT));
    while spare_bytes(&sim) == 0 {
        assert!(poll(&mut overtaken).is_none());
        sim.step();
    }
    journal.close_blocking().unwrap();
    assert_eq!(kind(journal.disk().block_on(overtaken)), Closed);
    assert_eq!(kind(journal.preallocate_blocking(1)), Closed);
    assert_eq!(spare_bytes(&sim), 0);
}

#[test]
fn a_failed_journal_gives_its_spares_back_too() {
    let sim = machine();
    let journal = open(&sim);
    journal.preallocate_blocking(6 * SEGMENT).unwrap();
    sim.inject(Rule::new(Fault::EIO).on(OpKind::Sync).path(".seg"));
    assert!(journal.append_blocking("x").is_err() && journal.close_blocking().is_err());
    assert_eq!(spare_bytes(&sim), 0);
}
