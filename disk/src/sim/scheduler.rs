//! Runs jobs, completions and timers on the calling thread, in virtual time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use std::{io, thread};

use super::state::{Id, Machine, State};
use crate::{Completion, Job, Lane, Watcher};

/// How many jobs may be interrupted at once.
const MAX_DEPTH: usize = 4;

/// Each step takes a little time, so that work that only yields cannot stop the clock.
const STEP: Duration = Duration::from_micros(1);

/// How long after a change to a name the watchers look.
const LOOK_AFTER: Duration = Duration::from_millis(750);

pub(super) struct Event {
    pub(super) process: u32,
    pub(super) work: Work,
}

pub(super) enum Work {
    Job(Lane, Job),
    /// The device carries out a started operation.
    Land(Id),
    Complete(Id, io::Result<()>, Completion),
}

/// Code that the simulation has called on behalf of a process, and that has not yet returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    Job(u32),
    Hook(u32),
}

impl State {
    pub(super) fn advance_to(&mut self, time: Duration) {
        self.now = self.now.max(time);
        while let Some(timer) = self.timers.first_entry().filter(|first| first.key().0 <= self.now)
        {
            self.ready.push_back(timer.remove());
        }
        if !self.late.is_empty() {
            self.land_late(self.now);
        }
    }

    fn next_due(&self) -> Option<Duration> {
        let timer = self.timers.keys().next().map(|&(due, _)| due);
        self.late.iter().map(|late| late.due).chain(timer).min()
    }

    /// Fires the first timer that a dead process has set, of `process` if one is given.
    pub(super) fn unpark(&mut self, process: Option<u32>) -> bool {
        let fits = |_: &_, timer: &mut Event| process.is_none_or(|it| it == timer.process);
        let Some(((due, _), timer)) = self.parked.extract_if(.., fits).next() else { return false };
        let clock = self.death(timer.process);
        *clock = (*clock).max(Some(due));
        self.ready.push_back(timer);
        true
    }

    pub(super) fn in_job(&self, process: u32) -> bool {
        let is_own = |&(Caller::Job(owner) | Caller::Hook(owner)): &Caller| owner == process;
        // A hook stands in for the main thread of the processes that it has not interrupted.
        matches!(self.callers.last(), Some(Caller::Job(_))) || self.callers.iter().any(is_own)
    }

    /// When `work` can run, if not now.
    fn held_until(&mut self, process: u32, work: &Work) -> Option<Duration> {
        let until = match work {
            // These never wait for the device.
            Work::Job(Lane::Io | Lane::Task, _) => self.threadless_until,
            Work::Job(..) => self.threadless_until.max(self.stalled_until),
            Work::Land(_) => self.stalled_until,
            Work::Complete(..) => return None,
        };
        (until > self.now && self.death(process).is_none()).then_some(until)
    }

    /// Has every watcher look, as late as it may.
    pub(super) fn alert_watchers(&mut self) {
        for (process, watcher) in self.watchers.clone() {
            if self.death(process).is_none() {
                let look = move || watcher.upgrade().into_iter().for_each(Watcher::look);
                let (due, id) = (self.now + LOOK_AFTER, self.id());
                let work = Work::Job(Lane::Chore, Box::new(look));
                self.timers.insert((due, id), Event { process, work });
            }
        }
    }

    fn next_event(&mut self) -> Option<Event> {
        if !self.config.shuffle {
            return self.ready.pop_front();
        }
        // Neglecting one lane gives the long delays that even chances would rarely give.
        let mut index = 0;
        for _ in 0..3 {
            index = self.dice.index(self.ready.len());
            let lane = match self.ready.get(index)?.work {
                Work::Job(lane, _) => Some(lane),
                Work::Complete(..) => Some(Lane::Io),
                Work::Land(_) => None,
            };
            if lane != self.sluggish {
                break;
            }
        }
        self.trace.add(index as u64);
        self.ready.swap_remove_back(index)
    }
}

impl Machine {
    /// Runs a user's code with the lock released.
    pub(super) fn within(
        &self,
        mut state: MutexGuard<'_, State>,
        caller: Caller,
        code: impl FnOnce(),
    ) {
        struct Leave<'a>(&'a Machine);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                let mut state = self.0.lock();
                state.callers.pop();
                state.panicked_tasks += super::panics::take();
                if state.callers.is_empty() && thread::panicking() {
                    state.violation = None;
                }
            }
        }
        state.callers.push(caller);
        drop(state);
        let leave = Leave(self);
        code();
        drop(leave);
        let mut state = self.lock();
        if state.callers.is_empty()
            && let Some(message) = state.violation.take()
            && !thread::panicking()
        {
            panic!("{message}");
        }
    }

    /// Runs one ready event, if there is any.
    pub(super) fn step<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, State>) -> bool {
        if state.ready.is_empty() {
            return false;
        }
        let time = state.now.saturating_add(STEP);
        state.advance_to(time);
        let Event { process, work } = state.next_event().expect("something is ready");
        if let Some(until) = state.held_until(process, &work) {
            let id = state.id();
            state.timers.insert((until, id), Event { process, work });
            return true;
        }
        match work {
            Work::Land(id) => self.land(state, id),
            Work::Job(_, job) => self.within(state, Caller::Job(process), job),
            Work::Complete(id, result, done) => {
                let alive = state.alive(process).inspect(|()| state.end_flight(id));
                self.within(state, Caller::Job(process), || done(alive.and(result)));
            }
        }
        true
    }

    /// Perhaps runs other work, as other threads would while this one is in the kernel.
    pub(super) fn preempt<'a>(
        self: &'a Arc<Self>,
        mut state: MutexGuard<'a, State>,
    ) -> MutexGuard<'a, State> {
        let rate = state.config.preemption;
        let may =
            !state.ready.is_empty() && state.callers.len() < MAX_DEPTH && !thread::panicking();
        if !may || !state.dice.chance(rate) {
            return state;
        }
        for _ in 0..state.dice.pick(&[1, 1, 1, 2, 2, 4, 8, 32]) {
            let ran = self.step(state);
            state = self.lock();
            if !ran {
                break;
            }
        }
        state
    }

    /// Runs what is ready, and what falls due, for `time`.
    pub(super) fn sleep(self: &Arc<Self>, time: Duration) {
        let deadline = self.lock().now.saturating_add(time);
        loop {
            let mut state = self.lock();
            // Twice the depth, so that a job that sleeps while it preempts another still sees work.
            if state.ready.is_empty() || state.callers.len() >= 2 * MAX_DEPTH {
                let next = state.next_due().map_or(deadline, |due| due.min(deadline));
                state.advance_to(next);
            } else {
                self.step(state);
                state = self.lock();
            }
            if state.now >= deadline {
                return;
            }
        }
    }

    pub(super) fn run_until_idle(self: &Arc<Self>) {
        let patience = self.lock().config.patience;
        if (0..=patience).all(|_| self.step(self.lock())) {
            self.lock().violation(format!("livelock: still busy after {patience} steps"));
        }
    }

    pub(super) fn wait(
        self: &Arc<Self>,
        process: u32,
        poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) {
        let woken = Arc::new(Flag(AtomicBool::new(false)));
        let waker = Waker::from(woken.clone());
        while poll(&mut Context::from_waker(&waker)).is_pending() {
            // At least one step, so that a future that wakes itself lets others run.
            if woken.0.load(Ordering::Relaxed) && !self.step(self.lock()) {
                self.sleep(STEP);
            }
            let mut steps = 0;
            while !woken.0.swap(false, Ordering::Relaxed) {
                steps += 1;
                self.make_progress(process, steps);
            }
            drop(self.preempt(self.lock()));
        }
    }

    fn make_progress(self: &Arc<Self>, waiter: u32, steps: u64) {
        let mut state = self.lock();
        if let Some(Caller::Job(_)) = state.callers.last() {
            state.violation(format!("process {waiter} waits inside a job or a completion"));
        } else if steps > state.config.patience {
            let now = state.now;
            state.violation(format!(
                "hang: process {waiter} waits, and {steps} steps have not woken it by {now:?}"
            ));
        } else if !state.ready.is_empty() {
            self.step(state);
        } else if !state.unpark(Some(waiter)) {
            match state.next_due() {
                Some(due) => state.advance_to(due),
                None if state.unpark(None) => {}
                None => state.violation(format!(
                    "deadlock: process {waiter} waits, but no job, operation or timer is left to \
                     wake it"
                )),
            }
        }
    }
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}
