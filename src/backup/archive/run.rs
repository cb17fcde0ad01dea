//! An archiver's task: an attempt at each interval, and what follows a failure or a gap.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::internal::ProgressExt;
use cairnlog_disk::Task;
use cairnlog_journal::internal::{JournalExt, NO_TIME, time_number};
use futures_lite::future;

use super::guard::{Credit, Guard};
use super::handle::{ArchiverOptions, Control};
use super::line::Line;
use super::round::{Round, Tip, Tips};
use super::write::Writer;
use crate::backup::create::{Lineage, Made, create};
use crate::backup::format::manifest::LONE;
use crate::backup::job::{Job, Settings, StopOnDrop};
use crate::backup::source::{Logs, Moment, Sources, Subject, View};
use crate::{Error, ErrorKind, Result};

/// The longest wait after a failure.
const PATIENCE: Duration = Duration::from_secs(4);
/// How often it looks, while it sends, whether its backup is still there and sound.
const CHECK: Duration = Duration::from_secs(5);
/// The same while it has nothing to send.
const IDLE_CHECK: Duration = Duration::from_secs(60);
/// A set's backup lists every member, so the next waits this many times as long as one has taken.
const REST: u32 = 10;

/// A backup that is being made beside the rounds.
struct Renewal {
    job: StopOnDrop,
    task: Task<Result<(Made, u64)>>,
    began: Duration,
}

/// When the next such backup is to be made.
#[derive(Debug, Default)]
struct Schedule {
    is_wanted: bool,
    not_before: Duration,
    /// Why the last one has failed.
    failure: Option<Error>,
}

pub(super) struct Run {
    settings: Settings,
    subject: Subject,
    interval: Duration,
    control: Arc<Control>,
    guard: Guard,
    /// Replaced after each failure, since the location may have been too.
    job: StopOnDrop,
    /// When the job last found the line's backup, if it has.
    checked_at: Option<Duration>,
    view: Option<View>,
    line: Option<Line>,
    /// The highest part that is known to have been written, once the location has been looked at.
    last_part: Option<u64>,
    /// The id of the journal that it was looked at for.
    followed: Option<u128>,
    renewal: Option<Renewal>,
    schedule: Schedule,
    /// Whether a gap has been counted that no backup has ended yet.
    is_in_a_gap: bool,
}

impl Run {
    pub(super) fn new(
        settings: Settings,
        subject: Subject,
        options: ArchiverOptions,
        control: Arc<Control>,
    ) -> Self {
        let guard = Guard::new(Arc::clone(&control), subject.disk.clone(), options.max_backlog);
        let (checked_at, view, line, last_part, followed, renewal, schedule) = Default::default();
        let (job, interval, is_in_a_gap) = (settings.job(), options.interval, false);
        Self {
            settings,
            subject,
            interval,
            control,
            guard,
            job,
            checked_at,
            view,
            line,
            last_part,
            followed,
            renewal,
            schedule,
            is_in_a_gap,
        }
    }

    fn now(&self) -> Duration {
        self.subject.disk.now()
    }

    pub(super) async fn run(mut self) {
        let mut wait = self.interval;
        while !self.control.is_stopping() && self.settings.progress.check().is_ok() {
            let (flush, began) = (self.control.flush(), self.now());
            let outcome = self.attempt(flush.is_some()).await;
            self.report(&outcome);
            wait = match &outcome {
                Ok(()) => self.interval,
                Err(_) => (2 * wait).min(PATIENCE).max(self.interval),
            };
            self.recover(outcome.as_ref().err()).await;
            flush.into_iter().for_each(|flush| self.control.answer(flush, outcome.clone()));
            let next = self.subject.disk.delay(wait.saturating_sub(self.now() - began));
            future::or(self.control.called(), next).await;
        }
        self.end_renewal().await;
        if let Some(view) = &self.view {
            self.guard.let_go(view).await;
        }
    }

    fn report(&self, outcome: &Result<()>) {
        let error = outcome.clone().err().or_else(|| self.schedule.failure.clone());
        let before = self
            .control
            .seat
            .report(|it| std::mem::replace(&mut it.stats.last_error, error.clone()));
        let (dir, to) = (self.subject.dir.display(), &self.settings.storage);
        match (before, error) {
            (None, Some(error)) if !self.control.is_stopping() => {
                tracing::warn!(%dir, %error, "cannot archive; it will be tried again");
            }
            (Some(_), None) => tracing::info!(%dir, %to, "archiving again"),
            _ => {}
        }
    }

    /// Gets ready for the next attempt.
    async fn recover(&mut self, error: Option<&Error>) {
        if error.is_some() {
            (self.job, self.checked_at) = (self.settings.job(), None);
        }
        let Some(view) = &self.view else { return };
        if error.is_some() {
            self.guard.failed(view).await;
        }
        // A view that cannot catch up is of a store that has been repaired, moved or replaced.
        let is_lost = error.is_some_and(|error| error.kind() != ErrorKind::Io)
            && view.look().await.is_err_and(|error| error.kind() != ErrorKind::Io);
        if is_lost || self.guard.has_let_go() {
            view.closing().await;
            self.view = None;
            self.renewal.iter().for_each(|renewal| renewal.job.0.stop());
            for tips in self.line.iter_mut().map(|line| Arc::make_mut(&mut line.tips)) {
                tips.values_mut().for_each(|tip| tip.history = None);
            }
        }
    }

    async fn attempt(&mut self, is_flush: bool) -> Result<()> {
        self.collect_renewal().await;
        if self.view.is_none() {
            self.open_view().await?;
        }
        let mut view = self.view.take().expect("it has just been opened");
        let outcome = self.advance(&mut view, is_flush).await;
        self.view = Some(view);
        outcome
    }

    async fn open_view(&mut self) -> Result<()> {
        if self.guard.has_let_go() {
            // Nothing is kept again until the location answers.
            let job = Arc::clone(&self.job.0);
            self.guard.beside(None, &job, Credit::None, unlock(&job)).await?;
        }
        let mut view = View::open(&self.subject).await?;
        self.guard.begin();
        self.keep(&mut view);
        self.view = Some(view);
        Ok(())
    }

    /// Keeps the records that the location lacks, and no others.
    fn keep(&self, view: &mut View) {
        let tips = self.line.iter().flat_map(|line| line.tips.iter());
        let unsent = Vec::from_iter(tips.map(|(name, tip)| (name.clone(), tip.reach().last.end)));
        unsent.iter().for_each(|(name, next)| view.release(name, *next));
        self.control.seat.keep(|kept| *kept = Some(unsent.into_iter().collect()));
    }

    async fn advance(&mut self, view: &mut View, is_flush: bool) -> Result<()> {
        let (began, job, id) = (self.now(), Arc::clone(&self.job.0), view.commits.origin().journal);
        let id = view.logs.get(LONE).map_or(id, |lone| lone.log.origin().journal);
        if self.followed != Some(id) {
            self.end_renewal().await;
            let find = async {
                unlock(&job).await?;
                Line::find(&job, id).await
            };
            let (line, last_part) = self.guard.beside(Some(view), &job, Credit::All, find).await?;
            (self.line, self.last_part, self.followed) = (line, Some(last_part), Some(id));
            self.checked_at = Some(self.now());
        }
        view.look().await?;
        let count = view.commits.bytes_replayed();
        let Some(line) = &mut self.line else { return self.begin_line(view).await };
        self.schedule.is_wanted |= line.notice_snapshots(view).await;
        let renews =
            self.schedule.is_wanted && self.renewal.is_none() && began >= self.schedule.not_before;
        let must_check = is_flush || self.checked_at.is_none_or(|at| began >= at + IDLE_CHECK);
        if self.guard.is_level(count) && !renews && !must_check {
            self.guard.level(count, began);
            return Ok(());
        }

        let look = compare(Arc::clone(&line.tips));
        let (round, sources) = match renews {
            true => view.with_sources(look).await.map(|(round, sources)| (round, Some(sources)))?,
            false => (view.at_one_moment(look).await?, None),
        };
        let mut round = round?;
        let is_due = must_check
            || self.checked_at.is_some_and(|at| !round.is_empty() && began >= at + CHECK);
        if !round.gaps.is_empty() || (is_due && !self.check(view, &job).await?) {
            drop((round, sources));
            return self.begin_line(view).await;
        }
        let line = self.line.as_mut().expect("the check has found it");
        let is_empty = round.is_empty();
        if !is_empty {
            let send = line.writer.send(&job, view.commits.disk(), round);
            let sent;
            (round, sent) = self.guard.beside(Some(view), &job, Credit::Sent, send).await?;
            self.control.seat.report(|report| report.stats.bytes_sent += sent);
        }
        // A prune that has not seen this round may take it along with the backup.
        let is_in_doubt = is_flush && !is_empty;
        self.take_in(view, round);
        if is_in_doubt && !self.check(view, &job).await? {
            drop(sources);
            return self.begin_line(view).await;
        }
        self.guard.level(count, began);
        sources.into_iter().for_each(|sources| self.begin_renewal(sources));
        if !is_empty {
            self.merge(view, &job).await;
        }
        Ok(())
    }

    /// Notes that the location has `round`.
    fn take_in(&mut self, view: &mut View, round: Round) {
        let tips = Arc::make_mut(&mut self.line.as_mut().expect("it has a round").tips);
        let ends = Vec::from_iter(
            round.tips.iter().map(|(name, tip)| (name.clone(), tip.reach().last.end)),
        );
        round.removed.iter().for_each(|name| drop(tips.remove(name)));
        tips.extend(round.tips);
        ends.iter().for_each(|(name, next)| view.release(name, *next));
        self.control.seat.keep(|unsent| {
            if let Some(unsent) = unsent {
                round.removed.iter().for_each(|name| _ = unsent.remove(name));
                unsent.extend(ends);
            }
        });
    }

    /// A merge that fails loses nothing, and is tried again after the next round.
    async fn merge(&mut self, view: &View, job: &Arc<Job>) {
        let Some(line) = &mut self.line else { return };
        match self.guard.beside(Some(view), job, Credit::None, line.writer.merge(job)).await {
            Ok(sent) => self.control.seat.report(|report| report.stats.bytes_sent += sent),
            Err(error) if error.kind() == ErrorKind::Aborted => {}
            Err(error) => tracing::warn!(%error, "cannot merge the archive's small files"),
        }
    }

    /// Whether the line can go on. It also sees whether a new backup is called for.
    async fn check(&mut self, view: &View, job: &Arc<Job>) -> Result<bool> {
        let Some(line) = &self.line else { return Ok(false) };
        let is_new_job = self.checked_at.is_none();
        let check = async {
            if is_new_job {
                unlock(job).await?;
            }
            let stands = line.stands(job).await?;
            Result::<_>::Ok((stands, stands && line.is_suspect(job).await?))
        };
        let (stands, is_suspect) = self.guard.beside(Some(view), job, Credit::None, check).await?;
        let is_stale = line.is_stale(view, time_number(self.subject.disk.clock()));
        self.schedule.is_wanted |= (is_suspect || is_stale) && self.renewal.is_none();
        if stands {
            self.checked_at = Some(self.now());
            return Ok(true);
        }
        // A newer backup of its own may have taken that one's place just now.
        let before = line.base.id;
        self.end_renewal().await;
        let line = self.line.as_ref().expect("a renewal ends no line");
        Ok(line.base.id != before && line.stands(job).await?)
    }

    /// Makes a backup from which the archive begins anew.
    async fn begin_line(&mut self, view: &mut View) -> Result<()> {
        self.end_renewal().await;
        // The location may have been emptied, and be given another key.
        self.job = self.settings.job();
        let (began, job, count) =
            (self.now(), Arc::clone(&self.job.0), view.commits.bytes_replayed());
        let tips = self.line.as_ref().map(|line| Arc::clone(&line.tips)).unwrap_or_default();
        let (round, sources) = view.with_sources(compare(Arc::clone(&tips))).await?;
        let (round, mut sources) = (round?, sources?);
        if self.line.is_some() && !std::mem::replace(&mut self.is_in_a_gap, true) {
            self.control.seat.report(|report| report.stats.gaps += 1);
            tracing::warn!(
                dir = %self.subject.dir.display(),
                "the log does not go on from what the location has, so the archive has a gap and begins again with a new backup"
            );
        }
        let others = BTreeSet::from_iter(round.gaps.iter().chain(&round.removed));
        inherit(&mut sources, &tips, |name| !others.contains(name));
        let histories = Vec::from_iter(sources.stores.values().map(|it| it.history.clone()));
        drop(round);

        let last_part = self.line.as_ref().map(|line| line.writer.last_part()).max(self.last_part);
        let writer = Writer::new(&job.disk, None, last_part.unwrap_or(0));
        self.last_part = Some(writer.last_part());
        let previous = self.line.as_ref().map(|line| line.base.clone());
        let lineage = Lineage { node: Some(writer.node()), previous, ..Lineage::default() };
        self.guard.looks = sources.looks.clone();
        let making = create(&job, sources, lineage, Box::new(|| Ok(())));
        let made = self.guard.beside(Some(view), &job, Credit::All, making).await;
        self.guard.looks.clear();
        let (base, sent) = made?;

        let mut line = Line::new(writer, base);
        let tips = Arc::make_mut(&mut line.tips).values_mut();
        tips.zip(histories).for_each(|(tip, history)| tip.history = Some(history));
        (self.line, self.schedule, self.is_in_a_gap) = (Some(line), Schedule::default(), false);
        self.checked_at = Some(self.now());
        self.control.seat.report(|report| report.stats.bytes_sent += sent);
        self.guard.level(count, began);
        if !self.guard.has_let_go() {
            self.keep(view);
        }
        Ok(())
    }

    /// Starts a backup of the last cut.
    fn begin_renewal(&mut self, sources: Result<Sources>) {
        let line = self.line.as_ref().expect("it has a cut");
        let mut sources = match sources {
            Ok(sources) => sources,
            Err(error) => return self.put_off(error),
        };
        inherit(&mut sources, &line.tips, |_| true);
        let lineage = Lineage {
            node: Some(line.writer.node()),
            previous: Some(line.base.clone()),
            needs_previous: true,
            // One that has failed has left objects that are worth finding.
            knows_objects: self.schedule.failure.is_none(),
        };
        self.guard.looks = sources.looks.clone();
        let job = self.settings.job();
        let own = Arc::clone(&job.0);
        let making = async move { create(&own, sources, lineage, Box::new(|| Ok(()))).await };
        let task = self.settings.disk.spawn_task(making);
        self.schedule.is_wanted = false;
        self.renewal = Some(Renewal { job, task, began: self.now() });
    }

    fn put_off(&mut self, error: Error) {
        let not_before = self.now() + PATIENCE;
        self.schedule = Schedule { is_wanted: true, not_before, failure: Some(error) };
        // Its cause may be that the line's backup is gone.
        self.checked_at = None;
    }

    /// Takes in the backup that is being made, if it has ended.
    async fn collect_renewal(&mut self) {
        let Some(renewal) = &mut self.renewal else { return };
        if let Some(outcome) = future::poll_once(&mut renewal.task).await {
            self.renewed(outcome);
        }
    }

    /// Stops it, and waits, so that it cannot appear after a later one.
    async fn end_renewal(&mut self) {
        let Some(renewal) = &mut self.renewal else { return };
        renewal.job.0.stop();
        let outcome =
            self.guard.beside(None, &renewal.job.0, Credit::None, &mut renewal.task).await;
        self.renewed(outcome);
    }

    fn renewed(&mut self, outcome: Result<(Made, u64)>) {
        let took =
            self.renewal.take().map(|renewal| self.now() - renewal.began).unwrap_or_default();
        self.guard.looks.clear();
        match outcome {
            Ok((base, sent)) => {
                self.control.seat.report(|report| report.stats.bytes_sent += sent);
                self.line.iter_mut().for_each(|line| line.base = base.clone());
                let rest = if self.subject.is_set() { took * REST } else { Duration::ZERO };
                (self.schedule.not_before, self.schedule.failure) = (self.now() + rest, None);
            }
            Err(error) => self.put_off(error),
        }
    }
}

fn compare(tips: Arc<Tips>) -> impl Fn(&Logs, Moment) -> Result<Round> + Clone + Send + 'static {
    move |logs, moment| Round::between(&tips, logs, moment)
}

/// Tells the sources whose logs `go_on` what the rounds have found out about them.
fn inherit(sources: &mut Sources, tips: &Tips, go_on: impl Fn(&String) -> bool) {
    for (name, source) in &mut sources.stores {
        let Some(last) = tips.get(name).filter(|_| go_on(name)).map(Tip::reach).map(|it| it.last)
        else {
            continue;
        };
        source.goes_on = true;
        for reach in source.saved.reach.iter_mut() {
            reach.last.time = if reach.last.end == last.end { last.time } else { NO_TIME };
        }
    }
}

/// A location that is not there yet has no key to find.
async fn unlock(job: &Job) -> Result<()> {
    job.unlock()
        .await
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
