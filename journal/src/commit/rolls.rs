//! Keeps a roll that has met a shortage, and says when to try it again. No I/O.
//!
//! A roll needs descriptors, and room for a name. So a batch is accepted only once the roll before
//! it has succeeded, and is otherwise refused with the cause. Only a stream of large frames is
//! accepted ahead of a roll, lest its writer stand idle; those batches wait out a shortage.

use std::time::Duration;

use cairnlog_base::{Error, Result};

use super::Roll;

/// How often a roll is tried again while accepted batches wait behind it.
pub(super) const RETRY: Duration = Duration::from_millis(50);
/// How long they wait when they are not to wait for ever. Then the journal fails.
const PATIENCE: Duration = Duration::from_secs(10);

/// Counts the tries at a roll that have failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Misses(u64);

#[derive(Debug, Default)]
pub(super) struct Rolls {
    /// How many are planned and not done.
    pending: usize,
    /// How many jobs are at work. One may still be ending as the next begins.
    running: usize,
    /// The roll whose last try failed, unless it is being tried again.
    stalled: Option<Roll>,
    /// Why the first of the pending rolls has not succeeded so far.
    cause: Option<Error>,
    misses: Misses,
    retry_due: bool,
    timer_set: bool,
    /// When the journal fails, unless the roll has succeeded.
    deadline: Option<Duration>,
}

impl Rolls {
    pub(super) fn plan(&mut self) {
        self.pending += 1;
    }

    pub(super) fn are_done(&self) -> bool {
        self.pending == 0
    }

    pub(super) fn is_running(&self) -> bool {
        self.running > 0
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.stalled.is_some()
    }

    pub(super) fn is_first_try(&self) -> bool {
        self.cause.is_none()
    }

    /// Whether batches must wait for a roll before they are accepted.
    pub(super) fn hold_up_batches(&self, is_streaming: bool) -> bool {
        self.pending > 0 && (self.cause.is_some() || !is_streaming)
    }

    /// For a batch that waits for a roll, and has noted in `seen` how many tries had failed before.
    /// Fails once another has, and otherwise asks for one.
    pub(super) fn wait(&mut self, seen: &mut Option<Misses>) -> Result<()> {
        let has_missed = self.misses > *seen.get_or_insert(self.misses);
        self.retry_due |= !has_missed && self.is_stalled();
        self.cause.clone().filter(|_| has_missed).map_or(Ok(()), Err)
    }

    /// Whether a timer must now be set. Unless batches wait behind the roll, the next submit tries.
    pub(super) fn wants_timer(&mut self, batches_wait: bool) -> bool {
        self.is_stalled() && batches_wait && !std::mem::replace(&mut self.timer_set, true)
    }

    pub(super) fn timer_fired(&mut self) {
        (self.timer_set, self.retry_due) = (false, self.is_stalled());
    }

    /// The roll to try again now, for which a job is then counted.
    pub(super) fn take_retry(&mut self) -> Option<Roll> {
        let roll = self.stalled.take_if(|_| std::mem::take(&mut self.retry_due))?;
        self.job_began();
        Some(roll)
    }

    pub(super) fn job_began(&mut self) {
        self.running += 1;
    }

    pub(super) fn job_ended(&mut self) {
        self.running -= 1;
    }

    pub(super) fn succeeded(&mut self) {
        (self.pending, self.cause, self.deadline) = (self.pending - 1, None, None);
    }

    /// Keeps `roll` for another try. Given the time, it does so only for a while, and then returns
    /// the cause.
    pub(super) fn missed(&mut self, roll: Roll, cause: Error, now: Option<Duration>) -> Result<()> {
        self.deadline = now.map(|now| self.deadline.unwrap_or(now + PATIENCE));
        if now.is_some() && now >= self.deadline {
            return Err(cause);
        }
        if self.is_first_try() {
            tracing::warn!("{cause}; the journal takes no more until that succeeds");
        }
        (self.stalled, self.cause, self.misses) =
            (Some(roll), Some(cause), Misses(self.misses.0 + 1));
        Ok(())
    }
}
