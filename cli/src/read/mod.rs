//! `cairnlog read`.

mod truncation;

use std::ops::Range;
use std::path::PathBuf;
use std::time::SystemTime;
use std::{io, process, thread};

use cairnlog::{Journal, Record, Visibility};
use clap::Args;
use futures_lite::future;
use rustix::event::{PollFd, PollFlags, poll};

use self::truncation::Lookout;
use crate::args::{Common, Format};
use crate::failure::{Failure, Result};
use crate::jsonl::Printed;
use crate::output::{self, Output};
use crate::progress::Bar;
use crate::time;

/// How much is printed between two looks at the clock.
const STRETCH: usize = 16 << 10;

const EXAMPLES: &str = "\
Examples:
  cairnlog read data --from 100 --to 199
  cairnlog read data --since 2025-03-14T09:00:00Z --until 2025-03-14T10:00:00Z --times
  cairnlog read data --last 10 --format jsonl --follow";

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
    /// Start at the first record with this position or a higher one
    #[arg(long, value_name = "P")]
    from_position: Option<u64>,
    /// Start at the first record with this time or a later one, such as 2025-03-14T09:30:00Z
    #[arg(long, value_name = "T", value_parser = time::parse)]
    since: Option<SystemTime>,
    /// Stop before the first record from there on with a later time
    #[arg(long, value_name = "T", value_parser = time::parse)]
    until: Option<SystemTime>,
    /// Only the last N of those that are there now
    #[arg(long, value_name = "N")]
    last: Option<u64>,
    /// Print each record's time: before it and a tab, or as the field `time`
    #[arg(long)]
    times: bool,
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
        let open = || Ok(common.open_live(&self.dir)?.journal().showing(shown));
        let journal = open()?;
        let (indexes, to) = (self.select(&journal)?, self.to.unwrap_or(u64::MAX));
        output::print(|output| match self.follow {
            _ if to < indexes.start => Ok(()),
            true => self.follow(&journal, indexes.start, output),
            false => self.scan(&journal, indexes, Lookout::new(&journal, &open), output),
        })
    }

    /// The records to print of those that are there now, unless `--until` stops it earlier.
    fn select(&self, journal: &Journal) -> Result<Range<u64>> {
        let Range { start: first, end } = journal.indexes();
        let from = self.from.unwrap_or(first);
        if from < first {
            let why = format!("cannot read from index {from}: the first index is {first}");
            return Err(Failure::failed(why));
        }
        let by_position = self.from_position.map(|it| journal.find_position(it)).transpose()?;
        let by_time = self.since.map(|it| journal.find_time(it)).transpose()?;
        let from = by_position.into_iter().chain(by_time).fold(from, u64::max);
        let mut end = end.min(self.to.map_or(u64::MAX, |to| to.saturating_add(1))).max(from);
        let Some(last) = self.last else { return Ok(from..end) };
        if let Some(until) = self.until {
            // The seek saves reading those that are earlier.
            let later = journal.reader(journal.find_time(until)?.clamp(from, end)..end);
            let mut later =
                later.filter(|record| !record.as_ref().is_ok_and(|it| !self.is_late(it)));
            end = later.next().transpose()?.map_or(end, |record| record.index());
        }
        Ok(from.max(end.saturating_sub(last))..end)
    }

    fn is_late(&self, record: &Record) -> bool {
        self.until.is_some_and(|until| record.time().is_some_and(|time| time > until))
    }

    fn scan(
        &self,
        journal: &Journal,
        indexes: Range<u64>,
        mut lookout: Lookout<'_>,
        output: &mut Output,
    ) -> Result {
        // Whatever reads a pipe may draw on the terminal too.
        let to_file = output::unbuffered(io::stdout())?.metadata().is_ok_and(|out| out.is_file());
        let bar = if to_file { Bar::steps("reading") } else { Bar::hidden() };
        let (progress, mut printed) = (bar.mover(), 0);
        for record in journal.reader(indexes.clone()) {
            let record = record?;
            if self.is_late(&record) {
                break;
            } else if printed >= STRETCH {
                printed = 0;
                progress(record.index() - indexes.start, indexes.end - indexes.start);
                lookout.look(record.index()..indexes.end);
            }
            lookout.check(record.index())?;
            self.print(&record, output)?;
            printed += record.data().len() + 16;
        }
        Ok(())
    }

    fn follow(&self, journal: &Journal, from: u64, output: &mut Output) -> Result {
        let watching = thread::Builder::new().spawn(exit_when_unread);
        watching.map_err(|error| Failure::cannot("start a thread", error))?;
        // What a seek has not found yet may lie anywhere among the records to come.
        let end = journal.indexes().end;
        let mut since = self.since.filter(|&it| !journal.find_time(it).is_ok_and(|at| at < end));
        let mut position =
            self.from_position.filter(|&it| !journal.find_position(it).is_ok_and(|at| at < end));
        let (mut follow, mut has_positions) =
            (journal.follow(from), journal.last_position().is_some());
        loop {
            let next = match future::block_on(future::poll_once(follow.recv())) {
                Some(next) => next,
                None => output.flush().map(|()| follow.recv_blocking())?,
            };
            let Some(record) = next.transpose()? else { return Ok(()) };
            has_positions |= record.position().is_some();
            let reached = if has_positions { record.position() } else { Some(record.index()) };
            position = position.filter(|&position| reached < Some(position));
            since = since.filter(|&since| record.time() < Some(since));
            if since.is_none() && position.is_none() {
                if self.is_late(&record) {
                    return Ok(());
                }
                self.print(&record, output)?;
            }
            if Some(record.index()) == self.to {
                return Ok(());
            }
        }
    }

    fn print(&self, record: &Record, output: &mut Output) -> Result {
        match self.format {
            Format::Jsonl => output.json(&Printed::new(record, self.times)),
            Format::Lines if self.times => {
                output.prefix(&record.time().map_or("-".to_owned(), time::show))?;
                output.record(record.data())
            }
            Format::Lines => output.record(record.data()),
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
