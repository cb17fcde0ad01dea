//! A power cut, a kill or an I/O error at every operation of each change.

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::{Effect, Fault, OpKind, Rule, Sim};
use cairnlog_snapshot::{Disk, Received, Result, Snapshots};

use crate::simulated::*;
use crate::support::{MIB, quiet};

/// Runs `change` on `/f` with a fault at its first operation, then its second, and so on. `check`
/// gets the machine after the fault and a power cut, and whether the change was acknowledged.
fn at_every_operation(
    prepare: impl Fn(&Sim),
    change: impl Fn(&Sim, &Disk, &Snapshots) -> Result<()>,
    check: impl Fn(&Sim, bool),
) {
    for seed in seeds() {
        let start = Sim::new(seed);
        prepare(&start);
        for fault in [Fault::PowerCut, Fault::Kill, Fault::EIO] {
            for n in 0.. {
                let sim = start.fork(seed << 32 | n);
                let (disk, node) = open(&sim, "/f");
                sim.inject(Rule::new(fault).process(&disk).nth(n));
                let acknowledged = change(&sim, &disk, &node).is_ok();
                sim.run_until_idle();
                let struck = sim.take_faults();
                sim.clear_faults();
                // Shown only if this round fails.
                let _context = OnPanic(format!("seed {seed}, operation {n}: {struck:?}"));
                if fault != Fault::PowerCut && n % 2 == seed % 2 {
                    // What a reopen has shown must be durable, though the killed never synced it.
                    sim.kill(&disk);
                    let shown = listed(&sim);
                    sim.power_cut();
                    assert_eq!(listed(&sim), shown);
                }
                sim.power_cut();
                check(&sim, acknowledged);
                if struck.is_empty() {
                    assert!(acknowledged && n > 3);
                    break;
                }
            }
        }
    }
}

struct OnPanic(String);

impl Drop for OnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}

fn listed(sim: &Sim) -> Vec<u64> {
    let (_, node) = open(sim, "/f");
    node.close_blocking().unwrap();
    node.list().iter().map(|info| info.id().index()).collect()
}

fn one_snapshot(sim: &Sim) {
    let (disk, node) = open(sim, "/f");
    take(&disk, &node, 1, 1500).unwrap();
}

fn old_or_new(sim: &Sim, acknowledged: bool) {
    let held = audit(sim, "/f");
    assert!(matches!((&held[..], acknowledged), ([1], false) | ([1, 2] | [2], _)), "{held:?}");
}

#[test]
fn the_new_snapshot_is_whole_before_anything_older_goes() {
    at_every_operation(
        one_snapshot,
        |_, disk, node| take(disk, node, 2, 1500).map(drop),
        old_or_new,
    );
}

#[test]
fn a_deleted_snapshot_is_whole_or_gone() {
    let delete = |_: &Sim, _: &Disk, node: &Snapshots| node.delete_blocking(node.list()[0].id());
    at_every_operation(one_snapshot, delete, |sim, acknowledged| {
        assert!(audit(sim, "/f").is_empty() || !acknowledged);
    });
}

/// The leader has snapshot 2, and the follower has 1.
fn follower_behind(sim: &Sim) {
    let ((disk, leader), (_, follower)) = (open(sim, "/l"), open(sim, "/f"));
    send(&disk, &take(&disk, &leader, 1, 1500).unwrap(), &follower).1.unwrap();
    take(&disk, &leader, 2, 1500).unwrap();
}

fn send_latest(sim: &Sim, _: &Disk, follower: &Snapshots) -> Result<()> {
    let disk = sim.process();
    let options = cairnlog_snapshot::Options::default().read_only(true);
    let leader = Snapshots::open_blocking("/l", options.disk(disk.clone()))?;
    send(&disk, &leader.latest()?.unwrap(), follower).0.map(drop)
}

/// Whatever happened, the next transfer completes.
fn send_again(sim: &Sim) {
    let (disk, node) = open(sim, "/f");
    send_latest(sim, &disk, &node).unwrap();
    sim.power_cut();
    assert_eq!(audit(sim, "/f"), [2]);
    assert_eq!(sim.list("/f/pending").unwrap(), []);
}

#[test]
fn a_received_snapshot_is_whole_or_absent_and_the_next_transfer_completes() {
    at_every_operation(follower_behind, send_latest, |sim, acknowledged| {
        old_or_new(sim, acknowledged);
        send_again(sim);
    });
}

#[test]
fn a_resume_trusts_no_page_that_a_failed_sync_left_in_the_cache() {
    let interrupted = |sim: &Sim| {
        follower_behind(sim);
        sim.power_cut();
        // The sync fails, and the process dies before it can clear up: the cache now lies.
        sim.inject(Rule::new(Fault::EIO).on(OpKind::Sync).path("data/a/new").effect(Effect::None));
        sim.inject(Rule::new(Fault::Kill).on(OpKind::RemoveFile).effect(Effect::None));
        let (disk, node) = open(sim, "/f");
        send_latest(sim, &disk, &node).unwrap_err();
        assert_eq!(sim.take_faults().len(), 2);
    };
    at_every_operation(interrupted, send_latest, |sim, acknowledged| {
        old_or_new(sim, acknowledged);
        send_again(sim);
    });
}

#[test]
fn healing_leaves_the_damaged_snapshot_or_the_sound_one_and_loses_no_evidence() {
    let damaged = |sim: &Sim| {
        follower_behind(sim);
        sim.power_cut();
        send_again(sim);
        sim.remove("/f/snapshots/2-1-2-2/data/a/new").unwrap();
    };
    at_every_operation(damaged, send_latest, |sim, acknowledged| {
        if acknowledged {
            assert_eq!(audit(sim, "/f"), [2]);
        }
        send_again(sim);
        assert_eq!(sim.list("/f/quarantine").unwrap().len(), 1);
    });
}

#[test]
fn a_restored_copy_is_whole_or_absent() {
    let restore = |_: &Sim, _: &Disk, node: &Snapshots| {
        node.latest()?.unwrap().restore_into_blocking(
            "/work/db",
            |name| name.ends_with("shared"),
            quiet(),
        )
    };
    at_every_operation(one_snapshot, restore, |sim, acknowledged| {
        if !sim.exists("/work/db") {
            assert!(!acknowledged);
            let (disk, node) = open(sim, "/f");
            restore(sim, &disk, &node).unwrap();
        }
        assert_eq!(
            sim.digest("/work/db").unwrap(),
            sim.digest("/f/snapshots/1-1-1-1/data").unwrap()
        );
        assert_eq!(sim.list("/work").unwrap().len(), 1);
    });
}

#[test]
fn a_copy_whose_last_sync_fails_is_not_taken_apart_under_its_name() {
    let start = Sim::new(1);
    one_snapshot(&start);
    for n in 0.. {
        let sim = start.fork(n);
        let (_, node) = open(&sim, "/f");
        let snapshot = node.latest().unwrap().unwrap();
        sim.inject(Rule::new(Fault::EIO).on(OpKind::SyncDir).nth(n));
        sim.inject(Rule::new(Fault::Kill).on(OpKind::RemoveFile).nth(1));
        if snapshot.restore_into_blocking("/work/db", |_| false, quiet()).is_ok() {
            return assert!(n > 2);
        }
        assert!(!sim.exists("/work/db"), "sync {n}");
    }
}

#[test]
fn after_a_power_cut_only_what_was_lost_is_sent_again() {
    let sim = Sim::new(1);
    let ((disk, leader), (_, follower)) = (open(&sim, "/l"), open(&sim, "/f"));
    let stream = crate::support::stream_of(&take(&disk, &leader, 1, 4 * MIB).unwrap());
    follower
        .receive_blocking(&stream[..3 * MIB + 4096], Vec::new(), quiet(), Received::persist)
        .unwrap_err();
    let second_block = MIB as u64 + 512;
    sim.power_cut_with(|unsynced| {
        use cairnlog_disk::sim::Unsynced::Sector;
        (!matches!(unsynced, Sector { offset, .. } if *offset == second_block)).into()
    });
    let ((disk, leader), (_, follower)) = (open(&sim, "/l"), open(&sim, "/f"));
    let sent = send(&disk, &leader.latest().unwrap().unwrap(), &follower).0.unwrap();
    assert_eq!(sent.bytes, 2 * MIB as u64 + 700);
}
