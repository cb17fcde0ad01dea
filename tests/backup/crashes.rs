//! A power cut, a kill or an I/O error at every operation of a backup, a delete and a restore.

use std::rc::Rc;

use cairnlog::backup::{BackupId, Backups};
use cairnlog::sim::{Fault, OpKind, Rule, Sim};
use cairnlog::{Disk, ErrorKind, Existence, Result, Store};
use cairnlog_disk::internal::SimExt;

use crate::support::*;

/// A closed store of 8 records, with a backup of the first 4.
fn start(seed: u64) -> (Rc<Sim>, BackupId) {
    let node = Node::open(&Rc::new(Sim::new(seed)), options());
    node.append(1..=4);
    node.snapshot(1);
    let id = node.back_up();
    node.append(5..=8);
    node.snapshot(2);
    node.store.close_blocking().unwrap();
    (node.sim.clone(), id)
}

/// `check` gets the machine after each fault, and whether `change` was acknowledged.
fn at_every_change(start: &Sim, change: impl Fn(Disk) -> Result<()>, check: impl Fn(&Sim, bool)) {
    for fault in [Fault::PowerCut, Fault::Kill, Fault::EIO] {
        for n in 0.. {
            let sim = start.fork(start.trace() ^ n);
            sim.inject(Rule::new(fault).on_any(OpKind::CHANGES).nth(n));
            let acknowledged = change(sim.process()).is_ok();
            sim.run_until_idle();
            let struck = sim.take_faults();
            sim.clear_faults();
            println!("{struck:?}");
            if struck.is_empty() || n % 2 == 0 {
                sim.power_cut();
            }
            check(&sim, acknowledged);
            if struck.is_empty() {
                assert!(acknowledged && n > 5);
                break;
            }
        }
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(1, |count| count.parse().unwrap())
}

fn back_up(disk: Disk) -> Result<cairnlog::backup::Created> {
    let store = crate::site::open(DIR, options().disk(disk.clone()).read_only(true))?;
    Backups::on_disk(disk, VAULT).create_blocking(&store)
}

#[test]
fn an_interrupted_backup_is_never_listed_and_the_next_reuses_what_arrived() {
    for (sim, first) in seeds().map(start) {
        let check = |sim: &Sim, acknowledged: bool| {
            let ids = vault(sim).list_blocking().unwrap();
            assert!(ids[0] == first && (ids.len() == 2 || !acknowledged));
            let verified = vault(sim).verify_blocking(&ids).unwrap();
            assert!(verified.is_sound(), "{verified:?}");
            let arrived = |sim: &Sim| -> usize {
                let whole = objects(sim).into_iter().filter(|file| file.extension().is_none());
                whole.map(|file| sim.read(file).unwrap().len()).sum()
            };
            let (before, next) = (arrived(sim), back_up(sim.process()).unwrap());
            assert!(next.bytes_sent as usize <= arrived(sim) - before + 1000);
            assert!(objects(sim).iter().all(|file| file.extension().is_none()));
            sim.power_cut();
            let verified = vault(sim).verify_blocking(&[next.backup.id]).unwrap();
            assert!(verified.is_sound(), "{verified:?}");
        };
        at_every_change(&sim, |disk| back_up(disk).map(drop), check);
    }
}

#[test]
fn an_interrupted_delete_leaves_each_backup_whole_or_gone() {
    for (sim, first) in seeds().map(start) {
        let second = back_up(sim.process()).unwrap().backup.id;
        let delete = |disk| Backups::on_disk(disk, VAULT).delete_blocking(first).map(drop);
        at_every_change(&sim, delete, |sim, acknowledged| {
            for _ in 0..2 {
                let ids = vault(sim).list_blocking().unwrap();
                assert!(ids == [second] || (ids == [first, second] && !acknowledged));
                let verified = vault(sim).verify_blocking(&ids).unwrap();
                assert!(verified.is_sound(), "{verified:?}");
                vault(sim).keep_newest_blocking(2).unwrap();
                sim.power_cut();
            }
        });
    }
}

fn interrupt_restores(exists: bool) {
    for (sim, id) in seeds().map(start) {
        sim.create_dir_all(if exists { "/to/copy" } else { "/to" }).unwrap();
        sim.sync_all();
        let restore = |disk: Disk| {
            let backups = Backups::on_disk(disk.clone(), VAULT);
            backups.restore_blocking(id, "/to/copy", options().disk(disk)).map(drop)
        };
        let open = |sim: &Sim| {
            let options = options().disk(sim.process()).existence(Existence::MustExist);
            Store::open_blocking("/to/copy", options)
        };
        at_every_change(&sim, restore, |sim, acknowledged| {
            let store = open(sim).unwrap_or_else(|error| {
                assert!(error.kind() == ErrorKind::NotFound && !acknowledged, "{error}");
                assert_eq!(sim.exists("/to/copy"), exists);
                if sim.exists("/to/copy/restoring") {
                    let new = Store::open_blocking("/to/copy", options().disk(sim.process()));
                    assert_eq!(kind(new), Some(ErrorKind::NotFound));
                }
                restore(sim.process()).unwrap();
                sim.power_cut();
                assert_eq!(sim.list("/to").unwrap().len(), 1);
                open(sim).unwrap()
            });
            assert!(recover(sim, &store) == state(4));
        });
    }
}

#[test]
fn a_restore_into_an_absent_directory_is_whole_or_not_at_all() {
    interrupt_restores(false);
}

#[test]
fn a_restore_into_an_empty_directory_is_whole_or_not_at_all() {
    interrupt_restores(true);
}

#[test]
fn a_backup_and_its_restore_replay_exactly() {
    let trace = || {
        let (sim, id) = start(7);
        assert_restores(&sim, id, 4);
        sim.trace()
    };
    assert_eq!(trace(), trace());
}

#[test]
fn a_restore_never_takes_a_failed_look_at_a_path_for_an_answer() {
    let node = Node::with_log(options(), 12);
    node.snapshot(10);
    let id = node.back_up();
    for (n, exists) in (0..).flat_map(|n| [(n, true), (n, false)]) {
        let (sim, dir) = (node.sim.fork(n), "/copies/copy");
        sim.create_dir_all(if exists { dir } else { "/" }).unwrap();
        let restore = || vault(&sim).restore_blocking(id, dir, options().disk(sim.process()));
        sim.inject(Rule::new(Fault::EIO).on(OpKind::Metadata).nth(n));
        let outcome = restore();
        sim.clear_faults();
        if sim.take_faults().is_empty() && !exists {
            return assert!(n > 5 && outcome.is_ok());
        }
        if let Err(error) = outcome {
            assert!(error.to_string().contains("Input/output error"), "look {n}: {error:?}");
            // It may have failed after it had put the store in place.
            _ = restore();
        }
        let store = Store::open_blocking(dir, options().disk(sim.process())).unwrap();
        assert!(recover(&sim, &store) == state(12), "look {n}");
    }
}
