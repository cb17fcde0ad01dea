//! Making, splitting and removing groups.

use cairnlog::sim::Sim;
use cairnlog::{Base, Batch, ErrorKind, Store};
use cairnlog_raft::Groups;

use crate::support::{self, open_groups};

fn ids(groups: &Groups) -> Vec<u64> {
    groups.stores().into_keys().collect()
}

fn keys(store: &Store) -> String {
    String::from_utf8(store.journal().value("keys").unwrap_or_default().into()).unwrap()
}

/// Splits groups 2 and 3 off group 1.
fn split(groups: &Groups) -> cairnlog::Result<Vec<Store>> {
    let child = |keys| Batch::new().reset(Base::new(5, 1)).set_value("keys", keys);
    let (parent, children) = (groups.store(1).unwrap(), [(2, child("h-p")), (3, child("q-z"))]);
    groups.split_blocking(&parent, Batch::new().set_value("keys", "a-g"), children)
}

fn assert_split(groups: &Groups) {
    let stores = groups.stores();
    assert_eq!(Vec::from_iter(stores.values().map(keys)), ["a-g", "h-p", "q-z"]);
    assert!(stores.values().map(|store| store.journal().next_index()).eq([1, 6, 6]));
}

#[test]
fn split_leaves_the_new_groups_and_the_parents_batch_or_neither() {
    support::at_each_operation(|operation| {
        let sim = Sim::new(operation);
        let groups = open_groups(&sim.process()).unwrap();
        groups.create_blocking([1]).unwrap();
        let succeeded = support::interrupted(&sim, operation, || split(&groups));

        let groups = open_groups(&sim.process()).unwrap();
        if ids(&groups) == [1] {
            assert!(!succeeded && keys(&groups.store(1).unwrap()).is_empty());
            assert_eq!(groups.set().members(), ["group-1"]);
            split(&groups).unwrap();
        }
        assert_split(&groups);
        succeeded
    });
}

#[test]
fn split_that_is_refused_makes_nothing_and_can_be_made_again() {
    let sim = Sim::new(1);
    let groups = open_groups(&sim.process()).unwrap();
    let parent = groups.create_blocking([1, 3]).unwrap().remove(0);
    assert_eq!(split(&groups).unwrap_err().kind(), ErrorKind::AlreadyExists);
    let past_the_log = Batch::new().commit_through(9);
    let refused = groups.split_blocking(&parent, past_the_log, [(2, Batch::new())]);
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(groups.create_blocking([4, 4]).unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!((ids(&groups), keys(&parent)), (vec![1, 3], String::new()));

    groups.remove_blocking(3).unwrap();
    split(&groups).unwrap();
    assert_split(&groups);
}

#[test]
fn empty_group_stays_and_a_removed_one_does_not_come_back() {
    let sim = Sim::new(2);
    let groups = open_groups(&sim.process()).unwrap();
    let stores = groups.create_blocking([0, 7, u64::MAX]).unwrap();
    stores[1].journal().append_blocking(b"paid 40").unwrap();
    groups.remove_blocking(7).unwrap();
    assert_eq!(groups.remove_blocking(7).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(stores[1].journal().append_blocking(b"late").unwrap_err().kind(), ErrorKind::Closed);
    sim.power_cut();

    let groups = open_groups(&sim.process()).unwrap();
    assert_eq!(ids(&groups), [0, u64::MAX]);
    assert_eq!(groups.create_blocking([7]).unwrap()[0].journal().next_index(), 1);
}

#[test]
fn other_members_are_left_alone_and_another_cluster_is_refused() {
    let sim = Sim::new(3);
    let groups = open_groups(&sim.process()).unwrap();
    groups.create_blocking([1]).unwrap();
    for name in ["group-007", "settings"] {
        groups.set().store_blocking(name, cairnlog::Options::default()).unwrap();
    }
    let other = Groups::open_blocking(groups.set(), "other", cairnlog_raft::options());
    assert_eq!(other.unwrap_err().kind(), ErrorKind::WrongLabel);
    sim.power_cut();

    let groups = open_groups(&sim.process()).unwrap();
    assert_eq!(ids(&groups), [1]);
    assert_eq!(groups.set().members(), ["group-007", "group-1", "settings"]);
}

/// Neither `v1.tar.gz` nor what is expected of it may ever change.
#[test]
fn version_1_has_its_groups_and_not_the_half_made() {
    let sim = support::unpack("groups", 1);
    let groups = open_groups(&sim.process()).unwrap();
    assert_eq!(groups.set().members(), ["group-1", "group-2", "group-3", "group-4"]);
    groups.remove_blocking(4).unwrap();
    assert_split(&groups);
}

#[test]
#[ignore = "writes the archive for a new format version"]
fn archive() {
    let sim = Sim::new(1);
    let groups = open_groups(&sim.process()).unwrap();
    let stores = groups.create_blocking([1, 4, 5]).unwrap();
    split(&groups).unwrap();
    let importing = cairnlog_raft::internal::Import::begin(&stores[2], "vote", None, 1);
    groups.set().disk().block_on(importing).unwrap();
    groups.set().store_blocking("group-6", cairnlog_raft::options().label("tests/6")).unwrap();
    groups.set().close_blocking().unwrap();
    support::pack(&sim, "groups");
}
