//! The sweep on a small set. A member shows the truth, or is named in the report.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::{Config, Sim};
use cairnlog_journal::internal::OptionsExt;
use cairnlog_journal::{
    Batch, Entry, ErrorKind, Existence, Journal, JournalSet, Loss, Options, Progress, Result,
    SetReport,
};

use crate::support::{Case, Contents};
use crate::sweep::{BLOCK, is_full, offsets};

const DIR: &str = "/set";

type Truth = BTreeMap<String, Contents>;

fn options(sim: &Sim) -> Options {
    Options::default().disk(sim.process()).tiny_shared_size(128 << 10)
}

fn verify(sim: &Sim) -> Result<SetReport> {
    JournalSet::verify_blocking(DIR, options(sim), Progress::default())
}

fn member(set: &JournalSet, name: &str) -> Result<Journal> {
    set.journal_blocking(name, Options::default().existence(Existence::MustExist))
}

/// One member has files, one is carried in the catalogue, one came after it, and one is removed.
/// Long records are zeros, which the sweep only samples.
fn sample(seed: u64) -> (Sim, Truth) {
    let sim = Sim::with(Config::new(seed).in_order());
    let set = JournalSet::open_blocking(DIR, options(&sim)).unwrap();
    let write = |name, batch| {
        set.journal_blocking(name, Options::default()).unwrap().write_blocking(batch).unwrap();
    };
    write("moved", Batch::new().append("one").append(&[0; 20_000]).set_value("vote", "a"));
    write("moved", Batch::new().append("old-three").hold_from("export", 1));
    write("carried", Batch::new().append("first").append(Entry::new("second").position(20)));
    while set.stats().moves == 0 {
        let index = member(&set, "gone").map_or(1, |it| it.next_index());
        write("gone", Batch::new().append(&[0; 30_000]).compact_through(index));
        sim.advance(Duration::from_secs(1));
    }
    write("moved", Batch::new().truncate_after(2).append(Entry::new("three").term(2)));
    write("late", Batch::new().append("only").set_value("vote", "b"));
    set.remove_blocking("gone").unwrap();
    write("carried", Batch::new().append("third").compact_through(1));
    let contents = |name: String| (name.clone(), Contents::of(&member(&set, &name).unwrap()));
    let truth = set.members().into_iter().map(contents).collect();
    set.close_blocking().unwrap();
    (sim.fork(0), truth)
}

fn files(sim: &Sim) -> Vec<PathBuf> {
    let all = sim.files(DIR).unwrap().into_iter();
    all.filter(|path| path.extension().is_some() || path.ends_with("watermark")).collect()
}

fn check_reads(sim: &Sim, truth: &Truth, report: &SetReport) {
    let (sim, before) = (sim.fork(1), sim.digest("/").unwrap());
    let set = match JournalSet::open_blocking(DIR, options(&sim)) {
        Ok(set) => set,
        Err(error) => {
            assert!(!report.findings().is_empty(), "verify missed that {error}");
            return assert_eq!(sim.digest("/").unwrap(), before, "a refused open changed a file");
        }
    };
    assert!(set.members().iter().eq(truth.keys()));
    for (name, of_member) in report.members() {
        let read = |it: Journal| it.reader(..).try_for_each(|it| it.map(drop)).map(|()| it);
        match member(&set, name).and_then(read) {
            Ok(journal) => assert_eq!(Contents::of(&journal), truth[name]),
            Err(error) => assert!(!of_member.is_sound(), "verify missed that {error}"),
        }
    }
}

/// Verifies, reads and repairs a set in which `path` has been tampered with.
fn judge(sim: &Sim, truth: &Truth, path: &Path) -> SetReport {
    let (before, report) = (sim.digest("/").unwrap(), verify(sim).unwrap());
    check_reads(sim, truth, &report);
    let repair = |loss| JournalSet::repair_blocking(DIR, options(sim), loss, Progress::default());
    if report.loses_data() {
        assert_eq!(repair(Loss::Refuse).unwrap_err().kind(), ErrorKind::Protected);
    }
    assert_eq!(sim.digest("/").unwrap(), before, "a check changed a file");
    if let Ok(own) = path.strip_prefix("/set/stores") {
        let is_spared = |(name, it): &(String, cairnlog_journal::Report)| {
            it.is_sound() || own.starts_with(name)
        };
        assert!(report.findings().is_empty() && report.members().iter().all(is_spared));
    }
    if report.is_sound() {
        return report;
    }
    repair(if report.loses_data() { Loss::Accept } else { Loss::Refuse }).unwrap();
    assert!(verify(sim).unwrap().is_sound());
    let set = JournalSet::open_blocking(DIR, options(sim)).unwrap();
    assert!(report.loses_data() || set.members().iter().eq(truth.keys()), "{report:?}");
    for (name, of_member) in report.members().iter().filter(|(name, _)| truth.contains_key(name)) {
        let found = Contents::of(&member(&set, name).unwrap());
        assert_eq!(found.indexes, of_member.kept());
        if !of_member.loses_data() {
            assert_eq!(found, truth[name], "{report:?}");
        } else if !of_member.may_be_stale() {
            assert!(found.records.iter().all(|it| truth[name].records.contains(it)), "{report:?}");
        }
    }
    report
}

#[test]
fn a_flipped_bit_anywhere_in_a_set_is_reported_and_mended() {
    let (sim, truth) = sample(1);
    let (mut costly, mut spared) = (0, 0);
    for path in files(&sim) {
        let bytes = sim.read(&path).unwrap();
        for offset in offsets(&bytes).step_by(if is_full() { 1 } else { 3 }) {
            let (_case, sim) = (Case(format!("{path:?} at {offset}")), sim.fork(1));
            sim.flip_bit(&path, offset as u64, (offset % 8) as u8).unwrap();
            let report = judge(&sim, &truth, &path);
            let losers = report.members().iter().filter(|(_, it)| it.lost().is_some()).count();
            // A frame here has one member's batch, or else the catalogue.
            assert!(losers + report.lost_members() as usize <= 1, "{report:?}");
            // Only one that is newer than the catalogue has its name in a single frame.
            let has = |name| report.members().iter().any(|(it, _)| it == name);
            assert!(has("moved") && has("carried"), "{report:?}");
            *if losers == 1 { &mut costly } else { &mut spared } += u32::from(!report.is_sound());
        }
    }
    assert!(costly > 0 && spared > 0, "{costly} and {spared}");
}

#[test]
fn any_file_of_a_set_deleted_shortened_or_with_a_block_zeroed_is_mended() {
    let (sim, truth) = sample(2);
    for path in files(&sim) {
        let try_with = |what: String, fault: &dyn Fn(&Sim) -> std::io::Result<()>| {
            let (_case, sim) = (Case(format!("{path:?} {what}")), sim.fork(1));
            fault(&sim).unwrap();
            judge(&sim, &truth, &path)
        };
        let report = try_with("deleted".into(), &|sim| sim.remove(&path));
        // The set's own marker says nothing that is needed.
        assert_eq!(report.is_sound(), path == Path::new("/set/watermark"), "{path:?}");
        let bytes = sim.read(&path).unwrap();
        for len in offsets(&bytes).step_by(if is_full() { 1 } else { 97 }) {
            try_with(format!("to {len}"), &|sim| sim.set_len(&path, len as u64));
        }
        for (number, _) in bytes.chunks(BLOCK).enumerate().filter(|(_, it)| it != &[0; BLOCK]) {
            let zero = |sim: &Sim| sim.write_at(&path, &[0; BLOCK], (number * BLOCK) as u64);
            try_with(format!("block {number}"), &zero);
        }
    }
}

#[test]
fn any_segment_from_another_set_is_reported_and_mended() {
    let ((sim, truth), (stranger, _)) = (sample(2), sample(3));
    for path in files(&sim).into_iter().filter(|path| path.extension().is_some()) {
        let (_case, sim) = (Case(format!("{path:?}")), sim.fork(1));
        sim.write(&path, stranger.read(&path).unwrap()).unwrap();
        assert!(!judge(&sim, &truth, &path).is_sound());
    }
}

#[test]
fn without_its_shared_journal_a_set_keeps_what_members_have_in_their_own_files() {
    let sim = Sim::with(Config::new(1).in_order());
    let set = JournalSet::open_blocking(DIR, options(&sim)).unwrap();
    let record = |index: u64| format!("{index:010}").repeat(1000);
    let mut truth = Truth::new();
    for (name, compacted) in [("whole", 0), ("compacted", 20)] {
        let options = Options::default().label(name).segment_size(64 << 10);
        let member = set.journal_blocking(name, options).unwrap();
        member.write_blocking(Batch::new().set_value("vote", name)).unwrap();
        (1..=50).for_each(|index| _ = member.append_blocking(&record(index)).unwrap());
        truth.insert(name.to_owned(), Contents::of(&member));
        sim.run_until_idle();
        member.write_blocking(Batch::new().compact_through(compacted)).unwrap();
        sim.run_until_idle();
    }
    set.close_blocking().unwrap();
    let segments =
        sim.files("/set/shared").unwrap().into_iter().filter(|it| it.extension().is_some());
    for lost in [segments.collect(), vec![PathBuf::from("/set/shared")]] {
        let sim = sim.fork(1);
        lost.iter().for_each(|path| sim.remove(path).unwrap());
        let report = judge(&sim, &truth, &lost[0]);
        let [(_, compacted), (_, whole)] = report.members() else { panic!("{report:?}") };
        assert!(whole.may_be_stale() && compacted.may_be_stale() && report.loses_data());
        assert_eq!(whole.kept(), 1..51);
        assert!(
            (2..=21).contains(&compacted.kept().start) && compacted.kept().end > 30,
            "{report:?}"
        );
        let set = JournalSet::open_blocking(DIR, options(&sim)).unwrap();
        for (name, truth) in &truth {
            let member = member(&set, name).unwrap();
            assert_eq!((&member.label(), member.values()), (name, truth.values.clone()));
            assert!(Contents::of(&member).records.iter().all(|it| truth.records.contains(it)));
        }
    }
}
