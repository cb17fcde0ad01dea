//! The machine is short of descriptors, threads or directory blocks, and then is so no more.

use std::time::Duration;

use cairnlog_disk::sim::{Fault, OpKind, Rule, Sim};
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{Accepted, Batch, ErrorKind, Journal};

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);

/// Submits a stream of large batches until one is accepted for a segment that is not in place.
fn accept_ahead_of_a_roll(sim: &Sim, fault: Rule) -> (Journal, Accepted) {
    let journal = open_with(sim, roomy().segment_size(1 << 20));
    let submit = || journal.submit_blocking(Batch::new().append(&data(journal.next_index(), BULK)));
    (0..3).for_each(|_| drop(submit().unwrap()));
    rest(sim);
    sim.inject(fault.rate(1.0));
    let ahead = std::iter::repeat_with(|| submit().unwrap()).find(|_| journal.stats().segments > 1);
    (journal, ahead.unwrap())
}

#[test]
fn watermark_follows_once_a_descriptor_is_free_again() {
    let sim = machine();
    let journal = open(&sim);
    sim.inject(Rule::new(Fault::EMFILE).lasting(Duration::from_millis(600)));
    journal.append_blocking("acknowledged").unwrap();
    rest(&sim);
    assert!(!sim.take_faults().is_empty() && journal.failure().is_none());

    // Only the watermark can tell this from a torn write.
    kill(&sim, journal);
    let (file, offset) = find(&sim, b"acknowledged").unwrap();
    sim.flip_bit(file, offset, 0).unwrap();
    assert_eq!(kind(try_open(&sim, small())), ErrorKind::Damaged);
}

#[test]
fn batch_whose_roll_meets_a_shortage_is_refused_with_its_cause_and_leaves_no_trace() {
    let shortages = [
        (Rule::new(Fault::EMFILE), ErrorKind::Io, "os error 24"),
        (Rule::new(Fault::ENOSPC).on(OpKind::Rename), ErrorKind::DiskFull, "No space left"),
        (Rule::new(Fault::Error(12)).on(OpKind::Open), ErrorKind::Io, "os error 12"),
    ];
    for (rule, expected, cause) in shortages {
        for ending in ["the shortage ends", "a close", "a power cut"] {
            let sim = machine();
            let mut journal = open(&sim);
            fill(&journal, 5, FIFTH);
            rest(&sim);
            sim.inject(rule.clone().rate(1.0));
            for _ in 0..3 {
                let error = try_fill(&journal, 1, FIFTH).unwrap_err();
                assert!(error.kind() == expected && error.to_string().contains(cause), "{error}");
                sim.advance(MINUTE);
            }
            assert!(journal.failure().is_none() && journal.next_index() == 6);
            match ending {
                "a close" => _ = journal.close_blocking(),
                "a power cut" => sim.power_cut(),
                _ => {}
            }
            sim.clear_faults();
            if ending != "the shortage ends" {
                journal = open(&sim);
            }
            fill(&journal, 10, FIFTH);
            lose_unsynced(&sim);
            assert_filled(&open(&sim), 1..16, FIFTH);
        }
    }
}

#[test]
fn roll_gives_up_a_reserve_for_a_directory_block() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 5, FIFTH);
    sim.inject(Rule::new(Fault::ENOSPC).on(OpKind::Rename));
    fill(&journal, 5, FIFTH);
    assert_eq!(sim.take_faults().len(), 1);
    assert_filled(&journal, 1..11, FIFTH);
}

#[test]
fn accepted_stream_waits_out_a_shortage_of_any_length() {
    let sim = machine();
    let (journal, ahead) = accept_ahead_of_a_roll(&sim, Rule::new(Fault::EMFILE));
    sim.advance(10 * MINUTE);
    assert!(journal.failure().is_none() && journal.stats().queued_batches > 0);
    sim.clear_faults();
    let end = ahead.indexes().end;
    ahead.durable_blocking().unwrap();
    lose_unsynced(&sim);
    assert_filled(&open(&sim), 1..end, BULK);
}

#[test]
fn accepted_stream_does_not_wait_for_ever_on_a_broken_disk_or_in_a_close() {
    for (fault, closes) in [(Fault::EIO, false), (Fault::EMFILE, true)] {
        let sim = machine();
        let (journal, ahead) = accept_ahead_of_a_roll(&sim, Rule::new(fault).on(OpKind::Open));
        let lost = ahead.indexes().start;
        assert!(!closes || journal.close_blocking().is_err());
        assert_eq!(kind(ahead.durable_blocking()), ErrorKind::OutcomeUnknown);
        assert!(sim.now() < MINUTE);
        sim.clear_faults();
        drop(journal);
        assert_filled(&open(&sim), 1..lost, BULK);
    }
}

#[test]
fn close_without_a_descriptor_says_so_and_loses_nothing() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 3, FIFTH);
    sim.inject(Rule::new(Fault::EMFILE).rate(1.0));
    assert!(journal.close_blocking().unwrap_err().to_string().contains("os error 24"));
    sim.clear_faults();
    lose_unsynced(&sim);
    assert_filled(&open(&sim), 1..4, FIFTH);
}

#[test]
fn refresh_reaches_the_end_however_far_the_watermark_lags() {
    let sim = machine();
    let journal = open(&sim);
    let reader = open_with(&sim, small().read_only(true));
    sim.inject(Rule::new(Fault::EMFILE).path("watermark").process(journal.disk()).rate(1.0));
    fill(&journal, 30, FIFTH);
    reader.refresh_blocking().unwrap();
    assert_filled(&reader, 1..31, FIFTH);
}

#[test]
fn page_is_not_cut_short_by_a_shortage() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 12, FIFTH);
    sim.inject(Rule::new(Fault::EMFILE).path(segment(2).to_str().unwrap()).rate(1.0));
    assert_eq!(kind(journal.read_blocking(5.., 3 * FIFTH)), ErrorKind::Io);
}

#[test]
fn commits_wait_for_a_thread_and_for_a_stalled_device() {
    for hold_up in [Sim::withhold_threads, Sim::stall] {
        let sim = machine();
        let journal = open(&sim);
        hold_up(&sim, MINUTE);
        let accepted = journal.submit_blocking(Batch::new().append(&data(1, FIFTH))).unwrap();
        accepted.durable_blocking().unwrap();
        assert!(sim.now() >= MINUTE && journal.failure().is_none());
        lose_unsynced(&sim);
        assert_filled(&open(&sim), 1..2, FIFTH);
    }
}
