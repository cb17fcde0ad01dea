//! Running the contenders in turn on each workload.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use tempfile::TempDir;

use crate::device::DEVICE;
use crate::figures::{Figures, short};
use crate::groups::{self, Groups};
use crate::logs::{BARE, CAIRNLOG, PEERS};
use crate::meter::Cost;
use crate::trial::Job;
use crate::{Trial, Workload, reads};

const MANY_LOGS: usize = 1000;
/// Enough to pass through a set's shared journal three times.
pub const MANY_RECORDS: f64 = 1.25e6;
const POINT_READS: f64 = 200_000.0;
/// A round of the workloads that move gibibytes is slow and varies little, so they get no more.
const LONG_ROUNDS: u32 = 3;

/// Where and how long to measure.
#[derive(Clone, Debug, clap::Args)]
pub struct Effort {
    /// A directory on the disk to measure. It needs 4 GiB, and is left as it was.
    #[arg(long, default_value = "target")]
    pub dir: PathBuf,
    /// How often each figure is measured. Reading and streaming get at most 3 rounds.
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

    /// The rounds of a workload that moves gibibytes.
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
    let workloads = if workloads.is_empty() { Workload::value_variants() } else { workloads };
    let (many, workloads): (Vec<Workload>, Vec<Workload>) =
        workloads.iter().partition(|it| it.has_many_logs());
    let mut engines = [&[CAIRNLOG, BARE], groups::PEERS].concat();
    engines.retain(|name| contenders.is_empty() || contenders.iter().any(|it| it == name));
    let mut contenders: Vec<_> = contenders.iter().map(String::as_str).collect();
    if contenders.is_empty() {
        contenders = [&[CAIRNLOG, BARE], PEERS, &[DEVICE]].concat();
    }
    let (scratch, mut figures, mut reading) = (effort.scratch()?, Figures::default(), Vec::new());
    for workload in workloads {
        let Some(load) = workload.load(effort.scale) else {
            reading.push(workload);
            continue;
        };
        let rounds =
            if workload == Workload::Pipelined { effort.long_rounds() } else { effort.rounds };
        for name in (0..rounds).flat_map(|round| in_turn(&contenders, round)) {
            let cost = Trial::spawn_fresh(name, scratch.path(), Job::write(load))?;
            eprintln!("{workload}: {name} {} {}", short(cost.figure(workload)), workload.unit());
            figures.add(workload, name, cost);
        }
    }
    contenders.retain(|&name| name != DEVICE && name != BARE);
    if !reading.is_empty() && !contenders.is_empty() {
        compare_reads(effort, &reading, &contenders, scratch.path(), &mut figures)?;
    }
    compare_many(effort, &many, &engines, &mut figures).map(|()| figures)
}

fn compare_many(
    effort: &Effort,
    workloads: &[Workload],
    engines: &[&str],
    figures: &mut Figures,
) -> Result<()> {
    let mut add = |workload: Workload, name: &str, cost: Cost| {
        eprintln!("{workload}: {name} {} {}", short(cost.figure(workload)), workload.unit());
        figures.add(workload, name, cost);
    };
    let (writing, opening): (Vec<Workload>, Vec<Workload>) =
        workloads.iter().partition(|&&it| it < Workload::ManyLogsOpen);
    for workload in writing {
        let groups = Groups::new(MANY_LOGS, effort.scaled(MANY_RECORDS));
        let job = Job::WriteMany { groups, batched: workload == Workload::ManyLogsBatched };
        for name in (0..effort.long_rounds()).flat_map(|round| in_turn(engines, round)) {
            add(workload, name, Trial::spawn_fresh(name, effort.scratch()?.path(), job.clone())?);
        }
    }
    // Neither preparing nor purging changes an open.
    for name in engines
        .iter()
        .filter(|name| !opening.is_empty() && **name != BARE && !name.ends_with("purging"))
    {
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

/// The first contender takes turns with each of the others, so only two logs exist at once.
fn compare_reads(
    effort: &Effort,
    workloads: &[Workload],
    contenders: &[&str],
    scratch: &Path,
    figures: &mut Figures,
) -> Result<()> {
    let records = effort.scaled(reads::RECORDS as f64);
    let fill = |name| {
        let dir = tempfile::tempdir_in(scratch)?;
        Trial::new(name, dir.path(), Job::Fill { records, crash: false }).spawn()?;
        // The first open after the fill may find the log out of the page cache.
        Trial::new(name, dir.path(), Job::Open { records }).spawn()?;
        anyhow::Ok((name, dir))
    };
    let mut measure = |logs: &[&(&str, TempDir)]| {
        for (name, dir) in (0..effort.long_rounds()).flat_map(|round| in_turn(logs, round)) {
            let costs = Trial::new(name, dir.path(), effort.read_job(records)).spawn()?;
            for &workload in workloads {
                let cost = Job::cost_of(workload, &costs);
                eprintln!(
                    "{workload}: {name} {} {}",
                    short(cost.figure(workload)),
                    workload.unit()
                );
                figures.add(workload, name, cost);
            }
        }
        anyhow::Ok(())
    };
    let first = fill(contenders[0])?;
    match &contenders[1..] {
        [] => measure(&[&first]),
        others => others.iter().try_for_each(|other| measure(&[&first, &fill(other)?])),
    }
}
