//! Full disks, failed syncs and other processes, on the simulated disk.

use std::time::Duration;

use cairnlog_disk::internal::{SimExt, SimFilesExt};
use cairnlog_disk::sim::{Fault, OpKind, Rule, Sim};
use cairnlog_snapshot::internal::SnapshotExt;
use cairnlog_snapshot::{ErrorKind, Options, Snapshots};

use crate::simulated::*;
use crate::support::quiet;

#[test]
fn a_disk_that_fills_again_and_again_leaks_nothing() {
    let sim = Sim::new(1);
    let ((disk, leader), (own, node)) = (open(&sim, "/l"), open(&sim, "/f"));
    take(&own, &node, 1, 10).unwrap();
    let snapshot = take(&disk, &leader, 3, 20_000).unwrap();
    let attempts: [&dyn Fn() -> _; 2] =
        [&|| take(&own, &node, 2, 20_000).map(drop), &|| send(&disk, &snapshot, &node).0.map(drop)];
    for attempt in attempts {
        let used = sim.used_space();
        for n in 0.. {
            sim.inject(Rule::new(Fault::NoSpace).nth(n).rate(1.0));
            let result = attempt();
            sim.clear_faults();
            let Err(error) = result else {
                assert!(n > 10);
                break;
            };
            assert_eq!(error.kind(), ErrorKind::DiskFull, "{error}");
            assert_eq!((sim.list("/f/pending").unwrap(), sim.used_space()), (vec![], used));
        }
    }
}

#[test]
fn a_full_disk_opens_and_deletes() {
    let sim = Sim::new(1);
    let (disk, node) = open(&sim, "/f");
    let id = take(&disk, &node, 1, 10).unwrap().id();
    node.close_blocking().unwrap();
    sim.set_capacity(Some(0));
    open(&sim, "/f").1.delete_blocking(id).unwrap();
    assert_eq!(sim.files("/f").unwrap().len(), 1, "the lock file");
}

#[test]
fn an_interrupted_transfer_gives_way_to_one_that_needs_its_space() {
    let sim = Sim::new(1);
    let ((disk, leader), (_, node)) = (open(&sim, "/l"), open(&sim, "/f"));
    let stream = crate::support::stream_of(&take(&disk, &leader, 1, 500_000).unwrap());
    crate::support::receive_stream(&node, &stream[..stream.len() - 1]).unwrap_err();
    let newer = take(&disk, &leader, 2, 500_000).unwrap();
    sim.set_capacity(Some(sim.used_space() + 100_000));
    send(&disk, &newer, &node).0.unwrap();
}

#[test]
fn a_failed_sync_of_snapshots_lasts_and_one_in_pending_does_not() {
    let sim = Sim::new(1);
    let (disk, node) = open(&sim, "/f");
    sim.inject(Rule::new(Fault::EIO).on(OpKind::SyncDir).path("take-"));
    assert_eq!(take(&disk, &node, 1, 10).unwrap_err().kind(), ErrorKind::Io);
    take(&disk, &node, 1, 10).unwrap();
    assert!(node.failure().is_none());

    sim.inject(Rule::new(Fault::EIO).on(OpKind::SyncDir).path("/f/snapshots"));
    assert_eq!(take(&disk, &node, 2, 10).unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(node.failed_blocking().unwrap().kind(), ErrorKind::Failed);
    assert_eq!(take(&disk, &node, 3, 10).unwrap_err().kind(), ErrorKind::Failed);
    assert_eq!(node.latest().unwrap().unwrap().id().index(), 1);
    assert_eq!(node.close_blocking().unwrap_err().kind(), ErrorKind::Failed);
    assert_eq!(audit(&sim, "/f"), [1, 2]);
}

#[test]
fn the_scrub_sees_damage_beneath_the_cache() {
    let sim = Sim::new(1);
    let (disk, node) = open(&sim, "/f");
    let snapshot = take(&disk, &node, 1, 10).unwrap();
    sim.flip_bit_beneath_cache(snapshot.dir().join("shared"), 5, 0).unwrap();
    assert_eq!(
        disk.block_on(snapshot.scrub().step(u64::MAX)).unwrap_err().kind(),
        ErrorKind::Damaged
    );
}

#[test]
fn a_pinned_snapshot_goes_once_its_reader_has_and_then_all_is_idle() {
    let sim = Sim::new(1);
    let (disk, node) = open(&sim, "/f");
    take(&disk, &node, 1, 10).unwrap();
    let other = sim.process();
    let _reader =
        Snapshots::open_blocking("/f", Options::default().read_only(true).disk(other.clone()))
            .unwrap();
    take(&disk, &node, 2, 10).unwrap();
    sim.advance(Duration::from_secs(60));
    assert_eq!(node.list().len(), 2);
    sim.kill(&other);
    sim.advance(Duration::from_secs(6));
    let operations = sim.operations();
    sim.advance(Duration::from_secs(600));
    assert_eq!((node.list().len(), sim.operations()), (1, operations));
}

#[test]
fn a_reader_finds_a_whole_snapshot_whenever_the_writer_replaces_it() {
    for n in 0.. {
        let sim = Sim::new(n);
        let (disk, node) = open(&sim, "/f");
        take(&disk, &node, 1, 10).unwrap();
        let (other, writer, mut seen) = (sim.process(), node.clone(), 0);
        let reader_id = other.process_id();
        sim.set_hook(move |_, op| {
            seen += u64::from(op.process == reader_id);
            if op.process == reader_id && seen == n + 1 {
                take(&disk, &writer, 2, 10).unwrap();
            }
        });
        let reader =
            Snapshots::open_blocking("/f", Options::default().read_only(true).disk(other.clone()))
                .unwrap();
        reader.latest().unwrap().unwrap().verify_blocking(quiet()).unwrap();
        if node.stats().persisted == 1 {
            assert!(n > 10);
            break;
        }
    }
}

#[test]
fn a_dropped_persist_or_receive_leaves_a_whole_snapshot_or_none() {
    use futures_lite::future::or;
    for n in 0..150 {
        let sim = Sim::new(n);
        let ((disk, leader), (_, node)) = (open(&sim, "/l"), open(&sim, "/f"));
        let stream = crate::support::stream_of(&take(&disk, &leader, 2, 10).unwrap());
        let pending = node.begin_blocking().unwrap();
        write(&disk, &pending.dir().join("state"), b"abc").unwrap();
        let both = async {
            pending.persist(cairnlog_snapshot::Covers::through(1)).await.unwrap();
            node.receive(&stream[..], Vec::new(), quiet(), |received| received.persist())
                .await
                .unwrap();
        };
        disk.block_on(or(disk.delay(Duration::from_micros(n * 40)), both));
        if n % 2 == 0 {
            sim.run_until_idle();
            crate::support::receive_stream(&node, &stream).unwrap();
            assert_eq!(sim.list("/f/pending").unwrap(), []);
        }
        node.close_blocking().unwrap();
        let operations = sim.operations();
        sim.advance(Duration::from_secs(60));
        assert_eq!(sim.operations(), operations, "work went on after the close");
        let listed: Vec<_> = node.list().iter().map(|info| info.id().index()).collect();
        assert_eq!(audit(&sim, "/f"), listed);
    }
}

#[test]
fn a_history_replays_exactly() {
    let run = || {
        let sim = Sim::new(7);
        let ((disk, leader), (_, node)) = (open(&sim, "/l"), open(&sim, "/f"));
        (1..4).for_each(|n| {
            drop(send(&disk, &take(&disk, &leader, n, 5000).unwrap(), &node).1.unwrap())
        });
        sim.trace()
    };
    assert_eq!(run(), run());
}

/// Changes a file by the polynomial of CRC32C, which leaves that checksum as it was.
fn alter_unseen(sim: &Sim, path: &std::path::Path) {
    let mut bytes = sim.read(path).unwrap();
    let crc = crc32c::crc32c(&bytes);
    bytes.iter_mut().zip([0xf1, 0x76, 0xec, 0x05, 0x01]).for_each(|(byte, by)| *byte ^= by);
    assert_eq!(crc32c::crc32c(&bytes), crc);
    sim.write_at(path, &bytes, 0).unwrap();
}

#[test]
fn a_change_that_the_block_checksums_miss_fails_the_hash() {
    let sim = Sim::new(0);
    let (disk, node) = open(&sim, "/f");
    let snapshot = take(&disk, &node, 1, 100).unwrap();
    alter_unseen(&sim, &snapshot.dir().join("a/new"));
    assert_eq!(snapshot.verify_blocking(quiet()).unwrap_err().kind(), ErrorKind::Damaged);
}

#[test]
fn a_resume_keeps_no_file_that_was_altered_or_has_grown() {
    for grown in [false, true] {
        let sim = Sim::new(0);
        let ((disk, leader), (_, follower)) = (open(&sim, "/l"), open(&sim, "/f"));
        let snapshot = take(&disk, &leader, 1, 100).unwrap();
        let mut receiver = follower.receiver(quiet());
        let chunks = crate::support::chunks_of(&snapshot, 4096).into_iter();
        chunks.for_each(|chunk| receiver.accept_blocking(chunk).unwrap());
        sim.run_until_idle();
        drop(receiver);
        let left = format!("/f/pending/receive-{}/data/a/new", snapshot.hash());
        match grown {
            true => sim.set_len(left, 101).unwrap(),
            false => alter_unseen(&sim, left.as_ref()),
        }
        send(&disk, &snapshot, &follower).1.unwrap();
        follower.close_blocking().unwrap();
        assert_eq!(audit(&sim, "/f"), [1]);
    }
}

#[test]
fn a_snapshot_under_anothers_name_is_damaged() {
    let sim = Sim::new(0);
    let (disk, node) = open(&sim, "/f");
    let id = take(&disk, &node, 1, 100).unwrap().id();
    node.close_blocking().unwrap();
    sim.rename(format!("/f/snapshots/{id}"), "/f/snapshots/9-1-9-9").unwrap();
    assert_eq!(open(&sim, "/f").1.latest().unwrap_err().kind(), ErrorKind::Damaged);
}
