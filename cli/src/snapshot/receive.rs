//! `cairnlog snapshot receive`.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use cairnlog::{Error, ErrorKind, PersistOutcome, Store};
use clap::Args;

use crate::args::{CommitBy, Common};
use crate::failure::{Failure, Result, Status};
use crate::progress::Bar;
use crate::{messages, output};

const EXAMPLES: &str = "\
Examples:
  cairnlog snapshot send data | cairnlog snapshot receive copy
  cairnlog snapshot receive replica --label orders-3 --commit-by caller < saved.chunks";

/// Install the snapshot that arrives on stdin, creating the store if there is none
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Receive {
    /// The store's directory
    dir: PathBuf,
    /// How many snapshots to keep
    #[arg(long, value_name = "N", default_value = "2")]
    keep: NonZeroUsize,
    /// Who commits in a new store; the caller, for a replica [default: journal]
    #[arg(long, value_enum, value_name = "WHO")]
    commit_by: Option<CommitBy>,
}

impl Receive {
    pub(crate) fn run(self, common: &Common) -> Result {
        if io::stdin().is_terminal() {
            let why = "a snapshot is not read from a terminal: pipe `cairnlog snapshot send` in";
            return Err(Failure::new(Status::Usage, why));
        }
        let stdin = output::unbuffered(io::stdin())?;
        let mut answers = Answers { stdout: output::unbuffered(io::stdout())?, used: false };
        let options = CommitBy::apply(self.commit_by, common.options());
        let id =
            common.with_store(&self.dir, options.keep_snapshots(self.keep.get()), |store| {
                let installed =
                    store.receive_blocking(stdin, &mut answers, Bar::bytes("receiving").progress());
                let installed = installed.map_err(|error| refusal(store, error))?;
                let (id, next) = (installed.snapshot.id(), store.journal().next_index());
                match installed.outcome {
                    PersistOutcome::Superseded => {
                        messages::warn(format_args!(
                            "nothing was installed, as snapshot {id} is newer"
                        ));
                    }
                    PersistOutcome::Existing => {
                        messages::note(format_args!("snapshot {id} is here already"))
                    }
                    _ if installed.log_reset => messages::note(format_args!(
                        "installed snapshot {id}, and reset the log to go on at index {next}"
                    )),
                    _ => messages::note(format_args!("installed snapshot {id}")),
                }
                Ok(id)
            })?;
        // A sender that asks questions reads stdout, and expects only answers there.
        if answers.used { Ok(()) } else { output::print(|output| output.line(id)) }
    }
}

fn refusal(store: &Store, error: Error) -> Failure {
    if error.kind() != ErrorKind::WrongLabel || !store.journal().label().is_empty() {
        return error.into();
    }
    Failure::failed(format_args!(
        "{error}; a store is labelled as it is created, so receive into a new directory with --label"
    ))
}

/// The way back to the sender.
#[derive(Debug)]
struct Answers {
    stdout: File,
    used: bool,
}

impl Write for Answers {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.used = true;
        self.stdout.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}
