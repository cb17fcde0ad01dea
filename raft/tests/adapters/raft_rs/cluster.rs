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
use super::rot::{self, Rot};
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
    /// Present if the disks rot too.
    rot: Option<Rot>,
}

/// Runs `work`, which may fail only because its process has died, or has met damage if its disk
/// `is_rotten`. Raft panics if a read does.
fn mortal<T>(
    sim: &Sim,
    disk: &Disk,
    is_rotten: bool,
    work: impl FnOnce() -> Result<T>,
) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    let unread = |text: &String| text.starts_with("unexpected error");
    let is_damage = match &outcome {
        Ok(done) => done.as_ref().is_err_and(rot::is_its_doing),
        Err(panic) => panic.downcast_ref().is_some_and(unread),
    };
    if is_rotten && is_damage {
        sim.kill(disk);
    }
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
        Self {
            machines: (0..3).map(machine).collect(),
            world,
            rng,
            round: 0,
            crashes: 0,
            rot: None,
        }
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
        self.tend_rot(stormy);
        let Self { machines, world, rng, round, crashes, rot } = self;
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
            let (sim, victim) = (&machine.sim, rot.as_ref().and_then(Rot::victim));
            let is_rotten = victim == Some(id as usize - 1);
            if machine.running.is_none() && machine.away_until <= *round && !is_rotten {
                let disk = sim.process();
                let member =
                    mortal(sim, &disk, false, || Member::boot(disk.clone(), id, rng, world));
                member
                    .iter()
                    .filter(|_| rot.is_some())
                    .for_each(|it| it.assert_invents_nothing(world));
                machine.running = member.map(|member| (disk, member));
            }
            let Some((disk, member)) = &mut machine.running else { continue };
            let lived = mortal(sim, disk, is_rotten, || {
                for letter in mail.extract_if(.., |(message, _)| message.to == id) {
                    member.deliver(letter)?;
                }
                member.tick();
                // A node whose damaged entries were never committed waits until the others compact.
                let stormy = stormy || victim.is_some();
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

    /// Damages one node at a time, and heals it: while it runs, or before it starts again.
    fn tend_rot(&mut self, stormy: bool) {
        let Self { machines, world, rng, round, rot: Some(rot), .. } = self else { return };
        let Some(victim) = rot.victim() else {
            let victim = rng.usize(..3);
            if stormy && rng.u8(..30) == 0 && machines[victim].running.is_some() {
                rot.strike(victim, &machines[victim].sim, rng);
            }
            return;
        };
        if rng.u8(..10) > 0 {
            return;
        }
        let Machine { running, away_until, sim } = &machines[victim];
        let others = Vec::from_iter(machines.iter().filter(|it| !std::ptr::eq(&it.sim, sim)));
        let peers = Vec::from_iter(others.iter().map(|it| &it.sim));
        if stormy && rng.bool() {
            sim.fault_at(rng.u64(..150), Fault::PowerCut);
        }
        if let Some((disk, member)) = running {
            mortal(sim, disk, true, || rot.heal_running(member.store(), disk, &peers));
            member.assert_invents_nothing(world);
        } else if away_until <= round {
            let (disk, stores) = (sim.process(), others.iter().flat_map(|it| &it.running));
            let stores = Vec::from_iter(stores.map(|(_, member)| member.store()));
            mortal(sim, &disk, true, || rot.heal_stopped(&disk, &peers, &stores));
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
            let sims = Vec::from_iter(self.machines.iter().map(|machine| &machine.sim));
            let left =
                self.rot.as_ref().filter(|_| self.round >= 3000).and_then(|it| it.left(&sims));
            if left.as_ref().is_some_and(rot::is_beyond_healing) {
                return println!("a member rightly stays down: {left:?}");
            }
            assert!(
                self.round < 3000,
                "the nodes do not converge:\n{left:?}\n{:?}",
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
fn rot_is_healed_through_power_cuts_and_no_node_holds_an_entry_that_the_cluster_did_not() {
    let mut seen = [0; 3];
    for seed in support::seeds(4) {
        let (_seed, mut cluster) = (Seed(seed), Cluster::new(seed));
        cluster.machines.iter().for_each(|machine| rot::found(&machine.sim));
        cluster.rot = Some(Rot::default());
        cluster.run();
        seen = std::array::from_fn(|at| seen[at] + cluster.rot.as_ref().unwrap().counts()[at]);
    }
    println!("healed while running, healed before a start, and snapshots fetched: {seen:?}");
    // A member's damage lies in the shared journal, which fails the running set at its next move.
    let expected = &seen[usize::from(crate::rerun::is_as_member())..2];
    assert!(support::seeds(4).count() == 1 || !expected.contains(&0), "{seen:?}");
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
