//! Closing: drain, leave what a quick open needs, and let go.

use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use cairnlog_base::Result;
use cairnlog_disk::Lane;
use futures_lite::FutureExt;

use super::failure::Setback;
use super::roll::Footer;
use super::submit::InLine;
use super::{marker, spare};
use crate::batch::Frozen;
use crate::shared::{Life, Shared};

impl Shared {
    /// Starts closing, unless that has begun. It then goes on by itself.
    pub(crate) fn begin_close(self: &Arc<Self>) {
        let mut core = self.core();
        if !core.is_open() {
            return;
        }
        core.life = Life::Closing;
        core.watches.stir();
        self.notify_waiters(core);
        self.ring_all();
        let this = Arc::clone(self);
        drop(self.disk.spawn_task(async move {
            // After a panic the journal has failed, and must still let go of its files.
            let level = !this.options.read_only
                && AssertUnwindSafe(this.drain()).catch_unwind().await.unwrap_or(false);
            _ = AssertUnwindSafe(this.remove_spares()).catch_unwind().await;
            let finish = move |this: Arc<Self>| {
                let outcome = Cell::new(Ok(()));
                let tidy = || {
                    if !this.options.read_only {
                        outcome.set(this.leave_tidy(level));
                    }
                };
                this.guarded_then(tidy, || this.let_go(outcome.replace(Ok(()))));
            };
            this.disk.clone().run(Lane::Commit, move || finish(this)).await;
        }));
    }

    pub(crate) async fn closed(&self) -> Result<()> {
        self.wait_for(|core| match &core.life {
            Life::Closed(outcome) => Some(outcome.clone()),
            _ => None,
        })
        .await
    }

    /// Waits for all work to end. Returns whether the frames now say all that the state does.
    async fn drain(self: &Arc<Self>) -> bool {
        // Submits that wait are refused from now on, so only an exclusive step has to end first.
        self.wait_for(|core| (!core.writer.lazy.is_deferred()).then_some(())).await;
        let place = InLine::join(self, &mut self.core());
        place.reserve(&mut self.core());
        let level = place.submit(&Frozen::default(), |_| Ok(())).await.is_ok();
        drop(place);
        self.wait_for(|core| {
            let writer = &core.writer;
            // A roll that nothing waits behind can be left undone, as a crash would leave it.
            let is_left = writer.rolls.is_stalled() && writer.pipeline.queued_bytes == 0;
            let is_drained = writer.pipeline.is_drained() || is_left || writer.panicked;
            let is_busy = writer.rolls.running || writer.space.busy || writer.marker.busy;
            (is_drained && !is_busy).then_some(level && writer.rolls.pending == 0)
        })
        .await
    }

    /// There may be many, so this keeps off the threads that other journals roll on.
    async fn remove_spares(self: &Arc<Self>) {
        let spares = std::mem::take(&mut self.core().writer.space.spares);
        for unused in spares {
            let this = Arc::clone(self);
            self.disk
                .run(Lane::Chore, move || spare::remove(&this.disk, &this.dir, unused.name))
                .await;
        }
    }

    fn let_go(&self, tidied: Result<()>) {
        let mut core = self.core();
        let stalled = std::mem::take(&mut core.writer.rolls);
        let (file, lock_file) = (core.writer.pipeline.take_file(), core.lock_file.take());
        let segments: Vec<_> = core.log.parts().map(|part| Arc::clone(&part.segment)).collect();
        let garbage = std::mem::take(&mut core.writer.space.garbage);
        core.tail.cut(0);
        drop(core);
        segments.iter().for_each(|segment| segment.close());
        drop((file, garbage, stalled));
        if let Some(lock_file) = lock_file {
            lock_file.release();
        }
        self.disk.leave();
        let mut core = self.core();
        core.life = Life::Closed(core.check_sound().and(tidied));
        drop(core);
        self.ring_all();
    }

    /// An error means that all is durable, but the watermark lags as it would after a crash.
    /// Anything worse fails the journal.
    fn leave_tidy(&self, level: bool) -> Result<()> {
        let presence = self.core().writer.presence;
        let present = self.check_presence(presence);
        let mut core = self.core();
        self.check(&mut core, present);
        core.check_sound()?;
        let clean = level && core.writer.resumable;
        let stale = core.log.active.has_frames() && core.writer.footer_at != Some(core.log.place());
        let footer = (clean && stale).then(|| Footer::of(&core.log));
        let (file, watermark) = (core.writer.pipeline.take_file(), core.watermark(clean));
        drop(core);
        if footer.zip(file).is_some_and(|(footer, file)| !footer.write(&*file, false)) {
            self.core().writer.lost_a_footer = true;
        }
        match marker::save(&self.disk, &self.dir, watermark) {
            Ok(saved) => self.core().writer.marker.saved = saved,
            Err(Setback::Passing(error)) => return Err(error),
            Err(Setback::Fatal(error)) => self.fail(&mut self.core(), error),
        }
        self.core().check_sound()?;
        self.retire_garbage()
    }
}
