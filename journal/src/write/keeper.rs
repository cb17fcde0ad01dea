//! Does the chores that `space` chooses, one at a time.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use cairnlog_base::{Error, ErrorKind, IoContext, Result};
use cairnlog_disk::{Disk, Lane, Lock, Open};

use super::space::{Chore, Garbage, Outlook, Space, new_reserve, segment_size};
use super::spare::{self, Spare};
use crate::file::READING;
use crate::format::BLOCK;
use crate::format::name::Name;
use crate::shared::{Core, Shared};

enum Retired {
    Removed,
    Recycled(Spare),
    /// Another process has it pinned.
    Pinned,
    /// It was renamed, but the directory could not be synced.
    Unsynced(Error),
}

impl Shared {
    pub(super) fn schedule_keeper(self: &Arc<Self>, core: &mut Core) {
        let closing = !core.is_open();
        let writer = &mut core.writer;
        // While closing, only the batch that saves the lazy changes is served.
        if writer.space.busy || (closing && writer.space.demand.is_none()) {
            return;
        }
        let outlook = Outlook {
            durable: writer.pipeline.durable,
            watermark: writer.marker.saved.place,
            watermark_stalled: writer.marker.stalled,
            used: core.log.active.end.into(),
            capacity: writer.capacity,
            segment_size: segment_size(&self.options, &core.log.state),
            bulk: writer.pipeline.is_bulk(),
            closing,
        };
        let Some(chore) = writer.space.next_chore(outlook) else { return };
        writer.space.busy = true;
        let lane = if writer.space.demand.is_some() { Lane::Commit } else { Lane::Chore };
        self.start_job(lane, |this| this.chore(chore), |core| core.writer.space.busy = false);
    }

    fn chore(self: &Arc<Self>, chore: Chore) {
        let (disk, dir) = (&self.disk, &self.dir);
        match chore {
            Chore::Retire(garbage, recycle) => self.retire(garbage, recycle),
            Chore::GiveBack(spare) => spare::remove(disk, dir, spare.name),
            Chore::Deliver(order) => order.end(Ok(())),
            Chore::Refill => {
                let reserve = new_reserve(disk, dir);
                self.allocated(reserve, 0, |space| &mut space.reserves);
            }
            Chore::Allocate { spare, wanted, least } => {
                let spare = spare.unwrap_or_else(|| Spare::unborn(Name::Spare(disk.random())));
                self.allocated(spare.grow(disk, dir, wanted, least), least, |space| {
                    &mut space.spares
                });
            }
            Chore::Fill(spare, pause) => {
                let filled = spare.fill(disk, dir, &self.options);
                self.allocated(filled, u64::MAX, |space| &mut space.spares);
                if let Some(pause) = pause {
                    self.after(pause, |_, core| core.writer.space.resting = false);
                }
            }
        }
    }

    /// Files a new spare or reserve. A failure to get `least` bytes ends a demand for as many,
    /// unless there is still something to give back.
    fn allocated(
        &self,
        result: Result<Spare>,
        least: u64,
        list: fn(&mut Space) -> &mut Vec<Spare>,
    ) {
        let writer = &mut self.core().writer;
        let space = &mut writer.space;
        let error = match result {
            Ok(spare) => return list(space).push(spare),
            Err(error) => error,
        };
        tracing::warn!("{error}");
        space.tighten(error.clone());
        let marker = &writer.marker;
        let vouched = if marker.stalled { marker.saved.place } else { writer.pipeline.durable };
        let hopeful = (!space.reserve_is_full() && !space.spares.is_empty())
            || space.garbage.front().is_some_and(|next| next.may_go_by(vouched));
        if !hopeful && space.demand.take_if(|demand| *demand >= least).is_some() {
            space.answer = Some(Err(error));
        }
    }

    pub(crate) fn release_spares(self: &Arc<Self>) {
        let mut core = self.core();
        if !self.options.read_only && !core.writer.space.spares.is_empty() {
            let cause = Error::new(ErrorKind::DiskFull, "the disk is full, so the spares must go");
            core.writer.space.tighten(cause);
            self.settle(core);
        }
    }

    /// Retires all garbage that can go now. Blocks.
    pub(crate) fn retire_garbage(&self) -> Result<()> {
        let mut core = self.core();
        let (writer, mut ready) = (&mut core.writer, Vec::new());
        ready.append(&mut writer.space.stuck);
        ready.extend(std::iter::from_fn(|| writer.space.take_vouched(writer.marker.saved.place)));
        drop(core);
        ready.into_iter().for_each(|garbage| self.retire(garbage, None));
        self.core().check_sound()
    }

    fn retire(&self, garbage: Garbage, recycle: Option<RangeInclusive<u64>>) {
        garbage.segment.iter().for_each(|segment| segment.close());
        let retired = self.retire_unpinned(&garbage, recycle);
        let mut core = self.core();
        let space = &mut core.writer.space;
        match retired {
            Ok(Retired::Removed) => space.tight = false,
            Ok(Retired::Recycled(spare)) => space.spares.insert(0, spare),
            Ok(Retired::Pinned) => space.stuck.push(garbage),
            Ok(Retired::Unsynced(error)) => self.fail(&mut core, error),
            Err(error) => {
                tracing::warn!("{error}; it will be tried again");
                space.stuck.push(garbage);
            }
        }
    }

    fn retire_unpinned(
        &self,
        garbage: &Garbage,
        recycle: Option<RangeInclusive<u64>>,
    ) -> Result<Retired> {
        let lock_file =
            self.core().lock_file.clone().expect("a writer has its lock until it is closed");
        // With the directory open, nothing can reach another that has taken its name.
        let disk = self.disk.enter(&self.dir).at("open", &self.dir)?;
        let pin = garbage.seq.0..garbage.seq.0 + 1;
        if !lock_file.try_lock(pin.clone(), Lock::Exclusive)? {
            return Ok(Retired::Pinned);
        }
        let name = Name::Segment(garbage.seq);
        let recycle =
            recycle.filter(|_| garbage.segment.as_ref().is_some_and(|it| it.claim_for_reuse()));
        // Whatever keeps a file from being recycled does not keep it from being removed.
        let recycled =
            recycle.and_then(|lengths| self.recycle(&disk, name, lengths).ok().flatten());
        let path = name.within(&self.dir);
        let retired = match recycled {
            Some(recycled) => Ok(recycled),
            None => match disk.remove_file(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Retired::Removed),
                removed => removed.map(|()| Retired::Removed).at("remove", &path),
            },
        };
        if let Err(error) = lock_file.unlock(pin) {
            tracing::warn!("{error}");
        }
        retired
    }

    /// Turns a segment that has no maps into a spare, unless someone is still reading it.
    fn recycle(
        &self,
        disk: &Disk,
        name: Name,
        lengths: RangeInclusive<u64>,
    ) -> io::Result<Option<Retired>> {
        let path = name.within(&self.dir);
        let file = disk.open(&path, Open::WRITE)?;
        let found = file.metadata()?;
        let suits = lengths.contains(&found.len) && found.len.is_multiple_of(BLOCK as u64);
        if !suits || found.links > 1 || !file.try_lock(READING, Lock::Exclusive)? {
            return Ok(None);
        }
        // A copy of the store may have holes.
        file.allocate(found.len)?;
        let spare =
            Spare { name: Name::Spare(self.disk.random()), len: found.len, filled: found.len };
        disk.rename(&path, &spare.name.within(&self.dir))?;
        // A child between fork and exec would keep the lock from the segment's future readers.
        let unlocked = file.unlock(READING);
        Ok(Some(match disk.sync_dir(&self.dir).at("sync", &self.dir) {
            Err(error) => Retired::Unsynced(error),
            Ok(()) if unlocked.is_ok() => Retired::Recycled(spare),
            Ok(()) => {
                spare::remove(disk, &self.dir, spare.name);
                Retired::Removed
            }
        }))
    }
}
