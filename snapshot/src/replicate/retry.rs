//! When to try a follower again, and with which snapshot. No I/O.

use std::time::Duration;

use super::ReplicatorOptions;
use crate::ErrorKind;

#[derive(Debug, Default)]
pub(super) struct Retry {
    /// Failures since the follower last got further.
    failures: u32,
    failing_since: Option<Duration>,
    /// The most that it was known to have of the present snapshot.
    furthest: u64,
}

impl Retry {
    pub(super) fn next_snapshot(&mut self) {
        self.furthest = 0;
    }

    pub(super) fn has(&mut self, bytes: u64) {
        if bytes > self.furthest {
            *self = Self { furthest: bytes, ..Self::default() };
        }
    }

    /// The connection lasted, with nothing to send.
    pub(super) fn rested(&mut self) {
        *self = Self::default();
    }

    /// How long to pause, and whether to resume the same snapshot then.
    ///
    /// Turning to each newer snapshot could restart a slow transfer for ever, while staying with
    /// one for a follower that is down would keep it, and the log after it, for ever.
    pub(super) fn failed(
        &mut self,
        options: &ReplicatorOptions,
        kind: ErrorKind,
        now: Duration,
        random: u64,
    ) -> (Duration, bool) {
        let doubled = options.first_pause.saturating_mul(1 << self.failures.min(31));
        let pause = doubled.min(options.longest_pause) / 1024 * (512 + (random % 513) as u32);
        self.failures = self.failures.saturating_add(1);
        let failing_for = now.saturating_sub(*self.failing_since.get_or_insert(now));
        (pause, kind == ErrorKind::BadStream && failing_for < options.timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_and_a_snapshot_is_let_go_unless_the_follower_gets_further() {
        let second = Duration::from_millis(1024);
        let options =
            ReplicatorOptions::default().back_off(second, second * 4).timeout(second * 10);
        let fail =
            |retry: &mut Retry, at| retry.failed(&options, ErrorKind::BadStream, second * at, 512);
        let mut retry = Retry::default();
        let expected =
            [(1, true), (2, true), (4, true), (4, false)].map(|(n, on)| (second * n, on));
        assert_eq!([0, 1, 9, 10].map(|at| fail(&mut retry, at)), expected);
        retry.has(1);
        assert_eq!(fail(&mut retry, 11), (second, true));
        retry.has(1);
        assert_eq!(fail(&mut retry, 21), (second * 2, false));
    }
}
