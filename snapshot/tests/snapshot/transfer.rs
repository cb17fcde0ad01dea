//! Chunks and streams between two directories.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use cairnlog_snapshot::internal::SnapshotExt;
use cairnlog_snapshot::{Chunk, Error, ErrorKind, PersistOutcome, Progress, Received};

use crate::support::*;

#[test]
fn the_trees_are_identical_whatever_the_chunk_size_and_order() {
    let leader = Node::new();
    let snapshot = leader.take_with(1, write_awkward_tree);
    let mut rng = fastrand::Rng::with_seed(1);
    for size in [300, 65_537, MIB, 16 * MIB] {
        let (follower, mut chunks) = (Node::new(), chunks_of(&snapshot, size));
        assert!(chunks.iter().all(|chunk| chunk.to_bytes().len() <= size + 80));
        chunks.extend(chunks_of(&snapshot, 700_001).into_iter().step_by(2));
        rng.shuffle(&mut chunks);
        let mut receiver = follower.receiver(quiet());
        for chunk in chunks {
            receiver.accept_blocking(Chunk::from_bytes(chunk.to_bytes()).unwrap()).unwrap();
        }
        // Only so much is kept of what overtakes the manifest.
        assert!(receiver.is_complete() || size == 300);
        let mut reader = snapshot.chunks(MIB);
        reader.select(receiver.missing());
        while let Some(chunk) = reader.read_blocking().unwrap() {
            receiver.accept_blocking(chunk).unwrap();
        }
        let received = receiver.finish_blocking().unwrap();
        assert!(follower.list().is_empty());
        assert_eq!(tree(received.persist_blocking().unwrap().snapshot.dir()), tree(snapshot.dir()));
        assert!(follower.names_in("pending").is_empty());
    }
}

#[test]
fn a_reader_starts_anywhere() {
    let leader = Node::new();
    let snapshot = leader.take(1, 2 * MIB);
    let mut reader = snapshot.chunks(10);
    reader.seek(snapshot.manifest_bytes().len() as u64 + MIB as u64 - 3);
    let mut read = || reader.read_blocking().unwrap().unwrap().to_bytes().slice(80..);
    let bytes = [read(), read()].concat();
    assert_eq!(bytes, noise(1, 2 * MIB)[MIB - 3..][..bytes.len()]);
    reader.seek(reader.total());
    assert!(reader.read_blocking().unwrap().is_none());
}

#[test]
fn held_files_are_linked_not_sent() {
    let (leader, mut follower) = (Node::new(), Node::new());
    let first = leader.take(1, 2 * MIB);
    deliver(&first, &follower);
    follower.reopen();
    let second = leader.take_linking(2, &first, 1000);
    assert_eq!(deliver(&second, &follower), second.manifest_bytes().len() as u64 + 1000);
    let copy = follower.latest().unwrap().unwrap();
    assert_eq!(fs::metadata(copy.dir().join("state")).unwrap().nlink(), 2);
    follower.take_linking(3, &copy, 7);
    assert_eq!(follower.stats().bytes_hashed, 7);
}

#[test]
fn half_a_transfer_resumes_after_a_restart_from_a_new_leader() {
    let (leader, next_leader, mut follower) = (Node::new(), Node::new(), Node::new());
    let snapshot = leader.take(1, 6 * MIB);
    deliver(&snapshot, &next_leader);
    let cut = receive_stream(&follower, &stream_of(&snapshot)[..4 * MIB + 4096]);
    assert_eq!(cut.unwrap_err().kind(), ErrorKind::BadStream);
    follower.reopen();
    flip(&follower.path(&format!("pending/receive-{}/data/state", snapshot.hash())), MIB as u64);
    assert_eq!(deliver(&next_leader.latest().unwrap().unwrap(), &follower), 3 * MIB as u64);
    assert!(follower.names_in("pending").is_empty());
}

#[test]
fn a_resume_never_writes_into_a_linked_file() {
    let (leader, follower) = (Node::new(), Node::new());
    let first = leader.take(1, 2 * MIB);
    deliver(&first, &follower);
    let second = leader.take_linking(2, &first, MIB);
    receive_stream(&follower, &stream_of(&second)[..MIB / 2]).unwrap_err();
    let held = follower.path("snapshots/1-1-1-1/data/state");
    flip(&held, 0);
    let evidence = fs::read(&held).unwrap();
    assert_eq!(deliver(&second, &follower), 3 * MIB as u64);
    assert!(fs::read(&held).unwrap() == evidence && follower.list()[0].damage().is_some());
}

#[test]
fn a_new_transfer_takes_over_from_a_stalled_one() {
    let (leader, follower) = (Node::new(), Node::new());
    let snapshot = leader.take(1, 3 * MIB);
    let (mut stalled, chunks) = (follower.receiver(quiet()), chunks_of(&snapshot, MIB));
    chunks[..3].iter().for_each(|chunk| stalled.accept_blocking(chunk.clone()).unwrap());
    deliver(&snapshot, &follower);
    stalled.accept_blocking(chunks[3].clone()).unwrap();
    assert_eq!(stalled.finish_blocking().unwrap_err().kind(), ErrorKind::Aborted);
    follower.latest().unwrap().unwrap().verify_blocking(quiet()).unwrap();
}

#[test]
fn an_unpersisted_received_blocks_no_other_transfer() {
    let (leader, follower) = (Node::new(), Node::new());
    let snapshot = leader.take(1, 10);
    let keep = |received| async { Ok(received) };
    let waiting = follower.receive_blocking(&stream_of(&snapshot)[..], Vec::new(), quiet(), keep);
    deliver(&snapshot, &follower);
    assert_eq!(waiting.unwrap().persist_blocking().unwrap().outcome, PersistOutcome::Existing);
    assert!(follower.names_in("pending").is_empty());
}

#[test]
fn only_a_few_interrupted_transfers_are_kept_and_only_until_superseded() {
    let (leader, follower) = (Node::new(), Node::new());
    for index in 1..=6 {
        receive_stream(&follower, &stream_of(&leader.take(index, 1000))[..900]).unwrap_err();
    }
    assert_eq!(follower.names_in("pending").len(), 3);
    follower.take(5, 1);
    assert_eq!(follower.names_in("pending").len(), 1);
    follower.take(7, 1);
    assert!(follower.names_in("pending").is_empty());
}

#[test]
fn the_last_chunk_or_all_again_after_the_install_is_done() {
    let (leader, follower) = (Node::new(), Node::new());
    let (older, snapshot) = (leader.take(1, MIB), leader.take(2, 2 * MIB));
    deliver(&snapshot, &follower);
    let mut receiver = follower.receiver(quiet());
    receiver.accept_blocking(chunks_of(&snapshot, MIB).pop().unwrap()).unwrap();
    assert!(receiver.is_complete() && receiver.missing().is_empty());
    assert_eq!(
        receiver.finish_blocking().unwrap().persist_blocking().unwrap().outcome,
        PersistOutcome::Existing
    );
    assert_eq!(deliver(&snapshot, &follower), 0);
    assert_eq!(
        receive_stream(&follower, &stream_of(&snapshot)).unwrap().outcome,
        PersistOutcome::Existing
    );
    let (sent, received) = send(&older, &follower);
    assert_eq!(sent.unwrap().skipped, MIB as u64);
    assert_eq!(received.unwrap().outcome, PersistOutcome::Superseded);
    assert!(follower.indexes() == [2] && follower.names_in("pending").is_empty());
}

#[test]
fn chunks_of_two_snapshots_with_one_id_are_never_mixed() {
    let (a, b, follower) = (Node::new(), Node::new(), Node::new());
    let ours = a.take(1, 5000);
    let theirs = b.take_with(1, |dir| fs::write(dir.join("state"), noise(99, 5000)).unwrap());
    let mut receiver = follower.receiver(quiet());
    for (own, foreign) in chunks_of(&ours, 100).into_iter().zip(chunks_of(&theirs, 100)) {
        receiver.accept_blocking(own).unwrap();
        assert_eq!(receiver.accept_blocking(foreign).unwrap_err().kind(), ErrorKind::BadStream);
    }
    let persisted = receiver.finish_blocking().unwrap().persist_blocking().unwrap();
    assert_eq!(tree(persisted.snapshot.dir()), tree(ours.dir()));
}

#[test]
fn a_listener_that_registers_late_hears_the_start_then_the_end() {
    let (leader, follower) = (Node::new(), Node::new());
    let mut receiver = follower.receiver(quiet());
    for chunk in chunks_of(&leader.take(1, 10), MIB) {
        receiver.accept_blocking(chunk).unwrap();
    }
    let mut during = follower.listen();
    receiver.finish_blocking().unwrap().persist_blocking().unwrap();
    assert_eq!(heard(&mut during), ["started 1", "persisted 1", "ended 1 Ok(())"]);
    assert_eq!(heard(&mut follower.listen()), ["persisted 1", "started 1", "ended 1 Ok(())"]);
    receive_stream(&follower, &stream_of(&leader.take(2, 1000))[..900]).unwrap_err();
    assert_eq!(heard(&mut during), ["started 2", "ended 2 Err(BadStream)"]);
}

#[test]
fn a_snapshot_sent_again_heals_damage_that_nobody_had_found() {
    let (leader, follower) = (Node::new(), Node::new());
    let snapshot = leader.take_with(1, write_awkward_tree);
    deliver(&snapshot, &follower);
    flip(&follower.path("snapshots/1-1-1-1/data/a/x"), 3);
    assert_eq!(deliver(&snapshot, &follower), 10);
    flip(&follower.path("snapshots/1-1-1-1/manifest"), 30);
    assert_eq!(deliver(&snapshot, &follower), 0);
    assert_eq!(follower.names_in("quarantine").len(), 2);
    follower.latest().unwrap().unwrap().verify_blocking(quiet()).unwrap();
}

#[test]
fn the_sender_never_sends_damage_and_says_why() {
    let (leader, follower) = (Node::new(), Node::new());
    let snapshot = leader.take(1, 3 * MIB);
    flip(&snapshot.dir().join("state"), 2 * MIB as u64);
    let (sent, received) = send(&snapshot, &follower);
    assert_eq!(sent.unwrap_err().damage().unwrap().offset(), 2 * MIB as u64);
    assert!(received.unwrap_err().to_string().contains("state is damaged"));
    assert!(leader.latest().is_err() && follower.list().is_empty());
}

#[test]
fn the_sender_hears_that_the_install_was_refused() {
    let (leader, follower) = (Node::new(), Node::new());
    let snapshot = leader.take(1, 10);
    let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    let refuse = async |received: Received| {
        received.abort().await;
        Err::<(), _>(Error::new(ErrorKind::Conflict, "not \x1b[2J now"))
    };
    let error = std::thread::scope(|scope| {
        scope.spawn(|| follower.receive_blocking(&far, &far, quiet(), refuse).unwrap_err());
        snapshot.send_blocking(&near, &near, quiet()).unwrap_err()
    });
    assert_eq!(error.to_string(), r"the receiver refused the snapshot: not \u{1b}[2J now");
    assert!(follower.list().is_empty() && follower.names_in("pending").is_empty());
}

#[test]
fn trouble_at_the_receiver_is_not_taken_for_a_cancellation() {
    use ErrorKind::*;
    let (leader, follower) = (Node::new(), Node::new());
    let snapshot = leader.take(1, 10);
    let heard = [Io, Damaged, ReadOnly, Closed, Failed, Aborted, DiskFull].map(|kind| {
        let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
        let refuse = async |received: Received| {
            received.abort().await;
            Err::<(), _>(Error::new(kind, "no"))
        };
        std::thread::scope(|scope| {
            scope.spawn(|| follower.receive_blocking(&far, &far, quiet(), refuse).unwrap_err());
            snapshot.send_blocking(&near, &near, quiet()).unwrap_err().kind()
        })
    });
    assert_eq!(heard, [Refused, Refused, Refused, Refused, Refused, Aborted, DiskFull]);
}

#[test]
fn progress_ends_at_the_total_on_both_sides() {
    let (leader, follower) = (Node::new(), Node::new());
    let first = leader.take(1, MIB);
    deliver(&first, &follower);
    let second = leader.take_linking(2, &first, MIB);
    let seen = [(); 2].map(|()| Arc::new(Mutex::new((0, 0))));
    let [sending, receiving] = seen.clone().map(|most| {
        Progress::new(move |done, total| {
            let mut most = most.lock().unwrap();
            *most = (done, total).max(*most);
        })
    });
    let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| second.send_blocking(&near, &near, sending).unwrap());
        follower.receive_blocking(&far, &far, receiving, Received::persist).unwrap();
    });
    let total = second.chunks(1).total();
    assert_eq!(seen.map(|most| *most.lock().unwrap()), [(total, total); 2]);
}
