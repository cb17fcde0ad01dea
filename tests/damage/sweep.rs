//! Every simple fault in turn.

use std::path::Path;

use cairnlog::sim::Sim;

use crate::support::*;

/// Every offset, but for the journal's zeros and its second copy, which have its own sweep.
fn offsets(path: &Path, bytes: &[u8]) -> impl Iterator<Item = usize> {
    let in_journal = path.starts_with(JOURNAL);
    let is_copy = |at: usize| path.ends_with("watermark") && at % 4096 >= 128;
    (0..bytes.len()).filter(move |&at| !in_journal || bytes[at] != 0 && !is_copy(at))
}

fn each_file(fault: impl Fn(&Sim, &Path, &[u8])) {
    let sim = sample().close();
    assert_eq!(files(&sim).len(), 4 + 2 * 4);
    files(&sim).iter().for_each(|path| fault(&sim, path, &sim.read(path).unwrap()));
}

#[test]
fn a_flipped_bit_in_any_byte_is_reported_with_its_place_and_mended() {
    each_file(|sim, path, bytes| {
        for offset in offsets(path, bytes) {
            let (_case, sim) = (Case(format!("{path:?} at {offset}")), sim.fork(1));
            sim.flip_bit(path, offset as u64, (offset % 8) as u8).unwrap();
            let report = judge(&sim);
            assert!(names(&report, path));
            for damage in report.findings().iter().map(|finding| finding.damage()) {
                assert_eq!(damage.file().file_name(), path.file_name());
                assert!(damage.offset() <= offset as u64, "{damage}");
                assert_eq!(damage.indexes().is_some(), path.extension().is_some(), "{damage}");
            }
            // No snapshot covers all of these segments, and both link that file.
            let needed = path.ends_with("shared") || path == segment(2) || path == segment(3);
            assert!(needed || !report.loses_data(), "{report:?}");
        }
    });
}

#[test]
fn any_file_deleted_is_reported_and_mended() {
    each_file(|sim, path, _| {
        let (_case, sim) = (Case(format!("{path:?}")), sim.fork(1));
        sim.remove(path).unwrap();
        assert!(names(&judge(&sim), path));
    });
}

#[test]
fn any_directory_deleted_is_reported_or_costs_nothing() {
    let sim = sample().close();
    let whole = files(&sim);
    let dirs =
        whole.iter().flat_map(|path| path.ancestors().skip(1)).filter(|dir| dir > &Path::new(DIR));
    for dir in std::collections::BTreeSet::from_iter(dirs) {
        let (_case, sim) = (Case(format!("{dir:?}")), sim.fork(1));
        sim.remove(dir).unwrap();
        let report = judge(&sim);
        assert_eq!(report.needs_snapshot(), dir.ends_with("snapshots").then_some(2));
        let unmissed = dir.ends_with("snapshots") || dir.parent().unwrap().ends_with("snapshots");
        assert!(unmissed || names(&report, dir));
    }
}

#[test]
fn any_file_shortened_is_reported_and_mended() {
    each_file(|sim, path, bytes| {
        for len in offsets(path, bytes).step_by(13) {
            let (_case, sim) = (Case(format!("{path:?} to {len}")), sim.fork(1));
            sim.set_len(path, len as u64).unwrap();
            assert!(names(&judge(&sim), path));
        }
    });
}

#[test]
fn any_two_files_swapped_are_reported_and_mended() {
    each_file(|sim, path, bytes| {
        for other in files(sim).into_iter().filter(|other| other.as_path() > path) {
            let (_case, sim) = (Case(format!("{path:?} and {other:?}")), sim.fork(1));
            let differ = sim.read(&other).unwrap() != bytes;
            sim.rename(path, "/swap").unwrap();
            sim.rename(&other, path).and(sim.rename("/swap", &other)).unwrap();
            let report = judge(&sim);
            assert_eq!(names(&report, path) || names(&report, &other), differ);
        }
    });
}

#[test]
fn seven_simple_faults_cost_only_what_no_snapshot_covers() {
    let sim = sample().close();
    type Fault = fn(&Sim);
    let faults: [(Fault, _, _); 7] = [
        (|sim| spoil_record(sim, 9), 3, 3..9),
        (|sim| spoil_record(sim, 4), 1, 7..11),
        (|sim| sim.remove(segment(1)).unwrap(), 1, 7..11),
        (|sim| sim.remove(segment(2)).unwrap(), 2, 7..7),
        (|sim| sim.remove(segment(3)).unwrap(), 3, 3..8),
        (|sim| sim.set_len(segment(3), 4096 + 150).unwrap(), 3, 3..9),
        (|sim| sim.write_at(segment(1), &[0; 4096], 4096).unwrap(), 1, 7..11),
    ];
    for (number, (fault, file, kept)) in faults.into_iter().enumerate() {
        let (_case, sim) = (Case(format!("fault {number}")), sim.fork(1));
        fault(&sim);
        let report = judge(&sim);
        assert_eq!(report.findings()[0].damage().file(), segment(file));
        assert_eq!((report.loses_data(), report.kept()), (kept.end <= LAST, kept));
    }
}
