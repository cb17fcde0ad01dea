//! The one error type of all cairnlog crates.

use std::any::Any;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use cairnlog_disk::internal::{Left, Shortage};

use crate::Damage;

/// The result of a cairnlog call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, sorted by what the caller can do next.
///
/// A write that fails with any kind but [`OutcomeUnknown`](Self::OutcomeUnknown) was not
/// accepted: it used no index and left no trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Fix the call or its input: it can never succeed.
    InvalidInput,
    /// Send less: a stated limit was passed.
    TooLarge,
    /// Look at the state again: the log is not at the index or position that the call assumed.
    Conflict,
    /// Wait, or force it: the call would remove something that is committed, held or needed.
    Protected,
    /// Check the path or the id: there is no such store, record, hold or snapshot.
    NotFound,
    /// Check the path: it was required to be new.
    AlreadyExists,
    /// Check the mount or the peer: the data carries another application's label.
    WrongLabel,
    /// Upgrade: the data is in a newer format, or the system lacks something that was demanded.
    Unsupported,
    /// Stop the other process, which has the store open for writing.
    Locked,
    /// Open it for writing, on a writable file system.
    ReadOnly,
    /// Free space, then retry.
    DiskFull,
    /// Start from a snapshot: compaction or a reset removed the records.
    Compacted,
    /// Read again from the cut: a truncation removed the records.
    Truncated,
    /// Start again from the store's snapshot: the log was reset to another history.
    Reset,
    /// Fetch a snapshot: without one the state cannot be rebuilt.
    NeedsSnapshot,
    /// Repair: stored data is damaged. [`Error::damage`] says where.
    Damaged,
    /// Retry the transfer: a stream was cut, altered or out of step.
    BadStream,
    /// Look at the receiver: it did not take the snapshot, for a reason of its own that the message
    /// gives.
    Refused,
    /// Nothing: the work was cancelled or overtaken.
    Aborted,
    /// Retry: an operation on a file failed, or there was no descriptor, thread or memory for it.
    /// The store is unharmed.
    Io,
    /// Reopen: an earlier write or sync failed, or the store's files were taken from under it, so
    /// nothing more is accepted.
    Failed,
    /// Reopen and look: the batch was accepted, and then a write or sync failed.
    OutcomeUnknown,
    /// Reopen: the store was closed.
    Closed,
}

/// An error from any cairnlog crate. It displays as one sentence that names the cause, and is
/// cheap to clone. It has no [`source`](std::error::Error::source), which would only repeat that.
///
/// One that came from an [`io::Error`] has the same [`io::ErrorKind`] when it is turned back.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    damage: Option<Damage>,
    os_error: Option<i32>,
    io_kind: Option<io::ErrorKind>,
    /// What was asked for, and what the log had.
    indexes: Option<(Option<u64>, Range<u64>)>,
}

impl Error {
    /// An error with a message of the caller's.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner {
            kind,
            message: message.into(),
            damage: None,
            os_error: None,
            io_kind: None,
            indexes: None,
        }))
    }

    /// What to do next.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Where the damage is, if the kind is [`ErrorKind::Damaged`], or if damage is why the store
    /// [needs a snapshot](ErrorKind::NeedsSnapshot).
    pub fn damage(&self) -> Option<&Damage> {
        self.0.damage.as_ref()
    }

    /// The index that the call asked for, if the log's bounds have refused it with
    /// [`Conflict`](ErrorKind::Conflict) or [`Compacted`](ErrorKind::Compacted).
    pub fn asked_index(&self) -> Option<u64> {
        self.0.indexes.as_ref()?.0
    }

    /// With such a refusal, the log's bounds at that moment: from its first index to its next.
    pub fn log_indexes(&self) -> Option<Range<u64>> {
        self.0.indexes.as_ref().map(|(_, log)| log.clone())
    }

    /// The `errno` behind this error, if a system call caused it.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.os_error
    }

    /// Whether a full disk lies behind this error, also where its kind asks for a reopen.
    pub fn is_disk_full(&self) -> bool {
        let by_errno = self.0.os_error.map(|errno| kind_of(&io::Error::from_raw_os_error(errno)));
        self.0.kind == ErrorKind::DiskFull || by_errno == Some(ErrorKind::DiskFull)
    }

    fn from_io(error: &io::Error, message: String) -> Self {
        let (os_error, io_kind) = (error.raw_os_error(), Some(error.kind()));
        Self(Arc::new(Inner {
            kind: kind_of(error),
            message,
            damage: None,
            os_error,
            io_kind,
            indexes: None,
        }))
    }
}

/// What cairnlog itself does with an [`Error`].
pub trait ErrorExt {
    /// What the machine was short of, if that lies behind this error.
    fn shortage(&self) -> Option<Shortage>;

    /// Whether a file or its directory is no longer where it was.
    fn is_gone(&self) -> bool;

    /// This error as the cause of another, which reads "`what`: cause".
    #[must_use]
    fn wrap(&self, kind: ErrorKind, what: impl fmt::Display) -> Self;

    /// The same, telling of the index that was `asked` for and those that the `log` had.
    #[must_use]
    fn with_indexes(self, asked: impl Into<Option<u64>>, log: Range<u64>) -> Self;
}

impl ErrorExt for Error {
    fn shortage(&self) -> Option<Shortage> {
        let full = (self.0.kind == ErrorKind::DiskFull).then_some(Shortage::Space);
        Shortage::of(self.0.os_error).or(full)
    }

    fn is_gone(&self) -> bool {
        use io::ErrorKind::{NotADirectory, NotFound, StaleNetworkFileHandle};
        matches!(self.0.io_kind, Some(NotFound | NotADirectory | StaleNetworkFileHandle))
    }

    fn wrap(&self, kind: ErrorKind, what: impl fmt::Display) -> Self {
        let from_damage = matches!(kind, ErrorKind::Damaged | ErrorKind::NeedsSnapshot);
        let damage = self.0.damage.clone().filter(|_| from_damage);
        let message = format!("{what}: {self}");
        // An unknown outcome must not pass for an interruption, say, which callers retry.
        let io_kind = self.0.io_kind.filter(|_| kind == self.0.kind);
        let indexes = self.0.indexes.clone().filter(|_| kind == self.0.kind);
        Self(Arc::new(Inner { kind, message, damage, os_error: self.0.os_error, io_kind, indexes }))
    }

    fn with_indexes(mut self, asked: impl Into<Option<u64>>, log: Range<u64>) -> Self {
        Arc::make_mut(&mut self.0).indexes = Some((asked.into(), log));
        self
    }
}

fn kind_of(error: &io::Error) -> ErrorKind {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::DiskFull,
        io::ErrorKind::ReadOnlyFilesystem => ErrorKind::ReadOnly,
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        _ if error.get_ref().is_some_and(|payload| payload.is::<Left>()) => ErrorKind::Closed,
        _ => ErrorKind::Io,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<Damage> for Error {
    fn from(damage: Damage) -> Self {
        let (kind, message) = (ErrorKind::Damaged, damage.to_string());
        Self(Arc::new(Inner {
            kind,
            message,
            damage: Some(damage),
            os_error: None,
            io_kind: None,
            indexes: None,
        }))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::from_io(&error, error.to_string()))
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::TooLarge => io::ErrorKind::InvalidInput,
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::DiskFull => io::ErrorKind::StorageFull,
            ErrorKind::Damaged | ErrorKind::BadStream => io::ErrorKind::InvalidData,
            _ => io::ErrorKind::Other,
        };
        Self::new(error.0.io_kind.unwrap_or(kind), error)
    }
}

/// The failure that a panic amounts to.
pub fn panic_error(panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::new(ErrorKind::Failed, format!("cairnlog has panicked: {text}"))
}

/// Names the operation and the path behind an I/O error.
pub trait IoContext<T> {
    /// Turns an error into "cannot `verb` `path`: cause".
    fn at(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn at(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|error| {
            Error::from_io(&error, format!("cannot {verb} {}: {error}", path.display()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_io_error_keeps_its_kind_there_and_back() {
        use io::ErrorKind::{NotFound, Other, PermissionDenied, QuotaExceeded, TimedOut};
        for kind in [TimedOut, PermissionDenied, QuotaExceeded, NotFound] {
            let plain = Error::from(io::Error::from(kind));
            let named = Err::<(), _>(io::Error::from(kind)).at("open", Path::new("x")).unwrap_err();
            let (told, stopped) =
                (plain.wrap(plain.kind(), "no"), plain.wrap(ErrorKind::OutcomeUnknown, "no"));
            let back = [plain, named, told, stopped].map(|error| io::Error::from(error).kind());
            assert_eq!(back, [kind, kind, kind, Other]);
        }
    }
}
