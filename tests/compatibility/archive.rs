//! Continuous backups. `archive-v1.tar.gz` was written by `archive` below, and may never change.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cairnlog::backup::{Backups, Key, Point};
use cairnlog::sim::Sim;
use cairnlog::{Batch, Covers, Entry, FORMAT_VERSION, Options, Result, Store, StoreSet};

use crate::write::pack;
use crate::{check_records, data, full_term, open, unpack, unpack_archive};

fn key() -> Key {
    Key::from_bytes([0x5a; 32])
}

fn time(index: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(index * 1000)
}

fn next_batch(store: &Store) -> Batch {
    let index = store.journal().next_index();
    let data = data(index, 1);
    Batch::new().append(Entry::new(&data).position(index * 10).time(time(index)))
}

/// `sealed` has member `a`, compressed and encrypted, and `whole` has the set.
fn write(sim: &Sim) -> Result<()> {
    let (disk, usual) = (sim.process(), Default::default());
    let set = StoreSet::open_blocking("/set", Options::default().disk(disk.clone()))?;
    let [a, b, _] =
        ["a", "b", "gone"].map(|name| set.store_blocking(name, Options::default()).unwrap());
    let sealed = Backups::on_disk(disk.clone(), "/sealed").compress(true).key(key());
    let archivers = [
        sealed.archive(&a, usual),
        Backups::on_disk(disk.clone(), "/whole").archive_set(&set, usual),
    ];
    for index in 1..=50 {
        let batch =
            if index == 45 { next_batch(&a).set_value("vote", "late") } else { next_batch(&a) };
        set.write_blocking([(a.journal(), batch), (b.journal(), next_batch(&b))])?;
        if index == 40 {
            let pending = a.recover_blocking()?.snapshotter.begin_blocking()?;
            disk.write_new(&pending.dir().join("state"), data(40, 9))?;
            pending.persist_blocking(Covers::through(40))?;
            set.remove_blocking("gone")?;
            sim.advance(Duration::from_secs(5));
        }
        archivers.iter().try_for_each(|archiver| archiver.flush_blocking())?;
    }
    Ok(())
}

#[test]
#[ignore = "writes the archive for a new format version"]
fn archive() -> Result<()> {
    let sim = Sim::new(1);
    write(&sim)?;
    sim.power_cut();
    sim.remove("/set")?;
    pack(&sim, &format!("tests/compatibility/archive-v{FORMAT_VERSION}.tar.gz"))
}

#[test]
fn an_encrypted_archive() {
    let dir = unpack_archive("tests/compatibility/archive-v1.tar.gz");
    let backups = Backups::open(dir.path().join("sealed")).unwrap().key(key());
    assert!(backups.verify_blocking(&backups.list_blocking().unwrap()).unwrap().is_sound());
    for (point, indexes, vote) in [
        (Point::Position(170), 1..18, None),
        (Point::Time(time(44)), 41..45, None),
        (Point::Latest, 41..51, Some("late".into())),
    ] {
        let to = dir.path().join(indexes.end.to_string());
        backups.restore_to_blocking(point, &to, Options::default()).unwrap();
        let store = open(&to);
        let state = store
            .latest_snapshot()
            .unwrap()
            .map(|it| std::fs::read(it.dir().join("state")).unwrap());
        assert_eq!(
            (state, store.journal().value("vote")),
            ((indexes.start > 1).then(|| data(40, 9)), vote)
        );
        check_records(&store, indexes, |_| 1, true);
    }
}

#[test]
fn the_archive_of_a_set() {
    let dir = unpack_archive("tests/compatibility/archive-v1.tar.gz");
    let backups = Backups::open(dir.path().join("whole")).unwrap();
    for (point, members, first, end) in
        [(Point::Time(time(17)), 3, 1, 18), (Point::Latest, 2, 41, 51)]
    {
        let to = dir.path().join(end.to_string());
        backups.restore_to_blocking(point, &to, Options::default()).unwrap();
        let set = StoreSet::open_blocking(to, Options::default()).unwrap();
        assert_eq!(set.members().len(), members);
        for (name, first) in [("a", first), ("b", 1)] {
            check_records(
                &set.store_blocking(name, Options::default()).unwrap(),
                first..end,
                |_| 1,
                true,
            );
        }
    }
}

#[test]
fn a_location_of_the_first_release_is_added_to() {
    let dir = unpack();
    let (backups, store) =
        (Backups::open(dir.path().join("backups")).unwrap(), open(&dir.path().join("full")));
    let archiver = backups.archive(&store, Default::default());
    archiver.flush_blocking().unwrap();
    store.journal().advance_commit(250).unwrap();
    archiver.stop_blocking().unwrap();

    let ids = backups.list_blocking().unwrap();
    let restore = |point, name: &str| {
        backups.restore_to_blocking(point, dir.path().join(name), Options::default()).unwrap();
        open(&dir.path().join(name))
    };
    check_records(&restore(Point::Index(245), "between"), 150..246, full_term, true);
    backups.restore_blocking(ids[0], dir.path().join("old"), Options::default()).unwrap();
    assert_eq!(backups.keep_newest_blocking(1).unwrap().backups, ids[..1]);
    check_records(&restore(Point::Latest, "latest"), 150..251, full_term, true);
}
