//! How a command ends early: an exit status, and one sentence that says why.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use cairnlog::{Error, ErrorKind};

use crate::messages;

pub(crate) type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// Scripts depend on these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Damaged = 3,
    Locked = 4,
    DiskFull = 5,
}

#[derive(Debug)]
pub(crate) struct Failure {
    status: Status,
    message: Option<String>,
}

impl Failure {
    pub(crate) fn new(status: Status, message: impl Display) -> Self {
        Self { status, message: Some(message.to_string()) }
    }

    pub(crate) fn failed(message: impl Display) -> Self {
        Self::new(Status::Failed, message)
    }

    pub(crate) fn quiet(status: Status) -> Self {
        Self { status, message: None }
    }

    /// Reads "cannot `what`: cause".
    pub(crate) fn cannot(what: impl Display, error: io::Error) -> Self {
        Self::from(Error::from(error)).reworded(|cause| format!("cannot {what}: {cause}"))
    }

    /// A refusal, with the way round it if there is one.
    pub(crate) fn refusal(error: Error, way_round: &str) -> Self {
        match error.kind() {
            ErrorKind::Protected => Self::from(error).reworded(|why| format!("{why}; {way_round}")),
            _ => error.into(),
        }
    }

    pub(crate) fn reworded(self, reword: impl FnOnce(String) -> String) -> Self {
        Self { message: self.message.map(reword), ..self }
    }

    /// Whether this only means that nobody reads the output any more.
    pub(crate) fn is_closed_pipe(&self) -> bool {
        self.status == Status::Done
    }

    pub(crate) fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            messages::say(message);
        }
        ExitCode::from(self.status as u8)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            _ if error.is_disk_full() => Status::DiskFull,
            ErrorKind::Damaged => {
                let why = format_args!("{error}; `cairnlog verify` says how to mend it");
                return Self::new(Status::Damaged, why);
            }
            ErrorKind::Locked => Status::Locked,
            _ => Status::Failed,
        };
        Self::new(status, error)
    }
}
