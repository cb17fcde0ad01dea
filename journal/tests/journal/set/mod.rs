//! Sets, in what they add to a lone journal.

mod forged;
mod members;
mod moves;
mod own_files;
mod races;
mod refusals;
mod repairs;
mod space;
mod syncs;

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use cairnlog_disk::sim::{Op, OpKind, Sim};
use cairnlog_journal::internal::OptionsExt;
use cairnlog_journal::{
    Batch, ErrorKind, Journal, JournalSet, Loss, Options, Progress, Result, SetReport,
};

use crate::support::{FIFTH, data, files, fill, rest, roomy, small};

const SET: &str = "/set";
const SHARED_SIZE: u64 = 256 << 10;

fn options(sim: &Sim) -> Options {
    roomy().tiny_shared_size(SHARED_SIZE).cache_bytes(0).disk(sim.process())
}

/// Opens the set in a new process.
#[track_caller]
fn open(sim: &Sim) -> JournalSet {
    JournalSet::open_blocking(SET, options(sim)).unwrap()
}

#[track_caller]
fn after_a_power_cut(sim: &Sim) -> JournalSet {
    sim.power_cut();
    open(sim)
}

fn try_member(set: &JournalSet, name: &str) -> Result<Journal> {
    set.journal_blocking(name, Options::default().segment_size(64 << 10))
}

#[track_caller]
fn member(set: &JournalSet, name: &str) -> Journal {
    try_member(set, name).unwrap()
}

fn home(name: &str) -> PathBuf {
    format!("{SET}/stores/{name}").into()
}

fn segments(sim: &Sim, name: &str) -> Vec<PathBuf> {
    let files = sim.files(home(name)).unwrap_or_default().into_iter();
    files.filter(|file| file.extension().is_some_and(|it| it == "seg")).collect()
}

/// Has another member write until all that is in the shared journal now has left it.
fn try_move_all(sim: &Sim, set: &JournalSet) -> Result<()> {
    let crowd = try_member(set, "crowd")?;
    for _ in 0..2 * SHARED_SIZE as usize / FIFTH {
        let batch = Batch::new().append(&data(0, FIFTH));
        crowd.write_blocking(batch.compact_through(crowd.next_index()))?;
    }
    rest(sim);
    Ok(())
}

#[track_caller]
fn move_all(sim: &Sim, set: &JournalSet) {
    let before = set.stats().moves;
    try_move_all(sim, set).unwrap();
    assert!(set.stats().moves > before);
}

/// A closed set whose members `a` and `b` have files.
fn with_files(seed: u64) -> Sim {
    let sim = Sim::new(seed);
    let set = open(&sim);
    ["a", "b"].iter().for_each(|name| fill(&member(&set, name), 8, FIFTH));
    move_all(&sim, &set);
    set.close_blocking().map(|()| sim).unwrap()
}

/// Replaces the directory `to` of `sim` with `from` of `source`.
fn copy(source: &Sim, from: &Path, sim: &Sim, to: &Path) {
    if sim.exists(to) {
        sim.remove(to).unwrap();
    }
    for file in source.files(from).unwrap() {
        sim.write(to.join(file.strip_prefix(from).unwrap()), source.read(&file).unwrap()).unwrap();
    }
}

fn lone(sim: &Sim, dir: &str) -> Result<Journal> {
    Journal::open_blocking(dir, small().disk(sim.process()))
}

/// Calls `act` just before the first operation that `is_due`.
fn before(
    sim: &Sim,
    mut is_due: impl FnMut(&Op) -> bool + Send + 'static,
    act: impl FnOnce(&Sim) + Send + 'static,
) {
    let mut act = Some(act);
    sim.set_hook(move |sim, op| act.take_if(|_| is_due(op)).into_iter().for_each(|act| act(sim)));
}

/// Checks the log for a rename into a new directory that is not durable yet. A power cut would not
/// show one, since the simulation keeps the directories above a rename that it keeps.
#[track_caller]
fn assert_renames_go_into_durable_directories(sim: &Sim) {
    let (mut unsynced, mut renames) = (Vec::new(), 0);
    for op in sim.take_log() {
        match (op.kind, &op.to) {
            (OpKind::CreateDir, _) => unsynced.push(op.path),
            (OpKind::SyncDir, _) => unsynced.retain(|dir| dir.parent() != Some(&op.path)),
            (OpKind::Rename, Some(to)) if to.parent() != op.path.parent() => {
                assert!(!unsynced.iter().any(|dir| to.starts_with(dir)), "{op}");
                renames += 1;
            }
            _ => {}
        }
    }
    assert!(renames > 0);
}

fn repair(sim: &Sim) -> Result<SetReport> {
    JournalSet::repair_blocking(SET, options(sim), Loss::Accept, Progress::default())
}

fn lose_the_shared_journal(sim: &Sim) {
    files(sim, ".seg").iter().for_each(|segment| sim.remove(segment).unwrap());
}

#[track_caller]
fn assert_sound(sim: &Sim) {
    let report = JournalSet::verify_blocking(SET, options(sim), Progress::default()).unwrap();
    assert!(report.is_sound(), "{report:?}");
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
