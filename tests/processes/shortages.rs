//! The process runs out of descriptors, threads or memory, and then has them again.

use std::fs::File;
use std::thread::sleep;
use std::time::Duration;

use cairnlog::{Batch, Budget, Covers, Disk, Io, Options, Store};
use futures_lite::future::block_on;
use rustix::process::Resource;

use crate::child::alone;
use crate::limit::{can_limit_threads, lower, memory};

const RECORD: [u8; 10_000] = [7; 10_000];

fn options() -> Options {
    Options::default().segment_size(64 << 10).cache_bytes(0).budget(Budget::default())
}

fn fill(store: &Store, count: usize) -> cairnlog::Result<()> {
    (0..count).try_for_each(|_| store.journal().append_blocking(&RECORD).map(drop))
}

/// Closes `store`, and checks that it is sound and holds `count` records.
#[track_caller]
fn check(store: &Store, count: usize) {
    assert!(store.health().is_sound(), "{}", store.health());
    store.close_blocking().unwrap();
    let report = cairnlog::verify_blocking(store.dir(), options(), Default::default()).unwrap();
    assert!(report.is_sound() && report.kept().end == count as u64 + 1, "{report:?}");
}

#[test]
fn without_descriptors_a_store_refuses_by_name_and_then_goes_on() {
    alone(|| {
        for io in [Io::Auto, Io::Blocking] {
            let dir = tempfile::tempdir().unwrap();
            let store = Store::open_blocking(dir.path(), options().io(io)).unwrap();
            let snapshotter = store.recover_blocking().unwrap().snapshotter;
            let lowered = lower(Resource::Nofile, 0);
            fill(&store, 1).unwrap();
            sleep(Duration::from_millis(1200));
            let refusals = [fill(&store, 10).err(), {
                let pending = snapshotter.begin_blocking();
                pending.and_then(|pending| pending.persist_blocking(Covers::through(1))).err()
            }];
            for refusal in refusals.map(Option::unwrap) {
                assert!(refusal.to_string().contains("os error 24"), "{refusal}");
            }
            assert_eq!(store.journal().indexes(), 1..6);
            drop(lowered);
            fill(&store, 20).unwrap();
            snapshotter.begin_blocking().unwrap().persist_blocking(Covers::through(1)).unwrap();
            check(&store, 25);
        }
    });
}

#[test]
fn descriptors_that_are_cached_for_reading_give_way_to_a_roll() {
    alone(|| {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open_blocking(dir.path(), options().mmap(false)).unwrap();
        fill(&store, 100).unwrap();
        (1..=100).for_each(|index| drop(store.journal().get(index).unwrap()));
        let lowered = lower(Resource::Nofile, 100);
        let taken: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        fill(&store, 30).unwrap();
        drop((taken, lowered));
        check(&store, 130);
    });
}

#[test]
fn without_threads_small_and_large_commits_wait_and_then_go_on() {
    alone(|| {
        if !can_limit_threads() {
            return;
        }
        for io in [Io::Uring, Io::Auto, Io::Blocking] {
            let Ok(disk) = Disk::new(io).inspect_err(|error| eprintln!("skipped: {error}")) else {
                continue;
            };
            let dir = tempfile::tempdir().unwrap();
            let store = Store::open_blocking(dir.path(), options().disk(disk)).unwrap();
            let (send, receive) = std::sync::mpsc::channel();
            let lifter = std::thread::spawn(move || {
                let lowered = receive.recv().unwrap();
                sleep(Duration::from_secs(1));
                drop(lowered);
            });
            send.send(lower(Resource::Nproc, 1)).unwrap();
            for len in [100, 300 << 10].repeat(5) {
                block_on(store.journal().append(&vec![7; len])).unwrap();
            }
            check(&store, 10);
            lifter.join().unwrap();
        }
    });
}

#[test]
fn a_record_of_256_mib_is_written_without_a_second_copy_or_is_refused() {
    const LEN: usize = 256 << 20;
    alone(|| {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open_blocking(dir.path(), options()).unwrap();
        let (journal, record) = (store.journal(), vec![0; LEN]);
        // The threads that will be needed take address space too.
        block_on(journal.append(&record[..1 << 20])).unwrap();

        let lowered = lower(Resource::As, memory("VmSize") + LEN as u64 / 2);
        let refusal = block_on(journal.write(Batch::new().append(&record))).unwrap_err();
        assert!(refusal.to_string().contains("memory"), "{refusal}");
        drop(lowered);

        let lowered = lower(Resource::As, memory("VmSize") + LEN as u64 * 3 / 2);
        assert_eq!(block_on(journal.append(&record)).unwrap(), 2);
        drop(lowered);
        assert_eq!(journal.get(2).unwrap().data().len(), LEN);
    });
}
