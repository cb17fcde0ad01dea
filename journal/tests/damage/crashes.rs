//! A repair that meets a crash, an error, a full disk or another process.

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::{Effect, Fault, OpKind, Rule, Sim, Unsynced};
use cairnlog_journal::{ErrorKind, Journal, Loss, Report};

use crate::support::*;

const QUARANTINE: &str = "/data/journal.quarantine";

fn damaged() -> (Sim, Contents, Report) {
    let (sim, truth) = sample(0).close();
    spoil(&sim, "eight");
    let report = verify(&sim);
    (sim, truth, report)
}

/// Checks that the journal is as before or as after, and that a further repair finishes the job.
fn finish(sim: &Sim, before: &Sim, truth: &Contents, plan: &Report) {
    let report = verify(sim);
    assert!(report == *plan || report.is_sound() && report.kept() == plan.kept(), "{report:?}");
    repair(sim, Loss::Accept).unwrap();
    sim.power_cut();
    let names = |dir| Vec::from_iter(sim.list(dir).unwrap().into_iter().map(|entry| entry.name));
    assert_eq!(names("/data"), ["journal", "journal.quarantine"]);
    assert_eq!(names(QUARANTINE), ["journal-1"]);
    for path in files(before) {
        let kept = format!("{QUARANTINE}/journal-1/{}", path.file_name().unwrap().display());
        assert_eq!(sim.read(kept).unwrap(), before.read(path).unwrap());
    }
    let report = verify(sim);
    assert!(report.is_sound(), "{report:?}");
    check_repaired(&open(&sim.process()).unwrap(), truth, plan);
}

#[test]
fn a_fault_at_any_operation_leaves_the_journal_as_before_or_as_after() {
    let (before, truth, plan) = damaged();
    for (fault, seeds) in [(Fault::PowerCut, 3), (Fault::Kill, 1), (Fault::EIO, 1)] {
        for (n, seed) in (0..).flat_map(|n| (0..seeds).map(move |seed| (n, n * seeds + seed))) {
            let (_case, sim) = (Case(format!("{fault:?} at {n}, seed {seed}")), before.fork(seed));
            sim.fault_at(n, fault);
            _ = repair(&sim, Loss::Accept);
            sim.clear_faults();
            if sim.take_faults().is_empty() {
                assert!(n > 100);
                break;
            }
            // The second attempt crashes too, before what the first left unsynced is safe.
            sim.fault_at(seed * 37 % 200, Fault::PowerCut);
            _ = repair(&sim, Loss::Accept);
            sim.clear_faults();
            finish(&sim, &before, &truth, &plan);
        }
    }
}

#[test]
fn what_is_appended_after_a_killed_repair_survives_a_power_cut_and_the_next_repair() {
    let (before, ..) = damaged();
    for n in 0.. {
        let (_case, sim) = (Case(format!("killed at {n}")), before.fork(n));
        sim.fault_at(n, Fault::Kill);
        if repair(&sim, Loss::Accept).is_ok() {
            break;
        }
        let index = open(&sim.process()).unwrap().append_blocking("later").unwrap();
        sim.power_cut();
        if verify(&sim).is_sound() {
            repair(&sim, Loss::Refuse).unwrap();
        }
        assert_eq!(open(&sim.process()).unwrap().get(index).unwrap().data(), "later");
    }
}

fn unsynced_names(sim: &Sim) -> Vec<String> {
    let names = sim.unsynced().into_iter().filter(|item| matches!(item, Unsynced::Name { .. }));
    names.map(|name| format!("{name:?}")).collect()
}

#[test]
fn each_step_of_a_repair_is_durable_before_the_next_also_after_a_kill() {
    let (before, ..) = damaged();
    for n in 0.. {
        let (_case, sim) = (Case(format!("killed at {n}")), before.fork(n));
        sim.set_hook(|sim, op| {
            let moves = matches!(op.kind, OpKind::Exchange | OpKind::Rename | OpKind::RemoveDir);
            if moves && op.path.parent() == Some("/data".as_ref()) {
                let mut names = unsynced_names(sim);
                // The marker of an unfinished copy goes together with its directory.
                let matters = if op.kind == OpKind::RemoveDir { ".seg" } else { "" };
                names.retain(|name| name.contains(matters));
                assert!(names.is_empty(), "{names:?} before {op}");
            }
        });
        sim.inject(Rule::new(Fault::Kill).on_any(OpKind::CHANGES).nth(n).effect(Effect::None));
        let done = repair(&sim, Loss::Accept).is_ok();
        sim.clear_faults();
        repair(&sim, Loss::Accept).unwrap();
        assert_eq!(unsynced_names(&sim), [""; 0]);
        if done {
            // What is left of a journal that had no files, and of a copy that was never finished.
            for left in ["lock", "unfinished-repair"] {
                sim.write(format!("/data/journal.repair/{left}"), "").unwrap();
                repair(&sim, Loss::Refuse).unwrap();
                assert_eq!(unsynced_names(&sim), [""; 0]);
            }
            return;
        }
    }
}

#[test]
fn a_full_disk_stops_a_repair_and_harms_nothing() {
    let (before, truth, plan) = damaged();
    for room in (0..).map(|n| if n < 30 { n * 4096 } else { (n - 28) << 16 }) {
        let (_case, sim) = (Case(format!("{room} bytes free")), before.fork(room));
        sim.set_capacity(Some(sim.used_space() + room));
        let Err(error) = repair(&sim, Loss::Accept) else {
            assert!(room > 0);
            return finish(&sim, &before, &truth, &plan);
        };
        assert_eq!(error.kind(), ErrorKind::DiskFull, "{error}");
        assert_eq!(sim.digest(DIR).unwrap(), before.digest(DIR).unwrap());
        assert!(sim.used_space() <= before.used_space() + 4096, "the copy was left behind");
    }
}

#[test]
fn a_writer_or_a_reader_keeps_a_repair_out() {
    let (sim, ..) = damaged();
    for read_only in [false, true] {
        let options = options(&sim.process()).read_only(read_only);
        let _open = Journal::open_blocking(DIR, options).unwrap();
        assert_eq!(repair(&sim, Loss::Accept).unwrap_err().kind(), ErrorKind::Locked);
    }
    repair(&sim, Loss::Accept).unwrap();
}

#[test]
fn no_writer_gets_in_at_any_point_of_a_repair() {
    let (sim, ..) = damaged();
    let mut begun = false;
    sim.set_hook(move |sim, op| {
        begun |= op.path.starts_with("/data/journal.repair");
        if begun {
            assert_eq!(open(&sim.process()).unwrap_err().kind(), ErrorKind::Locked, "at {op}");
        }
    });
    let report = repair(&sim, Loss::Accept).unwrap();
    assert_eq!(
        report.quarantined(),
        [format!("{QUARANTINE}/journal-1")].map(std::path::PathBuf::from)
    );
}
