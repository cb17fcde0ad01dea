//! The stored bytes, spelled out as `docs/backups.md` gives them.

use cairnlog::backup::fuzzing;
use cairnlog::{Batch, Covers, Entry, ErrorKind};

use crate::support::*;

fn field(tag: u16, numbers: &[u64], bytes: &[u8]) -> Vec<u8> {
    let mut body = Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
    body.extend_from_slice(bytes);
    [&tag.to_le_bytes()[..], &(body.len() as u32).to_le_bytes(), &body].concat()
}

fn hash(bytes: &[u8]) -> [u8; 32] {
    blake3::hash(bytes).into()
}

/// Stores a manifest with these fields under the name that it asks for.
fn plant(node: &Node, version: u8, fields: &[Vec<u8>]) -> cairnlog::backup::BackupId {
    let bytes = [&b"CAIRNBAK"[..], &[version, 0, 0, 0], &fields.concat(), &[0; 32]].concat();
    let bytes = fuzzing::resealed(&bytes);
    let id = format!("1-{:.8}", blake3::hash(&bytes[..bytes.len() - 32]).to_hex());
    node.sim.write(format!("{VAULT}/backups/{id}"), bytes).unwrap();
    id.parse().unwrap()
}

#[test]
fn a_backup_has_the_documented_bytes() {
    let node = Node::with_log(options().label("p1"), 0);
    node.write(Batch::new().append(Entry::new("a").position(5)).set_value("vote", "n1"));
    node.snapshot_with(Covers::through(1), |dir| {
        write_file(&node.disk, &dir.join("f"), b"state").unwrap()
    });
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_micros(0x0107);
    let last = Entry::new("").position(9).time(time);
    node.write(
        Batch::new().append(Entry::new("bc").term(2).time(time)).append(last).hold_from("out", 3),
    );
    let id = node.back_up_at(9).unwrap();

    let inner = node.sim.read(format!("{DIR}/snapshots/1-1-5-5/manifest")).unwrap();
    let log = b"\xff\xff\xff\x3f\x07\x01\0\0\0\0\0\0\
        \x02\0\0\x80\x02\0\0\0\0\0\0\0bc\0\0\0\x40\x09\0\0\0\0\0\0\0";
    let piece = |bytes: &[u8]| {
        let source =
            hash(&[&hash(bytes)[..], &[0; 8], &(bytes.len() as u64).to_le_bytes()].concat());
        field(0x8007, &[bytes.len() as u64], &[hash(bytes), source].concat())
    };
    let fields = [
        field(0x8001, &[1, 0, 0, 2, 4, 2], b"p1"),
        field(0x8002, &[1, 5], b""),
        field(0x8003, &[9], b""),
        field(0x8004, &[4], b"voten1"),
        field(0x8005, &[3, 0], b"out"),
        field(0x8006, &[inner.len() as u64], &[&inner[inner.len() - 32..], b"1-1-5-5"].concat()),
        piece(&inner),
        piece(b"state"),
        field(0x8008, &[4, log.len() as u64], &hash(log)),
        field(0x8009, &[], b""),
    ];
    let expected = [&b"CAIRNBAK\x01\0\0\0"[..], &fields.concat()].concat();
    let manifest = node.sim.read(format!("{VAULT}/backups/{id}")).unwrap();
    assert_eq!(manifest, [&expected[..], &hash(&expected)].concat());
    assert_eq!(id.to_string(), format!("1-{:.8}", blake3::hash(&expected).to_hex()));
    for object in [&inner[..], b"state", log] {
        let name = blake3::hash(object).to_hex();
        assert_eq!(node.sim.read(format!("{VAULT}/objects/{name}")).unwrap(), object);
    }
}

#[test]
fn a_newer_format_is_refused_and_an_optional_field_is_skipped() {
    let node = Node::with_log(options(), 0);
    let head = field(0x8001, &[1, 0, 0, 1, 1, 1], b"");
    for (version, tag, refusal) in [(1, 0x7fff, false), (1, 0xffff, true), (2, 0x7fff, true)] {
        let id = plant(&node, version, &[head.clone(), field(tag, &[], b"new")]);
        let expected = refusal.then_some(ErrorKind::Unsupported);
        assert_eq!(kind(node.backups.describe_blocking(id)), expected);
    }
}

#[test]
fn a_manifest_that_lists_the_wrong_objects_restores_nothing() {
    let node = Node::with_log(options(), 0);
    let falling = b"\0\0\0\x40\x09\0\0\0\0\0\0\0\0\0\0\x40\x08\0\0\0\0\0\0\0";
    for log in [&b"\0\0\0\0"[..], b"\0\0", b"\0\0\0\0\0\0\0\0\x09\0\0\0abc", falling] {
        node.sim.write(format!("{VAULT}/objects/{}", blake3::hash(log).to_hex()), log).unwrap();
        let head = field(0x8001, &[1, 0, 0, 1, 3, 1], b"");
        let id = plant(&node, 1, &[head, field(0x8008, &[3, log.len() as u64], &hash(log))]);
        let restored =
            node.backups.restore_blocking(id, "/copy", options().disk(node.disk.clone()));
        assert!(restored.unwrap_err().damage().unwrap().file().ends_with(id.to_string()));
        assert!(!node.sim.exists("/copy"));
    }
}
