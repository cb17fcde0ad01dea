//! What the suite leaves out of the log: starting again.

use cairnlog::{Batch, ErrorKind, Options};

use super::*;

fn reboot(sim: &Sim, node: Node) -> Node {
    sim.power_cut();
    drop(node);
    Node::boot(sim).unwrap()
}

#[test]
fn purged_id_keeps_its_node_and_state_is_rebuilt_through_the_commit() {
    let sim = Sim::new(1);
    let mut node = Node::boot(&sim).unwrap();
    let log = [ids(1, 7, 0..5), ids(1, 9, 5..12)].concat();
    node.append(&log);
    node.commit(log[6]).unwrap();
    node.snapshot().unwrap();
    node.purge(log[4]).unwrap();
    node.commit(log[9]).unwrap();
    node.save_vote(Vote::new(2, 3)).unwrap();

    let mut node = reboot(&sim, node);
    assert_eq!(node.purged().unwrap(), Some(id(1, 7, 4)));
    assert_eq!(node.ids().unwrap(), log[5..]);
    assert_eq!((node.applied(), node.state.get()), (Some(log[9]), digest(0, &log[..10])));
    assert_eq!(node.vote(), Some(Vote::new(2, 3)));
}

#[test]
fn leader_that_may_have_lost_entries_does_not_lead_on() {
    let sim = Sim::new(2);
    let mut node = Node::boot(&sim).unwrap();
    node.save_vote(Vote::new_committed(4, 1)).unwrap();
    assert_eq!(node.vote(), Some(Vote::new_committed(4, 1)));
    assert_eq!(reboot(&sim, node).vote(), Some(Vote::new(4, 1)));
}

#[test]
fn followers_vote_stays_committed_where_a_lease_depends_on_it() {
    let sim = Sim::new(2);
    let mut node = Node::boot(&sim).unwrap();
    node.save_vote(Vote::new_committed(4, 2)).unwrap();
    assert_eq!(reboot(&sim, node).vote(), Some(followers_vote(4, 2)));
}

#[test]
fn saving_the_commit_index_costs_no_io() {
    let sim = Sim::new(3);
    let mut node = Node::boot(&sim).unwrap();
    node.append(&ids(1, 1, 0..3));
    sim.run_until_idle();
    let before = sim.operations();
    node.commit(id(1, 1, 2)).unwrap();
    sim.run_until_idle();
    assert_eq!(sim.operations(), before);
}

#[test]
fn append_larger_than_a_batch_is_split_and_read_in_pages() {
    let sim = Sim::new(4);
    let disk = sim.process();
    let options = cairnlog_raft::options().disk(disk.clone()).max_batch_bytes(1 << 20);
    let mut node =
        Node::start(&disk, crate::site::open(support::home(DIR), options).unwrap()).unwrap();
    let log = ids(1, 1, 0..10);
    node.submit(log.iter().map(|&id| entry(id, 300 << 10)).collect(), true).unwrap();
    assert_eq!(disk.block_on(node.log.limited_get_log_entries(0, 10)).unwrap().len(), 3);
    node.commit(log[9]).unwrap();
    assert_eq!(node.state.get(), digest(0, &log));
    assert_eq!(reboot(&sim, node).ids().unwrap(), log);
}

#[test]
fn entries_after_a_purge_are_not_sent_in_place_of_the_purged() {
    let sim = Sim::new(5);
    let mut node = Node::boot(&sim).unwrap();
    node.append(&ids(1, 1, 0..9));
    node.purge(id(1, 1, 4)).unwrap();
    assert!(node.disk.block_on(node.log.limited_get_log_entries(3, 9)).unwrap().is_empty());
}

#[test]
fn hole_in_an_append_is_refused() {
    let sim = Sim::new(6);
    let mut node = Node::boot(&sim).unwrap();
    node.append(&ids(1, 1, 0..2));
    for indexes in [[3, 4], [2, 4]] {
        let entries = indexes.map(|index| entry(id(1, 1, index), 0));
        let error = node.submit(entries.into(), true).unwrap_err();
        assert!(error.to_string().contains("the next index is"), "{error}");
    }
    assert_eq!(node.ids().unwrap(), ids(1, 1, 0..2));
}

#[test]
fn compaction_without_raft_moves_the_purged_id() {
    let sim = Sim::new(7);
    let mut node = Node::boot(&sim).unwrap();
    let log = ids(1, 1, 0..9);
    node.append(&log);
    node.commit(log[6]).unwrap();
    node.snapshot().unwrap();
    // As a repair does with damage that a snapshot covers.
    node.store.journal().write_blocking(Batch::new().compact_through(3)).unwrap();

    let mut node = reboot(&sim, node);
    assert_eq!((node.purged().unwrap(), node.ids().unwrap()), (Some(log[6]), log[7..].to_vec()));
}

#[test]
fn compaction_exactly_through_the_snapshot_keeps_the_entries_after_it() {
    for commit in [6, 7] {
        let sim = Sim::new(7);
        let mut node = Node::boot(&sim).unwrap();
        let log = ids(1, 1, 0..9);
        node.append(&log);
        node.commit(log[6]).unwrap();
        node.snapshot().unwrap();
        node.commit(log[commit]).unwrap();
        node.store.journal().write_blocking(Batch::new().compact_through(6)).unwrap();

        let mut node = reboot(&sim, node);
        assert_eq!(node.ids().unwrap(), log[7..]);
        assert_eq!((node.purged().unwrap(), node.applied()), (Some(log[6]), Some(log[commit])));
    }
}

#[test]
fn entries_of_the_terms_earlier_leader_do_not_follow_a_snapshot_that_was_compacted_through() {
    let sim = Sim::new(7);
    let mut node = Node::boot(&sim).unwrap();
    node.append(&ids(1, 1, 0..9));
    let received = support::receive(&node.store, &leaders_snapshot(id(1, 2, 6), 5)).unwrap();
    node.store.install_blocking(received, Batch::new()).unwrap();
    node.store.journal().write_blocking(Batch::new().compact_through(6)).unwrap();

    let mut node = reboot(&sim, node);
    assert_eq!((node.purged().unwrap(), node.ids().unwrap()), (Some(id(1, 2, 6)), vec![]));
}

#[test]
fn store_that_commits_or_compacts_by_itself_is_refused() {
    for options in
        [Options::default().auto_compact(false), cairnlog_raft::options().auto_compact(true)]
    {
        let sim = Sim::new(8);
        let disk = sim.process();
        let store = crate::site::open(support::home(DIR), options.disk(disk.clone())).unwrap();
        let error = disk.block_on(start(&store, Digest::new(&disk))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    }
}

#[test]
fn another_programs_record_is_an_error_that_names_it() {
    let sim = Sim::new(9);
    let disk = sim.process();
    let store = support::open(&disk, DIR).unwrap();
    store.journal().append_blocking(b"paid 40").unwrap();
    let error = Node::start(&disk, store).err().unwrap();
    assert!(error.to_string().contains("cannot decode record 1"), "{error}");
}
