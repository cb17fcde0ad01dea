//! Committed writes a second on three raft-rs nodes in one process. Only the log differs between
//! the runs. `docs/raft.md` has the method and the figures.

mod cluster;
#[cfg(feature = "peers")]
mod engine;
mod logs;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use cluster::{Figures, Load, Mode, measure};
use logs::{Cairnlog, Memory};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Run = fn(&Path, Load) -> Result<Figures>;

const USAGE: &str = "usage: cairnlog-raft-bench DIR [CLIENTS (64) [ROUNDS (5) [SECONDS (1.5)]]]";

const CONTENDERS: &[(&str, Run)] = &[
    ("cairnlog, blocking", |dir, load| measure(dir, load, Mode::Blocking, Cairnlog::open)),
    ("cairnlog, pipelined", |dir, load| measure(dir, load, Mode::Pipelined, Cairnlog::open)),
    #[cfg(feature = "peers")]
    ("raft-engine, blocking", |dir, load| measure(dir, load, Mode::Blocking, engine::plain)),
    #[cfg(feature = "peers")]
    ("raft-engine, pipelined", |dir, load| measure(dir, load, Mode::Pipelined, engine::plain)),
    #[cfg(feature = "peers")]
    ("raft-engine, prefilled, blocking", |dir, load| {
        measure(dir, load, Mode::Blocking, engine::prefilled)
    }),
    #[cfg(feature = "peers")]
    ("raft-engine, prefilled, pipelined", |dir, load| {
        measure(dir, load, Mode::Pipelined, engine::prefilled)
    }),
    ("memory (not durable)", |dir, load| measure(dir, load, Mode::Blocking, Memory::open)),
];

fn run(args: &[String]) -> Result<()> {
    let dir = args.first().filter(|_| args.len() <= 4).ok_or(USAGE)?;
    let arg = |at: usize, usual| args.get(at).map_or(usual, String::as_str);
    let count = |at, usual| arg(at, usual).parse().ok().filter(|&n: &usize| n > 0).ok_or(USAGE);
    let seconds = arg(3, "1.5").parse().ok().filter(|seconds| (0.1..3600.0).contains(seconds));
    let load =
        Load { clients: count(1, "64")?, time: Duration::from_secs_f64(seconds.ok_or(USAGE)?) };
    let mut results = vec![Vec::new(); CONTENDERS.len()];
    // They take turns, since a disk's speed drifts.
    for _ in 0..count(2, "5")? {
        for ((_, run), results) in CONTENDERS.iter().zip(&mut results) {
            results.push(run(tempfile::tempdir_in(dir)?.path(), load)?);
        }
    }
    println!("| log | writes/s | least | most | p50 µs | p99 µs | cores | in `persist` |");
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for ((name, _), results) in CONTENDERS.iter().zip(&mut results) {
        results.sort_by(|a, b| a.rate.total_cmp(&b.rate));
        let (least, most) = (results[0].rate, results[results.len() - 1].rate);
        let Figures { rate, p50, p99, cores, persisting } = results[results.len() / 2];
        let (p50, p99, persisting) = (p50.as_micros(), p99.as_micros(), persisting * 100.0);
        println!(
            "| {name} | {rate:.0} | {least:.0} | {most:.0} | {p50} | {p99} | {cores:.2} | {persisting:.0}% |"
        );
    }
    Ok(())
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
