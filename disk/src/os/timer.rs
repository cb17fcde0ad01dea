//! The process's one timer thread.
//!
//! It never ends, so that it is there to try again when no other thread can be started.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::pool;
use crate::internal::lock;
use crate::{Job, Waiter};

#[derive(Default)]
pub(super) struct Timer {
    timers: Mutex<Timers>,
    changed: Condvar,
}

#[derive(Default)]
struct Timers {
    /// Keyed by deadline, and by a count that tells equal deadlines apart.
    due: BTreeMap<(Instant, u64), (Job, Option<Waiter>)>,
    /// When there are this many, those that nobody waits for are dropped.
    sweep_at: usize,
    count: u64,
    running: bool,
}

impl Timer {
    fn lock(&self) -> MutexGuard<'_, Timers> {
        lock(&self.timers)
    }

    /// Starts the thread, unless it runs.
    pub(super) fn start(&'static self) -> io::Result<()> {
        self.start_locked(&mut self.lock())
    }

    fn start_locked(&'static self, timers: &mut Timers) -> io::Result<()> {
        if !timers.running {
            pool::start_thread("cairnlog-timer", || self.run())?;
            timers.running = true;
        }
        Ok(())
    }

    /// Runs `job`, which must not block, on the timer thread.
    pub(super) fn after(&'static self, delay: Duration, job: Job, waiter: Option<Waiter>) {
        let Some(deadline) = Instant::now().checked_add(delay) else { return };
        // Declared first, so that these jobs are dropped after the lock is freed.
        let _abandoned: Vec<_>;
        let mut timers = self.lock();
        if timers.due.len() >= timers.sweep_at {
            let gone = |waiter: &Waiter| waiter.strong_count() == 0;
            _abandoned =
                timers.due.extract_if(.., |_, (_, it)| it.as_ref().is_some_and(gone)).collect();
            timers.sweep_at = 2 * timers.due.len() + 16;
        }
        timers.count += 1;
        let key = (deadline, timers.count);
        timers.due.insert(key, (job, waiter));
        // Only a forked child that uses its parent's disk gets here without the thread.
        _ = self.start_locked(&mut timers);
        if timers.due.keys().next() == Some(&key) {
            self.changed.notify_one();
        }
    }

    fn run(&self) {
        let mut timers = self.lock();
        loop {
            let now = Instant::now();
            timers = match timers.due.first_entry() {
                Some(first) if first.key().0 <= now => {
                    let (job, _) = first.remove();
                    drop(timers);
                    pool::run_contained(job);
                    self.lock()
                }
                Some(first) => {
                    let wait = first.key().0 - now;
                    let woken = self.changed.wait_timeout(timers, wait);
                    woken.unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.changed.wait(timers).unwrap_or_else(PoisonError::into_inner),
            };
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
        let timer: &Timer = Box::leak(Box::default());
        let set = |token: &Arc<()>, waiter: &Arc<()>| {
            let (token, waiter) = (Arc::clone(token), Arc::downgrade(waiter));
            timer.after(Duration::from_secs(3600), Box::new(|| drop(token)), Some(waiter));
        };
        set(&kept, &waiter);
        (0..10_000).for_each(|_| set(&abandoned, &Arc::new(())));
        assert!(Arc::strong_count(&abandoned) < 50);
        assert_eq!(Arc::strong_count(&kept), 2);
    }
}
