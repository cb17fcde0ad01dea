//! A small service on the simulated disk, whose state is all its records joined, and the verdict
//! on a store of it that has been tampered with.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog::sim::{Config, Sim};
use cairnlog::{
    Batch, Covers, Disk, ErrorKind, Existence, Loss, Options, Progress, Recovered, Report, Result,
    Store,
};
use cairnlog_disk::internal::SimFilesExt;

pub(crate) const DIR: &str = "/data";
pub(crate) const JOURNAL: &str = "/data/journal";

pub(crate) fn options(disk: &Disk) -> Options {
    Options::default().disk(disk.clone()).segment_size(64 << 10).scrub_interval(None)
}

pub(crate) fn open(sim: &Sim) -> Result<Store> {
    Store::open_blocking(DIR, options(&sim.process()).existence(Existence::MustExist))
}

pub(crate) fn verify(sim: &Sim) -> Report {
    cairnlog::verify_blocking(DIR, options(&sim.process()), Progress::default()).unwrap()
}

pub(crate) fn repair(sim: &Sim, loss: Loss) -> Result<Report> {
    cairnlog::repair_blocking(DIR, options(&sim.process()), loss, Progress::default())
}

pub(crate) fn record(index: u64) -> String {
    format!("<record {index}>")
}

pub(crate) fn state_through(index: u64) -> String {
    (1..=index).map(record).collect()
}

pub(crate) fn recover(sim: &Sim, store: &Store) -> Result<String> {
    let Recovered { snapshot, replay, .. } = store.recover_blocking()?;
    let mut state = snapshot.map_or(Vec::new(), |it| sim.read(it.dir().join("state")).unwrap());
    for record in replay {
        state.extend_from_slice(record?.data());
    }
    Ok(String::from_utf8(state).unwrap())
}

pub(crate) fn segment(number: u64) -> PathBuf {
    format!("{JOURNAL}/{number:020}.seg").into()
}

/// A file or directory of the sample's snapshot at `index`.
pub(crate) fn in_snapshot(index: u64, name: &str) -> PathBuf {
    format!("{DIR}/snapshots/{index}-1-{index}-{index}/{name}").into()
}

/// The files that hold something.
pub(crate) fn files(sim: &Sim) -> Vec<PathBuf> {
    let holds = |path: &PathBuf| match path.starts_with(JOURNAL) {
        true => path.extension().is_some() || path.ends_with("watermark"),
        false => path.starts_with("/data/snapshots"),
    };
    sim.files(DIR).unwrap().into_iter().filter(holds).collect()
}

pub(crate) fn spoil_record(sim: &Sim, index: u64) {
    let text = record(index);
    let found = sim.files(JOURNAL).unwrap().into_iter().find_map(|path| {
        let at =
            sim.read(&path).unwrap().windows(text.len()).position(|it| it == text.as_bytes())?;
        Some((path, at as u64))
    });
    let (path, offset) = found.expect("the record is stored");
    sim.flip_bit(path, offset, 0).unwrap();
}

pub(crate) fn spoil_snapshot(sim: &Sim, index: u64) {
    sim.flip_bit(in_snapshot(index, "data/state"), 3, 0).unwrap();
}

pub(crate) struct Service {
    pub(crate) sim: Arc<Sim>,
    pub(crate) disk: Disk,
    pub(crate) store: Store,
}

impl Service {
    pub(crate) fn new(adjust: impl Fn(Options) -> Options) -> Self {
        let sim = Arc::new(Sim::with(Config::new(0).in_order()));
        let disk = sim.process();
        Self { store: Store::open_blocking(DIR, adjust(options(&disk))).unwrap(), sim, disk }
    }

    pub(crate) fn write(&self, batch: Batch) {
        self.store.journal().write_blocking(batch).unwrap();
    }

    pub(crate) fn append_through(&self, last: u64) {
        for index in self.store.journal().next_index()..=last {
            self.write(Batch::new().append(cairnlog::Entry::new(&record(index)).term(1)));
        }
    }

    /// Takes a snapshot of the state through `index`. It links one file of the one before.
    pub(crate) fn snapshot(&self, index: u64) {
        let snapshotter = self.store.recover_blocking().unwrap().snapshotter;
        let pending = snapshotter.begin_blocking().unwrap();
        let at = |name| pending.dir().join(name);
        self.sim.write(at("state"), state_through(index)).unwrap();
        self.sim.write(at("tables/empty"), "").unwrap();
        match self.store.latest_snapshot().unwrap() {
            Some(old) => {
                self.disk.hard_link(&old.dir().join("tables/shared"), &at("tables/shared"))
            }
            None => self.sim.write(at("tables/shared"), "never changes"),
        }
        .unwrap();
        pending.persist_blocking(Covers::through(index)).unwrap();
    }

    /// Begins a segment without filling this one, as an open after a kill does.
    pub(crate) fn roll(&mut self) {
        self.sim.kill(&self.disk);
        self.disk = self.sim.process();
        self.store = Store::open_blocking(DIR, options(&self.disk)).unwrap();
    }

    pub(crate) fn close(self) -> Sim {
        self.store.close_blocking().unwrap();
        self.sim.fork(0)
    }
}

pub(crate) const LAST: u64 = 10;

/// Snapshots at 2 and 6, a vote, and the records 3 to 4, 5 to 7 and 8 to 10 in three segments.
pub(crate) fn sample() -> Service {
    let mut service = Service::new(|options| options.label("ledger"));
    service.append_through(4);
    service.snapshot(2);
    service.roll();
    service.write(Batch::new().set_value("vote", "node-3"));
    service.append_through(7);
    service.snapshot(6);
    service.roll();
    service.append_through(LAST);
    service
}

/// Checks that an open and a recovery give the truth, or an error that `report` foresaw.
fn check_open(sim: &Sim, report: &Report) {
    let sim = sim.fork(1);
    let before = sim.digest("/").unwrap();
    let store = open(&sim).inspect_err(|_| {
        assert_eq!(sim.digest("/").unwrap(), before, "a refused open changed a file");
    });
    let state = store.and_then(|store| {
        assert_eq!(store.journal().next_index(), LAST + 1);
        recover(&sim, &store)
    });
    match state {
        Ok(state) => assert_eq!(state, state_through(LAST)),
        Err(error) if error.kind() == ErrorKind::Damaged => assert!(!report.is_sound(), "{error}"),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::NeedsSnapshot, "{error}");
            assert!(report.needs_snapshot().is_some(), "{error}");
        }
    }
}

/// Checks that the sample is sound, and holds what `report` promised.
pub(crate) fn check_repaired(sim: &Sim, report: &Report) {
    let after = verify(sim);
    assert_eq!((after.findings(), after.steps()), (&[][..], &[][..]));
    assert_eq!(after.needs_snapshot(), report.needs_snapshot());
    let store = open(sim).unwrap();
    assert_eq!(
        (store.journal().indexes(), store.journal().label()),
        (report.kept(), "ledger".into())
    );
    assert!(report.may_be_stale() || store.journal().value("vote").unwrap() == "node-3");
    let state = recover(sim, &store).map_err(|error| error.kind());
    let promised = report.needs_snapshot().map(|_| Err(ErrorKind::NeedsSnapshot));
    assert_eq!(state, promised.unwrap_or_else(|| Ok(state_through(report.kept().end - 1))));
    assert!(report.loses_data() || report.is_sound() || state == Ok(state_through(LAST)));
}

/// Verifies, opens and repairs the sample, and returns the report.
pub(crate) fn judge(sim: &Sim) -> Report {
    let before = sim.digest("/").unwrap();
    let report = verify(sim);
    check_open(sim, &report);
    if report.loses_data() {
        assert_eq!(repair(sim, Loss::Refuse).unwrap_err().kind(), ErrorKind::Protected);
    }
    assert_eq!(sim.digest("/").unwrap(), before, "a check changed a file");
    let done = repair(sim, if report.loses_data() { Loss::Accept } else { Loss::Refuse }).unwrap();
    assert_eq!((done.findings(), done.steps()), (report.findings(), report.steps()));
    check_repaired(sim, &report);
    report
}

pub(crate) fn names(report: &Report, path: &Path) -> bool {
    report.findings().iter().any(|finding| finding.damage().file().starts_with(path))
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
