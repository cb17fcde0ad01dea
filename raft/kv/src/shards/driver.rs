//! The one thread that drives all shards. Each round takes one sync of the log, and one transaction
//! of the database.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use cairnlog_raft::Groups;
use cairnlog_raft::cairnlog::{Batch, Received};
use cairnlog_raft::raft_rs::raft::prelude::{Entry, Message};
use cairnlog_raft::raft_rs::raft::{INVALID_ID, SnapshotStatus};
use cairnlog_raft::raft_rs::{founding, persist_all_blocking};
use tokio::sync::oneshot;

use crate::Result;
use crate::peer::Peers;
use crate::shard::{self, Shard};
use crate::state::{Change, Command, Extent, SLOTS, State};

const FIRST_SHARDS: u64 = 64;
/// Each shard's log goes on after this entry, so a replica without a state is sent a snapshot.
const FOUNDING_INDEX: u64 = 1;
const TICK: Duration = Duration::from_millis(100);
const TICKS_BETWEEN_COMPACTIONS: u64 = 10;
/// Of one round, so that ticks go on under any load.
const MAX_INPUTS: usize = 1024;

pub(crate) type Reply = oneshot::Sender<Answer>;

pub(crate) enum Answer {
    Done(Vec<u8>),
    NoSuchKey,
    Leader(u64),
    /// It did not happen, and may be asked again.
    NotNow(&'static str),
}

pub(crate) enum Input {
    Command(Command, Reply),
    Status(Reply),
    Messages(Vec<(u64, Message)>),
    Snapshot(u64, Box<(Message, Received)>),
    /// What came of sending a shard's snapshot to a node.
    Sent {
        shard: u64,
        to: u64,
        status: SnapshotStatus,
    },
    Stop,
}

pub(crate) struct Driver {
    node: u64,
    groups: Groups,
    state: State,
    shards: BTreeMap<u64, Shard>,
    peers: Peers,
    /// The shards to start when this round ends.
    split_off: Vec<Extent>,
}

fn first_batch() -> Batch {
    founding(FOUNDING_INDEX, 1)
}

impl Driver {
    pub(crate) fn start(node: u64, dir: &Path, groups: Groups, peers: Peers) -> Result<Self> {
        let state = State::open(&dir.join("state.redb"))?;
        if state.extent(0)?.is_none() {
            found(&groups, &state)?;
        }
        let mut shards = BTreeMap::new();
        for (id, store) in groups.stores() {
            let (mut extent, base) = (state.extent(id)?, store.journal().base().map(|it| it.index));
            if base > extent.as_ref().map(|extent| extent.applied) {
                if extent.is_none() && store.snapshots().is_empty() {
                    // It split off just before a crash. Its parent applies that again.
                    continue;
                }
                // The crash came between installing a snapshot and loading it.
                let change = state.change()?;
                extent = Some(shard::load(&store, id, &change)?.0);
                change.commit(true)?;
            }
            shards.insert(id, Shard::start(node, &store, extent.unwrap_or_default())?);
        }
        let mut this = Self { node, groups, state, shards, peers, split_off: Vec::new() };
        while this.round()? {}
        Ok(this)
    }

    pub(crate) fn run(mut self, inputs: &Receiver<Input>) -> Result<()> {
        let (mut next_tick, mut ticks, mut is_busy) = (Instant::now(), 0, false);
        loop {
            let idle = next_tick.saturating_duration_since(Instant::now());
            let first = match inputs.recv_timeout(if is_busy { Duration::ZERO } else { idle }) {
                Err(RecvTimeoutError::Disconnected) => Some(Input::Stop),
                first => first.ok(),
            };
            for input in first.into_iter().chain(inputs.try_iter().take(MAX_INPUTS)) {
                if !self.hear(input)? {
                    return self.state.change()?.commit(true);
                }
            }
            if Instant::now() >= next_tick {
                (next_tick, ticks) = (Instant::now() + TICK, ticks + 1);
                self.tick(ticks % TICKS_BETWEEN_COMPACTIONS == 0)?;
            }
            is_busy = self.round()?;
        }
    }

    /// Says whether to go on.
    fn hear(&mut self, input: Input) -> Result<bool> {
        match input {
            Input::Command(command, reply) => self.propose(&command, reply)?,
            Input::Status(reply) => _ = reply.send(Answer::Done(self.status()?.into())),
            Input::Messages(messages) => {
                for (id, message) in messages {
                    // Raft refuses what is not meant for it.
                    _ = self.shard_or_new(id)?.raft.step(message);
                }
            }
            Input::Snapshot(id, arrived) => {
                let (Shard { storage, raft, .. }, (message, received)) =
                    (self.shard_or_new(id)?, *arrived);
                if let Err(why) = storage.step_snapshot(raft, message, received) {
                    eprintln!("shard {id}: {why}");
                }
            }
            Input::Sent { shard, to, status } => {
                self.shard_or_new(shard)?.raft.report_snapshot(to, status)
            }
            Input::Stop => return Ok(false),
        }
        Ok(true)
    }

    /// A node that has not applied a split hears of the new shard from its other replicas.
    fn shard_or_new(&mut self, id: u64) -> Result<&mut Shard> {
        if !self.shards.contains_key(&id) {
            let store = self.groups.create_blocking([id])?.remove(0);
            self.shards.insert(id, Shard::start(self.node, &store, Extent::default())?);
        }
        Ok(self.shards.get_mut(&id).expect("it was just made"))
    }

    fn propose(&mut self, command: &Command, reply: Reply) -> Result<()> {
        let slot = command.slot();
        let nearest = self.shards.range_mut(..=slot).next_back().map(|(_, shard)| shard);
        let answer = match nearest.filter(|shard| shard.extent.slots.contains(&slot)) {
            None => Answer::NotNow("this node does not have that shard yet"),
            Some(shard) if shard.leads() => {
                if shard.raft.propose(Vec::new(), rmp_serde::to_vec(command)?).is_ok() {
                    let raft = &shard.raft.raft;
                    shard.waiting.insert((raft.term, raft.raft_log.last_index()), reply);
                    return Ok(());
                }
                Answer::NotNow("the leader is busy")
            }
            Some(shard) => match shard.raft.raft.leader_id {
                INVALID_ID => Answer::NotNow("the shard has no leader yet"),
                leader => Answer::Leader(leader),
            },
        };
        _ = reply.send(answer);
        Ok(())
    }

    fn tick(&mut self, compacts: bool) -> Result<()> {
        for shard in self.shards.values_mut() {
            shard.tick();
            shard.waiting.retain(|_, reply| !reply.is_closed());
            shard.take_snapshot_if_wanted(&self.state)?;
        }
        if compacts {
            self.state.change()?.commit(true)?;
            self.shards.values().try_for_each(Shard::compact)?;
        }
        Ok(())
    }

    /// Says whether there was anything to do.
    fn round(&mut self) -> Result<bool> {
        let (mut readies, mut early) = (Vec::new(), Vec::new());
        for (&id, shard) in self.shards.iter_mut().filter(|(_, shard)| shard.raft.has_ready()) {
            let mut ready = shard.raft.ready();
            early.push((id, ready.take_messages()));
            readies.push((id, ready));
        }
        if readies.is_empty() {
            return Ok(false);
        }
        self.send(early);
        let all = readies.iter().map(|(id, ready)| (&self.shards[id].storage, ready));
        persist_all_blocking(self.groups.set(), all)?;

        let (mut change, mut late, mut answers) = (None, Vec::new(), Vec::new());
        // A start can mend only the last step of a shard that was loaded or split.
        let mut must_sync = false;
        for (id, mut ready) in readies {
            let mut shard = self.shards.remove(&id).expect("no shard goes during a round");
            let (installed, mut entries) =
                (!ready.snapshot().is_empty(), ready.take_committed_entries());
            late.push((id, ready.take_persisted_messages()));
            let mut light = shard.raft.advance_append(ready);
            shard.storage.advance_commit(light.commit_index())?;
            late.push((id, light.take_messages()));
            entries.extend(light.take_committed_entries());
            if installed || !entries.is_empty() {
                let change = match &mut change {
                    Some(change) => change,
                    none => none.insert(self.state.change()?),
                };
                let end = shard.extent.slots.end;
                if installed {
                    shard.load(id, change)?;
                }
                for entry in entries {
                    let answer = self.apply(&mut shard, &entry, change)?;
                    answers.extend(shard.waiting.remove(&(entry.term, entry.index)).zip(answer));
                }
                change.set_extent(&shard.extent)?;
                must_sync |= installed || shard.extent.slots.end != end;
                shard.raft.advance_apply_to(shard.extent.applied);
            }
            self.shards.insert(id, shard);
        }
        self.send(late);
        if let Some(change) = change {
            change.commit(must_sync)?;
        }
        for extent in std::mem::take(&mut self.split_off) {
            let id = extent.slots.start;
            let store = self.groups.store(id).expect("the split made it");
            self.shards.insert(id, Shard::start(self.node, &store, extent)?);
        }
        answers.into_iter().for_each(|(reply, answer)| _ = reply.send(answer));
        Ok(true)
    }

    fn apply(
        &mut self,
        shard: &mut Shard,
        entry: &Entry,
        change: &Change,
    ) -> Result<Option<Answer>> {
        shard.extent.applied = entry.index;
        // A new leader's first entry is empty.
        if entry.data.is_empty() {
            return Ok(None);
        }
        let (id, command) =
            (shard.extent.slots.start, rmp_serde::from_slice::<Command>(&entry.data)?);
        if !shard.extent.slots.contains(&command.slot()) {
            return Ok(Some(Answer::NotNow("the shard has split meanwhile")));
        }
        match command {
            Command::Get(key) => {
                return Ok(Some(change.get(id, &key)?.map_or(Answer::NoSuchKey, Answer::Done)));
            }
            Command::Put(key, value) => change.put(id, &key, &value)?,
            Command::Split(slot) if slot == id => {}
            Command::Split(slot) => self.split(shard, slot, change)?,
        }
        Ok(Some(Answer::Done(Vec::new())))
    }

    fn split(&mut self, parent: &mut Shard, slot: u64, change: &Change) -> Result<()> {
        let Extent { slots, applied } = parent.extent.clone();
        parent.extent.slots.end = slot;
        // With the new group the parent's commit index becomes durable. So if a crash takes this
        // change of the database, the parent applies the split again as soon as it starts.
        let (store, committed) = (parent.storage.store(), Batch::new().commit_through(applied));
        match self.groups.store(slot) {
            None => drop(self.groups.split_blocking(store, committed, [(slot, first_batch())])?),
            // Another replica spoke first, and this one may have voted.
            Some(empty) if empty.journal().base().is_none() => {
                let both = [(store.journal(), committed), (empty.journal(), first_batch())];
                self.groups.set().write_blocking(both)?;
            }
            // It has been sent a snapshot.
            Some(_) if self.shards.contains_key(&slot) => {
                return change.drop_from(slots.start, slot);
            }
            // This is the second time, after a crash.
            Some(_) => {}
        }
        let extent = Extent { slots: slot..slots.end, applied: FOUNDING_INDEX };
        change.hand_over(slots.start, slot)?;
        change.set_extent(&extent)?;
        self.split_off.push(extent);
        Ok(())
    }

    fn send(&mut self, messages: Vec<(u64, Vec<Message>)>) {
        let mut plain = Vec::new();
        for (id, messages) in messages {
            let shard = self.shards.get_mut(&id).expect("no shard goes during a round");
            for message in messages {
                let to = message.to;
                let is_on_its_way = match shard.storage.outgoing(&message) {
                    Ok(None) => {
                        plain.push((id, message));
                        true
                    }
                    Ok(Some(snapshot)) => self.peers.send_snapshot(id, message, snapshot),
                    Err(_) => false,
                };
                if !is_on_its_way {
                    shard.raft.report_snapshot(to, SnapshotStatus::Failure);
                }
            }
        }
        self.peers.send(plain);
    }

    fn status(&self) -> Result<String> {
        let shards = || self.shards.values();
        let first = |shard: &Shard| shard.storage.store().journal().indexes().start;
        let mut status = format!(
            "health {}\nshards {}\nleads {}\napplied {}\nchecksum {:08x}\n",
            self.groups.set().health(),
            shards().filter(|shard| !shard.extent.slots.is_empty()).count(),
            shards().filter(|shard| shard.leads()).count(),
            shards().map(|shard| shard.extent.applied).sum::<u64>(),
            self.state.checksum()?,
        );
        for (id, shard) in &self.shards {
            status += &format!(
                "shard {id}: log from {}, applied {}\n",
                first(shard),
                shard.extent.applied
            );
        }
        Ok(status)
    }
}

/// Makes the first shards, in steps that can each be made again after a crash.
fn found(groups: &Groups, state: &State) -> Result<()> {
    let width = SLOTS / FIRST_SHARDS;
    let ids = (0..FIRST_SHARDS).map(|number| number * width);
    groups.create_blocking(ids.clone().filter(|&id| groups.store(id).is_none()))?;
    let stores = groups.stores();
    if stores.values().any(|store| store.journal().next_index() > FOUNDING_INDEX + 1) {
        return Err("the node has a log, but its database is gone".into());
    }
    groups.set().write_blocking(stores.values().map(|store| (store.journal(), first_batch())))?;
    let change = state.change()?;
    for id in ids {
        change.set_extent(&Extent { slots: id..id + width, applied: FOUNDING_INDEX })?;
    }
    change.commit(true)
}
