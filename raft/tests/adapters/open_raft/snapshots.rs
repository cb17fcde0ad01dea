//! What the suite leaves out of snapshots: races, failures and damage.

use cairnlog::sim::{Fault, OpKind, Rule};
use cairnlog::{Batch, ErrorKind, Progress};

use super::*;

/// A node with entries 0 to 9 of leader 1 in term 1, applied through 5.
fn follower(sim: &Sim) -> Node {
    let mut node = Node::boot(sim).unwrap();
    node.save_vote(Vote::new_committed(1, 1)).unwrap();
    node.append(&ids(1, 1, 0..10));
    node.commit(id(1, 1, 5)).unwrap();
    node
}

#[test]
fn install_keeps_the_log_only_if_the_same_leader_wrote_it() {
    for (leader, kept) in [(1, ids(1, 1, 0..10)), (2, vec![])] {
        let sim = Sim::new(1);
        let mut node = follower(&sim);
        node.install(&leaders_snapshot(id(1, leader, 7), 77)).unwrap();
        assert_eq!(node.ids().unwrap(), kept);
        assert_eq!((node.applied(), node.state.get()), (Some(id(1, leader, 7)), 77));
    }
}

#[test]
fn installing_its_own_snapshot_reloads_it_and_keeps_the_log() {
    let sim = Sim::new(2);
    let mut node = follower(&sim);
    node.snapshot().unwrap();
    node.commit(id(1, 1, 8)).unwrap();
    let own = node.disk.block_on(node.machine.get_current_snapshot()).unwrap().unwrap();
    node.disk.block_on(node.machine.install_snapshot(&own.meta, own.snapshot)).unwrap();
    assert_eq!(node.state.get(), digest(0, &ids(1, 1, 0..6)));
    assert_eq!(node.ids().unwrap(), ids(1, 1, 0..10));
}

#[test]
fn snapshot_overtaken_by_an_install_is_given_up_and_the_next_is_taken() {
    let sim = Sim::new(3);
    let mut node = follower(&sim);
    let mut overtaken = node.begin_snapshot();
    node.install(&leaders_snapshot(id(2, 2, 20), 77)).unwrap();
    assert_eq!(node.disk.block_on(overtaken.build_snapshot()).unwrap().meta.last_log_id, None);
    assert_eq!(node.current_snapshot().unwrap(), Some(id(2, 2, 20)));

    node.append(&[id(2, 2, 21)]);
    node.commit(id(2, 2, 21)).unwrap();
    assert_eq!(node.snapshot().unwrap(), Some(id(2, 2, 21)));
}

#[test]
fn snapshot_holds_the_state_as_it_was_when_begun() {
    for through in 5..9 {
        let sim = Sim::new(4);
        let mut node = follower(&sim);
        node.commit(id(1, 1, through)).unwrap();
        let mut builder = node.begin_snapshot();
        node.commit(id(1, 1, 9)).unwrap();
        let built = node.disk.block_on(builder.build_snapshot()).unwrap();
        let saved = support::load(&node.disk, built.snapshot.snapshot().unwrap()).unwrap();
        assert_eq!(saved, digest(0, &ids(1, 1, 0..through + 1)));
    }
}

#[test]
fn hold_does_not_lower_the_snapshots_index() {
    let sim = Sim::new(5);
    let mut node = follower(&sim);
    node.store.journal().write_blocking(Batch::new().hold_from("exporter", 2)).unwrap();
    assert_eq!(node.snapshot().unwrap(), Some(id(1, 1, 5)));
}

#[test]
fn full_disk_costs_only_the_snapshot() {
    let sim = Sim::new(6);
    let mut node = follower(&sim);
    sim.inject(Rule::new(Fault::ENOSPC).on(OpKind::Write).path("pending"));
    assert_eq!(node.snapshot().unwrap(), None);
    assert_eq!(node.snapshot().unwrap(), Some(id(1, 1, 5)));
}

#[test]
fn snapshot_damaged_under_a_running_node_is_taken_again_from_memory() {
    let sim = Sim::new(7);
    let mut node = follower(&sim);
    node.snapshot().unwrap();
    node.purge(id(1, 1, 5)).unwrap();
    support::spoil_snapshots(&sim, DIR);
    let spoiled = node.store.latest_snapshot().unwrap().unwrap();
    spoiled.verify_blocking(Progress::default()).unwrap_err();

    assert_eq!(node.current_snapshot().unwrap(), Some(id(1, 1, 5)));
    assert!(node.store.health().is_sound());
    sim.power_cut();
    assert_eq!(Node::boot(&sim).unwrap().state.get(), digest(0, &ids(1, 1, 0..6)));
}

#[test]
fn node_without_its_state_starts_only_after_a_fetch() {
    // A peer's snapshot: within the log, by another leader of the same term, and past the log.
    for (last, kept) in [(id(1, 1, 7), 6..10), (id(1, 2, 7), 0..0), (id(3, 2, 20), 0..0)] {
        let sim = Sim::new(8);
        let mut node = follower(&sim);
        node.snapshot().unwrap();
        node.purge(id(1, 1, 5)).unwrap();
        node.store.close_blocking().unwrap();
        support::spoil_snapshots(&sim, DIR);

        let disk = sim.process();
        let store = support::open(&disk, DIR).unwrap();
        let error = disk.block_on(start(&store, Digest::new(&disk))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NeedsSnapshot, "{error}");

        let received = support::receive(&store, &leaders_snapshot(last, 77)).unwrap();
        store.install_blocking(received, Batch::new()).unwrap();
        let mut node = Node::start(&disk, store).unwrap();
        assert_eq!((node.applied(), node.state.get()), (Some(last), 77));
        assert_eq!(node.purged().unwrap(), Some(if kept.is_empty() { last } else { id(1, 1, 5) }));
        assert_eq!(node.ids().unwrap(), ids(1, 1, kept));
        assert_eq!(node.vote().unwrap().leader_id, last.leader_id);
    }
}
