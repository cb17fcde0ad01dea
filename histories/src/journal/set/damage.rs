//! Damaging a copy of the set: each member has the right data or is reported, and can be repaired.

use std::sync::{Arc, Mutex};

use cairnlog_base::internal::lock;
use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::{Fault, OpKind, Rule};
use cairnlog_journal::{
    Error, ErrorKind, Existence, Journal, JournalSet, Loss, Options, Progress, Record, Result,
    SetReport,
};

use super::{DIR, MAIN, Presence, SHARED, set_options};
use crate::harm::{Harm, harm};
use crate::journal::World;
use crate::journal::timeline::Timeline;
use crate::machine::Machine;
use crate::model::Outline;

/// A member, and the oldest version that it may show unless it is reported.
struct Expected {
    name: &'static str,
    timeline: Timeline,
    floor: usize,
    has_namesake: bool,
}

fn check_report(error: &Error) {
    note!("{error:?}");
    let is_report = matches!(error.kind(), ErrorKind::Damaged | ErrorKind::WrongLabel)
 // Its watermark has been replaced by a marker.
 || error.to_string().starts_with(&format!("{SHARED} is "));
    assert!(is_report, "damage shows as {error:?}");
}

fn read(set: &JournalSet, name: &str) -> Result<(Journal, Vec<Record>)> {
    let journal = set.journal_blocking(name, Options::default().existence(Existence::MustExist))?;
    let records = journal.reader(..).collect::<Result<_>>()?;
    Ok((journal, records))
}

fn options(machine: &mut Machine) -> Options {
    set_options(
        Options::default()
            .disk(machine.process())
            .existence(Existence::MustExist)
            .pad_commits(machine.spoils),
    )
}

impl World {
    /// Beside the writer, whatever it is doing, a check finds nothing.
    pub(super) fn verify_live(&mut self) {
        note!("verify beside the writer");
        let disk = self.machine.process();
        match JournalSet::verify_blocking(
            DIR,
            Options::default().disk(disk.clone()),
            Progress::default(),
        ) {
            Ok(report) => {
                // A footer or a watermark's slot that a crash has torn is damage, at no cost.
                assert!(!report.loses_data() || self.machine.has_harmed(&disk), "{report:?}");
            }
            // Run in the midst of the writer's deletion, it keeps that from ever ending.
            Err(error) if error.kind() == ErrorKind::Locked => {}
            // It takes a sector that it cannot read for damage.
            Err(error) if error.kind() == ErrorKind::Damaged && self.machine.has_harmed(&disk) => {}
            Err(error) => self.machine.excuse(&disk, &error),
        }
    }

    pub(in crate::journal) fn damage_a_set(&mut self) {
        let mut copy = self.machine.fork();
        copy.calm();
        copy.power_cut();
        if self
            .company()
            .others
            .iter()
            .any(|it| matches!(it.presence, Presence::Maybe | Presence::Passing))
        {
            return;
        }
        let mut files = copy.sim.files(DIR).unwrap();
        files.retain(|file| file.ends_with("watermark") || file.extension().is_some());
        let harm = harm(&mut copy, &files);
        let expect = |name, has_namesake, timeline: &Arc<Mutex<Timeline>>| {
            let timeline = lock(timeline).clone();
            let floor = if matches!(harm, Harm::Bit) {
                timeline.floors.vouched
            } else {
                timeline.floors.marked
            };
            Expected { name, timeline, floor, has_namesake }
        };
        let mut members = vec![expect(MAIN, false, &self.timeline)];
        let others = self.company().others.iter().filter(|it| it.presence == Presence::Member);
        members.extend(others.map(|it| expect(it.name, it.has_namesake, &it.timeline)));

        let before = copy.sim.digest(DIR).unwrap();
        let verified = JournalSet::verify_blocking(DIR, options(&mut copy), Progress::default());
        assert_eq!(copy.sim.digest(DIR).unwrap(), before, "a check has changed a file");
        let mut opened = copy.fork();
        open_damaged(&mut opened, &members, verified.as_ref().ok());
        self.machine.tally += opened.finish();
        match verified {
            Ok(report) if !report.is_sound() => repair(&mut copy, &members, &report),
            Ok(_) => {}
            Err(error) => check_report(&error),
        }
        self.machine.tally += copy.finish();
    }
}

/// Whatever opens and reads is right. What does not is in the `report`.
fn open_damaged(machine: &mut Machine, members: &[Expected], report: Option<&SetReport>) {
    let (before, read_only) = (machine.sim.digest(DIR).unwrap(), machine.dice.one_in(2));
    let set = match JournalSet::open_blocking(DIR, options(machine).read_only(read_only)) {
        Ok(set) => set,
        Err(error) => {
            check_report(&error);
            assert!(report.is_none_or(|it| !it.findings().is_empty()), "the check has missed it");
            return assert_eq!(
                machine.sim.digest(DIR).unwrap(),
                before,
                "a refused open changed a file"
            );
        }
    };
    for Expected { name, timeline, floor, has_namesake } in members {
        match read(&set, name) {
            // Nothing vouched for the removal of the one before it.
            _ if *has_namesake && *floor == 0 => {}
            Ok((journal, records)) => {
                _ = timeline.matches(*floor, &Outline::of(&journal), &records)
            }
            // Nothing vouched for its creation, or its adoption.
            Err(error) if error.kind() == ErrorKind::NotFound && (*floor == 0 || *has_namesake) => {
            }
            // Nothing vouched for the end of its transit, which only a writer can finish again.
            Err(error) if error.kind() == ErrorKind::Locked && read_only => {
                assert!(report.is_none_or(|it| it.members().iter().all(|(it, _)| it != name)));
            }
            // The mover has come upon damage that the open had no need to read.
            Err(error)
                if error.kind() == ErrorKind::Failed && report.is_none_or(|it| !it.is_sound()) => {}
            Err(error) => {
                check_report(&error);
                let is_named = |report: &SetReport| {
                    report.members().iter().any(|(it, of)| it == name && !of.is_sound())
                };
                assert!(report.is_none_or(is_named), "the check has missed {name}: {report:?}");
            }
        }
    }
}

/// After a repair, which may be interrupted, only those that `report` has said so of lack anything.
fn repair(machine: &mut Machine, members: &[Expected], report: &SetReport) {
    note!("repair {report:?}");
    let repair =
        |options, loss| JournalSet::repair_blocking(DIR, options, loss, Progress::default());
    if report.loses_data() {
        let before = machine.sim.digest(DIR).unwrap();
        assert_eq!(
            repair(options(machine), Loss::Refuse).unwrap_err().kind(),
            ErrorKind::Protected
        );
        assert_eq!(machine.sim.digest(DIR).unwrap(), before, "a refused repair changed a file");
    }
    let loss = if report.loses_data() { Loss::Accept } else { Loss::Refuse };
    if machine.dice.one_in(2) {
        let fault = machine.dice.pick(&[Fault::PowerCut, Fault::Kill]);
        let rule = Rule::new(fault).on_any(OpKind::CHANGES);
        machine.sim.inject(rule.nth(machine.dice.below(110)));
        _ = repair(options(machine), loss);
        machine.calm();
    }
    repair(options(machine), loss).unwrap();
    machine.power_cut();
    machine.tally.repairs += 1;
    let after = JournalSet::verify_blocking(DIR, options(machine), Progress::default()).unwrap();
    assert!(after.is_sound(), "{after:?}");
    let set = JournalSet::open_blocking(DIR, options(machine)).unwrap();
    for Expected { name, timeline, floor, has_namesake } in members {
        let Some((_, of_member)) = report.members().iter().find(|(it, _)| it == name) else {
            assert!(report.loses_data() || *floor == 0 || *has_namesake, "{name} is gone");
            continue;
        };
        let (journal, records) = read(&set, name).unwrap();
        assert_eq!(journal.indexes(), of_member.kept(), "{name}");
        if *has_namesake && (*floor == 0 || report.findings().iter().any(|it| it.loses_data())) {
            // The removal of the one before it may be among what is lost.
        } else if of_member.loses_data() {
            let has_all = |log: &crate::model::Log| records.iter().all(|record| log.has(record));
            let was_whole = timeline.moments_since(0).any(|log| has_all(&log));
            assert!(was_whole || of_member.may_be_stale(), "{name} has records of no one history");
            let is_real = |record| timeline.moments_since(0).any(|log| log.has(record));
            assert!(
                was_whole || records.iter().all(is_real),
                "{name} has a record that was never written"
            );
        } else {
            timeline.matches(*floor, &Outline::of(&journal), &records);
        }
    }
}
