//! How the log and the snapshots stand to each other, and what follows from it. No I/O.

use std::fmt;
use std::ops::Range;

use cairnlog_journal::internal::JournalExt;
use cairnlog_snapshot::internal::CoversExt;

use crate::{Covers, Damage, Error, Hold, Journal, SnapshotId, SnapshotInfo, Visibility};

/// Whether a store can serve, and if not, what it needs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Health {
    /// Nothing is known to be wrong.
    Sound,
    /// An installed snapshot depends on records that are not yet committed here. The store takes
    /// appends, but it must not lead, and takes no snapshot.
    #[non_exhaustive]
    CatchingUp {
        /// The index that must be committed.
        until: u64,
    },
    /// No sound snapshot and the log together rebuild the state. The journal works, but a replica
    /// must not lead until a snapshot is installed, or taken from state that is still in memory.
    #[non_exhaustive]
    NeedsSnapshot {
        /// The index that a snapshot's state must include.
        through: u64,
    },
    /// The scrub found records damaged. This lasts until they are compacted away or repaired.
    Damaged(Damage),
    /// A write or sync failed, or the files being written were removed or replaced. Nothing is
    /// accepted until the store is reopened.
    Failed(Error),
}

impl Health {
    /// Whether it is [`Sound`](Self::Sound).
    pub fn is_sound(&self) -> bool {
        matches!(self, Self::Sound)
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sound => f.write_str("sound"),
            Self::CatchingUp { until } => write!(f, "catching up until index {until} is committed"),
            Self::NeedsSnapshot { through } => {
                write!(f, "needs a snapshot through index {through}")
            }
            Self::Damaged(damage) => damage.fmt(f),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

/// What keeps compaction from going further.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Blocker {
    /// There is no sound snapshot that the log goes on from.
    NoSnapshot,
    /// The oldest snapshot that is kept.
    Snapshot(SnapshotId),
    /// The lowest hold.
    Hold(Hold),
    /// Nothing does, since the store is [stateless](crate::Options::stateless) and has no hold.
    Nothing,
    /// An archiver has yet to send the records. Only compaction that the store does by itself waits
    /// for that.
    Archiver,
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSnapshot => f.write_str("no snapshot covers the log"),
            Self::Snapshot(id) => write!(f, "snapshot {id} needs the records after {}", id.index()),
            Self::Hold(Hold { name, from, .. }) => {
                write!(f, "the hold {name:?} keeps the records from {from} on")
            }
            Self::Nothing => f.write_str("no state or hold needs the records"),
            Self::Archiver => f.write_str("the records are yet to be archived"),
        }
    }
}

/// What matters of one snapshot.
#[derive(Clone, Debug)]
pub(crate) struct Listed {
    pub(crate) id: SnapshotId,
    /// Its state includes this record, and replay starts after it.
    pub(crate) processed_index: u64,
    pub(crate) last_written_index: u64,
    pub(crate) damage: Option<Damage>,
}

impl Listed {
    pub(crate) fn of(info: &SnapshotInfo) -> Self {
        let (id, covers) = (info.id(), info.covers());
        Self {
            id,
            processed_index: covers.map_or(id.index(), Covers::processed_index),
            last_written_index: covers.map_or(id.index(), Covers::last_written_index),
            damage: info.damage().cloned(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Inventory {
    /// The committed records.
    pub(crate) committed: Range<u64>,
    /// Whether the log still has every record that it ever started with.
    pub(crate) whole: bool,
    /// Whether there is no state to rebuild.
    pub(crate) stateless: bool,
    pub(crate) lowest_hold: Option<Hold>,
    /// The first record that an archiver has yet to send.
    pub(crate) unarchived: Option<u64>,
    /// Oldest first.
    pub(crate) snapshots: Vec<Listed>,
}

impl Inventory {
    pub(crate) fn of(journal: &Journal, snapshots: &cairnlog_snapshot::Snapshots) -> Self {
        // The log is looked at first: compaction follows a snapshot, and never leads it.
        let committed = journal.showing(Visibility::Committed).indexes();
        let whole = journal.base().is_none_or(|base| base.index >= committed.start);
        let snapshots = snapshots.list().iter().map(Listed::of).collect();
        let (stateless, lowest_hold) = (journal.is_stateless(), journal.lowest_hold());
        Self { committed, whole, stateless, lowest_hold, unarchived: None, snapshots }
    }

    /// The sound snapshots from which the log goes on, oldest first.
    pub(crate) fn usable(&self) -> impl DoubleEndedIterator<Item = &Listed> {
        let reaches = |s: &&Listed| s.processed_index >= self.committed.start.saturating_sub(1);
        self.snapshots.iter().filter(|s| s.damage.is_none()).filter(reaches)
    }

    pub(crate) fn newest(&self) -> Option<&Listed> {
        self.usable().next_back()
    }

    /// The index that a snapshot must include, if the state cannot be rebuilt without one.
    pub(crate) fn need(&self) -> Option<u64> {
        let newest = self.newest();
        // State that was installed ahead of the log is lost with its snapshot.
        let reached =
            newest.map_or(0, |s| s.processed_index.saturating_add(1)).max(self.committed.end);
        let ahead =
            self.damaged().map(|s| s.processed_index).filter(|&index| index >= reached).max();
        ahead
            .or((newest.is_none() && !self.whole).then(|| self.committed.start - 1))
            .filter(|_| !self.stateless)
    }

    pub(crate) fn damaged(&self) -> impl DoubleEndedIterator<Item = &Listed> {
        self.snapshots.iter().filter(|s| s.damage.is_some())
    }

    /// The damaged snapshots that can be set aside with nothing lost.
    pub(crate) fn dispensable(&self) -> Vec<SnapshotId> {
        self.damaged().filter(|_| self.need().is_none()).map(|s| s.id).collect()
    }

    pub(crate) fn health(&self) -> Health {
        let until = self.newest().map(|s| s.last_written_index);
        match (self.need(), until.filter(|&until| until >= self.committed.end)) {
            (Some(through), _) => Health::NeedsSnapshot { through },
            (None, Some(until)) => Health::CatchingUp { until },
            (None, None) => Health::Sound,
        }
    }

    /// The first record that the snapshots need.
    pub(crate) fn first_needed(&self) -> u64 {
        self.first_needed_by(self.usable().next())
    }

    /// The same, if only the newest were kept.
    pub(crate) fn reach(&self) -> u64 {
        self.first_needed_by(self.newest())
    }

    fn first_needed_by(&self, snapshot: Option<&Listed>) -> u64 {
        let needed = snapshot.map_or(0, |it| it.id.index().saturating_add(1));
        if self.stateless { u64::MAX } else { needed }
    }

    /// The first record that compaction must keep, and for whose sake.
    pub(crate) fn compaction(&self) -> (u64, Blocker) {
        let (keep_from, blocker) = self.compaction_without_archiver();
        match self.unarchived.map(|from| from.max(self.committed.start)) {
            Some(from) if from < keep_from => (from, Blocker::Archiver),
            _ => (keep_from, blocker),
        }
    }

    fn compaction_without_archiver(&self) -> (u64, Blocker) {
        let needed = self.first_needed();
        match (&self.lowest_hold, self.usable().next()) {
            (Some(hold), oldest) if hold.from <= needed && (oldest.is_some() || self.stateless) => {
                (hold.from, Blocker::Hold(hold.clone()))
            }
            _ if self.stateless => (self.committed.end, Blocker::Nothing),
            (_, Some(oldest)) => (needed, Blocker::Snapshot(oldest.id)),
            (_, None) => (needed, Blocker::NoSnapshot),
        }
    }
}

/// The first record that an exporter needs. A checkpoint is no exporter.
pub(crate) fn unexported_from(journal: &Journal) -> Option<u64> {
    let holds = journal.holds().into_iter();
    holds.filter(|hold| !hold.broken && hold.checkpoint.is_none()).map(|hold| hold.from).min()
}

/// Whether the log has no base, and starts just after `index`.
pub(crate) fn starts_after(journal: &Journal, index: u64) -> bool {
    journal.base().is_none() && index.checked_add(1) == Some(journal.indexes().start)
}
