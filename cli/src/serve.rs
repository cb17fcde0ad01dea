//! `cairnlog serve`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Args;

use crate::args::{Common, directory};
use crate::failure::{Failure, Result, Status};
use crate::output;

/// Lend records to one `repair --exec`, on stdin and stdout (live)
#[derive(Debug, Args)]
#[command(
    after_help = "Example:\n  cairnlog repair data --exec 'ssh host cairnlog serve data' --apply"
)]
pub(crate) struct Serve {
    /// The store's directory, which may be damaged elsewhere itself
    dir: PathBuf,
}

impl Serve {
    pub(crate) fn run(self, common: &Common) -> Result {
        if io::stdin().is_terminal() || io::stdout().is_terminal() {
            let why = "this is not for a terminal: have `cairnlog repair --exec` run it";
            return Err(Failure::new(Status::Usage, why));
        }
        let (from, to) = (output::unbuffered(io::stdin())?, output::unbuffered(io::stdout())?);
        let (dir, member) = (directory(&self.dir)?, common.member.as_deref());
        Ok(cairnlog::serve_blocking(dir, member, common.options(), from, to)?)
    }
}
