//! A repair that meets a crash, an error or another process.

use cairnlog::sim::{Fault, Keep, Sim};
use cairnlog::{ErrorKind, Loss, Store};
use cairnlog_disk::internal::SimFilesExt;

use crate::support::*;

fn strike_every_operation(before: &Sim) {
    let plan = verify(before);
    let loss = if plan.loses_data() { Loss::Accept } else { Loss::Refuse };
    let whole = before.fork(0);
    let originals = repair(&whole, loss).unwrap().quarantined().to_vec();
    for fault in [Fault::PowerCut, Fault::Kill, Fault::EIO] {
        for n in 0.. {
            let (_case, sim) = (Case(format!("{fault:?} at {n}")), before.fork(n));
            sim.fault_at(n, fault);
            _ = repair(&sim, loss);
            sim.clear_faults();
            if sim.take_faults().is_empty() {
                assert!(n > 100);
                break;
            }
            // The second attempt crashes too, before what the first left unsynced is safe.
            sim.fault_at(n * 37 % 300, Fault::PowerCut);
            _ = repair(&sim, loss);
            sim.clear_faults();
            repair(&sim, loss).unwrap();
            sim.power_cut();
            assert!(!sim.exists("/data/journal.repair"));
            for path in &originals {
                assert_eq!(sim.digest(path).unwrap(), whole.digest(path).unwrap());
            }
            if fault == Fault::EIO {
                // A footer is a cache, so failing to write one is only a warning.
                repair(&sim, Loss::Refuse).unwrap();
            }
            check_repaired(&sim, &plan);
        }
    }
}

#[test]
fn a_fault_at_any_operation_of_mending_both_halves_loses_nothing() {
    let sim = sample().close();
    spoil_snapshot(&sim, 2);
    spoil_record(&sim, 4);
    assert!(!verify(&sim).loses_data());
    strike_every_operation(&sim);
}

#[test]
fn a_fault_at_any_operation_of_replacing_a_missing_journal_never_leaves_an_empty_store() {
    let sim = sample().close();
    sim.remove(JOURNAL).unwrap();
    strike_every_operation(&sim);
}

#[test]
fn records_are_not_dropped_for_a_snapshot_that_a_power_cut_can_take_back() {
    let sim = sample().close();
    sim.rename(in_snapshot(6, ""), "/data/pending/take").unwrap();
    sim.process()
        .rename("/data/pending/take".as_ref(), "/data/snapshots/6-1-6-6".as_ref())
        .unwrap();
    spoil_record(&sim, 5);
    let report = repair(&sim, Loss::Refuse).unwrap();
    sim.power_cut_with(|_| Keep::Old);
    check_repaired(&sim, &report);
}

#[test]
fn a_writer_or_a_reader_keeps_a_repair_out() {
    let sim = sample().close();
    spoil_record(&sim, 4);
    for read_only in [false, true] {
        let _open =
            Store::open_blocking(DIR, options(&sim.process()).read_only(read_only)).unwrap();
        assert_eq!(repair(&sim, Loss::Accept).unwrap_err().kind(), ErrorKind::Locked);
    }
    repair(&sim, Loss::Refuse).unwrap();
}
