//! Sets whose files were edited behind valid checksums.

use std::path::PathBuf;
use std::sync::LazyLock;

use cairnlog_disk::internal::{SimExt, SimFilesExt};
use cairnlog_disk::sim::{Config, Fault, OpKind, Rule, Sim};
use cairnlog_journal::internal::{OptionsExt, mend_marker, mend_segment, mend_watermark};
use cairnlog_journal::{Batch, Entry, Journal, JournalSet, Loss, Options, Progress};

use crate::edit::Script;
use crate::journal::{read, write};
use crate::sample::{File, edited};

const DIR: &str = "/set";

/// A set that was closed, and one that was killed as it detached a member.
pub(crate) static SAMPLES: LazyLock<[Vec<File>; 2]> =
    LazyLock::new(|| [sample(true), sample(false)]);

fn options(sim: &Sim) -> Options {
    Options::default().tiny_shared_size(64 << 10).disk(sim.process())
}

/// Zeros, which edits pass over, until records have been moved.
fn crowd(set: &JournalSet) {
    let Ok(crowd) = set.journal_blocking("crowd", Options::default()) else { return };
    for _ in 0..4 {
        let batch = Batch::new().append(&[0; 30_000]).force_compact_through(crowd.next_index());
        _ = crowd.write_blocking(batch);
    }
}

/// It has a record of every kind.
fn sample(closed: bool) -> Vec<File> {
    let sim = Sim::with(Config::new(0).in_order());
    let set = JournalSet::open_blocking(DIR, options(&sim)).unwrap();
    let member = |name| set.journal_blocking(name, Options::default()).unwrap();
    let write = |journal: Journal, batch| _ = journal.write_blocking(batch).unwrap();
    write(
        member("moved"),
        Batch::new().append(b"a").append(&[0; 9000]).append(b"b").set_value("v", "1"),
    );
    write(member("carried"), Batch::new().append(Entry::new(b"c").position(4)).hold_from("h", 1));
    crowd(&set);
    sim.run_until_idle();
    write(member("moved"), Batch::new().truncate_after(2).append(Entry::new(b"d").term(2)));
    write(member("late"), Batch::new().start_at(5).append(b"e").append(b"f").compact_through(5));
    set.remove_blocking("crowd").unwrap();
    if closed {
        set.close_blocking().unwrap();
    } else {
        sim.inject(Rule::new(Fault::Kill).on(OpKind::Rename).path("/out"));
        set.detach_blocking("moved", "/out").unwrap_err();
    }
    assert!(set.stats().bytes_moved > 0);
    let file = |path: PathBuf| {
        let bytes = sim.read(&path).unwrap();
        let is_marker = bytes.get(16) == Some(&1);
        let mend = match path.ends_with("watermark") {
            true if is_marker => mend_marker,
            true => mend_watermark,
            false => mend_segment,
        };
        File::new(path, bytes, mend)
    };
    let is_read = |path: &PathBuf| path.extension().is_some() || path.ends_with("watermark");
    sim.files(DIR).unwrap().into_iter().filter(is_read).map(file).collect()
}

fn each_member(set: &JournalSet, mut work: impl FnMut(&Journal)) {
    let open = |name: &String| set.journal_blocking(name, Options::default()).ok();
    set.members().iter().filter_map(open).for_each(|member| work(&member));
}

/// Edits the shared journal, the markers and the members' segments.
pub fn set(bytes: &[u8]) {
    let mut script = Script(bytes);
    let flags = script.byte();
    let flag = |bit: u8| flags >> bit & 1 == 1;
    let sample = &SAMPLES[usize::from(flag(0))];
    let sim = edited(sample, &Vec::from_iter(0..sample.len()), script);

    let before = sim.digest(DIR).unwrap();
    _ = JournalSet::verify_blocking(DIR, options(&sim), Progress::default());
    if let Ok(set) = JournalSet::open_blocking(DIR, options(&sim).read_only(true)) {
        each_member(&set, read);
        _ = set.refresh_blocking();
    }
    assert_eq!(sim.digest(DIR).unwrap(), before, "looking has changed a file");
    if flag(1) {
        _ = JournalSet::repair_blocking(DIR, options(&sim), Loss::Accept, Progress::default());
    }
    if let Ok(set) = JournalSet::open_blocking(DIR, options(&sim)) {
        each_member(&set, |member| write(member, flags >> 3));
        match flag(2) {
            true => crowd(&set),
            false => _ = set.detach_blocking("moved", "/out").and(set.remove_blocking("late")),
        }
        each_member(&set, read);
        _ = set.close_blocking();
        let failure = set.failure().map(|error| error.to_string()).unwrap_or_default();
        assert!(!failure.contains("panic"), "{failure}");
    }
    assert_eq!(sim.panicked_tasks(), 0);
}
