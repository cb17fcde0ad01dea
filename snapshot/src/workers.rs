//! Spreads per-file work over the bulk threads, in slices that let other jobs in between.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use cairnlog_disk::Lane;
use cairnlog_disk::internal::lock;

use crate::Result;
use crate::pace::{self, Pause};
use crate::shared::Shared;

/// Syncs of small files only overlap if several threads wait for them.
const WORKERS: usize = 4;
/// Steps in one job. A step reads or writes one block, or syncs one file.
const SLICE: usize = 16;

/// How far a step took its item.
pub(crate) enum Step<S> {
    /// It needs another step, from here.
    Again(S),
    /// The same, after a pause.
    Later(S, Pause),
    Done,
}

/// Items that can be worked on side by side, each a bounded step at a time.
pub(crate) trait Work: Send + Sync + 'static {
    type Cursor: Send + 'static;

    fn items(&self) -> usize;

    /// The first step of an item has no cursor. `buf` is scratch space.
    fn step(
        &self,
        shared: &Shared,
        item: usize,
        cursor: Option<Self::Cursor>,
        buf: &mut Vec<u8>,
    ) -> Result<Step<Self::Cursor>>;
}

/// What the items of a [`Work`] came to, gathered from all workers.
pub(crate) struct Results<T>(Mutex<Vec<(usize, T)>>);

impl<T> Results<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn put(&self, item: usize, result: T) {
        lock(&self.0).push((item, result));
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.0).len()
    }

    /// In the order of the items.
    pub(crate) fn take(&self) -> impl Iterator<Item = T> + use<T> {
        let mut all = std::mem::take(&mut *lock(&self.0));
        all.sort_by_key(|&(item, _)| item);
        all.into_iter().map(|(_, result)| result)
    }
}

#[derive(Default)]
struct Queue {
    next: AtomicUsize,
    stopped: AtomicBool,
}

struct StopOnDrop(Arc<Queue>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stopped.store(true, Relaxed);
    }
}

struct Worker<W: Work> {
    work: Arc<W>,
    queue: Arc<Queue>,
    current: Option<(usize, W::Cursor)>,
    buf: Vec<u8>,
}

impl<W: Work> Worker<W> {
    /// Returns itself if there is more to do, with the pause that must come first.
    fn slice(mut self, shared: &Shared) -> Result<Option<(Self, Option<Pause>)>> {
        for _ in 0..SLICE {
            let (item, cursor) = match self.current.take() {
                Some((item, cursor)) => (item, Some(cursor)),
                None => (self.queue.next.fetch_add(1, Relaxed), None),
            };
            if item >= self.work.items() || self.queue.stopped.load(Relaxed) {
                return Ok(None);
            }
            match self.work.step(shared, item, cursor, &mut self.buf)? {
                Step::Done => {}
                Step::Again(cursor) => self.current = Some((item, cursor)),
                Step::Later(cursor, pause) => {
                    self.current = Some((item, cursor));
                    if pace::is_owed(shared, pause) {
                        return Ok(Some((self, Some(pause))));
                    }
                }
            }
        }
        Ok(Some((self, None)))
    }

    async fn run(mut self, shared: Arc<Shared>) -> Result<()> {
        let queue = self.queue.clone();
        loop {
            let sliced = shared.run(Lane::Bulk, |shared| self.slice(shared)).await;
            let sliced = sliced.inspect_err(|_| queue.stopped.store(true, Relaxed))?;
            let Some((worker, pause)) = sliced else { return Ok(()) };
            self = worker;
            if let Some(pause) = pause {
                pace::sit_out(&shared, pause).await;
            }
        }
    }
}

/// Takes every item to its end, or stops at the first error. Either way no step is running when
/// this resolves. Dropping the future stops the workers after their present step.
pub(crate) async fn work_through<W: Work>(shared: &Arc<Shared>, work: W) -> Result<W> {
    shared.check_open()?;
    let (work, queue) = (Arc::new(work), StopOnDrop(Arc::default()));
    let start = |_| {
        let (work, queue) = (work.clone(), queue.0.clone());
        let worker = Worker { work, queue, current: None, buf: Vec::new() };
        shared.disk.spawn_task(worker.run(shared.clone()))
    };
    let workers: Vec<_> = (0..WORKERS.min(work.items())).map(start).collect();
    let mut result = Ok(());
    for worker in workers {
        result = result.and(worker.await);
    }
    result.map(|()| Arc::into_inner(work).expect("the workers have ended"))
}

/// Runs `step` once for each of `items` items, side by side.
pub(crate) async fn for_each(
    shared: &Arc<Shared>,
    items: usize,
    step: impl Fn(&Shared, usize) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    struct Each<F>(usize, F);

    impl<F: Fn(&Shared, usize) -> Result<()> + Send + Sync + 'static> Work for Each<F> {
        type Cursor = ();

        fn items(&self) -> usize {
            self.0
        }

        fn step(
            &self,
            on: &Shared,
            item: usize,
            _: Option<()>,
            _: &mut Vec<u8>,
        ) -> Result<Step<()>> {
            self.1(on, item).map(|()| Step::Done)
        }
    }

    work_through(shared, Each(items, step)).await.map(drop)
}

/// `range` as positions in a buffer that starts at `start`.
pub(crate) fn within(range: &std::ops::Range<u64>, start: u64) -> std::ops::Range<usize> {
    (range.start - start) as usize..(range.end - start) as usize
}

/// The first `len` bytes of `buf`, which grows to hold them.
pub(crate) fn scratch(buf: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buf.len() < len {
        *buf = vec![0; len];
    }
    &mut buf[..len]
}
