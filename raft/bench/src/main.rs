//! Committed writes a second on three raft-rs nodes in one process. Only the log differs between
//! the runs. `docs/performance.md` has the method and the figures.

mod clients;
mod cluster;
#[cfg(feature = "peers")]
mod engine;
mod logs;
mod ring;
mod turns;

use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use cluster::{Cluster, Mode};
use logs::{Cairnlog, Device, Memory};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Start = fn(&Path, usize, Mode) -> Result<Cluster>;

/// Enough for each log to go round its files.
const WARM_UP_WRITES: usize = 400_000;

const CONTENDERS: &[(&str, Start, Mode)] = &[
    ("cairnlog, blocking", Cluster::start::<Cairnlog>, Mode::Blocking),
    ("cairnlog, pipelined", Cluster::start::<Cairnlog>, Mode::Pipelined),
    #[cfg(feature = "peers")]
    ("raft-engine, blocking", Cluster::start::<engine::RaftEngine>, Mode::Blocking),
    #[cfg(feature = "peers")]
    ("raft-engine, pipelined", Cluster::start::<engine::RaftEngine>, Mode::Pipelined),
    ("bare write and sync", Cluster::start::<Device>, Mode::Blocking),
    ("memory, not durable", Cluster::start::<Memory>, Mode::Blocking),
];

fn run(args: &turns::Args) -> Result<()> {
    let dir = tempfile::tempdir_in(&args.dir)?;
    let mut clusters = Vec::new();
    for (at, &(_, start, mode)) in CONTENDERS.iter().enumerate() {
        let own = dir.path().join(at.to_string());
        std::fs::create_dir(&own)?;
        clusters.push(start(&own, args.groups, mode)?);
        clients::write(&clusters[at], 1024, |count| count < WARM_UP_WRITES)?;
    }
    let names = Vec::from_iter(CONTENDERS.iter().map(|&(name, ..)| name));
    turns::compare(args, &names, |at, clients, deadline| {
        clients::write(&clusters[at], clients, |_| Instant::now() < deadline)
    })?;
    clusters.into_iter().try_for_each(Cluster::stop)
}

fn main() -> ExitCode {
    turns::main(run)
}
