//! `cairnlog bench`.

use std::path::PathBuf;
use std::time::Duration;

use cairnlog::{Probe, ProbeResult};
use clap::Args;
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::args::Common;
use crate::failure::{Failure, Result};
use crate::interrupt;
use crate::output::{self, Output};
use crate::progress::Bar;

/// Measure a disk's commit latency and throughput with each driver and write mode
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  cairnlog bench /var/lib/orders")]
pub(crate) struct Bench {
    /// A directory on that disk, which is left as it was
    dir: PathBuf,
    /// How long to measure in all, up to an hour
    #[arg(long, value_name = "N", default_value = "8", value_parser = seconds)]
    seconds: Duration,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|&seconds| 0.0 < seconds && seconds <= 3600.0);
    seconds.map(Duration::from_secs_f64).ok_or("it must be a number above 0, and at most 3600")
}

impl Bench {
    pub(crate) fn run(self, common: &Common) -> Result {
        // All drivers are compared whatever is asked for, but one that is demanded must work.
        if common.io() == cairnlog::Io::Uring {
            cairnlog::Disk::new(common.io()).map_err(Failure::failed)?;
        }
        interrupt::catch()?;
        let probe =
            cairnlog::probe_blocking(&self.dir, self.seconds, &Bar::steps("measuring").progress())?;
        output::print(|output| match self.json {
            true => output.json(&json!({
                "results": Vec::from_iter(probe.results().iter().map(object)),
                "best": object(probe.best()),
                "notes": probe.notes(),
            })),
            false => report(&probe, output),
        })
    }
}

/// As `--io` names it.
fn io(result: &ProbeResult) -> String {
    if result.io == cairnlog::Io::Auto { "auto".to_owned() } else { result.driver.to_string() }
}

fn mode(result: &ProbeResult) -> &'static str {
    match (result.direct, result.write_through) {
        (false, _) => "buffered",
        (true, false) => "direct",
        (true, true) => "write-through",
    }
}

fn object(result: &ProbeResult) -> Value {
    json!({
        "io": io(result),
        "direct": result.direct,
        "write_through": result.write_through,
        "commit_p50_seconds": result.commit_p50.as_secs_f64(),
        "commit_p99_seconds": result.commit_p99.as_secs_f64(),
        "commits_per_second": result.commits_per_second,
        "grouped_records_per_second": result.grouped_records_per_second,
        "bulk_bytes_per_second": result.bulk_bytes_per_second,
    })
}

fn report(probe: &Probe, output: &mut Output) -> Result {
    let heads = ["io", "writes", "latency p50", "p99", "1 writer", "64 writers", "bulk"];
    let row = |result: &ProbeResult| {
        [
            io(result),
            mode(result).to_owned(),
            format!("{} µs", result.commit_p50.as_micros()),
            format!("{} µs", result.commit_p99.as_micros()),
            format!("{:.0} commits/s", result.commits_per_second),
            format!("{:.0} records/s", result.grouped_records_per_second),
            format!("{}/s", HumanBytes(result.bulk_bytes_per_second as u64)),
        ]
    };
    let rows = [heads.map(String::from)].into_iter().chain(probe.results().iter().map(row));
    output.table(&Vec::from_iter(rows))?;
    let (driver, mode) = (io(probe.best()), mode(probe.best()));
    output.line(format_args!("This disk suits the {driver} driver with {mode} writes."))?;
    probe.notes().iter().try_for_each(|note| output.line(note))
}
