//! Three nodes, each a thread, joined by channels. Nothing is lost and nobody fails, so no node
//! ticks.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use raft::StateRole;
use raft::prelude::{Config, Entry, Message, RawNode};

use crate::Result;
use crate::logs::Log;

const PATIENCE: Duration = Duration::from_secs(30);
/// Each node compacts when it has twice this many entries.
const KEPT_ENTRIES: u64 = 20_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Blocking,
    Pipelined,
}

enum Input {
    Write(Vec<u8>),
    Message(Box<Message>),
    Durable(u64, Vec<Message>),
    Stop,
}

struct Node<L: Log> {
    log: L,
    raft: RawNode<L::Storage>,
    nodes: Vec<Sender<Input>>,
    /// Hears from the leader of each entry that it applies.
    clients: Sender<()>,
    compacted: u64,
}

impl<L: Log> Node<L> {
    fn send(&self, messages: Vec<Message>) {
        for message in messages {
            _ = self.nodes[message.to as usize - 1].send(Input::Message(message.into()));
        }
    }

    fn apply(&mut self, entries: Vec<Entry>) -> Result<()> {
        let Some(applied) = entries.last().map(|last| last.index) else { return Ok(()) };
        self.raft.advance_apply_to(applied);
        if self.raft.raft.state == StateRole::Leader {
            entries.iter().for_each(|_| _ = self.clients.send(()));
        }
        if applied >= self.compacted + 2 * KEPT_ENTRIES {
            self.compacted += KEPT_ENTRIES;
            self.log.compact(self.compacted)?;
        }
        Ok(())
    }

    fn work(&mut self, mode: Mode) -> Result<()> {
        let mut ready = self.raft.ready();
        self.send(ready.take_messages());
        self.apply(ready.take_committed_entries())?;
        let messages = ready.take_persisted_messages();
        if mode == Mode::Pipelined {
            let own = self.nodes[self.raft.raft.id as usize - 1].clone();
            let durable = Input::Durable(ready.number(), messages);
            self.log.submit(&ready, Box::new(move || _ = own.send(durable)))?;
            self.raft.advance_append_async(ready);
            return Ok(());
        }
        self.log.persist(&ready)?;
        self.send(messages);
        let mut light = self.raft.advance_append(ready);
        light.commit_index().map_or(Ok(()), |index| self.log.commit(index))?;
        self.send(light.take_messages());
        self.apply(light.take_committed_entries())
    }

    fn run(mut self, inputs: Receiver<Input>, mode: Mode) -> Result<()> {
        loop {
            let waited = if self.raft.has_ready() { None } else { Some(inputs.recv()?) };
            for input in waited.into_iter().chain(inputs.try_iter()) {
                match input {
                    Input::Write(data) => self.raft.propose(Vec::new(), data)?,
                    Input::Message(message) => self.raft.step(*message)?,
                    Input::Durable(number, messages) => {
                        self.raft.on_persist_ready(number);
                        self.send(messages);
                    }
                    Input::Stop => return Ok(()),
                }
            }
            if self.raft.has_ready() {
                self.work(mode)?;
            }
        }
    }
}

pub(crate) struct Cluster {
    nodes: Vec<Sender<Input>>,
    applied: Receiver<()>,
    threads: Vec<JoinHandle<Result<()>>>,
}

impl Cluster {
    /// Returns once node 1 leads.
    pub(crate) fn start<L: Log>(
        dir: &Path,
        mode: Mode,
        open: fn(&Path) -> Result<L>,
    ) -> Result<Self> {
        let (nodes, inputs): (Vec<_>, Vec<_>) = (0..3).map(|_| mpsc::channel()).unzip();
        let (clients, applied) = mpsc::channel();
        let mut cluster = Self { nodes, applied, threads: Vec::new() };
        for (inputs, id) in inputs.into_iter().zip(1..) {
            let log = open(&dir.join(id.to_string()))?;
            let (nodes, clients) = (cluster.nodes.clone(), clients.clone());
            cluster.threads.push(thread::spawn(move || {
                let config = Config {
                    id,
                    max_size_per_msg: 1 << 20,
                    batch_append: true,
                    ..Config::default()
                };
                let logger = slog::Logger::root(slog::Discard, slog::o!());
                let mut raft = RawNode::new(&config, log.storage(), &logger)?;
                if id == 1 {
                    raft.campaign()?;
                }
                Node { log, raft, nodes, clients, compacted: 0 }.run(inputs, mode)
            }));
        }
        // The leader's first entry is empty.
        cluster.await_commit().map(|()| cluster)
    }

    pub(crate) fn write(&self, data: Vec<u8>) -> Result<()> {
        Ok(self.nodes[0].send(Input::Write(data)).map_err(|_| "the leader has stopped")?)
    }

    /// Waits until the leader has applied the oldest write that is under way.
    pub(crate) fn await_commit(&self) -> Result<()> {
        Ok(self.applied.recv_timeout(PATIENCE)?)
    }

    /// Fails if any node did, since two would have gone on without it.
    pub(crate) fn stop(self) -> Result<()> {
        self.nodes.iter().for_each(|node| _ = node.send(Input::Stop));
        self.threads
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| "a node panicked")?)
    }
}
