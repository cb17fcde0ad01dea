//! The store's directory is moved or replaced, and its files are removed, while it runs.

use std::time::Duration;

use cairnlog::{Covers, ErrorKind, Health, Store};
use cairnlog_disk::internal::SimFilesExt;

use crate::support::*;

#[test]
fn a_moved_store_snapshots_and_installs_and_leaves_the_one_in_its_place_alone() {
    let node = Node::with_log(options().keep_snapshots(1), 30);
    node.snapshot(10);
    node.sim.rename(DIR, "/aside").unwrap();
    let other = Node::open(&node.sim, options());
    other.append(1..=12, 1);
    other.snapshot(10);
    other.store.close_blocking().unwrap();
    let untouched = node.sim.digest(DIR).unwrap();

    node.snapshot(20);
    assert_eq!(node.recover().unwrap(), state(1..=30, 1));
    node.install(&leaders_snapshot(40, 1)).unwrap();
    assert!(node.store.latest_snapshot().unwrap().unwrap().dir().starts_with("/aside"));
    node.sim.advance(Duration::from_secs(5));
    node.store.close_blocking().unwrap();
    assert_eq!(node.sim.digest(DIR).unwrap(), untouched);

    let moved = Store::open_blocking("/aside", options().disk(node.sim.process())).unwrap();
    assert_eq!(moved.snapshots().iter().map(|it| it.id().index()).collect::<Vec<_>>(), [40]);
}

#[test]
fn a_removed_lock_fails_the_store_within_a_second() {
    for name in ["journal/lock", "snapshots.lock", "journal"] {
        let node = Node::with_log(options(), 3);
        let snapshotter = node.snapshotter();
        node.sim.remove(format!("{DIR}/{name}")).unwrap();
        node.sim.advance(Duration::from_secs(1));
        assert!(matches!(node.store.health(), Health::Failed(_)), "{name}");
        assert_eq!(kind(node.store.journal().append_blocking("lost")), Some(ErrorKind::Failed));
        assert_eq!(
            kind(node.persist(&snapshotter, "", Covers::through(3))),
            Some(ErrorKind::Failed)
        );
    }
}

#[test]
fn on_a_real_disk_the_paths_handed_out_follow_a_moved_store() {
    let scratch = tempfile::tempdir().unwrap();
    let [dir, aside] = ["store", "aside"].map(|it| scratch.path().canonicalize().unwrap().join(it));
    let store = Store::open_blocking(&dir, options()).unwrap();
    let snapshotter = store.recover_blocking().unwrap().snapshotter;
    std::fs::rename(&dir, &aside).unwrap();
    let other = Store::open_blocking(&dir, options()).unwrap();
    (0..20).for_each(|_| _ = store.journal().append_blocking(&[7; 10_000]).unwrap());

    let pending = snapshotter.begin_blocking().unwrap();
    std::fs::write(pending.dir().join("state"), "state").unwrap();
    let snapshot = pending.persist_blocking(Covers::through(20)).unwrap().snapshot;
    assert!(snapshot.dir().starts_with(&aside), "{:?}", snapshot.dir());
    assert_eq!(std::fs::read(snapshot.dir().join("state")).unwrap(), b"state");
    [store, other].iter().for_each(|store| store.close_blocking().unwrap());

    let found = [dir, aside].map(|dir| Store::open_blocking(dir, options()).unwrap());
    assert_eq!(
        found.map(|it| (it.journal().next_index(), it.snapshots().len())),
        [(1, 0), (21, 1)]
    );
}
