//! A durable journal, snapshots of the state built from it, and the rules that tie the two
//! together, for replicated and event-sourced services on Linux.
//!
//! ```
//! use cairnlog::{Covers, Options, Recovered, Store};
//!
//! # let dir = tempfile::tempdir()?;
//! let store = Store::open_blocking(dir.path(), Options::default())?;
//!
//! // The state is the latest snapshot plus the records after it.
//! let Recovered { snapshot, replay, snapshotter, .. } = store.recover_blocking()?;
//! let mut total = match snapshot {
//!     Some(snapshot) => std::fs::read_to_string(snapshot.dir().join("total"))?.parse()?,
//!     None => 0,
//! };
//! for record in replay {
//!     total += record?.data().len();
//! }
//!
//! let index = store.journal().append_blocking(b"paid 40")?; // durable when it returns
//! total += b"paid 40".len();
//!
//! let pending = snapshotter.begin_blocking()?;
//! std::fs::write(pending.dir().join("total"), total.to_string())?;
//! pending.persist_blocking(Covers::through(index))?; // compaction follows
//!
//! store.close_blocking()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Start from a [`Store`]. It gives the [journal](Store::journal), [snapshots](Store::latest_snapshot)
//! and a [replicator](Store::replicator). [`Journal::open`] and [`Replicator::new`] are for those
//! who use the crate `cairnlog-journal` or `cairnlog-snapshot` alone, and where the pages of
//! re-exported types name `Snapshots`, look on the store.
//!
//! For many stores in one process, open a [`StoreSet`], whose members share their syncs.
//!
//! Every async call runs on any executor, and has a twin ending in `_blocking`.
//!
//! | feature | adds |
//! |---|---|
//! | `backup` | backups to a directory |
//! | `s3` | backups to S3 as well |
//! | `object-store-014` | backups to any store of the crate `object_store` 0.14 |
//! | `compression`, `encryption` | compressed backups, and encrypted ones |
//! | `metrics` | each store's figures through the `metrics` crate |
//! | `sim` | a simulated disk, to crash-test a service on |

mod activity;
mod archiving;
#[cfg(feature = "backup")]
pub mod backup;
mod budget;
mod check;
mod cover;
mod director;
mod events;
mod figures;
mod findings;
mod heal;
mod install;
#[doc(hidden)]
pub mod internal;
mod inventory;
mod life;
#[cfg(feature = "metrics")]
mod metrics;
mod open;
mod options;
mod parts;
mod probe;
mod recover;
mod retention;
mod scrub;
mod set;
#[cfg(feature = "sim")]
pub mod sim;
mod snapshotter;
mod stats;
mod store;
mod tidy;
mod transfer;
mod turn;

pub use activity::{Activity, Unfinished};
pub use archiving::ArchiverStats;
pub use budget::Budget;
pub use cairnlog_base::{Damage, Error, ErrorKind, FORMAT_VERSION, Progress, Result};
pub use cairnlog_disk::{Delay, Disk, DriverKind, Io, Task};
#[doc(inline)]
pub use cairnlog_journal::internal::{DamagedPart, Healed, Unhealed};
pub use cairnlog_journal::{
    Accepted, Base, Batch, Bytes, CommitBy, Entry, Existence, Finding, Follow, Histogram, Hold,
    Journal, Loss, OpenReport, Overview, Reader, Record, RecordRef, RecordWriter, RepairStep,
    Report, SetReport, SetStats, Stats as JournalStats, TornTail, Visibility,
};
pub use cairnlog_snapshot::{
    Chunk, ChunkReader, Covers, Digest, Event as SnapshotEvent, FileInfo, Follower, FollowerStatus,
    PersistOutcome, Persisted, Received, Receiver, Replicator, ReplicatorOptions, Sent, Snapshot,
    SnapshotId, SnapshotInfo, Stats as SnapshotStats, Transfer,
};
pub use check::{repair, repair_blocking, verify, verify_blocking};
pub use director::{Director, DirectorState, DirectorStats, Triggers};
pub use events::{Event, Listener};
pub use heal::{Healer, heal, heal_blocking, serve, serve_blocking};
pub use install::{Installed, LogMatch};
pub use inventory::{Blocker, Health};
pub use options::Options;
pub use probe::{Probe, ProbeResult, probe_blocking};
pub use recover::{Recovered, Replay, ReplayFollow};
pub use retention::{Retained, Retention};
pub use set::StoreSet;
pub use snapshotter::{Pending, Snapshotter};
pub use stats::{DiskUsage, HoldLag, LatestSnapshot, ScrubStats, Stats};
pub use store::Store;

/// The limits that no option changes.
pub mod limits {
    pub use cairnlog_journal::limits as journal;
    pub use cairnlog_snapshot::limits as snapshot;
}
