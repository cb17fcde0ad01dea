//! Committed writes a second on three raft-rs nodes in one process. Only the log differs between
//! the runs. `docs/raft.md` has the method and the figures.

mod clients;
mod cluster;
mod device;
#[cfg(feature = "peers")]
mod engine;
mod logs;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clients::Tally;
use cluster::{Cluster, Mode};
use device::Device;
use logs::{Cairnlog, Memory};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Start = fn(&Path) -> Result<Cluster>;

const USAGE: &str = "usage: cairnlog-raft-bench DIR [ROUNDS (40) [CLIENTS (64)]...]";
/// Short, since a disk's speed drifts and all must meet the same.
const TURN: Duration = Duration::from_millis(100);
/// Enough for each log to go round its files.
const WARM_UP_WRITES: usize = 250_000;

const CONTENDERS: &[(&str, Start)] = &[
    ("cairnlog, blocking", |dir| Cluster::start(dir, Mode::Blocking, Cairnlog::open)),
    ("cairnlog, pipelined", |dir| Cluster::start(dir, Mode::Pipelined, Cairnlog::open)),
    #[cfg(feature = "peers")]
    ("raft-engine, blocking", |dir| Cluster::start(dir, Mode::Blocking, engine::open)),
    #[cfg(feature = "peers")]
    ("raft-engine, pipelined", |dir| Cluster::start(dir, Mode::Pipelined, engine::open)),
    ("bare write and sync", |dir| Cluster::start(dir, Mode::Blocking, Device::open)),
    ("memory, not durable", |dir| Cluster::start(dir, Mode::Blocking, Memory::open)),
];

fn compare(clusters: &[Cluster], rounds: usize, clients: usize) -> Result<()> {
    let mut tallies = Vec::from_iter(clusters.iter().map(|_| Tally::default()));
    let mut order = Vec::from_iter(0..clusters.len());
    for _ in 0..rounds {
        fastrand::shuffle(&mut order);
        for &at in &order {
            tallies[at].turn(&clusters[at], clients, |time, count| count == 0 || time < TURN)?;
        }
    }
    println!(
        "\n| {clients} clients | writes/s | quartiles of turns | p50 µs | p99 µs | CPU µs a write |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for ((name, _), Tally { mut latencies, mut rates, time, cpu }) in CONTENDERS.iter().zip(tallies)
    {
        latencies.sort();
        rates.sort_by(f64::total_cmp);
        let writes = latencies.len();
        let [p50, p99] = [50, 99].map(|share| latencies[writes * share / 100].as_micros());
        let [low, middle, high] = [1, 2, 3].map(|quarter| rates[rounds * quarter / 4]);
        let (rate, cpu) =
            (writes as f64 / time.as_secs_f64(), cpu.as_secs_f64() * 1e6 / writes as f64);
        println!(
            "| {name} | {rate:.0} | {low:.0}, {middle:.0}, {high:.0} | {p50} | {p99} | {cpu:.1} |"
        );
    }
    Ok(())
}

fn run(args: &[String]) -> Result<()> {
    let (dir, numbers) = args.split_first().ok_or(USAGE)?;
    let number =
        |text: &String| text.parse().ok().filter(|n| (1..=10_000).contains(n)).ok_or(USAGE);
    let numbers = numbers.iter().map(number).collect::<std::result::Result<Vec<usize>, _>>()?;
    let (&rounds, clients) = numbers.split_first().unwrap_or((&40, &[]));
    let dir = tempfile::tempdir_in(dir)?;
    let mut clusters = Vec::new();
    for (at, (_, start)) in CONTENDERS.iter().enumerate() {
        let own = dir.path().join(at.to_string());
        std::fs::create_dir(&own)?;
        clusters.push(start(&own)?);
        Tally::default().turn(&clusters[at], 1024, |_, count| count < WARM_UP_WRITES)?;
    }
    for &clients in if clients.is_empty() { &[64] } else { clients } {
        compare(&clusters, rounds, clients)?;
    }
    clusters.into_iter().try_for_each(Cluster::stop)
}

fn main() -> ExitCode {
    run(&Vec::from_iter(std::env::args().skip(1))).map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
