//! The times of a segment's records: keeping them, giving each record its own, and searching them.

use std::ops::Range;

use bytes::{Buf, Bytes};

use crate::format::time::{Time, TimeIndex, TimeMark, TimeRun, Times};

/// The runs from one mark to the next, which a read of one record may have to walk.
const RUNS_IN_A_MARK: u32 = 32;

/// The index of times, while its segment is being written.
#[derive(Debug, Default)]
pub(crate) struct Timeline {
    last: TimeRun,
    latest: Time,
    /// The runs since the last mark, that one's included.
    unmarked: u32,
    steps: Vec<u8>,
    marks: Vec<TimeMark>,
}

impl Timeline {
    /// Stands for one that is left to a footer.
    pub(super) fn summarised(latest: Time) -> Self {
        Self { latest, ..Self::default() }
    }

    pub(super) fn restore(marks: Vec<TimeMark>, steps: Vec<u8>) -> Self {
        let mut timeline = Self { marks, steps, ..Self::default() };
        timeline.cut(u64::MAX);
        timeline
    }

    pub(crate) fn index(&self) -> TimeIndex<'_> {
        TimeIndex { marks: &self.marks, steps: &self.steps }
    }

    /// No record has a later time.
    pub(crate) fn latest(&self) -> Time {
        self.latest
    }

    /// What it takes in a footer.
    pub(crate) fn encoded_len(&self) -> usize {
        size_of_val(&self.marks[..]) + self.steps.len()
    }

    /// The most that an append with these times adds to that.
    pub(crate) fn growth(times: &Times) -> usize {
        2 * times.steps().len() + 20 + size_of::<TimeMark>()
    }

    /// Adds a run that starts after the last.
    #[inline]
    pub(super) fn push(&mut self, run: TimeRun) {
        if run.time == self.last.time {
            return;
        } else if !self.marks.is_empty() {
            self.last.put_step(run, &mut self.steps);
        }
        if self.unmarked.is_multiple_of(RUNS_IN_A_MARK) {
            self.marks.push(TimeMark::new(run, self.latest, self.steps.len()));
        }
        self.note(run);
    }

    fn note(&mut self, run: TimeRun) {
        (self.last, self.latest) = (run, self.latest.max(run.time));
        self.unmarked = self.unmarked % RUNS_IN_A_MARK + 1;
    }

    /// Forgets the records from `next` on.
    pub(super) fn cut(&mut self, next: u64) {
        self.marks.truncate(self.marks.partition_point(|mark| mark.run().first < next));
        let Some(&mark) = self.marks.last() else { return *self = Self::default() };
        let mut steps = std::mem::take(&mut self.steps);
        let (mut rest, mut len) = (steps.get(mark.offset()..).unwrap_or_default(), mark.offset());
        (self.latest, self.unmarked) = (mark.latest_before(), 0);
        self.note(mark.run());
        while let Some(run) = self.last.take_step(&mut rest).filter(|run| run.first < next) {
            self.note(run);
            len = steps.len() - rest.len();
        }
        steps.truncate(len);
        self.steps = steps;
    }

    /// Forgets the records before `first`, in a log that ends before `next`.
    pub(super) fn trim(&mut self, first: u64, next: u64) {
        if self.marks.first().is_some_and(|mark| mark.run().first < first) {
            let mut rest = Self::default();
            self.index()
                .runs(first..next)
                .for_each(|(indexes, time)| rest.push(TimeRun { first: indexes.start, time }));
            *self = rest;
        }
    }
}

impl<'a> TimeIndex<'a> {
    /// The last marked run that starts at `index` or before, or else the first, and the steps from
    /// there to at least the record `end`.
    fn around(self, index: u64, end: u64) -> (TimeRun, &'a [u8]) {
        let count = self.marks.partition_point(|mark| mark.run().first <= index);
        let Some(mark) = self.marks.get(count.saturating_sub(1)) else { return Default::default() };
        let later = &self.marks[count..];
        let beyond = match later.first() {
            Some(next) if next.run().first >= end => Some(next),
            _ => later.get(later.partition_point(|mark| mark.run().first < end)),
        };
        let steps =
            self.steps.get(mark.offset()..beyond.map_or(self.steps.len(), TimeMark::offset));
        (mark.run(), steps.unwrap_or_default())
    }

    /// Divides `indexes` by their times.
    pub(crate) fn runs(
        self,
        indexes: Range<u64>,
    ) -> impl Iterator<Item = (Range<u64>, Time)> + use<'a> {
        let (run, steps) = self.around(indexes.start, indexes.end);
        let (mut runs, mut at, mut time) =
            (run.and_after(steps).peekable(), indexes.start, Time::NONE);
        std::iter::from_fn(move || {
            while let Some(run) = runs.next_if(|run| run.first <= at) {
                time = run.time;
            }
            let start = at;
            at = runs.peek().map_or(indexes.end, |next| next.first.min(indexes.end));
            (start < at).then_some((start..at, time))
        })
    }

    /// The first of `indexes` whose time is at least `time`.
    pub(crate) fn first_reaching(self, time: Time, indexes: Range<u64>) -> Option<u64> {
        // Only a record that has been compacted can make this start too early.
        let count = self.marks.partition_point(|mark| mark.latest_before() < time);
        let start =
            self.marks[..count].last().map_or(0, |mark| mark.run().first).max(indexes.start);
        self.runs(start..indexes.end)
            .find(|&(_, found)| found >= time)
            .map(|(found, _)| found.start)
    }

    /// For reading `indexes`. `keep` gives some of the steps a life of their own.
    pub(crate) fn dates(self, indexes: Range<u64>, keep: impl FnOnce(&[u8]) -> Bytes) -> Dates {
        let (run, steps) = self.around(indexes.start, indexes.end);
        Dates::new(run, steps, indexes, keep)
    }
}

/// Gives records their times, as they are read in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Dates {
    time: Time,
    /// The next run, and the steps from there.
    coming: Option<Box<(TimeRun, Bytes)>>,
}

impl Dates {
    /// For the records `indexes` of one append.
    pub(crate) fn of_append(times: &Times, indexes: Range<u64>) -> Self {
        let run = TimeRun { first: indexes.start, time: times.first() };
        Self::new(run, times.steps(), indexes, Bytes::copy_from_slice)
    }

    #[inline]
    fn new(
        run: TimeRun,
        mut steps: &[u8],
        indexes: Range<u64>,
        keep: impl FnOnce(&[u8]) -> Bytes,
    ) -> Self {
        let (mut time, mut next) = (Time::NONE, Some(run));
        while let Some(run) = next.filter(|run| run.first <= indexes.start) {
            (time, next) = (run.time, run.take_step(&mut steps));
        }
        let next = next.filter(|run| run.first < indexes.end);
        Self { time, coming: next.map(|run| Box::new((run, keep(steps)))) }
    }

    /// The time of record `index`, which is not before the last that was asked for.
    #[inline]
    pub(crate) fn of(&mut self, index: u64) -> Time {
        while let Some((run, steps)) =
            self.coming.as_deref_mut().filter(|(run, _)| run.first <= index)
        {
            let mut rest = &steps[..];
            let next = run.take_step(&mut rest);
            steps.advance(steps.len() - rest.len());
            self.time = run.time;
            match next {
                Some(next) => *run = next,
                None => self.coming = None,
            }
        }
        self.time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_list_of_times_through_cuts_trims_and_restores() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut timeline, mut times, mut first) = (Timeline::default(), Vec::new(), 0);
            for _ in 0..rng.usize(..400) {
                let next = times.len() as u64;
                match rng.u8(..100) {
                    0 => {
                        times.truncate(rng.u64(first..=next) as usize);
                        timeline.cut(times.len() as u64);
                    }
                    1 => {
                        first = rng.u64(first..=next);
                        timeline.trim(first, next);
                    }
                    2 => timeline = Timeline::restore(timeline.marks, timeline.steps),
                    roll => {
                        let time = if roll < 6 || next < seed % 9 {
                            Time::NONE
                        } else {
                            Time(next as i64 + rng.i64(-50..50))
                        };
                        timeline.push(TimeRun { first: next, time });
                        times.extend(vec![time; rng.usize(1..4)]);
                    }
                }
            }
            let (index, next) = (timeline.index(), times.len() as u64);
            assert!(times[first as usize..].iter().all(|&time| time <= timeline.latest()));
            for _ in 0..50 {
                let start = rng.u64(first..=next);
                let (some, time) = (start..rng.u64(start..=next), Time(rng.i64(0..=next as i64)));
                let mut dates = index.dates(some.clone(), Bytes::copy_from_slice);
                assert!(some.clone().all(|at| dates.of(at) == times[at as usize]), "seed {seed}");
                let expected = some.clone().find(|&at| times[at as usize] >= time);
                assert_eq!(index.first_reaching(time, some), expected, "seed {seed}");
            }
        }
    }
}
