//! Records' times, as an append states them and as a segment's index keeps them.
//!
//! Records in a row mostly have one time, so both store only *steps*: how many records later the
//! time changes, and by how much.

use std::time::{Duration, SystemTime};

use cairnlog_base::internal::tagged::Invalid;
use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub(crate) i64);

impl Default for Time {
    fn default() -> Self {
        Self::NONE
    }
}

impl Time {
    /// That of a record which has none. It is before all others.
    pub(crate) const NONE: Self = Self(i64::MIN);
    /// Within a batch, stands for the time at which that is accepted.
    pub(crate) const CLOCK: Self = Self(i64::MIN + 1);
    const EARLIEST: Self = Self(i64::MIN + 2);

    /// Rounded down, and to the nearest that there is.
    #[inline]
    pub(crate) fn of(time: SystemTime) -> Self {
        let whole = |micros: u128| i64::try_from(micros).unwrap_or(i64::MAX);
        match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => {
                Self(whole(after.as_secs() as u128 * 1_000_000 + after.subsec_micros() as u128))
            }
            Err(before) => {
                Self(-whole(before.duration().as_nanos().div_ceil(1000))).max(Self::EARLIEST)
            }
        }
    }

    pub(crate) fn get(self) -> Option<SystemTime> {
        let distance = Duration::from_micros(self.0.unsigned_abs());
        match self.0 {
            _ if self < Self::EARLIEST => None,
            ..0 => SystemTime::UNIX_EPOCH.checked_sub(distance),
            _ => SystemTime::UNIX_EPOCH.checked_add(distance),
        }
    }
}

/// The records from `first` up to the next run have `time`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TimeRun {
    pub(crate) first: u64,
    pub(crate) time: Time,
}

impl TimeRun {
    /// Appends the step from this run to a `later` one.
    #[inline]
    pub(crate) fn put_step(self, later: Self, out: &mut Vec<u8>) {
        let change = later.time.0.wrapping_sub(self.time.0);
        for mut number in
            [later.first.wrapping_sub(self.first), (change << 1 ^ change >> 63) as u64]
        {
            while number >= 0x80 {
                out.push(number as u8 | 0x80);
                number >>= 7;
            }
            out.push(number as u8);
        }
    }

    /// The run that the first of `steps` leads to, which is taken from them.
    #[inline]
    pub(crate) fn take_step(self, steps: &mut &[u8]) -> Option<Self> {
        let mut take = || {
            let mut number = 0;
            for shift in (0..64).step_by(7) {
                let byte = *steps.split_off_first()?;
                number |= u64::from(byte & 0x7f) << shift;
                if byte < 0x80 {
                    return Some(number);
                }
            }
            None
        };
        let (records, change) = (take().filter(|&records| records > 0)?, take()?);
        let time = Time(self.time.0.wrapping_add((change >> 1) as i64 ^ -((change & 1) as i64)));
        Some(Self { first: self.first.checked_add(records)?, time })
    }

    /// This run, and those that `steps` lead to.
    pub(crate) fn and_after(self, mut steps: &[u8]) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), move |run| run.take_step(&mut steps))
    }
}

/// The times of one append's records, which count from 0 here.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Times {
    first: Time,
    /// The steps, and the last run. Absent if all have one time.
    later: Option<Box<(Vec<u8>, TimeRun)>>,
}

impl Times {
    pub(crate) fn all(time: Time) -> Self {
        Self { first: time, later: None }
    }

    /// Those of `count` records.
    pub(super) fn decode(first: Time, mut steps: &[u8], count: u64) -> Result<Self, Invalid> {
        let mut times = Self::all(first);
        while !steps.is_empty() {
            let run = times.last().take_step(&mut steps).filter(|run| run.first < count);
            times.push(run.ok_or(Invalid::Malformed)?);
        }
        Ok(times)
    }

    #[inline]
    pub(crate) fn first(&self) -> Time {
        self.first
    }

    #[inline]
    pub(crate) fn steps(&self) -> &[u8] {
        self.later.as_ref().map_or(&[], |later| &later.0)
    }

    /// Whether every record has `time`.
    #[inline]
    pub(crate) fn are_all(&self, time: Time) -> bool {
        self.later.is_none() && self.first == time
    }

    #[inline]
    fn last(&self) -> TimeRun {
        self.later.as_ref().map_or(TimeRun { first: 0, time: self.first }, |later| later.1)
    }

    /// Adds a run that starts after the last.
    #[inline]
    pub(crate) fn push(&mut self, run: TimeRun) {
        let last = self.last();
        if run.time != last.time {
            let later = self.later.get_or_insert_default();
            last.put_step(run, &mut later.0);
            later.1 = run;
        }
    }

    /// With the records counted from `first`.
    #[inline]
    pub(crate) fn runs(&self, first: u64) -> impl Iterator<Item = TimeRun> {
        TimeRun { first, time: self.first }.and_after(self.steps())
    }

    /// The same, with `now` for the clock's.
    #[inline]
    pub(crate) fn accepted_at(&self, now: Time) -> Self {
        let set = |time| if time == Time::CLOCK { now } else { time };
        let mut times = Self::all(set(self.first));
        self.runs(0).skip(1).for_each(|run| times.push(TimeRun { time: set(run.time), ..run }));
        times
    }
}

/// A run from which a segment's later ones can be found by their steps. The same layout serves in
/// memory and in the footer.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct TimeMark {
    first: U64,
    time: I64,
    /// The latest time of the runs before it.
    latest_before: I64,
    /// Where the step to the next run lies.
    offset: U32,
}

impl TimeMark {
    pub(crate) fn new(run: TimeRun, latest_before: Time, offset: usize) -> Self {
        let (first, time, offset) = (run.first.into(), run.time.0.into(), (offset as u32).into());
        Self { first, time, latest_before: latest_before.0.into(), offset }
    }

    pub(crate) fn run(&self) -> TimeRun {
        TimeRun { first: self.first.get(), time: Time(self.time.get()) }
    }

    pub(crate) fn latest_before(&self) -> Time {
        Time(self.latest_before.get())
    }

    pub(crate) fn offset(&self) -> usize {
        self.offset.get() as usize
    }
}

/// The times of a segment's records. Those before the first mark have none.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TimeIndex<'a> {
    pub(crate) marks: &'a [TimeMark],
    pub(crate) steps: &'a [u8],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_rounded_down_and_never_become_none() {
        let (epoch, nanos) = (SystemTime::UNIX_EPOCH, Duration::from_nanos);
        let aeon = Duration::from_secs(1 << 60);
        let times = [epoch + nanos(1999), epoch - nanos(1), epoch + aeon, epoch - aeon];
        assert_eq!(times.map(Time::of), [Time(1), Time(-1), Time(i64::MAX), Time::EARLIEST]);
        assert!(times.map(Time::of).iter().all(|&time| Time::of(time.get().unwrap()) == time));
        assert_eq!((Time::NONE.get(), Time::CLOCK.get()), (None, None));
    }

    #[test]
    fn steps_of_any_size_come_back() {
        let given = [(0, 5), (1, i64::MAX), (2, i64::MIN), (1 << 40, -1), (u64::MAX - 1, 0)];
        let runs = given.map(|(first, time)| TimeRun { first, time: Time(time) });
        let mut times = Times::all(runs[0].time);
        runs.into_iter().for_each(|run| times.push(run));
        assert!(times.runs(0).eq(runs));
        assert_eq!(Times::decode(Time(5), times.steps(), u64::MAX).unwrap(), times);
        assert!(Times::decode(Time(5), times.steps(), 1 << 40).is_err());
        assert!(Times::decode(Time(5), &times.steps()[..3], u64::MAX).is_err());
    }
}
