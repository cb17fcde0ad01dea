//! Three nodes, each a thread, joined by channels, and one thread for the clients. Nothing is lost
//! and nobody fails, so no node ticks.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use raft::StateRole;
use raft::prelude::{Config, Entry, Message, RawNode};
use rustix::time::{ClockId, clock_gettime};

use crate::Result;
use crate::logs::Log;

const WRITE_BYTES: usize = 256;
const WARM_UP: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(30);
/// Each node compacts when it has twice this many entries.
const KEPT_ENTRIES: u64 = 50_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Blocking,
    Pipelined,
}

#[derive(Clone, Copy)]
pub(crate) struct Load {
    /// Each has one write under way at all times.
    pub(crate) clients: usize,
    pub(crate) time: Duration,
}

#[derive(Clone, Copy)]
pub(crate) struct Figures {
    pub(crate) rate: f64,
    pub(crate) p50: Duration,
    pub(crate) p99: Duration,
    pub(crate) cores: f64,
    /// The share of its time that the leader's thread spent handing a `Ready` to the log.
    pub(crate) persisting: f64,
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
    persisting: Duration,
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
        let (messages, began) = (ready.take_persisted_messages(), Instant::now());
        if mode == Mode::Pipelined {
            let own = self.nodes[self.raft.raft.id as usize - 1].clone();
            let durable = Input::Durable(ready.number(), messages);
            self.log.submit(&ready, Box::new(move || _ = own.send(durable)))?;
            self.persisting += began.elapsed();
            self.raft.advance_append_async(ready);
            return Ok(());
        }
        self.log.persist(&ready)?;
        self.persisting += began.elapsed();
        self.send(messages);
        let mut light = self.raft.advance_append(ready);
        light.commit_index().map_or(Ok(()), |index| self.log.commit(index))?;
        self.send(light.take_messages());
        self.apply(light.take_committed_entries())
    }

    /// Gives the share of its time that it spent persisting.
    fn run(mut self, inputs: Receiver<Input>, mode: Mode) -> Result<f64> {
        let began = Instant::now();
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
                    Input::Stop => return Ok(self.persisting.div_duration_f64(began.elapsed())),
                }
            }
            if self.raft.has_ready() {
                self.work(mode)?;
            }
        }
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

fn drive(leader: &Sender<Input>, applied: &Receiver<()>, load: Load) -> Result<Figures> {
    let (mut under_way, mut latencies) = (VecDeque::new(), Vec::new());
    let mut run = |time: Duration, latencies: &mut Vec<Duration>| -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < time {
            while under_way.len() < load.clients {
                let mut data = vec![0; WRITE_BYTES];
                fastrand::fill(&mut data);
                under_way.push_back(Instant::now());
                leader.send(Input::Write(data)).map_err(|_| "the leader has stopped")?;
            }
            applied.recv_timeout(PATIENCE)?;
            latencies.extend(under_way.pop_front().map(|sent| sent.elapsed()));
        }
        Ok(())
    };
    // The leader's first entry is empty.
    applied.recv_timeout(PATIENCE)?;
    run(WARM_UP, &mut Vec::new())?;
    let (began, cpu) = (Instant::now(), cpu_time());
    run(load.time, &mut latencies)?;
    let (took, cpu) = (began.elapsed(), cpu_time() - cpu);
    latencies.sort();
    let (count, cores) = (latencies.len(), cpu.div_duration_f64(took));
    let (rate, p50, p99) =
        (count as f64 / took.as_secs_f64(), latencies[count / 2], latencies[count * 99 / 100]);
    Ok(Figures { rate, p50, p99, cores, persisting: 0.0 })
}

pub(crate) fn measure<L: Log>(
    dir: &Path,
    load: Load,
    mode: Mode,
    open: fn(&Path) -> Result<L>,
) -> Result<Figures> {
    let logs: Vec<L> = (1..=3).map(|id| open(&dir.join(id.to_string()))).collect::<Result<_>>()?;
    let (nodes, inputs): (Vec<_>, Vec<_>) = logs.iter().map(|_| mpsc::channel()).unzip();
    let (clients, applied) = mpsc::channel();
    thread::scope(|scope| {
        let spawn = |((log, inputs), id): ((L, _), u64)| {
            let (nodes, clients) = (nodes.clone(), clients.clone());
            scope.spawn(move || {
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
                Node { log, raft, nodes, clients, compacted: 0, persisting: Duration::ZERO }
                    .run(inputs, mode)
            })
        };
        let threads = Vec::from_iter(logs.into_iter().zip(inputs).zip(1..).map(spawn));
        let figures = drive(&nodes[0], &applied, load);
        nodes.iter().for_each(|node| _ = node.send(Input::Stop));
        let shares =
            threads.into_iter().map(|thread| thread.join().map_err(|_| "a node panicked")?);
        let persisting = shares.collect::<Result<Vec<_>>>()?[0];
        Ok(Figures { persisting, ..figures? })
    })
}
