//! One node of a simulated cluster, from its start to its death, and what all must agree on.

use std::collections::{BTreeMap, VecDeque};

use cairnlog::{Accepted, Chunk, Disk, Result, Snapshot, Snapshotter, Store};
use fastrand::Rng;
use raft::prelude::{ConfState, Entry, EntryType, Message, MessageType, RawNode};
use raft::{SnapshotStatus, StateRole, Storage as _};

use super::{DIR, Storage, founders, raw_node};
use crate::support::{self, mix};

/// A message, with the files of the snapshot that it names.
pub(super) type Letter = (Message, Vec<Chunk>);

/// All that has been seen outside the nodes.
#[derive(Default)]
pub(super) struct World {
    pub(super) mail: Vec<Letter>,
    /// The state and the members after each entry that some node has applied.
    pub(super) chosen: BTreeMap<u64, (u64, ConfState)>,
    leaders: BTreeMap<u64, u64>,
    /// By voter and term.
    votes: BTreeMap<(u64, u64), u64>,
    /// Each node's highest term, and the highest entry that it acknowledged in that.
    promised: BTreeMap<u64, (u64, u64)>,
    /// Each entry that some node has been given to store, by its index and term.
    entries: BTreeMap<(u64, u64), Entry>,
    pub(super) installs: u64,
    pub(super) truncations: u64,
}

impl World {
    fn hear(&mut self, message: &Message) {
        let (from, term, mut acknowledged) = (message.from, message.term, 0);
        let mut vote = |candidate| {
            let first = *self.votes.entry((from, term)).or_insert(candidate);
            assert_eq!(first, candidate, "node {from} voted twice in term {term}");
        };
        match message.get_msg_type() {
            MessageType::MsgRequestVote => vote(from),
            MessageType::MsgRequestVoteResponse if !message.reject => vote(message.to),
            MessageType::MsgAppendResponse if !message.reject => acknowledged = message.index,
            MessageType::MsgAppend | MessageType::MsgHeartbeat => {
                assert_eq!(*self.leaders.entry(term).or_insert(from), from, "two lead term {term}");
            }
            _ => {}
        }
        let promised = self.promised.entry(from).or_default();
        *promised = (*promised).max((term, acknowledged));
    }
}

pub(super) struct Member {
    pub(super) node: RawNode<Storage>,
    pub(super) applied: u64,
    disk: Disk,
    storage: Storage,
    snapshotter: Snapshotter,
    state: u64,
    members: ConfState,
    /// Each `Ready` on its way to the disk, with its messages; absent if the node waits instead.
    pipeline: Option<VecDeque<(Accepted, u64, Vec<Message>)>>,
}

impl Member {
    pub(super) fn boot(disk: Disk, id: u64, rng: &mut Rng, world: &mut World) -> Result<Self> {
        let store = support::open(&disk, DIR)?;
        let (storage, recovered) = Storage::recover_blocking(&store, &founders())?;
        let raft::RaftState { hard_state: hard, conf_state: members } =
            storage.initial_state().unwrap();
        assert_eq!(recovered.members, members);
        let promised = world.promised.get(&id).copied().unwrap_or_default();
        let kept = (hard.term, storage.last_index().unwrap());
        assert!(kept >= promised, "node {id} promised {promised:?} and kept {kept:?}");
        let vote = world.votes.get(&(id, hard.term));
        assert!(vote.is_none_or(|&vote| vote == hard.vote), "node {id} forgot its vote");

        let node = raw_node(&storage, &recovered, id);
        let (snapshotter, pipeline) = (recovered.snapshotter, rng.bool().then(VecDeque::new));
        let mut this =
            Self { node, applied: 0, disk, storage, snapshotter, state: 0, members, pipeline };
        this.load(recovered.snapshot, world)?;
        Ok(this)
    }

    pub(super) fn store(&self) -> &Store {
        self.storage.store()
    }

    /// Checks that each entry which it can read is one that the cluster has had.
    pub(super) fn assert_invents_nothing(&self, world: &World) {
        for index in self.store().journal().indexes() {
            let context = raft::GetEntriesContext::empty(false);
            for entry in self.storage.entries(index, index + 1, None, context).unwrap_or_default() {
                assert_eq!(Some(&entry), world.entries.get(&(index, entry.term)));
            }
        }
    }

    pub(super) fn describe(&self) -> String {
        let raft = &self.node.raft;
        let (log, progress) = (raft.raft_log.to_string(), Vec::from_iter(raft.prs().iter()));
        format!("{:?} in term {}, {log}, {progress:?}", raft.state, raft.term)
    }

    pub(super) fn leads(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    fn load(&mut self, snapshot: Option<Snapshot>, world: &World) -> Result<()> {
        let Some(snapshot) = snapshot else { return Ok(()) };
        (self.applied, self.state) = (snapshot.id().index(), support::load(&self.disk, &snapshot)?);
        assert_eq!(world.chosen[&self.applied], (self.state, self.members.clone()));
        Ok(())
    }

    pub(super) fn deliver(&mut self, (message, chunks): Letter) -> Result<()> {
        if message.get_msg_type() != MessageType::MsgSnapshot {
            self.node.step(message).unwrap();
            return Ok(());
        }
        let received = support::receive(self.storage.store(), &chunks)?;
        self.storage.step_snapshot(&mut self.node, message, received)
    }

    fn send(&mut self, messages: Vec<Message>, world: &mut World) -> Result<()> {
        for message in messages {
            world.hear(&message);
            let mut chunks = Vec::new();
            if let Some(snapshot) = self.storage.outgoing(&message)? {
                chunks = support::chunks_of(&snapshot)?;
            }
            world.mail.push((message, chunks));
        }
        Ok(())
    }

    pub(super) fn tick(&mut self) {
        // In place of raft-rs's own random number, which no seed decides.
        let raft = &mut self.node.raft;
        raft.set_randomized_election_timeout(Rng::with_seed(mix(raft.term, raft.id)).usize(10..20));
        self.node.tick();
        // If a snapshot was lost on its way, the next probe shows that.
        for id in (1..=3).filter(|_| self.leads()).collect::<Vec<_>>() {
            self.node.report_snapshot(id, SnapshotStatus::Finish);
        }
    }

    fn apply(&mut self, entries: Vec<Entry>, world: &mut World) {
        for entry in entries {
            assert_eq!(entry.index, self.applied + 1);
            if entry.get_entry_type() == EntryType::EntryConfChange {
                let change = super::decode_change(&entry.data);
                self.members = self.node.apply_conf_change(&change).unwrap();
            }
            let bytes = [&entry.context[..], &entry.data[..entry.data.len().min(8)]].concat();
            let seen =
                bytes.iter().map(|&byte| byte.into()).chain([entry.term, entry.data.len() as u64]);
            (self.applied, self.state) = (entry.index, seen.fold(self.state, mix));
            let own = (self.state, self.members.clone());
            assert_eq!(
                *world.chosen.entry(entry.index).or_insert(own.clone()),
                own,
                "at {}",
                entry.index
            );
        }
        self.node.advance_apply_to(self.applied);
    }

    fn collect_durable(&mut self, world: &mut World) -> Result<()> {
        while let Some((_, number, messages)) = self
            .pipeline
            .as_mut()
            .and_then(|line| line.pop_front_if(|(first, ..)| first.is_durable()))
        {
            self.node.on_persist_ready(number);
            self.send(messages, world)?;
        }
        Ok(())
    }

    pub(super) fn work(&mut self, world: &mut World) -> Result<()> {
        self.collect_durable(world)?;
        if !self.node.has_ready() {
            return Ok(());
        }
        let mut ready = self.node.ready();
        self.send(ready.take_messages(), world)?;
        world.entries.extend(ready.entries().iter().map(|it| ((it.index, it.term), it.clone())));
        let last = self.storage.last_index().unwrap();
        world.truncations +=
            u64::from(ready.entries().first().is_some_and(|first| first.index <= last));
        let (mut committed, messages) =
            (ready.take_committed_entries(), ready.take_persisted_messages());
        let installed = Some(ready.snapshot().get_metadata().clone()).filter(|it| it.index > 0);
        if let Some(pipeline) = &mut self.pipeline {
            pipeline.push_back((self.storage.submit_blocking(&ready)?, ready.number(), messages));
            self.node.advance_append_async(ready);
        } else {
            self.storage.persist_blocking(&ready)?;
            self.send(messages, world)?;
            let mut light = self.node.advance_append(ready);
            self.storage.advance_commit(light.commit_index())?;
            self.send(light.take_messages(), world)?;
            committed.extend(light.take_committed_entries());
        }
        if let Some(mut installed) = installed {
            world.installs += 1;
            // It is durable already, and Raft must hear that it is applied before the next tick.
            self.collect_durable(world)?;
            self.members = installed.take_conf_state();
            let recovered = self.storage.store().recover_blocking()?;
            self.snapshotter = recovered.snapshotter;
            self.load(recovered.snapshot, world)?;
            assert_eq!(self.applied, installed.index);
        }
        self.apply(committed, world);
        Ok(())
    }

    /// Takes a snapshot if `due` or if a follower waits, and compacts to within `lag` of it.
    pub(super) fn snapshot(&mut self, due: bool, lag: u64) -> Result<()> {
        if self.applied == 0 || !(due || self.storage.wants_snapshot()) {
            return Ok(());
        }
        let pending = self.snapshotter.begin_blocking()?;
        support::save(&self.disk, pending.dir(), self.state)?;
        pending.persist_blocking(self.storage.covers(self.applied, &self.members)?)?;
        self.storage.compact_through_blocking(self.applied.saturating_sub(lag))
    }
}
