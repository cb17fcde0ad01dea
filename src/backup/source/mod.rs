//! Fixes what a backup will hold, so that nothing which the store does later can spoil it.

mod choose;
mod steps;
mod view;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cairnlog_base::internal::{ErrorExt, IoContext};
use cairnlog_disk::internal::{DiskExt, readers_reaching};
use cairnlog_disk::{Lane, Readers};
use cairnlog_journal::internal::{History, JournalExt, JournalSetExt, NO_TIME, time_number};
use cairnlog_snapshot::Snapshots;
use cairnlog_snapshot::internal::CoversExt;

use self::choose::{Checkpoint, choose};
pub(super) use self::steps::{Steps, Trail};
pub(super) use self::view::{Followed, Logs, Moment, Subject, View};
use super::format::manifest::LONE;
use super::format::reach::{Mark, Reach};
use super::format::saved::{Saved, SavedHold};
use crate::inventory::{Inventory, Listed};
use crate::parts::Parts;
use crate::set::SetParts;
use crate::turn::Turn;
use crate::{
    Base, Batch, CommitBy, Error, ErrorKind, Health, Journal, Reader, Result, Snapshot, Visibility,
};

/// Where a backup is to end.
#[derive(Clone, Debug)]
pub(super) enum End {
    Committed,
    Position(u64),
    Checkpoint(String),
}

/// A store, or the members of a set, at one moment.
#[derive(Debug)]
pub(super) struct Sources {
    pub(super) stores: BTreeMap<String, Source>,
    pub(super) moment: Moment,
    /// The id of the shared journal, if they are a whole set.
    pub(super) set: Option<u128>,
    /// Who can read the logs.
    pub(super) readers: Readers,
    /// Their snapshots can be read while these are open.
    pub(super) looks: Vec<Snapshots>,
}

impl Sources {
    pub(super) async fn of_store(parts: &Arc<Parts>, end: End) -> Result<Self> {
        let turn = Turn::take(parts).await;
        turn.life.check_open()?;
        let log = if turn.journal.is_read_only() {
            turn.journal.clone()
        } else {
            // Saves the commit index. A store that cannot write still has what it saved before.
            _ = turn.write(Batch::new()).await;
            turn.journal.pinned_view().await?
        };
        let time = match (&end, turn.journal.is_read_only()) {
            (End::Committed, false) => time_number(log.disk().clock()),
            (End::Committed, true) => time_number(turn.opened),
            _ => NO_TIME,
        };
        let (parts, log) = (Arc::clone(parts), log.showing(Visibility::Committed));
        let gather = move || {
            let source = Source::gather(&log, &parts.snapshots, end)?;
            let (stores, readers) = ([(LONE.to_owned(), source)].into(), readers_of(&log)?);
            Ok(Self {
                stores,
                moment: Moment { time, sequence: 0 },
                set: None,
                readers,
                looks: Vec::new(),
            })
        };
        turn.disk().run(Lane::Bulk, gather).await
    }

    pub(super) async fn of_set(set: &SetParts) -> Result<Self> {
        set.check_open()?;
        if !set.journals.shared().is_read_only() {
            save_commit_indexes(set.members.open()).await;
        }
        View::open(&Subject::of_set(set)).await?.with_sources(|_, _| ()).await?.1
    }

    /// The id of the journal that all their commits go through.
    pub(super) fn journal(&self) -> Option<u128> {
        self.set.or_else(|| Some(self.stores.get(LONE)?.log.origin().journal))
    }
}

/// Lets a view see all that is committed. A store that cannot write has what it saved before.
pub(super) async fn save_commit_indexes(stores: Vec<Arc<Parts>>) {
    let mut accepted = Vec::new();
    for store in stores.iter().filter(|it| it.journal.commit_by() == CommitBy::Caller) {
        accepted.extend(store.life.unless_stopped(store.journal.submit(Batch::new())).await);
    }
    for accepted in accepted {
        _ = accepted.durable().await;
    }
}

#[derive(Debug)]
pub(super) struct Source {
    /// Lacks its objects, and what only reading the records tells.
    pub(super) saved: Saved,
    pub(super) snapshot: Option<Snapshot>,
    pub(super) log: Journal,
    /// Keeps the records on the disk until a reader has passed them.
    pub(super) pin: Reader,
    pub(super) history: History,
    /// The index after the earliest record that a restore may stop at.
    pub(super) first_end: u64,
    /// Roughly what the records take.
    pub(super) log_bytes: u64,
    /// Whether the log is known to go on from that of the backup before.
    pub(super) goes_on: bool,
}

impl Source {
    /// Blocks.
    fn gather(log: &Journal, snapshots: &Snapshots, end: End) -> Result<Self> {
        // A read-only journal pins only what its slowest reader has yet to read.
        let (_everything, history) = (log.reader(..), log.history());
        let mut inventory = Inventory::of(log, snapshots);
        // Retention runs beside this, and must not take the one that is about to be chosen.
        let mut candidates = Vec::new();
        inventory.snapshots.retain(|snapshot| {
            let reserved = snapshots.get(snapshot.id).map(|held| candidates.push(held));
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
        let snapshot = chosen.map(|id| snapshots.get(id)).transpose()?;

        let all = inventory.committed;
        let first = chosen.map_or(0, |id| id.index().saturating_add(1)).clamp(all.start, all.end);
        let indexes = first..checkpoint.map_or(all.end, |at| at.index + 1);
        let (base, now) = (base_before(log, first)?, describe(log, indexes.clone()));
        let whole_from = base.is_none().then_some(first);
        let last = Mark { end: first, position: base.and_then(|it| it.position), time: NO_TIME };
        // A snapshot is to lie before the record at which a restore stops.
        let written =
            snapshot.as_ref().map(|it| it.covers().last_written_index().saturating_add(1));
        let first_end = written.unwrap_or(0).max(first).saturating_add(1).min(indexes.end);
        let starts_at_snapshot = written == Some(indexes.end);
        let saved = Saved {
            base,
            checkpoint: checkpoint.and_then(|at| at.position),
            values: match checkpoint {
                Some(at) => log.values_at(at.index)?.into_iter().collect(),
                None => now.values,
            },
            holds: now.holds.into_iter().map(|hold| hold.within(&indexes)).collect(),
            reach: Some(Reach { whole_from, starts_at_snapshot, ..reach_before(log, last) }),
            ..now
        };
        let count = |indexes: &Range<u64>| u128::from(indexes.end - indexes.start);
        let log_bytes = u128::from(log.stats().log_bytes) * count(&indexes) / count(&all).max(1);
        let (log, pin, log_bytes) = (log.clone(), log.reader(indexes), log_bytes as u64);
        Ok(Self { saved, snapshot, log, pin, history, first_end, log_bytes, goes_on: false })
    }

    pub(super) fn bytes(&self) -> u64 {
        self.log_bytes + self.snapshot.as_ref().map_or(0, Snapshot::size)
    }
}

/// All that a log says of itself without I/O, for a backup of the records `indexes`. A checkpoint
/// belongs to the original store.
pub(super) fn describe(log: &Journal, indexes: Range<u64>) -> Saved {
    let now = log.overview();
    let holds = now.holds.into_iter().filter(|hold| hold.checkpoint.is_none());
    let commit_end = match log.commit_by() {
        CommitBy::Journal => now.commit_index.map_or(0, |index| index + 1),
        _ => indexes.end,
    };
    Saved {
        label: log.label(),
        commit_by: log.commit_by(),
        stateless: log.is_stateless(),
        commit_end: commit_end.clamp(indexes.start, indexes.end),
        values: now.values.into_iter().collect(),
        holds: holds
            .map(|it| SavedHold { name: it.name, from: it.from, broken: it.broken })
            .collect(),
        indexes,
        ..Saved::default()
    }
}

/// The reach of a backup of `log` that has no record after `last`.
pub(super) fn reach_before(log: &Journal, last: Mark) -> Reach {
    let whole_from = log.base().is_none().then(|| log.indexes().start);
    let (origin, fingerprints) = (log.origin(), [None; 2]);
    Reach {
        origin,
        first: None,
        last,
        fingerprints,
        whole_from,
        is_steady: true,
        starts_at_snapshot: false,
    }
}

/// Who can read a log. Blocks.
fn readers_of(log: &Journal) -> Result<Readers> {
    // Unlike a segment, a lock file stays. It is made with the same permissions.
    let file = log.lock_files().pop().expect("each journal has one");
    match readers_reaching(log.disk(), &file).at("inspect", &file) {
        Err(error) if error.is_gone() => Ok(Readers::Owner),
        readers => readers,
    }
}

pub(super) fn rewritten() -> Error {
    Error::new(ErrorKind::Truncated, "the log was truncated while it was being backed up")
}

/// Says which member of a set `error` is about.
pub(super) fn of_member(name: &str, error: Error) -> Error {
    if name == LONE { error } else { error.wrap(error.kind(), format!("the member {name:?}")) }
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
