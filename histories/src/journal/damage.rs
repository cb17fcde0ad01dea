//! Damaging a copy of the journal: each outcome is the right data or a report.

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_journal::{Error, Existence, Journal};

use super::{DIR, World};
use crate::harm::{Harm, harm};
use crate::model::Outline;

fn check_report(error: &Error) {
    note!("{error:?}");
    let damage = error.damage().unwrap_or_else(|| panic!("damage shows as {error:?}"));
    assert!(damage.file().starts_with(DIR));
    assert!(damage.indexes().is_some() || damage.file().ends_with("watermark"), "{damage}");
}

impl World {
    pub(super) fn damage(&mut self) {
        if self.machine.dice.one_in(2) {
            self.close();
        }
        match self.company {
            Some(_) => (0..2).for_each(|_| self.damage_a_set()),
            None => (0..4).for_each(|_| self.damage_a_copy()),
        }
    }

    fn damage_a_copy(&mut self) {
        let mut copy = self.machine.fork();
        copy.calm();
        copy.power_cut();
        let mut files = copy.sim.files(DIR).unwrap();
        files.retain(|file| file.ends_with("watermark") || file.extension().is_some());
        let floors = self.timeline().floors;
        // The one limit: damage to what nothing vouches for looks like a torn write.
        let floor = match harm(&mut copy, &files) {
            Harm::Bit => floors.vouched,
            Harm::Worse => floors.marked,
        };
        let (options, _) = self.style.options(&mut copy.dice);
        let options = options.read_only(copy.dice.one_in(4)).existence(Existence::MustExist);
        let before = copy.sim.digest(DIR).unwrap();
        match Journal::open_blocking(DIR, options.disk(copy.process())) {
            Ok(journal) => {
                let outline = Outline::of(&journal);
                let read = |index| journal.get(index).inspect_err(check_report).ok();
                let mut records: Vec<_> = outline.indexes.clone().filter_map(read).collect();
                let scanned: Vec<_> = journal.reader(..).collect();
                match scanned.last() {
                    Some(Err(error)) => check_report(error),
                    _ => assert_eq!(scanned.len(), outline.indexes.clone().count()),
                }
                records.extend(scanned.into_iter().flatten());
                self.timeline().matches(floor, &outline, &records);
            }
            Err(error) => {
                check_report(&error);
                assert_eq!(copy.sim.digest(DIR).unwrap(), before, "a refused open changed a file");
            }
        }
        self.machine.tally += copy.finish();
    }
}
