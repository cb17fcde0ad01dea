//! Healing damage from other copies of the log.

mod forged;
mod histories;
mod rules;
mod running;
mod sets;
mod sources;
mod values;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use cairnlog::sim::{Config, Sim};
use cairnlog::{
    Batch, CommitBy, Disk, Entry, Healed, Healer, Options, Progress, Store, StoreSet, Unhealed,
};

pub(crate) use crate::support::DIR;

const PEER: &str = "/peer";

fn replica(disk: &Disk) -> Options {
    crate::support::options(disk).commit_by(CommitBy::Caller).auto_compact(false).label("ledger")
}

fn data(index: u64) -> String {
    format!("<record {index}>{}", ".".repeat(1000))
}

/// Three segments, and some of a fourth.
const LAST: u64 = 200;

fn term_of(index: u64) -> u64 {
    1 + index / 90
}

/// Appends the usual records through `last`, each in a commit of its own.
fn append(store: &Store, last: u64) {
    for index in store.journal().next_index()..=last {
        let batch = Batch::new().append(Entry::new(&data(index)).term(term_of(index)));
        store.journal().write_blocking(batch).unwrap();
    }
}

/// A closed replica in `dir` with the records through `last`, of which those through `committed` are.
fn make(sim: &Sim, dir: &str, last: u64, committed: u64) {
    let store = Store::open_blocking(dir, replica(&sim.process())).unwrap();
    append(&store, last);
    store.journal().write_blocking(Batch::new().commit_through(committed)).unwrap();
    store.close_blocking().unwrap();
}

/// Two closed replicas that have committed all their records.
fn pair() -> Sim {
    let sim = Sim::with(Config::new(0).in_order());
    [DIR, PEER].iter().for_each(|dir| make(&sim, dir, LAST, LAST));
    sim
}

fn segments(sim: &Sim, dir: &str) -> Vec<PathBuf> {
    let is_segment = |path: &PathBuf| path.extension().is_some_and(|it| it == "seg");
    sim.files(dir).unwrap().into_iter().filter(is_segment).collect()
}

/// Where `text` first lies in a segment beneath `dir`.
fn find(sim: &Sim, dir: &str, text: &str) -> (PathBuf, u64) {
    let within = |path: PathBuf| {
        let bytes = sim.read(&path).unwrap();
        Some((path, bytes.windows(text.len()).position(|it| it == text.as_bytes())? as u64))
    };
    segments(sim, dir).into_iter().find_map(within).expect("it is stored")
}

/// Flips a bit this far from the start of the data of record `index`. Returns the file.
fn flip(sim: &Sim, dir: &str, index: u64, distance: i64) -> PathBuf {
    let (path, offset) = find(sim, dir, &format!("<record {index}>"));
    sim.flip_bit(&path, offset.strict_add_signed(distance), 1).unwrap();
    path
}

/// Distances for [`flip`], where a record has a commit to itself.
const DATA: i64 = 20;
const CHECKSUM: i64 = -8;
const FRAME_HEADER: i64 = -30;

fn from_peer(disk: &Disk) -> Healer<'static> {
    Healer::new().copy(PEER, Options::default().disk(disk.clone()))
}

fn heal(sim: &Sim, healer: impl FnOnce(&Disk) -> Healer<'static>) -> Healed {
    let disk = sim.process();
    cairnlog::heal_blocking(DIR, crate::support::options(&disk), healer(&disk)).unwrap()
}

/// The records that were left, with the reason. Damage that has taken none has no indexes here.
fn left(healed: &Healed) -> Vec<(Option<Range<u64>>, Unhealed)> {
    healed.left().iter().map(|it| (it.damage().indexes(), it.why_left().unwrap())).collect()
}

fn is_sound(sim: &Sim) -> bool {
    let (options, progress) = (crate::support::options(&sim.process()), Progress::default());
    match StoreSet::exists(DIR, &options).unwrap() {
        true => StoreSet::verify_blocking(DIR, options, progress).unwrap().is_sound(),
        false => cairnlog::verify_blocking(DIR, options, progress).unwrap().is_sound(),
    }
}

#[track_caller]
fn assert_has_all(store: &Store, last: u64) {
    let records = store.journal().reader(..).map(Result::unwrap);
    let found = records.map(|it| (it.index(), it.term(), it.into_data()));
    assert!(found.eq((1..=last).map(|index| (index, term_of(index), data(index).into()))));
}

/// Checks that the replica is sound, and has the usual records.
#[track_caller]
fn assert_whole(sim: &Sim, last: u64) {
    assert!(is_sound(sim));
    assert_has_all(&Store::open_blocking(DIR, replica(&sim.process())).unwrap(), last);
}

/// The contents of every segment.
fn contents(sim: &Sim) -> BTreeMap<PathBuf, Vec<u8>> {
    segments(sim, DIR).into_iter().map(|path| (path.clone(), sim.read(path).unwrap())).collect()
}
