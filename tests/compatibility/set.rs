//! Sets. `set-v1.tar.gz` was written by `archive` below, and may never change.

use std::path::Path;

use cairnlog::sim::{Effect, Fault, OpKind, Rule, Sim, tiny_shared_size};
use cairnlog::{
    Batch, CommitBy, Existence, FORMAT_VERSION, Options, Progress, Result, Store, StoreSet,
};

use crate::write::{append, pack, replica, snapshot};
use crate::{check_records, check_snapshot, full_term, holds, open, unpack_archive};

/// Its members have been moved, carried, adopted, removed and made again, and made since the last
/// move.
fn fill(sim: &Sim, dir: &str) -> Result<StoreSet> {
    let disk = sim.process();
    let options = || Options::default().segment_size(64 << 10).disk(disk.clone());
    let set = StoreSet::open_blocking(dir, tiny_shared_size(options(), 128 << 10))?;
    append(&Store::open_blocking("/lone", options())?, 1..=60, 1)?;
    set.adopt_blocking("adopted", "/lone")?;
    append(&set.store_blocking("adopted", options())?, 61..=100, 1)?;
    append(&set.store_blocking("carried", options())?, 1..=2, 1)?;
    append(&set.store_blocking("again", options())?, 1..=50, 7)?;

    let full = set.store_blocking("full", replica().segment_size(64 << 10))?;
    append(&full, 1..=400, 1)?;
    snapshot(&full, &disk, 1000)?;
    let batch = Batch::new().truncate_after(200).hold_from("exporter", 150);
    full.journal().write_blocking(batch.set_value("vote", "first"))?;
    append(&full, 201..=210, 2)?;
    sim.run_until_idle();
    assert!(sim.exists(format!("{dir}/stores/again")) && set.stats().moves > 1);

    set.remove_blocking("again")?;
    let again = set.store_blocking("again", options())?;
    append(&again, 1..=4, 1)?;
    let vote = || Batch::new().set_value("vote", "together");
    set.write_blocking([(full.journal(), vote().commit_through(205)), (again.journal(), vote())])?;
    Ok(set)
}

#[test]
#[ignore = "writes the archive for a new format version"]
fn archive() -> Result<()> {
    let sim = Sim::new(1);
    fill(&sim, "/closed")?.close_blocking()?;
    let set = fill(&sim, "/crashed")?;
    append(&set.store_blocking("leaving", Options::default())?, 1..=300, 1)?;
    sim.run_until_idle();
    let kill = Rule::new(Fault::Kill).on(OpKind::RemoveFile).path("leaving");
    sim.inject(kill.effect(Effect::All));
    set.remove_blocking("leaving").expect_err("killed");
    pack(&sim, &format!("tests/compatibility/set-v{FORMAT_VERSION}.tar.gz"))
}

fn check(dir: &Path, is_unclean: bool) {
    let report = StoreSet::verify_blocking(dir, Options::default(), Progress::default()).unwrap();
    assert!(report.is_sound(), "{report:?}");
    let existing = || Options::default().existence(Existence::MustExist);
    let set = StoreSet::open_blocking(dir, existing()).unwrap();
    assert_eq!(set.open_report().unclean, is_unclean);
    assert_eq!(set.members(), ["adopted", "again", "carried", "full"]);
    let member = |name| set.store_blocking(name, existing()).unwrap();
    for (name, end) in [("adopted", 101), ("again", 5), ("carried", 3)] {
        check_records(&member(name), 1..end, |_| 1, false);
    }
    assert_eq!(member("again").journal().value("vote").unwrap(), "together");
    let check_full = |full: &Store| {
        let journal = full.journal();
        check_records(full, 101..211, full_term, true);
        assert_eq!((&*journal.label(), journal.commit_by()), ("fixture", CommitBy::Caller));
        assert_eq!(journal.commit_index(), Some(205));
        assert_eq!(journal.values(), [("vote".into(), "together".into())]);
        assert_eq!(holds(full), [("exporter".into(), 150, false)]);
        check_snapshot(&full.recover_blocking().unwrap().snapshot.unwrap(), "100-1-1000-1000");
    };
    check_full(&member("full"));
    assert_eq!(member("carried").journal().append_blocking("new").unwrap(), 3);
    set.detach_blocking("full", dir.with_file_name("lone")).unwrap();
    check_full(&open(&dir.with_file_name("lone")));
}

#[test]
fn a_set_that_was_closed() {
    check(&unpack_archive("tests/compatibility/set-v1.tar.gz").path().join("closed"), false);
}

#[test]
fn a_set_that_crashed_in_a_removal() {
    let dir = unpack_archive("tests/compatibility/set-v1.tar.gz");
    let leaving = dir.path().join("crashed/stores/leaving");
    assert!(leaving.exists());
    check(&dir.path().join("crashed"), true);
    assert!(!leaving.exists());
}
