//! Random operations and reopens on the real file system, against the model.
//!
//! `CAIRNLOG_SEEDS=1000` runs that many seeds, and `CAIRNLOG_SEED=7` only that one.

use std::path::Path;

use cairnlog_journal::{Base, Batch, Budget, CommitBy, Io, Journal, Options, Visibility};
use fastrand::Rng;

use crate::model::{Model, Step};
use crate::support::*;

const NAMES: [&str; 2] = ["a", "b"];

#[test]
fn random_operations_and_reopens_agree_with_a_vec() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seeds = match number("CAIRNLOG_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("CAIRNLOG_SEEDS").unwrap_or(6),
    };
    let drivers = drivers();
    for (seed, &io) in seeds.flat_map(|seed| drivers.iter().map(move |io| (seed, io))) {
        let dir = tempfile::tempdir().unwrap();
        if std::panic::catch_unwind(|| run(dir.path(), seed, io)).is_err() {
            panic!("failed on {io:?}; replay it with CAIRNLOG_SEED={seed}");
        }
    }
}

fn run(dir: &Path, seed: u64, io: Io) {
    let rng = &mut Rng::with_seed(seed);
    let (who, positions) = (pick(rng, &[CommitBy::Journal, CommitBy::Caller]), rng.u8(..3) > 0);
    let mut model = Model::new(who == CommitBy::Caller);
    for _ in 0..6 {
        let journal = Journal::open_blocking(dir, options(rng).io(io).commit_by(who)).unwrap();
        let report = journal.open_report();
        assert!(!report.unclean && report.harmless_damage.is_empty(), "{report:?}");
        check_all(&model, &journal, rng);
        let read_only = options(rng).io(io).read_only(true);
        let other = rng.bool().then(|| Journal::open_blocking(dir, read_only).unwrap());
        let accepted = journal.showing(Visibility::Accepted);
        for _ in 0..rng.usize(..100) {
            match rng.u8(..20) {
                0 => advance(&mut model, &journal, rng),
                1 => {
                    write(&journal, Batch::new());
                    check_all(&model, &journal, rng);
                    if let Some(other) = &other {
                        other.refresh_blocking().unwrap();
                        check_all(&model, other, rng);
                    }
                }
                2..6 => check_some(&model, &accepted, rng),
                _ => change(&mut model, &journal, positions, rng),
            }
            model.check_state(&accepted);
        }
        journal.close_blocking().unwrap();
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn options(rng: &mut Rng) -> Options {
    Options::default()
        .segment_size(pick(rng, &[SEGMENT, SEGMENT, 100_001, 1 << 20]))
        .cache_bytes(pick(rng, &[0, 0, 20_000, 4 << 20]))
        .queue_bytes(pick(rng, &[0, 50_000, 16 << 20]))
        .budget(
            Budget::default()
                .memory(pick(rng, &[0, 256 << 20]))
                .descriptors(rng.usize(..4))
                .maps(rng.usize(..4)),
        )
        .pad_commits(rng.u8(..4) == 0)
        .direct_io(rng.u8(..4) > 0)
        .mmap(rng.u8(..4) > 0)
}

/// An index in the log or just outside it.
fn some_index(model: &Model, rng: &mut Rng) -> u64 {
    rng.u64(model.first.saturating_sub(1)..=model.next() + 1)
}

fn steps(model: &Model, positions: bool, rng: &mut Rng) -> Vec<Step> {
    let (a, b) = (some_index(model, rng), some_index(model, rng));
    let (low, high, name) = (a.min(b), a.max(b), pick(rng, &NAMES));
    vec![match rng.u8(..100) {
        0..10 => Step::TruncateFrom(high),
        10..14 => Step::Compact(low),
        14 => Step::ForceCompact(pick(rng, &[low, low, high + 3])),
        15 => {
            let position = (positions && rng.bool()).then(|| rng.u64(..500));
            Step::Reset(Base::new(high, rng.u64(..9)).with_position(position))
        }
        16..19 => Step::Commit(low),
        19..25 => Step::SetValue(name, (rng.u8(..4) > 0).then(|| rng.u64(..))),
        25..31 => Step::Hold(name, rng.bool().then_some(high)),
        31..33 => Step::Expect(model.next() + rng.u64(..4) / 3),
        33..35 => Step::StartAt(pick(rng, &[0, 1000, model.next()])),
        _ => return appends(model, positions, rng),
    }]
}

fn appends(model: &Model, positions: bool, rng: &mut Rng) -> Vec<Step> {
    let shapes = [(1, 0), (1, 50), (60, 50), (8, 3000), (8, 3000), (3, 20_000), (1, 300_000)];
    let (count, most) = pick(rng, &shapes);
    // Now and then the first position does not rise.
    let mut position = model.last_position().unwrap_or(0).saturating_sub(rng.u64(..30) / 29);
    let mut append = || Step::Append {
        id: rng.u64(..),
        len: rng.usize(..=most),
        term: (rng.u8(..20) == 0).then(|| rng.u64(..9)),
        position: (positions && rng.bool()).then(|| {
            position += rng.u64(1..4);
            position
        }),
    };
    (0..count).map(|_| append()).collect()
}

fn change(model: &mut Model, journal: &Journal, positions: bool, rng: &mut Rng) {
    let (mut after, mut batch, mut expected) = (model.clone(), Batch::new(), Ok(()));
    for _ in 0..rng.usize(1..4) {
        for step in steps(&after, positions, rng) {
            if expected.is_ok() {
                (batch, expected) = (step.add_to(batch), after.apply(&step));
            }
        }
    }
    let outcome = match rng.u8(..6) {
        0 => journal.write_blocking(batch),
        1 => futures_lite::future::block_on(journal.write(batch)),
        _ => journal.submit_blocking(batch).map(|accepted| accepted.indexes()),
    };
    let outcome = outcome.map(|indexes| indexes.end).map_err(|error| error.kind());
    assert_eq!(outcome, expected.map(|()| after.next()));
    if expected.is_ok() {
        *model = after;
    }
}

/// Makes the changes that need no batch.
fn advance(model: &mut Model, journal: &Journal, rng: &mut Rng) {
    let index = some_index(model, rng).min(some_index(model, rng));
    let outcome = journal.advance_commit(index).map_err(|error| error.kind());
    assert_eq!(outcome, model.apply(&Step::Commit(index)));
    let (name, next) = (pick(rng, &NAMES), model.next());
    match model.holds.get_mut(name) {
        Some((from, false)) => {
            journal.advance_hold(name, index.min(next)).unwrap();
            *from = index.min(next).max(*from);
        }
        _ => assert!(journal.advance_hold(name, index).is_err()),
    }
}

fn check_all(model: &Model, journal: &Journal, rng: &mut Rng) {
    model.check_state(journal);
    model.check_records(&records(journal), model.first..model.next());
    check_some(model, journal, rng);
}

fn check_some(model: &Model, journal: &Journal, rng: &mut Rng) {
    for _ in 0..4 {
        let index = some_index(model, rng);
        match journal.get(index) {
            Ok(record) => {
                assert_eq!(journal.term(index), Some(record.term()));
                model.check_records(&[record], index..index + 1);
            }
            Err(error) => assert!(!(model.first..model.next()).contains(&index), "{error}"),
        }
        let position = rng.u64(..=model.last_position().unwrap_or(model.next()) + 1);
        let found = journal.find_position(position).map_err(|error| error.kind());
        assert_eq!(found, model.find_position(position), "position {position}");
    }
    let start = rng.u64(model.first..=model.next());
    let end = start + rng.u64(..40);
    let found = futures_lite::future::block_on(journal.read(start..end, usize::MAX)).unwrap();
    model.check_records(&found, start..end.min(model.next()));
}
