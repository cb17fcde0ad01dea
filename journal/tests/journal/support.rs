//! What the tests share.

use std::fmt::Debug;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cairnlog_disk::sim::{Config, Effect, Fault, Keep, OpKind, Rule, Sim, Unsynced};
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::internal::OptionsExt;
use cairnlog_journal::{Batch, Budget, Disk, ErrorKind, Io, Journal, Options, Record, Result};
use cairnlog_journal::{Existence, JournalSet};

/// Where the commits of a member of `/set` go too, so that tests serve for both.
pub(crate) const DIR: &str = "/set/shared";
pub(crate) const SEGMENT: u64 = 64 << 10;
/// Five records of this length fill a small segment.
pub(crate) const FIFTH: usize = 10_000;
/// A record of this length is written beside others.
pub(crate) const BULK: usize = 200 << 10;

/// A machine on which work runs in the order in which it was queued.
pub(crate) fn machine() -> Sim {
    Sim::with(Config::new(1).in_order())
}

/// The defaults, with a budget that no other test draws on.
pub(crate) fn roomy() -> Options {
    Options::default().budget(Budget::default())
}

/// The smallest segments and no cache, so that reads come from the files.
pub(crate) fn small() -> Options {
    roomy().segment_size(SEGMENT).cache_bytes(0)
}

/// Opens the journal in a new process.
pub(crate) fn try_open(sim: &Sim, options: Options) -> Result<Journal> {
    let options = options.disk(sim.process());
    if !crate::rerun::is_as_member() {
        return Journal::open_blocking(DIR, options);
    }
    // So small that records are moved often. It closes with its member.
    let of_set = options.clone().existence(Existence::Any).tiny_shared_size(128 << 10);
    JournalSet::open_blocking("/set", of_set)?.journal_blocking("log", options)
}

#[track_caller]
pub(crate) fn open_with(sim: &Sim, options: Options) -> Journal {
    try_open(sim, options).unwrap()
}

#[track_caller]
pub(crate) fn open(sim: &Sim) -> Journal {
    open_with(sim, small())
}

/// The real drivers that work here.
pub(crate) fn drivers() -> Vec<Io> {
    match Disk::new(Io::Uring) {
        Ok(_) => vec![Io::Blocking, Io::Uring, Io::Auto],
        Err(error) => {
            // Not `eprintln!`, which the harness hides.
            let note = format!("skipped on io_uring: {error}\n");
            std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
            vec![Io::Blocking]
        }
    }
}

/// `len` bytes that name `index`, none of them zero.
pub(crate) fn data(index: u64, len: usize) -> Vec<u8> {
    let unit = format!("<{index}>");
    let mut bytes = unit.repeat(len.div_ceil(unit.len())).into_bytes();
    bytes.truncate(len);
    bytes
}

/// Appends `count` records made by [`data`], one commit each.
pub(crate) fn try_fill(journal: &Journal, count: u64, len: usize) -> Result<()> {
    (0..count).try_for_each(|_| journal.append_blocking(&data(journal.next_index(), len)).map(drop))
}

#[track_caller]
pub(crate) fn fill(journal: &Journal, count: u64, len: usize) {
    try_fill(journal, count, len).unwrap();
}

/// Checks that the journal holds exactly the records `indexes`, as [`fill`] made them.
#[track_caller]
pub(crate) fn assert_filled(journal: &Journal, indexes: Range<u64>, len: usize) {
    assert_eq!(journal.indexes(), indexes);
    let records = records(journal);
    assert!(records.iter().map(Record::index).eq(indexes));
    for record in records {
        assert!(*record.data() == data(record.index(), len), "record {}", record.index());
    }
}

#[track_caller]
pub(crate) fn records(journal: &Journal) -> Vec<Record> {
    journal.reader(..).collect::<Result<_>>().unwrap()
}

#[track_caller]
pub(crate) fn texts(journal: &Journal) -> Vec<String> {
    records(journal).iter().map(|record| String::from_utf8_lossy(record.data()).into()).collect()
}

pub(crate) fn batch_of(texts: &[&str]) -> Batch {
    texts.iter().fold(Batch::new(), |batch, text| batch.append(text))
}

#[track_caller]
pub(crate) fn write(journal: &Journal, batch: Batch) -> Range<u64> {
    journal.write_blocking(batch).unwrap()
}

#[track_caller]
pub(crate) fn compact(journal: &Journal, through: u64) {
    write(journal, Batch::new().compact_through(through));
}

/// The kind of error with which `batch` is refused.
#[track_caller]
pub(crate) fn refusal(journal: &Journal, batch: Batch) -> ErrorKind {
    kind(journal.write_blocking(batch))
}

#[track_caller]
pub(crate) fn kind<T: Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

pub(crate) fn path(name: &str) -> PathBuf {
    Path::new(DIR).join(name)
}

pub(crate) fn segment(number: u64) -> PathBuf {
    path(&format!("{number:020}.seg"))
}

/// The journal's files that have `text` in their name.
pub(crate) fn files(sim: &Sim, text: &str) -> Vec<PathBuf> {
    let all = sim.files(DIR).unwrap_or_default().into_iter();
    all.filter(|path| path.to_string_lossy().contains(text)).collect()
}

/// The segment that holds `bytes`, and where.
pub(crate) fn find(sim: &Sim, bytes: &[u8]) -> Option<(PathBuf, u64)> {
    files(sim, ".seg").into_iter().find_map(|path| {
        let offset = memchr::memmem::find(&sim.read(&path).unwrap(), bytes)?;
        Some((path, offset as u64))
    })
}

/// Lets the watermark catch up and all background work end.
pub(crate) fn rest(sim: &Sim) {
    sim.advance(Duration::from_secs(2));
}

pub(crate) fn kill(sim: &Sim, journal: Journal) {
    sim.kill(journal.disk());
}

/// Cuts the power, and nothing unsynced survives.
pub(crate) fn lose_unsynced(sim: &Sim) {
    sim.power_cut_with(|_| Keep::Old);
}

/// Has two bulk batches written and neither synced, and then cuts the power. `keep` is asked for
/// each sector by its offset.
pub(crate) fn cut_two_in_flight(
    sim: &Sim,
    journal: Journal,
    [first, second]: [Batch; 2],
    keep: impl Fn(u64) -> bool + Send + 'static,
) {
    rest(sim);
    sim.set_hook(move |sim, op| {
        if op.kind == OpKind::Sync {
            sim.clear_hook();
            sim.power_cut_with(|item| match item {
                Unsynced::Sector { offset, .. } => keep(*offset).into(),
                _ => Keep::New,
            });
        }
    });
    let first = journal.submit_blocking(first).unwrap();
    sim.step();
    journal.submit_blocking(second).unwrap();
    assert_eq!(kind(first.durable_blocking()), ErrorKind::OutcomeUnknown);
}

/// Runs `work` again and again on a new machine, and kills it before each of its changes to the
/// disk in turn. `check` gets the machine and what `work` returned.
pub(crate) fn kill_at_each_change<P, T>(
    prepare: impl Fn(&Sim) -> P,
    work: impl Fn(&Sim, &P) -> T,
    mut check: impl FnMut(&Sim, T),
) {
    for n in 0.. {
        let sim = machine();
        let prepared = prepare(&sim);
        sim.inject(Rule::new(Fault::Kill).on_any(OpKind::CHANGES).nth(n).effect(Effect::None));
        let outcome = work(&sim, &prepared);
        rest(&sim);
        sim.clear_faults();
        if sim.take_faults().is_empty() {
            return assert!(n > 0, "the work changed nothing");
        }
        drop(prepared);
        check(&sim, outcome);
    }
}

/// Polls once, running nothing else.
pub(crate) fn poll<T>(future: impl Future<Output = T> + Unpin) -> Option<T> {
    futures_lite::future::block_on(futures_lite::future::poll_once(future))
}

/// How many descriptors and maps this process has of the real files in `dir`.
pub(crate) fn in_use(dir: &Path) -> (usize, usize) {
    let dir = dir.canonicalize().unwrap();
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap();
    let targets = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    (targets.filter(|it| it.starts_with(&dir)).count(), maps.matches(dir.to_str().unwrap()).count())
}

/// Compacts and fills a journal on the real file system until its first segment's file has gone,
/// and has had time to be written over.
pub(crate) fn recycle_first_segment(journal: &Journal) {
    let file = journal.dir().join(segment(1).file_name().unwrap());
    while file.exists() || journal.next_index() < 40 {
        compact(journal, journal.next_index() - 2);
        fill(journal, 5, FIFTH);
    }
}
