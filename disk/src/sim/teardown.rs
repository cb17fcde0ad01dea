//! Freeing a simulation. Its queued jobs hold disks, which hold the simulation: a cycle.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::{mem, thread};

use super::Sim;
use super::fs::Fs;
use super::scheduler::Caller;
use super::state::{Machine, State};

/// How many steps, and how many of its timers, the work of the dead gets to end by itself.
const STEPS: usize = 100_000;
const TIMERS: usize = 64;

thread_local! {
    /// Simulations that were given work after their `Sim` was dropped. A job may be neither run
    /// nor dropped within the call that queues it, so that waits until the next `Sim` is dropped.
    static STRAYS: RefCell<Vec<Weak<Machine>>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn note_work(machine: &Arc<Machine>, state: &State) {
    if state.abandoned {
        _ = STRAYS.try_with(|strays| strays.borrow_mut().push(Arc::downgrade(machine)));
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if !self.owner {
            return;
        }
        let mut state = self.machine.lock();
        state.kill_all();
        state.fs = Fs::new(false);
        drop(state);
        let strays = STRAYS.try_with(RefCell::take).unwrap_or_default();
        for machine in strays.iter().filter_map(Weak::upgrade).chain([self.machine.clone()]) {
            drain(&machine);
        }
    }
}

fn drain(machine: &Arc<Machine>) {
    machine.lock().abandoned = false;
    // A job that panicked during a panic would abort the test and hide the first.
    if !thread::panicking() {
        let mut timers = TIMERS + machine.lock().parked.len();
        for _ in 0..STEPS {
            if !machine.step(machine.lock()) {
                if timers == 0 || !machine.lock().unpark(None) {
                    break;
                }
                timers -= 1;
            }
        }
    }
    // Dropping work may queue more.
    loop {
        let mut state = machine.lock();
        let (mut work, hook) = (mem::take(&mut state.never), state.hook.take());
        work.extend(mem::take(&mut state.ready));
        work.extend(mem::take(&mut state.parked).into_values());
        if work.is_empty() && hook.is_none() {
            break;
        }
        // As in a job, so that no handle waits for its close: that would poll tasks that are gone.
        machine.within(state, Caller::Job(0), || drop((work, hook)));
    }
    machine.lock().abandoned = true;
}
