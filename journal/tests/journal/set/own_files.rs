//! A member's own files are damaged, replaced or pinned beneath its set.

use cairnlog_base::internal::{LockFile, PINS};
use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::Sim;
use cairnlog_disk::{Lock, Open};
use cairnlog_journal::ErrorKind::{Damaged, Locked, WrongLabel};
use cairnlog_journal::{JournalSet, Progress};

use super::{
    SET, assert_refused, copy, home, member, move_all, open, options, segments, try_member,
    with_files,
};
use crate::opening::forge;
use crate::support::{FIFTH, assert_filled, compact, fill, kind, machine, rest, roomy};

// The offsets within a marker's slot, as `docs/internals/set-format.md` has them.
const CRC: usize = 24;
const SEGMENT: usize = 80;
const SHARED_SIZE: usize = 88;
const SLOTS: [usize; 2] = [0, 4096];

/// Sets a number in both slots of a marker, which keep valid checksums.
fn forge_marker(sim: &Sim, path: &std::path::Path, at: usize, number: u64) {
    for slot in SLOTS {
        let seal = ((slot + CRC) as u64, [slot + CRC + 4, slot + SHARED_SIZE + 8]);
        forge(sim, path, (slot + at) as u64, &number.to_le_bytes(), &[seal]);
    }
}

#[test]
fn a_marker_without_a_sound_slot_is_damage() {
    let (flipped, path) = (with_files(0), home("a").join("journal/watermark"));
    let forged = flipped.fork(1);
    SLOTS.iter().for_each(|slot| flipped.flip_bit(&path, (slot + SHARED_SIZE) as u64, 0).unwrap());
    forge_marker(&forged, &path, SEGMENT, u64::MAX);
    for sim in [&flipped, &forged] {
        assert_refused(try_member(&open(sim), "a"), Damaged, "marker");
    }
}

#[test]
fn a_remembered_shared_size_counts_only_within_the_limits() {
    for (remembered, size) in [(64 << 20, 64 << 20), (1, 128 << 20), (u64::MAX, 128 << 20)] {
        let sim = machine();
        drop(open(&sim));
        forge_marker(&sim, "/set/watermark".as_ref(), SHARED_SIZE, remembered);
        let set = JournalSet::open_blocking(SET, roomy().disk(sim.process())).unwrap();
        assert_eq!(set.stats().shared_size, size);
    }
}

#[test]
fn the_mover_appends_to_no_segment_that_is_cut_short_or_from_a_copy_of_the_set() {
    let unmoved = machine();
    fill(&member(&open(&unmoved), "a"), 4, FIFTH);
    let twin = unmoved.fork(1);
    move_all(&twin, &open(&twin));
    for is_replaced in [false, true] {
        let sim = unmoved.fork(2);
        let set = open(&sim);
        move_all(&sim, &set);
        let (a, last) = (member(&set, "a"), segments(&sim, "a").pop().unwrap());
        match is_replaced {
            true => sim.write(&last, twin.read(&last).unwrap()).unwrap(),
            false => sim.set_len(&last, 20_000).unwrap(),
        }
        let before = sim.read(&last).unwrap();
        fill(&a, 4, FIFTH);
        move_all(&sim, &set);
        let failure = a.failure().unwrap();
        assert!(failure.damage().is_some_and(|it| it.file() == last), "{failure}");
        assert!(sim.read(&last).unwrap() == before);
    }
}

#[test]
fn a_directory_that_takes_an_open_members_place_is_not_emptied_erased_or_removed() {
    let (sim, stranger) = (with_files(0), with_files(1));
    let set = open(&sim);
    let a = member(&set, "a");
    copy(&stranger, &home("a"), &sim, &home("a"));
    let before = sim.digest(home("a")).unwrap();
    compact(&a, 8);
    rest(&sim);
    assert_refused(a.erase_compacted_blocking(), WrongLabel, "another set");
    assert_refused(set.remove_blocking("a"), WrongLabel, "another set");
    assert_eq!(sim.digest(home("a")).unwrap(), before);
}

#[test]
fn a_member_whose_directory_is_missing_is_not_given_another_to_be_detached() {
    let sim = with_files(0);
    sim.remove(home("a")).unwrap();
    assert_refused(open(&sim).detach_blocking("a", "/out"), Damaged, "missing");
    assert!(!sim.exists(home("a")) && !sim.exists("/out"));
}

#[test]
fn pinned_segments_are_neither_removed_nor_said_to_be_erased() {
    let sim = with_files(0);
    let (set, before) = (open(&sim), segments(&sim, "a"));
    let pins = LockFile::reader(&sim.process(), "/set/pins".as_ref()).unwrap().unwrap();
    assert!(pins.try_lock(0..PINS, Lock::Shared).unwrap());
    let a = member(&set, "a");
    compact(&a, 8);
    assert_eq!(kind(a.erase_compacted_blocking()), Locked);
    assert_eq!(segments(&sim, "a"), before);
    drop(pins);
    a.erase_compacted_blocking().unwrap();
    assert!(segments(&sim, "a").is_empty());
}

#[test]
fn a_reader_does_not_show_records_whose_segment_is_being_removed() {
    let sim = with_files(0);
    let (set, reader) = (open(&sim), options(&sim).read_only(true));
    let reader = JournalSet::open_blocking(SET, reader).unwrap();
    // As the writer claims the first segment of the first member, while it removes that.
    let claim = sim.process().open("/set/pins".as_ref(), Open::WRITE).unwrap();
    assert!(claim.try_lock((1 << 32) + 1..(1 << 32) + 2, Lock::Exclusive).unwrap());
    compact(&member(&set, "a"), 8);
    assert_eq!(member(&reader, "a").indexes(), 9..9);
}

#[test]
fn files_that_another_process_is_removing_are_neither_opened_nor_verified() {
    let sim = with_files(0);
    let reader = JournalSet::open_blocking(SET, options(&sim).read_only(true)).unwrap();
    let pins = LockFile::writer(&sim.process(), "/set/pins".as_ref(), SET.as_ref()).unwrap();
    assert!(pins.try_lock(0..PINS, Lock::Exclusive).unwrap());
    assert_refused(try_member(&reader, "a"), Locked, "removing or repairing");
    let verified = JournalSet::verify_blocking(SET, options(&sim), Progress::default());
    assert_refused(verified, Locked, "is repairing");
    drop(pins);
    assert_filled(&member(&reader, "a"), 1..9, FIFTH);
}
