//! Moving in from raft-rs's own `MemStorage`.

use cairnlog::ErrorKind;
use cairnlog::sim::Sim;
use raft::prelude::{Entry, HardState, Snapshot};
use raft::storage::MemStorage;
use raft::{GetEntriesContext, Storage as _};

use super::adapter::import_blocking;
use super::single::entry;
use super::*;
use crate::support;

/// With the entries after `base` through `last`, each of `bytes`, committed through `commit`.
fn source(base: u64, commit: u64, last: u64, bytes: usize) -> MemStorage {
    let source = MemStorage::new_with_conf_state(founders());
    if base > 0 {
        let mut snapshot = Snapshot::default();
        (snapshot.mut_metadata().index, snapshot.mut_metadata().term) = (base, 2);
        source.wl().apply_snapshot(snapshot).unwrap();
    }
    let entry = |index: u64| Entry {
        data: vec![index as u8; bytes].into(),
        context: vec![7; index as usize % 3].into(),
        ..entry(2 + index / 10, index)
    };
    source.wl().append(&Vec::from_iter((base + 1..=last).map(entry))).unwrap();
    source.wl().set_hardstate(HardState { term: 9, vote: 3, commit, ..HardState::default() });
    source
}

/// The hard state, the term before `first`, and the entries from there.
fn contents(of: &impl raft::Storage, first: u64) -> (HardState, u64, Vec<Entry>) {
    let entry =
        |index| of.entries(index, index + 1, None, GetEntriesContext::empty(false)).unwrap();
    let entries = (first..=of.last_index().unwrap()).flat_map(entry).collect();
    (of.initial_state().unwrap().hard_state, of.term(first - 1).unwrap(), entries)
}

#[test]
fn import_is_whole_or_no_node_starts_and_can_be_made_again() {
    let source = source(14, 30, 35, 2000);
    support::at_each_operation(|operation| {
        let sim = Sim::new(operation);
        let store = support::open(&sim.process(), DIR).unwrap();
        let succeeded = support::interrupted(&sim, operation, || import_blocking(&store, &source));

        let store = support::open(&sim.process(), DIR).unwrap();
        let start = || Storage::recover_after_blocking(&store, 20, &founders());
        if let Err(error) = start() {
            assert!(!succeeded && error.kind() == ErrorKind::Conflict, "{error}");
            assert_eq!(import_blocking(&store, &source).unwrap(), 21);
        }
        assert_eq!(contents(&start().unwrap().0, 15), contents(&source, 15));
        assert_eq!(import_blocking(&store, &source).unwrap_err().kind(), ErrorKind::AlreadyExists);
        succeeded
    });
}

#[test]
fn logs_of_every_shape_arrive() {
    let compacted = source(0, 20, 25, 9);
    compacted.wl().compact(12).unwrap();
    let larger_than_a_page = source(0, 3, 9, 300 << 10);
    let (empty, only_a_base) = (source(0, 0, 0, 0), source(8, 8, 8, 0));
    for (source, first) in [(compacted, 13), (larger_than_a_page, 1), (empty, 1), (only_a_base, 9)]
    {
        let sim = Sim::new(1);
        import_blocking(&support::open(&sim.process(), DIR).unwrap(), &source).unwrap();
        sim.power_cut();
        let store = support::open(&sim.process(), DIR).unwrap();
        let (storage, _) = Storage::recover_after_blocking(&store, first - 1, &founders()).unwrap();
        assert_eq!(storage.first_index(), Ok(first));
        assert!(contents(&storage, first) == contents(&source, first), "from {first}");
    }
}

#[test]
fn source_that_lacks_committed_entries_is_refused() {
    let sim = Sim::new(1);
    let store = support::open(&sim.process(), DIR).unwrap();
    let error = import_blocking(&store, &source(0, 9, 5, 1)).unwrap_err();
    assert!(error.to_string().contains("ends at index 5, but 9 is committed"), "{error}");
}

#[test]
fn hole_in_the_source_is_refused_and_another_source_can_follow() {
    let sim = Sim::new(1);
    let (store, holed) =
        (support::open(&sim.process(), DIR).unwrap(), source(30, 30, 35, 400 << 10));
    holed.wl().append(&[entry(5, 36), entry(5, 38), entry(5, 38)]).unwrap();
    let error = import_blocking(&store, &holed).unwrap_err();
    assert!(error.to_string().contains("entry 38 in place of 37"), "{error}");
    let error = Storage::recover_blocking(&store, &founders()).unwrap_err();
    assert!(error.to_string().contains("did not finish"), "{error}");

    let sound = source(0, 2, 4, 1);
    import_blocking(&store, &sound).unwrap();
    let (storage, _) = Storage::recover_blocking(&store, &founders()).unwrap();
    assert_eq!(contents(&storage, 1), contents(&sound, 1));
}
