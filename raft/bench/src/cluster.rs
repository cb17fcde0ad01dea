//! Three nodes, each a thread that drives all groups, joined by channels. The groups' leaders are
//! spread over the nodes. Nothing is lost and nobody fails, so no node ticks.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use raft::StateRole;
use raft::prelude::{Config, Entry, Message, RawNode};

use crate::Result;
use crate::logs::Log;

const PATIENCE: Duration = Duration::from_secs(30);
/// Each node keeps from this many entries, in all groups together, to twice as many.
const KEPT_ENTRIES: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Blocking,
    Pipelined,
}

/// Each with the number of its group.
type Mail = Vec<(usize, Message)>;

enum Input {
    Writes(Vec<(usize, Vec<u8>)>),
    Mail(Mail),
    /// The number of each group's `Ready`, and the messages that waited for those.
    Durable(Vec<(usize, u64)>, Mail),
    Stop,
}

struct Node<L: Log> {
    log: L,
    groups: Vec<RawNode<L::Storage>>,
    /// The groups that may have a `Ready`.
    stirred: Vec<usize>,
    nodes: Vec<Sender<Input>>,
    /// Hears the first 8 bytes of each entry that a leader applies.
    clients: Sender<Vec<u64>>,
    answers: Vec<u64>,
    /// Each group's applied index at the last compaction, and the entries applied since.
    marks: Vec<u64>,
    since_marks: usize,
}

fn post(mail: &mut Mail, group: usize, messages: Vec<Message>) {
    mail.extend(messages.into_iter().map(|message| (group, message)));
}

impl<L: Log> Node<L> {
    /// Sends the messages, and the answers that have gathered.
    fn send(&mut self, mail: Mail) {
        let mut sorted = [const { Mail::new() }; 3];
        mail.into_iter().for_each(|letter| sorted[letter.1.to as usize - 1].push(letter));
        for (node, mail) in self.nodes.iter().zip(sorted).filter(|(_, mail)| !mail.is_empty()) {
            _ = node.send(Input::Mail(mail));
        }
        if !self.answers.is_empty() {
            _ = self.clients.send(std::mem::take(&mut self.answers));
        }
    }

    fn apply(&mut self, group: usize, entries: Vec<Entry>) {
        let (raft, Some(last)) = (&mut self.groups[group], entries.last()) else { return };
        raft.advance_apply_to(last.index);
        self.since_marks += entries.len();
        if raft.raft.state == StateRole::Leader {
            let tag =
                |entry: &Entry| entry.data.first_chunk().map_or(0, |&it| u64::from_le_bytes(it));
            self.answers.extend(entries.iter().map(tag));
        }
    }

    fn compact_if_due(&mut self) -> Result<()> {
        if self.since_marks >= KEPT_ENTRIES {
            // No snapshot could be sent, so a leader keeps what its slowest follower lacks.
            let mark = |RawNode { raft, .. }: &RawNode<_>| {
                let followers = raft.prs().iter().filter(|_| raft.state == StateRole::Leader);
                followers.map(|(_, it)| it.matched).fold(raft.raft_log.applied, u64::min)
            };
            let marks = self.groups.iter().map(mark).collect();
            self.log.compact(&std::mem::replace(&mut self.marks, marks))?;
            self.since_marks = 0;
        }
        Ok(())
    }

    fn work(&mut self, mode: Mode) -> Result<()> {
        let mut stirred = std::mem::take(&mut self.stirred);
        stirred.sort_unstable();
        stirred.dedup();
        stirred.retain(|&group| self.groups[group].has_ready());
        let (mut readies, mut early, mut late) =
            (Vec::with_capacity(stirred.len()), Mail::new(), Mail::new());
        for &group in &stirred {
            let mut ready = self.groups[group].ready();
            post(&mut early, group, ready.take_messages());
            post(&mut late, group, ready.take_persisted_messages());
            self.apply(group, ready.take_committed_entries());
            readies.push((group, ready));
        }
        self.send(early);
        self.stirred = stirred;
        if readies.is_empty() {
            return Ok(());
        } else if mode == Mode::Pipelined {
            let own = self.nodes[self.groups[0].raft.id as usize - 1].clone();
            let numbers = readies.iter().map(|(group, ready)| (*group, ready.number())).collect();
            self.log
                .submit(&readies, Box::new(move || _ = own.send(Input::Durable(numbers, late))))?;
            for (group, ready) in readies {
                self.groups[group].advance_append_async(ready);
            }
            return self.compact_if_due();
        }
        self.log.persist(&readies)?;
        for (group, ready) in readies {
            let mut light = self.groups[group].advance_append(ready);
            light.commit_index().map_or(Ok(()), |index| self.log.commit(group, index))?;
            post(&mut late, group, light.take_messages());
            self.apply(group, light.take_committed_entries());
        }
        self.send(late);
        self.compact_if_due()
    }

    fn stir(&mut self, group: usize) -> &mut RawNode<L::Storage> {
        self.stirred.push(group);
        &mut self.groups[group]
    }

    fn run(mut self, inputs: Receiver<Input>, mode: Mode) -> Result<()> {
        loop {
            let waited = if self.stirred.is_empty() { Some(inputs.recv()?) } else { None };
            for input in waited.into_iter().chain(inputs.try_iter()) {
                match input {
                    Input::Writes(writes) => {
                        for (group, data) in writes {
                            self.stir(group).propose(Vec::new(), data)?;
                        }
                    }
                    Input::Mail(mail) => {
                        for (group, message) in mail {
                            self.stir(group).step(message)?;
                        }
                    }
                    Input::Durable(numbers, mail) => {
                        for (group, number) in numbers {
                            self.stir(group).on_persist_ready(number);
                        }
                        self.send(mail);
                    }
                    Input::Stop => return Ok(()),
                }
            }
            self.work(mode)?;
        }
    }
}

pub(crate) struct Cluster {
    pub(crate) groups: usize,
    nodes: Vec<Sender<Input>>,
    applied: Receiver<Vec<u64>>,
    threads: Vec<JoinHandle<Result<()>>>,
}

impl Cluster {
    /// Returns once each group has its leader.
    pub(crate) fn start<L: Log>(dir: &Path, groups: usize, mode: Mode) -> Result<Self> {
        let (nodes, inputs): (Vec<_>, Vec<_>) = (0..3).map(|_| mpsc::channel()).unzip();
        let (clients, applied) = mpsc::channel();
        let mut cluster = Self { groups, nodes, applied, threads: Vec::new() };
        for (inputs, id) in inputs.into_iter().zip(1..) {
            let log = L::open(&dir.join(id.to_string()), groups)?;
            let (nodes, clients) = (cluster.nodes.clone(), clients.clone());
            cluster.threads.push(thread::spawn(move || {
                let config = Config {
                    id,
                    max_size_per_msg: 1 << 20,
                    batch_append: true,
                    ..Config::default()
                };
                let logger = slog::Logger::root(slog::Discard, slog::o!());
                let start = |group| RawNode::new(&config, log.storage(group), &logger);
                let (marks, groups) =
                    (vec![0; groups], (0..groups).map(start).collect::<raft::Result<_>>()?);
                let (stirred, answers, since_marks) = Default::default();
                let mut node =
                    Node { log, groups, stirred, nodes, clients, answers, marks, since_marks };
                for group in (id as usize - 1..node.groups.len()).step_by(3) {
                    node.stir(group).campaign()?;
                }
                node.run(inputs, mode)
            }));
        }
        // A leader's first entry is empty.
        let mut leaders = 0;
        while leaders < groups {
            leaders += cluster.await_commits()?.len();
        }
        Ok(cluster)
    }

    /// Gives each write to the leader of its group.
    pub(crate) fn write(&self, writes: impl Iterator<Item = (usize, Vec<u8>)>) -> Result<()> {
        let mut sorted = [const { Vec::new() }; 3];
        writes.for_each(|write| sorted[write.0 % 3].push(write));
        for (node, writes) in self.nodes.iter().zip(sorted).filter(|(_, it)| !it.is_empty()) {
            node.send(Input::Writes(writes)).map_err(|_| "a node has stopped")?;
        }
        Ok(())
    }

    /// Waits until a leader has applied some writes, and gives the first 8 bytes of each.
    pub(crate) fn await_commits(&self) -> Result<Vec<u64>> {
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
