//! The command of an `--exec`, which is talked to on its stdin and stdout.

use std::ffi::OsStr;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::failure::{Failure, Result};

/// How long a command may take to end after its streams have.
const GRACE: Duration = Duration::from_secs(5);

pub(crate) fn spawn(command: &OsStr) -> Result<(Child, ChildStdout, ChildStdin)> {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(command).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = shell.spawn().map_err(|error| Failure::cannot("run sh", error))?;
    let (from, to) = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
    Ok((child, from, to))
}

/// Lets it save what has arrived and say why it stopped. Gives nothing if it was killed.
pub(crate) fn end(child: &mut Child) -> io::Result<Option<ExitStatus>> {
    let since = Instant::now();
    while since.elapsed() < GRACE {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    child.wait().map(|_| None)
}
