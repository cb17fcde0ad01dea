//! Streams that must be refused, with the snapshots that are held left untouched.

use cairnlog_snapshot::ErrorKind::{self, *};
use cairnlog_snapshot::{Chunk, Options, limits};

use crate::format::{covers, directory, field, file, frame, manifest, stream};
use crate::support::*;

/// Checks the refusal, and says whether anything of the stream was kept.
#[track_caller]
fn refused(stream: &[u8], kind: ErrorKind, cause: &str) -> bool {
    let node = Node::new();
    node.take(1, 10);
    let before = tree(&node.path(""));
    let error = receive_stream(&node, stream).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    let mut after = tree(&node.path(""));
    after.retain(|name, _| !name.parent().unwrap().starts_with("pending"));
    assert_eq!(after, before);
    !node.names_in("pending").is_empty()
}

fn listing(fields: &[Vec<u8>]) -> Vec<u8> {
    manifest(1, &[fields, &[covers(&[9; 7])]].concat())
}

#[track_caller]
fn manifest_refused(fields: &[Vec<u8>], kind: ErrorKind, cause: &str) {
    assert!(!refused(&stream(&listing(fields), 0, b""), kind, cause));
}

#[test]
fn a_name_that_leaves_the_directory_is_refused() {
    for name in ["../x", "..", "a/../../x", "/nonexistent/x"] {
        manifest_refused(&[file(name, b"")], InvalidInput, "leaves the snapshot's directory");
        manifest_refused(&[directory(name)], InvalidInput, "leaves the snapshot's directory");
    }
    for name in ["", ".", "a//b", "a/", "./a", "a\0b"] {
        manifest_refused(&[file(name, b"")], InvalidInput, "is not a plain path");
    }
}

#[test]
fn a_duplicate_name_or_a_file_used_as_a_directory_is_refused() {
    let [a, b] = ["a", "b"].map(|name| file(name, b""));
    manifest_refused(&[a.clone(), a.clone()], InvalidInput, r#""a" is listed twice"#);
    manifest_refused(&[directory("a"), a.clone()], InvalidInput, "listed twice");
    manifest_refused(&[a.clone(), b, a.clone()], InvalidInput, "listed twice");
    manifest_refused(&[a, file("a/x", b"")], InvalidInput, "not inside a listed directory");
    manifest_refused(&[directory("a"), file("a/b/c", b"")], InvalidInput, "not inside");
}

#[test]
fn a_link_or_any_other_unknown_kind_of_entry_is_refused() {
    manifest_refused(&[field(0x8006, b"link")], Unsupported, "field 0x8006");
    assert!(!refused(&stream(&manifest(2, &[]), 0, b""), Unsupported, "format 2"));
    assert!(!refused(&frame(2, 1, &[0; 32], [0; 3], b""), Unsupported, "format 2"));
}

/// A file that says it has `size` bytes.
fn huge(size: u64, crcs: usize) -> Vec<u8> {
    field(0x8005, &[&size.to_le_bytes()[..], &vec![0; 32 + 4 * crcs], b"huge"].concat())
}

#[test]
fn sizes_past_the_limits_are_refused() {
    for size in [limits::MAX_DATA_BYTES + 1, u64::MAX] {
        manifest_refused(&[huge(size, 0)], TooLarge, "bytes, over the limit");
    }
    manifest_refused(&[file(&"n".repeat(256), b"")], TooLarge, "in one name");
    manifest_refused(&[file(&"n/".repeat(129), b"")], TooLarge, "levels");
    manifest_refused(&[field(0x8003, &vec![0; MIB + 1])], TooLarge, "metadata");
    let first_chunk = |len, total| frame(1, 1, &[0; 32], [len, total, 0], b"x");
    assert!(!refused(&first_chunk(1 << 40, 1 << 40), TooLarge, "bytes of manifest"));
    assert!(!refused(&first_chunk(100, u64::MAX), TooLarge, "over the limit"));
    assert!(!refused(&first_chunk(100, 99), BadStream, "impossible"));
    assert!(!refused(
        &frame(1, 1, &[0; 32], [0; 3], &vec![0; 16 * MIB + 1])[..80],
        TooLarge,
        "chunk"
    ));
}

#[test]
#[ignore = "parses two million names, which takes long without optimisation"]
fn a_count_past_the_limit_is_refused() {
    let fields: Vec<_> = (0..=limits::MAX_ENTRIES).map(|n| directory(&format!("{n:07}"))).collect();
    manifest_refused(&fields, TooLarge, "2000001 files and directories");
}

#[test]
fn a_snapshot_that_will_not_fit_is_refused_before_any_data() {
    let size = disk().free_space(&std::env::temp_dir()).unwrap() + (1 << 40);
    if size > limits::MAX_DATA_BYTES {
        return eprintln!("skipped: this disk has room for the largest snapshot");
    }
    let manifest = listing(&[huge(size, size.div_ceil(MIB as u64) as usize)]);
    assert!(!refused(&stream(&manifest, size, b""), DiskFull, "the snapshot needs"));
}

#[test]
fn another_label_is_refused_and_the_sender_is_told() {
    let (leader, follower) = (Node::new(), Node::with(Options::default().label("ledger")));
    let (sent, received) = send(&leader.take(1, 4 * MIB), &follower);
    assert_eq!([sent.unwrap_err().kind(), received.unwrap_err().kind()], [WrongLabel; 2]);
    assert!(leader.stats().bytes_sent < 1000 && follower.names_in("pending").is_empty());
}

#[test]
fn a_stream_cut_or_altered_at_any_byte_is_refused() {
    let (leader, follower) = (Node::new(), Node::new());
    let whole = stream_of(&leader.take(1, 20));
    for at in 0..whole.len() {
        let mut altered = whole.clone();
        altered[at] ^= 1 << (at % 8);
        for bad in [&whole[..at], &altered] {
            assert_eq!(receive_stream(&follower, bad).unwrap_err().kind(), BadStream, "at {at}");
        }
    }
    assert!(follower.list().is_empty());
    receive_stream(&follower, &whole).unwrap();
    assert!(!refused(b"hello\n", BadStream, "not a snapshot stream"));
}

#[test]
fn well_framed_data_that_differs_from_the_manifest_is_refused() {
    let honest = listing(&[file("f", b"abc")]);
    refused(&stream(&honest, 3, b"abd"), BadStream, "differs from its manifest at offset 0");
    refused(&stream(&honest, 3, b"ab"), BadStream, "before all of the snapshot had come");
    refused(&stream(&honest, 3, b"abcd"), BadStream, "lies outside");
    refused(&stream(&honest, 4, b"abcd"), BadStream, "not the one that its chunks name");
}

#[test]
fn a_wrong_hash_behind_right_checksums_is_refused_on_a_resume_too() {
    let mut empty = file("f", b"");
    empty[20] ^= 1;
    manifest_refused(&[empty], InvalidInput, "empty file a wrong hash");

    let data = noise(1, MIB + 1);
    let mut lying = file("f", &data);
    lying[20] ^= 1;
    let (node, stream) = (Node::new(), stream(&listing(&[lying]), data.len() as u64, &data));
    receive_stream(&node, &stream[..stream.len() - 100]).unwrap_err();
    for _ in 0..2 {
        assert!(receive_stream(&node, &stream).unwrap_err().to_string().contains("the hash"));
    }
}

#[test]
fn a_receiver_cannot_keep_a_sender_busy_for_ever() {
    let leader = Node::new();
    let snapshot = leader.take(1, 10);
    let missing = |bounds: &[u64]| {
        frame(1, 4, &[0; 32], [0; 3], &Vec::from_iter(bounds.iter().flat_map(|n| n.to_le_bytes())))
    };
    let answers =
        [missing(&[0, 9]).repeat(2), missing(&[]), missing(&[5, 1]), missing(&[0, u64::MAX])];
    for answers in answers {
        let error = snapshot.send_blocking(&answers[..], Vec::new(), quiet()).unwrap_err();
        assert!(error.to_string().contains("cannot lack"), "{error}");
    }
}

#[test]
fn a_chunk_with_bytes_missing_or_added_is_refused() {
    let leader = Node::new();
    let bytes = chunks_of(&leader.take(1, 10), MIB).pop().unwrap().to_bytes();
    for bad in
        [bytes.slice(..0), bytes.slice(..79), bytes.slice(..89), [&bytes[..], b"x"].concat().into()]
    {
        assert_eq!(Chunk::from_bytes(bad).unwrap_err().kind(), BadStream);
    }
}

#[cfg(feature = "fuzzing")]
#[test]
fn mutations_behind_mended_checksums_never_panic_or_persist_damage() {
    use cairnlog_snapshot::internal;

    let sound = listing(&[directory("a"), file("a/x", b"abc"), file("b", b""), file("c", b"de")]);
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..2000 {
        let mut mutate = |bytes: &mut [u8]| bytes[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
        let mut manifest = sound.clone();
        if round % 2 == 0 {
            mutate(&mut manifest);
            internal::mend_manifest(&mut manifest);
        }
        let parsed = internal::parse_manifest(&manifest);
        let mut stream = internal::stream_of(&manifest, b"abcde", 1 + round % 150);
        if round % 2 == 1 {
            mutate(&mut stream);
            internal::mend_stream(&mut stream);
        }
        let sim = cairnlog_disk::sim::Sim::new(round as u64);
        let (_, node) = crate::simulated::open(&sim, "/f");
        if let Ok(persisted) =
            node.receive_blocking(&stream[..], Vec::new(), quiet(), |r| r.persist())
        {
            assert_eq!(persisted.snapshot.id(), parsed.unwrap());
            persisted.snapshot.verify_blocking(quiet()).unwrap();
            accepted += 1;
        }
    }
    assert!((100..1900).contains(&accepted), "{accepted}");
}
