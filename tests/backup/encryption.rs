//! An encrypted location gives nothing away, and a compressed one is read like any other.

use std::collections::BTreeSet;

use cairnlog::backup::{Backups, Key, Point, fuzzing};
use cairnlog::sim::{Fault, OpKind, Rule, Sim};
use cairnlog::{Batch, Covers, ErrorKind};
use cairnlog_disk::internal::SimFilesExt;

use crate::support::*;

fn key(byte: u8) -> Key {
    Key::from_bytes([byte; 32])
}

fn keyed(sim: &Sim, byte: u8) -> Backups {
    vault(sim).key(key(byte))
}

/// A store with a snapshot and 7 records, of which the last two are in the archive.
fn encrypted() -> Node {
    let node = Node::with_log(options().label("secret label"), 5);
    node.snapshot_with(Covers::through(2), |dir| {
        write_file(&node.disk, &dir.join("state"), &state(2)).unwrap();
        write_file(&node.disk, &dir.join("secret name"), b"secret contents").unwrap();
    });
    let node = Node { backups: node.backups.clone().key(key(1)), ..node };
    let archiver = node.archive();
    for index in 6..=7 {
        node.write(Batch::new().append(&record(index)).set_value("secret value", "x"));
        archiver.flush_blocking().unwrap();
    }
    archiver.stop_blocking().unwrap();
    node
}

#[track_caller]
fn assert_opens(sim: &Sim, byte: u8) {
    assert!(recover(sim, &restore_to(sim, &keyed(sim, byte), Point::Latest).unwrap()) == state(7));
}

#[test]
fn without_the_key_there_are_no_contents_names_or_hashes() {
    let node = encrypted();
    let plain = Backups::on_disk(node.disk.clone(), "/plain");
    plain.create_blocking(&node.store).unwrap();
    let hashes =
        Vec::from_iter(node.sim.list("/plain/objects").unwrap().into_iter().map(|it| it.name));
    let snapshot = *node.store.latest_snapshot().unwrap().unwrap().hash().as_bytes();
    for file in node.sim.files(VAULT).unwrap() {
        let bytes = node.sim.read(&file).unwrap();
        for secret in [&b"secret"[..], b"00000000", &snapshot] {
            assert!(!bytes.windows(secret.len()).any(|it| it == secret), "{}", file.display());
        }
        assert!(hashes.iter().all(|hash| Some(&**hash) != file.file_name()));
    }
    assert_opens(&node.sim, 1);
    assert!(!format!("{:?} {:?}", node.backups, key(1)).contains("1, 1"));
}

#[test]
fn a_missing_or_wrong_key_is_named_and_is_no_damage() {
    let (node, plain) = (encrypted(), Node::with_log(options(), 1));
    plain.back_up();
    for (node, backups, words) in [
        (&node, vault(&node.sim), "no key was given"),
        (&node, keyed(&node.sim, 2), "another key"),
        (&plain, keyed(&plain.sim, 1), "not encrypted"),
    ] {
        let before = node.sim.digest(VAULT).unwrap();
        let errors = [
            backups.list_blocking().err(),
            backups.create_blocking(&node.store).err(),
            backups.archive(&node.store, Default::default()).stop_blocking().err(),
            backups.keep_newest_blocking(0).err(),
            restore_to(&node.sim, &backups, Point::Latest).err(),
        ];
        for error in errors.map(Option::unwrap) {
            assert!(
                error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words),
                "{error}"
            );
        }
        assert_eq!(node.sim.digest(VAULT).unwrap(), before);
    }
}

#[test]
fn an_altered_or_swapped_file_is_detected() {
    let node = encrypted();
    let id = node.backups.latest_blocking().unwrap().unwrap();
    let manifest = std::path::PathBuf::from(format!("{VAULT}/backups/{id}"));
    for files in [objects(&node.sim), archived(&node.sim), vec![manifest]] {
        for (file, other) in files.iter().zip(files.iter().cycle().skip(1)) {
            let mut altered = node.sim.read(file).unwrap();
            let middle = altered.len() * 2 / 3;
            altered[middle] ^= 1;
            // A checksum is no obstacle to whoever means harm.
            let altered = if files.len() == 1 { fuzzing::resealed(&altered) } else { altered };
            for bytes in
                [altered].into_iter().chain((other != file).then(|| node.sim.read(other).unwrap()))
            {
                let sim = node.sim.fork(1);
                sim.write(file, bytes).unwrap();
                assert_eq!(keyed(&sim, 1).verify_blocking(&[id]).unwrap().damage[0].1.file(), file);
                assert_eq!(
                    kind(restore_to(&sim, &keyed(&sim, 1), Point::Latest)),
                    Some(ErrorKind::Damaged)
                );
            }
        }
    }
}

#[test]
fn no_two_files_share_a_key_even_from_copies_of_one_machine() {
    let node = encrypted();
    node.append(8..=8);
    let (mut salts, before) = (BTreeSet::new(), archived(&node.sim));
    for _ in 0..3 {
        let copy = Node::open(&std::rc::Rc::new(node.sim.fork(1)), options());
        keyed(&copy.sim, 1).archive(&copy.store, Default::default()).stop_blocking().unwrap();
        for file in archived(&copy.sim).into_iter().filter(|file| !before.contains(file)) {
            assert!(salts.insert(*copy.sim.read(file).unwrap().last_chunk::<32>().unwrap()));
        }
    }
    assert!(salts.len() >= 3);
}

#[test]
fn the_key_is_changed_without_sending_the_data_and_a_crash_leaves_one_that_works() {
    let node = encrypted();
    for n in 0.. {
        let sim = node.sim.fork(n);
        let before = [objects(&sim), archived(&sim)];
        sim.inject(Rule::new(Fault::PowerCut).on_any(OpKind::CHANGES).nth(n));
        let is_changed = keyed(&sim, 1).rekey_blocking(key(2)).is_ok();
        sim.clear_faults();
        sim.power_cut();
        let works = [1, 2].map(|byte| keyed(&sim, byte).list_blocking().is_ok());
        assert_opens(&sim, if works[1] { 2 } else { 1 });
        if is_changed {
            return assert!(
                n > 3 && works == [false, true] && before == [objects(&sim), archived(&sim)]
            );
        }
    }
}

#[test]
fn one_damaged_envelope_loses_nothing() {
    let node = encrypted();
    let envelopes = node.sim.files(format!("{VAULT}/keys")).unwrap();
    node.sim.flip_bit(&envelopes[0], 20, 0).unwrap();
    assert_opens(&node.sim, 1);
    node.sim.remove(&envelopes[1]).unwrap();
    assert_eq!(kind(node.backups.list_blocking()), Some(ErrorKind::Damaged));
}

#[test]
fn compressed_backups_are_small_and_need_no_setting_to_be_read() {
    let node = Node::with_log(options(), 20);
    node.snapshot(10);
    let archiver = node.backups.clone().compress(true).archive(&node.store, Default::default());
    archiver.flush_blocking().unwrap();
    node.append(21..=30);
    node.write(Batch::new().append(&noise(1, 5000)));
    archiver.flush_blocking().unwrap();
    assert!((5000..15_000).contains(&archiver.stats().bytes_sent), "{:?}", archiver.stats());
    assert_restores_to(&node.sim, Point::Index(30), 30);
}

#[test]
fn a_file_decompresses_to_no_more_than_it_states_and_a_limit() {
    let name = "65-65-0000000000000001-65-0000000000000002-64";
    let part = [&[0x21, 0x80, 0, 0, 0, 0, 0x01, 0, 0, 0, 0x10, 0][..], &[0; 1 << 20]].concat();
    let file = fuzzing::archive_file(name, &part, true).unwrap();
    assert!(file.len() < 1000 && fuzzing::archived_parts(name, &file) == Some(part.clone()));
    for stated in [1000, part.len() as u64 + 1, 5 << 20, u64::MAX] {
        let mut forged = file.clone();
        forged[44..52].copy_from_slice(&stated.to_le_bytes());
        assert_eq!(fuzzing::archived_parts(name, &fuzzing::resealed(&forged)), None);
    }
}

#[test]
fn nothing_is_sent_in_the_clear_to_a_location_that_was_away_for_a_moment() {
    let start = encrypted();
    start.store.close_blocking().unwrap();
    for n in 0..4 {
        let node =
            Node::open(&std::rc::Rc::new(start.sim.fork(n)), options().label("secret label"));
        let archiver = keyed(&node.sim, 1).archive(&node.store, Default::default());
        archiver.flush_blocking().unwrap();
        begin_outage(&node.sim);
        archiver.flush_blocking().unwrap_err();
        node.sim.clear_faults();
        node.sim.inject(Rule::new(Fault::Error(2)).on(OpKind::List).path(VAULT).nth(n).times(2));
        node.write(Batch::new().append("in secret"));
        node.wait(30);
        archiver.stop_blocking().unwrap();
        for file in node.sim.files(VAULT).unwrap() {
            assert!(
                !node.sim.read(&file).unwrap().windows(6).any(|it| it == b"secret"),
                "{file:?}"
            );
        }
    }
}
