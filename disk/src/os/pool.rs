//! The process's worker threads: a fixed most for each lane, started on demand.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::{Job, Lane};

/// A worker with nothing to do for this long ends, so an unused library keeps no workers.
const IDLE_LIMIT: Duration = Duration::from_secs(10);

thread_local! {
    static LIBRARY_THREAD: Cell<bool> = const { Cell::new(false) };
    static IO_THREAD: Cell<bool> = const { Cell::new(false) };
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

static IO: Pool = Pool::new("cairnlog-io", 8);

/// Whether a job for [`Lane::Io`] would get a thread now, or the caller's own next.
pub(super) fn has_io_thread() -> bool {
    let queue = IO.lock();
    queue.jobs.len() + queue.workers - queue.idle < IO.most + usize::from(IO_THREAD.get())
}

/// Whether the caller is a thread of [`Lane::Io`] that no job waits for.
pub(super) fn may_linger() -> bool {
    IO_THREAD.get() && IO.lock().jobs.is_empty()
}

/// Spawns on [`Lane::Io`]. A job of that lane is about to end, so its own thread gets to this one
/// sooner than another could be woken.
pub(super) fn spawn_io_next(job: Job) {
    if IO_THREAD.get() { IO.lock().jobs.push_back(job) } else { IO.push(job) }
}

pub(super) fn spawn(lane: Lane, job: Job) {
    static COMMIT: Pool = Pool::new("cairnlog-commit", 4);
    static READ: Pool = Pool::new("cairnlog-read", 4);
    static CHORE: Pool = Pool::new("cairnlog-chore", 2);
    static BULK: Pool = Pool::new("cairnlog-bulk", 4);
    static TASK: Pool = Pool::new("cairnlog-task", 1);
    let pool = match lane {
        Lane::Io => &IO,
        Lane::Commit => &COMMIT,
        Lane::Read => &READ,
        Lane::Chore => &CHORE,
        Lane::Bulk => &BULK,
        Lane::Task => &TASK,
    };
    pool.push(job);
}

struct Pool {
    name: &'static str,
    most: usize,
    queue: Mutex<Queue>,
    filled: Condvar,
}

struct Queue {
    jobs: VecDeque<Job>,
    workers: usize,
    idle: usize,
}

impl Pool {
    const fn new(name: &'static str, most: usize) -> Self {
        let queue = Mutex::new(Queue { jobs: VecDeque::new(), workers: 0, idle: 0 });
        Self { name, most, queue, filled: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn push(&'static self, job: Job) {
        let mut queue = self.lock();
        queue.jobs.push_back(job);
        if queue.jobs.len() > queue.idle && queue.workers < self.most {
            match start_thread(self.name, || self.work()) {
                Ok(()) => queue.workers += 1,
                Err(error) => assert!(queue.workers > 0, "cannot start {}: {error}", self.name),
            }
        } else if queue.idle > 0 {
            drop(queue);
            self.filled.notify_one();
        }
    }

    fn work(&self) {
        IO_THREAD.set(std::ptr::eq(self, &IO));
        let mut queue = self.lock();
        loop {
            if let Some(job) = queue.jobs.pop_front() {
                drop(queue);
                run_contained(job);
                queue = self.lock();
                continue;
            }
            queue.idle += 1;
            let woken = self.filled.wait_timeout(queue, IDLE_LIMIT);
            let (guard, wait) = woken.unwrap_or_else(PoisonError::into_inner);
            queue = guard;
            queue.idle -= 1;
            if wait.timed_out() && queue.jobs.is_empty() {
                queue.workers -= 1;
                return;
            }
        }
    }
}
