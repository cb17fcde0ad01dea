//! What an open requires, refuses and leaves behind.

use std::pin::pin;

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::{Config, Effect, Fault, OpKind, Rule, Sim};
use cairnlog_journal::ErrorKind::{
    AlreadyExists, Damaged, InvalidInput, NotFound, Unsupported, WrongLabel,
};
use cairnlog_journal::limits::{MAX_BATCH_BYTES, MAX_NAME_BYTES, MAX_SEGMENT_SIZE};
use cairnlog_journal::{Batch, CommitBy, ErrorKind, Existence, Journal, Options};

use crate::support::*;

/// The message with which an open is refused, having changed nothing.
#[track_caller]
pub(crate) fn refused(sim: &Sim, options: Options, expected: ErrorKind) -> String {
    let before = sim.digest("/").unwrap();
    let error = try_open(sim, options).unwrap_err();
    assert_eq!((error.kind(), sim.digest("/").unwrap()), (expected, before), "{error}");
    error.to_string()
}

#[test]
fn wrong_mount_is_not_an_empty_journal() {
    let sim = machine();
    refused(&sim, small().existence(Existence::MustExist), NotFound);
    refused(&sim, small().read_only(true), NotFound);
    let new = small().existence(Existence::MustBeNew).label("cluster 1");
    assert!(open_with(&sim, new.clone().commit_by(CommitBy::Caller)).open_report().created);
    refused(&sim, new, AlreadyExists);
    for read_only in [false, true] {
        let message = refused(&sim, small().read_only(read_only).label("cluster 2"), WrongLabel);
        assert!(message.ends_with(r#"is labelled "cluster 1", not "cluster 2""#), "{message}");
    }
    refused(&sim, small().commit_by(CommitBy::Journal), InvalidInput);
    let journal = open_with(&sim, small().existence(Existence::MustExist));
    assert_eq!((&*journal.label(), journal.commit_by()), ("cluster 1", CommitBy::Caller));
}

#[test]
fn options_past_their_limits_are_refused() {
    for options in [
        small().segment_size(SEGMENT - 1),
        small().segment_size(MAX_SEGMENT_SIZE + 1),
        small().max_batch_bytes(MAX_BATCH_BYTES + 1),
        small().label("x".repeat(MAX_NAME_BYTES + 1)),
    ] {
        refused(&machine(), options, InvalidInput);
    }
}

#[test]
fn options_and_the_devices_alignment_may_change_between_runs() {
    for alignment in [None, Some(512), Some(4096)] {
        let sim = Sim::with(Config::new(1).alignment(alignment));
        let sizes = [1 << 20, SEGMENT, 100_001, MAX_SEGMENT_SIZE, SEGMENT];
        for (run, size) in sizes.into_iter().enumerate() {
            let options = small().segment_size(size).pad_commits(run % 2 == 1).direct_io(run != 2);
            fill(&open_with(&sim, options), 12, FIFTH);
        }
        assert_filled(&open(&sim), 1..61, FIFTH);
    }
}

/// Overwrites bytes of `file`, and mends each checksum at an offset that covers a range.
pub(crate) fn forge(
    sim: &Sim,
    file: &std::path::Path,
    at: u64,
    value: &[u8],
    seals: &[(u64, [usize; 2])],
) {
    sim.write_at(file, value, at).unwrap();
    for &(crc, [start, end]) in seals {
        let sum = crc32c::crc32c(&sim.read(file).unwrap()[start..end]);
        sim.write_at(file, &sum.to_le_bytes(), crc).unwrap();
    }
}

#[test]
fn newer_version_or_required_feature_is_refused_by_name() {
    let fields = [(8, Some("format version 2")), (12, None), (16, Some("features 0x2"))];
    for file in [path("watermark"), segment(1), segment(2)] {
        for (offset, named) in fields {
            let sim = machine();
            fill(&open(&sim), 7, FIFTH);
            forge(&sim, &file, offset, &[2], &[(20, [0, 20])]);
            let Some(named) = named else {
                assert_filled(&open(&sim), 1..8, FIFTH);
                continue;
            };
            for read_only in [false, true] {
                let message = refused(&sim, small().read_only(read_only), Unsupported);
                assert!(message.starts_with(file.to_str().unwrap()) && message.contains(named));
            }
        }
    }
}

#[test]
fn unknown_operation_is_skipped_unless_it_is_required() {
    for tag in [0x0077_u16, 0x8077] {
        let sim = machine();
        let journal = open(&sim);
        write(&journal, Batch::new().set_value("v", ""));
        let end = journal.stats().log_bytes as usize;
        fill(&journal, 1, 10);
        kill(&sim, journal);
        // The first frame has a header of 48 bytes, a trailer of 8, and this one operation.
        let seals = [(4096 + 36, [4096 + 48, end]), (4096, [4096 + 4, 4096 + 48])];
        forge(&sim, &segment(1), 4096 + 56, &tag.to_le_bytes(), &seals);
        if tag < 0x8000 {
            let journal = open(&sim);
            assert_eq!((journal.value("v"), journal.indexes()), (None, 1..2));
        } else {
            assert!(refused(&sim, small(), Unsupported).ends_with("it needs field 0x8077"));
        }
    }
}

#[test]
fn segment_of_another_journal_is_refused_by_name() {
    let (sim, other) = (machine(), Sim::new(2));
    fill(&open(&sim), 7, FIFTH);
    fill(&open(&other), 7, FIFTH);
    sim.write(segment(1), other.read(segment(1)).unwrap()).unwrap();
    let message = refused(&sim, small(), Damaged);
    assert!(message.contains("1.seg") && message.ends_with("another journal"), "{message}");
}

#[test]
fn open_that_fails_at_any_step_leaves_no_lock_or_work_behind() {
    let crashed = machine();
    let journal = open(&crashed);
    fill(&journal, 12, FIFTH);
    compact(&journal, 6);
    kill(&crashed, journal);
    for n in 0.. {
        let sim = crashed.fork(n);
        sim.fault_at(n, Fault::EIO);
        let opened = try_open(&sim, small());
        sim.clear_faults();
        if sim.take_faults().is_empty() {
            return assert!(n > 30);
        } else if opened.is_err() {
            let operations = sim.operations();
            rest(&sim);
            assert_eq!(sim.operations(), operations);
        }
        drop(opened);
        assert_filled(&open(&sim), 7..13, FIFTH);
    }
}

#[test]
fn failed_open_and_close_leave_no_descriptor_or_map() {
    for io in drivers() {
        let dir = tempfile::tempdir().unwrap();
        let journal = Journal::open_blocking(dir.path(), small().io(io)).unwrap();
        fill(&journal, 12, FIFTH);
        assert_filled(&journal, 1..13, FIFTH);
        assert_ne!(in_use(dir.path()), (0, 0));
        journal.close_blocking().unwrap();
        assert_eq!(in_use(dir.path()), (0, 0));
        std::fs::remove_file(dir.path().join(segment(1).file_name().unwrap())).unwrap();
        assert_eq!(kind(Journal::open_blocking(dir.path(), small().io(io))), Damaged);
        assert_eq!(in_use(dir.path()), (0, 0));
    }
}

#[test]
fn open_makes_durable_what_a_killed_process_left_in_the_directory() {
    let sim = machine();
    drop(open(&sim));
    sim.process().create_dir(&path("left")).unwrap();
    let _journal = open(&sim);
    lose_unsynced(&sim);
    assert!(sim.exists(path("left")));
}

#[test]
fn journal_that_is_created_during_a_look_has_not_lost_its_watermark() {
    let sim = machine();
    sim.create_dir_all(DIR).unwrap();
    sim.set_hook(|sim, op| {
        if op.kind == OpKind::List {
            sim.clear_hook();
            fill(&open(sim), 1, 10);
        }
    });
    assert_filled(&open_with(&sim, small().read_only(true)), 1..2, 10);
}

#[test]
fn dropped_open_closes_the_journal() {
    let sim = machine();
    assert!(poll(pin!(Journal::open(DIR, small().disk(sim.process())))).is_none());
    rest(&sim);
    let journal = open_with(&sim, small().existence(Existence::MustExist));
    assert!(!journal.open_report().unclean);
}

#[test]
fn crash_loop_piles_up_no_files() {
    let sim = machine();
    fill(&open(&sim), 1, 10);
    let counts: Vec<_> =
        (0..10).map(|_| (kill(&sim, open(&sim)), files(&sim, "").len()).1).collect();
    assert!(counts[1..].iter().all(|&count| count == counts[1]), "{counts:?}");
}

#[test]
fn footer_that_could_not_be_written_is_rebuilt() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 5, FIFTH);
    sim.inject(Rule::new(Fault::EIO).on(OpKind::Write).path("1.seg").effect(Effect::None));
    fill(&journal, 2, FIFTH);
    assert_filled(&journal, 1..8, FIFTH);
    drop(journal);
    let journal = open(&sim);
    assert_eq!(journal.open_report().harmless_damage[0].file(), segment(1));
    assert_filled(&journal, 1..8, FIFTH);
}

#[test]
fn open_after_a_failed_sync_spares_the_one_watermark_slot_that_the_device_has() {
    let sim = machine();
    fill(&open(&sim), 3, FIFTH);
    let first_write = || {
        sim.start_log();
        sim.inject(
            Rule::new(Fault::EIO).on(OpKind::Sync).path("watermark").nth(1).effect(Effect::None),
        );
        assert_eq!(kind(try_open(&sim, small())), ErrorKind::Io);
        sim.take_log().into_iter().find(|op| op.kind == OpKind::Write).unwrap().range
    };
    assert_eq!(first_write(), first_write());
}
