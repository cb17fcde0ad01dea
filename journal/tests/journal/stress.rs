//! Real threads on the real file system, which the single-threaded simulation cannot stand in for.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use cairnlog_journal::ErrorKind::{Closed, Compacted, NotFound, Protected, Truncated};
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{Batch, Budget, Entry, Journal, Record, Result, Visibility};
use futures_lite::future::{block_on, zip};

use crate::support::*;

/// A record that can be checked by itself, and the id that it was made from.
fn sample(id: u64) -> Vec<u8> {
    let len = [0, 30, 700, 9000][id as usize % 4] + if id.is_multiple_of(97) { BULK } else { 0 };
    [&id.to_le_bytes()[..], &data(id, len)].concat()
}

fn id_of(record: &Record) -> u64 {
    let id = u64::from_le_bytes(*record.data().first_chunk().unwrap());
    assert!(*record.data() == sample(id), "record {}", record.index());
    id
}

/// Repeats `step` until the journal is closed. It may be overtaken.
fn until_closed(mut step: impl FnMut() -> Result<()>) {
    loop {
        match step() {
            Err(error) if error.kind() == Closed => return,
            Err(error) if ![Compacted, Truncated, NotFound].contains(&error.kind()) => {
                panic!("{error}")
            }
            _ => thread::sleep(std::time::Duration::from_micros(200)),
        }
    }
}

#[test]
fn writers_readers_and_compaction_agree_until_a_close_in_mid_flight() {
    for io in drivers() {
        let dir = tempfile::tempdir().unwrap();
        let options = small()
            .io(io)
            .queue_bytes(100_000)
            .budget(Budget::default().memory(1 << 20).descriptors(2).maps(2));
        let journal = &Journal::open_blocking(dir.path(), options.cache_bytes(50_000)).unwrap();
        let other = &Journal::open_blocking(dir.path(), small().io(io).read_only(true)).unwrap();
        let (ids, seen) = (AtomicU64::new(0), Mutex::new(BTreeMap::new()));
        // Whoever learns which record has an index must agree with the others.
        let note = |index: u64, id: u64| {
            assert_eq!(*seen.lock().unwrap().entry(index).or_insert(id), id, "record {index}");
        };
        let append = async || {
            let id = ids.fetch_add(1, Relaxed);
            journal.append(&sample(id)).await.map(|index| note(index, id))
        };
        let follow = |journal: &Journal| {
            let start = journal.indexes().start;
            let mut follow = journal.follow(start);
            (start..).try_for_each(|index| {
                follow.recv_blocking().unwrap().map(|record| note(index, id_of(&record)))
            })
        };
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    until_closed(|| {
                        let id = ids.fetch_add(1, Relaxed);
                        journal.append_blocking(&sample(id)).map(|index| note(index, id))
                    })
                });
            }
            scope.spawn(|| {
                until_closed(|| {
                    let ((a, b), c) = block_on(zip(zip(append(), append()), append()));
                    a.and(b).and(c)
                })
            });
            scope.spawn(|| until_closed(|| follow(journal)));
            scope.spawn(|| until_closed(|| follow(other)));
            scope.spawn(|| {
                until_closed(|| {
                    let (accepted, first) =
                        (journal.showing(Visibility::Accepted), journal.indexes());
                    note(first.start, id_of(&accepted.get(first.start)?));
                    accepted.reader(..).try_for_each(|it| it.map(|it| note(it.index(), id_of(&it))))
                })
            });
            scope.spawn(|| {
                until_closed(|| {
                    let through = journal.indexes().end.saturating_sub(40);
                    journal.write_blocking(Batch::new().compact_through(through)).map(drop)
                })
            });
            block_on(journal.changes().until(|| (journal.next_index() > 1500).then_some(())));
            journal.close_blocking().unwrap();
            other.close_blocking().unwrap();
        });
        let journal = Journal::open_blocking(dir.path(), small().io(io)).unwrap();
        assert!(!journal.open_report().unclean && journal.indexes().start > 1);
        let seen = seen.into_inner().unwrap();
        assert!(seen.keys().copied().eq(1..journal.next_index()));
        records(&journal)
            .iter()
            .for_each(|record| assert_eq!(seen[&record.index()], id_of(record)));
    }
}

#[test]
fn readers_never_mix_two_histories_under_truncation() {
    // Each record names the term of the one before it, as in Raft, and a term is never reused.
    let check = |records: &mut dyn Iterator<Item = Result<Record>>| {
        let mut before = None::<Record>;
        for record in records {
            let record = record?;
            if let Some(before) = before.replace(record.clone()) {
                assert_eq!((record.index(), id_of(&record)), (before.index() + 1, before.term()));
            }
        }
        Ok(())
    };
    for io in drivers() {
        let dir = tempfile::tempdir().unwrap();
        let options = small().io(io).cache_bytes(20_000).queue_bytes(50_000);
        let journal = &Journal::open_blocking(dir.path(), options).unwrap();
        let other = &Journal::open_blocking(dir.path(), small().io(io).read_only(true)).unwrap();
        let accepted = &journal.showing(Visibility::Accepted);
        thread::scope(|scope| {
            for journal in [journal, accepted, other] {
                let follow = move || {
                    let follow = journal.follow(journal.indexes().start);
                    check(&mut futures_lite::stream::block_on(follow))
                };
                scope.spawn(move || until_closed(follow));
                let read = move || check(&mut journal.reader(..));
                scope.spawn(move || until_closed(|| read().and(journal.get(u64::MAX).map(drop))));
            }
            let mut rng = fastrand::Rng::with_seed(1);
            for term in 2..600 {
                let kept = (journal.next_index() - 1).saturating_sub(rng.u64(..8));
                let mut batch = Batch::new().truncate_after(kept);
                let mut before = accepted.term(kept).unwrap_or(0);
                for _ in 0..rng.u8(1..10) {
                    batch.push(Entry::new(&sample(before)).term(term));
                    before = term;
                }
                let outcome =
                    journal.submit_blocking(batch.compact_through(kept.saturating_sub(40)));
                assert!(outcome.err().is_none_or(|error| error.kind() == Protected));
            }
            journal.close_blocking().unwrap();
            other.close_blocking().unwrap();
        });
        let journal = Journal::open_blocking(dir.path(), small().io(io)).unwrap();
        check(&mut journal.reader(..)).unwrap();
    }
}

#[test]
fn close_returns_only_after_the_callbacks() {
    let dir = tempfile::tempdir().unwrap();
    let journal = Journal::open_blocking(dir.path(), small()).unwrap();
    let accepted = journal.submit_blocking(batch_of(&["x"])).unwrap();
    let (tell, hear) = std::sync::mpsc::channel();
    thread::spawn(|| {
        accepted.on_durable(move |_| {
            tell.send("begun").unwrap();
            thread::sleep(std::time::Duration::from_millis(300));
            tell.send("ended").unwrap();
        });
    });
    assert_eq!(hear.recv(), Ok("begun"));
    journal.close_blocking().unwrap();
    assert_eq!(hear.try_recv(), Ok("ended"));
}

#[test]
fn writers_that_come_and_go_are_all_answered() {
    // The committer waits for those that it answered, so some come back at once, some late, and
    // some never. Threads may take the commit over from it.
    for io in drivers() {
        let dir = tempfile::tempdir().unwrap();
        let journal = &Journal::open_blocking(dir.path(), small().io(io)).unwrap();
        let write = |writer: u64| {
            let indexes = (0..50 + 40 * writer).map(|round| {
                if round % 16 == writer {
                    thread::sleep(std::time::Duration::from_micros(100 * writer));
                }
                let text = format!("{writer}/{round}");
                let index = match writer % 2 {
                    0 => journal.append_blocking(&text),
                    _ => block_on(journal.append(&text)),
                };
                (index.unwrap(), text)
            });
            indexes.collect::<Vec<_>>()
        };
        let answered: BTreeMap<_, _> = thread::scope(|scope| {
            let writers: Vec<_> = (0..6).map(|it| scope.spawn(move || write(it))).collect();
            journal.preallocate_blocking(4 * SEGMENT).unwrap();
            writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
        });
        journal.close_blocking().unwrap();
        let journal = Journal::open_blocking(dir.path(), small()).unwrap();
        assert!(answered.keys().copied().eq(1..=900));
        assert!(answered.into_values().eq(texts(&journal)));
    }
}
