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
    pub(super) maybe_truncated_since: Option<i64>,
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
        let was_truncated = reach.is_some_and(|reach| reach.origin.cuts != 0);
        let maybe_truncated_since = match plan.stop {
            Some(Stop::Time(time)) if was_truncated && base.manifest.cut > time => Some(time),
            _ => None,
        };
        Self { plan, is_at_its_snapshot, maybe_truncated_since }
    }

    pub(super) fn is_final(&self) -> bool {
        !self.is_at_its_snapshot && self.maybe_truncated_since.is_none()
    }

    /// From an older backup of the same log, which reaches `point`, or has seen all its appends.
    pub(super) fn before_truncation(
        &self,
        base: &Made,
        runs: &[Run],
        point: Point,
    ) -> Option<Plan> {
        let name = self.plan.only.as_ref()?;
        let newer = self.plan.base.manifest.stores.get(name)?.reach?;
        let run = runs.iter().find(|run| {
            reach_of(base, run).is_some_and(|Reach { origin, .. }| {
                origin.journal == newer.origin.journal && origin.cuts != newer.origin.cuts
            })
        })?;
        let has_all = (newer.last.time..=self.maybe_truncated_since?).contains(&run.time);
        match run.covers(point) {
            true => Some(Plan::of_run(base, run, point)),
            false => has_all.then(|| Plan::of_run(base, run, Point::Latest)),
        }
    }
}

/// Nothing, for a member that was made after the backup.
fn reach_of(base: &Made, run: &Run) -> Option<Reach> {
    base.manifest.stores.get(&run.name).filter(|_| run.added_in.is_none())?.reach
}
