//! What each release stored starts in every later one. Neither `v1.tar.gz` nor what is expected of
//! it may ever change.

use std::collections::BTreeSet;

use openraft::Membership;

use super::*;

/// The snapshot goes through 3, and the first two are purged.
fn log() -> Vec<Entry> {
    let members = |id, voters: &[u64]| {
        let voters = vec![BTreeSet::from_iter(voters.iter().copied())];
        Entry::new_membership(id, Membership::new_with_defaults(voters, [4]))
    };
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
    let (sim, log) = (support::unpack("open_raft", 1), log());
    let mut node = Node::boot(&sim).unwrap();
    assert_eq!(node.disk.block_on(node.log.try_get_log_entries(..)).unwrap(), log[2..]);
    assert_eq!((node.purged().unwrap(), node.vote()), (Some(id(1, 7, 1)), Some(Vote::new(3, 8))));
    assert_eq!(node.current_snapshot().unwrap(), Some(id(2, 9, 3)));
    let (applied, members) = node.disk.block_on(node.machine.applied_state()).unwrap();
    assert_eq!((applied, *members.log_id()), (Some(id(2, 9, 4)), Some(id(1, 7, 0))));
    assert_eq!(Some(members.membership()), log[0].get_membership().as_ref());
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
    support::pack(&sim, "open_raft");
}
