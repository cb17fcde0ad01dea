//! Consistent, incremental backups of a running store, to a directory or to S3.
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

mod backups;
mod buffer;
mod choose;
mod create;
mod delete;
mod directory;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod info;
mod job;
mod manifest;
mod records;
mod restore;
#[cfg(feature = "s3")]
mod s3;
mod send;
mod site;
mod source;
mod storage;
mod verify;

pub use backups::Backups;
pub use info::{BackupId, BackupInfo, Created, Deleted, Verified};

/// The most bytes in one object.
const PIECE: usize = 4 << 20;
