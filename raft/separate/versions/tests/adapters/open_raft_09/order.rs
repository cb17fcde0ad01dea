//! The purge that openraft 0.9 asks for before an install has ended.

use super::*;

/// A node with entries 0 to 9, applied through 5, that was told to purge through 20.
fn purged_ahead(sim: &Sim) -> Node {
    let mut node = Node::boot(sim).unwrap();
    node.save_vote(Vote::new_committed(2, 2)).unwrap();
    node.append(&ids(1, 1, 0..10));
    node.commit(id(1, 1, 5)).unwrap();
    node.purge(id(2, 2, 20)).unwrap();
    assert_eq!((node.purged().unwrap(), node.ids().unwrap()), (Some(id(2, 2, 20)), vec![]));
    node
}

#[test]
fn crash_before_the_install_keeps_the_entries() {
    let sim = Sim::new(1);
    purged_ahead(&sim).store.journal().write_blocking(cairnlog::Batch::new()).unwrap();
    sim.power_cut();
    let mut node = Node::boot(&sim).unwrap();
    assert_eq!((node.purged().unwrap(), node.ids().unwrap()), (None, ids(1, 1, 0..10)));
}

#[test]
fn purge_is_durable_with_the_next_entries_though_the_snapshot_is_the_applications() {
    let sim = Sim::new(2);
    let mut node = purged_ahead(&sim);
    node.append(&[id(2, 2, 21)]);
    sim.power_cut();
    let disk = sim.process();
    let store = support::open(&disk, DIR).unwrap();
    let resumed = disk.block_on(adapter::resume::<Types>(&store, 1, Some(id(2, 2, 20))));
    let state = disk.block_on(resumed.unwrap().log.get_log_state()).unwrap();
    assert_eq!(
        (state.last_purged_log_id, state.last_log_id),
        (Some(id(2, 2, 20)), Some(id(2, 2, 21)))
    );
}
