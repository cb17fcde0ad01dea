//! What each release stored opens, whole, in every later one.
//!
//! `v1.tar.gz` was written by `write`, in format version 1. Neither it nor what is expected of it
//! here may ever change. A new format adds an archive of its own.

mod archive;
mod healing;
mod set;
mod times;
mod write;

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use cairnlog::backup::Backups;
use cairnlog::{
    Base, Batch, CommitBy, ErrorKind, Existence, Options, Progress, Snapshot, Store,
    verify_blocking,
};
use tempfile::TempDir;

fn unpack() -> TempDir {
    unpack_archive("tests/compatibility/v1.tar.gz")
}

fn unpack_archive(archive: &str) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let status = Command::new("tar").args(["-xzf", archive, "-C"]).arg(dir.path()).status();
    assert!(status.unwrap().success());
    dir
}

fn data(index: u64, term: u64) -> Vec<u8> {
    format!("{index}/{term}\0\u{ff} ").repeat(index as usize % 7 * 40).into_bytes()
}

/// The files of the snapshot that has processed `position`. A name that ends in `/` is a directory.
fn tree(position: u64) -> [(&'static str, Vec<u8>); 5] {
    let large = (0..(1 << 20) + 5).map(|n| (n % 251) as u8).collect();
    [
        ("a/", vec![]),
        ("a/empty", vec![]),
        ("a/hollow/", vec![]),
        ("large", large),
        ("stäte", data(position + 1, 9)),
    ]
}

/// In `full`, the records from 201 on replaced others, and have term 2.
fn full_term(index: u64) -> u64 {
    1 + u64::from(index > 200)
}

fn open(dir: &Path) -> Store {
    let report = verify_blocking(dir, Options::default(), Progress::default()).unwrap();
    assert!(report.is_sound(), "{report:?}");
    Store::open_blocking(dir, Options::default().existence(Existence::MustExist)).unwrap()
}

fn check_records(store: &Store, indexes: Range<u64>, term: fn(u64) -> u64, positions: bool) {
    assert_eq!(store.journal().indexes(), indexes);
    let records: Vec<_> = store.journal().reader(..).map(Result::unwrap).collect();
    assert_eq!(records.len() as u64, indexes.end - indexes.start);
    for (record, index) in records.iter().zip(indexes) {
        let expected =
            (index, term(index), positions.then_some(index * 10), &data(index, term(index))[..]);
        assert_eq!(
            (record.index(), record.term(), record.position(), &record.data()[..]),
            expected
        );
        assert_eq!(store.journal().get(index).unwrap(), *record);
    }
}

fn check_snapshot(snapshot: &Snapshot, id: &str) {
    let covers = snapshot.covers();
    assert_eq!((&*snapshot.id().to_string(), snapshot.label()), (id, "fixture"));
    assert_eq!(
        (covers.last_written(), &covers.metadata()[..]),
        (covers.processed() + 10, &b"members"[..])
    );
    assert_eq!(snapshot.files().len(), 3);
    for (name, bytes) in tree(covers.processed()) {
        let path = snapshot.dir().join(name);
        assert!(
            if name.ends_with('/') { path.is_dir() } else { fs::read(path).unwrap() == bytes },
            "{name}"
        );
    }
}

/// It also takes new records, and opens again.
fn check_it_goes_on(store: Store) {
    let (dir, index) = (store.dir().to_owned(), store.journal().append_blocking("new").unwrap());
    store.close_blocking().unwrap();
    assert_eq!(open(&dir).journal().get(index).unwrap().data(), "new");
}

fn holds(store: &Store) -> Vec<(String, u64, bool)> {
    store.journal().holds().into_iter().map(|hold| (hold.name, hold.from, hold.broken)).collect()
}

#[test]
fn a_store_that_was_closed() {
    let dir = unpack();
    let store = open(&dir.path().join("closed"));
    assert!(!store.journal().open_report().unclean && store.journal().stats().segments > 1);
    check_records(&store, 1..101, |_| 1, false);
    check_it_goes_on(store);
}

#[test]
fn a_store_that_crashed_in_a_write() {
    let dir = unpack();
    let store = open(&dir.path().join("crashed"));
    assert_eq!(store.journal().open_report().torn_tail.as_ref().unwrap().next_index(), 101);
    check_records(&store, 1..101, |_| 1, false);
    check_it_goes_on(store);
}

#[test]
fn a_store_that_crashed_in_an_install() {
    let dir = unpack();
    let store = open(&dir.path().join("installing"));
    assert_eq!(store.journal().base(), Some(Base::new(149, 1).with_position(1490)));
    assert_eq!(store.journal().value("vote").unwrap(), "with the install");
    assert_eq!(holds(&store), [("exporter".into(), 3, true)]);
    check_snapshot(&store.recover_blocking().unwrap().snapshot.unwrap(), "149-1-2200-1490");
    check_it_goes_on(store);
}

#[test]
fn a_store_with_truncation_values_holds_and_snapshots() {
    let dir = unpack();
    let store = open(&dir.path().join("full"));
    let journal = store.journal();
    assert_eq!((&*journal.label(), journal.commit_by()), ("fixture", CommitBy::Caller));
    assert_eq!(
        (journal.commit_index(), journal.base()),
        (Some(240), Some(Base::new(100, 1).with_position(1000)))
    );
    assert_eq!(journal.values(), [("empty".into(), "".into()), ("vote".into(), "second".into())]);
    assert_eq!(holds(&store), [("day".into(), 101, false), ("exporter".into(), 150, false)]);
    assert_eq!(journal.find_position(1555).unwrap(), 156);
    check_records(&store, 101..251, full_term, true);
    let snapshots = store.snapshots();
    assert_eq!(snapshots.len(), 2);
    for (info, id) in snapshots.iter().zip(["100-1-1000-1000", "149-1-2200-1490"]) {
        check_snapshot(&store.snapshot(info.id()).unwrap(), id);
    }
    let replay = store.recover_blocking().unwrap().replay;
    assert!(replay.map(|record| record.unwrap().index()).eq(221..=240));
    assert_eq!(
        journal.write_blocking(Batch::new().truncate_after(239)).unwrap_err().kind(),
        ErrorKind::Protected
    );
    check_it_goes_on(store);
}

#[test]
fn a_stream_of_chunks() {
    let dir = unpack();
    let store =
        Store::open_blocking(dir.path().join("new"), Options::default().label("fixture")).unwrap();
    let stream = fs::File::open(dir.path().join("chunks")).unwrap();
    let installed = store.receive_blocking(stream, std::io::sink(), Progress::default()).unwrap();
    check_snapshot(&installed.snapshot, "149-1-2200-1490");
}

#[test]
fn a_backup() {
    let dir = unpack();
    let (backups, restored) =
        (Backups::open(dir.path().join("backups")).unwrap(), dir.path().join("new"));
    let ids = backups.list_blocking().unwrap();
    assert!(ids.len() == 1 && backups.verify_blocking(&ids).unwrap().is_sound());
    backups.restore_blocking(ids[0], &restored, Options::default()).unwrap();
    let store = open(&restored);
    check_records(&store, 150..231, full_term, true);
    check_snapshot(&store.recover_blocking().unwrap().snapshot.unwrap(), "149-1-2200-1490");
    assert_eq!(store.journal().value("vote").unwrap(), "first");
    assert_eq!(holds(&store), [("exporter".into(), 150, false)]);
    check_it_goes_on(store);
}

#[test]
fn a_newer_version_or_an_unknown_feature_is_refused_by_name_with_nothing_touched() {
    for (field, name) in [(8, "format version 2"), (16, "features 0x2")] {
        let (dir, pristine) = (unpack(), unpack());
        for copy in [&dir, &pristine] {
            let path = copy.path().join("crashed/journal/00000000000000000001.seg");
            let mut bytes = fs::read(&path).unwrap();
            bytes[field] = 2;
            let checksum = crc32c::crc32c(&bytes[..20]);
            bytes[20..24].copy_from_slice(&checksum.to_le_bytes());
            fs::write(path, bytes).unwrap();
        }
        let error =
            Store::open_blocking(dir.path().join("crashed"), Options::default()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(name),
            "{error}"
        );
        assert!(
            Command::new("diff")
                .arg("-r")
                .args([dir.path(), pristine.path()])
                .status()
                .unwrap()
                .success()
        );
    }
}
