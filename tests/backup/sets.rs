//! A whole set goes to one location, with no batch divided.

use std::time::{Duration, SystemTime};

use cairnlog::backup::{ArchiverOptions, Backups, Point};
use cairnlog::sim::Sim;
use cairnlog::{Batch, Covers, Disk, Entry, ErrorKind, Options, Store, StoreSet};

use crate::support::*;

struct Shop {
    set: StoreSet,
    backups: Backups,
    disk: Disk,
    sim: Sim,
}

fn small(disk: Disk) -> Options {
    cairnlog::sim::tiny_shared_size(options().disk(disk), 128 << 10)
}

impl Shop {
    fn new() -> Self {
        let sim = Sim::new(1);
        let disk = sim.process();
        let set = StoreSet::open_blocking("/set", small(disk.clone())).unwrap();
        Self { set, backups: Backups::on_disk(disk.clone(), VAULT), disk, sim }
    }

    fn store(&self, name: &str) -> Store {
        self.set.store_blocking(name, options()).unwrap()
    }

    /// Gives `a` and `b` their next record in one batch, and gives its time.
    fn sell(&self) -> SystemTime {
        self.sim.advance(Duration::from_millis(10));
        let stores = [self.store("a"), self.store("b")];
        let batch = |store: &Store| Batch::new().append(&record(store.journal().next_index()));
        self.set
            .write_blocking(stores.iter().map(|store| (store.journal(), batch(store))))
            .unwrap();
        self.sim.clock()
    }

    fn snapshot(&self, name: &str, index: u64) {
        let store = self.store(name);
        let pending = store.recover_blocking().unwrap().snapshotter.begin_blocking().unwrap();
        write_file(&self.disk, &pending.dir().join("state"), &state(index)).unwrap();
        pending.persist_blocking(Covers::through(index)).unwrap();
    }

    fn restore(&self, point: Point) -> cairnlog::Result<StoreSet> {
        let (dir, options) =
            (format!("/copy-{}", self.sim.operations()), small(self.sim.process()));
        self.backups.restore_to_blocking(point, &dir, options.clone())?;
        StoreSet::open_blocking(dir, options)
    }

    /// The last record of `a` and of `b`, which must be the same.
    #[track_caller]
    fn last(&self, set: &StoreSet) -> u64 {
        let [a, b] = ["a", "b"].map(|name| set.store_blocking(name, options()).unwrap());
        let last = a.journal().next_index() - 1;
        assert!([a, b].iter().all(|store| recover(&self.sim, store) == state(last)));
        last
    }
}

#[test]
fn a_backup_beside_the_writers_divides_no_batch_and_adds_no_record() {
    let shop = Shop::new();
    (0..20).for_each(|_| _ = shop.sell());
    shop.snapshot("a", 12);
    shop.set.store_blocking("topic", options().stateless(true).label("t")).unwrap();
    let (set, stores) = (shop.set.clone(), [shop.store("a"), shop.store("b")]);
    let writing = shop.disk.spawn_task(async move {
        for index in 21..=120 {
            let batches =
                stores.iter().map(|it| (it.journal(), Batch::new().append(&record(index))));
            set.write(batches).await.unwrap();
        }
    });
    let created = shop.backups.create_set_blocking(&shop.set).unwrap();
    shop.disk.block_on(writing);
    assert_eq!(created.backup.members.unwrap(), ["a", "b", "topic"]);
    assert_eq!(shop.last(&shop.set), 120);

    let restored = shop.restore(Point::Latest).unwrap();
    assert!((20..120).contains(&shop.last(&restored)));
    assert_eq!(restored.store_blocking("a", options()).unwrap().journal().indexes().start, 13);
    assert!(restored.store_blocking("topic", options().label("t")).unwrap().is_stateless());
    assert_eq!(kind(shop.restore(Point::Index(5))), Some(ErrorKind::InvalidInput));
}

#[test]
fn a_set_is_restored_to_any_time_also_between_two_cuts() {
    let shop = Shop::new();
    let mut times = vec![shop.sell(), shop.sell()];
    let archiver = shop.backups.archive_set(&shop.set, ArchiverOptions::default());
    for round in 0..3 {
        archiver.flush_blocking().unwrap();
        times.extend([shop.sell(), shop.sell(), shop.sell()]);
        if round == 1 {
            shop.snapshot("b", 7);
        }
    }
    archiver.stop_blocking().unwrap();
    for (time, last) in times.iter().zip(1..) {
        assert_eq!(shop.last(&shop.restore(Point::Time(*time)).unwrap()), last);
    }
    let refusal = shop.restore(Point::Time(times[0] - Duration::from_secs(1))).unwrap_err();
    assert!(refusal.to_string().contains("the earliest is"), "{refusal}");
}

#[test]
fn where_a_time_could_divide_a_batch_the_set_goes_back_to_the_cut() {
    let with_a_value = |_: SystemTime| Batch::new().set_value("count", "2");
    let out_of_order = |now: SystemTime| {
        Batch::new().append(Entry::new("x").time(now + Duration::from_secs(9))).append("y")
    };
    for share in [with_a_value, out_of_order] {
        let shop = Shop::new();
        let ([a, c], _) = (["a", "c"].map(|name| shop.store(name)), shop.sell());
        let archiver = shop.backups.archive_set(&shop.set, ArchiverOptions::default());
        archiver.flush_blocking().unwrap();
        shop.sim.advance(Duration::from_millis(10));
        let time = shop.sim.clock();
        shop.set
            .write_blocking([(a.journal(), Batch::new().append("z")), (c.journal(), share(time))])
            .unwrap();
        shop.sell();
        archiver.stop_blocking().unwrap();
        let restored = shop
            .backups
            .restore_to_blocking(Point::Time(time), "/copy", small(shop.sim.process()))
            .unwrap();
        assert!(restored.as_of.unwrap() < time);
        assert_eq!(
            shop.last(&StoreSet::open_blocking("/copy", small(shop.sim.process())).unwrap()),
            1
        );
    }
}

#[test]
fn members_come_and_go_in_the_archive_and_one_is_restored_alone() {
    let shop = Shop::new();
    shop.sell();
    let mut archiver = shop.backups.archive_set(&shop.set, ArchiverOptions::default());
    let mut times = Vec::new();
    for life in ["first", "second"] {
        archiver.flush_blocking().unwrap();
        let journal = shop.store("guest").journal().clone();
        journal
            .write_blocking(
                Batch::new().start_at(7).append(life).append("more").set_value("life", life),
            )
            .unwrap();
        times.push(shop.sim.clock());
        archiver.stop_blocking().unwrap();
        times.push(shop.sell());
        shop.set.remove_blocking("guest").unwrap();
        archiver = shop.backups.archive_set(&shop.set, ArchiverOptions::default());
    }
    archiver.stop_blocking().unwrap();
    assert_eq!(shop.backups.list_blocking().unwrap().len(), 1);
    assert_eq!(shop.restore(Point::Latest).unwrap().members(), ["a", "b"]);

    let guest = shop.backups.clone().member("guest");
    let id = guest.list_blocking().unwrap()[0];
    for deleted in [
        guest.delete_blocking(id),
        guest.keep_newest_blocking(0),
        guest.keep_within_blocking(std::time::Duration::ZERO),
    ] {
        assert_eq!(kind(deleted), Some(ErrorKind::InvalidInput));
    }
    assert_eq!(
        Vec::from_iter(guest.spans_blocking().unwrap().into_iter().map(|it| it.indexes)),
        [7..9, 7..9]
    );
    for (point, life, end) in [
        (Point::Time(times[0]), "first", 9),
        (Point::Index(7), "second", 8),
        (Point::Latest, "second", 9),
    ] {
        let store = restore_to(&shop.sim, &guest, point).unwrap();
        assert_eq!(
            (store.journal().indexes(), store.journal().value("life").unwrap()),
            (7..end, life.into())
        );
        assert_eq!(store.journal().get(7).unwrap().data(), life);
    }
    let whole = shop.restore(Point::Time(times[3])).unwrap();
    assert_eq!(
        whole.store_blocking("guest", options()).unwrap().journal().get(7).unwrap().data(),
        "second"
    );
    assert_eq!(
        kind(restore_to(&shop.sim, &guest.member("nobody"), Point::Latest)),
        Some(ErrorKind::NotFound)
    );
}

#[test]
fn a_member_that_is_reset_begins_a_new_backup_of_the_set() {
    let shop = Shop::new();
    shop.sell();
    let topic = shop.set.store_blocking("topic", options().stateless(true)).unwrap();
    topic.journal().append_blocking("old").unwrap();
    let archiver = shop.backups.archive_set(&shop.set, ArchiverOptions::default());
    archiver.flush_blocking().unwrap();
    topic
        .journal()
        .write_blocking(Batch::new().reset(cairnlog::Base::new(40, 2)).append("new"))
        .unwrap();
    shop.sell();
    archiver.flush_blocking().unwrap();
    assert_eq!(topic.stats().archiver.unwrap().gaps, 1);
    let restored = shop.restore(Point::Latest).unwrap();
    assert_eq!(shop.last(&restored), 2);
    assert_eq!(restored.store_blocking("topic", options()).unwrap().journal().indexes(), 41..42);
}

#[test]
fn a_member_that_was_removed_between_two_backups_is_there_at_a_time_before() {
    let shop = Shop::new();
    shop.sell();
    shop.store("guest").journal().append_blocking("here").unwrap();
    shop.backups.create_set_blocking(&shop.set).unwrap();
    let time = shop.sell();
    shop.sell();
    shop.set.remove_blocking("guest").unwrap();
    shop.backups.create_set_blocking(&shop.set).unwrap();
    let restored = shop.restore(Point::Time(time)).unwrap();
    assert_eq!((shop.last(&restored), restored.members().len()), (1, 3));
}

#[test]
fn a_backup_is_not_divided_between_a_record_and_a_value_of_its_batch() {
    let shop = Shop::new();
    let time = shop.sell();
    shop.sim.advance(Duration::from_secs(1));
    let [a, c] = ["a", "c"].map(|name| shop.store(name));
    let (record, value) = (Batch::new().append("z"), Batch::new().set_value("count", "2"));
    shop.set.write_blocking([(a.journal(), record), (c.journal(), value)]).unwrap();
    shop.backups.create_set_blocking(&shop.set).unwrap();
    assert_eq!(kind(shop.restore(Point::Time(time))), Some(ErrorKind::NotFound));
}

#[test]
fn a_single_backup_hides_no_time_that_the_archive_has() {
    let shop = Shop::new();
    shop.sell();
    let archiver = shop.backups.archive_set(&shop.set, ArchiverOptions::default());
    archiver.flush_blocking().unwrap();
    shop.backups.create_set_blocking(&shop.set).unwrap();
    let time = shop.sell();
    shop.sell();
    archiver.stop_blocking().unwrap();
    assert_eq!(shop.last(&shop.restore(Point::Time(time)).unwrap()), 2);
}

#[test]
fn of_two_archivers_the_one_that_went_further_counts_whatever_the_clock_says() {
    let shop = Shop::new();
    let [first, second] = [(); 2].map(|()| {
        shop.sell();
        let archiver = shop.backups.archive_set(&shop.set, ArchiverOptions::default());
        archiver.flush_blocking().map(|()| archiver).unwrap()
    });
    second.stop_blocking().unwrap();
    shop.sim.set_clock(shop.sim.clock() - Duration::from_secs(3600));
    shop.sell();
    first.stop_blocking().unwrap();
    assert_eq!(shop.last(&shop.restore(Point::Latest).unwrap()), 3);
}
