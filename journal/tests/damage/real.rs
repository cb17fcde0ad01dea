//! Seven simple faults, on the real file system.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cairnlog_journal::{Batch, Journal, Loss, Options, Progress, repair_blocking, verify_blocking};

use crate::support::{Case, Contents, check_repaired};

fn options() -> Options {
    Options::default().segment_size(64 << 10)
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

fn segments(dir: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut segments = Vec::from_iter(all.filter(|path| path.extension().is_some()));
    segments.sort();
    segments
}

fn edit(path: &Path) -> fs::File {
    OpenOptions::new().write(true).open(path).unwrap()
}

fn flip(path: &Path) {
    edit(path).write_all_at(&[fs::read(path).unwrap()[20_000] ^ 4], 20_000).unwrap();
}

fn delete(path: &Path) {
    fs::remove_file(path).unwrap();
}

#[test]
fn seven_simple_faults_are_reported_and_mended_after_a_close_and_after_a_kill() {
    let root = tempfile::tempdir().unwrap();
    let (closed, killed) = (root.path().join("closed"), root.path().join("killed"));
    let journal = Journal::open_blocking(&closed, options()).unwrap();
    let append = || {
        let text = |n| format!("record {n} ").repeat(50);
        let texts = (0..5).map(|n| text(journal.next_index() + n));
        journal.write_blocking(texts.fold(Batch::new(), |batch, text| batch.append(&text))).unwrap()
    };
    while journal.stats().segments < 4 {
        append();
    }
    (0..15).for_each(|_| _ = append());
    let truth = Contents::of(&journal);
    // The files of an idle writer, once its watermark has followed, are what a kill leaves.
    let has_followed = || {
        let slots = fs::read(closed.join("watermark")).unwrap();
        slots.chunks(4096).any(|slot| slot[64..72] == truth.indexes.end.to_le_bytes())
    };
    while !has_followed() || fs::read_dir(&closed).unwrap().count() < 11 {
        std::thread::sleep(Duration::from_millis(50));
    }
    copy(&closed, &killed);
    journal.close_blocking().unwrap();

    let halve = |path: &Path| edit(path).set_len(32 << 10).unwrap();
    let zero = |path: &Path| edit(path).write_all_at(&[0; 4096], 16 << 10).unwrap();
    let flip: fn(&Path) = flip;
    let faults =
        [(3, flip), (1, flip), (0, delete), (2, delete), (3, delete), (3, halve), (3, zero)];
    for (source, how) in [(&closed, "closed"), (&killed, "killed")] {
        for (number, (file, fault)) in faults.into_iter().enumerate() {
            let case = Case(format!("{how}-{number}"));
            let dir = root.path().join(&case.0);
            copy(source, &dir);
            let path = &segments(&dir)[file];
            fault(path);
            let read = Journal::open_blocking(&dir, options().read_only(true))
                .and_then(|journal| journal.reader(..).collect::<Result<Vec<_>, _>>());
            assert_eq!(read.unwrap_err().damage().unwrap().file(), path);

            let report = verify_blocking(&dir, options(), Progress::default()).unwrap();
            let damage = report.findings()[0].damage();
            // Nothing before the damage is lost.
            assert_eq!(damage.file(), path);
            assert_eq!(report.lost(), Some(report.kept().end..truth.indexes.end));
            assert!(report.kept().end >= damage.indexes().unwrap().start, "{report:?}");
            assert_eq!(report.kept().is_empty(), file == 0);
            repair_blocking(&dir, options(), Loss::Accept, Progress::default()).unwrap();
            assert!(verify_blocking(&dir, options(), Progress::default()).unwrap().is_sound());
            check_repaired(&Journal::open_blocking(&dir, options()).unwrap(), &truth, &report);
        }
    }
}
