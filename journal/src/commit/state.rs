//! All that is under the writer's lock, and what it calls for next. No I/O.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use cairnlog_base::internal::ErrorExt;
use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::FileId;

use super::allocator::{Chore, Done, FILL_PAUSE, Garbage, Outlook};
use super::group_wait::{GroupWait, Wait};
use super::line::{CHECK_EVERY, Line};
use super::pipeline::Action;
use super::presence::OpenFiles;
use super::roll::{Begun, Setback};
use super::rolls::{RETRY, Rolls};
use super::waiters::{Callback, Waiters};
use super::watermark::{Schedule, TICK};
use super::{Allocator, Client, Intake, Pipeline, Roll};
use crate::format::watermark::Watermark;
use crate::status::Status;
use crate::ticket::Ticket;

/// Work for another thread.
#[derive(Debug)]
pub(super) enum Job {
    /// Take actions from the pipeline until it has none.
    Pump,
    RetryRoll(Roll),
    SaveWatermark,
    /// With whether a submit waits for it.
    Chore(Chore, bool),
    Timer(Timer, Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timer {
    Tick,
    RetryRoll,
    RetryGarbage,
    ResumeFilling,
    CheckLine,
}

/// What the thread that has completed a lone commit does next.
#[derive(Debug)]
pub(super) enum Sequel {
    Nothing,
    Pump,
    WaitThenPump(Wait),
}

#[derive(Debug)]
pub(crate) struct State {
    status: Arc<Status>,
    line: Line,
    pipeline: Pipeline,
    group_wait: GroupWait,
    waiters: Waiters,
    allocator: Allocator,
    rolls: Rolls,
    watermark: Schedule,
    files: OpenFiles,
    /// Whether a thread is taking actions from the pipeline, or is on its way to.
    pumping: bool,
    client_wants_tick: bool,
    /// Whether library code has panicked, so that the count of writes in flight may be wrong.
    panicked: bool,
}

impl State {
    /// `saved` must vouch for all frames. The ids are those of the lock file and the active segment.
    pub(crate) fn new(
        status: Arc<Status>,
        pipeline: Pipeline,
        allocator: Allocator,
        saved: Watermark,
        [lock, active]: [FileId; 2],
    ) -> Self {
        Self {
            status,
            line: Line::default(),
            pipeline,
            group_wait: GroupWait::default(),
            waiters: Waiters::default(),
            allocator,
            rolls: Rolls::default(),
            watermark: Schedule::new(saved),
            files: OpenFiles { lock, active: Some((saved.place.segment, active)) },
            pumping: false,
            client_wants_tick: false,
            panicked: false,
        }
    }

    // The parts, for a step that concerns only one of them.

    pub(super) fn line(&self) -> &Line {
        &self.line
    }

    pub(super) fn pipeline(&mut self) -> &mut Pipeline {
        &mut self.pipeline
    }

    pub(super) fn group_wait(&mut self) -> &mut GroupWait {
        &mut self.group_wait
    }

    pub(super) fn waiters(&mut self) -> &mut Waiters {
        &mut self.waiters
    }

    pub(super) fn allocator(&mut self) -> &mut Allocator {
        &mut self.allocator
    }

    pub(super) fn rolls(&mut self) -> &mut Rolls {
        &mut self.rolls
    }

    pub(super) fn watermark(&mut self) -> &mut Schedule {
        &mut self.watermark
    }

    pub(super) fn files(&self) -> OpenFiles {
        self.files
    }

    // Accepting.

    /// A demand for space, and its answer, belong to whoever has the turn.
    pub(super) fn change_line<T>(&mut self, change: impl FnOnce(&mut Line) -> T) -> T {
        let (turn, changed) = (self.line.turn(), change(&mut self.line));
        if self.line.turn() != turn {
            self.allocator.take_demand();
        }
        changed
    }

    pub(super) fn intake(&mut self, queue_limit: usize, no_space: Option<Error>) -> Intake<'_> {
        let Self { pipeline, allocator, rolls, .. } = self;
        Intake { pipeline, allocator, rolls, queue_limit, no_space }
    }

    /// Notes that a batch was accepted. If its caller `can_lead` and nothing else is under way,
    /// gives it the commit to carry out.
    pub(super) fn accepted(&mut self, ticket: Ticket, can_lead: bool) -> Option<Action> {
        self.request_tick();
        let is_free = self.group_wait.arrive(ticket) || !self.pumping;
        (can_lead && is_free && self.pipeline.has_lone_frame())
            .then(|| self.pipeline.take_action())?
    }

    pub(super) fn request_tick(&mut self) {
        self.client_wants_tick = true;
    }

    // What to do next.

    /// Hands out each job once, and nothing after a failure.
    pub(super) fn next_job(&mut self) -> Option<Job> {
        if self.status.failure().is_some() {
            return None;
        } else if !self.pumping && self.pipeline.has_action() {
            self.pumping = true;
            return Some(Job::Pump);
        } else if let Some(roll) = self.rolls.take_retry() {
            return Some(Job::RetryRoll(roll));
        } else if self.rolls.wants_timer(self.pipeline.queued_bytes() > 0) {
            return Some(Job::Timer(Timer::RetryRoll, RETRY));
        }
        let (closing, is_demanded) = (!self.status.is_open(), self.allocator.is_demanded());
        let (durable, watermark) = (self.pipeline.durable_place(), self.watermark.saved().place);
        let is_awaited = self.allocator.awaits_watermark(durable, watermark);
        if (is_demanded || !closing) && self.watermark.begin_save(durable, is_awaited) {
            return Some(Job::SaveWatermark);
        }
        let (tip, bulk) = (self.pipeline.tip(), self.pipeline.is_bulk());
        let reachable = self.watermark.reachable(durable);
        // Before the next chore, which would keep the allocator busy.
        if !closing && self.allocator.wants_pause_timer() {
            return Some(Job::Timer(Timer::ResumeFilling, FILL_PAUSE));
        }
        match self.allocator.next_chore(Outlook { tip, watermark, reachable, bulk, closing }) {
            Some(chore) => Some(Job::Chore(chore, is_demanded)),
            None if closing => None,
            None if self.watermark.wants_timer(durable, self.client_wants_tick) => {
                Some(Job::Timer(Timer::Tick, TICK))
            }
            None if self.line.wants_timer(self.allocator.waits_for_a_submit()) => {
                Some(Job::Timer(Timer::CheckLine, CHECK_EVERY))
            }
            None => Some(Job::Timer(Timer::RetryGarbage, self.allocator.wants_retry_timer()?)),
        }
    }

    /// Returns who is to be woken.
    pub(super) fn timer_fired(&mut self, timer: Timer, client: Arc<dyn Client>) -> Vec<Waker> {
        match timer {
            Timer::RetryRoll => self.rolls.timer_fired(),
            _ if self.status.check().is_err() => {}
            Timer::Tick => {
                let is_idle = self.watermark.timer_fired(self.pipeline.durable_place());
                self.client_wants_tick =
                    client.tick(is_idle.then(|| self.pipeline.durable_ticket()));
            }
            Timer::RetryGarbage => self.allocator.retry_timer_fired(),
            Timer::ResumeFilling => self.allocator.pause_timer_fired(),
            Timer::CheckLine => {
                let others = self.allocator.waits_for_a_submit();
                return self.change_line(|line| line.timer_fired(others));
            }
        }
        Vec::new()
    }

    /// For the thread that pumps, which must stop when this gives nothing.
    pub(super) fn next_action(&mut self) -> Option<Action> {
        let action = self.pipeline.take_action();
        self.pumping = action.is_some();
        if matches!(action, Some(Action::Roll { .. })) {
            self.rolls.job_began();
        }
        action
    }

    // What has happened.

    /// After a lone commit that `took` this long, its thread goes on by itself unless another does.
    pub(super) fn after_lone_commit(&mut self, took: Duration) -> Sequel {
        if std::mem::replace(&mut self.pumping, true) {
            return Sequel::Nothing;
        }
        let woken = match self.pipeline.gains_from_waiting() {
            true => self.waiters.count(self.pipeline.durable_ticket()),
            false => 0,
        };
        let wait = self.group_wait.expect(self.pipeline.accepted(), woken, took);
        wait.map_or(Sequel::Pump, Sequel::WaitThenPump)
    }

    /// Notes that the active segment is being replaced, and returns the files as they were.
    pub(super) fn leave_segment(&mut self) -> OpenFiles {
        OpenFiles { active: self.files.active.take(), ..self.files }
    }

    /// An error means that the journal must stop.
    pub(super) fn rolled(
        &mut self,
        roll: Roll,
        outcome: Result<Begun, Setback>,
        now: Duration,
        client: &dyn Client,
    ) -> Result<()> {
        match outcome {
            Ok(Begun { file, id }) => {
                let header = roll.tip().header;
                self.rolls.succeeded();
                self.files.active = Some((header.seq, id));
                self.pipeline.rolled(file, header);
                client.sealed(header.seq.previous());
                Ok(())
            }
            Err(Setback::Passing(cause)) => {
                // Accepted batches wait for ever only for a shortage, and only in an open journal.
                let may_last = cause.shortage().is_some() && self.status.is_open();
                let is_pressing = self.pipeline.queued_bytes() > 0 && !may_last;
                self.rolls.missed(roll, cause, is_pressing.then_some(now))
            }
            Err(Setback::Fatal(error)) => Err(error),
        }
    }

    pub(super) fn chore_done(&mut self, done: Done) {
        self.allocator.note(done, self.watermark.reachable(self.pipeline.durable_place()));
    }

    /// The watermark that is true now.
    pub(super) fn next_watermark(&self, clean: bool) -> Watermark {
        self.pipeline.watermark(self.watermark.saved(), clean)
    }

    pub(super) fn take_garbage(&mut self) -> Vec<Garbage> {
        self.allocator.take_garbage(self.watermark.saved().place)
    }

    /// Stops the journal for good. Says whether it was sound until now.
    pub(super) fn fail(&mut self, cause: Error, is_panic: bool) -> bool {
        self.panicked |= is_panic;
        self.pipeline.abandon();
        self.status.fail(cause)
    }

    /// Whether all space has been given back that can be.
    pub(super) fn has_freed_all(&self) -> bool {
        let reachable = self.watermark.reachable(self.pipeline.durable_place());
        !self.allocator.is_busy() && !self.allocator.has_garbage_by(reachable)
    }

    /// Whether each file with old records in it has gone, or is stuck.
    pub(super) fn has_removed_old_files(&self) -> bool {
        self.has_freed_all() && !self.allocator.has_recycled()
    }

    pub(super) fn has_durable_garbage(&self) -> bool {
        self.allocator.has_garbage_by(self.pipeline.durable_place())
    }

    /// Whether no work is under way, and none is left that must be done before a close.
    pub(super) fn is_at_rest(&self) -> bool {
        // A roll that nothing waits behind can be left undone, as a crash would leave it.
        let is_left = self.rolls.is_stalled() && self.pipeline.queued_bytes() == 0;
        let is_busy = self.rolls.is_running()
            || self.allocator.is_busy()
            || self.allocator.is_erasing()
            || self.watermark.is_busy();
        (self.pipeline.is_drained() || is_left || self.panicked) && !is_busy
    }

    // Telling callers.

    /// The last batch whose outcome is known.
    fn decided(&self) -> Ticket {
        self.status.failure().map_or(self.pipeline.durable_ticket(), |_| Ticket(u64::MAX))
    }

    /// Nothing, while the batch is on its way.
    pub(super) fn outcome(&self, ticket: Ticket) -> Option<Result<()>> {
        if ticket <= self.pipeline.durable_ticket() {
            return Some(Ok(()));
        }
        let what = "whether the batch was stored is unknown until the journal is reopened";
        self.status.failure().map(|cause| Err(cause.wrap(ErrorKind::OutcomeUnknown, what)))
    }

    /// The wakers of those whose outcome is known, and of the submits that may get further.
    pub(super) fn take_wakers(&mut self) -> Vec<Waker> {
        let mut wakers = Vec::from_iter(self.waiters.take_wakers(self.decided()));
        match self.status.is_open() && self.status.failure().is_none() {
            true => wakers.extend(self.line.first_waker()),
            false => wakers.extend(self.line.all_wakers()),
        }
        wakers
    }

    pub(super) fn next_callback(&mut self) -> Option<(Callback, Result<()>)> {
        let (ticket, callback) = self.waiters.next_callback(self.decided())?;
        Some((callback, self.outcome(ticket).expect("it is decided")))
    }
}
