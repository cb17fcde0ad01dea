//! The worker threads of one lane: started on demand, up to a fixed number.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::runtime::Runtime;
use crate::Job;
use crate::internal::lock;

/// A worker with nothing to do for this long ends.
pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(10);
/// How often jobs that have found no thread are looked after.
const RETRY: Duration = Duration::from_millis(10);

thread_local! {
    static LIBRARY_THREAD: Cell<bool> = const { Cell::new(false) };
    static CURRENT: Cell<Option<&'static Pool>> = const { Cell::new(None) };
}

pub(super) fn is_library_thread() -> bool {
    LIBRARY_THREAD.get()
}

/// Starts a thread of the library's own.
pub(super) fn start_thread(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(|| {
        LIBRARY_THREAD.set(true);
        body();
    });
    thread.map(drop)
}

/// Runs `job` so that a panic, which the panic hook has reported, spares the shared thread.
pub(super) fn run_contained(job: impl FnOnce()) {
    drop(catch_unwind(AssertUnwindSafe(job)));
}

pub(super) struct Pool {
    name: &'static str,
    /// Up to this many workers, one is started as soon as a job would have to wait.
    eager: usize,
    /// Up to this many, one is added when all the others are stuck.
    most: usize,
    idle_limit: Duration,
    queue: Mutex<Queue>,
    filled: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    workers: usize,
    idle: usize,
    /// How many jobs have been begun.
    begun: u64,
    /// Whether a timer is set to look after waiting jobs.
    tended: bool,
    /// The pools that have each been promised an idle worker of this one.
    borrowers: Vec<&'static Pool>,
}

impl Pool {
    pub(super) fn new(name: &'static str, most: usize) -> Self {
        let (queue, filled) = Default::default();
        Self { name, eager: most, most, idle_limit: IDLE_LIMIT, queue, filled }
    }

    /// For rare jobs that are quick unless they are stuck: one worker, which does not stay long.
    pub(super) fn stretching(name: &'static str, most: usize) -> Self {
        Self { eager: 1, idle_limit: RETRY, ..Self::new(name, most) }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        lock(&self.queue)
    }

    fn is_current(&self) -> bool {
        CURRENT.get().is_some_and(|current| std::ptr::eq(current, self))
    }

    /// Whether a job would get a thread now, or the caller's own next.
    pub(super) fn has_thread(&self) -> bool {
        let queue = self.lock();
        queue.jobs.len() + queue.workers - queue.idle < self.most + usize::from(self.is_current())
    }

    /// Whether the caller is one of its workers, and no job waits.
    pub(super) fn may_linger(&self) -> bool {
        self.is_current() && self.lock().jobs.is_empty()
    }

    /// Like [`push`](Self::push), from a job that is about to end. Its own thread gets to this one
    /// sooner than another could be woken.
    pub(super) fn push_next(&'static self, job: Job) {
        if self.is_current() { self.lock().jobs.push_back(job) } else { self.push(job) }
    }

    /// Queues `job`. If no thread can be started for it, it waits until one can, or is idle.
    pub(super) fn push(&'static self, job: Job) {
        let mut queue = self.lock();
        queue.jobs.push_back(job);
        if self.lacks_workers(&queue) {
            if queue.workers >= self.eager || !self.add_worker(&mut queue) {
                self.tend_later(queue);
            }
        } else if queue.idle > 0 {
            drop(queue);
            self.filled.notify_one();
        }
    }

    fn lacks_workers(&self, queue: &Queue) -> bool {
        queue.jobs.len() > queue.idle && queue.workers < self.most
    }

    fn add_worker(&'static self, queue: &mut Queue) -> bool {
        let work = move || {
            let mut pool = self;
            while let Some(borrower) = pool.work() {
                pool = borrower;
            }
        };
        let started = start_thread(self.name, work).is_ok();
        queue.workers += usize::from(started);
        started
    }

    fn tend_later(&'static self, mut queue: MutexGuard<'_, Queue>) {
        let (was_set, begun) = (std::mem::replace(&mut queue.tended, true), queue.begun);
        drop(queue);
        if !was_set {
            Runtime::current().timer.after(RETRY, Box::new(move || self.tend(begun)), None);
        }
    }

    /// Finds another worker if no job has been begun since `begun` had.
    fn tend(&'static self, begun: u64) {
        let mut queue = self.lock();
        queue.tended = false;
        if !self.lacks_workers(&queue) {
            return;
        }
        if queue.begun == begun && !self.add_worker(&mut queue) {
            // The process is at its limit of threads, and may stay there.
            queue.workers += 1;
            drop(queue);
            let borrowed = Runtime::current().pools().any(|other| other.lend_to(self));
            queue = self.lock();
            queue.workers -= usize::from(!borrowed);
        }
        self.tend_later(queue);
    }

    fn lend_to(&self, borrower: &'static Self) -> bool {
        let mut queue = self.lock();
        let has_spare = queue.idle > queue.jobs.len();
        if has_spare {
            (queue.idle, queue.workers) = (queue.idle - 1, queue.workers - 1);
            queue.borrowers.push(borrower);
            self.filled.notify_one();
        }
        has_spare
    }

    /// Runs jobs until the worker is needed no more, or is needed in the pool that it returns.
    fn work(&'static self) -> Option<&'static Self> {
        CURRENT.set(Some(self));
        let mut queue = self.lock();
        loop {
            if let Some(job) = queue.jobs.pop_front() {
                queue.begun += 1;
                drop(queue);
                run_contained(job);
                queue = self.lock();
                continue;
            }
            queue.idle += 1;
            let woken = self.filled.wait_timeout(queue, self.idle_limit);
            let (guard, wait) = woken.unwrap_or_else(PoisonError::into_inner);
            queue = guard;
            if let Some(borrower) = queue.borrowers.pop() {
                return Some(borrower);
            }
            queue.idle -= 1;
            if wait.timed_out() && queue.jobs.is_empty() {
                queue.workers -= 1;
                return None;
            }
        }
    }
}
