//! The snapshots of many groups over one connection, on the real disk.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;

use cairnlog::{Batch, Covers, ErrorKind, Result, Snapshot, StoreSet};
use cairnlog_raft::{Groups, SnapshotChannel, options};

fn node(dir: &Path, ids: &[u64]) -> Groups {
    let set = StoreSet::open_blocking(dir, options().shared_size(4 << 20)).unwrap();
    let groups = Groups::open_blocking(&set, "tests", options()).unwrap();
    groups.create_blocking(ids.iter().copied()).unwrap();
    groups
}

fn snapshot(groups: &Groups, id: u64, bytes: usize) -> Snapshot {
    let store = groups.store(id).unwrap();
    store.journal().write_blocking(Batch::new().append(b"paid 40").commit_through(1)).unwrap();
    let pending = store.recover_blocking().unwrap().snapshotter.begin_blocking().unwrap();
    std::fs::write(pending.dir().join("state"), vec![id as u8; bytes]).unwrap();
    pending.persist_blocking(Covers::through(1)).unwrap().snapshot
}

fn state(groups: &Groups, id: u64) -> Vec<u8> {
    let snapshot = groups.store(id).unwrap().latest_snapshot().unwrap().unwrap();
    std::fs::read(snapshot.dir().join("state")).unwrap()
}

/// Installs what comes in the first `budget` bytes, and answers with each note backwards.
fn serve(groups: &Groups, stream: UnixStream, budget: u64) -> Result<()> {
    let mut channel = SnapshotChannel::new((&stream).take(budget), &stream);
    while let Some(offer) = channel.offer_blocking()? {
        let Some(store) = &groups.store(offer.group) else {
            channel.refuse_blocking("no such group")?;
            continue;
        };
        channel.accept_blocking(store, |received| async move {
            store.install(received, Batch::new()).await?;
            Ok(offer.note.into_iter().rev().collect())
        })?;
    }
    Ok(())
}

/// Has `send` talk to `follower`, and gives what that came to at the follower's end.
fn connect(
    follower: &Groups,
    budget: u64,
    send: impl FnOnce(SnapshotChannel<&UnixStream, &UnixStream>),
) -> Result<()> {
    thread::scope(|scope| {
        let (near, far) = UnixStream::pair().unwrap();
        let served = scope.spawn(move || serve(follower, far, budget));
        send(SnapshotChannel::new(&near, &near));
        drop(near);
        served.join().unwrap()
    })
}

#[test]
fn one_connection_carries_each_group_and_outlives_a_refusal() {
    let dir = tempfile::tempdir().unwrap();
    let leader = node(&dir.path().join("1"), &[1, 2, 3]);
    let follower = node(&dir.path().join("2"), &[1, 3]);
    let [first, second, third] = [1, 2, 3].map(|id| snapshot(&leader, id, 5000));
    let served = connect(&follower, u64::MAX, |mut channel| {
        assert_eq!(channel.send_blocking(1, b"abc", &first).unwrap().answer, b"cba");
        let refused = channel.send_blocking(2, b"", &second).unwrap_err();
        assert!(refused.kind() == ErrorKind::Refused && refused.to_string().contains("no such"));
        let too_large = channel.send_blocking(3, &vec![0; (1 << 20) + 1], &third).unwrap_err();
        assert!(too_large.kind() == ErrorKind::TooLarge && channel.is_usable());
        assert_eq!(channel.send_blocking(3, b"", &third).unwrap().sent.skipped, 0);

        let misdirected = channel.send_blocking(3, b"", &second).unwrap_err();
        assert!(misdirected.kind() == ErrorKind::WrongLabel && !channel.is_usable());
        assert_eq!(
            channel.send_blocking(1, b"", &first).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    });
    assert_eq!(served.unwrap_err().kind(), ErrorKind::WrongLabel);
    assert_eq!([state(&follower, 1), state(&follower, 3)], [[1; 5000], [3; 5000]]);
}

#[test]
fn cut_transfer_resumes_over_a_new_connection() {
    let dir = tempfile::tempdir().unwrap();
    let (leader, follower) = (node(&dir.path().join("1"), &[7]), node(&dir.path().join("2"), &[7]));
    let snapshot = snapshot(&leader, 7, 3 << 20);
    let cut = connect(&follower, 5 << 19, |mut channel| {
        assert!(channel.send_blocking(7, b"", &snapshot).is_err() && !channel.is_usable());
    });
    cut.unwrap_err();
    let resumed = connect(&follower, 5 << 19, |mut channel| {
        assert!(channel.send_blocking(7, b"", &snapshot).unwrap().sent.skipped >= 1 << 20);
    });
    resumed.unwrap();
    assert!(state(&follower, 7) == vec![7; 3 << 20]);
}

/// An offer for group 7 with the note "hi", and its refusal with "no". These may never change.
const OFFER: &[u8] = b"CAIRNGRP\x01\0\x01\0\x02\0\0\0\x07\0\0\0\0\0\0\0\xf8\x45\x97\x1bhi";
const REFUSAL: &[u8] = b"CAIRNGRP\x01\0\x03\0\x02\0\0\0\x07\0\0\0\0\0\0\0\x2f\x9e\x0d\xb5no";

#[test]
fn version_1_of_the_frames_is_read_and_written() {
    let mut written = Vec::new();
    let mut channel = SnapshotChannel::new(OFFER, &mut written);
    assert_eq!(channel.refuse_blocking("early").unwrap_err().kind(), ErrorKind::InvalidInput);
    let offer = channel.offer_blocking().unwrap().unwrap();
    assert_eq!((offer.group, &offer.note[..]), (7, &b"hi"[..]));
    assert_eq!(channel.offer_blocking().unwrap_err().kind(), ErrorKind::InvalidInput);
    channel.refuse_blocking("no").unwrap();
    assert!(channel.offer_blocking().unwrap().is_none());
    assert_eq!(written, REFUSAL);
}

#[test]
fn spoiled_cut_or_misplaced_frame_is_an_error() {
    let error =
        |bytes: &[u8]| SnapshotChannel::new(bytes, io::sink()).offer_blocking().unwrap_err();
    for bit in 0..OFFER.len() * 8 {
        let mut spoiled = OFFER.to_vec();
        spoiled[bit / 8] ^= 1 << (bit % 8);
        let is_version = (8..10).contains(&(bit / 8));
        let expected = if is_version { ErrorKind::Unsupported } else { ErrorKind::BadStream };
        assert_eq!(error(&spoiled).kind(), expected, "bit {bit}");
    }
    for bytes in (1..OFFER.len()).map(|len| &OFFER[..len]).chain([REFUSAL]) {
        assert_eq!(error(bytes).kind(), ErrorKind::BadStream);
    }
}
