//! Damage to a store that was killed in the middle of an install.

use cairnlog::sim::{Fault, Sim};
use cairnlog::{Batch, Loss, Progress, RepairStep};

use crate::support::*;

const AHEAD: u64 = 20;

/// The sample, killed at each operation of installing a snapshot beyond its log.
fn interrupted() -> Vec<Sim> {
    let leader = Service::new(|options| options.label("ledger"));
    leader.append_through(AHEAD);
    leader.snapshot(AHEAD);
    let mut reader = leader.store.latest_snapshot().unwrap().unwrap().chunks(1 << 20);
    let chunks = Vec::from_iter(std::iter::from_fn(|| reader.read_blocking().unwrap()));
    let before = sample().close();
    let attempt = |n| {
        let sim = before.fork(n);
        let store = open(&sim).unwrap();
        let mut receiver = store.receiver(Progress::default());
        chunks.iter().for_each(|chunk| receiver.accept_blocking(chunk.clone()).unwrap());
        let received = receiver.finish_blocking().unwrap();
        sim.fault_at(n, Fault::Kill);
        _ = store.install_blocking(received, Batch::new().set_value("vote", "leader"));
        (!sim.take_faults().is_empty()).then(|| sim.fork(n))
    };
    (0..).map_while(attempt).collect()
}

/// Whether the store is as after the install. If not, it is as before.
fn is_installed(sim: &Sim) -> bool {
    let store = open(sim).unwrap();
    let installed = store.journal().value("vote").unwrap() == "leader";
    assert_eq!(recover(sim, &store).unwrap(), state_through(if installed { AHEAD } else { LAST }));
    installed
}

#[test]
fn an_unfinished_install_is_no_damage_and_outlasts_a_repair_that_keeps_the_log() {
    for (n, sim) in interrupted().iter().enumerate() {
        let _case = Case(format!("killed at {n}"));
        assert_eq!(verify(sim).findings(), []);
        let installed = is_installed(&sim.fork(1));
        sim.flip_bit("/data/journal/watermark", 30, 0).unwrap();
        assert!(!repair(sim, Loss::Refuse).unwrap().is_sound());
        assert_eq!(is_installed(sim), installed);
    }
}

#[test]
fn covered_damage_costs_nothing_whenever_an_install_was_interrupted() {
    for (n, sim) in interrupted().iter().enumerate() {
        let _case = Case(format!("killed at {n}"));
        let installed = is_installed(&sim.fork(1));
        if sim.exists(segment(2)) {
            spoil_record(sim, 6);
        }
        repair(sim, Loss::Refuse).unwrap();
        assert_eq!(is_installed(sim), installed);
    }
}

#[test]
fn an_unfinished_install_of_a_damaged_snapshot_is_undone() {
    let mut undone = 0;
    for (n, sim) in interrupted().iter().enumerate() {
        let _case = Case(format!("killed at {n}"));
        if !sim.exists(in_snapshot(AHEAD, "")) {
            continue;
        }
        spoil_snapshot(sim, AHEAD);
        let report = repair(sim, Loss::Accept).unwrap();
        if report.loses_data() {
            assert_eq!(report.kept().start, AHEAD + 1);
            assert!(matches!(report.steps(), [.., RepairStep::LoseState { through: AHEAD, .. }]));
        } else {
            assert!(!is_installed(sim));
            undone += 1;
        }
    }
    assert!(undone > 0);
}
