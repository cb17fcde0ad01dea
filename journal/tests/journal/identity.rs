//! The journal's directory and files are moved, replaced and removed while it writes.

use std::path::PathBuf;
use std::time::Duration;

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_journal::{ErrorKind, Journal};

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

fn active_files() -> [PathBuf; 3] {
    [segment(2), path("lock"), path("watermark")]
}

#[test]
fn moved_journal_goes_on_and_leaves_the_one_in_its_place_alone() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 8, FIFTH);
    sim.rename(DIR, "/aside").unwrap();
    let other = open(&sim);
    fill(&other, 12, FIFTH + 1);
    other.close_blocking().unwrap();
    let untouched = sim.digest(DIR).unwrap();

    fill(&journal, 30, FIFTH);
    compact(&journal, 20);
    rest(&sim);
    assert_filled(&journal, 21..39, FIFTH);
    journal.close_blocking().unwrap();
    assert_eq!(sim.digest(DIR).unwrap(), untouched);
    let moved = Journal::open_blocking("/aside", small().disk(sim.process())).unwrap();
    assert_filled(&moved, 21..39, FIFTH);
}

#[test]
fn removed_file_or_directory_fails_an_idle_journal_within_a_second() {
    for victim in active_files().into_iter().chain([DIR.into()]) {
        let sim = machine();
        let journal = open(&sim);
        fill(&journal, 8, FIFTH);
        rest(&sim);
        sim.remove(&victim).unwrap();
        sim.advance(SECOND);
        let failure = journal.failure().unwrap_or_else(|| panic!("{victim:?} was not missed"));
        assert!(failure.to_string().contains(victim.to_str().unwrap()), "{failure}");
        assert_eq!(kind(journal.append_blocking("lost")), ErrorKind::Failed);
    }
}

#[test]
fn copy_in_place_of_the_active_segment_or_the_lock_fails_the_journal_within_a_second() {
    for victim in [segment(2), path("lock")] {
        let sim = machine();
        let journal = open(&sim);
        fill(&journal, 8, FIFTH);
        rest(&sim);
        sim.write("/copy", sim.read(&victim).unwrap()).unwrap();
        sim.rename("/copy", &victim).unwrap();
        sim.advance(SECOND);
        assert!(journal.failure().unwrap().to_string().contains("replaced"), "{victim:?}");
    }
}

#[test]
fn another_journals_watermark_is_not_written_over() {
    let sim = machine();
    drop(Journal::open_blocking("/other", small().disk(sim.process())).unwrap());
    let journal = open(&sim);
    let foreign = sim.read("/other/watermark").unwrap();
    sim.rename("/other/watermark", path("watermark")).unwrap();
    fill(&journal, 1, FIFTH);
    sim.advance(SECOND);
    assert!(journal.failure().unwrap().to_string().contains("replaced"));
    assert!(sim.read(path("watermark")).unwrap() == foreign);
}

#[test]
fn roll_and_close_miss_a_file_that_was_removed_a_moment_before() {
    for (victim, rolls) in active_files().iter().flat_map(|it| [(it, true), (it, false)]) {
        let sim = machine();
        let journal = open(&sim);
        fill(&journal, 8, FIFTH);
        sim.remove(victim).unwrap();
        let began = sim.now();
        let outcome = if rolls { try_fill(&journal, 5, FIFTH) } else { journal.close_blocking() };
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(victim.to_str().unwrap()), "{error}");
        assert!(sim.now() - began < SECOND / 10);
    }
}

#[test]
fn removed_spares_and_reserves_cost_nothing() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 9, FIFTH);
    rest(&sim);
    assert!(!files(&sim, "spare").is_empty());
    [files(&sim, "spare"), files(&sim, "reserve")].concat().iter().for_each(|file| {
        sim.remove(file).unwrap();
    });
    fill(&journal, 20, FIFTH);
    sim.power_cut();
    assert_filled(&open(&sim), 1..30, FIFTH);
}
