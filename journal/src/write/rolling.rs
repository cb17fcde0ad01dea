//! Carries out rolls, and holds on to one that meets a shortage.
//!
//! A roll needs descriptors, and room for a name. So a batch is accepted only once the roll before
//! it has succeeded, and is otherwise refused with the cause. Only a stream of large frames is
//! accepted ahead of a roll, lest its writer stand idle; those batches wait out a shortage.

use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::Error;
use cairnlog_disk::{File, Lane, Shortage};

use super::failure::Setback;
use super::{Roll, Writer, spare};
use crate::format::Place;
use crate::shared::{Core, Shared};

/// How often a roll is tried again while accepted batches wait behind it.
const RETRY: Duration = Duration::from_millis(50);

/// How long they wait when the cause is no shortage, or the journal is closing. Then it fails.
const PATIENCE: Duration = Duration::from_secs(10);

/// Counts the tries at a roll that have failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Misses(u64);

#[derive(Debug, Default)]
pub(super) struct Rolls {
    /// How many are planned and not done.
    pub(super) pending: usize,
    pub(super) running: bool,
    /// The roll whose last try failed, unless it is being tried again.
    stalled: Option<Roll>,
    /// Why the first of the pending rolls has not succeeded so far.
    cause: Option<Error>,
    misses: Misses,
    retrying: bool,
    /// When the journal fails, unless the roll has succeeded.
    deadline: Option<Duration>,
}

impl Rolls {
    pub(super) fn is_stalled(&self) -> bool {
        self.stalled.is_some()
    }

    pub(super) fn misses(&self) -> Misses {
        self.misses
    }

    /// The cause, if a try has failed since there were only `seen`.
    pub(super) fn refusal(&self, seen: Misses) -> Option<Error> {
        self.cause.clone().filter(|_| self.misses > seen)
    }
}

impl Writer {
    /// Whether batches must wait for a roll before they are accepted.
    pub(super) fn awaits_roll(&self) -> bool {
        self.rolls.pending > 0 && (self.rolls.cause.is_some() || !self.pipeline.is_streaming())
    }
}

impl Shared {
    /// Starts `roll`, which the pipeline has handed out. All frames of `old` are durable.
    pub(super) fn start_roll(
        self: &Arc<Self>,
        core: &mut Core,
        mut roll: Roll,
        old: Arc<dyn File>,
    ) {
        let presence = core.writer.presence;
        core.writer.presence.active = None;
        self.spawn_roll(core, move |this| {
            // The last chance to notice that acknowledged records went into a removed file.
            if let Err(error) = this.check_presence(presence) {
                return this.fail(&mut this.core(), error);
            }
            if !roll.seal(&*old) {
                this.core().writer.lost_a_footer = true;
            }
            drop(old);
            this.try_roll(roll);
        });
    }

    /// Tries a stalled roll again.
    pub(super) fn retry_roll(self: &Arc<Self>, core: &mut Core) {
        if !core.writer.rolls.running
            && let Some(roll) = core.writer.rolls.stalled.take()
        {
            core.writer.pipeline.outstanding += 1;
            self.spawn_roll(core, |this| this.try_roll(roll));
        }
    }

    /// Sets the timer for a stalled roll. Unless batches wait behind it, the next submit tries.
    pub(super) fn schedule_roll(self: &Arc<Self>, core: &mut Core) {
        let rolls = &mut core.writer.rolls;
        let is_due = rolls.is_stalled() && core.writer.pipeline.queued_bytes > 0;
        if is_due && !std::mem::replace(&mut rolls.retrying, true) {
            self.after_even_closing(RETRY, |this, core| {
                core.writer.rolls.retrying = false;
                this.retry_roll(core);
            });
        }
    }

    fn spawn_roll(
        self: &Arc<Self>,
        core: &mut Core,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) {
        core.writer.rolls.running = true;
        self.start_job(Lane::Commit, work, |core| {
            core.writer.rolls.running = false;
            core.writer.pipeline.outstanding -= 1;
        });
    }

    fn try_roll(&self, roll: Roll) {
        let mut rolled = roll.perform(&self.disk, &self.dir, &self.options);
        if let Err(Setback::Passing(error)) = &rolled
            && error.shortage() == Some(Shortage::Space)
            && self.free_some_space(error)
        {
            rolled = roll.perform(&self.disk, &self.dir, &self.options);
        }
        let core = &mut *self.core();
        let (seq, is_open, now) = (roll.seq(), core.is_open(), self.disk.now());
        let writer = &mut core.writer;
        let deadline = writer.rolls.deadline.take();
        match rolled {
            Ok(begun) => {
                (writer.rolls.pending, writer.rolls.cause) = (writer.rolls.pending - 1, None);
                writer.presence.active = Some((seq, begun.id));
                writer.pipeline.enter(begun.file, Place { segment: seq, offset: 0 }, Vec::new());
                core.log.sealed(seq.previous());
            }
            Err(Setback::Passing(error)) => {
                if writer.pipeline.queued_bytes > 0 && (error.shortage().is_none() || !is_open) {
                    let deadline = deadline.unwrap_or(now + PATIENCE);
                    if now >= deadline {
                        return self.fail(core, error);
                    }
                    writer.rolls.deadline = Some(deadline);
                }
                writer.rolls.misses.0 += 1;
                writer.rolls.stalled = Some(roll);
                if writer.rolls.cause.replace(error.clone()).is_none() {
                    tracing::warn!("{error}; the journal takes no more until that succeeds");
                }
            }
            Err(Setback::Fatal(error)) => self.fail(core, error),
        }
    }

    /// Removes a file that holds nothing, so that the directory can grow. Once for each roll, as
    /// compaction needs the rest of the reserve.
    fn free_some_space(&self, cause: &Error) -> bool {
        let mut core = self.core();
        let is_first_try = core.writer.rolls.cause.is_none();
        let space = &mut core.writer.space;
        space.tighten(cause.clone());
        let unused = space.spares.pop().or_else(|| space.reserves.pop_if(|_| is_first_try));
        drop(core);
        unused.map(|unused| spare::remove(&self.disk, &self.dir, unused.name)).is_some()
    }
}
