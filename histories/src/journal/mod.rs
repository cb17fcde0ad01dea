//! Histories of a journal: alone, or in a `set` beside others.

mod damage;
mod invent;
mod life;
mod observe;
mod read;
pub(crate) mod real;
mod set;
mod strain;
mod timeline;
mod write;

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};

use cairnlog_disk::internal::lock;
use cairnlog_disk::{Disk, Task};
use cairnlog_journal::{Budget, CommitBy, Journal, Record};
use cairnlog_journal::{JournalSet, Options, Result};
use invent::Style;
use timeline::{Floors, Timeline};

use crate::machine::{Forks, Machine};
use crate::model::Change;
use crate::site::Site;
use crate::world::{self, Step};

const DIR: &str = "/data/journal";

pub(crate) struct World {
    machine: Machine,
    style: Style,
    timeline: Arc<Mutex<Timeline>>,
    /// Absent for a lone journal.
    company: Option<set::Company>,
    forks: Forks<(Floors, Vec<Floors>)>,
    /// Whether an open has succeeded.
    created: bool,
    writer: Option<Writer>,
    observer: Option<observe::Observer>,
    /// Batches that a crash took, which a client would send again.
    lost: Vec<Vec<Change>>,
    /// Records that were read, each with a copy of its data.
    kept: Vec<(Record, Vec<u8>)>,
    /// The segments after a recovery, if nothing has been written since.
    idle_segments: Option<usize>,
}

/// One run of the writing process.
struct Writer {
    journal: Journal,
    set: Option<JournalSet>,
    disk: Disk,
    budget: Budget,
    queue_bytes: usize,
    clients: Vec<Task<()>>,
    /// Submits that were polled once, and are waiting.
    aside: Vec<Pin<Box<dyn Future<Output = ()>>>>,
    readers: Vec<read::Scan>,
    followers: Vec<read::Follower>,
}

impl World {
    fn with(
        mut machine: Machine,
        style: Style,
        timeline: Timeline,
        company: Option<set::Company>,
        created: bool,
    ) -> Self {
        let timeline = Arc::new(Mutex::new(timeline));
        let watched = Arc::clone(&timeline);
        let others = company.as_ref().map(set::Company::timelines).unwrap_or_default();
        let forks = machine.gather_forks(move |_| {
            (lock(&watched).floors, others.iter().map(|it| lock(it).floors).collect())
        });
        let (writer, observer, lost, kept, idle_segments) = Default::default();
        Self {
            machine,
            style,
            timeline,
            company,
            forks,
            created,
            writer,
            observer,
            lost,
            kept,
            idle_segments,
        }
    }

    /// The directory that holds all that is the subject's.
    fn dir(&self) -> &'static str {
        if self.company.is_some() { set::DIR } else { DIR }
    }

    /// Opens the journal, and its set if it has one.
    async fn open_with(&self, options: Options) -> Result<(Journal, Option<JournalSet>)> {
        match self.company {
            Some(_) => set::open(options).await.map(|(journal, set)| (journal, Some(set))),
            None => Ok((Journal::open(DIR, options).await?, None)),
        }
    }

    fn timeline(&self) -> MutexGuard<'_, Timeline> {
        lock(&self.timeline)
    }

    fn writer(&mut self) -> &mut Writer {
        self.writer.as_mut().expect("steps are taken while the journal is open")
    }

    fn journal(&mut self) -> Journal {
        self.writer().journal.clone()
    }

    /// Crashes the copies of the machine that were taken since the last call.
    fn play_forks(&mut self) {
        let forks = std::mem::take(&mut *lock(&self.forks));
        for (n, (sim, (floors, others))) in forks.into_iter().enumerate() {
            note!("fork {n}, with {floors:?}");
            let mut timeline = self.timeline().clone();
            (timeline.floors, timeline.errors) = (floors, Vec::new());
            let company = self.company.as_ref().map(|it| it.fork(&others));
            let fork =
                Self::with(self.machine.adopt(sim), self.style, timeline, company, self.created);
            self.machine.tally += world::play_fork(fork);
        }
    }
}

impl world::World for World {
    const STEPS: &[Step<Self>] = &[
        (24, Self::submit),
        (10, Self::write),
        (2, Self::burst),
        (4, Self::advance_commit),
        (2, Self::advance_hold),
        (8, |world| world.machine.dawdle()),
        (2, Self::rest),
        (1, Self::preallocate),
        (3, Self::get),
        (2, Self::read_page),
        (4, Self::scan),
        (4, Self::follow),
        (2, Self::find_position),
        (2, Self::find_time),
        (2, Self::erase),
        (1, |world| world.machine.step_clock()),
        (5, Self::observe),
        (4, |world| world.machine.arm()),
        (2, |world| world.machine.pinch()),
        (1, |world| world.machine.fill_or_free()),
        (3, Self::set_aside),
        (1, Self::take_up),
        (1, Self::move_aside),
        (2, Self::recover),
        (4, Self::crash),
        (2, Self::close),
        (2, Self::damage),
    ];

    fn further_steps(&self) -> &'static [Step<Self>] {
        if self.company.is_some() { set::STEPS } else { &[] }
    }

    fn new(mut machine: Machine) -> Self {
        let style = Style::new(&mut machine.dice);
        let commit_by = machine.dice.pick(&[CommitBy::Journal, CommitBy::Caller]);
        note!("{style:?}, commit by {commit_by:?}");
        let company = (machine.site == Site::InSet).then(set::Company::new);
        Self::with(machine, style, Timeline::new(commit_by), company, false)
    }

    fn machine(&mut self) -> &mut Machine {
        &mut self.machine
    }

    fn is_open(&self) -> bool {
        self.writer.is_some()
    }

    fn open(&mut self) {
        self.open_writer();
    }

    fn review(&mut self) {
        self.review_writer();
        self.review_observer();
        self.machine.check_tasks();
        self.play_forks();
    }

    fn stop(&mut self) {
        self.observer = None;
        if self.machine.dice.one_in(4) { self.close() } else { self.crash() }
    }
}
