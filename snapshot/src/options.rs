//! How to open a directory of snapshots.

use crate::{Error, ErrorKind, Result, limits};

/// How to open a directory of snapshots.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) keep: usize,
    pub(crate) label: Option<String>,
    pub(crate) read_only: bool,
    pub(crate) managed: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { keep: 2, label: None, read_only: false, managed: false }
    }
}

impl Options {
    /// Writable, keeping two snapshots, with no label.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many sound snapshots stay after a persist, besides reserved ones. At least 1.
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

    /// For a store, where a received snapshot must be installed together with the log.
    #[doc(hidden)]
    #[must_use]
    pub fn managed(self) -> Self {
        Self { managed: true, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.keep == 0 {
            return Err(Error::new(ErrorKind::InvalidInput, "at least one snapshot must be kept"));
        }
        let label = self.label.as_ref().map_or(0, String::len);
        limits::check(label as u64, limits::LABEL_BYTES, "bytes of label")
    }
}
