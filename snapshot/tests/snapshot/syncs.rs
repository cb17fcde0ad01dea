//! Syncs whose absence shows only after a rare sequence of crashes.

use std::path::Path;

use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::sim::{Effect, Fault, Keep, OpKind, Rule, Sim};
use cairnlog_snapshot::internal::SnapshotExt;

use crate::simulated::*;
use crate::support::{chunks_of, quiet};

fn lose_unsynced(sim: &Sim) {
    sim.power_cut_with(|_| Keep::Old);
}

#[test]
fn an_open_makes_durable_what_a_killed_process_left_in_each_directory() {
    for dir in ["/f", "/f/snapshots", "/f/pending", "/f/quarantine"] {
        let (sim, left) = (Sim::new(0), Path::new(dir).join("left"));
        sim.create_dir_all(dir).unwrap();
        sim.process().create_dir(&left).unwrap();
        open(&sim, "/f").1.close_blocking().unwrap();
        lose_unsynced(&sim);
        assert!(sim.exists(&left), "{dir}");
    }
}

#[test]
fn a_snapshot_that_was_removed_by_hand_does_not_return_after_its_deletion() {
    let sim = Sim::new(0);
    let (disk, node) = open(&sim, "/f");
    let id = take(&disk, &node, 1, 100).unwrap().id();
    disk.remove_tree(Path::new(&format!("/f/snapshots/{id}"))).unwrap();
    node.delete_blocking(id).unwrap();
    lose_unsynced(&sim);
    assert_eq!(audit(&sim, "/f"), []);
}

#[test]
fn the_quarantine_is_durable_before_anything_moves_into_it() {
    let sim = Sim::new(0);
    let (disk, node) = open(&sim, "/f");
    let snapshot = take(&disk, &node, 1, 100).unwrap();
    sim.flip_bit(snapshot.dir().join("a/new"), 0, 0).unwrap();
    snapshot.verify_blocking(quiet()).unwrap_err();
    sim.set_hook(|sim, op| {
        if op.kind == OpKind::Rename {
            lose_unsynced(sim);
        }
    });
    node.quarantine_blocking(snapshot.id()).unwrap_err();
    assert!(sim.exists("/f/quarantine"));
}

#[test]
fn a_transfer_that_has_begun_can_be_resumed_after_a_power_cut() {
    let sim = Sim::new(0);
    let ((disk, leader), (_, follower)) = (open(&sim, "/l"), open(&sim, "/f"));
    let snapshot = take(&disk, &leader, 1, 100).unwrap();
    let mut receiver = follower.receiver(quiet());
    receiver.accept_blocking(chunks_of(&snapshot, 4096).remove(0)).unwrap();
    lose_unsynced(&sim);
    let manifest = sim.read(format!("/f/pending/receive-{}/manifest", snapshot.hash()));
    assert_eq!(manifest.unwrap(), snapshot.manifest_bytes());
}

#[test]
fn a_snapshot_whose_removal_may_be_undone_keeps_its_files() {
    let sim = Sim::new(0);
    let (disk, node) = open(&sim, "/f");
    let id = take(&disk, &node, 1, 100).unwrap().id();
    let files = sim.files("/f").unwrap().len();
    sim.inject(Rule::new(Fault::EIO).on(OpKind::SyncDir).effect(Effect::None));
    node.delete_blocking(id).unwrap_err();
    _ = node.close_blocking();
    assert_eq!(sim.files("/f").unwrap().len(), files);
}
