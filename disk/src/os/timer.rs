//! The process's one timer thread, which lives only while a timer is set.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::pool;
use crate::Job;

struct Timers {
    /// Keyed by deadline, and by a count that tells equal deadlines apart.
    due: BTreeMap<(Instant, u64), Job>,
    count: u64,
    running: bool,
}

static TIMERS: Mutex<Timers> =
    Mutex::new(Timers { due: BTreeMap::new(), count: 0, running: false });
static CHANGED: Condvar = Condvar::new();

/// The thread outlasts its last timer by this much, so that a busy journal does not restart it.
const LINGER: Duration = Duration::from_secs(2);

fn lock() -> MutexGuard<'static, Timers> {
    TIMERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `job`, which must not block, on the timer thread.
pub(super) fn after(delay: Duration, job: Job) {
    let Some(deadline) = Instant::now().checked_add(delay) else { return };
    let mut timers = lock();
    timers.count += 1;
    let key = (deadline, timers.count);
    timers.due.insert(key, job);
    if !timers.running {
        pool::start_thread("cairnlog-timer", run).expect("cannot start cairnlog-timer");
        timers.running = true;
    } else if timers.due.keys().next() == Some(&key) {
        CHANGED.notify_one();
    }
}

fn run() {
    let mut timers = lock();
    loop {
        let now = Instant::now();
        let wait = match timers.due.first_entry() {
            Some(first) if first.key().0 <= now => {
                let job = first.remove();
                drop(timers);
                pool::run_contained(job);
                timers = lock();
                continue;
            }
            Some(first) => first.key().0 - now,
            None => LINGER,
        };
        timers = CHANGED.wait_timeout(timers, wait).unwrap_or_else(PoisonError::into_inner).0;
        if timers.due.is_empty() {
            timers.running = false;
            return;
        }
    }
}
