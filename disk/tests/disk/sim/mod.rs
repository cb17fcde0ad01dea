//! The simulation itself: all that it promises can happen, and nothing else does.

mod deaths;
mod faults;
mod histories;
mod names;
mod power_cuts;
mod scheduling;
mod scripting;

use std::collections::BTreeSet;
use std::sync::Arc;

use cairnlog_disk::sim::{Config, Sim};
use cairnlog_disk::{Disk, File, Open};

use crate::rig::p;

/// A machine with the durable file `/f`, and a process that has it open.
fn with_file(config: Config, bytes: &[u8], how: Open) -> (Sim, Disk, Arc<dyn File>) {
    let sim = Sim::with(config);
    sim.write("/f", bytes).unwrap();
    let disk = sim.process();
    let file = disk.open(p("/f"), how).unwrap();
    (sim, disk, file)
}

fn calm() -> Config {
    Config::new(0).in_order()
}

/// All that `history` returns, over many seeds.
fn outcomes<T: Ord>(history: impl FnMut(u64) -> T) -> BTreeSet<T> {
    (0..600).map(history).collect()
}

fn set<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    items.into_iter().collect()
}

/// The byte that fills each 512-byte sector of `/f`.
fn sectors(sim: &Sim) -> Vec<u8> {
    let bytes = sim.read("/f").unwrap();
    assert!(bytes.chunks(512).all(|sector| sector[1..] == sector[..sector.len() - 1]), "torn");
    bytes.into_iter().step_by(512).collect()
}
