//! What can be known without I/O, and without reserving anything.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use crate::manifest::{Listed, Manifest};
use crate::{Covers, Damage, Digest, SnapshotId};

/// Describes a snapshot, sound or damaged. It reserves nothing.
#[derive(Clone, Debug)]
pub struct SnapshotInfo {
    pub(crate) id: SnapshotId,
    pub(crate) manifest: Option<Arc<Manifest>>,
    pub(crate) written: Option<SystemTime>,
    pub(crate) damage: Option<Damage>,
    pub(crate) reserved: bool,
}

impl SnapshotInfo {
    /// Its id.
    pub fn id(&self) -> SnapshotId {
        self.id
    }

    /// The first damage that was found in it, if any has been.
    pub fn damage(&self) -> Option<&Damage> {
        self.damage.as_ref()
    }

    /// When it was persisted here, by its manifest's date, which a copy of the files may change.
    pub fn persisted_at(&self) -> Option<SystemTime> {
        self.written
    }

    /// What it covers, unless its manifest is damaged.
    pub fn covers(&self) -> Option<&Covers> {
        self.manifest.as_ref().map(|manifest| &manifest.covers)
    }

    /// The hash of its manifest, unless that is damaged.
    pub fn hash(&self) -> Option<Digest> {
        self.manifest.as_ref().map(|manifest| manifest.hash)
    }

    /// The bytes of its files; 0 if its manifest is damaged.
    pub fn size(&self) -> u64 {
        self.manifest.as_ref().map_or(0, |manifest| manifest.size)
    }

    /// How many files it has; 0 if its manifest is damaged.
    pub fn file_count(&self) -> usize {
        self.manifest.as_ref().map_or(0, |manifest| manifest.file_count())
    }

    /// Whether a [`Snapshot`](crate::Snapshot) value in this process reserved it.
    pub fn is_reserved(&self) -> bool {
        self.reserved
    }
}

/// Describes one file of a snapshot.
#[derive(Clone, Copy, Debug)]
pub struct FileInfo<'a>(pub(crate) Listed<'a>);

impl<'a> FileInfo<'a> {
    /// Its path within the snapshot.
    pub fn name(&self) -> &'a Path {
        self.0.name
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// The hash of its contents.
    pub fn hash(&self) -> Digest {
        self.0.hash
    }
}

/// Counts since the directory was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Snapshots persisted, taken or received.
    pub persisted: u64,
    /// Snapshots deleted or quarantined.
    pub removed: u64,
    /// Snapshots found damaged.
    pub damaged: u64,
    /// Bytes read and hashed to take snapshots.
    pub bytes_hashed: u64,
    /// Bytes handed out in chunks.
    pub bytes_sent: u64,
    /// Bytes accepted in chunks.
    pub bytes_received: u64,
}
