//! Histories that break simpler designs.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cairnlog_disk::sim::{Effect, Fault, OpKind, Rule, Sim, Unsynced};
use cairnlog_disk::{AlignedBuf, Open, Write};
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{Batch, ErrorKind, Journal};

use crate::support::*;

#[test]
fn frames_that_recovery_cut_are_not_completed_by_a_second_attempt() {
    const LACKING: u64 = 64 << 10;
    let sim = machine();
    let journal = open_with(&sim, roomy());
    journal.append_blocking("one").unwrap();
    let (two, three) = (data(2, BULK), data(3, BULK));
    let frames = || [Batch::new().append(&two), Batch::new().append(&three)];
    cut_two_in_flight(&sim, journal, frames(), |offset| offset != LACKING);
    assert!(find(&sim, &two).is_none() && find(&sim, &three).is_some());

    let journal = open_with(&sim, roomy());
    assert_eq!(journal.open_report().torn_tail.as_ref().unwrap().next_index(), 2);
    cut_two_in_flight(&sim, journal, frames(), |offset| offset == LACKING);
    assert_eq!(texts(&open(&sim)), ["one"]);
}

#[test]
fn new_header_never_outlives_the_last_write_of_the_old_segment() {
    let mut rolled = 0;
    // The roll is decided while the old segment's frames are still in the queue.
    let work = |_: &Sim, journal: &Journal| {
        for index in 5..8 {
            _ = journal.submit_blocking(Batch::new().append(&data(index, FIFTH)));
        }
    };
    let prepare = |sim: &Sim| {
        let journal = open(sim);
        fill(&journal, 4, FIFTH);
        rest(sim);
        journal
    };
    kill_at_each_change(prepare, work, |sim, ()| {
        sim.power_cut_with(|item| (item.path() != segment(1)).into());
        let least = if sim.exists(segment(2)) { 6 } else { 5 };
        rolled += least - 5;
        let journal = open(sim);
        assert_filled(&journal, 1..journal.next_index().max(least), FIFTH);
    });
    assert!(rolled > 0);
}

#[test]
fn truncation_lost_with_the_end_of_a_sealed_segment_is_damage() {
    let sim = machine();
    let journal = open(&sim);
    write(&journal, batch_of(&["one", "two", "three"]));
    let before_truncation = journal.stats().log_bytes;
    write(&journal, Batch::new().truncate_after(1));
    fill(&journal, 1, SEGMENT as usize);
    drop(journal);
    sim.set_len(segment(1), before_truncation).unwrap();
    for read_only in [false, true] {
        let error = try_open(&sim, small().read_only(read_only)).unwrap_err();
        let damage = error.damage().unwrap();
        assert_eq!((damage.file(), damage.offset()), (&*segment(1), before_truncation));
    }
}

#[test]
fn gap_among_unlinked_segments_is_no_damage() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 28, FIFTH);
    compact(&journal, 25);
    rest(&sim);
    assert_eq!(files(&sim, ".seg"), [segment(6)]);
    sim.power_cut_with(|item| (item.path() == segment(4)).into());
    assert_eq!([3, 4, 5].map(|number| sim.exists(segment(number))), [true, false, true]);
    assert_filled(&open(&sim), 26..29, FIFTH);
    assert!(!sim.exists(segment(3)) && !sim.exists(segment(5)));
}

#[test]
fn recycled_file_may_keep_only_its_new_name_or_only_its_new_contents() {
    let prepare = |sim: &Sim| {
        let journal = open(sim);
        fill(&journal, 7, FIFTH);
        rest(sim);
        journal
    };
    let work = |sim: &Sim, journal: &Journal| {
        _ = journal.write_blocking(Batch::new().compact_through(6));
        rest(sim);
        _ = try_fill(journal, 9, FIFTH);
        journal.indexes().end
    };
    let sim = machine();
    let journal = prepare(&sim);
    let inode = |number| journal.disk().metadata(&segment(number)).unwrap().inode;
    let first = inode(1);
    work(&sim, &journal);
    assert!([inode(3), inode(4)].contains(&first), "the work recycles a file");

    for names_survive in [true, false] {
        kill_at_each_change(prepare, work, |sim, acknowledged| {
            sim.power_cut_with(|it| (matches!(it, Unsynced::Name { .. }) == names_survive).into());
            for (number, file) in (1..3).filter_map(|n| Some((n, sim.read(segment(n)).ok()?))) {
                assert_eq!(u64::from(file[48]), number, "it was overwritten under its old name");
            }
            let journal = open(sim);
            let found = journal.indexes();
            assert!([1, 7].contains(&found.start));
            assert_filled(&journal, found.start..found.end.max(acknowledged), FIFTH);
        });
    }
}

#[test]
fn pages_marked_clean_by_a_failed_sync_leave_no_hole() {
    for direct_afterwards in [false, true] {
        let sim = machine();
        let journal = open_with(&sim, small().direct_io(false));
        fill(&journal, 1, FIFTH);
        sim.inject(Rule::new(Fault::EIO).on(OpKind::Sync).path(".seg").effect(Effect::None));
        assert_eq!(kind(try_fill(&journal, 1, FIFTH)), ErrorKind::OutcomeUnknown);
        drop(journal);
        let device = sim.fork(0);
        device.drop_caches();
        let two = data(2, FIFTH);
        assert!(find(&sim, &two).is_some() && find(&device, &two).is_none());

        let journal = open_with(&sim, small().direct_io(direct_afterwards));
        fill(&journal, 1, FIFTH);
        let acknowledged = journal.indexes();
        lose_unsynced(&sim);
        assert_filled(&open(&sim), acknowledged, FIFTH);
    }
}

#[test]
fn pages_marked_clean_may_be_evicted_at_any_point_of_recovery() {
    for n in 0..40 {
        let sim = machine();
        let journal = open_with(&sim, small().direct_io(false));
        sim.inject(Rule::new(Fault::EIO).on(OpKind::Sync).path(".seg").effect(Effect::None));
        assert_eq!(kind(try_fill(&journal, 1, FIFTH)), ErrorKind::OutcomeUnknown);
        drop(journal);
        sim.fault_at(n, Fault::Evict);
        let journal = open(&sim);
        assert_filled(&journal, journal.indexes(), FIFTH);
    }
}

/// Recovery reads past the cache, but not every file system lets it.
#[test]
fn unvouched_frames_are_written_again_unless_that_could_spoil_them() {
    for pad in [false, true] {
        let sim = machine();
        let journal = open_with(&sim, small().pad_commits(pad));
        fill(&journal, 1, 10);
        kill(&sim, journal);
        sim.start_log();
        let _journal = open_with(&sim, small().pad_commits(pad));
        let log = sim.take_log();
        let mut writes = log.iter().filter(|op| op.kind == OpKind::Write && op.path == segment(1));
        assert_eq!(writes.any(|op| op.range.contains(&4096)), !pad);
    }
}

#[test]
fn first_padded_commit_shares_no_block_with_unpadded_ones() {
    let sim = machine();
    fill(&open(&sim), 1, 10);
    let journal = open_with(&sim, small().pad_commits(true));
    let block = || sim.read(segment(1)).unwrap()[4096..8192].to_vec();
    let before = block();
    fill(&journal, 1, 10);
    assert!(block() == before);
}

#[test]
fn late_zero_fill_of_a_spare_cannot_hit_commits() {
    const LATE: Duration = Duration::from_secs(1);
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 4, FIFTH);
    rest(&sim);
    // The journal's own fills are blocking calls, which end with their process. This one does not.
    let spare = journal.disk().open(&files(&sim, "spare")[0], Open::WRITE).unwrap();
    let zeros = Write { buf: AlignedBuf::zeroed(SEGMENT as usize), offset: 0, sync: false };
    spare.start_write(zeros, Box::new(drop));
    sim.kill_with(journal.disk(), Effect::Late(LATE));
    let killed = sim.now();

    let journal = open(&sim);
    fill(&journal, 20, FIFTH);
    assert!(sim.now() < killed + LATE);
    rest(&sim);
    sim.power_cut_with(|_| true.into());
    drop(journal);
    assert_filled(&open(&sim), 1..25, FIFTH);
}

#[test]
fn open_waits_for_the_late_commit_of_a_killed_process() {
    let sim = machine();
    let journal = open(&sim);
    rest(&sim);
    journal.submit_blocking(batch_of(&["late"])).unwrap();
    sim.step();
    sim.kill_with(journal.disk(), Effect::Late(Duration::from_secs(1)));
    assert!(find(&sim, b"late").is_none());
    assert_eq!(texts(&open(&sim)), ["late"]);
}

#[test]
fn commits_where_a_read_only_open_saw_zeros_are_no_damage() {
    let sim = machine();
    let writer = open(&sim);
    fill(&writer, 1, 10);
    rest(&sim);
    let (end, committed) = (writer.stats().log_bytes, Arc::new(AtomicBool::new(false)));
    let (mut saw_zeros, done) = (false, Arc::clone(&committed));
    let hooked = writer.clone();
    sim.set_hook(move |_, op| {
        if op.kind == OpKind::Read && op.path == segment(1) && op.range.contains(&end) {
            if saw_zeros && !done.swap(true, Relaxed) {
                fill(&hooked, 2, 10);
            }
            saw_zeros = true;
        }
    });
    let reader = open_with(&sim, small().read_only(true));
    sim.clear_hook();
    assert!(committed.load(Relaxed));
    assert_filled(&reader, 1..4, 10);
}

#[test]
fn commit_after_a_clean_close_survives_a_power_cut_within_the_second() {
    for lost_slot in [None, Some(0), Some(4096)] {
        let sim = machine();
        fill(&open(&sim), 1, 10);
        let journal = open(&sim);
        let watermark = sim.read(path("watermark")).unwrap();
        fill(&journal, 1, 10);
        lose_unsynced(&sim);
        assert_eq!(sim.read(path("watermark")).unwrap(), watermark);
        if let Some(slot) = lost_slot {
            sim.flip_bit(path("watermark"), slot + 30, 0).unwrap();
        }
        assert_filled(&open(&sim), 1..3, 10);
    }
}

#[test]
fn record_kept_past_close_is_not_changed_by_the_next_run() {
    for io in drivers() {
        let dir = tempfile::tempdir().unwrap();
        let journal = Journal::open_blocking(dir.path(), small().io(io)).unwrap();
        fill(&journal, 7, FIFTH);
        let kept = journal.get(2).unwrap();
        journal.close_blocking().unwrap();
        let journal = Journal::open_blocking(dir.path(), small().io(io)).unwrap();
        recycle_first_segment(&journal);
        assert!(*kept.data() == data(2, FIFTH));
    }
}

#[test]
fn kill_and_power_cut_never_spoil_both_watermark_slots() {
    use cairnlog_disk::sim::{Config, Effect, Fault, OpKind, Rule, Sim};
    for seed in 0..300 {
        let sim = Sim::with(Config::new(seed).spoil(Some(4096)));
        let open = || {
            cairnlog_journal::Journal::open_blocking(
                DIR,
                small().pad_commits(true).disk(sim.process()),
            )
        };
        drop(open().unwrap());
        for fault in [Fault::Kill, Fault::PowerCut] {
            sim.inject(Rule::new(fault).on(OpKind::Write).path("watermark").effect(Effect::All));
            open().unwrap_err();
        }
        open().unwrap();
    }
}
