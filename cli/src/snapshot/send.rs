//! `cairnlog snapshot send`.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use cairnlog::{Sent, Snapshot, SnapshotId};
use clap::Args;
use indicatif::HumanBytes;
use rustix::io::Errno;

use crate::args::Common;
use crate::failure::{Failure, Result, Status};
use crate::progress::Bar;
use crate::{exec, messages, output};

const EXAMPLES: &str = "\
Examples:
  cairnlog snapshot send data | cairnlog snapshot receive copy
  cairnlog snapshot send data --exec 'ssh host cairnlog snapshot receive data'";

/// Write a snapshot to stdout, or send a receiver what it lacks (live)
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Send {
    /// The store's directory
    dir: PathBuf,
    /// The snapshot [default: the latest]
    #[arg(long)]
    id: Option<SnapshotId>,
    /// Talk both ways to the `snapshot receive` that `sh -c CMD` runs, and so resume
    #[arg(long, value_name = "CMD")]
    exec: Option<OsString>,
}

impl Send {
    pub(crate) fn run(self, common: &Common) -> Result {
        if self.exec.is_none() && io::stdout().is_terminal() {
            let why = "a snapshot is not written to a terminal: redirect stdout, or use --exec";
            return Err(Failure::new(Status::Usage, why));
        }
        let (_store, snapshot) = super::reserve(common, &self.dir, self.id)?;
        let sent = match &self.exec {
            Some(command) => through(command, &snapshot)?,
            None => to_stdout(&snapshot)?,
        };
        let (id, bytes, skipped) =
            (snapshot.id(), HumanBytes(sent.bytes), HumanBytes(sent.skipped));
        messages::note(format_args!("sent {bytes} of snapshot {id}, and skipped {skipped}"));
        Ok(())
    }
}

fn to_stdout(snapshot: &Snapshot) -> Result<Sent> {
    let stdout = output::unbuffered(io::stdout())?;
    snapshot.write_to_blocking(stdout, Bar::bytes("sending").progress()).map_err(|error| {
        let closed = error.raw_os_error() == Some(Errno::PIPE.raw_os_error());
        if closed { Failure::quiet(Status::Done) } else { error.into() }
    })
}

fn through(command: &OsStr, snapshot: &Snapshot) -> Result<Sent> {
    let (mut child, from, to) = exec::spawn(command)?;
    let sent = snapshot.send_blocking(from, to, Bar::bytes("sending").progress());
    let ended = if sent.is_ok() { child.wait().map(Some) } else { exec::end(&mut child) };
    let ended = ended.map_err(|error| Failure::cannot("wait for the command", error))?;
    let bad_end = ended.filter(|status| !status.success());
    match (sent, bad_end.map(|status| format!("the command failed ({status})"))) {
        (Ok(sent), None) => Ok(sent),
        (Ok(_), Some(end)) => Err(Failure::failed(format_args!("the snapshot arrived, but {end}"))),
        (Err(error), None) => Err(error.into()),
        (Err(error), Some(end)) => {
            Err(Failure::from(error).reworded(|why| format!("{why}; {end}")))
        }
    }
}
