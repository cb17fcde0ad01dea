//! Three nodes in one thread, each on its own simulated machine, with seeded power cuts and a
//! network that loses, repeats and reorders.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use cairnlog::sim::{Fault, Sim};
use cairnlog::{Disk, Result};
use cairnlog_disk::internal::SimExt;
use fastrand::Rng;
use raft::prelude::{ConfChange, ConfChangeType};

use super::member::{Member, World};
use crate::support::{self, Seed};

struct Machine {
    running: Option<(Disk, Member)>,
    /// The round in which it starts again, or is reachable again.
    away_until: u32,
    sim: Sim,
}

struct Cluster {
    machines: Vec<Machine>,
    world: World,
    rng: Rng,
    round: u32,
    crashes: u64,
}

/// Runs `work`, which may fail only because its process has died. Raft panics if a read does.
fn mortal<T>(sim: &Sim, disk: &Disk, work: impl FnOnce() -> Result<T>) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    let unread = |text: &String| text.starts_with("unexpected error");
    match outcome {
        Err(panic) if sim.is_alive(disk) || !panic.downcast_ref().is_some_and(unread) => {
            resume_unwind(panic)
        }
        Ok(done) if sim.is_alive(disk) => Some(done.unwrap()),
        _ => None,
    }
}

fn propose(member: &mut Member, rng: &mut Rng) {
    // Raft drops what comes at a bad time.
    if rng.u8(..20) == 0 {
        let kinds = [ConfChangeType::AddLearnerNode, ConfChangeType::RemoveNode];
        let change = ConfChange {
            change_type: kinds[rng.usize(..2)] as _,
            node_id: 9,
            ..ConfChange::default()
        };
        _ = member.node.propose_conf_change(Vec::new(), change);
    } else {
        let mut data = rng.u64(..).to_le_bytes().to_vec();
        data.resize(rng.usize(..3000), 7);
        _ = member.node.propose(vec![rng.u8(..); rng.usize(..3)], data);
    }
}

impl Cluster {
    fn new(seed: u64) -> Self {
        let machine = |n| Machine { running: None, away_until: 0, sim: Sim::new(seed * 3 + n) };
        let (world, rng) = (World::default(), Rng::with_seed(seed));
        Self { machines: (0..3).map(machine).collect(), world, rng, round: 0, crashes: 0 }
    }

    fn strike(&mut self) {
        let (rng, machine) = (&mut self.rng.fork(), &mut self.machines[self.rng.usize(..3)]);
        match rng.u16(..300) {
            0 => self.machines.iter().for_each(|machine| machine.sim.power_cut()),
            1 | 2 => machine.sim.power_cut(),
            3..8 => machine.sim.fault_at(rng.u64(..80), Fault::PowerCut),
            8 => machine.sim.fault_at(rng.u64(..80), Fault::Kill),
            9..12 => machine.away_until = self.round + rng.u32(20..80),
            _ => {}
        }
    }

    fn run_round(&mut self, stormy: bool) {
        self.round += 1;
        if stormy {
            self.strike();
        }
        let Self { machines, world, rng, round, crashes } = self;
        let mut mail = std::mem::take(&mut world.mail);
        let present =
            |id: u64| machines.get(id as usize - 1).is_some_and(|m| m.away_until <= *round);
        mail.retain(|(message, _)| present(message.from) && present(message.to));
        if stormy {
            rng.shuffle(&mut mail);
            world.mail.extend(mail.iter().filter(|_| rng.u8(..20) == 0).cloned());
            mail.retain(|_| rng.u8(..20) > 0);
        }
        for (machine, id) in machines.iter_mut().zip(1..) {
            let sim = &machine.sim;
            if machine.running.is_none() && machine.away_until <= *round {
                let disk = sim.process();
                let member = mortal(sim, &disk, || Member::boot(disk.clone(), id, rng, world));
                machine.running = member.map(|member| (disk, member));
            }
            let Some((disk, member)) = &mut machine.running else { continue };
            let lived = mortal(sim, disk, || {
                for letter in mail.extract_if(.., |(message, _)| message.to == id) {
                    member.deliver(letter)?;
                }
                member.tick();
                if stormy && member.leads() && rng.bool() {
                    propose(member, rng);
                }
                if stormy && rng.u16(..300) == 0 {
                    _ = member.node.request_snapshot();
                }
                member.work(world)?;
                member.snapshot(stormy && rng.u8(..40) == 0, rng.u64(..4))?;
                // The disk lags, so that a pipeline has much to lose.
                match rng.u8(..4) {
                    0 => sim.advance(Duration::from_millis(100)),
                    steps => (1..steps).for_each(|_| _ = sim.step()),
                }
                Ok(())
            });
            if lived.is_none() {
                (machine.running, machine.away_until) = (None, *round + rng.u32(..40));
                *crashes += 1;
            }
        }
    }

    /// Whether each node has applied all that any ever did, and all that the leader has.
    fn has_converged(&self) -> bool {
        let members: Vec<_> =
            self.machines.iter().flat_map(|m| &m.running).map(|(_, m)| m).collect();
        let last = self.world.chosen.last_key_value().map(|(&index, _)| index);
        let is_current =
            |m: &&Member| Some(m.applied) == last && m.node.raft.raft_log.last_index() == m.applied;
        members.len() == 3 && members.iter().any(|m| m.leads()) && members.iter().all(is_current)
    }

    fn run(&mut self) {
        (0..800).for_each(|_| self.run_round(true));
        self.machines.iter().for_each(|machine| machine.sim.clear_faults());
        // The last word is what the disks hold.
        self.machines.iter().for_each(|machine| machine.sim.power_cut());
        self.run_round(false);
        while !self.has_converged() {
            let nodes = self.machines.iter().flat_map(|machine| &machine.running);
            assert!(
                self.round < 3000,
                "the nodes do not converge: {:?}",
                Vec::from_iter(nodes.map(|(_, member)| member.describe()))
            );
            self.run_round(false);
        }
        assert!(self.machines.iter().all(|machine| machine.sim.panicked_tasks() == 0));
    }
}

#[test]
fn power_cuts_lose_no_applied_entry_and_break_no_promise() {
    let mut seen = [0; 4];
    for seed in support::seeds(16) {
        let (_seed, mut cluster) = (Seed(seed), Cluster::new(seed));
        cluster.run();
        let World { chosen, installs, truncations, .. } = cluster.world;
        let counts = [chosen.len() as u64, cluster.crashes, installs, truncations];
        seen = std::array::from_fn(|at| seen[at] + counts[at]);
    }
    println!("entries, crashes, installs and truncations: {seen:?}");
    assert!(support::seeds(16).count() == 1 || seen.iter().all(|&count| count > 0), "{seen:?}");
}

#[test]
fn seed_replays_exactly() {
    let trace = || {
        let mut cluster = Cluster::new(0);
        (0..300).for_each(|_| cluster.run_round(true));
        Vec::from_iter(cluster.machines.iter().map(|machine| machine.sim.trace()))
    };
    assert_eq!(trace(), trace());
}
