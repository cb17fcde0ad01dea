//! Spaces work out to a number of bytes a second. It keeps no clock and never sleeps.

use std::num::NonZeroU64;
use std::time::Duration;

/// How much idle time may be made up for. Timers are late, and without this the rate would sag.
const BURST: Duration = Duration::from_millis(50);

/// A budget of bytes a second, which several users may share.
#[derive(Clone, Debug)]
pub struct RateLimit {
    per_second: NonZeroU64,
    burst: Duration,
    /// When all that was charged so far is paid for.
    paid_at: Duration,
}

impl RateLimit {
    /// A budget of `per_second` bytes.
    pub fn new(per_second: NonZeroU64) -> Self {
        Self { per_second, burst: BURST, paid_at: Duration::ZERO }
    }

    /// Makes up for no idle time, so that the work never comes in bursts.
    #[must_use]
    pub fn even(self) -> Self {
        Self { burst: Duration::ZERO, ..self }
    }

    /// Charges `bytes` at the monotonic time `now`, and says how long to wait before going on.
    pub fn charge(&mut self, now: Duration, bytes: u64) -> Duration {
        let nanos = u128::from(bytes) * 1_000_000_000 / u128::from(self.per_second.get());
        let cost = Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX));
        self.paid_at = self.paid_at.max(now.saturating_sub(self.burst)).saturating_add(cost);
        self.paid_at.saturating_sub(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_add_up_and_idle_time_is_not_saved() {
        let mut limit = RateLimit::new(NonZeroU64::new(1000).unwrap());
        let ms = Duration::from_millis;
        assert_eq!([limit.charge(ms(0), 500), limit.charge(ms(100), 500)], [ms(500), ms(900)]);
        assert_eq!(limit.charge(ms(60_000), 1000), ms(1000) - BURST);
        assert_eq!(limit.even().charge(ms(120_000), 1000), ms(1000));
    }
}
