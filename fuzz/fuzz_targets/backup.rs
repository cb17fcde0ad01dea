//! A backup's manifest and records, with their checksums mended: each is refused as damaged or
//! newer and leaves nothing behind, or restores to a store that holds what the manifest says.
#![no_main]

use cairnlog::backup::{Backups, fuzzing};
use cairnlog::sim::Sim;
use cairnlog::{ErrorKind, Options, Store, StoreSet};
use cairnlog_disk::internal::SimExt;
// For its limit on memory.
use cairnlog_fuzz as _;

fn field(tag: u16, numbers: &[u64], bytes: &[u8]) -> Vec<u8> {
    let mut body = Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
    body.extend_from_slice(bytes);
    [&tag.to_le_bytes()[..], &(body.len() as u32).to_le_bytes(), &body].concat()
}

fn sealed(bytes: &[u8]) -> Vec<u8> {
    fuzzing::resealed(&[bytes, &[0; 32]].concat())
}

/// Small numbers and the very largest are the ones that matter.
fn number(byte: u8) -> u64 {
    i64::from(byte as i8) as u64
}

/// Each stretch of `bytes` is a tag, a count of numbers, those numbers, and a field's other bytes.
/// Those of a piece are stored as its object.
fn manifest(sim: &Sim, bytes: &[u8]) -> Vec<u8> {
    let mut fields = Vec::new();
    for stretch in bytes.split(|&byte| byte == b'|') {
        let [tag, count, rest @ ..] = stretch else { continue };
        let (numbers, rest) = rest.split_at(rest.len().min(usize::from(count % 8)));
        let mut numbers = Vec::from_iter(numbers.iter().copied().map(number));
        let (tag, mut rest) = (0x8000 | u16::from(tag % 17), rest.to_vec());
        if matches!(tag, 0x8007 | 0x8008) {
            let hash = sealed(&rest).split_off(rest.len());
            let name: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
            sim.write(format!("/vault/objects/{name}"), &rest).unwrap();
            numbers.push(rest.len() as u64);
            rest = hash.repeat(2);
        }
        fields.extend(field(tag, &numbers, &rest));
    }
    sealed(&[b"CAIRNBAK\x01\0\0\0", &fields[..]].concat())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzzing::manifest(&sealed(&[b"CAIRNBAK", bytes].concat()));
    fuzzing::records(bytes.chunks(40).map(|piece| (u64::from(piece[0] % 4), &piece[1..])));

    let sim = Sim::new(0);
    let manifest = manifest(&sim, bytes);
    let Some((id, _)) = fuzzing::manifest(&manifest) else { return };
    sim.write(format!("/vault/backups/{id}"), manifest).unwrap();
    let options = Options::default().disk(sim.process()).segment_size(64 << 10);
    let backups = Backups::on_disk(sim.process(), "/vault");
    match backups.restore_blocking(id.parse().unwrap(), "/copy", options.clone()) {
        Ok(backup) if backup.members.is_some() => {
            assert_eq!(
                Some(StoreSet::open_blocking("/copy", options).unwrap().members()),
                backup.members
            );
        }
        Ok(backup) => {
            let store = Store::open_blocking("/copy", options).unwrap();
            let indexes = store.journal().reader(..).map(|record| record.unwrap().index());
            assert!(indexes.eq(backup.indexes) && store.health().is_sound());
        }
        Err(error) => {
            assert!(
                matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported),
                "{error:?}"
            );
            assert_eq!(sim.list("/").unwrap().len(), 1);
        }
    }
    assert_eq!(sim.panicked_tasks(), 0);
});
