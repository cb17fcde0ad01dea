//! The command line, and the turns in which the clusters are measured. Both benchmarks use it.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::Result;

pub(crate) const WRITE_BYTES: usize = 256;
/// Short, since a disk's speed drifts and all must meet the same.
const TURN: Duration = Duration::from_millis(100);
const USAGE: &str = "arguments: [--groups GROUPS (1)] DIR [ROUNDS (40) [CLIENTS (64)]...]";

pub(crate) struct Args {
    pub(crate) groups: usize,
    pub(crate) dir: PathBuf,
    rounds: usize,
    clients: Vec<usize>,
}

fn parse(args: &[String]) -> Result<Args> {
    let number =
        |text: &String| text.parse().ok().filter(|n| (1..=10_000).contains(n)).ok_or(USAGE);
    let (groups, args) = match args {
        [option, groups, rest @ ..] if option == "--groups" => (number(groups)?, rest),
        _ => (1, args),
    };
    let (dir, numbers) = args.split_first().ok_or(USAGE)?;
    let numbers = numbers.iter().map(number).collect::<std::result::Result<Vec<usize>, _>>()?;
    let (&rounds, clients) = numbers.split_first().unwrap_or((&40, &[]));
    let clients = if clients.is_empty() { vec![64] } else { clients.to_vec() };
    Ok(Args { groups, dir: dir.into(), rounds, clients })
}

pub(crate) fn main(run: fn(&Args) -> Result<()>) -> ExitCode {
    match parse(&Vec::from_iter(std::env::args().skip(1))).and_then(|args| run(&args)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// All that one cluster's turns came to.
#[derive(Default)]
struct Tally {
    latencies: Vec<Duration>,
    /// The writes a second of each turn.
    rates: Vec<f64>,
    time: Duration,
    cpu: Duration,
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// Prints a table for each number of clients. `turn` has that many write to the cluster with that
/// number until the deadline, waits for the last writes, and gives the latency of each.
pub(crate) fn compare(
    args: &Args,
    names: &[&str],
    mut turn: impl FnMut(usize, usize, Instant) -> Result<Vec<Duration>>,
) -> Result<()> {
    for &clients in &args.clients {
        let mut tallies = Vec::from_iter(names.iter().map(|_| Tally::default()));
        let mut order = Vec::from_iter(0..names.len());
        for _ in 0..args.rounds {
            fastrand::shuffle(&mut order);
            for &at in &order {
                let (tally, began, cpu) = (&mut tallies[at], Instant::now(), cpu_time());
                let latencies = turn(at, clients, began + TURN)?;
                let took = began.elapsed();
                (tally.time, tally.cpu) = (tally.time + took, tally.cpu + (cpu_time() - cpu));
                tally.rates.push(latencies.len() as f64 / took.as_secs_f64());
                tally.latencies.extend(latencies);
            }
        }
        println!(
            "\n| {clients} clients | writes/s | quartiles of turns | p50 µs | p99 µs | CPU µs a write |"
        );
        println!("|---|--:|--:|--:|--:|--:|");
        names.iter().zip(tallies).for_each(|(name, tally)| print(name, tally));
    }
    Ok(())
}

fn print(name: &str, Tally { mut latencies, mut rates, time, cpu }: Tally) {
    latencies.sort();
    rates.sort_by(f64::total_cmp);
    let writes = latencies.len();
    let [p50, p99] = [50, 99].map(|share| latencies[writes * share / 100].as_micros());
    let [low, middle, high] = [1, 2, 3].map(|quarter| rates[rates.len() * quarter / 4]);
    let (rate, cpu) = (writes as f64 / time.as_secs_f64(), cpu.as_secs_f64() * 1e6 / writes as f64);
    println!(
        "| {name} | {rate:.0} | {low:.0}, {middle:.0}, {high:.0} | {p50} | {p99} | {cpu:.1} |"
    );
}
