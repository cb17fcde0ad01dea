//! Fixed seeds. `docs/internals/testing.md` says how to run more.

use std::ops::Range;

use cairnlog_histories::{Subject, Tally, run_bytes};

fn replay(subject: Subject, seed: u64) -> Tally {
    // The simulation runs one task within another, and unoptimised futures have large frames.
    let thread = std::thread::Builder::new().stack_size(64 << 20).spawn(move || subject.run(seed));
    thread.unwrap().join().unwrap().unwrap_or_else(|failure| panic!("{failure}"))
}

fn run(subject: Subject, seeds: Range<u64>) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds {
        tally += replay(subject, seed);
    }
    println!("{tally:?}");
    assert!(tally.crashes > 1000 && tally.failures > 100 && tally.damages > 100, "{tally:?}");
    let strains = [tally.stalls, tally.moves, tally.set_aside, tally.recoveries];
    assert!(strains.iter().all(|&count| count > 5), "{tally:?}");
    tally
}

#[test]
fn a_journal_keeps_its_promises() {
    run(Subject::Journal, 0..60);
}

#[test]
fn a_store_keeps_its_promises() {
    let tally = run(Subject::Store, 0..60);
    assert!(tally.snapshots > 1000 && tally.installs > 100, "{tally:?}");
}

#[test]
fn backups_keep_their_promises() {
    let mut tally = Tally::default();
    for seed in 0..40 {
        tally += replay(Subject::Backup, seed);
    }
    assert!(tally.crashes > 100 && tally.failures > 10 && tally.snapshots > 50, "{tally:?}");
}

#[test]
fn an_archive_restores_to_any_point() {
    for subject in [Subject::Archive, Subject::SetArchive] {
        let mut tally = Tally::default();
        for seed in 0..20 {
            tally += replay(subject, seed);
        }
        assert!(tally.crashes > 50 && tally.failures > 5 && tally.restores > 50, "{tally:?}");
    }
}

#[test]
fn readers_that_preempt_a_deletion_give_up_in_time() {
    replay(Subject::SetArchive, 879_505_537_249);
}

#[test]
fn a_sets_time_is_found_behind_a_newer_backup_that_ends_before_it() {
    for seed in [263_475_722_577, 263_475_723_131, 263_475_723_521, 263_475_725_169] {
        replay(Subject::SetArchive, seed);
    }
}

#[test]
fn what_was_pruned_before_another_archivers_backup_is_no_damage() {
    replay(Subject::Archive, 224_291_334_188);
}

#[test]
fn a_set_keeps_its_promises() {
    let tally = run(Subject::Set, 0..50);
    let counts = [tally.rounds, tally.transits, tally.joint_writes, tally.repairs];
    assert!(counts.iter().all(|&count| count > 100), "{tally:?}");
}

#[test]
fn a_store_in_a_set_keeps_its_promises() {
    let mut tally = Tally::default();
    for (subject, seeds) in [(Subject::SetStore, 0..20), (Subject::SetBackup, 0..25)] {
        seeds.for_each(|seed| tally += replay(subject, seed));
    }
    assert!(tally.crashes > 1000 && tally.rounds > 100 && tally.installs > 10, "{tally:?}");
}

#[test]
fn a_seed_replays_exactly() {
    for subject in Subject::ALL {
        assert_eq!(subject.run(7).unwrap(), subject.run(7).unwrap());
    }
}

#[test]
fn any_bytes_spell_a_history() {
    for bytes in [&[][..], &[0; 200], &[255; 200]] {
        assert!(run_bytes(bytes).operations > 0);
    }
}
