//! Healing a store or a set while it runs.

use std::time::Duration;

use cairnlog::sim::{Config, Sim, tiny_shared_size};
use cairnlog::{Batch, ErrorKind, Health, Store, StoreSet};
use futures_lite::future;

use super::*;

#[test]
fn what_the_scrub_finds_is_healed_and_forgotten_while_records_stay_held() {
    let sim = pair();
    let disk = sim.process();
    let store = Store::open_blocking(DIR, replica(&disk)).unwrap();
    let held = store.journal().get(99).unwrap();
    flip(&sim, DIR, 100, DATA);
    sim.remove(&segments(&sim, DIR)[0]).unwrap();
    assert!(store.heal_blocking(from_peer(&disk)).unwrap().parts().is_empty());

    assert_eq!(store.scrub_blocking().unwrap().len(), 2);
    assert!(matches!(store.health(), Health::Damaged(_)));
    let healed = store.heal_blocking(from_peer(&disk)).unwrap();
    assert!(healed.is_sound() && healed.rewritten().len() == 2, "{healed:?}");
    assert!(store.health().is_sound() && store.scrub_blocking().unwrap().is_empty());
    append(&store, LAST + 5);
    assert_has_all(&store, LAST + 5);
    assert_eq!(held.data(), &data(99));
}

#[test]
fn what_a_read_finds_in_the_active_segment_is_healed_as_soon_as_a_peer_can_be_had() {
    let sim = pair();
    let disk = sim.process();
    let store = Store::open_blocking(DIR, replica(&disk)).unwrap();
    flip(&sim, DIR, LAST - 10, DATA);
    let mut attempts = 0;
    let keep = store.keep_healed(|| {
        attempts += 1;
        future::ready(if attempts < 3 { Healer::new() } else { from_peer(&disk) })
    });
    let read = async {
        disk.delay(Duration::from_secs(60)).await;
        assert_eq!(
            store.journal().read(.., usize::MAX).await.unwrap_err().kind(),
            ErrorKind::Damaged
        );
        disk.delay(Duration::from_secs(60)).await;
        assert_eq!(store.journal().read(.., usize::MAX).await.unwrap().len() as u64, LAST);
        store.close().await.unwrap();
    };
    disk.block_on(future::zip(keep, read));
    assert_eq!(attempts, 3);
    assert_whole(&sim, LAST);
}

/// A set in `dir` whose member `a` has the usual records, most of them in segments of its own.
fn set_in(disk: &Disk, dir: &str) -> (StoreSet, Store) {
    let set = StoreSet::open_blocking(dir, tiny_shared_size(replica(disk), 128 << 10)).unwrap();
    let store = set.store_blocking("a", replica(disk)).unwrap();
    append(&store, LAST);
    store.journal().write_blocking(Batch::new().commit_through(LAST)).unwrap();
    (set, store)
}

#[test]
fn a_member_that_does_not_open_is_healed_while_the_others_run() {
    let sim = Sim::with(Config::new(0).in_order());
    let disk = sim.process();
    let ((set, store), _peer) = (set_in(&disk, DIR), set_in(&disk, PEER));
    let other = set.store_blocking("b", replica(&disk)).unwrap();
    store.close_blocking().unwrap();
    sim.remove(&segments(&sim, "/data/stores/a")[0]).unwrap();
    assert_eq!(set.store_blocking("a", replica(&disk)).unwrap_err().kind(), ErrorKind::Damaged);

    let healed = set.heal_blocking(from_peer(&disk).member("a")).unwrap();
    assert!(healed.is_sound() && healed.parts()[0].member() == Some("a"), "{healed:?}");
    assert_has_all(&set.store_blocking("a", replica(&disk)).unwrap(), LAST);
    other.journal().append_blocking("still here").unwrap();
}

#[test]
fn a_set_that_is_kept_healed_outlives_damage_that_its_mover_meets() {
    let sim = Sim::with(Config::new(0).in_order());
    let disk = sim.process();
    let ((set, store), _peer) = (set_in(&disk, DIR), set_in(&disk, PEER));
    sim.advance(Duration::from_secs(2));
    flip(&sim, "/data/shared", LAST - 1, DATA);
    let write = async {
        for index in LAST + 1..=2 * LAST {
            store.journal().append(Entry::new(&data(index)).term(term_of(index))).await.unwrap();
            disk.delay(Duration::from_millis(50)).await;
        }
    };
    disk.block_on(future::or(set.keep_healed(|| future::ready(from_peer(&disk))), write));
    assert!(set.health().is_sound() && is_sound(&sim));
    assert_has_all(&store, 2 * LAST);
}
