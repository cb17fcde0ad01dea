//! The measurements beside the comparison, each as a table.

use anyhow::Result;
use clap::ValueEnum;

use crate::compare::{Effort, compare, in_turn};
use crate::compare::{MANY_RECORDS, open_many};
use crate::figures::{Spread, short, table};
use crate::groups::{self, Groups};
use crate::latency::{Meanwhile, RATE};
use crate::logs::{CAIRNLOG, PEERS, PREALLOCATED, SYSCALLS, URING, URING_THROUGH};
use crate::logs::{ITERATING, MEMBER};
use crate::trial::Job;
use crate::writes::Load;
use crate::{Trial, Workload};

/// One table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Topic {
    /// The default beside io_uring alone and plain system calls alone.
    Drivers,
    /// A new journal with nothing prepared, beside logs whose space is.
    Fresh,
    /// 16 logs in one process, written at once.
    Stores,
    /// Commit latency at a fixed arrival rate.
    Latency,
    /// Appends and point reads on a log and on one ten times its size.
    Size,
    /// 16, 256 and 10,000 logs in one engine.
    Logs,
    /// A set's latency during moves, its open with fewer records, and its footprint.
    Sets,
    /// Streaming and scanning, in a set's one member and in a lone journal, also by iterator.
    Member,
}

impl Topic {
    /// Measures it.
    pub fn report(self, effort: &Effort) -> Result<String> {
        use Workload::{BigBatches, LoneAsync, ManyWriters, Pipelined};
        let mut sheet = Sheet::default();
        match self {
            Self::Drivers => {
                let workloads = [LoneAsync, ManyWriters, BigBatches, Pipelined];
                return Ok(compare(
                    effort,
                    &workloads,
                    &[CAIRNLOG, URING, URING_THROUGH, SYSCALLS].map(String::from),
                )?
                .table());
            }
            Self::Member => {
                let workloads = [Pipelined, Workload::Scan, Workload::PointReads];
                let contenders = [CAIRNLOG, ITERATING, MEMBER].map(String::from);
                return Ok(compare(effort, &workloads, &contenders)?.table());
            }
            Self::Logs => logs(effort, &mut sheet)?,
            Self::Sets => sets(effort, &mut sheet)?,
            Self::Fresh => fresh(effort, &mut sheet)?,
            Self::Stores => stores(effort, &mut sheet)?,
            Self::Latency => latency(effort, &mut sheet)?,
            Self::Size => size(effort, &mut sheet)?,
        }
        Ok(sheet.table())
    }
}

/// Figures by row and column, in the order in which they came.
#[derive(Default)]
struct Sheet(Vec<(String, String, f64)>);

impl Sheet {
    fn add(&mut self, row: impl Into<String>, column: impl Into<String>, figure: f64) {
        let (row, column) = (row.into(), column.into());
        eprintln!("{row}: {column} {}", short(figure));
        self.0.push((row, column, figure));
    }

    fn table(&self) -> String {
        let (mut rows, mut columns) = (Vec::new(), Vec::new());
        for (row, column, _) in &self.0 {
            rows.extend((!rows.contains(row)).then(|| row.clone()));
            columns.extend((!columns.contains(column)).then(|| column.clone()));
        }
        let cell = |row: &String, column: &String| {
            let figures = self.0.iter().filter(|(r, c, _)| (r, c) == (row, column));
            Spread::of(figures.map(|cell| cell.2)).map(|s| s.to_string()).unwrap_or_default()
        };
        let line = |row| {
            [String::clone(row)].into_iter().chain(columns.iter().map(|c| cell(row, c))).collect()
        };
        let head = [String::new()].into_iter().chain(columns.clone()).collect();
        table(&[head].into_iter().chain(rows.iter().map(line)).collect::<Vec<_>>())
    }
}

fn load_of(workload: Workload, scale: f64) -> Load {
    workload.round_load(scale).expect("it appends")
}

fn fresh(effort: &Effort, sheet: &mut Sheet) -> Result<()> {
    use Workload::{BigBatches, LoneWriter, ManyWriters, Pipelined};
    let (scratch, mut contenders) = (effort.scratch()?, vec![CAIRNLOG, PREALLOCATED]);
    contenders.extend(PEERS.first());
    for workload in [LoneWriter, ManyWriters, BigBatches, Pipelined] {
        let job = Job::write(load_of(workload, effort.scale));
        for name in (0..effort.rounds).flat_map(|round| in_turn(&contenders, round)) {
            let cost = Trial::spawn_fresh(name, scratch.path(), job.clone())?;
            sheet.add(format!("{workload}, {}", workload.unit()), name, cost.figure(workload));
        }
    }
    Ok(())
}

fn stores(effort: &Effort, sheet: &mut Sheet) -> Result<()> {
    let scratch = effort.scratch()?;
    let contenders = [&[CAIRNLOG], PEERS].concat();
    for (writers, row) in [(16, "1 writer each, records/s"), (256, "16 writers each, records/s")] {
        let load = Load { logs: 16, writers, ..load_of(Workload::ManyWriters, effort.scale / 8.0) };
        for name in (0..effort.long_rounds()).flat_map(|round| in_turn(&contenders, round)) {
            let cost = Trial::spawn_fresh(name, scratch.path(), Job::write(load))?;
            sheet.add(row, name, cost.figure(Workload::ManyWriters));
        }
    }
    Ok(())
}

fn latency(effort: &Effort, sheet: &mut Sheet) -> Result<()> {
    let count = effort.scaled(5.0 * f64::from(RATE));
    for meanwhile in (0..effort.rounds).flat_map(|round| in_turn(&Meanwhile::ALL, round)) {
        let sorted = meanwhile.measure(effort.scratch()?.path(), count)?;
        for (column, share) in [("p50, µs", 0.5), ("p99, µs", 0.99), ("p99.9, µs", 0.999)] {
            let latency = sorted[(sorted.len() as f64 * share) as usize];
            sheet.add(format!("{meanwhile:?}").to_lowercase(), column, latency.as_secs_f64() * 1e6);
        }
    }
    Ok(())
}

fn size(effort: &Effort, sheet: &mut Sheet) -> Result<()> {
    let mut logs = Vec::new();
    for records in [1e6, 1e7].map(|records| effort.scaled(records)) {
        let dir = effort.scratch()?;
        Trial::new(CAIRNLOG, dir.path(), Job::Fill { records, crash: false }).spawn()?;
        logs.push((records, dir));
    }
    let logs: Vec<_> = logs.iter().map(|(records, dir)| (*records, dir.path())).collect();
    let turns = |rounds| (0..rounds).flat_map(|round| in_turn(&logs, round));
    let column = |records| format!("{} records", short(records as f64));
    for (records, dir) in turns(effort.long_rounds()) {
        let costs = Trial::new(CAIRNLOG, dir, effort.read_job(records)).spawn()?;
        for workload in [Workload::PointReads, Workload::Open, Workload::Memory] {
            let figure = Job::cost_of(workload, &costs).figure(workload);
            sheet.add(format!("{workload}, {}", workload.unit()), column(records), figure);
        }
    }
    // A segment's worth, so that both logs go on in prepared space wherever their fill ended.
    let load = Load { batches: effort.scaled(64.0), ..load_of(Workload::BigBatches, 1.0) };
    for &(_, dir) in &logs {
        Trial::new(CAIRNLOG, dir, Job::Extend { load }).spawn()?;
    }
    for (workload, rounds) in
        [(Workload::LoneWriter, effort.rounds), (Workload::BigBatches, effort.long_rounds())]
    {
        for (records, dir) in turns(rounds) {
            let load = load_of(workload, effort.scale / 2.0);
            let cost = Trial::new(CAIRNLOG, dir, Job::Extend { load }).spawn()?[0];
            sheet.add(
                format!("{workload}, {}", workload.unit()),
                column(records),
                cost.figure(workload),
            );
        }
    }
    Ok(())
}

fn logs(effort: &Effort, sheet: &mut Sheet) -> Result<()> {
    let contenders = [&[CAIRNLOG], groups::PEERS].concat();
    for (logs, batched) in
        [16, 256, 10_000].into_iter().flat_map(|logs| [(logs, false), (logs, true)])
    {
        let job =
            Job::WriteMany { groups: Groups::new(logs, effort.scaled(MANY_RECORDS)), batched };
        let row = format!(
            "{logs} logs, {}, records/s",
            if batched { "one batch over all" } else { "a writer each" }
        );
        for name in (0..effort.long_rounds()).flat_map(|round| in_turn(&contenders, round)) {
            let cost = Trial::spawn_fresh(name, effort.scratch()?.path(), job.clone())?;
            sheet.add(&row, name, cost.figure(Workload::ManyLogs));
        }
    }
    Ok(())
}

fn sets(effort: &Effort, sheet: &mut Sheet) -> Result<()> {
    for (logs, _) in [16, 256, 1000, 10_000]
        .into_iter()
        .flat_map(|logs| (0..effort.long_rounds()).map(move |round| (logs, round)))
    {
        let groups = Groups::new(logs, effort.scaled(MANY_RECORDS));
        for (when, p99) in ["quiet", "during a move"]
            .into_iter()
            .zip(groups::latency(effort.scratch()?.path(), groups)?)
        {
            sheet.add(format!("{logs} logs, commit p99 {when}, µs"), CAIRNLOG, p99);
        }
    }
    for name in [CAIRNLOG].iter().chain(groups::PEERS.first()) {
        for cost in open_many(effort, name, effort.scaled(1e6))? {
            sheet.add("1 million records, open, s", *name, cost.seconds);
            sheet.add("1 million records, memory, MiB", *name, cost.resident);
        }
    }
    let job = Job::Footprint(Groups { logs: effort.scaled(1e4) as usize, each: 4 });
    let cost = Trial::spawn_fresh(CAIRNLOG, effort.scratch()?.path(), job)?;
    sheet.add("10,000 open stores, memory, MiB", CAIRNLOG, cost.resident);
    sheet.add("10,000 open stores, disk, MiB", CAIRNLOG, cost.bytes as f64 / crate::MIB);
    Ok(())
}
