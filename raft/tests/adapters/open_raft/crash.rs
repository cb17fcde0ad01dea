//! Seeded histories of all that openraft asks, cut by power failures and kills. After each, the
//! storage must be as it was after some call, no earlier than the last that promised durability.

use cairnlog::sim::Fault;
use cairnlog_disk::internal::SimExt;
use fastrand::Rng;

use super::*;
use crate::support::Seed;

#[derive(Clone, Debug, Default, PartialEq)]
struct Stored {
    vote: Option<Leader>,
    purged: Option<Id>,
    log: Vec<Id>,
    snapshot: Option<Id>,
}

#[derive(Clone, Debug, Default)]
struct Model {
    stored: Stored,
    /// The state after the purged entries.
    base: u64,
}

impl Model {
    fn next_index(&self) -> u64 {
        self.stored.purged.next_index() + self.stored.log.len() as u64
    }

    fn offset(&self, index: u64) -> usize {
        (index - self.stored.purged.next_index()) as usize
    }

    fn state_before(&self, index: u64) -> u64 {
        digest(self.base, &self.stored.log[..self.offset(index)])
    }

    fn id(&self, index: u64) -> Id {
        self.stored.log[self.offset(index)]
    }

    fn purge(&mut self, through: Id) {
        if self.stored.purged < Some(through) {
            self.base = self.state_before(through.index + 1);
            self.stored.log.drain(..=self.offset(through.index));
            self.stored.purged = Some(through);
        }
    }
}

struct History {
    rng: Rng,
    /// What a crash may leave, oldest first.
    possible: Vec<Model>,
    term: u64,
}

impl History {
    fn now(&self) -> Model {
        self.possible.last().unwrap().clone()
    }

    /// Makes a call that leads to `model`.
    fn call(
        &mut self,
        model: Model,
        durable: bool,
        call: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        self.possible.push(model);
        call()?;
        if durable {
            self.possible.drain(..self.possible.len() - 1);
        }
        Ok(())
    }

    fn elect(&mut self, node: &mut Node) -> io::Result<()> {
        self.term += 1;
        let (mut model, vote) = (self.now(), Vote::new_committed(self.term, self.rng.u64(1..4)));
        model.stored.vote = Some(vote.leader_id);
        self.call(model, true, || node.save_vote(vote))
    }

    fn step(&mut self, node: &mut Node) -> io::Result<()> {
        let mut model = self.now();
        let Some(leader) = model.stored.vote else { return self.elect(node) };
        let (open, next) = (node.applied().next_index(), model.next_index());
        match self.rng.u8(..16) {
            0..6 => {
                let new = ids(leader.term, leader.node_id, next..next + self.rng.u64(1..6));
                let entries = new.iter().map(|&id| entry(id, self.rng.usize(..6000))).collect();
                model.stored.log.extend(new);
                let wait = self.rng.bool();
                self.call(model, wait, || node.submit(entries, wait))
            }
            6 | 7 if open < next => {
                self.elect(node)?;
                let mut model = self.now();
                model.stored.log.truncate(model.offset(self.rng.u64(open..next)));
                let last = model.stored.log.last().copied().or(model.stored.purged);
                self.call(model, false, || {
                    node.disk.block_on(calls::truncate_after(&mut node.log, last))
                })
            }
            8..11 if open < next => node.commit(model.id(self.rng.u64(open..next))),
            11 | 12 if node.applied() > model.stored.snapshot => {
                model.stored.snapshot = node.applied();
                let taken = || node.snapshot()?.map(drop).ok_or(io::Error::other("given up"));
                self.call(model, true, taken)
            }
            13 | 14 if model.stored.snapshot > model.stored.purged => {
                let spare = model.stored.purged.next_index()..model.stored.snapshot.next_index();
                let through = model.id(self.rng.u64(spare));
                model.purge(through);
                self.call(model, false, || node.purge(through))
            }
            15 => self.install(node, open),
            _ => Ok(()),
        }
    }

    fn install(&mut self, node: &mut Node, open: u64) -> io::Result<()> {
        self.elect(node)?;
        let mut model = self.now();
        let (index, leader) =
            (self.rng.u64(open..model.next_index() + 4), model.stored.vote.unwrap());
        let last = if index < model.next_index() && self.rng.bool() {
            model.id(index)
        } else {
            let last = Id::new(leader, index);
            (model.base, model.stored.purged, model.stored.log) =
                (self.rng.u64(..), Some(last), vec![]);
            last
        };
        model.stored.snapshot = Some(last);
        let chunks = leaders_snapshot(last, model.state_before(index + 1));
        self.call(model.clone(), true, || {
            node.disk.block_on(calls::before_install(&mut node.log, last))?;
            node.install(&chunks)
        })?;
        model.purge(last);
        self.call(model, false, || node.purge(last))
    }

    fn check(&mut self, node: &mut Node) -> io::Result<()> {
        let found = Stored {
            vote: node.vote().map(|vote| vote.leader_id),
            purged: node.purged()?,
            log: node.ids()?,
            snapshot: node.current_snapshot()?,
        };
        let model = self.possible.iter().find(|model| model.stored == found).cloned();
        let model = model.unwrap_or_else(|| panic!("{found:?} is none of {:#?}", self.possible));
        assert!(node.applied() >= found.snapshot);
        assert_eq!(node.state.get(), model.state_before(node.applied().next_index()));
        self.possible = vec![model];
        Ok(())
    }

    /// Runs until the process dies.
    fn live(&mut self, sim: &Sim) -> io::Result<std::convert::Infallible> {
        let mut node = Node::boot(sim)?;
        self.check(&mut node)?;
        loop {
            self.step(&mut node)?;
        }
    }
}

#[test]
fn crash_leaves_a_state_that_was_passed_and_keeps_what_was_promised() {
    for seed in support::seeds(40) {
        let (_seed, sim) = (Seed(seed), Sim::new(seed));
        let mut history =
            History { rng: Rng::with_seed(seed), possible: vec![Model::default()], term: 0 };
        for _ in 0..12 {
            let fault = if history.rng.u8(..4) == 0 { Fault::Kill } else { Fault::PowerCut };
            sim.fault_at(history.rng.u64(..600), fault);
            let Err(error) = history.live(&sim);
            assert!(!sim.take_faults().is_empty(), "{error}");
        }
        history.check(&mut Node::boot(&sim).unwrap()).unwrap();
        assert_eq!(sim.panicked_tasks(), 0);
    }
}
