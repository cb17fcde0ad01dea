//! The points that a location can be restored to.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cairnlog_journal::internal::{NO_TIME, time_from_number, time_number};

use super::archive::read::Walk;
use super::create::Made;
use super::format::chain::Node;
use super::format::manifest::{LONE, Manifest};
use super::format::part::Item;
use super::format::reach::{Mark, Reach};
use super::format::saved::Saved;
use super::job::Job;
use super::timeline::{Leg, Timeline};
use super::{BackupId, Point, Span};
use crate::{ErrorKind, Result};

/// One store within a leg, from the backup or its creation on, up to its removal at most.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub(super) name: String,
    /// The part that creates it, unless the backup has it.
    pub(super) added_in: Option<u64>,
    /// The last cut at which it had changed.
    pub(super) end: Option<Node>,
    pub(super) first: Option<Mark>,
    pub(super) last: Mark,
    /// The count of its log's truncations there.
    pub(super) last_cuts: u32,
    /// That of the last cut which has it.
    pub(super) time: i64,
    /// Whether it is an earlier release's backup, which has only the values of its end.
    pub(super) is_whole_only: bool,
}

impl Run {
    fn of(name: &str, saved: &Saved, time: i64) -> Self {
        let whole = Mark { end: saved.indexes.end, position: saved.checkpoint, time: NO_TIME };
        let (first, last) = saved.reach.map_or((Some(whole), whole), |it| (it.first, it.last));
        let (name, is_whole_only) = (name.to_owned(), saved.reach.is_none());
        let last_cuts = saved.reach.map_or(0, |reach| reach.origin.cuts);
        Self { name, added_in: None, end: None, first, last, last_cuts, time, is_whole_only }
    }

    fn extend(&mut self, Reach { first, last, origin, .. }: Reach, end: Option<Node>) {
        (self.first, self.last, self.last_cuts, self.end) =
            (self.first.or(first), last, origin.cuts, end);
    }

    pub(super) fn span(&self, backup: BackupId) -> Span {
        let (Some(first), last) = (self.first, self.last) else {
            return Span {
                backup,
                indexes: self.last.end..self.last.end,
                positions: None,
                times: None,
            };
        };
        let positions = last.position.map(|last| first.position.unwrap_or(0)..=last);
        let times = times(first.time, self.time.max(last.time));
        Span { backup, indexes: first.end.saturating_sub(1)..last.end, positions, times }
    }

    pub(super) fn covers(&self, point: Point) -> bool {
        let (Some(first), last) = (self.first, self.last) else { return point == Point::Latest };
        let has_index = |index: u64| index < last.end && index + 1 >= first.end;
        match (point, last.position) {
            (Point::Latest, _) => true,
            (Point::Index(index), _) => has_index(index),
            (Point::Position(at), Some(last)) => (first.position.unwrap_or(0)..=last).contains(&at),
            (Point::Position(index), None) => has_index(index) && !self.is_whole_only,
            (Point::Time(time), _) => {
                (first.time..=self.time.max(last.time)).contains(&time_number(time))
            }
        }
    }
}

/// Records without a time are older than any.
fn times(first: i64, last: i64) -> Option<RangeInclusive<SystemTime>> {
    Some(time_from_number(first).unwrap_or(SystemTime::UNIX_EPOCH)..=time_from_number(last)?)
}

/// Those of a lone store, or of the job's member, oldest first. Nothing, for a whole set.
pub(super) async fn runs(
    job: &Arc<Job>,
    timeline: &Timeline,
    base: &Made,
    leg: &mut Leg,
) -> Result<Option<Vec<Run>>> {
    let manifest = &base.manifest;
    if let Some(saved) = manifest.lone() {
        let mut run = Run::of(LONE, saved, leg.time);
        leg.reach.into_iter().for_each(|reach| run.extend(reach, leg.end));
        return Ok(Some(vec![run]));
    }
    let Some(name) = &job.member else { return Ok(None) };
    let mut open = manifest.stores.get(name).map(|saved| Run::of(name, saved, manifest.cut));
    let (mut runs, mut changed) = (Vec::new(), None);
    let Some((from, to)) = manifest.node.zip(leg.end) else {
        return Ok(Some(Vec::from_iter(open)));
    };
    let mut walk = Walk::new(job, timeline.chain(), from.part, to);
    loop {
        let (file, items) = match walk.next().await {
            Ok(Some(next)) => next,
            Ok(None) => break open.iter_mut().for_each(|run| run.time = leg.time),
            Err(error) if error.kind() == ErrorKind::Damaged => break leg.damage = Some(error),
            Err(error) => return Err(error),
        };
        for (part, item) in
            items.into_iter().filter(|(_, it)| it.name().is_none_or(|it| it == name))
        {
            match item {
                Item::Removed(_) => runs.extend(open.take()),
                Item::Added(_, saved) => {
                    open = Some(Run { added_in: Some(part), ..Run::of(name, &saved, NO_TIME) });
                }
                Item::Store(_, _, saved) => changed = saved.reach,
                Item::Cut(cut) => {
                    let (end, changed) = (Node { session: file.session.id, part }, changed.take());
                    let Some(run) = &mut open else { continue };
                    changed.into_iter().for_each(|it| run.extend(it, Some(end)));
                    run.time = cut.time;
                }
                Item::Records { .. } => {}
            }
        }
    }
    runs.extend(open.filter(|run| run.added_in.is_none() || run.end.is_some()));
    Ok(Some(runs))
}

/// The earliest time at which a set's backup can be divided by its records' times, if it can.
pub(super) fn divisible_from(manifest: &Manifest) -> Option<i64> {
    let (mut earliest, mut compacted_until) = (None, NO_TIME);
    for saved in manifest.stores.values() {
        let reach = saved.reach.filter(|reach| reach.is_steady)?;
        let first = reach.first.map(|first| first.time);
        earliest = earliest.into_iter().chain(first).min();
        // Values have no time, so they may have come with any batch before the first record's.
        if reach.whole_from.is_none() || saved.snapshot.is_some() || !saved.values.is_empty() {
            compacted_until = compacted_until.max(first.unwrap_or(manifest.cut));
        }
    }
    Some(earliest.unwrap_or(NO_TIME).max(compacted_until))
}

/// Oldest first.
pub(super) async fn spans(job: Arc<Job>) -> Result<Vec<Span>> {
    let (mut timeline, mut spans) = (Timeline::of_all(&job).await?, Vec::new());
    while let Some(base) = timeline.older().await? {
        let (mut leg, backup) = (timeline.leg(&base).await?, base.id);
        match runs(&job, &timeline, &base, &mut leg).await? {
            Some(runs) => spans.extend(runs.iter().rev().map(|run| run.span(backup))),
            None => {
                let (cut, first) = (base.manifest.cut, divisible_from(&base.manifest));
                let first =
                    first.filter(|&first| first != NO_TIME).map_or(cut, |first| first.min(cut));
                spans.push(Span {
                    backup,
                    indexes: 0..0,
                    positions: None,
                    times: times(first, leg.time),
                });
            }
        }
    }
    spans.reverse();
    Ok(spans)
}

/// RFC 3339, for the years that it can say.
fn show(time: SystemTime) -> String {
    let year_9999 = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_micros(time.clamp(SystemTime::UNIX_EPOCH, year_9999)).to_string()
}

/// Says that `point` cannot be restored, and which are the nearest that can.
pub(super) fn nearest(point: Point, spans: &[Span]) -> String {
    fn around<T: Ord + Copy>(
        (what, asked): (&str, T),
        ranges: impl Iterator<Item = RangeInclusive<T>>,
        show: impl Fn(T) -> String,
    ) -> String {
        let ends = Vec::from_iter(ranges.flat_map(|range| [*range.start(), *range.end()]));
        let below = ends.iter().copied().filter(|&end| end < asked).max();
        let nearest = match (below, ends.into_iter().filter(|&end| end > asked).min()) {
            (Some(below), Some(above)) => {
                format!("the nearest are {} and {}", show(below), show(above))
            }
            (Some(below), None) => {
                format!("the latest is {}, which is all that has been backed up", show(below))
            }
            (None, Some(above)) => format!("the earliest is {}", show(above)),
            (None, None) => format!("no {what} can"),
        };
        format!("{what} {} cannot be restored; {nearest}", show(asked))
    }
    let indexes = |span: &Span| Some(span.indexes.start..=span.indexes.clone().next_back()?);
    let (spans, number) = (spans.iter(), |number: u64| number.to_string());
    match point {
        Point::Latest => "there is nothing to restore".to_owned(),
        Point::Index(index) => around(("index", index), spans.filter_map(indexes), number),
        Point::Position(position) => {
            let positions =
                spans.filter_map(|span| span.positions.clone().or_else(|| indexes(span)));
            around(("position", position), positions, number)
        }
        Point::Time(time) => {
            around(("time", time), spans.filter_map(|span| span.times.clone()), show)
        }
    }
}
