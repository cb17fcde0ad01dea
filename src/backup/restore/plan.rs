//! Which backup a restore starts from, and how far it goes through the archive.

use std::sync::Arc;

use cairnlog_base::internal::ErrorExt;
use cairnlog_journal::internal::{NO_TIME, time_number};

use super::reserve::Reserve;
use crate::backup::archive::read::Walk;
use crate::backup::create::Made;
use crate::backup::format::chain::{Chain, Node};
use crate::backup::format::manifest::LONE;
use crate::backup::format::part::Item;
use crate::backup::job::Job;
use crate::backup::spans::{self, Run, divisible_from, runs};
use crate::backup::timeline::{Leg, Timeline};
use crate::backup::{BackupId, BackupInfo, Point, latest};
use crate::{Error, ErrorKind, Result};

/// Where each log ends, if that is before all that is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    Index(u64),
    Position(u64),
    Time(i64),
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) base: Made,
    /// The one store that is restored, unless it is a whole set.
    pub(super) only: Option<String>,
    /// The part that creates that store, unless the backup has it.
    pub(super) added_in: Option<u64>,
    /// The last cut that is read.
    pub(super) end: Option<Node>,
    pub(super) stop: Option<Stop>,
    /// The part from which the stop applies, with 0 for the backup.
    pub(super) stop_from: u64,
    /// No stop comes before the record that ends here.
    pub(super) least_end: u64,
    /// The moment that the result shows, as a record stores a time.
    pub(super) as_of: i64,
}

impl Plan {
    /// For a backup as it is.
    pub(super) fn whole(job: &Job, base: Made) -> Result<Self> {
        let only =
            if base.manifest.set.is_some() { job.member.clone() } else { Some(LONE.to_owned()) };
        if let Some(name) = only.as_ref().filter(|&name| !base.manifest.stores.contains_key(name)) {
            let message = format!("backup {} has no member {name:?}", base.id);
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Ok(Self { only, ..Self::of_set(base, None) })
    }

    fn of_set(base: Made, leg: Option<&Leg>) -> Self {
        let (end, as_of) = leg.map_or((None, base.manifest.cut), |leg| (leg.end, leg.time));
        Self {
            base,
            only: None,
            added_in: None,
            end,
            stop: None,
            stop_from: 0,
            least_end: 0,
            as_of,
        }
    }

    pub(super) fn of_run(base: &Made, run: &Run, point: Point) -> Self {
        let (stop, as_of) = match point {
            Point::Latest => (None, run.time),
            _ if run.is_whole_only => (None, NO_TIME),
            Point::Position(position) if run.last.position.is_some() => {
                (Some(Stop::Position(position)), NO_TIME)
            }
            Point::Index(index) | Point::Position(index) => (Some(Stop::Index(index)), NO_TIME),
            Point::Time(time) => (Some(Stop::Time(time_number(time))), time_number(time)),
        };
        let (only, least_end) = (Some(run.name.clone()), run.first.map_or(0, |first| first.end));
        Self {
            base: base.clone(),
            only,
            added_in: run.added_in,
            end: run.end,
            stop,
            stop_from: 0,
            least_end,
            as_of,
        }
    }

    /// Describes what it takes of the backup.
    pub(super) fn info(&self) -> BackupInfo {
        let Made { id, manifest } = &self.base;
        manifest.info(
            *id,
            self.only.as_ref().and_then(|name| manifest.stores.get(name)).map(Arc::as_ref),
        )
    }

    /// The part after which the archive is read.
    pub(super) fn after(&self) -> u64 {
        self.added_in.map_or(self.base.manifest.node.map_or(0, |node| node.part), |part| part - 1)
    }
}

/// Finds the newest backup that reaches `point`, or sees whether the one `from` does.
pub(super) async fn plan(
    job: &Arc<Job>,
    from: Option<BackupId>,
    point: Point,
) -> Result<(Plan, Chain)> {
    let ids = match from {
        Some(id) => job.check_listed(id).await.map(|()| vec![id])?,
        None => job.ids().await?,
    };
    let Some(&newest) = ids.last() else {
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("there is no backup in {}", job.storage),
        ));
    };
    let mut search = Search { job, timeline: Timeline::of(job, ids).await?, damage: None };
    let found = match point {
        Point::Latest => search.latest().await?,
        _ => search.point(point).await?,
    };
    let Search { mut timeline, damage, .. } = search;
    let unreadable = timeline.unreadable.take();
    match (found, unreadable) {
        // An older one must not pass for the latest.
        (_, Some((id, error))) if id == newest && point == Point::Latest => Err(error),
        (Some(plan), _) => Ok((plan, timeline.into_chain())),
        (None, unreadable) => {
            let mut spans = spans::spans(Arc::clone(job)).await?;
            spans.retain(|span| from.is_none_or(|id| id == span.backup));
            Err(match (damage.or(unreadable.map(|(_, error)| error)), &job.member) {
                (Some(error), _) if point == Point::Latest => {
                    let end = spans::nearest(Point::Time(job.disk.clock()), &spans);
                    let end = end.rsplit("; ").next().unwrap_or_default();
                    error.wrap(
                        error.kind(),
                        format!(
                            "the archive is not whole, and of the times that can be restored {end}"
                        ),
                    )
                }
                (Some(error), _) => error.wrap(error.kind(), spans::nearest(point, &spans)),
                (None, Some(name)) if spans.is_empty() => {
                    let message = format!("no backup in {} has a member {name:?}", job.storage);
                    Error::new(ErrorKind::NotFound, message)
                }
                (None, _) => Error::new(ErrorKind::NotFound, spans::nearest(point, &spans)),
            })
        }
    }
}

struct Search<'a> {
    job: &'a Arc<Job>,
    timeline: Timeline,
    /// The newest that may have kept it from succeeding.
    damage: Option<Error>,
}

impl Search<'_> {
    async fn latest(&mut self) -> Result<Option<Plan>> {
        if let Some((base, mut leg)) = latest::find(&mut self.timeline).await? {
            let runs = runs(self.job, &self.timeline, &base, &mut leg).await?;
            match (leg.damage.take(), runs.map(|mut runs| runs.pop())) {
                (Some(damage), _) => self.damage = Some(damage),
                (None, None) => return Ok(Some(Plan::of_set(base, Some(&leg)))),
                (None, Some(Some(run))) => {
                    return Ok(Some(Plan::of_run(&base, &run, Point::Latest)));
                }
                // The member has been removed before this backup.
                (None, Some(None)) => {
                    self.timeline = Timeline::of_all(self.job).await?;
                    return self.point(Point::Latest).await;
                }
            }
        }
        Ok(None)
    }

    async fn point(&mut self, point: Point) -> Result<Option<Plan>> {
        let (mut reserve, mut to_divide, mut before) = (None::<Reserve>, Vec::new(), None::<Plan>);
        let has_archive = self.timeline.chain().last_part() > 0;
        while let Some(base) = self.timeline.older().await? {
            let mut leg = self.timeline.leg(&base).await?;
            let runs = runs(self.job, &self.timeline, &base, &mut leg).await?;
            self.damage = self.damage.take().or(leg.damage.clone());
            let Some(runs) = runs else {
                let Point::Time(time) = point else {
                    let message = "a whole set can be restored to a time; an index or a position needs a member";
                    return Err(Error::new(ErrorKind::InvalidInput, message));
                };
                let time = time_number(time);
                let is_foreign = |it: &Plan| it.base.manifest.set != base.manifest.set;
                if !to_divide.is_empty() && before.as_ref().is_some_and(is_foreign) {
                    break;
                } else if base.manifest.cut > time {
                    let is_divisible =
                        divisible_from(&base.manifest).is_some_and(|from| from <= time);
                    to_divide.extend(is_divisible.then_some((base.id, leg, time)));
                    continue;
                } else if time <= leg.time {
                    return self.set_at(base, &leg, time).await;
                }
                // An older one may still reach it: backups are numbered as they end, not by their
                // cuts, and an archiver may have gone on from any.
                if before.as_ref().is_none_or(|it| !is_foreign(it) && it.as_of < leg.time) {
                    before = Some(Plan::of_set(base, Some(&leg)));
                }
                continue;
            };
            let run = runs.iter().rfind(|run| run.covers(point));
            match reserve.take() {
                // An older backup of another journal is no substitute.
                Some(newer) if newer.plan.base.manifest.journal() != base.manifest.journal() => {
                    return Ok(Some(newer.plan));
                }
                Some(newer) if newer.doubts_its_time() => match newer
                    .bettered_by(&base, &runs, point)
                {
                    Some(plan) => return Ok(Some(plan)),
                    None if newer.is_settled_by(&base, has_archive) => return Ok(Some(newer.plan)),
                    None => reserve = Some(newer),
                },
                newer => match run.map(|run| Reserve::of(&base, run, point)) {
                    Some(found) if found.doubts_its_time() => reserve = Some(found),
                    Some(found) if !found.is_at_its_snapshot => return Ok(Some(found.plan)),
                    found => reserve = newer.or(found),
                },
            }
        }
        // The newest has the most records, unless a member has been removed before it.
        let mut chosen: Option<Plan> = None;
        for (id, leg, time) in to_divide.into_iter().rev() {
            let base = Made { id, manifest: self.job.manifest(id).await? };
            let lacks = |name| !base.manifest.stores.contains_key(name);
            let before = before.as_ref().filter(|it| it.base.manifest.set == base.manifest.set);
            if let Some(older) = chosen.as_ref().or(before)
                && older.base.manifest.stores.keys().any(lacks)
            {
                return Ok(Some(older.clone()));
            }
            chosen = self.set_at(base, &leg, time).await?.or(chosen);
        }
        Ok(chosen.or(reserve.map(|it| it.plan)))
    }

    /// A set goes by its cuts. Between two of them it goes by its records' times, if that divides
    /// no batch. Nothing, if `time` is before all that the leg has.
    async fn set_at(&self, base: Made, leg: &Leg, time: i64) -> Result<Option<Plan>> {
        let (manifest, stop) = (Arc::clone(&base.manifest), Some(Stop::Time(time)));
        let mut plan = Plan { as_of: time, ..Plan::of_set(base, None) };
        let reaches = || manifest.stores.values().filter_map(|saved| saved.reach);
        if manifest.cut > time && reaches().any(|reach| reach.last.time > time) {
            return Ok(Some(Plan { stop, ..plan }));
        }
        let mut has_begun = manifest.cut <= time || reaches().any(|reach| reach.first.is_some());
        let Some((from, to)) = manifest.node.zip(leg.end) else {
            return Ok(has_begun.then_some(plan));
        };
        let (mut walk, mut before) =
            (Walk::new(self.job, self.timeline.chain(), from.part, to), manifest.cut);
        while let Some((file, items)) = walk.next().await? {
            for (part, item) in items {
                let Item::Cut(cut) = item else { continue };
                let end = Some(Node { session: file.session.id, part });
                if cut.time > time && !cut.is_steady {
                    return Ok(has_begun.then_some(Plan { as_of: before.min(time), ..plan }));
                }
                has_begun |= cut.earliest <= time;
                if cut.time > time && cut.latest > time {
                    let stop_from = plan.end.unwrap_or(from).part + 1;
                    return Ok(has_begun.then_some(Plan { end, stop, stop_from, ..plan }));
                }
                (plan.end, before) = (end, cut.time);
            }
        }
        Ok(has_begun.then_some(plan))
    }
}
