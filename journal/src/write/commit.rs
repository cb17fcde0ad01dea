//! Carries out the pipeline's actions, and hears how they went.

use std::io;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use cairnlog_base::{Error, IoContext, Result};
use cairnlog_disk::{File, Lane, Write};

use super::Roll;
use super::pipeline::Action;
use crate::format::frame::Site;
use crate::format::name::Name;
use crate::format::{BLOCK, Place};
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
            self.disk.spawn(Lane::Io, Box::new(move || this.pump()));
        }
        self.schedule_marker(core);
        self.schedule_keeper(core);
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
        let this = Arc::clone(self);
        match action {
            Action::Write { file, draft, site, before, sync } => {
                let buf = draft.encode(site, &before);
                let Site { offset, next, .. } = site;
                let last_block = &buf[buf.len() - BLOCK..][..next as usize % BLOCK];
                self.core().writer.pipeline.encoded(last_block.to_vec());
                let achieved = Achieved { written: Some(offset), durable: sync.then_some(next) };
                let offset = u64::from(offset) - before.len() as u64;
                if lead == Lead::Caller {
                    assert!(sync, "a caller leads only a lone frame");
                    let result = file.write_all_at(&buf, offset).and_then(|()| file.sync_data());
                    drop(file);
                    return self.completed(result, achieved, lead);
                }
                let done = move |result| this.completed(result, achieved, lead);
                file.start_write(Write { buf, offset, sync }, Box::new(done));
            }
            Action::Sync { file, through } => {
                let achieved = Achieved { written: None, durable: Some(through) };
                file.start_sync(Box::new(move |result| this.completed(result, achieved, lead)));
            }
            Action::Roll { old, roll } => {
                self.disk.spawn(Lane::Commit, Box::new(move || this.roll(roll, old)));
            }
        }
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

    fn roll(self: &Arc<Self>, roll: Roll, old: Option<Arc<dyn File>>) {
        let seq = roll.seq();
        let rolled = roll.perform(&self.disk, &self.dir, &self.options, old);
        let mut core = self.core();
        core.writer.pipeline.outstanding -= 1;
        if let Some(file) = self.check(&mut core, rolled) {
            core.writer.pipeline.enter(file, Place { segment: seq, offset: 0 }, Vec::new());
            core.log.sealed(seq.previous());
        }
        self.settle(core);
    }

    /// Passes on what a step that must not fail gave, or else stops the journal for good.
    pub(super) fn check<T>(&self, core: &mut Core, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.fail(core, error)).ok()
    }

    pub(crate) fn fail(&self, core: &mut Core, error: Error) {
        if core.failure.is_none() {
            tracing::error!(dir = %self.dir.display(), "the journal has failed: {error}");
            core.failure = Some(error);
            core.writer.pipeline.abandon();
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
