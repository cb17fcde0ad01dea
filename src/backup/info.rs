//! What callers are told about backups.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::SystemTime;

use crate::{Damage, Error, ErrorKind, SnapshotId};

/// Names a backup as `<number>-<8 hexadecimal digits>`. Each backup is numbered one above the
/// newest in its location, and ids order by that. The digits start its manifest's hash.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BackupId {
    pub(super) number: u64,
    pub(super) check: u32,
}

impl fmt::Display for BackupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}-{:08x}", self.number, self.check))
    }
}

impl fmt::Debug for BackupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for BackupId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let id = text.split_once('-').and_then(|(number, check)| {
            Some(Self { number: number.parse().ok()?, check: u32::from_str_radix(check, 16).ok()? })
        });
        // One spelling for each id, so that two manifests cannot claim the same.
        id.filter(|id| id.to_string() == text).ok_or_else(|| {
            let message = format!("{text:?} is not a backup id, such as 7-3fa9c2d1");
            Error::new(ErrorKind::InvalidInput, message)
        })
    }
}

/// Describes a backup.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupInfo {
    /// Its id.
    pub id: BackupId,
    /// When it began, by the clock of the machine that made it. Nothing depends on this.
    pub created: SystemTime,
    /// The label of its store, which may be empty.
    pub label: String,
    /// The position of the record that it was asked to end at, or its index in a log without
    /// positions. Absent if no end was asked for, or if only other records have positions.
    pub checkpoint: Option<u64>,
    /// Its snapshot. Without one, its log is whole.
    pub snapshot: Option<SnapshotId>,
    /// Its records.
    pub indexes: Range<u64>,
    /// The bytes of its snapshot and records, shared with other backups or not.
    pub size: u64,
}

/// What making a backup came to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Created {
    /// The new backup.
    pub backup: BackupInfo,
    /// The bytes that were written for it, its manifest included. The rest were there already.
    pub bytes_sent: u64,
}

/// What verifying backups came to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "damage is no error, so look at `is_sound`"]
pub struct Verified {
    /// Each manifest or object that is missing or altered, once for each backup that needs it.
    pub damage: Vec<(BackupId, Damage)>,
    /// The backups that are not there, as when they were deleted meanwhile.
    pub gone: Vec<BackupId>,
}

impl Verified {
    /// Whether every backup that was asked about can be restored: none is damaged or gone.
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty() && self.gone.is_empty()
    }
}

/// What deleting backups came to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Deleted {
    /// The backups that are gone, oldest first.
    pub backups: Vec<BackupId>,
    /// The bytes of the objects that were removed because no backup uses them.
    pub bytes_freed: u64,
    /// Why such objects were left for a later delete: a backup is being made, or the manifest of
    /// another cannot be read.
    pub postponed: Option<Error>,
}
