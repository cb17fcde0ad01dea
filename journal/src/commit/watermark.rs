//! Keeps the watermark close behind the log, off the commit path. The calls on its file block.

use std::time::Duration;

use cairnlog_base::internal::{IoContext, lock};
use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::{File, Open};

use super::Committer;
use super::roll::Setback;
use crate::format::name::Name;
use crate::format::second_copy::Annex;
use crate::format::watermark::{self, Watermark};
use crate::format::{JournalId, Place};
use crate::segment::{Directory, read_range};

/// Two ticks, one to save a rise of the commit index and one to vouch for it, fit within a second.
pub(super) const TICK: Duration = Duration::from_millis(400);

/// When the watermark is saved: at each tick, and at once where something waits for it.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    saved: Watermark,
    due: bool,
    busy: bool,
    /// The last save met a passing setback, so the next waits for a tick.
    stalled: bool,
    timer_set: bool,
    /// The durable end at the last tick.
    seen: Place,
}

impl Schedule {
    pub(super) fn new(saved: Watermark) -> Self {
        Self { saved, ..Self::default() }
    }

    pub(super) fn saved(&self) -> Watermark {
        self.saved
    }

    pub(super) fn is_busy(&self) -> bool {
        self.busy
    }

    /// How far it will come without waiting for a shortage to end.
    pub(super) fn reachable(&self, durable: Place) -> Place {
        if self.stalled { self.saved.place } else { durable }
    }

    /// Whether a save must now be started. `is_awaited` says that garbage waits for it.
    pub(super) fn begin_save(&mut self, durable: Place, is_awaited: bool) -> bool {
        let is_urgent = !self.stalled && (is_awaited || durable.segment > self.saved.place.segment);
        let begins = !self.busy && durable > self.saved.place && (self.due || is_urgent);
        (self.busy, self.due) = (self.busy || begins, self.due && !begins);
        begins
    }

    /// Takes in what a save has come to. An error means that the journal must stop.
    pub(super) fn note(&mut self, saved: Result<Watermark, Setback>) -> Result<()> {
        match saved {
            Ok(saved) => (self.saved, self.stalled) = (saved, false),
            Err(Setback::Passing(_)) if self.stalled => {}
            Err(Setback::Passing(error)) => {
                self.stalled = true;
                tracing::warn!("{error}; it will be tried again");
            }
            Err(Setback::Fatal(error)) => return Err(error),
        }
        Ok(())
    }

    pub(super) fn save_ended(&mut self) {
        self.busy = false;
    }

    /// Whether the timer must now be set, for the watermark's sake or because it is `wanted`.
    pub(super) fn wants_timer(&mut self, durable: Place, wanted: bool) -> bool {
        (wanted || durable > self.saved.place) && !std::mem::replace(&mut self.timer_set, true)
    }

    /// Returns whether nothing has become durable since the last tick.
    pub(super) fn timer_fired(&mut self, durable: Place) -> bool {
        (self.timer_set, self.due) = (false, durable > self.saved.place);
        std::mem::replace(&mut self.seen, durable) == durable
    }
}

/// Creates the file, whole or not at all.
pub(crate) fn create(dir: &Directory, journal: JournalId) -> Result<Watermark> {
    replace(dir, Watermark { journal, next_index: 1, ..Watermark::default() })
}

/// Puts in place a new file, both of whose slots say what `first` does.
pub(crate) fn replace(dir: &Directory, first: Watermark) -> Result<Watermark> {
    let name = Name::Spare(dir.disk.random());
    let (from, to) = (dir.path_of(name), dir.path_of(Name::Watermark));
    let file = dir.disk.open(&from, Open::CREATE_NEW).at("create", &from)?;
    let slots = [first.encode(), first.advanced().encode()];
    let written = slots.iter().try_for_each(|(offset, block)| file.write_all_at(block, *offset));
    let synced = written.and_then(|()| file.sync_data()).at("write", &from);
    synced.inspect_err(|_| dir.discard(name))?;
    dir.disk.rename(&from, &to).at("rename", &from)?;
    dir.sync().map(|()| first.advanced())
}

/// Syncs the slot that a killed writer may have left unsynced. Returns `found` such that the next
/// save goes to the slot which the device can do without.
pub(crate) fn settle(dir: &Directory, found: Watermark) -> Result<Watermark> {
    let path = dir.path_of(Name::Watermark);
    dir.open_for_writing(&path, Open::WRITE)?.sync_data().at("sync", &path)?;
    // After a failed sync, the newest slot is only in the page cache.
    let device = dir.disk.open(&path, Open::READ.direct(true)).at("open", &path)?;
    let stored = Watermark::parse(&read_range(&*device, &path, 0..watermark::LEN as u64)?);
    let is_other_slot = stored.is_ok_and(|stored| stored.generation % 2 != found.generation % 2);
    Ok(if is_other_slot { found.advanced() } else { found })
}

/// Writes `watermark` into its slot and syncs it. The second copy stays as it is.
pub(crate) fn save(dir: &Directory, watermark: Watermark) -> Result<Watermark, Setback> {
    write_slot(dir, watermark, |_, _| None)
}

/// The same, with a new second copy if there is one. Only one call is under way at a time.
pub(super) fn save_with_copy(
    committer: &Committer,
    watermark: Watermark,
) -> Result<Watermark, Setback> {
    let mut copies = std::mem::take(&mut *lock(&committer.copies));
    let due = committer.client.upgrade().and_then(|it| copies.next(watermark.place, &*it));
    let saved = write_slot(&committer.dir, watermark, |file, kept| copies.save(due?, file, kept));
    *lock(&committer.copies) = copies;
    saved
}

/// `annex` may give a new one, and is shown the newest in the file.
fn write_slot(
    dir: &Directory,
    watermark: Watermark,
    annex: impl FnOnce(&dyn File, Option<&Annex>) -> Option<Annex>,
) -> Result<Watermark, Setback> {
    let path = dir.path_of(Name::Watermark);
    let file = dir.open_for_writing(&path, Open::WRITE).map_err(Setback::unless_gone)?;
    // It is opened by name each time, which saves a descriptor. One that cannot be read is mended.
    let found = read_range(&*file, &path, 0..watermark::LEN as u64).unwrap_or_default();
    if Watermark::parse(&found).is_ok_and(|found| found.journal != watermark.journal) {
        let message = format!("{} was replaced while it was in use", path.display());
        return Err(Setback::Fatal(Error::new(ErrorKind::Io, message)));
    }
    let (offset, mut block) = watermark.encode();
    let kept = Annex::all_in(&found, watermark.journal).into_iter().next();
    annex(&*file, kept.as_ref()).or(kept).inspect(|annex| annex.put(&mut block));
    file.write_all_at(&block, offset).at("write", &path).map_err(Setback::Fatal)?;
    file.sync_data().at("sync", &path).map_err(Setback::Fatal)?;
    Ok(watermark)
}
