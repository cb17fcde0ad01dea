//! The `Ready`s of many groups.

use cairnlog::sim::{OpKind, Sim};
use cairnlog::{Batch, ErrorKind, StoreSet};
use cairnlog_raft::Groups;
use raft::prelude::{Message, MessageType};
use raft::{Ready, Storage as _};

use super::adapter::{founding, persist_all, persist_all_blocking, submit_all_blocking};
use super::single::{entry, message};
use super::*;
use crate::support;

/// Node 1, which follows node 2 in each group.
struct Follower {
    set: StoreSet,
    groups: Vec<(Storage, RawNode<Storage>)>,
}

impl Follower {
    fn boot(sim: &Sim, count: u64) -> Self {
        Self::of(&support::open_groups(&sim.process()).unwrap(), count)
    }

    fn of(groups: &Groups, count: u64) -> Self {
        groups.create_blocking((0..count).filter(|&id| groups.store(id).is_none())).unwrap();
        let start = |store| {
            let (storage, recovered) = Storage::recover_blocking(store, &founders()).unwrap();
            let node = raw_node(&storage, &recovered, 1);
            (storage, node)
        };
        Self { set: groups.set().clone(), groups: groups.stores().values().map(start).collect() }
    }

    /// Gives each group the entries after its last through `last`, in term 3.
    fn hear(&mut self, last: u64, commit: u64) -> Vec<Ready> {
        let hear = |(_, node): &mut (_, RawNode<Storage>)| {
            let (index, log_term) =
                (node.raft.raft_log.last_index(), node.raft.raft_log.last_term());
            let entries = (index + 1..=last).map(|index| entry(3, index)).collect();
            let append = message(MessageType::MsgAppend, 3);
            node.step(Message { index, log_term, entries, commit, ..append }).unwrap();
            node.ready()
        };
        self.groups.iter_mut().map(hear).collect()
    }

    fn with<'a>(&'a self, readies: &'a [Ready]) -> impl Iterator<Item = (&'a Storage, &'a Ready)> {
        self.groups.iter().map(|(storage, _)| storage).zip(readies)
    }

    fn advance(&mut self, readies: Vec<Ready>) {
        for ((_, node), ready) in self.groups.iter_mut().zip(readies) {
            node.advance_append_async(ready);
        }
    }

    /// Each group's term, commit index and last index.
    fn summaries(&self) -> Vec<[u64; 3]> {
        let summary = |(storage, _): &(Storage, _)| {
            let hard = storage.initial_state().unwrap().hard_state;
            [hard.term, hard.commit, storage.last_index().unwrap()]
        };
        self.groups.iter().map(summary).collect()
    }
}

#[test]
fn readies_of_many_groups_cost_the_syncs_of_one() {
    let syncs = |count| {
        let sim = Sim::new(1);
        // With room, so that no segment ends meanwhile.
        let options = cairnlog_raft::options().disk(sim.process()).shared_size(8 << 20);
        let set = StoreSet::open_blocking("/groups", options.clone()).unwrap();
        let mut follower =
            Follower::of(&Groups::open_blocking(&set, "tests", options).unwrap(), count);
        let readies = follower.hear(2, 1);
        sim.run_until_idle();
        let before = sim.count(OpKind::Sync);
        persist_all_blocking(&follower.set, follower.with(&readies)).unwrap();
        let syncs = sim.count(OpKind::Sync) - before;
        sim.power_cut();
        assert_eq!(Follower::boot(&sim, count).summaries(), vec![[3, 1, 2]; count as usize]);
        syncs
    };
    assert_eq!([syncs(1), syncs(64)], [1, 1]);
}

#[test]
fn readies_of_many_groups_arrive_together_or_not_at_all() {
    for is_async in [false, true] {
        support::at_each_operation(|operation| {
            let sim = Sim::new(operation);
            let mut follower = Follower::boot(&sim, 8);
            let readies = follower.hear(20, 7);
            let (set, all) = (&follower.set, follower.with(&readies));
            let persisted = support::interrupted(&sim, operation, || match is_async {
                true => set.disk().block_on(persist_all(set, all)),
                false => persist_all_blocking(set, all),
            });
            let found = Follower::boot(&sim, 8).summaries();
            assert!(found == [[3, 7, 20]; 8] || (found == [[0; 3]; 8] && !persisted), "{found:?}");
            persisted
        });
    }
}

#[test]
fn round_with_only_commit_indexes_waits_for_earlier_ones_and_syncs_nothing() {
    let sim = Sim::new(2);
    let mut follower = Follower::boot(&sim, 4);
    let mut submit = |last, commit| {
        let readies = follower.hear(last, commit);
        let accepted = submit_all_blocking(&follower.set, follower.with(&readies)).unwrap();
        follower.advance(readies);
        accepted
    };
    let (first, second) = (submit(3, 0).unwrap(), submit(3, 1).unwrap());
    assert!(!first.is_durable() && !second.is_durable());
    second.durable_blocking().unwrap();
    assert!(first.is_durable());

    sim.run_until_idle();
    let syncs = sim.count(OpKind::Sync);
    assert!(submit(3, 2).is_none());
    sim.run_until_idle();
    assert_eq!((sim.count(OpKind::Sync), follower.summaries()), (syncs, vec![[3, 2, 3]; 4]));
}

#[test]
fn snapshot_among_the_readies_is_installed() {
    let (there, sim) = (Sim::new(0), Sim::new(3));
    let mut leader = Follower::boot(&there, 1);
    let readies = leader.hear(20, 20);
    persist_all_blocking(&leader.set, leader.with(&readies)).unwrap();
    let storage = &leader.groups[0].0;
    let pending = storage.store().recover_blocking().unwrap().snapshotter.begin_blocking().unwrap();
    let taken = pending.persist_blocking(storage.covers(20, &founders()).unwrap()).unwrap();
    let chunks = support::chunks_of(&taken.snapshot).unwrap();
    let mut offer = message(MessageType::MsgSnapshot, 3);
    offer.set_snapshot(storage.snapshot(0, 1).unwrap());

    let mut follower = Follower::boot(&sim, 3);
    let misdirected = support::receive(follower.groups[1].0.store(), &chunks).unwrap_err();
    assert_eq!(misdirected.kind(), ErrorKind::WrongLabel, "{misdirected}");
    let (storage, node) = &mut follower.groups[0];
    let received = support::receive(storage.store(), &chunks).unwrap();
    storage.step_snapshot(node, offer, received).unwrap();
    let readies = follower.hear(22, 21);
    persist_all_blocking(&follower.set, follower.with(&readies)).unwrap();
    sim.power_cut();
    let follower = Follower::boot(&sim, 3);
    assert_eq!(follower.summaries(), [[3, 21, 22]; 3]);
    assert!(follower.groups.iter().map(|(it, _)| it.first_index().unwrap()).eq([21, 1, 1]));
}

#[test]
fn group_of_another_set_fails_the_round_and_stores_nothing() {
    let (sim, there) = (Sim::new(4), Sim::new(5));
    let (mut own, mut other) = (Follower::boot(&sim, 2), Follower::boot(&there, 1));
    let (readies, others) = (own.hear(2, 0), other.hear(2, 0));
    let mixed = own.with(&readies).chain(other.with(&others));
    let error = persist_all_blocking(&own.set, mixed).unwrap_err();
    assert_eq!((error.kind(), own.summaries()), (ErrorKind::InvalidInput, vec![[0; 3]; 2]));
    persist_all_blocking(&own.set, own.with(&readies)).unwrap();
    assert_eq!(own.summaries(), [[3, 0, 2]; 2]);
}

#[test]
fn group_that_splits_off_starts_after_its_founding_entry() {
    let sim = Sim::new(6);
    let groups = support::open_groups(&sim.process()).unwrap();
    let parent = groups.create_blocking([1]).unwrap().remove(0);
    let child = groups.split_blocking(&parent, Batch::new(), [(2, founding(5, 4))]).unwrap();
    let (storage, recovered) = Storage::recover_after_blocking(&child[0], 5, &founders()).unwrap();
    let raft = raw_node(&storage, &recovered, 1).raft;
    assert_eq!((raft.term, raft.raft_log.committed, raft.raft_log.last_term()), (4, 5, 4));
    assert_eq!(storage.first_index(), Ok(6));
}
