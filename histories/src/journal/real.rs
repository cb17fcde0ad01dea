//! Random operations and reopens on a real file system, against the same model.

use std::ops::Range;
use std::path::Path;

use cairnlog_journal::{Batch, CommitBy, ErrorKind, Io, Journal, Record, Result, Visibility};
use futures_lite::future::block_on;

use super::invent::{HOLDS, Style};
use crate::dice::Dice;
use crate::model::{Change, Log, Outline, batch_of};

/// Plays a history without faults in the empty directory `dir`.
///
/// # Panics
/// If the journal and the model disagree.
pub fn run_on_disk(dir: &Path, seed: u64, io: Io) {
    let dice = &mut Dice::seeded(seed);
    let (style, who) = (Style::new(dice), dice.pick(&[CommitBy::Journal, CommitBy::Caller]));
    let mut log = Log::new(who);
    for _ in 0..6 {
        let options = style.options(dice).0.io(io).commit_by(who).pad_commits(dice.one_in(4));
        let options = options.queue_bytes(dice.pick(&[0, 50_000, 16 << 20]));
        let journal = Journal::open_blocking(dir, options).unwrap();
        let report = journal.open_report();
        assert!(!report.unclean && report.harmless_damage.is_empty(), "{report:?}");
        check_all(&log, &journal, dice);
        let read_only = style.options(dice).0.io(io).read_only(true);
        let other = dice.one_in(2).then(|| Journal::open_blocking(dir, read_only).unwrap());
        let accepted = journal.showing(Visibility::Accepted);
        for _ in 0..dice.below(100) {
            match dice.below(20) {
                0 => advance(&mut log, &journal, dice),
                1 => {
                    journal.write_blocking(Batch::new()).unwrap();
                    check_all(&log, &journal, dice);
                    if let Some(other) = &other {
                        other.refresh_blocking().unwrap();
                        check_all(&log, other, dice);
                    }
                }
                2..6 => check_some(&log, &accepted, dice),
                _ => change(&mut log, &journal, style, dice),
            }
            assert_eq!(
                (Outline::of(&accepted), accepted.indexes()),
                (log.outline.clone(), log.indexes())
            );
        }
        journal.close_blocking().unwrap();
    }
}

fn change(log: &mut Log, journal: &Journal, style: Style, dice: &mut Dice) {
    let (mut changes, mut after) = (style.batch(dice, log), log.clone());
    // It ends with its first mistake, so that the error has one cause.
    let mut outcomes = changes.iter().map(|change| after.apply(change, 0)).enumerate();
    let mistake = outcomes.find_map(|(at, outcome)| Some((at, outcome.err()?)));
    changes.truncate(mistake.map_or(usize::MAX, |(at, _)| at + 1));
    let outcome = match (dice.below(6), batch_of(&changes)) {
        (0, batch) => journal.write_blocking(batch),
        (1, batch) => block_on(journal.write(batch)),
        (_, batch) => journal.submit_blocking(batch).map(|accepted| accepted.indexes()),
    };
    let outcome = outcome.map(|indexes| indexes.end).map_err(|error| error.kind());
    assert_eq!(outcome, mistake.map_or(Ok(after.indexes().end), |(_, kind)| Err(kind)));
    if mistake.is_none() {
        *log = after;
    }
}

/// Makes the changes that need no batch.
fn advance(log: &mut Log, journal: &Journal, dice: &mut Dice) {
    let index = dice.around(log.indexes()).min(dice.around(log.indexes()));
    let outcome = journal.advance_commit(index).map_err(|error| error.kind());
    assert_eq!(outcome, log.apply(&Change::Commit(index), 0));
    let (name, index) = (dice.pick(&HOLDS), index.min(log.indexes().end));
    match log.outline.holds.get_mut(name) {
        Some((from, false)) => {
            journal.advance_hold(name, index).unwrap();
            *from = index.max(*from);
        }
        _ => assert!(journal.advance_hold(name, index).is_err()),
    }
}

fn check_all(log: &Log, journal: &Journal, dice: &mut Dice) {
    assert_eq!((Outline::of(journal), journal.indexes()), (log.outline.clone(), log.indexes()));
    check_records(log, &journal.reader(..).collect::<Result<Vec<_>>>().unwrap(), log.indexes());
    check_some(log, journal, dice);
}

fn check_some(log: &Log, journal: &Journal, dice: &mut Dice) {
    let Range { start: first, end: next } = log.indexes();
    for _ in 0..4 {
        let index = dice.around(first..next);
        match journal.get(index) {
            Ok(record) => {
                assert_eq!(journal.term(index), Some(record.term()));
                check_records(log, &[record], index..index + 1);
            }
            Err(error) => assert!(!(first..next).contains(&index), "{error}"),
        }
        let position = log.outline.last_position.map_or(first..next, |last| 0..last + 2);
        let position = dice.around(position);
        let found = journal.find_position(position).map_err(|error| error.kind());
        let expected = log.find_position(position, first..next).ok_or(ErrorKind::Compacted);
        assert_eq!(found, expected, "position {position}");
    }
    let start = dice.within(first..next + 1);
    let end = start + dice.below(40);
    let found = block_on(journal.read(start..end, usize::MAX)).unwrap();
    check_records(log, &found, start..end.min(next));
}

fn check_records(log: &Log, found: &[Record], indexes: Range<u64>) {
    assert!(found.iter().map(Record::index).eq(indexes.clone()), "expected {indexes:?}");
    found.iter().for_each(|record| assert!(log.has(record), "record {}", record.index()));
}
