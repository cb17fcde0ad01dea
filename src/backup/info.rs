//! What callers are told about backups.

use std::fmt;
use std::ops::{Range, RangeInclusive};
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
    /// When it began, by the clock of the machine that made it. Only
    /// [`keep_within`](super::Backups::keep_within) goes by this.
    pub created: SystemTime,
    /// The label of its store, which may be empty.
    pub label: String,
    /// The position of the record that it was asked to end at, or its index in a log without
    /// positions. Absent if no end was asked for, or if only other records have positions.
    pub checkpoint: Option<u64>,
    /// Its snapshot. Without one, its log is whole.
    pub snapshot: Option<SnapshotId>,
    /// Its records. A set has none of its own.
    pub indexes: Range<u64>,
    /// The bytes of its snapshot and records, shared with other backups or not.
    pub size: u64,
    /// The names of its members, if it is of a whole set.
    pub members: Option<Vec<String>>,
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
    /// The backups that were kept against the rule, since each is the last of another store than
    /// the newest. Delete those by their ids.
    pub spared: Vec<BackupId>,
    /// The bytes of the objects and archived records that were removed because no backup uses them.
    pub bytes_freed: u64,
    /// Why such objects were left for a later delete: a backup is being made, or the manifest of
    /// another cannot be read.
    pub postponed: Option<Error>,
}

/// Where a restore is to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Point {
    /// With all that the location has.
    Latest,
    /// With the record that has this index.
    Index(u64),
    /// With the record that has this position, or else before the first that has a higher one.
    /// Where no record has a position, indexes stand in for them.
    Position(u64),
    /// Before the first record whose [time](crate::Record::time) is later.
    Time(SystemTime),
}

/// The points that can be restored from one backup, and from what was archived after it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// The backup that a restore starts from.
    pub backup: BackupId,
    /// The records that it can end with. A whole set has none of its own.
    pub indexes: Range<u64>,
    /// Their positions, if they have any.
    pub positions: Option<RangeInclusive<u64>>,
    /// The times that it can end at, if they are known.
    pub times: Option<RangeInclusive<SystemTime>>,
}

/// What a restore came to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restored {
    /// The backup that it started from.
    pub backup: BackupId,
    /// The records of the new store. A set has none of its own.
    pub indexes: Range<u64>,
    /// The names of the new set's members, if it is one.
    pub members: Option<Vec<String>>,
    /// The moment at which the original was like this, unless it was told to end at a record. For a
    /// set it may be earlier than the time that was asked for.
    pub as_of: Option<SystemTime>,
}
