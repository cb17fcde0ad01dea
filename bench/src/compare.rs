//! Running the contenders in turn on each workload.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use tempfile::TempDir;

use crate::device::DEVICE;
use crate::figures::{Figures, short};
use crate::groups::{self, Groups};
use crate::logs::{CAIRNLOG, PEERS};
use crate::meter::Cost;
use crate::trial::Job;
use crate::turns::{self, Role, Seat, Turn};
use crate::{Trial, Workload, reads};

const MANY_LOGS: usize = 1000;
/// Enough to pass through a set's shared journal three times.
pub const MANY_RECORDS: f64 = 1.25e6;
const POINT_READS: f64 = 200_000.0;
/// The most rounds of the workloads that are slow and need a new process each time.
const LONG_ROUNDS: u32 = 3;

/// Where and how long to measure.
#[derive(Clone, Debug, clap::Args)]
pub struct Effort {
    /// A directory on the disk to measure. It needs 8 GiB, and is left as it was.
    #[arg(long, default_value = "target")]
    pub dir: PathBuf,
    /// How often each figure is measured. Opening and many logs get at most 3 rounds.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Multiplies the number of records in each workload.
    #[arg(long, default_value_t = 1.0, value_parser = parse_scale)]
    pub scale: f64,
}

fn parse_scale(text: &str) -> Result<f64, &'static str> {
    let scale = text.parse().ok().filter(|scale| (0.0001..=100.0).contains(scale));
    scale.ok_or("it must be a number from 0.0001 to 100")
}

impl Effort {
    /// A directory that is removed when it is dropped.
    pub fn scratch(&self) -> Result<TempDir> {
        let made = std::fs::create_dir_all(&self.dir)
            .and_then(|()| TempDir::with_prefix_in("cairnlog-bench-", &self.dir));
        made.with_context(|| format!("cannot make a directory in {}", self.dir.display()))
    }

    /// `count`, scaled.
    pub fn scaled(&self, count: f64) -> u64 {
        (count * self.scale).ceil() as u64
    }

    /// The rounds of a slow workload.
    pub fn long_rounds(&self) -> u32 {
        self.rounds.min(LONG_ROUNDS)
    }

    /// The job that answers all four reading workloads on a log of `records`.
    pub fn read_job(&self, records: u64) -> Job {
        Job::Read { records, reads: self.scaled(POINT_READS) }
    }
}

/// `contenders` in the order for `round`: every other round runs backwards, so that none gains
/// from a drift in the machine.
pub fn in_turn<T: Copy>(contenders: &[T], round: u32) -> Vec<T> {
    let mut order = contenders.to_vec();
    if round % 2 == 1 {
        order.reverse();
    }
    order
}

/// Measures `contenders` on `workloads`. An empty list stands for all.
pub fn compare(effort: &Effort, workloads: &[Workload], contenders: &[String]) -> Result<Figures> {
    use Workload::*;
    let workloads = if workloads.is_empty() { Workload::value_variants() } else { workloads };
    let among = |these: &[Workload]| -> Vec<_> {
        these.iter().copied().filter(|it| workloads.contains(it)).collect()
    };
    let mut engines = [&[CAIRNLOG], groups::PEERS].concat();
    engines.retain(|name| contenders.is_empty() || contenders.iter().any(|it| it == name));
    let mut contenders: Vec<_> = contenders.iter().map(String::as_str).collect();
    if contenders.is_empty() {
        contenders = [&[CAIRNLOG], PEERS, &[DEVICE]].concat();
    }
    let mut figures = Figures::default();
    // Those with the same writers and records share their logs, which are slow to set up.
    for alike in
        [&[LoneWriter, LoneAsync][..], &[ManyWriters, ManyThreads], &[BigBatches], &[Pipelined]]
    {
        let alike = among(alike);
        if let Some(load) = alike.first().and_then(|first| first.load(effort.scale)) {
            let (scratch, role) = (effort.scratch()?, Role::Append(load));
            take_turns(effort, &alike, &contenders, scratch.path(), role, &mut figures)?;
        }
    }
    contenders.retain(|&name| name != DEVICE);
    let (opening, reading) = (among(&[Open, Memory]), among(&[Scan, PointReads]));
    compare_reads(effort, &opening, &reading, &contenders, &mut figures)?;
    compare_cold(effort, &among(&[CrashOpen, ColdScan]), &contenders, &mut figures)?;
    let many = Vec::from_iter(workloads.iter().copied().filter(|it| it.has_many_logs()));
    compare_many(effort, &many, &engines, &mut figures).map(|()| figures)
}

fn note(figures: &mut Figures, workload: Workload, name: &str, cost: Cost) {
    eprintln!("{workload}: {name} {} {}", short(cost.figure(workload)), workload.unit());
    figures.add(workload, name, cost);
}

/// Each contender has the directory of its name under `parent`.
fn take_turns(
    effort: &Effort,
    workloads: &[Workload],
    contenders: &[&str],
    parent: &Path,
    role: Role,
    figures: &mut Figures,
) -> Result<()> {
    let Some(&first) = workloads.first() else { return Ok(()) };
    let turn = |workload: Workload| match workload.load(effort.scale) {
        Some(load) => Turn::Append(load),
        None if workload == Workload::Scan => Turn::Scan,
        None => Turn::PointReads(effort.scaled(POINT_READS / 8.0)),
    };
    let seat = |name: &&str| Seat::take(name, &parent.join(name), role, turn(first));
    let mut seats = contenders.iter().map(seat).collect::<Result<Vec<_>>>()?;
    for &workload in workloads {
        for _ in 0..effort.rounds {
            let costs = turns::round(&mut seats, turn(workload), workload.turns())?;
            contenders.iter().zip(costs).for_each(|(name, it)| note(figures, workload, name, it));
        }
    }
    seats.into_iter().try_for_each(Seat::finish)
}

fn compare_reads(
    effort: &Effort,
    opening: &[Workload],
    reading: &[Workload],
    contenders: &[&str],
    figures: &mut Figures,
) -> Result<()> {
    if opening.is_empty() && reading.is_empty() {
        return Ok(());
    }
    let (scratch, records) = (effort.scratch()?, effort.scaled(reads::RECORDS as f64));
    let run = |name, job| Trial::new(name, &scratch.path().join(name), job).spawn();
    for &name in contenders {
        run(name, Job::Fill { records, crash: false })?;
    }
    // This comes first, since it also brings the logs into the page cache.
    let role = Role::Read { records };
    take_turns(effort, reading, contenders, scratch.path(), role, figures)?;
    if opening.is_empty() {
        return Ok(());
    } else if reading.is_empty() {
        contenders.iter().try_for_each(|name| run(name, Job::Open { records }).map(drop))?;
    }
    for name in (0..effort.long_rounds()).flat_map(|round| in_turn(contenders, round)) {
        let cost = run(name, Job::Open { records })?[0];
        opening.iter().for_each(|&workload| note(figures, workload, name, cost));
    }
    Ok(())
}

/// Each round needs a new crash, and so a new log.
fn compare_cold(
    effort: &Effort,
    workloads: &[Workload],
    contenders: &[&str],
    figures: &mut Figures,
) -> Result<()> {
    let records = effort.scaled(reads::RECORDS as f64 / 4.0);
    for round in (0..effort.rounds).filter(|_| !workloads.is_empty()) {
        let (scratch, order) = (effort.scratch()?, in_turn(contenders, round));
        let run = |name, job| Trial::new(name, &scratch.path().join(name), job).spawn();
        for &name in &order {
            run(name, Job::Fill { records, crash: true })?;
        }
        let jobs = [
            (Workload::CrashOpen, Job::Open { records }),
            (Workload::ColdScan, Job::ColdScan { records }),
        ];
        for (workload, job) in jobs.iter().filter(|(workload, _)| workloads.contains(workload)) {
            for &name in &order {
                note(figures, *workload, name, run(name, job.clone())?[0]);
            }
        }
    }
    Ok(())
}

fn compare_many(
    effort: &Effort,
    workloads: &[Workload],
    engines: &[&str],
    figures: &mut Figures,
) -> Result<()> {
    let mut add = |workload, name: &str, cost| note(figures, workload, name, cost);
    let (writing, opening): (Vec<Workload>, Vec<Workload>) =
        workloads.iter().partition(|&&it| it < Workload::ManyLogsOpen);
    for workload in writing {
        let groups = Groups::new(MANY_LOGS, effort.scaled(MANY_RECORDS));
        let job = Job::WriteMany { groups, batched: workload == Workload::ManyLogsBatched };
        for name in (0..effort.long_rounds()).flat_map(|round| in_turn(engines, round)) {
            add(workload, name, Trial::spawn_fresh(name, effort.scratch()?.path(), job.clone())?);
        }
    }
    // Purging does not change an open.
    for name in engines.iter().filter(|name| !opening.is_empty() && !name.ends_with("purging")) {
        for cost in open_many(effort, name, effort.scaled(1e7))? {
            opening.iter().for_each(|&workload| add(workload, name, cost));
        }
    }
    Ok(())
}

/// Fills many logs with `records` in all, and gives the cost of each round's open.
pub fn open_many(effort: &Effort, name: &str, records: u64) -> Result<Vec<Cost>> {
    let (dir, groups) = (effort.scratch()?, Groups::new(MANY_LOGS, records));
    Trial::new(name, dir.path(), Job::FillMany(groups)).spawn()?;
    // The first open after the fill may find the logs out of the page cache.
    let opens = (0..=effort.long_rounds())
        .map(|_| Ok(Trial::new(name, dir.path(), Job::OpenMany(groups)).spawn()?[0]));
    opens.collect::<Result<Vec<_>>>().map(|mut costs| costs.split_off(1))
}
