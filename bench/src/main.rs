//! The `cairnlog-bench` program.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cairnlog_bench::compare::{Effort, compare};
use cairnlog_bench::report::Topic;
use cairnlog_bench::turns::Entrant;
use cairnlog_bench::{Trial, Workload, chart};
use clap::{Parser, ValueEnum};

/// Measures cairnlog beside other durable logs and the bare device.
#[derive(Debug, Parser)]
enum Command {
    /// Runs the workloads on every log in this build, prints the table and draws the chart.
    Compare {
        /// Which workloads to run. The default is all.
        workloads: Vec<Workload>,
        /// Which logs to run, such as cairnlog,okaywal,device. The default is all.
        #[arg(long, value_delimiter = ',')]
        only: Vec<String>,
        /// Prints the medians as JSON, and the tables on standard error.
        #[arg(long)]
        json: bool,
        /// Where to draw the chart.
        #[arg(long, default_value = "target/performance.svg")]
        chart: PathBuf,
        #[command(flatten)]
        effort: Effort,
    },
    /// Measures more of cairnlog, and prints a table for each topic.
    Report {
        /// Which topics. The default is all.
        topics: Vec<Topic>,
        #[command(flatten)]
        effort: Effort,
    },
    /// Runs one trial, given as JSON, for the commands above.
    #[command(hide = true)]
    Trial { trial: String },
    /// Takes turns as one contender, given as JSON, for the commands above.
    #[command(hide = true)]
    Play { entrant: String },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Compare { workloads, only, json, chart, effort } => {
            let figures = compare(&effort, &workloads, &only)?;
            let tables = format!("{}\n{}", figures.table(), figures.cost_table());
            if json {
                eprint!("{tables}");
                println!("{:#}", figures.json());
            } else {
                print!("{tables}");
            }
            let drawn = chart.parent().map_or(Ok(()), std::fs::create_dir_all);
            drawn
                .and_then(|()| std::fs::write(&chart, chart::draw(&figures)))
                .with_context(|| format!("cannot write the chart to {}", chart.display()))?;
            eprintln!("The chart is in {}.", chart.display());
        }
        Command::Report { topics, effort } => {
            for topic in if topics.is_empty() { Topic::value_variants() } else { &topics } {
                println!("{topic:?}\n\n{}", topic.report(&effort)?);
            }
        }
        Command::Play { entrant } => serde_json::from_str::<Entrant>(&entrant)?.play()?,
        Command::Trial { trial } => {
            let costs = serde_json::from_str::<Trial>(&trial)?.run()?;
            println!("{}", serde_json::to_string(&costs)?);
        }
    }
    Ok(())
}
