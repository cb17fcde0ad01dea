//! A location in an object store that the application hands in.

use std::sync::Arc;

use cairnlog::backup::{Backups, Key, Point};
use cairnlog::{Options, Store};
use object_store::memory::InMemory;

#[test]
fn a_store_is_archived_restored_and_pruned_there() {
    let (dir, bucket) = (tempfile::tempdir().unwrap(), Arc::new(InMemory::new()));
    let open = |prefix| Backups::on_object_store_014(bucket.clone(), prefix).unwrap();
    let backups = open("a/b").key(Key::from_bytes([3; 32]));
    let store = Store::open_blocking(dir.path().join("store"), Options::default()).unwrap();
    let archiver = backups.archive(&store, Default::default());
    for data in ["one", "two", "three"] {
        store.journal().append_blocking(data).unwrap();
        archiver.flush_blocking().unwrap();
    }
    archiver.stop_blocking().unwrap();

    let copy = dir.path().join("copy");
    assert_eq!(
        backups.restore_to_blocking(Point::Index(2), &copy, Options::default()).unwrap().indexes,
        1..3
    );
    assert_eq!(
        Store::open_blocking(copy, Options::default()).unwrap().journal().get(2).unwrap().data(),
        "two"
    );
    assert_eq!(open("a").list_blocking().unwrap(), []);
    assert!(backups.keep_newest_blocking(0).unwrap().bytes_freed > 0);
    assert!(Backups::on_object_store_014(bucket.clone(), "a//b").is_err());
}
