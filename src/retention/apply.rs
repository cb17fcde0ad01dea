//! One pass of retention: finding the records that are past the limits, and dropping them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use cairnlog_base::internal::lock;
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::internal::{Expiry, History, JournalExt, break_hold};

use super::clock::{Cautious, Sightings};
use super::{Retained, Retention};
use crate::inventory::Inventory;
use crate::parts::Parts;
use crate::tidy::{self, Floor};
use crate::turn::Turn;
use crate::{Disk, ErrorKind, Progress, Result, SnapshotId, Visibility};

/// A record that is dated further ahead is taken to have no time.
const CREDIBLE_AHEAD: Duration = Duration::from_secs(60 * 60);

/// What the rest of a store knows of its retention.
#[derive(Debug)]
pub(crate) struct Standing {
    pub(crate) option: Option<Retention>,
    clock: Mutex<Cautious>,
    /// The records before this were past the limits at the last look.
    expired_end: AtomicU64,
}

impl Standing {
    pub(crate) fn new(disk: &Disk, option: Option<Retention>) -> Self {
        let clock = Mutex::new(Cautious::new(disk.clock(), disk.now()));
        Self { option, clock, expired_end: AtomicU64::new(0) }
    }

    pub(crate) fn expired_end(&self) -> u64 {
        self.expired_end.load(SeqCst)
    }

    /// Whether a new snapshot would let more records go, or would come up to a hold that is to be broken.
    pub(crate) fn wants_snapshot(&self, inventory: &Inventory) -> bool {
        let held = inventory.lowest_hold.as_ref().map_or(u64::MAX, |hold| hold.from);
        let stays = self.option.is_none_or(|it| !it.break_holds);
        let end = self.expired_end().min(if stays { held } else { u64::MAX });
        end > inventory.reach().max(inventory.committed.start)
    }

    /// Says whether that is news.
    pub(super) fn set_expired_end(&self, end: u64) -> bool {
        self.expired_end.swap(end, SeqCst) != end
    }

    fn now(&self, disk: &Disk) -> SystemTime {
        // In this order a pause between the two readings cannot set it back.
        let uptime = disk.now();
        lock(&self.clock).now(disk.clock(), uptime)
    }
}

/// What earlier passes have found, so that one which has nothing to do reads nothing.
#[derive(Debug, Default)]
pub(super) struct Search {
    /// All else is of the log as it has been since this.
    history: Option<History>,
    expiry: Expiry,
    sightings: Sightings,
    /// The bytes that had been appended, and the first record that then fitted the size.
    sized: Option<(u64, u64)>,
    verified: Option<SnapshotId>,
}

impl Search {
    /// The end of the committed records that are past the limits.
    pub(super) async fn find_end(&mut self, parts: &Parts, retention: Retention) -> Result<u64> {
        let (journal, disk) = (&parts.journal, parts.disk());
        if self.history.as_ref().is_none_or(|it| it.dropped_from().is_some()) {
            // The new one first, so that no truncation falls between the two.
            let dropped = self.history.replace(journal.history()).and_then(|it| it.dropped_from());
            self.sightings.forget_from(dropped.unwrap_or(0));
            (self.expiry, self.sized) = Default::default();
        }
        let (committed, mut end) = (journal.showing(Visibility::Committed).indexes(), 0);
        if let Some(age) = retention.age {
            let (now, found) = (parts.retention.now(disk), self.expiry);
            let young = now.checked_sub(age).map(|from| from..now + CREDIBLE_AHEAD);
            let is_due =
                |from| found.next.map_or(found.looked_until < committed.end, |it| it < from);
            if let Some(young) = young.filter(|young| is_due(young.start)) {
                let journal = journal.clone();
                self.expiry = parts
                    .spawn(disk.run(Lane::Read, move || journal.find_expiry(found, young)))
                    .await?;
            }
            end = self.expiry.end.max(self.sightings.note(disk.now(), committed.end, age));
        }
        if let Some(size) = retention.size {
            let appended = journal.bytes_appended();
            if self.sized.is_none_or(|(before, _)| before != appended) {
                let journal = journal.clone();
                let first =
                    parts.spawn(disk.run(Lane::Read, move || journal.find_size(size))).await?;
                self.sized = Some((appended, first));
            }
            end = end.max(self.sized.map_or(0, |(_, first)| first));
        }
        Ok(end.min(committed.end))
    }

    /// Drops as many of the records before `end`, which was just found, as the holds and the
    /// snapshots allow.
    pub(super) async fn drop_before(
        &mut self,
        parts: &Arc<Parts>,
        end: u64,
        break_holds: bool,
    ) -> Result<Retained> {
        let first = parts.journal.indexes().start;
        if end <= first {
            return Ok(Retained { dropped: first..first, overdue: 0, blocker: None });
        }
        let inventory = parts.inventory();
        let is_held = inventory.lowest_hold.as_ref().is_some_and(|hold| hold.from <= first);
        if inventory.reach() > first && !is_held || break_holds && inventory.lowest_hold.is_some() {
            self.verify_newest(parts).await?;
            let (history, verified) = (self.history.clone().expect("it has looked"), self.verified);
            let step = move |turn: Arc<Turn>| async move {
                drop_in_turn(&turn, end, &history, verified, break_holds).await
            };
            Turn::change(parts, step).await?;
        }
        let inventory = parts.inventory();
        let overdue = end.saturating_sub(inventory.committed.start);
        let blocker = (overdue > 0).then(|| inventory.compaction().1);
        Ok(Retained { dropped: first..inventory.committed.start, overdue, blocker })
    }

    /// The newest snapshot is about to be the only way to the state.
    async fn verify_newest(&mut self, parts: &Parts) -> Result<()> {
        loop {
            let newest = parts.inventory().newest().map(|newest| newest.id);
            let Some(id) = newest.filter(|_| newest != self.verified) else { return Ok(()) };
            match async { parts.snapshots.get(id)?.verify(Progress::default()).await }.await {
                Ok(()) => {
                    self.verified = newest;
                    return Ok(());
                }
                // It is marked as damaged or gone by now, so the next round takes another.
                Err(_) if parts.inventory().usable().all(|it| it.id != id) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

async fn drop_in_turn(
    turn: &Turn,
    end: u64,
    history: &History,
    verified: Option<SnapshotId>,
    break_holds: bool,
) -> Result<()> {
    let inventory = turn.inventory();
    // A snapshot never passes a hold, so holds must be broken once it has come up to them.
    if break_holds && inventory.lowest_hold.as_ref().is_some_and(|it| it.from <= inventory.reach())
    {
        for hold in turn.journal.holds().into_iter().filter(|it| !it.broken && it.from < end) {
            let batch = history.require_through(end - 1).then(break_hold(hold.name.clone(), end));
            unless_overtaken(turn.write(batch).await)?;
            tracing::warn!(dir = %turn.dir.display(), hold = hold.name, "retention broke a hold");
        }
        tidy::reserve_for_checkpoints(turn);
    }
    let inventory = turn.inventory();
    let mut end = inventory.lowest_hold.as_ref().map_or(end, |hold| hold.from.min(end));
    if !inventory.stateless {
        let Some(sound) = verified.filter(|&id| inventory.usable().any(|it| it.id == id)) else {
            return Ok(());
        };
        end = end.min(sound.index().saturating_add(1));
        for older in inventory.usable().take_while(|it| it.id < sound && it.id.index() + 1 < end) {
            match tidy::delete(turn, older.id, false).await {
                // Whoever has reserved it may replay the log from there.
                Err(error) if error.kind() == ErrorKind::Protected => break,
                // It was one more than are kept, and has just gone for that reason.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                deleted => deleted?,
            }
        }
    }
    tidy::set_compaction_floor(turn, Floor::Snapshots);
    let inventory = turn.inventory();
    let end = end.min(inventory.compaction().0);
    if end > inventory.committed.start {
        unless_overtaken(
            turn.write(history.require_through(end - 1).compact_through(end - 1)).await,
        )?;
    }
    Ok(())
}

/// A hold or a truncation that has come in between leaves the records to the next pass.
fn unless_overtaken(written: Result<()>) -> Result<()> {
    match written {
        Err(error) if matches!(error.kind(), ErrorKind::Protected | ErrorKind::Aborted) => Ok(()),
        written => written,
    }
}
