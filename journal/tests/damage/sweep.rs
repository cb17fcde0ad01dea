//! Every simple fault in turn. `CAIRNLOG_FULL_SWEEP=1` leaves out no byte of padding, and runs
//! a hundred times as many random histories.

use std::path::{Path, PathBuf};

use cairnlog_disk::sim::Sim;
use cairnlog_journal::{Base, Batch, Entry};

use crate::support::{Case, Contents, Writer, files, judge, sample};

pub(crate) const BLOCK: usize = 4096;

pub(crate) fn is_full() -> bool {
    std::env::var_os("CAIRNLOG_FULL_SWEEP").is_some()
}

/// The offsets near anything that was written, and a sample of the others.
pub(crate) fn offsets(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let full = is_full();
    let near = |at: usize| bytes[at.saturating_sub(16)..=at].iter().any(|&byte| byte != 0);
    (0..bytes.len()).filter(move |&at| full || at % 1021 == 0 || near(at))
}

/// Whether `verify` must notice a change to that byte. The second copy is checked only where healing needs it.
fn is_checked(path: &Path, bytes: &[u8], offset: usize) -> bool {
    bytes[offset] != 0 && !(path.ends_with("watermark") && offset % BLOCK >= 128)
}

fn flip_every_byte(sim: &Sim, truth: &Contents, files: &[PathBuf]) {
    for path in files {
        let bytes = sim.read(path).unwrap();
        for offset in offsets(&bytes) {
            let (_case, sim) = (Case(format!("{path:?} at {offset}")), sim.fork(1));
            sim.flip_bit(path, offset as u64, (offset % 8) as u8).unwrap();
            let report = judge(&sim, truth);
            assert!(!is_checked(path, &bytes, offset) || !report.is_sound(), "it went unnoticed");
            for damage in report.findings().iter().map(|finding| finding.damage()) {
                assert!(damage.file() == path && damage.offset() <= offset as u64, "{damage}");
            }
        }
    }
}

#[test]
fn a_flipped_bit_in_any_byte_of_a_closed_journal_is_reported_and_mended() {
    let (sim, truth) = sample(1).close();
    assert_eq!(files(&sim).len(), 5);
    flip_every_byte(&sim, &truth, &files(&sim));
}

#[test]
fn a_flipped_bit_in_any_byte_of_a_killed_writers_last_segment_is_reported_and_mended() {
    let (sim, truth) = sample(1).kill();
    flip_every_byte(&sim, &truth, &files(&sim)[3..4]);
}

fn each_file(fault: impl Fn(&Sim, &Contents, &Path)) {
    for (sim, truth) in [sample(2).close(), sample(2).kill()] {
        files(&sim).iter().for_each(|path| fault(&sim, &truth, path));
    }
}

#[test]
fn any_file_deleted_is_reported_and_mended() {
    each_file(|sim, truth, path| {
        let (_case, sim) = (Case(format!("{path:?}")), sim.fork(1));
        sim.remove(path).unwrap();
        assert_eq!(judge(&sim, truth).findings()[0].damage().file(), path);
    });
}

#[test]
fn any_file_shortened_is_reported_and_mended() {
    each_file(|sim, truth, path| {
        let bytes = sim.read(path).unwrap();
        for len in offsets(&bytes).step_by(if is_full() { 1 } else { 23 }) {
            let (_case, sim) = (Case(format!("{path:?} to {len}")), sim.fork(1));
            sim.set_len(path, len as u64).unwrap();
            let report = judge(&sim, truth);
            assert!(
                !report.is_sound() || !(len..bytes.len()).any(|at| is_checked(path, &bytes, at))
            );
        }
    });
}

#[test]
fn any_two_files_swapped_are_reported_and_mended() {
    each_file(|sim, truth, path| {
        for other in files(sim).into_iter().filter(|other| other.as_path() > path) {
            let (_case, sim) = (Case(format!("{path:?} and {other:?}")), sim.fork(1));
            let (a, b) = (sim.read(path).unwrap(), sim.read(&other).unwrap());
            sim.write(path, b).and(sim.write(other, a)).unwrap();
            assert!(judge(&sim, truth).findings().len() >= 2);
        }
    });
}

#[test]
fn any_file_from_another_journal_is_reported_and_mended() {
    let (stranger, _) = sample(3).close();
    each_file(|sim, truth, path| {
        let (_case, sim) = (Case(format!("{path:?}")), sim.fork(1));
        sim.write(path, stranger.read(path).unwrap()).unwrap();
        let report = judge(&sim, truth);
        let damage = report.findings()[0].damage();
        assert_eq!((damage.file(), damage.cause()), (path, "it belongs to another journal"));
    });
}

#[test]
fn any_block_zeroed_is_reported_and_mended() {
    each_file(|sim, truth, path| {
        for (number, block) in sim.read(path).unwrap().chunks(BLOCK).enumerate() {
            let (_case, sim) = (Case(format!("{path:?} block {number}")), sim.fork(1));
            sim.write_at(path, &[0; BLOCK], (number * BLOCK) as u64).unwrap();
            assert_eq!(judge(&sim, truth).is_sound(), block == [0; BLOCK]);
        }
    });
}

/// A batch that the journal may well refuse. Every record is unlike all others.
fn random_batch(rng: &mut fastrand::Rng, writer: &Writer, serial: &mut u64) -> Batch {
    let mut batch = Batch::new();
    for _ in 0..rng.usize(1..4) {
        let (log, term) = (writer.journal.indexes(), *serial / 40 + 1);
        let index = log.end.saturating_sub(rng.u64(1..12));
        *serial += 1;
        batch = match rng.u8(..40) {
            0..5 => batch.truncate_after(index),
            5..9 => batch.set_value("vote", serial.to_string()),
            9..11 => batch.commit_through(index),
            11 => batch.force_compact_through(rng.u64(..=index)),
            12 => batch.hold_from("export", index),
            13 if rng.u8(..3) == 0 => batch.reset(Base::new(index + rng.u64(..12), term)),
            _ => (0..rng.usize(1..6)).fold(batch, |batch, _| {
                *serial += 1;
                let mut data = serial.to_le_bytes().to_vec();
                data.resize(8 + (rng.usize(..3000) >> rng.u8(..8)), rng.u8(..2));
                batch.append(Entry::new(&data).term(term))
            }),
        };
    }
    batch
}

#[test]
fn random_damage_to_random_histories_revives_nothing() {
    for seed in 0..if is_full() { 4000 } else { 40 } {
        let (mut rng, mut writer, mut serial) =
            (fastrand::Rng::with_seed(seed), Writer::new(seed), 0);
        for _ in 0..rng.usize(1..150) {
            _ = writer.journal.write_blocking(random_batch(&mut rng, &writer, &mut serial));
            if rng.u8(..40) == 0 {
                writer.roll();
            }
        }
        let (sim, truth) = if rng.bool() { writer.close() } else { writer.kill() };
        assert!(judge(&sim, &truth).is_sound(), "seed {seed}");
        for round in 0..8 {
            let (_case, sim) = (Case(format!("seed {seed}, round {round}")), sim.fork(1));
            for _ in 0..rng.usize(1..4) {
                // With the watermark, a lost end of the log could not be told from a torn write.
                let Some(path) = rng.choice(files(&sim)).filter(|path| path.extension().is_some())
                else {
                    continue;
                };
                let bytes = sim.read(&path).unwrap();
                let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
                let Some(at) = rng.choice(0..used).map(|at| at as u64) else { continue };
                let len = (used - at as usize).min(rng.usize(1..6000));
                match rng.u8(..10) {
                    0 => sim.remove(&path).unwrap(),
                    1 => sim.set_len(&path, at).unwrap(),
                    2..6 => sim.write_at(&path, &vec![0; len], at).unwrap(),
                    _ => sim.flip_bit(&path, at, rng.u8(..8)).unwrap(),
                }
            }
            judge(&sim, &truth);
        }
    }
}
