//! The stored bytes, spelled out as `docs/internals/backup-format.md` gives them.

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

/// The numbers in the first field with `tag`, for those that are random or a clock's.
fn numbers(bytes: &[u8], tag: u16, count: u32) -> Vec<u64> {
    let head = [&tag.to_le_bytes()[..], &(8 * count).to_le_bytes()].concat();
    let body = &bytes[bytes.windows(6).position(|it| it == head).unwrap() + 6..];
    body.as_chunks().0.iter().take(count as usize).map(|it| u64::from_le_bytes(*it)).collect()
}

fn fingerprint(numbers: [u64; 4], data: &[u8]) -> u64 {
    let hash = hash(&[numbers.map(u64::to_le_bytes).as_flattened(), data].concat());
    u64::from_le_bytes(*hash.first_chunk().unwrap())
}

fn time(micros: u64) -> std::time::SystemTime {
    std::time::UNIX_EPOCH + std::time::Duration::from_micros(micros)
}

#[test]
fn a_backup_has_the_documented_bytes() {
    let node = Node::with_log(options().label("p1"), 0);
    node.write(Batch::new().append(Entry::new("a").position(5)).set_value("vote", "n1"));
    node.snapshot_with(Covers::through(1), |dir| {
        write_file(&node.disk, &dir.join("f"), b"state").unwrap()
    });
    let (first, last) = (Entry::new("bc").term(2), Entry::new("").position(9));
    let batch = Batch::new().append(first.time(time(0x0107))).append(last.time(time(0x0107)));
    node.write(batch.hold_from("out", 3));
    let id = node.back_up_at(9).unwrap();

    let inner = node.sim.read(format!("{DIR}/snapshots/1-1-5-5/manifest")).unwrap();
    let log = [
        &b"\xfe\xff\xff\x3f\x14\0\0\0"[..],
        &field(0x8031, &[4], b"voten1"),
        b"\xff\xff\xff\x3f\x07\x01\0\0\0\0\0\0",
        b"\x02\0\0\x80\x02\0\0\0\0\0\0\0bc\0\0\0\x40\x09\0\0\0\0\0\0\0",
    ]
    .concat();
    let piece = |bytes: &[u8]| {
        let source =
            hash(&[&hash(bytes)[..], &[0; 8], &(bytes.len() as u64).to_le_bytes()].concat());
        field(0x8007, &[bytes.len() as u64], &[hash(bytes), source].concat())
    };
    let manifest = node.sim.read(format!("{VAULT}/backups/{id}")).unwrap();
    let (reach, cut) = (numbers(&manifest, 0x800b, 18), numbers(&manifest, 0x800c, 5));
    let prints =
        [fingerprint([2, 2, u64::MAX, 0x0107], b"bc"), fingerprint([3, 2, 9, 0x0107], b"")];
    let start = [reach[0], reach[1], 0, 1, 0, 0, 1, prints[0], 1, prints[1]];
    let fields = [
        field(0x8001, &[1, cut[0] / 1_000_000, 0, 2, 4, 2], b"p1"),
        field(0x8002, &[1, 5], b""),
        field(0x8003, &[9], b""),
        field(0x8004, &[4], b"voten1"),
        field(0x8005, &[3, 0], b"out"),
        field(0x8006, &[inner.len() as u64], &[&inner[inner.len() - 32..], b"1-1-5-5"].concat()),
        piece(&inner),
        piece(b"state"),
        field(0x8008, &[4, log.len() as u64], &hash(&log)),
        field(0x800b, &[&start[..], &[4, 0x0107, 1, 9], &[3, 0x0107, 1, 5]].concat(), b""),
        field(0x800c, &[cut[0], 1 << 63, cut[2], cut[3], 2], b""),
    ];
    let expected = [&b"CAIRNBAK\x01\0\0\0"[..], &fields.concat()].concat();
    assert_eq!(manifest, [&expected[..], &hash(&expected)].concat());
    assert_eq!(id.to_string(), format!("1-{:.8}", blake3::hash(&expected).to_hex()));
    for object in [&inner[..], b"state", &log] {
        let name = blake3::hash(object).to_hex();
        assert_eq!(node.sim.read(format!("{VAULT}/objects/{name}")).unwrap(), object);
    }
}

#[test]
fn a_round_has_the_documented_bytes() {
    let node = Node::with_log(options(), 0);
    let archiver = node.archive();
    node.write(Batch::new().append(Entry::new("a").time(time(7))));
    archiver.stop_blocking().unwrap();

    let id = node.backups.latest_blocking().unwrap().unwrap();
    let root = numbers(&node.sim.read(format!("{VAULT}/backups/{id}")).unwrap(), 0x800d, 2);
    let path = archived(&node.sim).remove(0);
    let (name, file) = (path.file_name().unwrap().to_str().unwrap(), node.sim.read(&path).unwrap());
    assert_eq!(name, format!("65-65-{}-65-{:016x}-{}", &name[6..22], root[0], root[1]));
    let (reach, now) = (numbers(&file, 0x800b, 18), numbers(&file, 0x8026, 5)[0]);
    let print = fingerprint([1, 1, u64::MAX, 7], b"a");
    let reach = [reach[0], reach[1], 0, 1, 1, 1, 1, print, 1, print, 2, 7, 0, 0, 2, 7, 0, 0];
    let store = [field(0x8001, &[0, 0, 0, 1, 2, 1], b""), field(0x800b, &reach, b"")];
    let log = b"\xff\xff\xff\x3f\x07\0\0\0\0\0\0\0\x01\0\0\x80\x01\0\0\0\0\0\0\0a";
    let parts = [
        field(0x8021, &[], b""),
        field(0x8024, &[1, 2, 0], log),
        field(0x8025, &[now, 0], &store.concat()),
        field(0x8026, &[now, 7, 7, 1, 0], b""),
    ]
    .concat();
    let len = (parts.len() as u64).to_le_bytes();
    let expected = [&b"CAIRNARC\x01\0\0\0"[..], &hash(name.as_bytes()), &len, &parts].concat();
    assert_eq!(file, [&expected[..], &hash(&expected)].concat());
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
