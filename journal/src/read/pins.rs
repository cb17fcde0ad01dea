//! How a read-only journal keeps another process from removing the segments that it needs.

use cairnlog_base::Result;
use cairnlog_base::lock::PINS;
use cairnlog_disk::Lock;

use crate::format::Seq;
use crate::shared::Shared;

#[derive(Debug, Default)]
pub(crate) struct Pins {
    /// This segment and all later ones are pinned.
    from: Seq,
    moving: bool,
}

impl Shared {
    /// Pins from the segment of the slowest reader on or, without readers, from the first.
    pub(crate) fn repin(&self) -> Result<()> {
        if !self.options.read_only {
            return Ok(());
        }
        let mut core = self.core();
        let index = core.watches.lowest().unwrap_or(core.log.readable_from);
        let (from, to) = (core.pins.from, core.log.part_of(index).header().seq);
        let Some(lock_file) = core.lock_file.clone().filter(|_| from != to && !core.pins.moving)
        else {
            return Ok(());
        };
        core.pins.moving = true;
        drop(core);
        // A pin that is refused is on a file that is being removed, which its reader will find.
        let moved = match to > from {
            true => lock_file.unlock(0..to.0).map(|()| true),
            false => lock_file.try_lock(to.0..PINS, Lock::Shared),
        };
        let pins = &mut self.core().pins;
        pins.moving = false;
        if moved? {
            pins.from = to;
        }
        Ok(())
    }
}
