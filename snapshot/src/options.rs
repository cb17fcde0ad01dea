//! How to open a directory of snapshots.

use std::sync::Arc;
use std::time::Duration;

use cairnlog_disk::{Disk, Io};

use crate::nest::Nest;
use crate::pace::Pace;
use crate::{Error, ErrorKind, Result, limits};

/// How to open a directory of snapshots.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) keep: usize,
    pub(crate) label: Option<String>,
    pub(crate) read_only: bool,
    pub(crate) managed: bool,
    pub(crate) pace: Option<Pace>,
    pub(crate) nest: Option<Nest>,
    disk: Option<Disk>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            keep: 2,
            label: None,
            read_only: false,
            managed: false,
            pace: None,
            nest: None,
            disk: None,
        }
    }
}

impl Options {
    /// How many sound snapshots stay after a persist, besides reserved ones; 2 by default, and
    /// at least 1.
    #[must_use]
    pub fn keep(self, keep: usize) -> Self {
        Self { keep, ..self }
    }

    /// Names the application's cluster or partition. New snapshots carry the label, and a stored
    /// or received one with any other is refused. Without a label nothing is refused.
    #[must_use]
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// Changes nothing, and works beside a writer in another process. The handle shows the
    /// snapshots that were there when it opened, and keeps the writer from deleting them.
    #[must_use]
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// The disk to use in place of the real file system, such as a simulated one.
    #[must_use]
    pub fn disk(self, disk: Disk) -> Self {
        Self { disk: Some(disk), ..self }
    }

    /// Only a journal's commits go through io_uring, so snapshots alone need no ring.
    pub(crate) fn open_disk(&self) -> Result<Disk> {
        Ok(self.disk.clone().map_or_else(|| Disk::new(Io::Blocking), Ok)?)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.keep == 0 {
            return Err(Error::new(ErrorKind::InvalidInput, "at least one snapshot must be kept"));
        }
        let label = self.label.as_ref().map_or(0, String::len);
        limits::check(label as u64, limits::MAX_LABEL_BYTES, "bytes of label")
    }
}

/// The [`Options`] that only a store sets.
pub trait StoreOptionsExt {
    /// For a store, where a received snapshot must be installed together with the log.
    #[must_use]
    fn managed(self) -> Self;

    /// For a store that is a set's member.
    #[must_use]
    fn nested(self, nest: Nest) -> Self;

    /// For a store, whose commits come first. Given the time and the bytes just worked through,
    /// `charge` says how long to pause, or nothing while there are no commits.
    #[must_use]
    fn paced(
        self,
        charge: impl Fn(Duration, u64) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self;
}

impl StoreOptionsExt for Options {
    fn nested(self, nest: Nest) -> Self {
        Self { nest: Some(nest), ..self }
    }

    fn managed(self) -> Self {
        Self { managed: true, ..self }
    }

    fn paced(
        self,
        charge: impl Fn(Duration, u64) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        Self { pace: Some(Pace(Arc::new(charge))), ..self }
    }
}
