//! The submits that wait, in order of arrival, so that small batches cannot starve a large one.
//! No I/O.
//!
//! A batch is accepted only while its future is polled, since a dropped one must leave no trace.
//! So one that is not polled must not keep the turn: at each check the first in line is woken,
//! and it leaves the line if it has not answered by the next. It has its old place again as soon as
//! it is polled.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;

/// The time between two checks.
pub(super) const CHECK_EVERY: Duration = Duration::from_millis(25);
/// The most checks that a submit may miss. It starts with one, which doubles each time that
/// the submit is passed, so that one on a slow executor still gets its turn.
const MOST_PATIENCE: u32 = 64;

/// A submit's number, which orders the line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Number(u64);

/// What a submit must remember of its place.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spot {
    pub(super) number: Number,
    patience: u32,
}

#[derive(Debug)]
struct Waiter {
    waker: Waker,
    /// How many more checks it may miss. Absent if it has answered the last.
    grace: Option<u32>,
    patience: u32,
}

#[derive(Debug, Default)]
pub(super) struct Line {
    waiters: BTreeMap<Number, Waiter>,
    last: Number,
    /// Has the turn until it leaves, whoever else is in line.
    reserved: Option<Number>,
    /// Whether the next check is set.
    calling: bool,
}

impl Line {
    pub(super) fn is_empty(&self) -> bool {
        self.turn().is_none()
    }

    /// Who may submit.
    pub(super) fn turn(&self) -> Option<Number> {
        self.reserved.or_else(|| self.waiters.keys().next().copied())
    }

    /// Whether a submit that may not be polled holds up another, or `others` outside the line.
    fn needs_check(&self, others: bool) -> bool {
        self.reserved.is_none() && self.waiters.len() + usize::from(others) > 1
    }

    /// Whether a timer must now be set for a check.
    pub(super) fn wants_timer(&mut self, others: bool) -> bool {
        self.needs_check(others) && !std::mem::replace(&mut self.calling, true)
    }

    /// Holds the check that the timer was set for, if it is still needed.
    pub(super) fn timer_fired(&mut self, others: bool) -> Vec<Waker> {
        self.calling = false;
        if self.needs_check(others) { self.check() } else { Vec::new() }
    }

    pub(super) fn is_reserved(&self) -> bool {
        self.reserved.is_some()
    }

    pub(super) fn join(&mut self) -> Spot {
        self.last.0 += 1;
        let waiter = Waiter { waker: Waker::noop().clone(), grace: None, patience: 1 };
        self.waiters.insert(self.last, waiter);
        Spot { number: self.last, patience: 1 }
    }

    /// Notes that the submit is being polled.
    pub(super) fn answer(&mut self, spot: &mut Spot, waker: &Waker) {
        if !self.waiters.contains_key(&spot.number) {
            spot.patience = MOST_PATIENCE.min(2 * spot.patience);
        }
        let waiter = Waiter { waker: waker.clone(), grace: None, patience: spot.patience };
        self.waiters.insert(spot.number, waiter);
    }

    /// Gives `number` the turn until it leaves. The library must be the one that polls it.
    pub(super) fn reserve(&mut self, number: Number) {
        self.reserved = Some(number);
    }

    pub(super) fn leave(&mut self, number: Number) {
        self.waiters.remove(&number);
        self.reserved.take_if(|reserved| *reserved == number);
    }

    /// The waker of whoever has the turn.
    pub(super) fn first_waker(&self) -> Option<Waker> {
        self.waiters.get(&self.turn()?).map(|waiter| waiter.waker.clone())
    }

    pub(super) fn all_wakers(&self) -> impl Iterator<Item = Waker> {
        self.waiters.values().map(|waiter| waiter.waker.clone())
    }

    /// Drops those that have not answered, and gives the wakers of those that are called now.
    fn check(&mut self) -> Vec<Waker> {
        let before = self.waiters.len();
        self.waiters.retain(|_, waiter| {
            waiter.grace = waiter.grace.map(|grace| grace - 1);
            waiter.grace != Some(0)
        });
        // Where one is not polled, many may not be, and they should not cost a check each.
        let called = if self.waiters.len() < before { usize::MAX } else { 1 };
        let call = |waiter: &mut Waiter| {
            waiter.grace = Some(waiter.patience);
            waiter.waker.clone()
        };
        self.waiters.values_mut().take(called).filter(|it| it.grace.is_none()).map(call).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiter_that_answers_is_never_passed() {
        let mut line = Line::default();
        let [mut first, _second] = [line.join(), line.join()];
        for _ in 0..10 {
            assert_eq!(line.check().len(), 1);
            line.answer(&mut first, Waker::noop());
            assert_eq!(line.turn(), Some(first.number));
        }
    }

    #[test]
    fn any_number_of_silent_waiters_is_passed_in_three_checks() {
        let mut line = Line::default();
        let mut silent: Vec<_> = (0..100).map(|_| line.join()).collect();
        let mut last = line.join();
        for _ in 0..3 {
            line.check();
            line.answer(&mut last, Waker::noop());
        }
        assert_eq!(line.turn(), Some(last.number));
        line.answer(&mut silent[50], Waker::noop());
        assert_eq!(line.turn(), Some(silent[50].number));
    }

    #[test]
    fn a_waiter_that_was_passed_gets_longer_the_next_time() {
        let mut line = Line::default();
        let [mut slow, mut quick] = [line.join(), line.join()];
        let calls = [(); 3].map(|()| {
            line.answer(&mut slow, Waker::noop());
            (1..).find(|_| {
                line.check();
                line.answer(&mut quick, Waker::noop());
                line.turn() == Some(quick.number)
            })
        });
        assert_eq!(calls, [Some(2), Some(3), Some(5)]);
    }
}
