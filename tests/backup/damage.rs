//! Damage in a backup is named and never restored, and damage in a store is never backed up.

use std::path::Path;

use cairnlog::ErrorKind;
use cairnlog::sim::Sim;
use cairnlog_disk::internal::SimFilesExt;

use crate::support::*;

#[test]
fn a_missing_or_altered_object_is_named_and_nothing_is_restored() {
    let node = Node::with_log(options(), 9);
    node.snapshot(4);
    let id = node.back_up();
    let harms: [fn(&Sim, &Path) -> std::io::Result<()>; 4] = [
        |sim, file| sim.flip_bit(file, 40, 3),
        |sim, file| sim.set_len(file, 20),
        |sim, file| sim.set_len(file, 100_000),
        |sim, file| sim.remove(file),
    ];
    let manifest = format!("{VAULT}/backups/{id}").into();
    let files = [objects(&node.sim), vec![manifest]].concat();
    assert_eq!(files.len(), 4);
    // A backup without its manifest is not damaged, but gone.
    for (file, harm) in files.iter().flat_map(|file| harms.map(|harm| (file, harm))).take(15) {
        let sim = node.sim.fork(1);
        harm(&sim, file).unwrap();
        let found = vault(&sim).verify_blocking(&[id]).unwrap();
        assert!(!found.is_sound());
        assert_eq!(
            Vec::from_iter(found.damage.iter().map(|(id, damage)| (*id, damage.file()))),
            [(id, &**file)]
        );
        let before = sim.digest("/").unwrap();
        let error =
            vault(&sim).restore_blocking(id, "/copy", options().disk(sim.process())).unwrap_err();
        assert_eq!(error.damage().unwrap().file(), file);
        assert_eq!(sim.digest("/").unwrap(), before);
    }
}

#[test]
fn the_next_backup_mends_an_object_that_is_missing_or_cut() {
    let node = Node::with_log(options(), 9);
    node.snapshot(4);
    let first = node.back_up();
    let files = objects(&node.sim);
    node.sim.remove(&files[0]).unwrap();
    files[1..].iter().for_each(|file| node.sim.set_len(file, 1).unwrap());
    let second = node.back_up();
    let verified = node.backups.verify_blocking(&[first, second]).unwrap();
    assert!(verified.is_sound(), "{verified:?}");
}

#[test]
fn a_manifest_under_another_name_is_damage() {
    let node = Node::with_log(options(), 3);
    let [first, second] =
        [node.back_up(), node.back_up()].map(|id| format!("{VAULT}/backups/{id}"));
    node.sim.rename(first, second).unwrap();
    let latest = node.backups.latest_blocking().unwrap().unwrap();
    assert_eq!(kind(node.backups.describe_blocking(latest)), Some(ErrorKind::Damaged));
    assert_restores(&node.sim, node.back_up(), 3);
}

#[test]
fn damage_in_the_store_is_not_backed_up() {
    for file in ["snapshots/4-1-4-4/data/state", "journal/00000000000000000002.seg"] {
        let node = Node::with_log(options(), 30);
        node.snapshot(4);
        node.sim.flip_bit(format!("{DIR}/{file}"), 9000, 0).unwrap();
        let error = node.backups.create_blocking(&node.store).unwrap_err();
        assert!(error.damage().unwrap().file().ends_with(file), "{error}");
        assert_eq!(node.backups.list_blocking().unwrap(), []);
    }
}
