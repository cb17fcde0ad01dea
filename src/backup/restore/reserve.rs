//! A plan for one store that is kept in reserve, since an older backup may serve better.

use super::plan::{Plan, Stop};
use crate::backup::Point;
use crate::backup::create::Made;
use crate::backup::format::reach::Reach;
use crate::backup::spans::Run;

pub(super) struct Reserve {
    pub(super) plan: Plan,
    /// A snapshot is to lie before the last record, if any does.
    pub(super) is_at_its_snapshot: bool,
    /// The time that was asked for, if the backup was cut later, from a log that had been truncated.
    maybe_truncated_since: Option<i64>,
    /// The run's end, if it has no record after the time that was asked for. The application may
    /// date its records, so an archiver may have sent more of them from an older backup.
    open_end: Option<u64>,
}

impl Reserve {
    pub(super) fn of(base: &Made, run: &Run, point: Point) -> Self {
        let (plan, reach) = (Plan::of_run(base, run, point), reach_of(base, run));
        let first = reach.filter(|reach| reach.starts_at_snapshot).and_then(|it| it.first);
        let is_at_its_snapshot = first.is_some_and(|first| match plan.stop {
            Some(Stop::Index(index)) => index + 1 == first.end,
            Some(Stop::Position(position)) => Some(position) == first.position,
            _ => false,
        });
        let time = if let Some(Stop::Time(time)) = plan.stop { Some(time) } else { None };
        let was_truncated = reach.is_some_and(|reach| reach.origin.cuts != 0);
        let maybe_truncated_since = time.filter(|&time| was_truncated && base.manifest.cut > time);
        let open_end = time.filter(|&time| run.last.time <= time).map(|_| run.last.end);
        Self { plan, is_at_its_snapshot, maybe_truncated_since, open_end }
    }

    /// Whether an older backup may have other records for the time that was asked for.
    pub(super) fn doubts_its_time(&self) -> bool {
        self.maybe_truncated_since.is_some() || self.open_end.is_some()
    }

    /// Whether none that is older than `base` can.
    pub(super) fn is_settled_by(&self, base: &Made, has_archive: bool) -> bool {
        self.maybe_truncated_since.is_none_or(|time| base.manifest.cut <= time)
            && (self.open_end.is_none() || !has_archive || base.manifest.node.is_some())
    }

    /// From an older backup of the same log, whose rounds go further, or which has records that were
    /// dropped since.
    pub(super) fn bettered_by(&self, base: &Made, runs: &[Run], point: Point) -> Option<Plan> {
        let name = self.plan.only.as_ref()?;
        let newer = self.plan.base.manifest.stores.get(name)?.reach?;
        let (run, origin) = runs.iter().find_map(|run| Some((run, reach_of(base, run)?.origin)))?;
        let plan = |point| Plan::of_run(base, run, point);
        if origin.journal != newer.origin.journal {
            return None;
        } else if run.last_cuts == newer.origin.cuts {
            return (run.covers(point) && run.last.end > self.open_end?).then(|| plan(point));
        }
        let (time, has_dropped_ones) = (self.maybe_truncated_since?, newer.last.end < run.last.end);
        if run.covers(point) {
            return (run.last.time > time || has_dropped_ones).then(|| plan(point));
        }
        let was_idle_since = (newer.last.time..=time).contains(&run.time);
        (has_dropped_ones && was_idle_since).then(|| plan(Point::Latest))
    }
}

/// Nothing, for a member that was made after the backup.
fn reach_of(base: &Made, run: &Run) -> Option<Reach> {
    base.manifest.stores.get(&run.name).filter(|_| run.added_in.is_none())?.reach
}
