//! What a director tells of itself.

use std::fmt;
use std::time::Duration;

use cairnlog_base::internal::lock;

use crate::Error;
use crate::parts::Parts;

/// What a running [`Director`](crate::Director) is doing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DirectorStats {
    /// What it is doing or waiting for.
    pub state: DirectorState,
    /// For how long it has been so.
    pub elapsed: Duration,
    /// Why the last attempt failed, if it did.
    pub last_error: Option<Error>,
}

/// What a director is doing or waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DirectorState {
    /// The latest snapshot covers all that a new one could.
    UpToDate,
    /// The store is [catching up](crate::Health::CatchingUp).
    CatchingUp,
    /// No trigger has fired yet.
    #[non_exhaustive]
    Waiting {
        /// What is left of the period, if there is one.
        remaining: Option<Duration>,
    },
    /// The last attempt failed, or did not cover what was needed.
    #[non_exhaustive]
    BackingOff {
        /// What is left of the pause.
        remaining: Duration,
    },
    /// Other directors are taking as many snapshots as the [`Budget`](crate::Budget) allows.
    Queued,
    /// The application is writing its state.
    Writing,
    /// The files are being hashed and synced.
    Sealing,
    /// The snapshot depends on a record that is not committed yet.
    #[non_exhaustive]
    AwaitingCommit {
        /// That record.
        index: u64,
    },
    /// The snapshot is being put in place, and the log compacted.
    Publishing,
}

impl fmt::Display for DirectorState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UpToDate => f.write_str("up to date"),
            Self::CatchingUp => f.write_str("waiting for the store to catch up"),
            Self::Waiting { remaining: None } => f.write_str("waiting for a trigger"),
            Self::Waiting { remaining: Some(time) } => write!(f, "waiting for up to {time:.0?}"),
            Self::BackingOff { remaining: time } => write!(f, "trying again in {time:.0?}"),
            Self::Queued => f.write_str("waiting for other stores' snapshots"),
            Self::Writing => f.write_str("waiting for the application to write its state"),
            Self::Sealing => f.write_str("hashing and syncing the files"),
            Self::AwaitingCommit { index } => {
                write!(f, "waiting for index {index} to be committed")
            }
            Self::Publishing => f.write_str("publishing the snapshot"),
        }
    }
}

/// The stats as they were at the disk's time `at`.
#[derive(Clone, Debug)]
pub(crate) struct Reported {
    stats: DirectorStats,
    at: Duration,
}

impl Reported {
    pub(crate) fn stats(&self, now: Duration) -> DirectorStats {
        let mut stats =
            DirectorStats { elapsed: now.saturating_sub(self.at), ..self.stats.clone() };
        if let DirectorState::Waiting { remaining: Some(time) }
        | DirectorState::BackingOff { remaining: time } = &mut stats.state
        {
            *time = time.saturating_sub(stats.elapsed);
        }
        stats
    }
}

/// Has the store's stats tell of a director, until it is dropped.
pub(super) struct Reporter<'a>(pub(super) &'a Parts);

impl Reporter<'_> {
    pub(super) fn enter(&self, state: DirectorState) {
        let mut reported = lock(&self.0.director);
        let last_error = reported.take().and_then(|it| it.stats.last_error);
        let stats = DirectorStats { state, elapsed: Duration::ZERO, last_error };
        *reported = Some(Reported { stats, at: self.0.disk().now() });
    }

    pub(super) fn note_error(&self, error: Option<&Error>) {
        lock(&self.0.director).iter_mut().for_each(|it| it.stats.last_error = error.cloned());
    }
}

impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        *lock(&self.0.director) = None;
    }
}
