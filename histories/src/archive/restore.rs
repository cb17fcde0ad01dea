//! Restoring from the archive, and what must come of it.

use cairnlog::backup::{Point, Restored};
use cairnlog::{ErrorKind, Existence, Options, Result, Store, StoreSet};

use super::{JOINED, World, model, options};
use crate::site::Site;

/// A point, and the one member that is restored to it.
type Asked = (Point, Option<&'static str>);

impl World {
    fn new_dir(&mut self) -> String {
        self.restores += 1;
        let dir = format!("/copy{}", self.restores);
        if self.machine.dice.one_in(2) {
            _ = self.machine.sim.create_dir_all(&dir);
        }
        dir
    }

    /// Lets `check` see what a power cut would leave, on a machine where nothing more goes wrong.
    fn aftermath<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let mut fork = self.machine.fork();
        fork.calm();
        fork.power_cut();
        let original = std::mem::replace(&mut self.machine, fork);
        let found = check(self);
        let tally = std::mem::replace(&mut self.machine, original).finish();
        self.machine.tally += tally;
        found
    }

    /// A point that the location says it has.
    fn pick_point(&mut self) -> Option<Asked> {
        let is_set = self.machine.site == Site::InSet;
        let member = Some(JOINED[0]).filter(|_| is_set && self.machine.dice.one_in(2));
        let process = self.machine.process();
        let backups = member.into_iter().fold(self.backups(&process), |all, name| all.member(name));
        let spans = if self.machine.sim.exists(super::VAULT) {
            backups.spans_blocking().unwrap()
        } else {
            Vec::new()
        };
        let dice = &mut self.machine.dice;
        let span = spans.get(dice.below(spans.len().max(1) as u64) as usize)?;
        let index = (!span.indexes.is_empty()).then(|| dice.within(span.indexes.clone()));
        let point = match (index, span.times.clone(), dice.below(4)) {
            (Some(index), _, 0) => Point::Index(index),
            (Some(index), _, 1) => Point::Position(index * 10),
            (Some(index), Some(times), 2) if times.contains(&model::time(index)) => {
                Point::Time(model::time(index))
            }
            (_, Some(times), 1 | 2) if is_set => {
                let length = times.end().duration_since(*times.start()).unwrap();
                Point::Time(*times.start() + length * dice.below(17) as u32 / 16)
            }
            _ => Point::Latest,
        };
        Some((point, member))
    }

    fn restore_by(
        &self,
        process: &cairnlog::Disk,
        (point, member): Asked,
        dir: &str,
    ) -> Result<Restored> {
        let backups = member.into_iter().fold(self.backups(process), |all, name| all.member(name));
        backups.restore_to_blocking(point, dir, options(process))
    }

    /// Restores while faults strike and the archiver and the pruner work. After a power cut it is
    /// there, or the same call finishes it.
    pub(super) fn restore(&mut self) {
        let Some(asked) = self.aftermath(Self::pick_point) else { return };
        let (dir, process) = (self.new_dir(), self.machine.process());
        note!("restore {asked:?} to {dir}");
        let restored = self.restore_by(&process, asked, &dir);
        // The point may have been pruned, or have been in the power cut's version of the location only.
        let is_explained = |kind| kind == ErrorKind::NotFound;
        if let Some(error) = restored.as_ref().err().filter(|error| !is_explained(error.kind())) {
            self.excuse(&process, error);
        }
        self.aftermath(|world| {
            if world.check_restored(asked, &dir).is_none() {
                assert!(restored.is_err(), "the restored store is gone");
                let process = world.machine.process();
                match world.restore_by(&process, asked, &dir) {
                    Ok(_) => drop(world.check_restored(asked, &dir).unwrap()),
                    Err(error) => assert!(is_explained(error.kind()), "{error}"),
                }
            }
        });
    }

    /// Checks what is in `dir`, if anything, and gives the last record.
    fn check_restored(&mut self, (point, member): Asked, dir: &str) -> Option<u64> {
        let options = options(&self.machine.process()).existence(Existence::MustExist);
        let is_set = self.machine.site == Site::InSet && member.is_none();
        let opened = match is_set {
            true => StoreSet::open_blocking(dir, options).map(|set| self.check_set(&set)),
            false => Store::open_blocking(dir, options).map(Some),
        };
        let store = match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => return None,
            opened => opened.unwrap(),
        };
        let last = store
            .as_ref()
            .map_or(0, |store| model::check(&self.machine.sim, store, self.has_values));
        self.machine.tally.restores += 1;
        match point {
            Point::Index(index) => assert_eq!(last, index),
            Point::Position(position) => assert_eq!(last * 10, position),
            Point::Time(time) => {
                let mut records = store.iter().flat_map(|store| store.journal().reader(..));
                assert!(records.all(|record| record.unwrap().time() <= Some(time)));
                if self.machine.site == Site::Alone {
                    assert!(
                        model::time(last) == time
                            || (self.has_truncated && model::time(last) < time)
                    );
                } else {
                    let flushed =
                        self.flushes.iter().filter(|(at, _)| *at < time).map(|(_, last)| *last);
                    // Without the rounds, nothing tells when the visitor left.
                    let goes_back = self.has_pruned && self.visited.contains(&last);
                    assert!(
                        Some(last) >= flushed.max() || goes_back,
                        "it lacks what was sent before that time"
                    );
                }
            }
            _ => {}
        }
        Some(last)
    }

    /// Checks that no batch is divided, and gives one of the members that are written together.
    fn check_set(&self, set: &StoreSet) -> Option<Store> {
        let open = |name: &str| {
            let options = Options::default().existence(Existence::MustExist);
            set.members()
                .contains(&name.to_owned())
                .then(|| set.store_blocking(name, options).unwrap())
        };
        let last = |store: &Option<Store>, has_values| {
            store.as_ref().map_or(0, |it| model::check(&self.machine.sim, it, has_values))
        };
        let ([first, second, counter], visitor) = (JOINED.map(open), open(super::VISITOR));
        last(&visitor, false);
        let end = last(&first, self.has_values);
        assert_eq!(end, last(&second, self.has_values), "a batch is divided");
        if self.has_values {
            let counted = counter.and_then(|counter| counter.journal().value("last"));
            assert_eq!(counted.unwrap_or("0".into()), end.to_string(), "a batch is divided");
        }
        first
    }

    /// All that a power cut would leave is sound, has all that was flushed, and restores rightly.
    pub(super) fn audit(&mut self) {
        self.aftermath(|world| {
            let Some(asked) = world.pick_point() else {
                return assert!(
                    world.flushed == 0 || world.machine.site == Site::InSet,
                    "the archive is lost"
                );
            };
            let process = world.machine.process();
            let backups = world.backups(&process);
            let verified = backups.verify_blocking(&backups.list_blocking().unwrap()).unwrap();
            assert!(verified.is_sound(), "{verified:?}");
            for asked in [asked, (Point::Latest, None)] {
                let dir = world.new_dir();
                note!("audit {asked:?} in {dir}");
                world.restore_by(&process, asked, &dir).unwrap();
                let last = world.check_restored(asked, &dir).unwrap();
                assert!(
                    asked.0 != Point::Latest || last >= world.flushed,
                    "{last} of {}",
                    world.flushed
                );
            }
        });
    }
}
