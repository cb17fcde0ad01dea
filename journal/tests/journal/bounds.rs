//! What a journal keeps in memory, and how many files it makes.

use std::ops::Range;

use cairnlog_disk::sim::{OpKind, Sim};
use cairnlog_journal::{Batch, Budget, Entry, Journal, Progress, verify_blocking};

use crate::support::*;

#[test]
fn budget_counts_the_whole_batch_that_a_cached_record_keeps_alive() {
    const BATCH: usize = 8 << 20;
    let (sim, budget) = (machine(), Budget::default());
    let journal = open_with(&sim, roomy().budget(budget.clone()).cache_bytes(2 * BATCH));
    write(&journal, (0..BATCH / FIFTH).fold(Batch::new(), |all, _| all.append(&[7; FIFTH])));
    let last = journal.next_index() - 1;
    compact(&journal, last - 1);
    sim.start_log();
    journal.get(last).unwrap();
    assert!(sim.take_log().is_empty(), "the record is cached");
    assert!(budget.memory_used() >= BATCH - FIFTH, "{}", budget.memory_used());
}

#[test]
fn batch_larger_than_the_cache_is_not_kept_for_its_last_records() {
    let (sim, budget) = (machine(), Budget::default());
    let journal = open_with(&sim, roomy().budget(budget.clone()).cache_bytes(1 << 20));
    write(&journal, (0..800).fold(Batch::new(), |all, _| all.append(&[7; FIFTH])));
    fill(&journal, 3, 100);
    sim.start_log();
    journal.get(800).unwrap();
    assert!(sim.take_log().iter().any(|op| op.kind == OpKind::Read));
    assert!(budget.memory_used() < 1 << 20);
}

#[test]
fn large_record_is_written_in_pieces_and_is_whole_or_absent_after_a_kill() {
    const LEN: usize = (5 << 20) + 1234;
    let work = |sim: &Sim, journal: &Journal| {
        sim.start_log();
        let done = journal.submit_blocking(Batch::new().append(&data(1, LEN)));
        let done = done.and_then(|accepted| accepted.durable_blocking()).is_ok();
        let writes = sim.take_log().into_iter().filter(|op| op.kind == OpKind::Write);
        assert!(writes.into_iter().all(|op| op.range.end - op.range.start <= 2 << 20));
        done
    };
    let check = |sim: &Sim, done| {
        sim.power_cut();
        let journal = open(sim);
        assert_filled(&journal, 1..journal.next_index().max(1 + u64::from(done)), LEN);
    };
    kill_at_each_change(|sim| open_with(sim, roomy()), work, check);
}

/// Appends the records `indexes`, each in the term of its own index times `step`.
fn fill_terms(journal: &Journal, indexes: Range<u64>, step: u64) {
    for first in indexes.clone().step_by(500) {
        let batch = Batch::new().expect_index(first);
        let some = first..indexes.end.min(first + 500);
        write(journal, some.fold(batch, |all, at| all.append(Entry::new("r").term(at * step))));
    }
}

#[track_caller]
fn assert_terms(journal: &Journal, term_of: impl Fn(u64) -> u64) {
    assert!(records(journal).iter().all(|record| record.term() == term_of(record.index())));
    assert!(journal.indexes().all(|index| journal.term(index) == Some(term_of(index))));
}

#[test]
fn terms_of_segments_with_many_are_read_from_their_footers() {
    let sim = machine();
    let journal = open(&sim);
    fill_terms(&journal, 1..10_001, 1);
    assert_terms(&journal, |index| index);
    drop(journal);

    let journal = open(&sim);
    sim.start_log();
    assert_eq!(journal.term(700), Some(700));
    assert!(sim.take_log().iter().any(|op| op.kind == OpKind::Read), "it was kept in memory");
    assert_terms(&journal, |index| index);
}

#[test]
fn truncation_and_compaction_find_terms_that_were_left_to_footers() {
    let sim = machine();
    let journal = open(&sim);
    fill_terms(&journal, 1..10_001, 1);
    write(&journal, Batch::new().truncate_after(4321).compact_through(1234));
    fill_terms(&journal, 4322..9000, 3);
    let term_of = |index| if index <= 4321 { index } else { 3 * index };
    let check = |journal: &Journal| {
        assert_eq!((journal.indexes(), journal.term(1234)), (1235..9000, Some(1234)));
        assert_terms(journal, term_of);
    };
    check(&journal);
    sim.power_cut();
    check(&open(&sim));
    let report = verify_blocking(DIR, small().disk(sim.process()), Progress::default()).unwrap();
    assert!(report.is_sound() && report.kept() == (1235..9000), "{report:?}");
}

#[test]
fn segment_has_room_beyond_the_largest_state() {
    let sim = machine();
    let journal = open(&sim);
    let names: Vec<_> = (0..256).map(|n| format!("{n:0128}")).collect();
    let state = Batch::new().set_value("large", vec![7; 65_000]);
    write(&journal, names.iter().fold(state, |batch, name| batch.hold_from(name, 1)));
    for index in 1..=300 {
        journal.append_blocking("small").unwrap();
        names.iter().for_each(|name| journal.advance_hold(name, index).unwrap());
    }
    // Each record comes with 37 KiB of holds that have moved.
    let segments = journal.stats().segments;
    assert!(segments <= 20, "{segments}");
}
