//! What each release stored starts in every later one. Neither `v1.tar.gz` nor what is expected of
//! it may ever change.

use super::*;

/// The snapshot goes through 3, and the first two are purged.
fn log() -> Vec<Entry> {
    let members = |id, voters: &[u64]| Entry::new_membership(id, calls::members(voters, &[4]));
    vec![
        members(id(1, 7, 0), &[7, 8, 9]),
        entry(id(1, 7, 1), 0),
        Entry::new_blank(id(2, 9, 2)),
        entry(id(2, 9, 3), 5),
        entry(id(2, 9, 4), 0),
        members(id(2, 9, 5), &[8, 9]),
    ]
}

#[test]
fn version_1_has_its_entries_vote_members_and_snapshot() {
    ARCHIVES.iter().for_each(|name| check_version_1(&support::unpack(name, 1)));
}

fn check_version_1(sim: &Sim) {
    let (mut node, log) = (Node::boot(sim).unwrap(), log());
    assert_eq!(node.disk.block_on(node.log.try_get_log_entries(..)).unwrap(), log[2..]);
    assert_eq!(
        (node.purged().unwrap(), node.vote()),
        (Some(id(1, 7, 1)), Some(followers_vote(3, 8)))
    );
    assert_eq!(node.current_snapshot().unwrap(), Some(id(2, 9, 3)));
    let (applied, members) = node.disk.block_on(node.machine.applied_state()).unwrap();
    assert_eq!((applied, *members.log_id()), (Some(id(2, 9, 4)), Some(id(1, 7, 0))));
    assert_eq!(*members.membership(), calls::members(&[7, 8, 9], &[4]));
    assert_eq!(node.state.get(), digest(0, &[id(1, 7, 1), id(2, 9, 3), id(2, 9, 4)]));
}

#[test]
#[ignore = "writes the archive for a new format version"]
fn archive() {
    let sim = Sim::new(1);
    let mut node = Node::boot(&sim).unwrap();
    node.save_vote(Vote::new_committed(2, 9)).unwrap();
    node.submit(log(), true).unwrap();
    node.commit(id(2, 9, 3)).unwrap();
    node.snapshot().unwrap();
    node.purge(id(1, 7, 1)).unwrap();
    node.commit(id(2, 9, 4)).unwrap();
    node.save_vote(Vote::new_committed(3, 8)).unwrap();
    node.store.close_blocking().unwrap();
    support::pack(&sim, ARCHIVES[0]);
}
