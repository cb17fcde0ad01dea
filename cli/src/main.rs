//! The `cairnlog` program. It holds no storage logic: each command is a few library calls.

mod append;
mod args;
mod backup;
mod bench;
mod check;
mod cut;
mod exec;
mod failure;
mod hold;
mod info;
mod interrupt;
mod jsonl;
mod manual;
mod messages;
mod output;
mod progress;
mod read;
mod retain;
mod serve;
mod set;
mod snapshot;
mod text;
mod time;

use std::process::ExitCode;
use std::sync::LazyLock;

use clap::{Parser, Subcommand};

use crate::args::Common;
use crate::failure::{Failure, Result, Status};

static VERSION: LazyLock<String> = LazyLock::new(|| {
    format!("{} (format version {})", env!("CARGO_PKG_VERSION"), cairnlog::FORMAT_VERSION)
});

const EXAMPLES: &str = "\
Examples:
  cairnlog append data events.txt
  cairnlog read data --from 100 --follow
  cairnlog info data
  cairnlog help snapshot send

Commands marked (live) change nothing, and work while another process writes to the store.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 damage found, 4 another process has the store,
5 disk full.";

/// Appends to, reads, inspects and repairs a cairnlog store: a journal and its snapshots
#[derive(Debug, Parser)]
#[command(name = "cairnlog", version = VERSION.as_str(), after_help = EXAMPLES)]
struct Program {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Subcommand)]
enum Command {
    Append(append::Append),
    Read(read::Read),
    Truncate(cut::Truncate),
    Compact(cut::Compact),
    Retain(retain::Retain),
    Info(info::Info),
    Verify(check::Verify),
    Repair(check::Repair),
    Serve(serve::Serve),
    #[command(subcommand)]
    Hold(hold::Command),
    #[command(subcommand)]
    Snapshot(snapshot::Command),
    #[command(subcommand)]
    Backup(backup::Command),
    #[command(subcommand)]
    Set(set::Command),
    Bench(bench::Bench),
    Completions(manual::Completions),
    Man(manual::Man),
}

impl Command {
    fn takes_a_store(&self) -> bool {
        match self {
            Self::Backup(command) => command.takes_a_store(),
            Self::Set(_) | Self::Bench(_) | Self::Completions(_) | Self::Man(_) => false,
            _ => true,
        }
    }
}

fn run(Program { command, common }: Program) -> Result {
    messages::listen(common.verbose);
    if common.member.is_some() && !command.takes_a_store() {
        return Err(Failure::new(Status::Usage, "this command takes no store, and so no --store"));
    }
    common.member.as_deref().into_iter().for_each(args::warn_if_padded);
    match command {
        Command::Append(command) => command.run(&common),
        Command::Read(command) => command.run(&common),
        Command::Truncate(command) => command.run(&common),
        Command::Compact(command) => command.run(&common),
        Command::Retain(command) => command.run(&common),
        Command::Info(command) => command.run(&common),
        Command::Verify(command) => command.run(&common),
        Command::Repair(command) => command.run(&common),
        Command::Serve(command) => command.run(&common),
        Command::Hold(command) => command.run(&common),
        Command::Snapshot(command) => command.run(&common),
        Command::Backup(command) => command.run(&common),
        Command::Set(command) => command.run(&common),
        Command::Bench(command) => command.run(&common),
        Command::Completions(command) => command.run(),
        Command::Man(command) => command.run(),
    }
}

/// Help and the version are data. Anything else is wrong usage, and may quote an argument.
fn explain(usage: &clap::Error) -> Result {
    if !usage.use_stderr() {
        return output::print_bytes(usage.to_string().as_bytes());
    }
    usage.to_string().lines().for_each(messages::line);
    Err(Failure::quiet(Status::Usage))
}

fn main() -> ExitCode {
    let outcome = Program::try_parse().map_or_else(|usage| explain(&usage), run);
    interrupt::end_if_caught();
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
