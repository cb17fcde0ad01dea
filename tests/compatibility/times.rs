//! Times and stateless stores. `times-v1.tar.gz` was written by `archive` below, and may never change.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cairnlog::backup::Backups;
use cairnlog::sim::{Sim, tiny_shared_size};
use cairnlog::{Batch, Entry, FORMAT_VERSION, Options, Result, Retention, Store, StoreSet};

use crate::write::pack;
use crate::{check_records, data, open, unpack, unpack_archive};

/// Every tenth is out of order.
fn time(index: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(if index.is_multiple_of(10) { 7 } else { index / 2 * 1000 })
}

/// The records through 30 are erased.
fn fill(store: &Store) -> Result<()> {
    let append = |indexes: &[u64]| {
        let add =
            |batch: Batch, &index| batch.append(Entry::new(&data(index, 1)).time(time(index)));
        store.journal().write_blocking(indexes.iter().fold(Batch::new(), add)).map(drop)
    };
    Vec::from_iter(1..=150).chunks(3).try_for_each(append)?;
    store.journal().write_blocking(Batch::new().compact_through(30))?;
    store.retain_blocking(Retention::default())?;
    Vec::from_iter(151..=160).chunks(3).try_for_each(append)
}

#[test]
#[ignore = "writes the archive for a new format version"]
fn archive() -> Result<()> {
    let sim = Sim::new(1);
    let disk = sim.process();
    let options = || Options::default().segment_size(64 << 10).stateless(true).disk(disk.clone());
    let (lone, set) =
        (Store::open_blocking("/lone", options())?, tiny_shared_size(options(), 128 << 10));
    let set = StoreSet::open_blocking("/set", set)?;
    [&lone, &set.store_blocking("topic", options())?].into_iter().try_for_each(fill)?;
    Backups::on_disk(disk.clone(), "/backups").create_blocking(&lone)?;
    sim.kill(&disk);
    pack(&sim, &format!("tests/compatibility/times-v{FORMAT_VERSION}.tar.gz"))
}

#[test]
fn a_topic_alone_in_a_set_and_in_a_backup() {
    let dir = unpack_archive("tests/compatibility/times-v1.tar.gz");
    let (backups, restored) =
        (Backups::open(dir.path().join("backups")).unwrap(), dir.path().join("new"));
    backups
        .restore_blocking(backups.list_blocking().unwrap()[0], &restored, Options::default())
        .unwrap();
    let set = StoreSet::open_blocking(dir.path().join("set"), Options::default()).unwrap();
    let member = set.store_blocking("topic", Options::default()).unwrap();
    for store in [open(&dir.path().join("lone")), open(&restored), member] {
        assert!(store.is_stateless() && store.health().is_sound());
        check_records(&store, 31..161, |_| 1, false);
        let times = store.journal().reader(..).map(|record| record.unwrap().time());
        assert!(times.eq((31..161).map(|index| Some(time(index)))));
        assert_eq!([51, 157].map(|it| store.journal().find_time(time(it)).unwrap()), [51, 156]);
    }
}

#[test]
fn records_of_the_first_release_have_no_time_and_expire_with_the_next_that_has() {
    let dir = unpack();
    let (store, restored) = (open(&dir.path().join("closed")), dir.path().join("new"));
    store.journal().append_blocking(Entry::new("dated").time(time(1))).unwrap();
    let backups = Backups::open(dir.path().join("again")).unwrap();
    let id = backups.create_blocking(&store).unwrap().backup.id;
    backups.restore_blocking(id, &restored, Options::default()).unwrap();
    for store in [store, open(&restored)] {
        let journal = store.journal();
        assert_eq!([100, 101].map(|it| journal.get(it).unwrap().time()), [None, Some(time(1))]);
        assert_eq!(journal.find_time(UNIX_EPOCH).unwrap(), 101);
        let retained =
            store.retain_blocking(Retention::default().age(Duration::from_secs(1))).unwrap();
        assert_eq!(retained.overdue, 101);
    }
}
