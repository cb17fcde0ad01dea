//! Fixes what a backup will hold, so that nothing which the store does later can spoil it.
//!
//! The log is read through a read-only journal, even within the writer's process. That shows one
//! moment for as long as it lives, and its pins outlast even a forced compaction.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::internal::JournalExt;

use super::choose::{Checkpoint, choose};
use super::manifest::{Manifest, SavedHold};
use crate::inventory::{Inventory, Listed};
use crate::parts::Parts;
use crate::turn::Turn;
use crate::{
    Base, Batch, CommitBy, DriverKind, Error, ErrorKind, Health, Hold, Journal, Reader, Result,
    Snapshot, Visibility,
};

/// Where a backup is to end.
#[derive(Clone, Debug)]
pub(super) enum End {
    Committed,
    Position(u64),
    Checkpoint(String),
}

#[derive(Debug)]
pub(super) struct Source {
    /// Lacks its number and its objects.
    pub(super) manifest: Manifest,
    pub(super) snapshot: Option<Snapshot>,
    pub(super) records: Reader,
    /// Roughly what the records take.
    pub(super) log_bytes: u64,
}

impl Source {
    pub(super) async fn fix(parts: &Arc<Parts>, end: End) -> Result<Self> {
        let turn = Turn::take(parts).await;
        turn.life.check_open()?;
        let log = if turn.journal.is_read_only() {
            turn.journal.clone()
        } else {
            // Saves the commit index. A store that cannot write still has what it saved before.
            _ = turn.write(Batch::new()).await;
            turn.journal.pinned_view().await?
        };
        let (parts, log) = (Arc::clone(parts), log.showing(Visibility::Committed));
        log.disk().clone().run(Lane::Bulk, move || Self::gather(&parts, &log, end)).await
    }

    /// Blocks.
    fn gather(parts: &Parts, log: &Journal, end: End) -> Result<Self> {
        // A read-only journal pins only what its slowest reader has yet to read.
        let _everything = log.reader(..);
        let mut inventory = Inventory::of(log, &parts.snapshots);
        // Retention runs beside this, and must not take the one that is about to be chosen.
        let mut candidates = Vec::new();
        inventory.snapshots.retain(|snapshot| {
            let reserved = parts.snapshots.get(snapshot.id).map(|held| candidates.push(held));
            !reserved.is_err_and(|error| error.kind() == ErrorKind::NotFound)
        });
        let health = inventory.health();
        let checkpoint = match end {
            _ if matches!(health, Health::CatchingUp { .. }) => {
                let message = format!("no backup can be made while the store is {health}");
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            End::Committed => None,
            End::Position(position) => Some(find(log, position)?),
            End::Checkpoint(name) => Some(find_named(log, &name)?),
        };
        let term = |it: &Listed| Ok((it.id.index(), log.try_term(it.id.index())?));
        let terms: BTreeMap<_, _> = inventory.snapshots.iter().map(term).collect::<Result<_>>()?;
        let chosen = choose(&inventory, checkpoint, |index| *terms.get(&index)?)?;
        if let (None, Health::NeedsSnapshot { .. }) = (checkpoint, &health) {
            let message = format!("no backup can be made while the store {health}");
            return Err(Error::new(ErrorKind::NeedsSnapshot, message));
        }
        let snapshot = chosen.map(|id| parts.snapshots.get(id)).transpose()?;

        let all = inventory.committed;
        let first = chosen.map_or(0, |id| id.index().saturating_add(1)).clamp(all.start, all.end);
        let indexes = first..checkpoint.map_or(all.end, |at| at.index + 1);
        let stored_commit = log.commit_index().map_or(0, |index| index + 1);
        let manifest = Manifest {
            created: seconds_since_1970(log),
            label: log.label(),
            commit_by: log.commit_by(),
            stateless: inventory.stateless,
            commit_end: match log.commit_by() {
                CommitBy::Journal => stored_commit.clamp(indexes.start, indexes.end),
                _ => indexes.end,
            },
            base: base_before(log, first)?,
            checkpoint: checkpoint.and_then(|at| at.position),
            values: checkpoint.map_or_else(|| Ok(log.values()), |at| log.values_at(at.index))?,
            holds: log.holds().into_iter().filter_map(|hold| clamp(hold, &indexes)).collect(),
            indexes: indexes.clone(),
            ..Manifest::default()
        };
        let count = |indexes: &Range<u64>| u128::from(indexes.end - indexes.start);
        let log_bytes = u128::from(log.stats().log_bytes) * count(&indexes) / count(&all).max(1);
        Ok(Self { manifest, snapshot, records: log.reader(indexes), log_bytes: log_bytes as u64 })
    }
}

/// The committed record that has `position`. Blocks.
fn find(log: &Journal, position: u64) -> Result<Checkpoint> {
    let refuse = |kind, why: &str| {
        Error::new(kind, format!("no backup is possible at position {position}: {why}"))
    };
    let accepted = log.showing(Visibility::Accepted);
    let index = accepted.find_position(position).map_err(|error| match error.kind() {
        ErrorKind::Compacted => refuse(error.kind(), &error.to_string()),
        _ => error,
    })?;
    if index >= accepted.indexes().end {
        return Err(refuse(ErrorKind::NotFound, "the log ends before it"));
    }
    let found = accepted.get(index)?.position().unwrap_or(index);
    if found != position {
        let why = format!("no record has it, and the next one has {found}");
        Err(refuse(ErrorKind::NotFound, &why))
    } else if index >= log.indexes().end {
        Err(refuse(ErrorKind::Conflict, "its record is not committed"))
    } else {
        Ok(Checkpoint { position: Some(position), index })
    }
}

/// The committed record of the checkpoint `name`. Blocks.
fn find_named(log: &Journal, name: &str) -> Result<Checkpoint> {
    let refuse = |kind, why: &str| {
        Error::new(kind, format!("no backup is possible at checkpoint {name:?}: {why}"))
    };
    let hold = log.hold(name).ok_or_else(|| refuse(ErrorKind::NotFound, "there is none"))?;
    match hold.checkpoint {
        None => Err(refuse(ErrorKind::InvalidInput, "that is an ordinary hold")),
        Some(index) if index < log.indexes().start => {
            Err(refuse(ErrorKind::Compacted, "its record is no longer in the log"))
        }
        Some(index) if index >= log.indexes().end => {
            Err(refuse(ErrorKind::Conflict, "its record is not committed"))
        }
        Some(index) => {
            let stand_in = log.last_position().is_none().then_some(index);
            Ok(Checkpoint { position: log.get(index)?.position().or(stand_in), index })
        }
    }
}

/// Blocks.
fn base_before(log: &Journal, first: u64) -> Result<Option<Base>> {
    let Some(index) = first.checked_sub(1) else { return Ok(None) };
    let Some(term) = log.try_term(index)? else { return Ok(None) };
    Ok(Some(Base::new(index, term).with_position(log.position_through(index)?)))
}

/// What becomes of a hold in a log of only `indexes`. A checkpoint belongs to the original store.
fn clamp(hold: Hold, indexes: &Range<u64>) -> Option<SavedHold> {
    let (from, broken) = (hold.from.min(indexes.end), hold.broken || hold.from < indexes.start);
    hold.checkpoint.is_none().then_some(SavedHold { name: hold.name, from, broken })
}

fn seconds_since_1970(log: &Journal) -> u64 {
    match log.disk().kind() {
        DriverKind::Simulated => log.disk().now().as_secs(),
        _ => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
    }
}
