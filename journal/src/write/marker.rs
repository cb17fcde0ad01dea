//! Keeps the watermark close behind the log, off the commit path, and runs the journal's one timer.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::{Error, ErrorKind, IoContext, Result};
use cairnlog_disk::{Disk, File, Lane, Open};

use super::failure::Setback;
use super::spare;
use crate::file::{lock_for_writing, read_range};
use crate::format::name::Name;
use crate::format::watermark::{self, Watermark};
use crate::format::{JournalId, Place};
use crate::shared::{Core, Shared};

/// Two ticks, one to save lazy changes and one to mark them, fit within a second.
const TICK: Duration = Duration::from_millis(400);
/// Garbage that stays stuck is tried ever more rarely, down to once in this many ticks' time.
const MAX_BACKOFF: u32 = 128;

#[derive(Debug, Default)]
pub(crate) struct Marker {
    pub(crate) saved: Watermark,
    pub(super) busy: bool,
    /// The last save met a passing setback, so the next waits for a tick.
    pub(super) stalled: bool,
    ticking: bool,
    retrying: bool,
    backoff: u32,
    /// The durable end at the last tick.
    seen: Place,
}

/// Creates the file, whole or not at all.
pub(crate) fn create(disk: &Disk, dir: &Path, journal: JournalId) -> Result<Watermark> {
    let first = Watermark { journal, next_index: 1, ..Watermark::default() };
    let name = Name::Spare(disk.random());
    let (from, to) = (name.within(dir), Name::Watermark.within(dir));
    let file = disk.open(&from, Open::CREATE_NEW).at("create", &from)?;
    let slots = [first.encode(), first.advanced().encode()];
    let written = slots.iter().try_for_each(|(offset, block)| file.write_all_at(block, *offset));
    let synced = written.and_then(|()| file.sync_data()).at("write", &from);
    synced.inspect_err(|_| spare::remove(disk, dir, name))?;
    disk.rename(&from, &to).at("rename", &from)?;
    disk.sync_dir(dir).at("sync", dir)?;
    Ok(first.advanced())
}

fn open(disk: &Disk, dir: &Path) -> Result<(Arc<dyn File>, PathBuf)> {
    let path = Name::Watermark.within(dir);
    let file = disk.open(&path, Open::WRITE).at("open", &path)?;
    lock_for_writing(disk, &*file, &path).map(|()| (file, path))
}

/// Syncs the slot that a killed writer may have left unsynced. Returns `found` such that the next
/// save goes to the slot which the device can do without.
pub(crate) fn settle(disk: &Disk, dir: &Path, found: Watermark) -> Result<Watermark> {
    let (file, path) = open(disk, dir)?;
    file.sync_data().at("sync", &path)?;
    // After a failed sync, the newest slot is only in the page cache.
    let device = disk.open(&path, Open::READ.direct(true)).at("open", &path)?;
    let stored = Watermark::parse(&read_range(&*device, &path, 0..watermark::LEN as u64)?);
    let is_other_slot = stored.is_ok_and(|stored| stored.generation % 2 != found.generation % 2);
    Ok(if is_other_slot { found.advanced() } else { found })
}

/// Writes `watermark` into its slot and syncs it.
pub(crate) fn save(disk: &Disk, dir: &Path, watermark: Watermark) -> Result<Watermark, Setback> {
    let (file, path) = open(disk, dir).map_err(Setback::unless_gone)?;
    // It is opened by name each time, which saves a descriptor. One that cannot be read is mended.
    let found = read_range(&*file, &path, 0..watermark::LEN as u64).unwrap_or_default();
    if Watermark::parse(&found).is_ok_and(|found| found.journal != watermark.journal) {
        let message = format!("{} was replaced while it was in use", path.display());
        return Err(Setback::Fatal(Error::new(ErrorKind::Io, message)));
    }
    let (offset, block) = watermark.encode();
    file.write_all_at(&block, offset).at("write", &path).map_err(Setback::Fatal)?;
    file.sync_data().at("sync", &path).map_err(Setback::Fatal)?;
    Ok(watermark)
}

impl Core {
    /// The watermark that is true now.
    pub(super) fn watermark(&self, clean: bool) -> Watermark {
        let (place, next_index) = (self.writer.pipeline.durable, self.writer.pipeline.durable_next);
        let cuts = self.log.state.cuts;
        Watermark { place, next_index, cuts, clean, ..self.writer.marker.saved }.advanced()
    }
}

impl Shared {
    pub(super) fn schedule_marker(self: &Arc<Self>, core: &mut Core) {
        let (durable, saved) = (core.writer.pipeline.durable, core.writer.marker.saved.place);
        let is_urgent =
            durable.segment > saved.segment || core.writer.space.awaits_watermark(durable, saved);
        if is_urgent && !core.writer.marker.stalled {
            self.start_marking(core);
        }
        if !core.is_open() {
            return;
        }
        let writer = &mut core.writer;
        let has_work = durable > saved || writer.lazy.is_dirty() || !core.tail.is_empty();
        if has_work && !std::mem::replace(&mut writer.marker.ticking, true) {
            self.after(TICK, Self::tick);
        }
        if !writer.space.stuck.is_empty() && !std::mem::replace(&mut writer.marker.retrying, true) {
            writer.marker.backoff = (2 * writer.marker.backoff).clamp(1, MAX_BACKOFF);
            self.after(TICK * writer.marker.backoff, Self::retry_stuck);
        }
    }

    /// Calls `step` after `delay`, if the journal is still open and sound.
    pub(super) fn after(self: &Arc<Self>, delay: Duration, step: fn(&Arc<Self>, &mut Core)) {
        self.after_even_closing(delay, move |this, core| {
            if core.is_open() {
                step(this, core);
            }
        });
    }

    /// Calls `step` after `delay`, if the journal is still sound.
    pub(super) fn after_even_closing(
        self: &Arc<Self>,
        delay: Duration,
        step: impl FnOnce(&Arc<Self>, &mut Core) + Send + 'static,
    ) {
        let weak = Arc::downgrade(self);
        let job = move || {
            let Some(this) = weak.upgrade() else { return };
            this.guarded(|| {
                let mut core = this.core();
                if core.failure.is_none() {
                    step(&this, &mut core);
                    this.schedule(&mut core);
                }
            });
        };
        self.disk.spawn_after(delay, Lane::Task, Box::new(job));
    }

    fn tick(self: &Arc<Self>, core: &mut Core) {
        let durable = core.writer.pipeline.durable;
        core.writer.marker.ticking = false;
        if durable > core.writer.marker.saved.place {
            self.start_marking(core);
        }
        if std::mem::replace(&mut core.writer.marker.seen, durable) == durable {
            // An idle journal leaves the shared memory to busy ones.
            core.tail.evict_all(core.writer.pipeline.durable_ticket);
        }
        if core.writer.space.stuck.is_empty() && !core.writer.marker.retrying {
            core.writer.marker.backoff = 0;
        }
        self.save_lazy(core);
    }

    fn retry_stuck(self: &Arc<Self>, core: &mut Core) {
        let writer = &mut core.writer;
        writer.marker.retrying = false;
        writer.space.retry_stuck();
    }

    fn start_marking(self: &Arc<Self>, core: &mut Core) {
        let wanted = core.is_open() || core.writer.space.demand.is_some();
        if !wanted || std::mem::replace(&mut core.writer.marker.busy, true) {
            return;
        }
        let work = |this: &Arc<Self>| {
            let watermark = this.core().watermark(false);
            let saved = save(&this.disk, &this.dir, watermark);
            let mut core = this.core();
            let marker = &mut core.writer.marker;
            match saved {
                Ok(saved) => (marker.saved, marker.stalled) = (saved, false),
                Err(Setback::Passing(_)) if marker.stalled => {}
                Err(Setback::Passing(error)) => {
                    marker.stalled = true;
                    tracing::warn!("{error}; it will be tried again");
                }
                Err(Setback::Fatal(error)) => this.fail(&mut core, error),
            }
        };
        self.start_job(Lane::Commit, work, |core| core.writer.marker.busy = false);
    }
}
