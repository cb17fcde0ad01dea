//! The driver: starts what the state calls for, does the I/O outside the lock, and reports back.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::task::Waker;

use cairnlog_base::internal::{ErrorExt, IoContext, lock, panic_error};
use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::internal::Shortage;
use cairnlog_disk::{AlignedBuf, Disk, File, Lane, Watcher};

use super::Accepted;
use super::allocator::Chore;
use super::pieces::{Durable, Piece, Pieces};
use super::pipeline::{Achieved, Action};
use super::roll::Setback;
use super::state::{Job, Sequel, Timer};
use super::{Client, Pipeline, Roll, State, chores, watermark};
use crate::format::BLOCK;
use crate::format::name::Name;
use crate::options::Options;
use crate::segment::{Directory, Pins};
use crate::status::Status;

/// Who carries out a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lead {
    /// The library's I/O thread.
    Library,
    /// The caller, if nothing else is under way. It would block anyway, and saves two hand-overs.
    Caller,
}

#[derive(Debug)]
pub(crate) struct Committer {
    pub(super) dir: Directory,
    pub(super) options: Options,
    pub(super) status: Arc<Status>,
    pins: Arc<Pins>,
    /// It lives until the journal is closed.
    pub(super) client: Weak<dyn Client>,
    /// The writer's lock. It is never held across I/O, and is taken before the log's.
    state: Mutex<State>,
    lost_a_footer: AtomicBool,
    pub(super) copies: Mutex<super::second_copy::Copies>,
    /// The right to put a copy in a sealed segment's place.
    pub(crate) rewrites: cairnlog_base::internal::Turns,
}

impl Committer {
    pub(crate) fn new(
        dir: Directory,
        options: Options,
        status: Arc<Status>,
        pins: Arc<Pins>,
        client: Weak<dyn Client>,
        state: State,
    ) -> Arc<Self> {
        let (state, lost_a_footer) = (Mutex::new(state), false.into());
        Arc::new(Self {
            dir,
            options,
            status,
            pins,
            client,
            state,
            lost_a_footer,
            copies: Mutex::default(),
            rewrites: Default::default(),
        })
    }

    /// Removes the garbage of earlier runs, and begins the background work. Blocks.
    pub(crate) fn start(self: &Arc<Self>) -> Result<()> {
        self.disk().watch(Arc::<Self>::downgrade(self));
        self.retire_garbage().map(|()| self.schedule(&mut self.lock()))
    }

    pub(super) fn disk(&self) -> &Disk {
        &self.dir.disk
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Stands for all batches that have been accepted so far.
    pub(crate) fn all_accepted(self: &Arc<Self>) -> Accepted {
        Accepted::new(Arc::clone(self), self.lock().pipeline().accepted(), 0..0)
    }

    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&Pipeline) -> T) -> T {
        look(self.lock().pipeline())
    }

    /// Whether a footer could not be written, which costs no record.
    pub(crate) fn has_lost_a_footer(&self) -> bool {
        self.lost_a_footer.load(Relaxed)
    }

    pub(super) fn note_footer(&self, is_durable: bool) {
        self.lost_a_footer.fetch_or(!is_durable, Relaxed);
    }

    /// Has the client's [`tick`](Client::tick) called soon.
    pub(crate) fn request_tick(self: &Arc<Self>) {
        let mut state = self.lock();
        state.request_tick();
        self.schedule(&mut state);
    }

    /// Asks for `bytes` of filled spares, and returns where the outcome will be. Blocks.
    pub(crate) fn preallocate(self: &Arc<Self>, bytes: u64) -> Result<Arc<OnceLock<Result<()>>>> {
        let Directory { disk, path } = &self.dir;
        let free = disk.free_space(path).at("measure the free space of", path)?;
        let mut state = self.lock();
        self.status.check()?;
        let lacking = state.allocator().lacking(bytes);
        if lacking > free {
            let message = format!("cannot preallocate {lacking} bytes: only {free} are free");
            return Err(Error::new(ErrorKind::DiskFull, message));
        }
        let outcome = state.allocator().preallocate(bytes);
        self.schedule(&mut state);
        Ok(outcome)
    }

    /// Gives the spares back, since something else has found the disk full.
    pub(crate) fn release_spares(self: &Arc<Self>) {
        let mut state = self.lock();
        if state.allocator().has_spares() {
            let cause = Error::new(ErrorKind::DiskFull, "the disk is full, so the spares must go");
            state.allocator().disk_is_full(cause);
            self.settle(state);
        }
    }

    pub(super) fn pins(&self) -> &Pins {
        &self.pins
    }

    /// Removes garbage and spares, and waits for that.
    pub(crate) async fn free_all(self: &Arc<Self>) {
        let is_over =
            || (self.status.check().is_err() || self.lock().has_freed_all()).then_some(());
        // Garbage may be recycled into spares.
        self.status.work_done.until(is_over).await;
        self.release_spares();
        self.status.work_done.until(is_over).await;
    }

    /// Stops the journal for good, and tells everyone who waits on it.
    pub(crate) fn fail(self: &Arc<Self>, cause: Error) {
        self.guarded(|| {
            let mut state = self.lock();
            self.require(&mut state, Err(cause));
            self.settle(state);
        });
    }

    /// Stops the journal if a step that must not fail has failed.
    pub(super) fn require(&self, state: &mut State, outcome: Result<()>) {
        if let Err(error) = outcome
            && state.fail(error.clone(), false)
        {
            tracing::error!(dir = %self.dir.path.display(), "the journal has failed: {error}");
        }
    }

    /// Runs `work`. If that panics, the journal fails before the panic goes on.
    pub(crate) fn guarded<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            // The panic hook has reported it, and logging may be what panics.
            let mut state = self.lock();
            state.fail(panic_error(&*panic), true);
            self.settle(state);
            resume_unwind(panic)
        })
    }

    /// Follows every change that background work makes: starts what can start, and wakes whoever
    /// can go on.
    pub(super) fn settle<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, State>) {
        self.schedule(&mut state);
        self.notify_waiters(state);
        self.status.notify_all();
        self.client.upgrade().inspect(|client| client.announce());
    }

    /// Wakes and calls those whose outcome is known, outside the lock.
    pub(super) fn notify_waiters<'a>(&'a self, mut state: MutexGuard<'a, State>) {
        let (wakers, calls) = (state.take_wakers(), state.waiters().begin_calling());
        drop(state);
        wakers.into_iter().for_each(wake);
        let next = || self.lock().next_callback();
        while calls && let Some((callback, outcome)) = next() {
            // The panic hook has reported it, and the other callbacks are still owed.
            drop(catch_unwind(AssertUnwindSafe(|| callback(outcome))));
        }
        if calls && !self.status.is_open() {
            self.status.work_done.notify();
        }
    }

    /// Waits for the callbacks that are running or due, once the journal is closed.
    pub(crate) async fn called_back(&self) {
        self.status.work_done.until(|| (!self.lock().waiters().is_calling()).then_some(())).await;
    }

    /// Starts whatever background work the state calls for.
    pub(super) fn schedule(self: &Arc<Self>, state: &mut State) {
        while let Some(job) = state.next_job() {
            match job {
                Job::Pump => {
                    let this = Arc::clone(self);
                    self.disk().spawn(Lane::Io, Box::new(move || this.guarded(|| this.pump())));
                }
                Job::RetryRoll(roll) => {
                    self.spawn(
                        Lane::Commit,
                        |this| this.try_roll(roll),
                        |it| it.rolls().job_ended(),
                    );
                }
                Job::SaveWatermark => {
                    self.spawn(Lane::Commit, Self::save_watermark, |it| {
                        it.watermark().save_ended()
                    });
                }
                Job::Chore(chore, is_awaited) => {
                    let lane = if is_awaited { Lane::Commit } else { Lane::Chore };
                    self.spawn(
                        lane,
                        |this| this.do_chore(chore),
                        |it| it.allocator().chore_ended(),
                    );
                }
                Job::Timer(timer, delay) => {
                    let weak = Arc::downgrade(self);
                    let fire = move || weak.upgrade().into_iter().for_each(|it| it.fire(timer));
                    self.disk().spawn_after(delay, Lane::Task, Box::new(fire));
                }
            }
        }
    }

    /// Runs blocking `work` on `lane`. `ended` then notes that it is over, even after a panic.
    fn spawn(
        self: &Arc<Self>,
        lane: Lane,
        work: impl FnOnce(&Self) + Send + 'static,
        ended: fn(&mut State),
    ) {
        let this = Arc::clone(self);
        let job = move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| this.guarded(|| work(&this))));
            this.guarded(|| {
                let mut state = this.lock();
                ended(&mut state);
                this.settle(state);
            });
            outcome.unwrap_or_else(|panic| resume_unwind(panic));
        };
        self.disk().spawn(lane, Box::new(job));
    }

    fn fire(self: &Arc<Self>, timer: Timer) {
        let Some(client) = self.client.upgrade() else { return };
        self.guarded(|| {
            let mut state = self.lock();
            let called = state.timer_fired(timer, Arc::clone(&client));
            self.schedule(&mut state);
            drop(state);
            called.into_iter().for_each(wake);
        });
    }

    /// Starts every action that is possible now.
    fn pump(self: &Arc<Self>) {
        let next = || self.lock().next_action();
        while let Some(action) = next() {
            self.perform(action, Lead::Library);
        }
    }

    pub(super) fn perform(self: &Arc<Self>, action: Action, lead: Lead) {
        match action {
            Action::Write { file, draft, site, before, sync } => {
                let durable = sync.then_some(site.next);
                let achieved = Achieved { written: Some(site.offset), durable };
                // Only a lone frame comes with its sync, and all before such a frame is durable.
                let by = match (sync, self.options.write_through) {
                    (false, _) => Durable::Later,
                    (true, false) => Durable::BySync,
                    (true, true) => Durable::ByItself,
                };
                let mut pieces = Pieces::new(draft, site, before, by);
                let first = pieces.next(self.options.budget.is_spent());
                // A frame of several pieces is padded, and so leaves no block partly used.
                let last_block =
                    &first.buf[first.buf.len() - BLOCK..][..site.next as usize % BLOCK];
                self.lock().pipeline().encoded(last_block.to_vec());
                if lead == Lead::Library {
                    return self.start_piece(file, first, pieces, achieved);
                }
                let written = pieces.write_here(&*file, first);
                drop(file);
                self.completed(written, achieved, lead);
            }
            Action::Sync { file, through } => {
                let this = Arc::clone(self);
                let achieved = Achieved { written: None, durable: Some(through) };
                let done = move |result| this.guarded(|| this.completed(result, achieved, lead));
                file.start_sync(Box::new(done));
            }
            Action::Roll { old, roll } => {
                self.spawn(Lane::Commit, |this| this.roll(old, roll), |it| it.rolls().job_ended());
            }
        }
    }

    /// Starts writing one piece of a frame, and goes on with the `rest` when that is done.
    fn start_piece(
        self: &Arc<Self>,
        file: Arc<dyn File>,
        piece: Piece,
        rest: Pieces,
        to: Achieved,
    ) {
        let (this, budget, buf) = (Arc::clone(self), &self.options.budget, &piece.buf);
        let loan = (buf.len() > AlignedBuf::SMALL_PIECE).then(|| budget.lend(buf.footprint()));
        let rest = (!rest.is_done()).then(|| Box::new((Arc::clone(&file), rest)));
        let done = move |result: io::Result<()>| {
            drop(loan);
            this.guarded(|| match rest.filter(|_| result.is_ok()).map(|rest| *rest) {
                Some((file, mut rest)) => {
                    this.start_piece(file, rest.next(this.options.budget.is_spent()), rest, to);
                }
                None => this.completed(result, to, Lead::Library),
            });
        };
        piece.start(file, Box::new(done));
    }

    fn completed(self: &Arc<Self>, result: io::Result<()>, achieved: Achieved, lead: Lead) {
        let (now, client, mut state) = (self.disk().now(), self.client.upgrade(), self.lock());
        let pipeline = state.pipeline();
        if result.is_err() || self.status.failure().is_some() {
            pipeline.failed();
            let path = self.dir.path_of(Name::Segment(pipeline.durable_place().segment));
            self.require(&mut state, result.at("write or sync", &path));
            return self.settle(state);
        }
        let mut sequel = Sequel::Nothing;
        if let Some((took, client)) = pipeline.succeeded(achieved, now).zip(client.as_ref()) {
            self.options.budget.note_commit(now);
            client.durable(pipeline.durable_ticket(), pipeline.durable_place());
            // A stream's frames are left to another thread: the ring submits nothing while its own
            // is encoding.
            if lead == Lead::Library && achieved.written.is_some() {
                sequel = state.after_lone_commit(took);
            }
        }
        self.settle(state);
        if let Sequel::WaitThenPump(wait) = &sequel {
            let lasted = self.disk().linger(wait.patience, &|| wait.is_over());
            self.lock().group_wait().waited(wait, lasted);
        }
        if !matches!(sequel, Sequel::Nothing) {
            self.pump();
        }
    }

    /// All frames of `old` are durable.
    fn roll(&self, old: Arc<dyn File>, mut roll: Roll) {
        let files = self.lock().leave_segment();
        // The last chance to notice that acknowledged records went into a removed file.
        if let Err(error) = files.check(&self.dir) {
            return self.require(&mut self.lock(), Err(error));
        }
        self.note_footer(roll.seal(&*old));
        drop(old);
        self.try_roll(roll);
    }

    fn try_roll(&self, roll: Roll) {
        let mut outcome = roll.perform(&self.dir, self.options.direct_io);
        if let Err(Setback::Passing(cause)) = &outcome
            && cause.shortage() == Some(Shortage::Space)
        {
            let mut state = self.lock();
            // One reserve for each roll at most, as compaction needs the others.
            let is_first_try = state.rolls().is_first_try();
            if let Some(unused) = state.allocator().sacrifice(cause.clone(), is_first_try) {
                drop(state);
                self.dir.discard(unused.name());
                outcome = roll.perform(&self.dir, self.options.direct_io);
            }
        }
        let Some(client) = self.client.upgrade() else { return };
        let (now, mut state) = (self.disk().now(), self.lock());
        let rolled = state.rolled(roll, outcome, now, &*client);
        self.require(&mut state, rolled);
    }

    fn save_watermark(&self) {
        let next = self.lock().next_watermark(false);
        let saved = watermark::save_with_copy(self, next);
        let mut state = self.lock();
        let noted = state.watermark().note(saved);
        self.require(&mut state, noted);
    }

    fn do_chore(&self, chore: Chore) {
        let done = chores::perform(chore, &self.dir, &self.pins, self.options.direct_io);
        let mut state = self.lock();
        let noted = done.map(|done| state.chore_done(done));
        self.require(&mut state, noted);
    }

    /// Retires all garbage that can go now. Blocks.
    pub(super) fn retire_garbage(&self) -> Result<()> {
        let garbage = self.lock().take_garbage();
        garbage.into_iter().for_each(|garbage| self.do_chore(Chore::Retire(garbage, None)));
        self.status.check_sound()
    }
}

impl Watcher for Committer {
    fn look(self: Arc<Self>) {
        let files = self.lock().files();
        self.guarded(|| {
            if self.status.check().is_ok()
                && let Err(error) = files.check(&self.dir)
            {
                let mut state = self.lock();
                // Otherwise the journal may have changed them itself. A roll and a close look too.
                if self.status.is_open() && state.files() == files {
                    self.require(&mut state, Err(error));
                    self.settle(state);
                }
            }
        });
    }
}

/// Wakes a caller. If its executor panics, the other callers are still owed their news.
pub(super) fn wake(waker: Waker) {
    drop(catch_unwind(AssertUnwindSafe(|| waker.wake())));
}
