//! Consistent, incremental backups of a running store or set, to a directory or an object store:
//! one at a time, or [continuously](Backups::archive), to be restored to any point.
//!
//! ```
//! use cairnlog::backup::Backups;
//! use cairnlog::{Batch, Options, Store};
//!
//! # let dir = tempfile::tempdir()?;
//! # let [data, vault, copy] = ["data", "vault", "copy"].map(|name| dir.path().join(name));
//! let store = Store::open_blocking(data, Options::default())?;
//! let at = store.journal().write_blocking(Batch::new().append(b"close of day").checkpoint("day"))?;
//! store.journal().append_blocking(b"paid 40")?;
//!
//! let backups = Backups::open(vault)?; // or "s3://bucket/prefix"
//! let id = backups.create_at_checkpoint_blocking(&store, "day")?.backup.id;
//!
//! backups.restore_blocking(id, &copy, Options::default())?;
//! let restored = Store::open_blocking(copy, Options::default())?;
//! assert_eq!(restored.journal().last_index(), Some(at.start));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod archive;
mod backups;
mod buffer;
mod create;
mod delete;
mod encryption;
mod family;
mod files;
mod flight;
mod format;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod info;
mod job;
mod latest;
mod lend;
mod location;
mod prune;
mod restore;
mod send;
mod source;
mod spans;
mod timeline;
mod verify;

pub use archive::{Archiver, ArchiverOptions};
pub use backups::Backups;
#[cfg(feature = "encryption")]
pub use encryption::key::Key;
pub use info::{BackupId, BackupInfo, Created, Deleted, Point, Restored, Span, Verified};

/// The most bytes in one object.
const PIECE: usize = 4 << 20;
