//! What a repair chooses, given both the log and the snapshots.

use std::path::PathBuf;

use cairnlog::sim::Sim;
use cairnlog::{Batch, CommitBy, Entry, ErrorKind, Health, Loss, Progress};
use cairnlog_disk::internal::SimFilesExt;

use crate::support::*;

fn quarantine(index: u64) -> String {
    format!(r#"QuarantineSnapshot {{ id: "{index}-1-{index}-{index}" }}"#)
}

#[test]
fn damage_that_a_snapshot_covers_is_compacted_away() {
    let sim = sample().close();
    spoil_record(&sim, 6);
    let report = judge(&sim);
    assert_eq!(steps(&report), ["Rebuild { indexes: 7..11 }", "Compact { through: 6 }"]);
    assert!(!report.loses_data());
}

#[test]
fn a_damaged_snapshot_covers_nothing() {
    let sim = sample().close();
    spoil_record(&sim, 5);
    spoil_snapshot(&sim, 6);
    let report = judge(&sim);
    assert_eq!(
        (report.lost(), steps(&report).pop()),
        (Some(5..11), Some("LoseState { through: 6 }".into()))
    );
    assert!(report.findings().iter().all(|finding| finding.loses_data()));
}

#[test]
fn a_damaged_snapshot_with_a_substitute_is_quarantined_for_free() {
    for index in [2, 6] {
        let sim = sample().close();
        spoil_snapshot(&sim, index);
        let (original, journal) =
            (sim.digest(in_snapshot(index, "")).unwrap(), sim.digest(JOURNAL));
        let report = repair(&sim, Loss::Refuse).unwrap();
        let kept = PathBuf::from(format!("/data/quarantine/{index}-1-{index}-{index}"));
        assert_eq!(
            (steps(&report), report.quarantined()),
            (vec![quarantine(index)], &[kept.clone()][..])
        );
        assert_eq!(
            (sim.digest(kept).unwrap(), sim.digest(JOURNAL).unwrap()),
            (original, journal.unwrap())
        );
        check_repaired(&sim, &report);
    }
}

#[test]
fn the_last_copy_of_the_state_goes_only_on_the_operators_word() {
    let sim = sample().close();
    sim.flip_bit(in_snapshot(2, "data/tables/shared"), 0, 0).unwrap();
    let report = judge(&sim);
    assert_eq!(steps(&report), [quarantine(2), quarantine(6), "LoseState { through: 2 }".into()]);
    assert_eq!((report.loses_data(), report.needs_snapshot()), (true, Some(2)));
}

#[test]
fn a_forced_compaction_is_no_damage_but_is_told() {
    let service = sample();
    service.write(Batch::new().force_compact_through(8));
    let report = judge(&service.close());
    assert_eq!((report.is_sound(), report.needs_snapshot()), (true, Some(8)));
}

#[test]
fn a_missing_journal_starts_again_behind_the_newest_snapshot() {
    for emptied in [false, true] {
        let sim = sample().close();
        sim.remove(JOURNAL).unwrap();
        if emptied {
            sim.create_dir_all(JOURNAL).unwrap();
        }
        let report = judge(&sim);
        let expected =
            ["Rebuild { indexes: 7..7 }", "Compact { through: 6 }", "GoOnStale", "AssumeIdentity"];
        assert_eq!(steps(&report), expected);
        assert!(report.loses_data());
        assert_eq!(open(&sim).unwrap().journal().append_blocking("next").unwrap(), 7);
    }
}

#[test]
fn an_old_copy_of_the_journal_is_damage_and_starts_again_behind_the_newest_snapshot() {
    let old = Service::new(|options| options.label("ledger"));
    old.append_through(5);
    let (old, sim) = (old.close(), sample().close());
    sim.remove(JOURNAL).unwrap();
    for path in old.files(JOURNAL).unwrap() {
        sim.write(&path, old.read(&path).unwrap()).unwrap();
    }
    let report = judge(&sim);
    assert_eq!(report.findings()[0].damage().indexes(), Some(6..7));
    assert_eq!(
        steps(&report),
        ["Rebuild { indexes: 7..7 }", "Compact { through: 6 }", "GoOnStale"]
    );
    assert!(report.loses_data());
}

#[test]
fn a_lost_commit_index_does_not_expose_a_snapshots_records_to_truncation() {
    let mut service = Service::new(|options| options.auto_compact(false));
    service.append_through(4);
    service.roll();
    service.store.close_blocking().unwrap();
    let options = options(&service.disk).auto_compact(false);
    service.store = cairnlog::Store::open_blocking(DIR, options).unwrap();
    service.snapshot(3);
    let sim = service.close();
    sim.remove(segment(2)).unwrap();
    assert_eq!(repair(&sim, Loss::Accept).unwrap().kept(), 1..5);
    let cut = open(&sim).unwrap().journal().write_blocking(Batch::new().truncate_after(2));
    assert_eq!(cut.unwrap_err().kind(), ErrorKind::Protected);
}

/// The state is at 6 and an exporter at 2, and the record between them is damaged.
fn behind_an_exporter(who: CommitBy, step: u64) -> Sim {
    let service = Service::new(|options| options.commit_by(who));
    service.write(Batch::new().hold_from("export", 1));
    for index in 1..=LAST {
        let text = record(index);
        let entry = Entry::new(&text).term(1 + index / 6);
        let entry = if step == 1 { entry } else { entry.position(index * step) };
        service.write(Batch::new().append(entry).commit_through(index));
    }
    service.write(Batch::new().hold_from("export", 3));
    service.snapshot(6);
    let sim = service.close();
    spoil_record(&sim, 4);
    sim
}

#[test]
fn a_log_is_not_cut_beneath_the_state_where_replay_would_skip_new_records() {
    for step in [1, 10] {
        let sim = behind_an_exporter(CommitBy::Journal, step);
        assert_eq!(repair(&sim, Loss::Refuse).unwrap_err().kind(), ErrorKind::Protected);
        let report = repair(&sim, Loss::Accept).unwrap();
        let broken = r#"BreakHold { name: "export" }"#;
        assert_eq!(
            steps(&report),
            ["Rebuild { indexes: 7..11 }", "LoseUnexported { indexes: 3..7 }", broken]
        );
        let store = open(&sim).unwrap();
        let base = store.journal().base().unwrap();
        assert_eq!((base.term, base.position), (2, (step > 1).then_some(60)));
        store.journal().append_blocking(&record(11)).unwrap();
        assert_eq!(recover(&sim, &store).unwrap(), state_through(11));
    }
}

#[test]
fn a_replica_is_cut_beneath_the_state_and_catches_up() {
    let sim = behind_an_exporter(CommitBy::Caller, 1);
    assert_eq!(repair(&sim, Loss::Accept).unwrap().kept(), 3..4);
    assert!(matches!(open(&sim).unwrap().health(), Health::CatchingUp { until: 6, .. }));
}

#[test]
fn another_stores_snapshot_never_stands_in_for_records() {
    let stranger = Service::new(|options| options.label("stranger"));
    stranger.append_through(9);
    stranger.snapshot(9);
    let (stranger, sim) = (stranger.close(), sample().close());
    for path in stranger.files("/data/snapshots").unwrap() {
        sim.write(&path, stranger.read(&path).unwrap()).unwrap();
    }
    spoil_record(&sim, 8);
    let before = sim.digest("/").unwrap();
    assert_eq!(repair(&sim, Loss::Accept).unwrap_err().kind(), ErrorKind::WrongLabel);
    assert_eq!(sim.digest("/").unwrap(), before);
}

#[test]
fn rot_beneath_the_page_cache_of_a_snapshot_is_found() {
    let sim = sample().close();
    assert!(verify(&sim).is_sound());
    sim.flip_bit_beneath_cache(in_snapshot(6, "data/state"), 5, 1).unwrap();
    assert_eq!(steps(&verify(&sim)), [quarantine(6)]);
}

#[test]
fn a_wrong_path_is_refused_and_nothing_is_made() {
    let sim = Sim::new(0);
    for made in [false, true] {
        if made {
            sim.create_dir_all("/data/lost+found").unwrap();
        }
        let before = sim.digest("/").unwrap();
        let verified = cairnlog::verify_blocking(DIR, options(&sim.process()), Progress::default());
        for outcome in [verified, repair(&sim, Loss::Accept)] {
            assert_eq!(outcome.unwrap_err().to_string(), "there is no store in /data");
        }
        assert_eq!(sim.digest("/").unwrap(), before);
    }
}

#[test]
fn a_journal_behind_a_link_is_verified_but_not_moved_off_its_device() {
    let sim = sample().close();
    spoil_record(&sim, 4);
    sim.rename(JOURNAL, "/fast").and(sim.symlink("/fast", JOURNAL)).unwrap();
    let before = sim.digest("/fast").unwrap();
    assert_eq!(repair(&sim, Loss::Accept).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!((sim.digest("/fast").unwrap(), verify(&sim).kept()), (before, 7..11));
    assert!(!sim.exists("/data/journal.repair"));
}
