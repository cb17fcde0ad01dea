//! One directory under `snapshots/`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use cairnlog_disk::Metadata;

use crate::SnapshotId;
use crate::manifest::Manifest;

pub(crate) const MANIFEST: &str = "manifest";
pub(crate) const DATA: &str = "data";

/// Which file was hashed, and when it had last changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint {
    device: u64,
    inode: u64,
    modified: i64,
}

impl Fingerprint {
    /// For a file that could not be found.
    pub(crate) const NONE: Self = Self { device: 0, inode: 0, modified: i64::MIN };

    pub(crate) fn of(file: &Metadata) -> Self {
        Self { device: file.device, inode: file.inode, modified: file.modified as i64 }
    }

    /// The same file, but nothing is known of when it was hashed.
    pub(crate) fn undated(self) -> Self {
        Self { modified: i64::MIN, ..self }
    }

    pub(crate) fn is_same_file(self, other: Self) -> bool {
        self != Self::NONE && self.undated() == other.undated()
    }
}

/// A snapshot whose manifest is sound. Its files may not be.
#[derive(Debug)]
pub(crate) struct Stored {
    pub(crate) root: PathBuf,
    pub(crate) data: PathBuf,
    pub(crate) manifest: Arc<Manifest>,
    /// One for each file of the manifest.
    pub(crate) fingerprints: Vec<Fingerprint>,
    /// When it was persisted here.
    pub(crate) written: Option<SystemTime>,
}

impl Stored {
    pub(crate) fn new(
        root: PathBuf,
        manifest: Arc<Manifest>,
        fingerprints: Vec<Fingerprint>,
        written: Option<SystemTime>,
    ) -> Arc<Self> {
        Arc::new(Self { data: root.join(DATA), root, manifest, fingerprints, written })
    }

    pub(crate) fn id(&self) -> SnapshotId {
        self.manifest.id()
    }

    /// Parents first.
    pub(crate) fn directories(&self) -> impl Iterator<Item = PathBuf> {
        let inner = self.manifest.directories().map(|name| self.data.join(name));
        std::iter::once(self.data.clone()).chain(inner)
    }

    pub(crate) fn path_of(&self, file: usize) -> PathBuf {
        self.data.join(self.manifest.file(file).name)
    }
}
