//! The process's one timer thread, which lives only while a timer is set.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::pool;
use crate::{Job, Waiter};

struct Timers {
    /// Keyed by deadline, and by a count that tells equal deadlines apart.
    due: BTreeMap<(Instant, u64), (Job, Option<Waiter>)>,
    /// When there are this many, those that nobody waits for are dropped.
    sweep_at: usize,
    count: u64,
    running: bool,
}

static TIMERS: Mutex<Timers> =
    Mutex::new(Timers { due: BTreeMap::new(), sweep_at: 0, count: 0, running: false });
static CHANGED: Condvar = Condvar::new();

/// The thread outlasts its last timer by this much, so that a busy journal does not restart it.
const LINGER: Duration = Duration::from_secs(2);

fn lock() -> MutexGuard<'static, Timers> {
    TIMERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `job`, which must not block, on the timer thread.
pub(super) fn after(delay: Duration, job: Job, waiter: Option<Waiter>) {
    let Some(deadline) = Instant::now().checked_add(delay) else { return };
    // Declared first, so that these jobs are dropped after the lock is freed.
    let _abandoned: Vec<_>;
    let mut timers = lock();
    if timers.due.len() >= timers.sweep_at {
        let gone = |waiter: &Waiter| waiter.strong_count() == 0;
        _abandoned =
            timers.due.extract_if(.., |_, (_, it)| it.as_ref().is_some_and(gone)).collect();
        timers.sweep_at = 2 * timers.due.len() + 16;
    }
    timers.count += 1;
    let key = (deadline, timers.count);
    timers.due.insert(key, (job, waiter));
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
                let (job, _) = first.remove();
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn timers_that_nobody_waits_for_do_not_pile_up() {
        let (kept, abandoned, waiter) = (Arc::new(()), Arc::new(()), Arc::new(()));
        let set = |token: &Arc<()>, waiter: &Arc<()>| {
            let (token, waiter) = (Arc::clone(token), Arc::downgrade(waiter));
            after(Duration::from_secs(3600), Box::new(|| drop(token)), Some(waiter));
        };
        set(&kept, &waiter);
        (0..10_000).for_each(|_| set(&abandoned, &Arc::new(())));
        assert!(Arc::strong_count(&abandoned) < 50);
        assert_eq!(Arc::strong_count(&kept), 2);
    }
}
