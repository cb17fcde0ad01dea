//! Whether the committer waits a moment for the writers that it has just answered. No I/O.
//!
//! Writers that each wait for their batch come straight back with the next. A commit that starts
//! at once leaves most of them behind, and they settle into two groups that take turns, so that a
//! batch costs two commits' time. Waiting for them pays if it takes less than one. Where it does
//! not, it is tried ever more rarely.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::ticket::Ticket;

/// The wait is spent awake, so it stays short however slow the device is.
const LONGEST: Duration = Duration::from_micros(250);
/// The most commits between two tries.
const RAREST: u32 = 256;
/// If a wait loses the processor, this many commits go without one for each that it has cost.
const SKIPS_PER_LOST_COMMIT: u128 = 16;

#[derive(Debug, Default)]
pub(super) struct GroupWait {
    /// The batch that the committer waits for.
    awaited: Option<Ticket>,
    arrived: Arc<Flag>,
    /// How many commits to skip after the next wait in vain. It halves with each wait that pays.
    backoff: u32,
    /// The commits to pass before the next try.
    skips: u32,
}

/// Alone in its cache line, so that watching it does not slow the writers.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Flag(AtomicBool);

/// A wait that can be watched without the journal's lock.
#[derive(Debug)]
pub(super) struct Wait {
    pub(super) patience: Duration,
    arrived: Arc<Flag>,
}

impl Wait {
    pub(super) fn is_over(&self) -> bool {
        self.arrived.0.load(Relaxed)
    }
}

impl GroupWait {
    /// The wait, if any, after a commit that `took` this long and woke `woken` writers, with
    /// `accepted` the last batch so far.
    pub(super) fn expect(
        &mut self,
        accepted: Ticket,
        woken: usize,
        took: Duration,
    ) -> Option<Wait> {
        if woken == 0 || self.skips > 0 {
            self.skips = self.skips.saturating_sub(1);
            return None;
        }
        self.awaited = Some(Ticket(accepted.0 + woken as u64));
        self.arrived.0.store(false, Relaxed);
        Some(Wait { patience: took.min(LONGEST), arrived: Arc::clone(&self.arrived) })
    }

    /// Notes that a batch was accepted, and says whether that ends the wait.
    pub(super) fn arrive(&mut self, ticket: Ticket) -> bool {
        let is_last = self.awaited.take_if(|awaited| *awaited <= ticket).is_some();
        if is_last {
            self.arrived.0.store(true, Relaxed);
        }
        is_last
    }

    /// Ends a wait that `lasted` this long, whether or not all have come.
    pub(super) fn waited(&mut self, wait: &Wait, lasted: Duration) {
        if self.awaited.take().is_some() {
            self.skips = self.backoff;
            self.backoff = (2 * self.backoff).clamp(1, RAREST);
        } else {
            self.backoff /= 2;
        }
        // Other work took the processor, for as long as this many commits.
        let lost = lasted.saturating_sub(LONGEST).as_nanos() / wait.patience.as_nanos().max(1);
        self.skips = self.skips.max((SKIPS_PER_LOST_COMMIT * lost).min(RAREST.into()) as u32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOOK: Duration = Duration::from_micros(100);

    #[test]
    fn the_wait_ends_with_the_last_writer_that_was_woken() {
        let mut group = GroupWait::default();
        assert!(group.expect(Ticket(5), 0, TOOK).is_none());
        for last in [5, 7] {
            let wait = group.expect(Ticket(last), 2, TOOK).unwrap();
            assert!(!group.arrive(Ticket(last + 1)) && !wait.is_over());
            assert!(group.arrive(Ticket(last + 2)) && wait.is_over());
            assert!(!group.arrive(Ticket(last + 3)));
            group.waited(&wait, TOOK);
        }
    }

    #[test]
    fn the_wait_is_no_longer_than_a_commit_or_the_bound() {
        let patience = |took| GroupWait::default().expect(Ticket(1), 1, took).unwrap().patience;
        assert_eq!([patience(TOOK), patience(Duration::from_secs(1))], [TOOK, LONGEST]);
    }

    #[test]
    fn writers_that_stay_away_are_waited_for_rarely_until_they_come() {
        let mut group = GroupWait::default();
        assert!(waits(&mut group, false, TOOK) < 50);
        assert!(waits(&mut group, true, TOOK) >= 10_000 - RAREST as usize);
    }

    #[test]
    fn a_wait_that_loses_the_processor_is_rare_even_if_all_come() {
        assert!(waits(&mut GroupWait::default(), true, Duration::from_millis(3)) < 50);
    }

    /// How many of 10,000 commits are followed by a wait.
    fn waits(group: &mut GroupWait, come: bool, lasted: Duration) -> usize {
        let waits = (0..10_000).filter_map(|_| {
            let wait = group.expect(Ticket(1), 1, TOOK)?;
            group.arrive(Ticket(1 + u64::from(come)));
            group.waited(&wait, lasted);
            Some(())
        });
        waits.count()
    }
}
