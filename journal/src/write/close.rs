//! Closing: drain, leave what a quick open needs, and let go.

use std::sync::Arc;

use cairnlog_base::Result;
use cairnlog_disk::Lane;

use super::roll::Footer;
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
        drop(core);
        self.ring_all();
        let this = Arc::clone(self);
        drop(self.disk.spawn_task(async move {
            let level = !this.options.read_only && this.drain().await;
            this.remove_spares().await;
            this.disk.clone().run(Lane::Commit, move || this.finish_close(level)).await;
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
        // Waiting for the turnstile would hang on a submit that holds it and is not being polled.
        // Such a submit is refused from now on, so only an exclusive step has to end first.
        self.wait_for(|core| (!core.writer.lazy.is_deferred()).then_some(())).await;
        self.core().writer.space.withdraw_demand();
        let level = self.submit_in_turn(&Frozen::default(), |_| Ok(())).await.is_ok();
        self.core().writer.space.withdraw_demand();
        self.wait_for(|core| {
            let writer = &core.writer;
            (writer.pipeline.is_drained() && !writer.space.busy && !writer.marker.busy)
                .then_some(())
        })
        .await;
        level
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

    fn finish_close(&self, level: bool) {
        let outcome = if self.options.read_only { Ok(()) } else { self.leave_tidy(level) };
        let mut core = self.core();
        let (file, lock_file) = (core.writer.pipeline.take_file(), core.lock_file.take());
        let segments: Vec<_> = core.log.parts().map(|part| Arc::clone(&part.segment)).collect();
        let garbage = std::mem::take(&mut core.writer.space.garbage);
        core.tail.cut(0);
        drop(core);
        segments.iter().for_each(|segment| segment.close());
        drop((file, garbage));
        if let Some(lock_file) = lock_file {
            lock_file.release();
        }
        self.core().life = Life::Closed(outcome);
        self.ring_all();
    }

    fn leave_tidy(&self, level: bool) -> Result<()> {
        let mut core = self.core();
        core.check_sound()?;
        let clean = level && core.writer.resumable;
        let stale = core.log.active.has_frames() && core.writer.footer_at != Some(core.log.place());
        let footer = (clean && stale).then(|| Footer::of(&core.log));
        let (file, watermark) = (core.writer.pipeline.take_file(), core.watermark(clean));
        drop(core);
        if let Some((footer, file)) = footer.zip(file) {
            footer.write(&*file, false);
        }
        let saved = marker::save(&self.disk, &self.dir, watermark);
        let mut core = self.core();
        if let Some(saved) = self.check(&mut core, saved) {
            core.writer.marker.saved = saved;
        }
        core.check_sound()?;
        drop(core);
        self.retire_garbage()
    }
}
