//! Small journals on the simulated disk, and the verdict on one that has been tampered with.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::{Config, Sim};
use cairnlog_journal::{
    Base, Batch, Bytes, CommitBy, Disk, Entry, ErrorKind, Existence, Hold, Journal, Loss, Options,
    Progress, Record, Report, Result, repair_blocking, verify_blocking,
};

pub(crate) const DIR: &str = "/data/journal";

pub(crate) fn options(disk: &Disk) -> Options {
    let options = Options::default().disk(disk.clone()).segment_size(64 << 10);
    options.label("ledger").commit_by(CommitBy::Caller)
}

pub(crate) fn open(disk: &Disk) -> Result<Journal> {
    Journal::open_blocking(DIR, options(disk).existence(Existence::MustExist))
}

pub(crate) fn verify(sim: &Sim) -> Report {
    verify_blocking(DIR, options(&sim.process()), Progress::default()).unwrap()
}

pub(crate) fn repair(sim: &Sim, loss: Loss) -> Result<Report> {
    repair_blocking(DIR, options(&sim.process()), loss, Progress::default())
}

pub(crate) fn segment(number: u64) -> PathBuf {
    format!("{DIR}/{number:020}.seg").into()
}

/// The files that hold something.
pub(crate) fn files(sim: &Sim) -> Vec<PathBuf> {
    let all = sim.files(DIR).unwrap().into_iter();
    all.filter(|path| path.extension().is_some() || path.ends_with("watermark")).collect()
}

/// The file and the offset of the last copy of `text`.
pub(crate) fn find(sim: &Sim, text: &str) -> (PathBuf, u64) {
    let found = files(sim).into_iter().rev().find_map(|path| {
        let at = memchr::memmem::rfind(&sim.read(&path).unwrap(), text.as_bytes())?;
        Some((path, at as u64))
    });
    found.expect("the text is stored")
}

pub(crate) fn spoil(sim: &Sim, text: &str) {
    let (path, offset) = find(sim, text);
    sim.flip_bit(path, offset, 0).unwrap();
}

/// All that a journal holds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Contents {
    pub(crate) indexes: Range<u64>,
    pub(crate) base: Option<Base>,
    pub(crate) records: Vec<Record>,
    pub(crate) values: Vec<(String, Bytes)>,
    pub(crate) holds: Vec<Hold>,
    pub(crate) commit: Option<u64>,
}

impl Contents {
    pub(crate) fn of(journal: &Journal) -> Self {
        let records = journal.reader(..).map(Result::unwrap).collect();
        Self { records, ..Self::without_records(journal) }
    }

    fn without_records(journal: &Journal) -> Self {
        Self {
            indexes: journal.indexes(),
            base: journal.base(),
            records: Vec::new(),
            values: journal.values(),
            holds: journal.holds(),
            commit: journal.commit_index(),
        }
    }

    fn record(&self, index: u64) -> Option<&Record> {
        self.records.get(index.checked_sub(self.indexes.start)? as usize)
    }
}

/// Writes a history, one frame a batch.
pub(crate) struct Writer {
    pub(crate) sim: Sim,
    pub(crate) disk: Disk,
    pub(crate) journal: Journal,
}

impl Writer {
    pub(crate) fn new(seed: u64) -> Self {
        let sim = Sim::with(Config::new(seed).in_order());
        let disk = sim.process();
        Self { journal: Journal::open_blocking(DIR, options(&disk)).unwrap(), sim, disk }
    }

    pub(crate) fn write(&self, batch: Batch) {
        self.journal.write_blocking(batch).unwrap();
    }

    /// Appends a frame for each of the words.
    pub(crate) fn append(&self, words: &str) {
        words.split(' ').for_each(|word| self.write(Batch::new().append(word)));
    }

    /// Begins a segment without filling this one, as an open after a kill does.
    pub(crate) fn roll(&mut self) {
        self.sim.kill(&self.disk);
        self.disk = self.sim.process();
        self.journal = open(&self.disk).unwrap();
    }

    pub(crate) fn close(self) -> (Sim, Contents) {
        let contents = Contents::of(&self.journal);
        self.journal.close_blocking().unwrap();
        (self.sim.fork(0), contents)
    }

    /// Kills the writer before the watermark has followed the last commits.
    pub(crate) fn kill_at_once(self) -> (Sim, Contents) {
        (self.sim.fork(0), Contents::of(&self.journal))
    }

    pub(crate) fn kill(self) -> (Sim, Contents) {
        self.sim.advance(Duration::from_secs(1));
        self.kill_at_once()
    }
}

/// Four segments, with truncations within and across them, values, holds and a compaction.
pub(crate) fn sample(seed: u64) -> Writer {
    let mut writer = Writer::new(seed);
    writer.append("one two");
    writer.write(Batch::new().append("three").append("").set_value("vote", "a"));
    writer.write(Batch::new().append("old-five").append("old-six").commit_through(3));
    writer.roll();
    writer.write(Batch::new().truncate_after(4).append(Entry::new("five").term(2).position(50)));
    writer.write(Batch::new().hold_from("export", 3).force_compact_through(1));
    writer.append("six old-seven");
    writer.roll();
    writer.write(Batch::new().truncate_after(6).set_value("vote", "b"));
    writer.write(Batch::new().append(Entry::new("seven").term(3)).append("eight"));
    writer.roll();
    writer.write(Batch::new().append("old-nine").commit_through(7).hold_from("audit", 9));
    writer.write(Batch::new().truncate_after(8).append(Entry::new("nine").position(90)));
    writer.write(Batch::new().append("ten").set_value("vote", "c"));
    writer
}

/// Checks that an open and reads give the truth or an error that `report` foresaw.
fn check_reads(sim: &Sim, truth: &Contents, report: &Report) {
    let (sim, findings) = (sim.fork(1), report.findings());
    let before = sim.digest("/").unwrap();
    let journal = match open(&sim.process()) {
        Ok(journal) => journal,
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
            assert!(!report.is_sound(), "verify missed that {error}");
            assert_eq!(sim.digest("/").unwrap(), before, "a refused open changed a file");
            return;
        }
    };
    let found = Contents { records: truth.records.clone(), ..Contents::without_records(&journal) };
    assert_eq!(&found, truth);
    for record in &truth.records {
        match journal.get(record.index()) {
            Ok(found) => assert_eq!(&found, record),
            Err(error) => {
                let damage = error.damage().unwrap_or_else(|| panic!("{error}"));
                assert!(damage.indexes().unwrap().contains(&record.index()), "{error}");
                let foreseen = findings.iter().any(|it| it.damage().file() == damage.file());
                assert!(foreseen, "verify missed that {error}");
            }
        }
    }
}

/// Checks that the journal is clean and holds what `report` promised of `truth`.
pub(crate) fn check_repaired(journal: &Journal, truth: &Contents, report: &Report) {
    let (found, kept) = (Contents::of(journal), report.kept());
    assert_eq!(found.indexes, kept);
    for record in &found.records {
        // A lost compaction brings back records that are old, but true.
        let compacted = report.may_be_stale() && record.index() < truth.indexes.start;
        assert!(compacted || truth.record(record.index()) == Some(record), "{record:?} {report:?}");
    }
    if !report.loses_data() {
        assert_eq!(&found, truth, "{report:?}");
    }
    if !report.may_be_stale() {
        assert_eq!((&found.values, found.base), (&truth.values, truth.base));
        assert_eq!(report.lost().unwrap_or(kept.end..kept.end), kept.end..truth.indexes.end);
        let pulled = |hold: &Hold| if hold.broken { hold.from } else { hold.from.min(kept.end) };
        assert!(found.holds.iter().map(|hold| hold.from).eq(truth.holds.iter().map(pulled)));
        let commit = truth.commit.map(|index| index.min(kept.end - 1));
        assert_eq!(found.commit.unwrap_or(0), commit.unwrap_or(0));
    }
}

/// Verifies, reads and repairs a journal that held `truth`, and returns the report.
pub(crate) fn judge(sim: &Sim, truth: &Contents) -> Report {
    let before = sim.digest("/").unwrap();
    let report = verify(sim);
    check_reads(sim, truth, &report);
    if report.loses_data() {
        assert_eq!(repair(sim, Loss::Refuse).unwrap_err().kind(), ErrorKind::Protected);
    }
    assert_eq!(sim.digest("/").unwrap(), before, "a check changed a file");
    if report.is_sound() {
        assert_eq!(report.kept(), truth.indexes);
        return report;
    }
    for damage in report.findings().iter().map(|finding| finding.damage()) {
        assert!(damage.indexes().is_some() || damage.file().ends_with("watermark"), "{damage}");
    }
    let done = repair(sim, if report.loses_data() { Loss::Accept } else { Loss::Refuse }).unwrap();
    assert_eq!((done.findings(), done.steps()), (report.findings(), report.steps()));
    assert_eq!(verify(sim).findings(), []);
    check_repaired(&open(&sim.process()).unwrap(), truth, &report);
    report
}

/// Says which case it was if the thread panics.
pub(crate) struct Case(pub(crate) String);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the case was: {}", self.0);
        }
    }
}

/// The steps of a repair, which no other crate can build to compare them with.
pub(crate) fn steps(report: &Report) -> Vec<String> {
    report.steps().iter().map(|step| format!("{step:?}")).collect()
}
