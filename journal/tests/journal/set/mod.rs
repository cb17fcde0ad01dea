//! Sets, in what they add to a lone journal.

mod forged;
mod members;
mod moves;
mod refusals;
mod space;

use std::fmt::Debug;
use std::path::PathBuf;

use cairnlog_disk::sim::Sim;
use cairnlog_journal::internal::OptionsExt;
use cairnlog_journal::{Batch, ErrorKind, Journal, JournalSet, Options, Progress, Result};

use crate::support::{FIFTH, data, rest, roomy};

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
