//! What a batch can do, and its limits.

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_journal::ErrorKind::{
    Compacted, Conflict, InvalidInput, NotFound, Protected, TooLarge,
};
use cairnlog_journal::limits::{MAX_HOLDS, MAX_INDEX, MAX_NAME_BYTES, MAX_VALUES_BYTES};
use cairnlog_journal::{Base, Batch, CommitBy, Entry, Journal};

use crate::support::*;

fn hold(journal: &Journal, name: &str) -> (u64, bool) {
    journal.hold(name).map(|hold| (hold.from, hold.broken)).unwrap()
}

#[test]
fn refused_batch_does_nothing_at_all() {
    let sim = machine();
    let journal = open_with(&sim, small().max_batch_bytes(10));
    write(&journal, batch_of(&["one", "two"]));
    rest(&sim);
    let before = sim.digest(DIR).unwrap();
    let start = || Batch::new().truncate_after(1).set_value("vote", "x").append("123456");
    assert_eq!(refusal(&journal, start().append("12345")), TooLarge);
    assert_eq!(refusal(&journal, start().expect_index(2)), Conflict);
    assert_eq!(refusal(&journal, start().commit_through(3)), Conflict);
    assert_eq!(refusal(&journal, start().set_value("", "")), InvalidInput);
    rest(&sim);
    assert_eq!((journal.value("vote"), sim.digest(DIR).unwrap()), (None, before));
    assert_eq!(write(&journal, Batch::new().expect_index(3).append("1234567890")), 3..4);
}

#[test]
fn default_limit_is_256_mib_and_is_checked_before_any_copy() {
    let sim = machine();
    let error = open(&sim).append_blocking(&vec![0; (256 << 20) + 1]).unwrap_err();
    assert_eq!(error.to_string(), "a batch of 268435457 bytes is over the limit of 268435456");
}

#[test]
fn log_can_start_at_zero() {
    let sim = machine();
    let journal = open(&sim);
    assert_eq!(write(&journal, Batch::new().start_at(0).append("zero").append("one")), 0..2);
    sim.power_cut();
    let journal = open(&sim);
    assert_eq!((journal.first_index(), journal.commit_index()), (Some(0), None));
    assert_eq!(refusal(&journal, Batch::new().start_at(5)), Conflict);
    write(&journal, Batch::new().truncate_from(0).append("nought").commit_through(0));
    assert_eq!(refusal(&journal, Batch::new().truncate_from(0)), Protected);
    assert_eq!(journal.get(0).unwrap().data(), "nought");
    compact(&journal, 0);
    assert_eq!((journal.indexes(), journal.base()), (1..1, Some(Base::new(0, 1))));
}

#[test]
fn log_ends_at_the_highest_index() {
    let sim = machine();
    let journal = open(&sim);
    let start = || Batch::new().start_at(MAX_INDEX - 1);
    assert_eq!(refusal(&journal, start().then(batch_of(&["a", "b", "c"]))), TooLarge);
    write(&journal, start().append("a").append(Entry::new("b").position(MAX_INDEX)));
    for batch in [
        batch_of(&["c"]),
        Batch::new().force_compact_through(u64::MAX),
        Batch::new().reset(Base::new(u64::MAX, 1)),
    ] {
        assert_eq!(refusal(&journal, batch), TooLarge);
    }
    sim.power_cut();
    let journal = open(&sim);
    assert_eq!(texts(&journal), ["a", "b"]);
    assert_eq!(journal.find_position(MAX_INDEX).unwrap(), MAX_INDEX);
    assert_eq!(journal.reader(MAX_INDEX..=u64::MAX).count(), 1);
    assert_eq!(kind(journal.get(u64::MAX)), NotFound);
    compact(&journal, MAX_INDEX);
    drop(journal);
    assert_eq!(open(&sim).base().unwrap().index, MAX_INDEX);
}

#[test]
fn term_is_inherited_and_known_without_io() {
    let sim = machine();
    let journal = open(&sim);
    write(&journal, batch_of(&["1"]).append(Entry::new("2").term(5)).append("3"));
    write(&journal, Batch::new().append(Entry::new("4").term(6)).truncate_after(3));
    fill(&journal, 10, FIFTH);
    compact(&journal, 1);
    sim.power_cut();
    let journal = open(&sim);
    let operations = sim.operations();
    let terms = [0, 1, 2, 4, 13, 14].map(|index| journal.term(index));
    assert_eq!(terms, [None, Some(1), Some(5), Some(5), Some(5), None]);
    assert_eq!(sim.operations(), operations);
}

#[test]
fn positions_must_rise_and_fall_back_with_a_truncation() {
    let sim = machine();
    let journal = open(&sim);
    let at = |position| Batch::new().append(Entry::new("x").position(position));
    write(&journal, at(10).append("none").then(at(20)));
    fill(&journal, 10, FIFTH);
    for batch in [at(20), at(30).then(at(30)), at(u64::MAX)] {
        assert_eq!(refusal(&journal, batch), InvalidInput);
    }
    write(&journal, Batch::new().truncate_after(2));
    assert_eq!((journal.last_position(), refusal(&journal, at(10))), (Some(10), InvalidInput));
    write(&journal, at(11).compact_through(2));
    assert_eq!(journal.base(), Some(Base::new(2, 1).with_position(10)));
}

#[test]
fn values_are_capped_and_outlive_compaction_and_reset() {
    let sim = machine();
    let journal = open(&sim);
    let most = vec![7; MAX_VALUES_BYTES - 22 - "big".len()];
    write(&journal, Batch::new().set_value("big", &most));
    assert_eq!(refusal(&journal, Batch::new().set_value("x", "")), TooLarge);
    let long = "n".repeat(MAX_NAME_BYTES + 1);
    assert_eq!(
        refusal(&journal, Batch::new().remove_value("big").set_value(long, "")),
        InvalidInput
    );
    fill(&journal, 10, FIFTH);
    write(&journal, Batch::new().reset(Base::new(50, 2)));
    rest(&sim);
    sim.power_cut();
    let journal = open(&sim);
    assert!(!sim.exists(segment(1)) && journal.value("big").unwrap() == most);
    write(&journal, Batch::new().set_value("x", "").remove_value("big"));
    assert_eq!(journal.values(), [("x".to_owned(), "".into())]);
}

#[test]
fn commit_index_only_rises_and_guards_what_is_below_it() {
    let sim = machine();
    let journal = open_with(&sim, small().commit_by(CommitBy::Caller));
    fill(&journal, 5, 10);
    write(&journal, Batch::new().commit_through(3).commit_through(2));
    lose_unsynced(&sim);
    let journal = open(&sim);
    assert_eq!(journal.commit_index(), Some(3));
    assert_eq!(refusal(&journal, Batch::new().truncate_after(2)), Protected);
    assert_eq!(refusal(&journal, Batch::new().reset(Base::new(2, 1))), Protected);
    assert_eq!(refusal(&journal, Batch::new().compact_through(4)), Protected);
    write(&journal, Batch::new().truncate_after(3).compact_through(3));
}

#[test]
fn lazy_changes_need_no_io_and_are_saved_within_a_second_or_by_close() {
    for closed in [false, true] {
        let sim = machine();
        let journal = open(&sim);
        write(&journal, batch_of(&["1", "2", "3"]).hold_from("exporter", 1));
        rest(&sim);
        let operations = sim.operations();
        journal.advance_commit(2).unwrap();
        journal.advance_hold("exporter", 3).unwrap();
        journal.advance_hold("exporter", 2).unwrap();
        sim.run_until_idle();
        assert_eq!(sim.operations(), operations);
        match closed {
            true => journal.close_blocking().unwrap(),
            false => sim.advance(std::time::Duration::from_secs(1)),
        }
        lose_unsynced(&sim);
        let journal = open(&sim);
        assert_eq!((journal.commit_index(), hold(&journal, "exporter")), (Some(2), (3, false)));
    }
}

#[test]
fn hold_keeps_compaction_back_until_it_is_released() {
    let sim = machine();
    let journal = open(&sim);
    write(&journal, batch_of(&["1", "2", "3", "4"]).hold_from("exporter", 3).compact_through(2));
    let error = journal.write_blocking(Batch::new().compact_through(3)).unwrap_err();
    assert!(error.kind() == Protected && error.to_string().contains("\"exporter\""), "{error}");
    assert_eq!(refusal(&journal, Batch::new().hold_from("late", 2)), Compacted);
    assert_eq!(refusal(&journal, Batch::new().hold_from("early", 6)), Conflict);
    write(&journal, Batch::new().release_hold("exporter").compact_through(4));
    assert_eq!(kind(journal.advance_hold("exporter", 5)), NotFound);
}

#[test]
fn hold_that_is_passed_is_broken_and_never_moved() {
    for pass in [Batch::new().force_compact_through(2), Batch::new().reset(Base::new(2, 9))] {
        let sim = machine();
        let journal = open(&sim);
        write(&journal, batch_of(&["1", "2"]).hold_from("passed", 2).hold_from("level", 3));
        write(&journal, pass.append("3"));
        sim.power_cut();
        let journal = open(&sim);
        assert_eq!([hold(&journal, "passed"), hold(&journal, "level")], [(2, true), (3, false)]);
        assert_eq!(kind(journal.advance_hold("passed", 4)), Compacted);
        write(&journal, Batch::new().release_hold("level").compact_through(3));
        write(&journal, Batch::new().hold_from("passed", 4));
        assert_eq!(hold(&journal, "passed"), (4, false));
    }
}

#[test]
fn holds_are_capped() {
    let sim = machine();
    let journal = open(&sim);
    write(&journal, (0..MAX_HOLDS).fold(Batch::new(), |b, n| b.hold_from(n.to_string(), 1)));
    assert_eq!(refusal(&journal, Batch::new().hold_from("more", 1)), TooLarge);
}

#[test]
fn forced_compaction_past_the_end_moves_the_log() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 8, FIFTH);
    assert_eq!(refusal(&journal, Batch::new().compact_through(99)), Protected);
    write(&journal, Batch::new().force_compact_through(99));
    fill(&journal, 1, FIFTH);
    sim.power_cut();
    assert_filled(&open(&sim), 100..101, FIFTH);
}

#[test]
fn record_that_is_encoded_in_place_is_like_any_other_or_leaves_no_trace() {
    use std::io::Write;
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

    let sim = machine();
    let journal = open(&sim);
    let mut batch = batch_of(&["first"]);
    let entry = Entry::new("in ").term(7).position(9);
    batch.push_with(entry, |out| write!(out, "{}", 42)).unwrap();
    let failed = batch.push_with(Entry::new("no").term(8), |out| Err(out.write(b"trace").unwrap()));
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        batch.push_with("no", |_| -> Result<(), ()> { resume_unwind(Box::new("quietly")) })
    }));
    assert!(failed == Err(5) && panicked.is_err());
    batch.push_with("", |_| Ok::<_, ()>(())).unwrap();
    assert_eq!((batch.record_count(), batch.data_bytes()), (3, 10));
    write(&journal, batch.append("last"));
    assert_eq!(texts(&journal), ["first", "in 42", "", "last"]);
    let stamps = Vec::from_iter(records(&journal).iter().map(|it| (it.term(), it.position())));
    assert_eq!(stamps, [(1, None), (7, Some(9)), (7, None), (7, None)]);
}

#[test]
fn record_whose_writer_has_refused_a_write_fails_its_batch() {
    let sim = machine();
    let (journal, mut batch) = (open(&sim), Batch::new());
    // Never touched, so it takes no memory.
    let huge = vec![0; cairnlog_journal::limits::MAX_BATCH_BYTES + 1];
    let refused = |out: &mut cairnlog_journal::RecordWriter<'_>| {
        std::io::Write::write_all(out, &huge).err().map(drop).ok_or("it was taken")
    };
    batch.push_with("part", refused).unwrap();
    assert_eq!(refusal(&journal, batch), TooLarge);
}

#[test]
fn values_count_as_their_batch_leaves_them() {
    let sim = machine();
    let journal = open(&sim);
    let most = vec![7; MAX_VALUES_BYTES * 2 / 3];
    let set = |name| Batch::new().set_value(name, &most);
    write(&journal, set("a").then(set("a")).then(set("b")).remove_value("b").remove_value("b"));
    assert_eq!(refusal(&journal, set("b")), TooLarge);
    write(&journal, set("b").remove_value("a"));
    assert_eq!(["a", "b"].map(|name| journal.value(name).is_some()), [false, true]);
}
