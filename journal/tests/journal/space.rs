//! Files on the disk: their sizes, their reuse, and a disk that is full.

use std::time::Duration;

use cairnlog_disk::sim::{Fault, OpKind, Rule, Sim};
use cairnlog_disk::{Lock, Open};
use cairnlog_journal::ErrorKind::{DiskFull, OutcomeUnknown};
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{Batch, Journal};

use crate::support::*;

fn lengths(sim: &Sim) -> Vec<u64> {
    files(sim, ".seg").iter().map(|file| sim.read(file).unwrap().len() as u64).collect()
}

/// A journal with a hold on its first record, on a disk that it has filled.
fn on_a_full_disk(sim: &Sim) -> Journal {
    let journal = open(sim);
    write(&journal, Batch::new().hold_from("exporter", 1));
    sim.set_capacity(Some(sim.used_space() + 20 * SEGMENT));
    assert_eq!(kind(try_fill(&journal, 200, FIFTH)), DiskFull);
    rest(sim);
    sim.set_capacity(Some(sim.used_space()));
    journal
}

#[test]
fn small_journal_stays_small() {
    let sim = machine();
    for _ in 0..5 {
        let journal = open_with(&sim, roomy());
        fill(&journal, 100, 100);
        rest(&sim);
        // One segment and the reserve take 1 MiB each.
        assert!(sim.used_space() < (2 << 20) + 32_000, "{}", sim.used_space());
    }
}

#[test]
fn segments_double_up_to_their_size() {
    let sim = machine();
    let journal = open_with(&sim, roomy().segment_size(3 << 20));
    fill(&journal, 70, 100_000);
    assert_eq!(lengths(&sim), [1 << 20, 2 << 20, 3 << 20, 3 << 20]);
}

#[test]
fn only_an_oversized_batch_gets_a_larger_segment() {
    let sim = machine();
    let journal = open(&sim);
    for (count, len) in [(3, FIFTH), (1, BULK), (7, FIFTH)] {
        fill(&journal, count, len);
    }
    let over: Vec<_> = lengths(&sim).iter().map(|&len| len > SEGMENT).collect();
    assert_eq!(over, [false, true, false, false]);
}

#[test]
fn footers_and_spares_are_synced_off_the_commit_path() {
    let sim = machine();
    let journal = open_with(&sim, small().direct_io(false));
    sim.start_log();
    fill(&journal, 10, FIFTH);
    rest(&sim);
    let mut done = sim.take_log();
    let spare = files(&sim, "spare").pop().unwrap();
    done.retain(|op| op.path == spare && matches!(op.kind, OpKind::Write | OpKind::Sync));
    assert_eq!(done.last().unwrap().kind, OpKind::Sync);
    let mut unsynced = sim.unsynced();
    unsynced.retain(|item| matches!(item, cairnlog_disk::sim::Unsynced::Sector { .. }));
    assert_eq!(unsynced.len(), 0, "{:?}", unsynced[0]);
}

#[test]
fn idle_journal_does_no_io() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 14, FIFTH);
    compact(&journal, 6);
    journal.advance_commit(9).unwrap();
    rest(&sim);
    let operations = sim.operations();
    sim.advance(Duration::from_secs(3600));
    assert_eq!(sim.operations(), operations);
}

#[test]
fn steady_log_recycles_its_segments() {
    let sim = machine();
    let journal = open(&sim);
    let mut created = Vec::new();
    for _ in 0..12 {
        fill(&journal, 5, FIFTH);
        compact(&journal, journal.next_index() - 2);
        rest(&sim);
        created.push(sim.count(OpKind::Create));
    }
    assert_eq!(created[3], created[11]);
    sim.power_cut();
    assert_filled(&open(&sim), 60..61, FIFTH);
}

#[test]
fn segment_that_someone_else_can_see_is_not_recycled() {
    for sharer in ["nobody", "a map", "a link", "an open file"] {
        let sim = machine();
        let journal = open(&sim);
        fill(&journal, 7, FIFTH);
        let reader;
        let _record = match sharer {
            "a map" => journal.get(1).ok(),
            "an open file" => {
                reader = journal.disk().open(&segment(1), Open::READ).unwrap();
                assert!(reader.try_lock(1..2, Lock::Shared).unwrap());
                None
            }
            "a link" => {
                journal.disk().hard_link(&segment(1), "/copy".as_ref()).map(|()| None).unwrap()
            }
            _ => None,
        };
        sim.start_log();
        compact(&journal, 6);
        rest(&sim);
        let renamed = sim.take_log().iter().any(|op| op.kind == OpKind::Rename);
        assert_eq!((renamed, sim.exists(segment(1))), (sharer == "nobody", false), "{sharer}");
    }
}

#[test]
fn garbage_that_cannot_be_removed_is_tried_again() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 7, FIFTH);
    sim.inject(Rule::new(Fault::EIO).on_any(&[OpKind::Rename, OpKind::RemoveFile]).rate(1.0));
    compact(&journal, 6);
    rest(&sim);
    fill(&journal, 1, FIFTH);
    assert!(sim.exists(segment(1)));
    sim.clear_faults();
    sim.advance(Duration::from_secs(60));
    assert!(!sim.exists(segment(1)));
}

#[test]
fn full_disk_allows_votes_releases_and_compaction_and_then_appends() {
    let sim = machine();
    let journal = on_a_full_disk(&sim);
    let end = journal.next_index();
    // These need more than the active segment has left.
    for vote in 0..20 {
        write(&journal, Batch::new().set_value("vote", data(vote, FIFTH)));
    }
    assert_eq!(kind(try_fill(&journal, 1, FIFTH)), DiskFull);
    write(&journal, Batch::new().release_hold("exporter"));
    compact(&journal, end - 2);
    fill(&journal, 20, FIFTH);
    assert_eq!(files(&sim, "reserve").len(), 4);
    sim.power_cut();
    assert_filled(&open(&sim), end - 1..end + 20, FIFTH);
}

#[test]
fn last_of_the_reserve_is_kept_for_a_compaction() {
    let sim = machine();
    let journal = on_a_full_disk(&sim);
    // Something else takes whatever is freed.
    sim.set_capacity(Some(0));
    let mut votes = (0..200).map(|vote| Batch::new().set_value("vote", data(vote, FIFTH)));
    assert_eq!(votes.find_map(|vote| journal.write_blocking(vote).err()).unwrap().kind(), DiskFull);
    assert_eq!(files(&sim, "reserve").len(), 1);
    let last = journal.next_index() - 1;
    write(&journal, Batch::new().set_value("vote", data(0, FIFTH)).force_compact_through(last));
    rest(&sim);
    assert_eq!(files(&sim, ".seg").len(), 1);
}

#[test]
fn last_of_the_reserve_ends_an_intent() {
    let sim = machine();
    let journal = on_a_full_disk(&sim);
    sim.set_capacity(Some(0));
    let batch = Batch::new().append(&data(0, 2 * FIFTH));
    let disk = journal.disk();
    disk.block_on(async { journal.guard_install().await?.announce(b"note", batch).await }).unwrap();
    let mut votes = (0..200).map(|vote| Batch::new().set_value("vote", data(vote, FIFTH)));
    assert_eq!(votes.find_map(|vote| journal.write_blocking(vote).err()).unwrap().kind(), DiskFull);
    // After a crash the next write needs a new segment.
    sim.power_cut();
    let journal = open(&sim);
    assert_eq!(kind(journal.write_blocking(Batch::new().set_value("vote", "x"))), DiskFull);
    let next = journal.next_index();
    journal.disk().block_on(async { journal.guard_install().await?.fulfil().await }).unwrap();
    assert_eq!(journal.next_index(), next + 1);
}

#[test]
fn open_needs_no_space_however_often_it_crashes() {
    let sim = machine();
    let mut journal = on_a_full_disk(&sim);
    let end = journal.next_index();
    for closed in [true, false, false, true, false, false, false] {
        if closed {
            drop(journal)
        } else {
            kill(&sim, journal)
        }
        journal = open(&sim);
        assert_filled(&journal, 1..end, FIFTH);
        assert_eq!(kind(try_fill(&journal, 1, FIFTH)), DiskFull);
    }
    write(&journal, Batch::new().release_hold("exporter").compact_through(end - 1));
    fill(&journal, 20, FIFTH);
    sim.power_cut();
    assert_filled(&open(&sim), end..end + 20, FIFTH);
}

#[test]
fn spares_are_given_back_under_pressure() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 4, FIFTH);
    rest(&sim);
    assert_eq!(files(&sim, "spare").len(), 1);
    journal.release_spares();
    rest(&sim);
    assert!(files(&sim, "spare").is_empty());
    fill(&journal, 4, FIFTH);
}

#[test]
fn no_space_after_acceptance_stops_the_journal() {
    let sim = machine();
    let journal = open(&sim);
    sim.inject(Rule::new(Fault::ENOSPC).on(OpKind::Write).path(".seg"));
    let error = journal.append_blocking("x").unwrap_err();
    assert!(error.kind() == OutcomeUnknown && error.is_disk_full());
    assert!(journal.failed_blocking().is_some());
}

#[test]
fn space_for_an_oversized_batch_that_was_dropped_is_given_back() {
    let sim = machine();
    let journal = open(&sim);
    let mut submit = Box::pin(journal.submit(Batch::new().append(&data(0, BULK))));
    assert!(poll(&mut submit).is_none());
    sim.step();
    drop(submit);
    fill(&journal, 20, FIFTH);
    assert!(lengths(&sim).iter().all(|&len| len <= SEGMENT), "{:?}", lengths(&sim));
}

#[test]
fn full_disk_frees_garbage_as_soon_as_its_reader_is_gone() {
    let sim = machine();
    let journal = on_a_full_disk(&sim);
    let reader = open_with(&sim, small().read_only(true));
    write(&journal, Batch::new().force_compact_through(50));
    sim.advance(Duration::from_secs(600));
    assert_eq!(kind(try_fill(&journal, 10, FIFTH)), DiskFull);
    drop(reader);
    fill(&journal, 10, FIFTH);
}

#[test]
fn reserves_outlast_a_power_cut() {
    let sim = machine();
    let journal = on_a_full_disk(&sim);
    lose_unsynced(&sim);
    drop(journal);
    let lengths = files(&sim, "reserve").into_iter().map(|file| sim.read(file).unwrap().len());
    assert!(lengths.eq([256 << 10; 4]));
}

#[test]
fn log_that_is_compacted_rarely_learns_to_keep_its_segments() {
    let sim = machine();
    let journal = open(&sim);
    let (mut created, mut spares) = (Vec::new(), Vec::new());
    for _ in 0..6 {
        fill(&journal, 25, FIFTH);
        compact(&journal, journal.next_index() - 2);
        rest(&sim);
        created.push(sim.count(OpKind::Create));
        spares.push(files(&sim, "spare").len());
    }
    assert_eq!((spares[0], created[3]), (2, created[5]), "{spares:?} {created:?}");
    fill(&journal, 100, FIFTH);
    for _ in 0..2 {
        fill(&journal, 100, FIFTH);
        compact(&journal, journal.next_index() - 2);
        rest(&sim);
    }
    assert_eq!(files(&sim, "spare").len(), 8);
}
