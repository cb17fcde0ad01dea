//! What the application provides.

use std::path::Path;
use std::{fmt, io};

use cairnlog::Snapshot;

use super::openraft::RaftTypeConfig;

/// The replicated state. It is rebuilt at each start, from a snapshot and the log, so it need not
/// be durable. The adapter keeps the last applied id and the membership.
///
/// [`start`](super::start()) takes the value for good. To read the state, keep it behind a handle
/// that you share, such as an `Arc<RwLock<_>>`. A state that is durable, or applies entries in
/// batches or asynchronously, implements openraft's own trait and calls [`resume`](super::resume).
pub trait State<C: RaftTypeConfig>: Send + 'static {
    /// Applies a committed entry, which may also be blank or a membership, and gives the client's
    /// answer. It runs on the executor, so it should be quick. An error stops Raft.
    fn apply(&mut self, entry: C::Entry) -> io::Result<C::R>;

    /// Writes the state into the empty `dir`. Nothing needs a sync. A file that is linked there
    /// must never change.
    ///
    /// It may block, but no entry is applied meanwhile: leave slow work to [`Saving::later`]. An
    /// error costs only this snapshot, unless a follower is waiting and there is no other.
    fn save(&mut self, dir: &Path) -> io::Result<Saving>;

    /// Replaces all of the state with that of a verified snapshot. It may block. An error stops
    /// Raft.
    ///
    /// Never change the snapshot's files. A database that opens them for writing needs a
    /// [copy](Snapshot::restore_into).
    fn load(&mut self, snapshot: &Snapshot) -> io::Result<()>;
}

type Rest = Box<dyn FnOnce(&Path) -> io::Result<()> + Send + Sync>;

/// What is left to do after [`State::save`].
#[must_use]
pub struct Saving(pub(super) Option<Rest>);

impl Saving {
    /// Nothing: the state is in the directory.
    pub fn done() -> Self {
        Self(None)
    }

    /// `rest` gets the same directory on another thread, while entries are applied again. It must
    /// write the state as it was during `save`.
    pub fn later(rest: impl FnOnce(&Path) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(rest)))
    }
}

impl fmt::Debug for Saving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Saving::later" } else { "Saving::done" })
    }
}
