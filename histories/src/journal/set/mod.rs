//! What a history adds when its journal is a member of a set: other members that fill the shared
//! journal, write together with it, and come and go.

mod damage;
mod transit;
mod write;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_base::internal::lock;
use cairnlog_journal::internal::{JournalExt, OptionsExt};
use cairnlog_journal::{
    CommitBy, ErrorKind, Existence, Journal, JournalSet, Options, Record, Result,
};

use super::World;
use super::timeline::{Floors, Timeline};
use crate::model::{Change, Outline};
use crate::site::SHARED_SIZE;
use crate::world::Step;

pub(super) const DIR: &str = "/data/set";
pub(super) const SHARED: &str = "/data/set/shared";
/// The member that all the steps of a lone journal are taken on.
const MAIN: &str = "main";
const OTHERS: [&str; 3] = ["a", "b", "c"];
/// The value in which each member of a joint write notes its number.
const JOINT: &str = "joint";

pub(super) const STEPS: &[Step<World>] = &[
    (24, World::write_to_another),
    (8, World::crowd),
    (8, World::write_jointly),
    (4, World::check_another),
    (2, World::reopen_main),
    (2, World::remove_another),
    (2, World::detach_another),
    (3, World::adopt_another),
    (2, World::read_values),
    (2, World::check_space),
    (1, World::verify_live),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Presence {
    Absent,
    Member,
    /// It is being created or removed.
    Maybe,
    /// It is a lone journal.
    Outside,
    /// It is being adopted or detached, and so is a member or outside.
    Passing,
}

struct Other {
    name: &'static str,
    presence: Presence,
    /// Whether its name has been another member's.
    has_namesake: bool,
    timeline: Arc<Mutex<Timeline>>,
    journal: Option<Journal>,
}

/// The other members.
pub(super) struct Company {
    others: Vec<Other>,
    /// The joint writes since the last recovery, each with its number and its members.
    joint: Vec<(u64, Vec<&'static str>)>,
    joint_writes: u64,
}

impl Company {
    pub(super) fn new() -> Self {
        let other = |name| {
            let timeline = Arc::new(Mutex::new(Timeline::new(CommitBy::Journal)));
            Other { name, presence: Presence::Absent, has_namesake: false, timeline, journal: None }
        };
        Self { others: OTHERS.map(other).into(), joint: Vec::new(), joint_writes: 0 }
    }

    pub(super) fn timelines(&self) -> Vec<Arc<Mutex<Timeline>>> {
        self.others.iter().map(|other| Arc::clone(&other.timeline)).collect()
    }

    /// A copy for a fork, with what was promised when that was taken.
    pub(super) fn fork(&self, floors: &[Floors]) -> Self {
        let copy = |(other, &floors): (&Other, _)| {
            let mut timeline = lock(&other.timeline).clone();
            (timeline.floors, timeline.errors) = (floors, Vec::new());
            Other { timeline: Arc::new(Mutex::new(timeline)), journal: None, ..*other }
        };
        Self {
            others: self.others.iter().zip(floors).map(copy).collect(),
            joint: self.joint.clone(),
            ..*self
        }
    }
}

fn set_options(options: Options) -> Options {
    options.tiny_shared_size(SHARED_SIZE)
}

pub(super) async fn open(options: Options) -> Result<(Journal, JournalSet)> {
    let set = JournalSet::open(DIR, set_options(options.clone())).await?;
    match set.journal(MAIN, options).await {
        Ok(journal) => Ok((journal, set)),
        Err(error) => set.close().await.and(Err(error)),
    }
}

fn member_options() -> Options {
    Options::default().segment_size(64 << 10)
}

pub(super) fn is_joint(batch: &[Change]) -> bool {
    batch.iter().any(|change| matches!(change, Change::SetValue(JOINT, _)))
}

fn last_joint(journal: &Journal) -> u64 {
    journal.value(JOINT).map_or(0, |number| u64::from_le_bytes(*number.first_chunk().unwrap()))
}

/// Checks a journal that has just been opened, and has its timeline go on from there.
fn resume(journal: &Journal, timeline: &Mutex<Timeline>) -> Result<()> {
    let (outline, records) =
        (Outline::of(journal), journal.reader(..).collect::<Result<Vec<Record>>>()?);
    assert!(records.iter().map(Record::index).eq(outline.indexes.clone()));
    let mut timeline = lock(timeline);
    let version = timeline.matches(timeline.floors.durable, &outline, &records).pop().unwrap();
    // Only the set's own opening saves the watermark.
    let Floors { vouched, marked, .. } = timeline.floors;
    timeline.resume(version);
    timeline.floors = Floors { vouched, marked, ..timeline.floors };
    Ok(())
}

impl World {
    fn company(&mut self) -> &mut Company {
        self.company.as_mut().expect("these steps are taken only in a set")
    }

    fn other(&mut self, which: usize) -> &mut Other {
        &mut self.company().others[which]
    }

    fn set(&mut self) -> JournalSet {
        self.writer().set.clone().expect("these steps are taken only in a set")
    }

    fn pick_another(&mut self) -> usize {
        self.machine.dice.pick(&[0, 0, 0, 1, 1, 2])
    }

    /// Nothing, if what was done to the machine explains why not.
    #[track_caller]
    fn unless_excused<T>(&mut self, outcome: Result<T>) -> Option<T> {
        let disk = self.writer().disk.clone();
        match outcome {
            Err(error) => {
                self.machine.excuse(&disk, &error);
                None
            }
            Ok(value) => Some(value),
        }
    }

    /// Checks the others after a recovery, in which nothing more goes wrong but for lack of space.
    pub(super) fn check_company(&mut self, set: &JournalSet, main: &Journal) {
        let mut last = vec![(MAIN, last_joint(main))];
        for (which, name) in OTHERS.into_iter().enumerate() {
            match self.look_for(set, which) {
                Ok(None) => {}
                Ok(Some(journal)) => {
                    last.push((name, last_joint(&journal)));
                    let timeline = &mut *lock(&self.other(which).timeline);
                    timeline.mark(timeline.now());
                }
                Err(error) => self.machine.excuse(main.disk(), &error),
            }
        }
        for (number, members) in std::mem::take(&mut self.company().joint) {
            let has = Vec::from_iter(
                last.iter()
                    .filter(|(name, _)| members.contains(name))
                    .map(|&(_, last)| last >= number),
            );
            assert!(
                has.iter().all(|&it| it == has[0]),
                "joint write {number} to {members:?} is in part: {last:?}"
            );
        }
    }

    /// Opens another member if it is one, and finds out if that is in doubt.
    fn look_for(&mut self, set: &JournalSet, which: usize) -> Result<Option<Journal>> {
        use Presence::{Absent, Maybe, Member, Outside, Passing};
        if let Some(journal) = self.other(which).journal.clone() {
            return Ok(Some(journal));
        }
        let (name, before) = (OTHERS[which], self.other(which).presence);
        let found =
            match set.journal_blocking(name, member_options().existence(Existence::MustExist)) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                opened => Some(opened?),
            };
        // What it has shown may not be durable.
        set.write_blocking([])?;
        self.play_forks();
        note!("{name} was {before:?}, and is a member: {}", found.is_some());
        let is_outside = self.machine.sim.exists(transit::outside(name));
        let now = match (before, &found) {
            (Member | Maybe | Passing, Some(_)) => Member,
            (Absent | Maybe, None) => Absent,
            (Outside | Passing, None) => Outside,
            _ => panic!("{name} is {before:?}, but the set has {:?}", set.members()),
        };
        assert_eq!(is_outside, now == Outside, "{name} is {now:?}");
        assert!(
            now == Member || !self.machine.sim.exists(format!("{DIR}/stores/{name}")),
            "{name} has left files"
        );
        let other = self.other(which);
        other.presence = now;
        match &found {
            Some(journal) => resume(journal, &other.timeline)?,
            None if now == Absent => *lock(&other.timeline) = Timeline::new(CommitBy::Journal),
            None => {}
        }
        other.journal.clone_from(&found);
        // They have what was promised before.
        lock(&self.forks).clear();
        Ok(found)
    }

    /// Another member, which is created if it is absent.
    fn another(&mut self, which: usize) -> Option<Journal> {
        let set = self.set();
        let found = self.look_for(&set, which);
        let found = self.unless_excused(found)?;
        if self.other(which).presence != Presence::Absent {
            return found;
        }
        note!("create {}", OTHERS[which]);
        self.other(which).presence = Presence::Maybe;
        let created =
            set.journal_blocking(OTHERS[which], member_options().existence(Existence::MustBeNew));
        self.play_forks();
        let journal = self.unless_excused(created)?;
        assert!(journal.open_report().created && journal.next_index() == 1);
        let other = self.other(which);
        (other.presence, other.journal) = (Presence::Member, Some(journal.clone()));
        Some(journal)
    }

    /// Reads all of another member, and at times closes it, so that it is moved unopened.
    fn check_another(&mut self) {
        let which = self.pick_another();
        let Some(journal) = self.another(which) else { return };
        note!("check {}", OTHERS[which]);
        let records = journal.reader(..).collect::<Result<Vec<Record>>>();
        let (records, timeline) =
            (self.unless_excused(records), Arc::clone(&self.other(which).timeline));
        let log = lock(&timeline).log().clone();
        assert_eq!(Outline::of(&journal), log.outline);
        assert!(records.iter().flatten().all(|record| log.has(record)));
        if self.machine.dice.one_in(2) {
            self.close_another(which);
        }
    }

    fn close_another(&mut self, which: usize) {
        let Some(journal) = self.other(which).journal.take() else { return };
        note!("close {}", OTHERS[which]);
        if self.unless_excused(journal.close_blocking()).is_some() {
            let timeline = &mut *lock(&self.other(which).timeline);
            timeline.promise(timeline.now());
        }
    }

    /// Closes the member and opens it again, while the set goes on.
    fn reopen_main(&mut self) {
        note!("reopen the member");
        let (set, disk) = (self.set(), self.writer().disk.clone());
        let closed = self.journal().close_blocking();
        let writer = self.writer();
        writer.clients.drain(..).for_each(|client| disk.block_on(client));
        (writer.aside, writer.readers, writer.followers) = Default::default();
        self.timeline().errors.retain(|error| error.kind() != ErrorKind::Closed);
        let (options, _) = self.style.options(&mut self.machine.dice);
        let Some(journal) =
            self.unless_excused(closed.and_then(|()| set.journal_blocking(MAIN, options)))
        else {
            return self.close();
        };
        self.timeline().reopen(&journal);
        self.writer().journal = journal;
    }

    pub(super) fn close_set(&mut self, set: &JournalSet) -> Result<()> {
        let outcome = set.close_blocking();
        self.machine.tally.rounds += set.stats().moves;
        for other in &mut self.company().others {
            let timeline = &mut *lock(&other.timeline);
            if other.journal.take().is_some() && outcome.is_ok() {
                timeline.mark(timeline.now());
            }
        }
        outcome
    }

    /// The values at a record are those that its batch left, wherever it lies.
    fn read_values(&mut self) {
        let journal = self.journal();
        let (index, version) = (self.machine.dice.within(journal.indexes()), self.timeline().now());
        let born = self
            .timeline()
            .log()
            .get(index)
            .map(|rec| rec.born)
            .filter(|_| journal.indexes().contains(&index));
        let Some(born) = born else { return };
        note!("read the values at {index}");
        let values = journal.values_at(index);
        // Otherwise the record may have been replaced.
        if self.timeline().now() == version
            && let Some(values) = self.unless_excused(values)
        {
            assert!(
                values.into_iter().eq(self.timeline().versions[born].log.outline.values.clone())
            );
        }
    }

    /// At rest the shared journal is near its size, and no open member keeps a segment in vain.
    fn check_space(&mut self) {
        let (set, journal) = (self.set(), self.journal());
        self.machine.wait_out();
        // What an observer has pinned is tried again ever more rarely.
        self.machine.sim.advance(Duration::from_secs(60));
        if !self.machine.has_spared(journal.disk()) || self.observer.is_some() {
            return;
        }
        let size = |dir: &str| {
            let files = self.machine.sim.files(dir).unwrap_or_default().into_iter();
            files.filter(|file| file.extension().is_some()).collect::<Vec<_>>()
        };
        let stats = set.stats();
        assert_eq!(size(SHARED).len(), stats.shared.segments, "{stats:?}");
        let (files, oldest) = (size(&format!("{DIR}/stores/{MAIN}")), journal.oldest_file());
        assert!(
            files.iter().all(|file| *file >= oldest),
            "{files:?} are there, and {oldest:?} is the first"
        );
        // One segment may be cut in two, one batch may be large, and each member has its values.
        let most = if self.style.is_bulk() { 24 << 20 } else { 8 * SHARED_SIZE };
        assert!(stats.shared.log_bytes < most, "{stats:?}");
    }
}
