//! Each log behind one interface, set up as well as we know how and equally durable.

mod cairnlog;
#[cfg(feature = "commonware")]
mod commonware;
#[cfg(feature = "peers")]
mod okaywal;
#[cfg(feature = "peers")]
pub(crate) mod raft_engine;
#[cfg(feature = "peers")]
mod raft_log;
mod several;
#[cfg(feature = "peers")]
mod wal_db;

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use cairnlog_journal::{Io, Options};

use crate::records::{Records, Tally};

/// cairnlog with its default options, and nothing prepared.
pub const CAIRNLOG: &str = "cairnlog";
/// The same with its space prepared before the clock starts.
pub const PREALLOCATED: &str = "cairnlog-preallocated";
/// cairnlog with all that its threads commit on io_uring.
pub const URING: &str = "cairnlog-uring";
/// cairnlog on plain system calls.
pub const SYSCALLS: &str = "cairnlog-syscalls";
/// cairnlog on io_uring, writing through.
pub const URING_THROUGH: &str = "cairnlog-uring-through";
/// cairnlog, scanning with the iterator and not the visitor.
pub const ITERATING: &str = "cairnlog-iterating";
/// The one member of a cairnlog set.
pub const MEMBER: &str = "cairnlog-member";

/// The peers that this build has.
pub const PEERS: &[&str] = &[
    #[cfg(feature = "peers")]
    "raft-engine",
    #[cfg(feature = "peers")]
    "okaywal",
    #[cfg(feature = "peers")]
    "raft-log",
    #[cfg(feature = "peers")]
    "wal-db",
    #[cfg(feature = "commonware")]
    "commonware",
];

/// The most that a stream may have unsynced. It is the size of cairnlog's queue.
pub const UNSYNCED: u64 = 16 << 20;

/// An append that is under way.
pub type Appending = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// What a log is told in advance, so that it can be tuned for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    /// How many logs the writers are dealt out among. None stands for one.
    pub logs: usize,
    /// How many will append at once.
    pub writers: usize,
    /// How much space to prepare before the clock starts, for a log that can.
    pub prefill: u64,
    /// Whether it will be given a stream.
    pub streams: bool,
    /// The memory for a log that reads through a cache of its own. None leaves it a small one.
    pub cache: u64,
}

/// A durable log.
pub trait Log: Send + Sync + 'static {
    /// Appends one batch, and returns once it is durable.
    fn append(&self, writer: usize, records: Records) -> Result<()>;

    /// Whether [`append_async`](Self::append_async) needs no thread to wait on.
    fn is_async(&self) -> bool {
        false
    }

    /// The same from a tokio task.
    fn append_async(self: Arc<Self>, writer: usize, records: Records) -> Appending {
        Box::pin(
            async move { tokio::task::spawn_blocking(move || self.append(writer, records)).await? },
        )
    }

    /// Appends batches of `batch` records without waiting for each, but with at most [`UNSYNCED`]
    /// bytes unsynced. Returns once all are durable.
    fn stream(&self, records: Records, batch: u64) -> Result<()>;

    /// Reads every record, with the log's checksums checked.
    fn scan(&self, tally: Tally) -> Result<Tally>;

    /// Builds what [`get_each`](Self::get_each) needs, for a log that leaves that to its user.
    fn index(&self) -> Result<()> {
        Ok(())
    }

    /// Reads one record at a time from a log that one writer wrote, counting from 0.
    fn get_each(&self, numbers: &[u64], tally: Tally) -> Result<Tally>;

    /// Drops the records that it had at the last such call, and frees or recycles their files.
    fn compact(&self) -> Result<()>;

    /// Whether it writes to the files again that a compaction has freed.
    fn recycles(&self) -> bool {
        true
    }

    /// If not, a compaction drops all records.
    fn keeps_a_stretch(&self) -> bool {
        true
    }

    /// The part of the open that went into starting a runtime, which is not the log's cost.
    fn runtime_startup(&self) -> Duration {
        Duration::ZERO
    }

    /// Closes it cleanly. It is dropped next.
    fn close(&self) -> Result<()>;
}

/// Opens or creates the log called `name` in `dir`.
pub fn open(name: &str, dir: &Path, plan: Plan) -> Result<Arc<dyn Log>> {
    use self::cairnlog::Cairnlog;
    std::fs::create_dir_all(dir)?;
    Ok(match name {
        _ if plan.logs > 1 => Arc::new(several::Several::open(name, dir, plan)?),
        CAIRNLOG => Arc::new(Cairnlog::open(dir, Options::default(), 0)?),
        PREALLOCATED => Arc::new(Cairnlog::open(dir, Options::default(), plan.prefill)?),
        URING => Arc::new(Cairnlog::open(dir, Options::default().io(Io::Uring), 0)?),
        URING_THROUGH => {
            Arc::new(Cairnlog::open(dir, Options::default().io(Io::Uring).write_through(true), 0)?)
        }
        SYSCALLS => Arc::new(Cairnlog::open(dir, Options::default().io(Io::Blocking), 0)?),
        ITERATING => Arc::new(Cairnlog::open(dir, Options::default(), 0)?.iterating()),
        MEMBER => Arc::new(Cairnlog::member(dir)?),
        #[cfg(feature = "peers")]
        "raft-engine" => Arc::new(raft_engine::RaftEngine::open(dir, plan)?),
        #[cfg(feature = "peers")]
        "okaywal" => Arc::new(okaywal::Okaywal::open(dir, plan)?),
        #[cfg(feature = "peers")]
        "raft-log" => Arc::new(raft_log::RaftLog::open(dir, plan)?),
        #[cfg(feature = "peers")]
        "wal-db" => Arc::new(wal_db::WalDb::open(dir)?),
        #[cfg(feature = "commonware")]
        "commonware" => Arc::new(commonware::Commonware::open(dir, plan)?),
        _ => bail!("this build has no log called {name}; try --all-features"),
    })
}
