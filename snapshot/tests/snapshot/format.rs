//! The manifest and the wire format, as the manual gives them, and their golden bytes.

use std::fs;

use cairnlog_snapshot::internal::{CoversExt, SnapshotExt};
use cairnlog_snapshot::{Covers, Options};

use crate::support::*;

pub(crate) fn field(tag: u16, body: &[u8]) -> Vec<u8> {
    [&tag.to_le_bytes()[..], &(body.len() as u32).to_le_bytes(), body].concat()
}

pub(crate) fn directory(name: &str) -> Vec<u8> {
    field(0x8004, name.as_bytes())
}

pub(crate) fn file(name: &str, contents: &[u8]) -> Vec<u8> {
    let crcs = contents.chunks(MIB).flat_map(|block| crc32c::crc32c(block).to_le_bytes());
    let (size, hash) = ((contents.len() as u64).to_le_bytes(), blake3::hash(contents));
    field(0x8005, &[&size, &hash.as_bytes()[..], &Vec::from_iter(crcs), name.as_bytes()].concat())
}

pub(crate) fn covers(numbers: &[u64]) -> Vec<u8> {
    field(0x8001, &Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes())))
}

pub(crate) fn manifest(version: u32, fields: &[Vec<u8>]) -> Vec<u8> {
    let bytes = [&b"CAIRNSNP"[..], &version.to_le_bytes(), &fields.concat()].concat();
    [&bytes[..], blake3::hash(&bytes).as_bytes()].concat()
}

/// `numbers` are the manifest's length, the transfer's, and the offset.
pub(crate) fn frame(
    version: u16,
    kind: u16,
    hash: &[u8],
    numbers: [u64; 3],
    payload: &[u8],
) -> Vec<u8> {
    let header = [
        &b"CAIRNCHK"[..],
        &version.to_le_bytes(),
        &kind.to_le_bytes(),
        &(payload.len() as u32).to_le_bytes(),
        hash,
        &numbers.map(u64::to_le_bytes).concat(),
        &crc32c::crc32c(payload).to_le_bytes(),
    ];
    let header = header.concat();
    [&header[..], &crc32c::crc32c(&header).to_le_bytes(), payload].concat()
}

/// A one-way stream of `manifest` and `data`, which says that there are `size` bytes of data.
pub(crate) fn stream(manifest: &[u8], size: u64, data: &[u8]) -> Vec<u8> {
    let (hash, len) = (&manifest[manifest.len() - 32..], manifest.len() as u64);
    let (mut stream, mut offset) = (Vec::new(), 0);
    for payload in manifest.chunks(MIB).chain(data.chunks(MIB)) {
        stream.extend(frame(1, 1, hash, [len, len + size, offset], payload));
        offset += payload.len() as u64;
    }
    [stream, frame(1, 2, &[0; 32], [0; 3], &[])].concat()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn the_manifest_and_a_chunk_have_their_golden_bytes() {
    let node = Node::with(Options::default().label("ledger"));
    let pending = node.begin_blocking().unwrap();
    fs::create_dir(pending.dir().join("d")).unwrap();
    fs::write(pending.dir().join("d/f"), "abc").unwrap();
    let all = Covers::through(1).with_term(2).with_processed(40).with_exported(30);
    let all = all.with_last_written(50).with_records(Some(8), 6, 7).with_metadata("m");
    let snapshot = pending.persist_blocking(all).unwrap().snapshot;

    let written = fs::read(node.path("snapshots/1-2-40-30/manifest")).unwrap();
    let numbers = covers(&[1, 2, 40, 30, 50, 6, 7, 8]);
    let fields = [
        directory("d"),
        file("d/f", b"abc"),
        numbers,
        field(0x8002, b"ledger"),
        field(0x8003, b"m"),
    ];
    assert_eq!(written, manifest(1, &fields));
    assert_eq!(stream_of(&snapshot), stream(&written, 3, b"abc"));

    let golden = |text: &str| text.split_whitespace().collect::<String>();
    let chunk = chunks_of(&snapshot, MIB).pop().unwrap().to_bytes();
    assert_eq!(hex(&written), golden(MANIFEST));
    assert_eq!(hex(&chunk), golden(CHUNK));
}

const MANIFEST: &str = "
    434149524e534e50 01000000
    0480 01000000 64
    0580 2f000000 0300000000000000
        6437b3ac38465133ffb63b75273a8db548c558465d79db03fd359c6cd5bd9d85 b73f4b36 642f66
    0180 40000000 0100000000000000 0200000000000000 2800000000000000 1e00000000000000
        3200000000000000 0600000000000000 0700000000000000 0800000000000000
    0280 06000000 6c6564676572
    0380 01000000 6d
    1bff2da12a96453c3f26772c6b0203ed238680a801009781dc36ca791d1a6b8e";

const CHUNK: &str = "
    434149524e43484b 0100 0100 03000000
    1bff2da12a96453c3f26772c6b0203ed238680a801009781dc36ca791d1a6b8e
    c100000000000000 c400000000000000 c100000000000000 b73f4b36 1bc77a14
    616263";

#[test]
fn an_optional_field_from_a_newer_release_is_kept() {
    let mut node = Node::new();
    let newer = manifest(1, &[field(0x77, b"later"), file("f", b"abc"), covers(&[1; 7])]);
    receive_stream(&node, &stream(&newer, 3, b"abc")).unwrap();
    node.reopen();
    assert_eq!(node.latest().unwrap().unwrap().manifest_bytes(), newer);
}

#[test]
fn a_stored_snapshot_in_a_newer_format_is_refused_not_called_damaged() {
    let node = Node::new();
    node.take(1, 1);
    _ = node.close_blocking();
    fs::write(node.path("snapshots/1-1-1-1/manifest"), manifest(2, &[])).unwrap();
    let opened = cairnlog_snapshot::Snapshots::open_blocking(node.path(""), Options::default());
    assert_eq!(opened.unwrap_err().kind(), cairnlog_snapshot::ErrorKind::Unsupported);
}
