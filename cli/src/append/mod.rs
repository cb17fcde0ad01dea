//! `cairnlog append`. One thread reads and submits, while this one hears what is durable.

mod feed;
mod input;
mod target;

use std::io::{self, IsTerminal};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use cairnlog::limits::journal::{MAX_BATCH_BYTES, MAX_SEGMENT_SIZE, MIN_SEGMENT_SIZE};
use cairnlog::{Accepted, Options, StoreSet};
use clap::Args;

use self::feed::Feed;
use self::input::Input;
use self::target::Target;
use crate::args::with_set;
use crate::args::{CommitBy, Common, Format, size_within};
use crate::failure::{Failure, Result, Status};
use crate::output::Output;
use crate::progress::Bar;
use crate::{messages, text};

/// Larger batches write no faster.
const BATCH_BYTES: u64 = 1 << 20;
/// How far reading may run ahead of acknowledging. The journal bounds the batches' memory.
const BATCHES_AHEAD: usize = 1024;

const EXAMPLES: &str = "\
Examples:
  cairnlog append data events.txt
  tail -F app.log | cairnlog append data --ack
  cairnlog read old --format jsonl --times | cairnlog append new --format jsonl
  echo '{\"store\":\"orders\",\"data\":\"paid\"}' | cairnlog append set --format jsonl";

/// Append a file or stdin, creating the store if there is none
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Append {
    /// The store's directory
    dir: PathBuf,
    /// The input; stdin if absent or -
    file: Option<PathBuf>,
    /// A record a line, as it is or as a JSON object
    #[arg(long, value_enum, default_value_t = Format::Lines)]
    format: Format,
    /// The term of records that name none [default: the last record's, or 1]
    #[arg(long, value_name = "T")]
    term: Option<u64>,
    /// The most that a segment file takes, from 64KiB to 1GiB
    #[arg(long, value_name = "S", default_value = "64MiB")]
    #[arg(value_parser = size_within(MIN_SEGMENT_SIZE..=MAX_SEGMENT_SIZE))]
    segment_size: u64,
    /// Refuse a longer record; up to 512MiB
    #[arg(long, value_name = "S", default_value = "256MiB")]
    #[arg(value_parser = size_within(0..=MAX_BATCH_BYTES as u64))]
    max_record_size: u64,
    /// Who commits in a new store; the caller, for a replica [default: journal]
    #[arg(long, value_enum, value_name = "WHO")]
    commit_by: Option<CommitBy>,
    /// A new store is a plain topic: it has no state, and needs no snapshots
    #[arg(long)]
    stateless: bool,
    /// Print the last durable index after each commit; for a whole set, how many lines are durable
    #[arg(long)]
    ack: bool,
}

impl Append {
    pub(crate) fn run(self, common: &Common) -> Result {
        // First, so that a mistyped file name creates no store.
        let input = Input::open(self.file.as_deref())?;
        let options = common.options().segment_size(self.segment_size);
        let options = CommitBy::apply(self.commit_by, options.max_batch_bytes(MAX_BATCH_BYTES));
        let options = if self.stateless { options.stateless(true) } else { options };
        if common.means_a_whole_set(&self.dir) && self.format == Format::Jsonl {
            return with_set(&self.dir, options.clone(), |set| {
                self.append_to_set(set, options, input)
            });
        }
        common.with_store(&self.dir, options, |store| {
            let journal = store.journal();
            let (target, mut done) =
                (Target::One(journal.clone(), common.member.clone()), Done::default());
            self.append(target, input, &mut done).map_err(|failure| {
                failure.reworded(|why| match journal.last_index() {
                    Some(last) => format!("{why}; the last index stored is {last}"),
                    None => format!("{why}; nothing was stored"),
                })
            })?;
            messages::note(format_args!(
                "appended {}",
                text::records(done.indexes.unwrap_or_default())
            ));
            Ok(())
        })
    }

    fn append_to_set(&self, set: &StoreSet, options: Options, input: Input) -> Result {
        let mut done = Done::default();
        let outcome = self.append(Target::set(set.clone(), options), input, &mut done);
        let lines = text::count(done.lines, "line");
        outcome.map_err(|failure| failure.reworded(|why| format!("{why}; {lines} stored")))?;
        messages::note(format_args!("appended {lines}"));
        Ok(())
    }

    fn append(&self, target: Target, input: Input, done: &mut Done) -> Result {
        let counts_lines = matches!(target, Target::Set(_));
        let bar = match input.len() {
            _ if input.is_terminal() || (self.ack && io::stdout().is_terminal()) => Bar::hidden(),
            Some(_) => Bar::bytes("appending"),
            None => Bar::endless_bytes("appending"),
        };
        let (sender, accepted) = mpsc::sync_channel(BATCHES_AHEAD);
        let feed = Feed {
            target,
            accepted: sender,
            format: self.format,
            term: self.term,
            // Small against a segment, so that little of one is left unused.
            batch_bytes: BATCH_BYTES.min(self.segment_size / 4) as usize,
            max_record: self.max_record_size as usize,
        };
        let mover = bar.mover();
        let feeding = thread::Builder::new().spawn(move || feed.run(input, mover));
        let feeding = feeding.map_err(|error| Failure::cannot("start a thread", error))?;
        // After a failure here the thread is left behind, since its input may never end.
        acknowledge(&accepted, self.ack.then(Output::new).transpose()?, counts_lines, done)?;
        feeding.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// What is durable.
#[derive(Debug, Default)]
struct Done {
    /// Those of the records, if they go to one journal.
    indexes: Option<Range<u64>>,
    lines: u64,
}

/// Waits until every batch is durable, and prints one line for those that became so together.
fn acknowledge(
    accepted: &Receiver<(Accepted, u64)>,
    mut output: Option<Output>,
    counts_lines: bool,
    done: &mut Done,
) -> Result {
    let mut waiting = None;
    while let Some(mut batch) = waiting.take().or_else(|| accepted.recv().ok()) {
        batch.0.durable_blocking()?;
        let first = done.indexes.take().unwrap_or(batch.0.indexes()).start;
        for later in accepted.try_iter().take(BATCHES_AHEAD) {
            if !later.0.is_durable() {
                waiting = Some(later);
                break;
            }
            batch = later;
        }
        let end = batch.0.indexes().end;
        *done = Done { indexes: Some(first..end), lines: batch.1 };
        if let Some(output) = &mut output {
            let printed = output
                .line(if counts_lines { done.lines } else { end - 1 })
                .and_then(|()| output.flush());
            // The rest of the input is not stored, so this must not pass for success.
            let cut_short = |failure: Failure| match failure.is_closed_pipe() {
                true => Failure::quiet(Status::Failed),
                false => failure,
            };
            printed.map_err(cut_short)?;
        }
    }
    Ok(())
}
