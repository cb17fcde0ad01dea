//! `cairnlog read`.

use std::path::PathBuf;
use std::{io, process, thread};

use cairnlog::{Journal, Record, Visibility};
use clap::Args;
use futures_lite::future;
use rustix::event::{PollFd, PollFlags, poll};

use crate::args::{Common, Format};
use crate::failure::{Failure, Result};
use crate::jsonl::Printed;
use crate::output::{self, Output};
use crate::progress::Bar;

const EXAMPLES: &str = "\
Examples:
  cairnlog read data --from 100 --to 199
  cairnlog read data --format jsonl --follow";

/// Print records (live)
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Read {
    /// The store's directory
    dir: PathBuf,
    /// The first index to print [default: the log's first]
    #[arg(long, value_name = "I")]
    from: Option<u64>,
    /// The last index to print [default: the log's last]
    #[arg(long, value_name = "I")]
    to: Option<u64>,
    /// A record a line, as it is or as a JSON object
    #[arg(long, value_enum, default_value_t = Format::Lines)]
    format: Format,
    /// Wait for further records
    #[arg(short, long)]
    follow: bool,
    /// Leave out the records that a replica has not committed
    #[arg(long)]
    committed: bool,
}

impl Read {
    pub(crate) fn run(self, common: &Common) -> Result {
        let shown = if self.committed { Visibility::Committed } else { Visibility::Durable };
        // Only the journal stays open, so that the writer may delete any snapshot.
        let journal = common.open_live(&self.dir)?.journal().showing(shown);
        let first = journal.indexes().start;
        let (from, to) = (self.from.unwrap_or(first), self.to.unwrap_or(u64::MAX));
        if from < first {
            let why = format!("cannot read from index {from}: the first index is {first}");
            return Err(Failure::failed(why));
        }
        output::print(|output| match self.follow {
            _ if to < from => Ok(()),
            true => self.follow(&journal, from, to, output),
            false => self.scan(&journal, from, to, output),
        })
    }

    fn scan(&self, journal: &Journal, from: u64, to: u64, output: &mut Output) -> Result {
        // Whatever reads a pipe may draw on the terminal too.
        let to_file = output::unbuffered(io::stdout())?.metadata().is_ok_and(|out| out.is_file());
        let bar = if to_file { Bar::steps("reading") } else { Bar::hidden() };
        let total = journal.indexes().end.min(to.saturating_add(1)).saturating_sub(from);
        let progress = bar.mover();
        for (done, record) in (0_u64..).zip(journal.reader(from..=to)) {
            self.print(&record?, output)?;
            if done.is_multiple_of(1024) {
                progress(done, total);
            }
        }
        Ok(())
    }

    fn follow(&self, journal: &Journal, from: u64, to: u64, output: &mut Output) -> Result {
        let watching = thread::Builder::new().spawn(exit_when_unread);
        watching.map_err(|error| Failure::cannot("start a thread", error))?;
        let mut follow = journal.follow(from);
        loop {
            let next = match future::block_on(future::poll_once(follow.recv())) {
                Some(next) => next,
                None => output.flush().map(|()| follow.recv_blocking())?,
            };
            let Some(record) = next.transpose()? else { return Ok(()) };
            self.print(&record, output)?;
            if record.index() == to {
                return Ok(());
            }
        }
    }

    fn print(&self, record: &Record, output: &mut Output) -> Result {
        match self.format {
            Format::Lines => output.record(record.data()),
            Format::Jsonl => output.json(&Printed::from(record)),
        }
    }
}

/// On an idle log no write would ever notice that the pipe is closed.
fn exit_when_unread() {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    if rustix::io::retry_on_intr(|| poll(&mut watched, None)).is_ok() {
        process::exit(0);
    }
}
