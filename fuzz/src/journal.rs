//! Journals whose files were edited behind valid checksums.

use std::path::PathBuf;
use std::sync::LazyLock;

use cairnlog_disk::internal::{SimExt, SimFilesExt};
use cairnlog_disk::sim::Sim;
use cairnlog_journal::internal::{JournalExt, mend_segment, mend_watermark};
use cairnlog_journal::{
    Base, Batch, Entry, Journal, Loss, Options, Progress, repair_blocking, verify_blocking,
};

use crate::edit::Script;
use crate::sample::{File, edited};

const DIR: &str = "/store/journal";
/// An edited log may claim any number of records.
const MOST: usize = 24;

/// The segments and then the watermark of a small journal, closed and not closed.
pub(crate) static SAMPLES: LazyLock<[Vec<File>; 2]> =
    LazyLock::new(|| [sample(true), sample(false)]);

fn options(sim: &Sim) -> Options {
    Options::default().segment_size(64 << 10).disk(sim.process())
}

/// Three segments with every operation in them.
fn sample(closed: bool) -> Vec<File> {
    let sim = Sim::new(0);
    let record = |position| Entry::new(b"r").position(position);
    let runs = [
        [
            Batch::new().start_at(5).append(record(1)).append(b"").append(&[0; 2100]),
            Batch::new().append(record(4).term(2)).append(record(6)).hold_from("h", 7),
        ],
        [
            Batch::new().truncate_after(8).append(record(7).term(3)).set_value("v", "1"),
            Batch::new().commit_through(7).compact_through(5).append(&[0; 2100]).append(record(9)),
        ],
        [
            Batch::new().remove_value("v").append(record(11)).release_hold("h"),
            Batch::new().append(b"s").append(record(12)).truncate_after(13),
        ],
    ];
    for (run, batches) in runs.into_iter().enumerate() {
        let journal = Journal::open_blocking(DIR, options(&sim)).unwrap();
        batches.into_iter().for_each(|batch| _ = journal.write_blocking(batch).unwrap());
        if run == 2 {
            let announce = async {
                let batch = Batch::new().reset(Base::new(20, 4)).append(b"i");
                journal.guard_install().await?.announce(b"note", batch).await
            };
            journal.disk().block_on(announce).unwrap();
        }
        if run < 2 || !closed {
            sim.power_cut();
        }
    }
    let mut paths = sim.files(DIR).unwrap();
    paths.retain(|path| path.extension().is_some() || path.ends_with("watermark"));
    assert_eq!(paths.len(), 4);
    let file = |path: PathBuf| {
        let mut bytes = sim.read(&path).unwrap();
        bytes.truncate(16 << 10);
        let mend = if path.ends_with("watermark") { mend_watermark } else { mend_segment };
        File::new(path, bytes, mend)
    };
    paths.into_iter().map(file).collect()
}

/// Edits the segments.
pub fn segment(bytes: &[u8]) {
    edit_and_use(Script(bytes), &[0, 1, 2]);
}

/// Edits the watermark.
pub fn watermark(bytes: &[u8]) {
    edit_and_use(Script(bytes), &[3]);
}

fn edit_and_use(mut script: Script<'_>, targets: &[usize]) {
    let flags = script.byte();
    let flag = |bit: u8| flags >> bit & 1 == 1;
    let sim = edited(&SAMPLES[usize::from(flag(0))], targets, script);
    let options = || options(&sim).mmap(flag(1));

    let before = sim.digest(DIR).unwrap();
    _ = verify_blocking(DIR, options(), Progress::default());
    if let Ok(journal) = Journal::open_blocking(DIR, options().read_only(true)) {
        read(&journal);
        _ = journal.refresh_blocking();
    }
    assert_eq!(sim.digest(DIR).unwrap(), before, "looking has changed a file");
    if flag(2) {
        _ = repair_blocking(DIR, options(), Loss::Accept, Progress::default());
    }
    if let Ok(journal) = Journal::open_blocking(DIR, options()) {
        write(&journal, flags >> 3);
        read(&journal);
        _ = journal.close_blocking();
    }
    assert_eq!(sim.panicked_tasks(), 0);
}

pub(crate) fn read(journal: &Journal) {
    let indexes = journal.indexes();
    _ = (journal.base(), journal.commit_index(), journal.holds(), journal.stats());
    for index in indexes.clone().take(MOST).chain(indexes.clone().next_back()) {
        _ = (journal.get(index), journal.term(index), journal.position_through(index));
    }
    journal.reader(..).take(MOST).for_each(drop);
    [0, 5, 8, 12, u64::MAX].into_iter().for_each(|position| _ = journal.find_position(position));
    let mut scrub = journal.scrub();
    _ = (0..MOST).find(|_| matches!(journal.disk().block_on(scrub.step(1 << 20)), Ok(None)));
}

pub(crate) fn write(journal: &Journal, choice: u8) {
    let index = journal.indexes().start.saturating_add((choice >> 2).into());
    let batch = match choice & 3 {
        0 => Batch::new().truncate_from(index),
        1 => Batch::new().force_compact_through(index),
        2 => Batch::new().hold_from("h", index).commit_through(index).append(&[0; 20_000]),
        _ => {
            _ = journal.disk().block_on(async { journal.guard_install().await?.fulfil().await });
            Batch::new()
        }
    };
    _ = journal.write_blocking(batch.append(b"more"));
}
