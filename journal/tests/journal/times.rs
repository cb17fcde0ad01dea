//! Records' times, and seeking by them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cairnlog_disk::sim::OpKind;
use cairnlog_journal::{Batch, Entry, ErrorKind, Journal, Record};
use futures_lite::future::block_on;

use crate::support::*;

fn at(micros: i64) -> SystemTime {
    let span = Duration::from_micros(micros.unsigned_abs());
    if micros < 0 { UNIX_EPOCH - span } else { UNIX_EPOCH + span }
}

fn times(journal: &Journal) -> Vec<SystemTime> {
    records(journal).iter().map(|record| record.time().unwrap()).collect()
}

#[test]
fn a_record_has_the_time_of_its_entry_or_else_that_of_its_batch() {
    let sim = machine();
    let journal = open(&sim);
    sim.set_clock(at(5_000_000));
    let dated = |micros| Entry::new("x").time(at(micros));
    write(&journal, Batch::new().append("a").append(dated(-7)).append(dated(1 << 60)).append("b"));
    let shown = times(&journal);
    assert!((at(5_000_000)..=sim.clock()).contains(&shown[0]));
    assert_eq!(shown[1..], [at(-7), at(1 << 60), shown[0]]);
    sim.power_cut();
    let journal = open(&sim);
    assert_eq!(times(&journal), shown);
    assert_eq!(journal.get(2).unwrap().time(), Some(at(-7)));
}

#[test]
fn a_seek_gives_the_first_record_that_is_late_enough_whatever_the_order() {
    for seed in 0..6 {
        let (sim, mut dice) = (machine(), fastrand::Rng::with_seed(seed));
        let (mut journal, mut model) = (open(&sim), Vec::new());
        for round in 0..60 {
            let mut batch = Batch::new();
            for _ in 0..dice.usize(1..120) {
                let micros = match (dice.u8(..10), model.last()) {
                    (0, _) => dice.i64(..round * 1000 + 1).max(-50),
                    (1..6, Some(&last)) => last,
                    _ => round * 1000 + dice.i64(0..3000),
                };
                batch.push(Entry::new(&data(1, dice.usize(..200))).time(at(micros)));
                model.push(micros);
            }
            write(&journal, batch);
            let (first, len) = (journal.indexes().start, model.len() as u64);
            match dice.u8(..12) {
                0 => compact(&journal, first + (len - first) / 4),
                1 if len > first + 70 => {
                    write(&journal, Batch::new().truncate_from(len - 60));
                    model.truncate(len as usize - 61);
                }
                2 => {
                    drop(journal);
                    journal = open(&sim);
                }
                _ => {}
            }
            let left = &model[journal.indexes().start as usize - 1..];
            for micros in (0..20).map(|_| dice.i64(-100..round * 1000 + 4000)) {
                let before = left.iter().take_while(|&&time| time < micros).count() as u64;
                let found = journal.find_time(at(micros)).unwrap();
                assert_eq!(found, journal.indexes().start + before, "seed {seed}, time {micros}");
            }
        }
        let left = &model[journal.indexes().start as usize - 1..];
        assert!(times(&journal).into_iter().eq(left.iter().copied().map(at)), "seed {seed}");
    }
}

#[test]
fn a_seek_by_time_reads_no_more_than_one_by_position() {
    let sim = machine();
    let journal = open(&sim);
    for n in 1..=400 {
        write(
            &journal,
            Batch::new().append(Entry::new(&data(n, 2000)).position(n).time(at(n as i64))),
        );
    }
    drop(journal);
    let reads = |seek: &dyn Fn(&Journal) -> u64| {
        let journal = open_with(&sim, small().mmap(false));
        rest(&sim);
        let before = sim.count(OpKind::Read);
        assert_eq!(seek(&journal), 150);
        sim.count(OpKind::Read) - before
    };
    let by_time = reads(&|journal| journal.find_time(at(150)).unwrap());
    assert!((1..=reads(&|journal| journal.find_position(150).unwrap())).contains(&by_time));
}

#[test]
fn the_async_lookups_and_the_overview_agree_with_the_others() {
    let dir = tempfile::tempdir().unwrap();
    let journal = Journal::open_blocking(dir.path(), small()).unwrap();
    let entry = |n: u64| Entry::new("x").position(n * 10).time(at(n as i64));
    let batch = (1..=9).fold(Batch::new(), |batch, n| batch.append(entry(n)));
    write(&journal, batch.set_value("vote", "n1").hold_from("out", 5).compact_through(3));
    assert_eq!(block_on(journal.get_async(5)).map(|it| Record::index(&it)).unwrap(), 5);
    assert_eq!(block_on(journal.find_time_async(at(6))).unwrap(), 6);
    assert_eq!(block_on(journal.find_position_async(61)).unwrap(), 7);
    assert_eq!(kind(journal.find_position(20)), ErrorKind::Compacted);
    assert_eq!([20, 70].map(|it| journal.find_position_or_first(it).unwrap()), [4, 7]);
    let all = journal.overview();
    assert_eq!((all.indexes, all.next_index, all.last_position), (4..10, 10, Some(90)));
    assert_eq!((all.base, all.commit_index), (journal.base(), journal.commit_index()));
    assert_eq!((all.values, all.holds), (journal.values(), journal.holds()));
}

#[test]
fn a_refusal_by_the_bounds_has_the_indexes_as_fields() {
    let sim = machine();
    let journal = open(&sim);
    write(&journal, batch_of(&["a", "b", "c", "d"]).compact_through(2));
    let write = |batch| journal.write_blocking(batch).map(drop);
    for (outcome, kind, asked) in [
        (write(Batch::new().expect_index(9).append("x")), ErrorKind::Conflict, 9),
        (write(Batch::new().commit_through(7)), ErrorKind::Conflict, 7),
        (write(Batch::new().hold_from("out", 1)), ErrorKind::Compacted, 1),
        (journal.get(2).map(drop), ErrorKind::Compacted, 2),
        (journal.reader(1..).next().unwrap().map(drop), ErrorKind::Compacted, 1),
    ] {
        let error = outcome.unwrap_err();
        let fields = (error.kind(), error.asked_index(), error.log_indexes());
        assert_eq!(fields, (kind, Some(asked), Some(3..5)), "{error}");
    }
}
