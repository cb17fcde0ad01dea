//! A read-only journal beside a writer in another process.

use std::time::Duration;

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::{Effect, Fault, OpKind, Rule, Sim};
use cairnlog_journal::ErrorKind::{Compacted, Io, ReadOnly, Truncated};
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{Batch, Journal};

use crate::support::*;

fn open_to_read(sim: &Sim) -> Journal {
    open_with(sim, small().read_only(true))
}

#[test]
fn read_only_journal_changes_no_file_even_after_a_crash() {
    let sim = machine();
    let writer = open(&sim);
    fill(&writer, 12, FIFTH);
    compact(&writer, 6);
    kill(&sim, writer);
    let before = sim.digest(DIR).unwrap();
    let reader = open_to_read(&sim);
    assert_filled(&reader, 7..13, FIFTH);
    assert_eq!(kind(reader.append_blocking("x")), ReadOnly);
    assert_eq!(kind(reader.advance_commit(8)), ReadOnly);
    reader.close_blocking().unwrap();
    assert_eq!(sim.digest(DIR).unwrap(), before);
}

#[test]
fn follower_goes_on_across_rolls_closes_and_crashes() {
    let sim = machine();
    drop(open(&sim));
    let mut follow = open_to_read(&sim).follow(1);
    // A run without records replaces the segment that the follower is in.
    for (count, closed) in [(0, false), (12, true), (1, false), (0, false), (0, true), (7, false)] {
        let writer = open(&sim);
        let start = writer.next_index();
        fill(&writer, count, FIFTH);
        for index in start..start + count {
            assert!(*follow.recv_blocking().unwrap().unwrap().data() == data(index, FIFTH));
        }
        if !closed {
            kill(&sim, writer);
        }
    }
}

#[test]
fn reader_survives_compaction_and_lets_go_as_it_reads() {
    let sim = machine();
    let writer = open(&sim);
    fill(&writer, 22, FIFTH);
    let journal = open_to_read(&sim);
    let mut reader = journal.reader(..);
    compact(&writer, 21);
    journal.refresh_blocking().unwrap();
    for index in 1..=22 {
        assert!(*reader.next().unwrap().unwrap().data() == data(index, FIFTH));
        sim.advance(Duration::from_secs(60));
        assert_eq!(files(&sim, ".seg")[0], segment(index.div_ceil(5)));
    }
    assert_eq!(journal.indexes(), 22..23);
}

#[test]
fn segment_that_was_let_go_is_compacted_and_not_damaged() {
    let sim = machine();
    let writer = open(&sim);
    fill(&writer, 12, FIFTH);
    let journal = open_to_read(&sim);
    let mut reader = journal.reader(11..);
    reader.next().unwrap().unwrap();
    compact(&writer, 10);
    rest(&sim);
    sim.inject(Rule::new(Fault::EIO).path("watermark"));
    assert_eq!(kind(journal.get(1)), Io, "without news of the writer, the cause is unknown");
    assert_eq!(kind(journal.get(1)), Compacted);
}

#[test]
fn pinned_garbage_goes_at_the_next_open() {
    let sim = machine();
    let writer = open(&sim);
    fill(&writer, 7, FIFTH);
    let reader = open_to_read(&sim);
    compact(&writer, 6);
    writer.close_blocking().unwrap();
    assert_filled(&reader, 1..8, FIFTH);
    kill(&sim, reader);
    drop(open(&sim));
    assert_eq!(files(&sim, ".seg"), [segment(2)]);
}

#[test]
fn follower_hears_of_a_truncation_in_the_other_process() {
    let sim = machine();
    let writer = open(&sim);
    write(&writer, batch_of(&["1"]));
    let mut follow = open_to_read(&sim).follow(1);
    follow.recv_blocking().unwrap().unwrap();
    write(&writer, Batch::new().truncate_after(0).then(batch_of(&["one", "two"])));
    assert_eq!(kind(follow.recv_blocking().unwrap()), Truncated);
}

#[test]
fn what_a_reader_was_shown_survives_a_power_cut() {
    for (fault, shown) in [(Fault::Kill, 1..3), (Fault::EIO, 1..2)] {
        let sim = machine();
        let writer = open_with(&sim, small().direct_io(false));
        fill(&writer, 1, FIFTH);
        sim.inject(Rule::new(fault).on(OpKind::Sync).path(".seg").effect(Effect::None));
        try_fill(&writer, 1, FIFTH).unwrap_err();
        assert_filled(&open_to_read(&sim), shown.clone(), FIFTH);
        lose_unsynced(&sim);
        assert_filled(&open(&sim), shown, FIFTH);
    }
}

#[test]
fn open_and_refresh_work_whenever_the_writer_rolls_and_compacts() {
    for n in 0.. {
        let sim = machine();
        let writer = open(&sim);
        fill(&writer, 9, FIFTH);
        let (mut left, hooked) = (Some(n), writer.clone());
        rest(&sim);
        sim.set_hook(move |sim, op| {
            if op.process != hooked.disk().process_id() {
                if left == Some(0) {
                    fill(&hooked, 12, FIFTH);
                    compact(&hooked, 17);
                    rest(sim);
                }
                left = left.and_then(|left: u64| left.checked_sub(1));
            }
        });
        let reader = open_to_read(&sim);
        reader.refresh_blocking().unwrap();
        sim.clear_hook();
        reader.refresh_blocking().unwrap();
        assert_filled(&reader, writer.indexes(), FIFTH);
        if writer.next_index() == 10 {
            return assert!(n > 20);
        }
    }
}
