//! Other processes beside the writer: one that reads, and one that tries to write.

use cairnlog_journal::JournalSet;
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{ErrorKind, Journal, Options, Record, Result};

use super::World;
use super::read::Follower;
use crate::model::Outline;

/// A read-only journal, which may outlive any number of writers.
pub(super) struct Observer {
    follower: Option<Follower>,
    journal: Journal,
    set: Option<JournalSet>,
    /// It showed at least this version when it opened.
    since: Option<usize>,
    /// Whether it has had readers, which let the segments behind them go.
    unpinned: bool,
}

impl Drop for Observer {
    /// A refresh that is still under way would keep the pins.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.journal.close_blocking().unwrap();
            self.set.iter().for_each(|set| set.close_blocking().unwrap());
        }
    }
}

impl World {
    pub(super) fn observe(&mut self) {
        let floor = self.timeline().floors.durable;
        let Some(mut observer) = self.observer.take() else { return self.open_observer(floor) };
        let journal = observer.journal.clone();
        match self.machine.dice.below(16) {
            0 => return note!("the observer closes"),
            1 => self.intrude(),
            2..8 => {
                let follower = observer.follower.take();
                let since = observer.since.unwrap_or(0);
                let follower = follower.unwrap_or_else(|| self.follower(&journal, since));
                (observer.follower, observer.unpinned) = (self.follow_on(follower), true);
            }
            8..11 if observer.unpinned => self.get_behind(&journal, observer.since.unwrap_or(0)),
            _ => {
                note!("the observer refreshes");
                match journal.refresh_blocking() {
                    Ok(()) => self.check_view(&mut observer, floor),
                    Err(error) => self.machine.excuse(journal.disk(), &error),
                }
            }
        }
        self.observer = Some(observer);
    }

    fn open_observer(&mut self, floor: usize) {
        // Run in the midst of the writer's deletion, an open keeps that from ending until it gives up.
        let is_locked_out = (0..5).all(|_| self.try_open_observer(floor) == Err(ErrorKind::Locked));
        assert!(!is_locked_out, "a reader is locked out");
    }

    fn try_open_observer(&mut self, floor: usize) -> Result<(), ErrorKind> {
        let disk = self.machine.process();
        note!("process {} opens read-only", disk.process_id());
        let (options, _) = self.style.options(&mut self.machine.dice);
        match disk.block_on(self.open_with(options.read_only(true).disk(disk.clone()))) {
            Ok((journal, set)) => {
                let mut observer =
                    Observer { follower: None, journal, set, since: None, unpinned: false };
                self.check_view(&mut observer, floor);
                self.observer = Some(observer);
            }
            Err(error) if error.kind() == ErrorKind::Locked => return Err(error.kind()),
            Err(error) => self.machine.excuse(&disk, &error),
        }
        Ok(())
    }

    /// It shows all that was durable when it began to look, and nothing that a crash can take.
    fn check_view(&mut self, observer: &mut Observer, floor: usize) {
        let journal = &observer.journal;
        let outline = Outline::of(journal);
        note!("it shows {outline:?}");
        let records = match observer.unpinned {
            true => Ok(Vec::new()),
            false => outline.indexes.clone().map(|at| journal.get(at)).collect::<Result<_>>(),
        };
        let records: Vec<Record> = records.unwrap_or_else(|error| {
            self.machine.excuse(journal.disk(), &error);
            Vec::new()
        });
        let mut timeline = self.timeline();
        let seen = timeline.matches(floor, &outline, &records)[0];
        // A new segment's header shows lazy changes before its name is durable.
        let seen = timeline.versions[..=seen].iter().rposition(|it| !it.lazy).unwrap();
        timeline.promise(seen);
        observer.since.get_or_insert(seen);
    }

    fn intrude(&mut self) {
        let (disk, writer) = (self.machine.process(), self.writer().disk.clone());
        note!("process {} tries to write too", disk.process_id());
        self.machine.sim.clear_faults();
        if self.machine.sim.is_alive(&writer) {
            let opened = disk.block_on(self.open_with(Options::default().disk(disk.clone())));
            assert_eq!(opened.unwrap_err().kind(), ErrorKind::Locked);
        }
    }

    pub(super) fn review_observer(&mut self) {
        self.observer.take_if(|observer| !self.machine.sim.is_alive(observer.journal.disk()));
    }
}
