//! When the director takes a snapshot. No I/O and no clock: it is told the facts.

use std::time::Duration;

use super::DirectorState;

/// The pause after a failed attempt. It doubles with each further one, up to the longest.
const BACK_OFF: std::ops::Range<Duration> = Duration::from_secs(1)..Duration::from_secs(300);

/// When a [`Director`](crate::Director) takes a snapshot, provided that something has changed.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Triggers {
    pub(super) period: Option<Duration>,
    bytes: Option<u64>,
    pub(super) timeout: Duration,
}

impl Default for Triggers {
    fn default() -> Self {
        let minute = Duration::from_secs(60);
        Self { period: Some(5 * minute), bytes: Some(1 << 30), timeout: 30 * minute }
    }
}

impl Triggers {
    /// At most this long after the last one, and up to a quarter sooner at random; 5 minutes by
    /// default.
    pub fn period(self, period: impl Into<Option<Duration>>) -> Self {
        Self { period: period.into(), ..self }
    }

    /// Once this many bytes of records, headers included, were appended since the last one;
    /// 1 GiB by default.
    pub fn bytes(self, bytes: impl Into<Option<u64>>) -> Self {
        Self { bytes: bytes.into(), ..self }
    }

    /// How long the application may take to write its state before that attempt is given up;
    /// 30 minutes by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Facts {
    pub(super) now: Duration,
    pub(super) bytes_appended: u64,
    /// How many snapshots have been found damaged.
    pub(super) damaged: u64,
    /// Whether a snapshot now could cover more than the latest sound one.
    pub(super) changed: bool,
    pub(super) needs_snapshot: bool,
    /// Whether retention waits for a snapshot.
    pub(super) is_wanted: bool,
    pub(super) catching_up: bool,
    pub(super) demanded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Take,
    /// A snapshot was demanded, and the latest one is as good as a new one.
    Decline,
    /// Until the facts change, or until this time.
    Wait(Option<Duration>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    triggers: Triggers,
    /// The facts as the last attempt that succeeded began.
    baseline: Facts,
    due: Option<Duration>,
    /// Present after a failure: when to try again, and the pause that led there.
    retry: Option<(Duration, Duration)>,
}

impl Plan {
    /// `period` is the trigger's, with jitter.
    pub(super) fn new(triggers: Triggers, facts: Facts, period: Option<Duration>) -> Self {
        let due = period.map(|period| facts.now.saturating_add(period));
        Self { triggers, baseline: facts, due, retry: None }
    }

    pub(super) fn next(&self, facts: Facts) -> Decision {
        let useful = facts.changed || facts.needs_snapshot;
        if facts.demanded {
            // An attempt while catching up fails at once, and says why.
            return if useful || facts.catching_up { Decision::Take } else { Decision::Decline };
        }
        if !useful || facts.catching_up {
            return Decision::Wait(None);
        }
        let appended = facts.bytes_appended - self.baseline.bytes_appended;
        let urgent = facts.needs_snapshot
            || facts.is_wanted
            || facts.damaged > self.baseline.damaged
            || self.triggers.bytes.is_some_and(|bytes| appended >= bytes);
        let at = match self.retry {
            Some((at, _)) => Some(at),
            None if urgent => Some(facts.now),
            None => self.due,
        };
        if at.is_some_and(|at| at <= facts.now) { Decision::Take } else { Decision::Wait(at) }
    }

    /// Notes that the attempt that began with `began` has succeeded by `now`.
    pub(super) fn succeeded(&mut self, began: Facts, now: Duration, period: Option<Duration>) {
        *self = Self::new(self.triggers, Facts { now, ..began }, period);
    }

    /// The same, where retention needed more than it covers.
    pub(super) fn fell_short(&mut self, began: Facts, now: Duration) {
        self.baseline = began;
        self.failed(now);
    }

    /// What it waits for, if it has decided to wait `until` then.
    pub(super) fn state(&self, facts: Facts, until: Option<Duration>) -> DirectorState {
        match until.map(|at| at.saturating_sub(facts.now)) {
            _ if facts.catching_up => DirectorState::CatchingUp,
            _ if !facts.changed && !facts.needs_snapshot => DirectorState::UpToDate,
            Some(remaining) if self.retry.is_some() => DirectorState::BackingOff { remaining },
            remaining => DirectorState::Waiting { remaining },
        }
    }

    pub(super) fn failed(&mut self, now: Duration) {
        let pause = self.retry.map_or(BACK_OFF.start, |(_, pause)| BACK_OFF.end.min(pause * 2));
        self.retry = Some((now + pause, pause));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn plan() -> Plan {
        Plan::new(Triggers::default().bytes(1000), Facts::default(), Some(secs(60)))
    }

    fn changed_at(seconds: u64) -> Facts {
        Facts { now: secs(seconds), changed: true, ..Facts::default() }
    }

    #[test]
    fn each_trigger_fires_and_none_early() {
        let early = changed_at(59);
        assert_eq!(
            plan().next(Facts { bytes_appended: 999, ..early }),
            Decision::Wait(Some(secs(60)))
        );
        for facts in [
            changed_at(60),
            Facts { bytes_appended: 1000, ..early },
            Facts { demanded: true, ..early },
            Facts { damaged: 1, ..early },
            Facts { is_wanted: true, ..early },
            Facts { needs_snapshot: true, changed: false, ..early },
        ] {
            assert_eq!(plan().next(facts), Decision::Take, "{facts:?}");
        }
    }

    #[test]
    fn nothing_is_taken_unchanged_or_while_catching_up() {
        let late = Facts { bytes_appended: 5000, damaged: 1, ..changed_at(600) };
        assert_eq!(plan().next(Facts { changed: false, ..late }), Decision::Wait(None));
        assert_eq!(plan().next(Facts { catching_up: true, ..late }), Decision::Wait(None));
        assert_eq!(
            plan().next(Facts { changed: false, demanded: true, ..late }),
            Decision::Decline
        );
    }

    #[test]
    fn bytes_appended_during_an_attempt_count_towards_the_next() {
        let mut plan = plan();
        plan.succeeded(Facts { bytes_appended: 1000, ..changed_at(1) }, secs(5), Some(secs(60)));
        let after = |bytes_appended| plan.next(Facts { bytes_appended, ..changed_at(5) });
        assert_eq!([after(1999), after(2000)], [Decision::Wait(Some(secs(65))), Decision::Take]);
    }

    #[test]
    fn failures_back_off_and_a_success_ends_that() {
        let (mut plan, urgent) = (plan(), Facts { damaged: 1, ..changed_at(100) });
        let pauses = [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300].map(|pause| {
            plan.failed(secs(100));
            (plan.next(urgent), Decision::Wait(Some(secs(100 + pause))))
        });
        assert!(pauses.iter().all(|(step, expected)| step == expected), "{pauses:?}");
        plan.succeeded(urgent, secs(100), None);
        assert_eq!(plan.next(urgent), Decision::Wait(None));
    }
}
