//! Carries out the pipeline's actions, and hears how they went.

use std::io;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use cairnlog_base::IoContext;
use cairnlog_disk::{AlignedBuf, File, Lane, Write};

use super::pipeline::Action;
use crate::format::BLOCK;
use crate::format::frame::{Encoder, Site};
use crate::format::name::Name;
use crate::shared::{Core, Shared};

/// Who carries out a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lead {
    /// The library's I/O thread.
    Library,
    /// The caller, if nothing else is under way. It would block anyway, and saves two hand-overs.
    Caller,
}

/// What an operation that succeeded has achieved.
#[derive(Clone, Copy, Debug)]
struct Achieved {
    /// The frame at this offset is written.
    written: Option<u32>,
    /// The frames before this offset are durable.
    durable: Option<u32>,
}

/// A frame that is being written, one piece after another.
struct Writing {
    file: Arc<dyn File>,
    encoder: Encoder,
    /// Where the next piece goes.
    offset: u64,
    achieved: Achieved,
}

impl Shared {
    /// Starts whatever background work the state calls for.
    pub(crate) fn schedule(self: &Arc<Self>, core: &mut Core) {
        if core.failure.is_some() {
            return;
        }
        let pipeline = &mut core.writer.pipeline;
        if !pipeline.scheduled && pipeline.has_action() {
            pipeline.scheduled = true;
            let this = Arc::clone(self);
            self.disk.spawn(Lane::Io, Box::new(move || this.guarded(|| this.pump())));
        }
        self.schedule_roll(core);
        self.schedule_marker(core);
        self.schedule_keeper(core);
        self.schedule_roll_call(core);
    }

    pub(super) fn take_action(&self, core: &mut Core) -> Option<Action> {
        core.writer.pipeline.take_action(&mut core.log.active.end, self.options.pad_commits)
    }

    /// Starts every action that is possible now.
    fn pump(self: &Arc<Self>) {
        loop {
            let mut core = self.core();
            let Some(action) = self.take_action(&mut core) else {
                core.writer.pipeline.scheduled = false;
                return;
            };
            drop(core);
            self.perform(action, Lead::Library);
        }
    }

    pub(super) fn perform(self: &Arc<Self>, action: Action, lead: Lead) {
        match action {
            Action::Write { file, draft, site, before, sync } => {
                let Site { offset, next, .. } = site;
                let achieved = Achieved { written: Some(offset), durable: sync.then_some(next) };
                let offset = u64::from(offset) - before.len() as u64;
                let mut encoder = draft.encoder(site, before);
                let buf = encoder.next_piece(self.options.budget.is_spent());
                // A frame of several pieces is padded, and so leaves no block partly used.
                let last_block = &buf[buf.len() - BLOCK..][..next as usize % BLOCK];
                self.core().writer.pipeline.encoded(last_block.to_vec());
                let writing = Writing { file, encoder, offset, achieved };
                match lead {
                    Lead::Caller => self.write_here(writing, buf),
                    Lead::Library => self.start_piece(writing, buf),
                }
            }
            Action::Sync { file, through } => {
                let (this, achieved) =
                    (Arc::clone(self), Achieved { written: None, durable: Some(through) });
                let done = move |result| this.guarded(|| this.completed(result, achieved, lead));
                file.start_sync(Box::new(done));
            }
            Action::Roll { old, roll } => self.start_roll(&mut self.core(), roll, old),
        }
    }

    /// Writes and syncs a lone frame on the calling thread, starting with the piece `buf`.
    fn write_here(self: &Arc<Self>, writing: Writing, mut buf: AlignedBuf) {
        let Writing { file, mut encoder, mut offset, achieved } = writing;
        assert!(achieved.durable.is_some(), "a caller leads only a lone frame");
        let mut written = file.write_all_at(&buf, offset);
        while written.is_ok() && !encoder.is_done() {
            offset += buf.len() as u64;
            buf = encoder.next_piece(false);
            written = file.write_all_at(&buf, offset);
        }
        let result = written.and_then(|()| file.sync_data());
        drop((file, encoder, buf));
        self.completed(result, achieved, Lead::Caller);
    }

    /// Starts writing the piece `buf`, and goes on with the others when that is done.
    fn start_piece(self: &Arc<Self>, writing: Writing, buf: AlignedBuf) {
        let (this, file, offset) = (Arc::clone(self), Arc::clone(&writing.file), writing.offset);
        let (achieved, budget) = (writing.achieved, &self.options.budget);
        let loan = (buf.len() > AlignedBuf::SMALL_PIECE).then(|| budget.lend(buf.footprint()));
        let rest = Some(Writing { offset: offset + buf.len() as u64, ..writing });
        let rest = rest.filter(|rest| !rest.encoder.is_done()).map(Box::new);
        let sync = achieved.durable.is_some() && rest.is_none();
        let done = move |result: io::Result<()>| {
            drop(loan);
            this.guarded(|| match rest.filter(|_| result.is_ok()) {
                Some(mut rest) => {
                    let buf = rest.encoder.next_piece(this.options.budget.is_spent());
                    this.start_piece(*rest, buf);
                }
                None => this.completed(result, achieved, Lead::Library),
            });
        };
        file.start_write(Write { buf, offset, sync }, Box::new(done));
    }

    fn completed(self: &Arc<Self>, result: io::Result<()>, achieved: Achieved, lead: Lead) {
        let mut core = self.core();
        core.writer.pipeline.outstanding -= 1;
        if result.is_err() {
            let path = Name::Segment(core.writer.pipeline.durable.segment).within(&self.dir);
            self.check(&mut core, result.at("write or sync", &path));
        }
        if core.failure.is_some() {
            return self.settle(core);
        }
        let Core { writer, tail, durable_end, .. } = &mut *core;
        if let Some(offset) = achieved.written {
            writer.pipeline.written(offset);
        }
        let mut took = Duration::ZERO;
        if let Some(through) = achieved.durable {
            let now = self.disk.now();
            let covers = writer.pipeline.synced(through, now);
            took = now.saturating_sub(covers.since);
            self.options.budget.note_commit(now);
            *durable_end = covers.standing;
            tail.evict(covers.ticket);
        }
        // Only a write that came with its sync was a lone commit.
        let was_lone = achieved.written.is_some() && achieved.durable.is_some();
        // After one, this goes on by itself once the waiters are on their way. A stream's frames
        // are left to another thread: the ring submits nothing while its own is encoding.
        let goes_on = lead == Lead::Library
            && was_lone
            && !std::mem::replace(&mut writer.pipeline.scheduled, true);
        let may_wait = goes_on && writer.pipeline.gains_from_company();
        let woken = if may_wait { writer.waiters.due(writer.pipeline.durable_ticket) } else { 0 };
        let wait = writer.company.expect(writer.accepted, woken, took);
        self.settle(core);
        if let Some(wait) = wait {
            let lasted = self.disk.linger(wait.patience, &|| wait.is_over());
            self.core().writer.company.waited(&wait, lasted);
        }
        if goes_on {
            self.pump();
        }
    }

    /// Follows every change that background work makes: starts what can start, and wakes whoever
    /// can go on.
    pub(crate) fn settle<'a>(self: &'a Arc<Self>, mut core: MutexGuard<'a, Core>) {
        self.schedule(&mut core);
        self.notify_waiters(core);
        self.ring_all();
    }
}
