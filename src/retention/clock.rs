//! How old records are, when the clock cannot be trusted. No I/O: it is told the time.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

/// The earliest time that any reading of the clock implies for now. So a step forward, which would
/// expire young records, does not count.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cautious {
    wall: SystemTime,
    uptime: Duration,
}

impl Cautious {
    pub(super) fn new(wall: SystemTime, uptime: Duration) -> Self {
        Self { wall, uptime }
    }

    pub(super) fn now(&mut self, wall: SystemTime, uptime: Duration) -> SystemTime {
        match self.wall.checked_add(uptime.saturating_sub(self.uptime)) {
            Some(implied) if implied <= wall => implied,
            _ => {
                *self = Self::new(wall, uptime);
                wall
            }
        }
    }
}

/// How far the log had come at some moments of this run, which ages records whatever their times.
#[derive(Debug, Default)]
pub(super) struct Sightings {
    /// The uptime and the log's end, in order.
    seen: VecDeque<(Duration, u64)>,
    expired: u64,
}

impl Sightings {
    /// About how many are kept.
    const MOST: u32 = 64;

    /// Notes the log's `end`, and gives the end of the records that have been there for `age`.
    pub(super) fn note(&mut self, now: Duration, end: u64, age: Duration) -> u64 {
        let is_news = |&(at, seen): &(Duration, u64)| end > seen && now - at >= age / Self::MOST;
        if end > self.expired && self.seen.back().is_none_or(is_news) {
            self.seen.push_back((now, end));
        }
        while let Some((_, end)) = self.seen.pop_front_if(|(at, _)| now - *at > age) {
            self.expired = end;
        }
        self.expired
    }

    /// Forgets the records from `index` on, which have been truncated.
    pub(super) fn forget_from(&mut self, index: u64) {
        self.seen.iter_mut().for_each(|(_, end)| *end = index.min(*end));
        self.expired = self.expired.min(index);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn a_step_forward_is_ignored_and_a_step_back_is_taken() {
        let at = |seconds| SystemTime::UNIX_EPOCH + secs(seconds);
        let mut clock = Cautious::new(at(1000), secs(0));
        assert_eq!(clock.now(at(9000), secs(5)), at(1005));
        assert_eq!(clock.now(at(500), secs(6)), at(500));
        assert_eq!(clock.now(at(1007), secs(7)), at(501));
    }

    #[test]
    fn sightings_are_few_and_never_early() {
        let (mut sightings, age) = (Sightings::default(), secs(6400));
        for second in 0..20_000_u64 {
            let expired = sightings.note(secs(second), second, age);
            assert!((second.saturating_sub(6502)..=second.saturating_sub(6401)).contains(&expired));
            assert!(sightings.seen.len() <= 65);
        }
    }
}
