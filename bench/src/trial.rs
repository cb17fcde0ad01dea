//! One contender on one job, in a process of its own, so that none inherits another's heap,
//! threads or peak memory.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::device::{DEVICE, Device};
use crate::groups::{self, Groups};
use crate::logs::{self, Plan};
use crate::meter::Cost;
use crate::records::Tally;
use crate::writes::Load;
use crate::{Workload, reads};

/// What a trial does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Job {
    /// Appends to a new log.
    Write {
        /// What is timed.
        load: Load,
        /// What is appended before that.
        warm_up: Load,
    },
    /// Appends from one writer to a log that was filled.
    Extend {
        /// What is timed.
        load: Load,
    },
    /// Makes a log for the jobs below.
    Fill {
        /// How long it is.
        records: u64,
        /// Whether the process then ends without closing it.
        crash: bool,
    },
    /// Opens the log, and then checks it.
    Open {
        /// How long it is.
        records: u64,
    },
    /// Opens the log and gives three costs: of that, of a warm scan, and of warm point reads.
    Read {
        /// How long it is.
        records: u64,
        /// How many point reads there are.
        reads: u64,
    },
    /// Scans the log with none of it in the page cache.
    ColdScan {
        /// How long it is.
        records: u64,
    },
    /// Appends to many new logs.
    WriteMany {
        /// How many, and how much to each.
        groups: Groups,
        /// Whether one batch has a record for each.
        batched: bool,
    },
    /// Makes many logs for the next job.
    FillMany(Groups),
    /// Opens them, and then checks them.
    OpenMany(Groups),
    /// Gives what a cairnlog set takes: its memory as `resident`, and its disk as `bytes`.
    Footprint(Groups),
}

impl Job {
    /// `load` after a short warm-up.
    pub fn write(load: Load) -> Self {
        Self::Write { load, warm_up: load.warm_up() }
    }

    /// Which of a job's costs answers `workload`.
    pub fn cost_of(workload: Workload, costs: &[Cost]) -> Cost {
        match workload {
            Workload::Scan => costs[1],
            Workload::PointReads => costs[2],
            _ => costs[0],
        }
    }
}

/// A job for a contender.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    contender: String,
    dir: PathBuf,
    job: Job,
}

impl Trial {
    /// `job` for the log called `contender`, or for the device, in `dir`.
    pub fn new(contender: &str, dir: &Path, job: Job) -> Self {
        Self { contender: contender.to_owned(), dir: dir.to_owned(), job }
    }

    /// Runs it in a new process of this program.
    pub fn spawn(&self) -> Result<Vec<Cost>> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("trial").arg(serde_json::to_string(self)?).stderr(Stdio::inherit());
        let output = command.output().context("cannot start a trial")?;
        ensure!(output.status.success(), "{} failed at {:?}", self.contender, self.job);
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// Runs it in a new process and a new directory under `parent`, which is then removed.
    pub fn spawn_fresh(contender: &str, parent: &Path, job: Job) -> Result<Cost> {
        let dir = tempfile::tempdir_in(parent)?;
        Ok(Self::new(contender, dir.path(), job).spawn()?[0])
    }

    /// Runs it in this process.
    pub fn run(&self) -> Result<Vec<Cost>> {
        let (name, dir) = (self.contender.as_str(), &self.dir);
        let (log, costs) = match self.job {
            Job::Write { load, .. } if name == DEVICE => {
                return Ok(vec![Device::new(load, dir)?.measure()?]);
            }
            Job::Write { load, warm_up } => return Ok(vec![load.measure(name, dir, &warm_up)?]),
            Job::WriteMany { groups, batched } => {
                return Ok(vec![groups.measure(name, dir, batched)?]);
            }
            Job::FillMany(groups) => return groups.fill(name, dir).map(|()| Vec::new()),
            Job::OpenMany(groups) => return Ok(vec![groups.reopen(name, dir)?]),
            Job::Footprint(groups) => return Ok(vec![groups::footprint(dir, groups)?]),
            Job::Extend { load } => {
                let plan = Plan { prefill: load.records(0).bytes(), ..Plan::default() };
                let log = logs::open(name, dir, plan)?;
                let cost = load.time(&log, dir, 0)?;
                let (added, end) = (load.records(0), log.scan(Tally::GLANCE)?.count());
                let numbers: Vec<_> = (end - added.count()..end).collect();
                log.get_each(&numbers, Tally::WHOLE)?.check(added.iter())?;
                (log, vec![cost])
            }
            Job::Fill { records, crash } => {
                let log = logs::open(name, dir, Plan::default())?;
                reads::fill(&*log, records)?;
                if crash {
                    std::mem::forget(log);
                    return Ok(Vec::new());
                }
                (log, Vec::new())
            }
            Job::Open { records } => {
                let (log, opening) = reads::open(name, dir)?;
                reads::check(&*log, records)?;
                (log, vec![opening])
            }
            Job::Read { records, reads } => {
                let (log, opening) = reads::open(name, dir)?;
                reads::check(&*log, records)?;
                let scan = reads::scan(&*log, dir, records)?;
                log.index()?;
                reads::point_reads(&*log, dir, records, reads / 4, 0)?;
                let points = reads::point_reads(&*log, dir, records, reads, 1)?;
                (log, vec![opening, scan, points])
            }
            Job::ColdScan { records } => {
                let log = logs::open(name, dir, Plan::default())?;
                reads::evict(dir)?;
                let scan = reads::scan(&*log, dir, records)?;
                (log, vec![scan])
            }
        };
        log.close().map(|()| costs)
    }
}
