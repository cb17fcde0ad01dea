//! Damage to snapshots that are held.

use std::fs;

use cairnlog_snapshot::internal::{PendingExt, SnapshotExt};
use cairnlog_snapshot::{ErrorKind, Options};

use crate::support::*;

#[test]
fn a_flipped_bit_in_the_only_snapshot_is_never_an_empty_store() {
    let mut node = Node::new();
    let len = node.take(1, 10).manifest_bytes().len() as u64;
    let manifest = node.path("snapshots/1-1-1-1/manifest");
    for offset in (0..len).step_by(4) {
        flip(&manifest, offset);
        node.reopen();
        assert_eq!(node.latest().unwrap_err().damage().unwrap().file(), manifest);
        assert_eq!(node.indexes(), [1]);
        flip(&manifest, offset);
    }
}

#[test]
fn an_open_finds_what_is_missing_or_cut() {
    let spoilers: [fn(&std::path::Path); 4] = [
        |dir| fs::remove_file(dir.join("data/b/x")).unwrap(),
        |dir| fs::write(dir.join("data/a/x"), "cut").unwrap(),
        |dir| fs::remove_dir(dir.join("data/hollow")).unwrap(),
        |dir| fs::remove_file(dir.join("manifest")).unwrap(),
    ];
    for spoil in spoilers {
        let mut node = Node::new();
        let snapshot = node.take_with(1, write_awkward_tree);
        spoil(&node.path("snapshots/1-1-1-1"));
        let running = snapshot.verify_blocking(quiet()).unwrap_err();
        node.reopen();
        assert_eq!(node.list()[0].damage(), Some(running.damage().unwrap()));
    }
}

#[test]
fn a_bad_file_condemns_all_that_link_it_and_lends_no_hash() {
    let node = Node::new();
    let first = node.take(1, 3 * MIB);
    let second = node.take_linking(2, &first, 0);
    flip(&first.dir().join("state"), 2 * MIB as u64 + 5);
    let error = second.verify_blocking(quiet()).unwrap_err();
    let damage = error.damage().unwrap();
    assert_eq!((damage.file(), damage.offset()), (&*second.dir().join("state"), 2 * MIB as u64));
    assert_eq!(heard(&mut node.listen()), ["damaged 1", "damaged 2"]);
    node.take_linking(3, &second, 0).verify_blocking(quiet()).unwrap();
}

#[test]
fn damage_found_between_seal_and_publish_stops_the_publish() {
    let node = Node::new();
    let (first, pending) = (node.take(1, 10), node.begin_blocking().unwrap());
    fs::hard_link(first.dir().join("state"), pending.dir().join("state")).unwrap();
    let sealed = disk().block_on(pending.seal()).unwrap();
    flip(&first.dir().join("state"), 0);
    first.verify_blocking(quiet()).unwrap_err();
    let published = disk().block_on(sealed.publish(cairnlog_snapshot::Covers::through(2)));
    assert_eq!(published.unwrap_err().kind(), ErrorKind::Damaged);
    assert!(node.indexes() == [1] && node.names_in("pending").is_empty());
}

#[test]
fn a_damaged_snapshot_is_neither_counted_nor_deleted() {
    let node = Node::with(Options::default().keep(2));
    node.take(1, 10);
    let bad = node.take(2, 10);
    flip(&bad.dir().join("state"), 0);
    assert_eq!(node.find_damage_blocking(bad.id(), quiet()).unwrap().len(), 1);
    let id = bad.id();
    drop(bad);
    node.take(3, 10);
    assert_eq!(node.indexes(), [1, 2, 3]);
    (4..=5).for_each(|index| drop(node.take(index, 10)));
    assert_eq!(node.indexes(), [2, 4, 5]);
    assert!(node.quarantine_blocking(id).unwrap().join("data/state").exists());
    assert_eq!(node.names_in("snapshots"), ["4-1-4-4", "5-1-5-5"]);
}

#[test]
fn a_fresh_snapshot_replaces_a_damaged_one_of_its_id() {
    let node = Node::new();
    for _ in 0..2 {
        let snapshot = node.take(1, 10);
        snapshot.verify_blocking(quiet()).unwrap();
        flip(&snapshot.dir().join("state"), 0);
        snapshot.verify_blocking(quiet()).unwrap_err();
    }
    node.take(1, 10).verify_blocking(quiet()).unwrap();
    assert_eq!(node.names_in("quarantine"), ["1-1-1-1", "1-1-1-1.2"]);
}

#[test]
fn the_scrub_finds_a_deleted_file_in_bounded_steps() {
    let node = Node::new();
    let snapshot = node.take_with(1, write_awkward_tree);
    let pass = || {
        let (mut scrub, mut steps) = (snapshot.scrub(), 0);
        while let Some(bytes) = disk().block_on(scrub.step(1))? {
            assert!(bytes <= MIB as u64);
            steps += 1;
        }
        Ok::<_, cairnlog_snapshot::Error>(steps)
    };
    assert!(pass().unwrap() > 4);
    fs::remove_file(snapshot.dir().join("empty")).unwrap();
    assert_eq!(pass().unwrap_err().damage().unwrap().file(), snapshot.dir().join("empty"));
    assert_eq!(heard(&mut node.listen()), ["damaged 1"]);
}

#[test]
fn damage_is_never_restored() {
    let node = Node::new();
    let snapshot = node.take_with(1, write_awkward_tree);
    flip(&snapshot.dir().join("b/x"), MIB as u64);
    fs::create_dir(node.path("work")).unwrap();
    for (to, link) in [("work/copy", false), ("work", true)] {
        let restored = snapshot.restore_into_blocking(node.path(to), |_| link, quiet());
        assert_eq!(restored.unwrap_err().kind(), ErrorKind::Damaged);
        assert!(node.names_in("work").is_empty());
    }
}
