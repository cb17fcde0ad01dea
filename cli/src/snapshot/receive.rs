//! `cairnlog snapshot receive`.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use cairnlog::Outcome;
use clap::Args;

use super::watched::Watched;
use crate::args::{CommitBy, Common, with_store};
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
        let mut answers = Watched::new(output::unbuffered(io::stdout())?);
        let options = CommitBy::apply(self.commit_by, common.options());
        let id = with_store(&self.dir, options.keep_snapshots(self.keep.get()), |store| {
            let installed =
                store.receive_blocking(stdin, &mut answers, Bar::bytes("receiving").progress())?;
            let (id, next) = (installed.snapshot.id(), store.journal().next_index());
            match installed.outcome {
                Outcome::Superseded => {
                    messages::warn(format_args!(
                        "nothing was installed, as snapshot {id} is newer"
                    ));
                }
                Outcome::Existing => messages::note(format_args!("snapshot {id} is here already")),
                _ if installed.log_reset => messages::note(format_args!(
                    "installed snapshot {id}, and reset the log to go on at index {next}"
                )),
                _ => messages::note(format_args!("installed snapshot {id}")),
            }
            let label = installed.snapshot.label();
            if label != store.journal().label() {
                messages::warn(format_args!(
                    "the snapshot is labelled {label:?}, but the store was created without --label"
                ));
            }
            Ok(id)
        })?;
        // A sender that asks questions reads stdout, and expects only answers there.
        if answers.used { Ok(()) } else { output::print(|output| output.line(id)) }
    }
}
