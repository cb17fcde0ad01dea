//! Point reads, ranges, seeks, followers and what each may see.

use std::ops::ControlFlow::{Break, Continue};
use std::pin::pin;

use cairnlog_disk::sim::{Fault, OpKind, Rule};
use cairnlog_journal::ErrorKind::{Closed, Compacted, Damaged, Io, NotFound, Truncated};
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{Batch, Budget, CommitBy, Entry, Journal, Record, Visibility};

use crate::support::*;

#[test]
fn each_visibility_shows_its_records() {
    for (who, committed) in [(CommitBy::Journal, 2), (CommitBy::Caller, 1)] {
        let sim = machine();
        let journal = open_with(&sim, small().commit_by(who));
        write(&journal, batch_of(&["1", "2"]).commit_through(1));
        journal.submit_blocking(batch_of(&["3"])).unwrap();
        let views = [Visibility::Accepted, Visibility::Durable, Visibility::Committed];
        for (visibility, last) in views.into_iter().zip([3, 2, committed]) {
            let view = journal.showing(visibility);
            assert_eq!((view.last_index(), view.term(last + 1)), (Some(last), None));
            assert_eq!(texts(&view), ["1", "2", "3"][..last as usize]);
            assert_eq!(kind(view.get(last + 1)), NotFound);
        }
    }
}

#[test]
fn replacement_of_a_durable_record_is_not_durable_before_its_sync() {
    let sim = machine();
    let journal = open(&sim);
    write(&journal, batch_of(&["1"]));
    let old = journal.submit_blocking(batch_of(&["old"])).unwrap();
    sim.step();
    let new = journal.submit_blocking(Batch::new().truncate_after(1).append("new")).unwrap();
    old.durable_blocking().unwrap();
    assert!(!new.is_durable());
    assert_eq!(texts(&journal), ["1"]);
}

#[test]
fn seeks_find_indexes_and_positions_in_every_segment() {
    let sim = machine();
    let journal = open(&sim);
    let record = data(0, 500);
    for index in 1..=400 {
        let entry = Entry::new(&record);
        let entry = if index % 2 == 0 { entry.position(index * 10) } else { entry };
        journal.submit_blocking(Batch::new().append(entry)).unwrap();
    }
    compact(&journal, 10);
    drop(journal);
    let journal = open(&sim);
    let mut reader = journal.reader(..);
    for index in (12..=400).rev().step_by(2) {
        reader.seek_position(index * 10 - 19).unwrap();
        assert_eq!(reader.next().unwrap().unwrap().position(), Some(index * 10));
        reader.seek(index - 1);
        assert_eq!(reader.next().unwrap().unwrap().index(), index - 1);
    }
    assert_eq!(journal.find_position(4001).unwrap(), 401);
    assert_eq!(kind(journal.find_position(100)), Compacted);
}

#[test]
fn search_for_a_position_outlives_compaction_of_earlier_records() {
    for seed in 0..40 {
        let sim = cairnlog_disk::sim::Sim::new(seed);
        let journal = open(&sim);
        let entries = (1..10).map(|index| Entry::new(b"r").position(10 * index));
        write(&journal, entries.fold(Batch::new(), Batch::append));
        let compactor = journal.clone();
        let compact = async move { compactor.write(Batch::new().compact_through(5)).await };
        let compacted = journal.disk().spawn_task(compact);
        while journal.first_index() == Some(1) {
            assert_eq!(journal.find_position(80).unwrap(), 8);
        }
        journal.disk().block_on(compacted).unwrap();
    }
}

#[test]
fn read_keeps_to_its_byte_limit_but_returns_one_record() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 12, FIFTH);
    let count = |range, max_bytes| journal.read_blocking(range, max_bytes).unwrap().len();
    assert_eq!(
        [count(1..13, 0), count(4..13, 3 * FIFTH + 9), count(11..99, usize::MAX)],
        [1, 3, 2]
    );
    assert_eq!(count(13..99, usize::MAX), 0);
}

#[test]
fn async_reads_do_no_io_on_the_executor() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 7, FIFTH);
    rest(&sim);
    let (mut read, mut follow) = (pin!(journal.read(.., usize::MAX)), journal.follow(1));
    let operations = sim.operations();
    assert!(poll(&mut read).is_none() && poll(pin!(follow.recv())).is_none());
    assert_eq!(sim.operations(), operations);
    assert_eq!(journal.disk().block_on(read).unwrap().len(), 7);
    // The receive that was dropped lost nothing.
    assert_eq!(follow.recv_blocking().unwrap().unwrap().index(), 1);
}

#[test]
fn follower_waits_for_the_commit_index() {
    let sim = machine();
    let journal = open_with(&sim, roomy().commit_by(CommitBy::Caller));
    let mut follow = journal.showing(Visibility::Committed).follow(1);
    write(&journal, batch_of(&["dropped"]));
    assert!(poll(pin!(follow.recv())).is_none());
    write(&journal, Batch::new().truncate_after(0).append("kept"));
    journal.advance_commit(1).unwrap();
    assert_eq!(follow.recv_blocking().unwrap().unwrap().data(), "kept");
}

#[test]
fn follower_ends_when_what_it_yielded_is_truncated() {
    let sim = machine();
    let journal = open(&sim);
    write(&journal, batch_of(&["1", "2"]));
    let mut follow = journal.follow(1);
    follow.recv_blocking().unwrap().unwrap();
    write(&journal, Batch::new().truncate_after(0).then(batch_of(&["one", "two"])));
    assert_eq!(kind(follow.recv_blocking().unwrap()), Truncated);
    assert!(follow.recv_blocking().is_none());
}

#[test]
fn sealed_records_are_not_copied_unless_maps_are_off() {
    for mmap in [true, false] {
        let sim = machine();
        let journal = open_with(&sim, small().mmap(mmap));
        fill(&journal, 7, FIFTH);
        let (a, b) = (journal.get(2).unwrap(), journal.reader(2..).next().unwrap().unwrap());
        assert_eq!(a.data().as_ptr() == b.data().as_ptr(), mmap);
        assert_eq!(sim.count(OpKind::Map) > 0, mmap);
    }
}

#[test]
fn device_error_under_a_scan_is_an_error_and_passes() {
    for (mmap, operation) in [(true, OpKind::Populate), (false, OpKind::Read)] {
        let sim = machine();
        let journal = open_with(&sim, small().mmap(mmap));
        fill(&journal, 7, FIFTH);
        journal.get(1).unwrap();
        sim.inject(Rule::new(Fault::EIO).on(operation));
        assert_eq!(kind(journal.reader(..).next().unwrap()), Io);
        assert_filled(&journal, 1..8, FIFTH);
    }
}

#[test]
fn maps_and_descriptors_keep_to_the_budget() {
    let dir = tempfile::tempdir().unwrap();
    fill(&Journal::open_blocking(dir.path(), small()).unwrap(), 20, 5 * FIFTH);
    for mmap in [true, false] {
        let options = small()
            .read_only(true)
            .mmap(mmap)
            .budget(Budget::default().memory(0).descriptors(2).maps(3));
        let journal = Journal::open_blocking(dir.path(), options).unwrap();
        assert_eq!(in_use(dir.path()), (2, 0), "only the directory and the lock file");
        for index in (1..=20).chain([3, 17, 3, 9]) {
            assert_eq!(journal.get(index).as_ref().map(Record::index).unwrap(), index);
            let (descriptors, maps) = in_use(dir.path());
            assert!(descriptors <= 2 + 2 && maps <= 3, "{descriptors} and {maps}");
        }
    }
}

#[test]
fn read_of_empty_records_is_bounded_too() {
    let sim = machine();
    let journal = open(&sim);
    write(&journal, batch_of(&[""; 1000]));
    assert_eq!(journal.read_blocking(.., 100).unwrap().len(), 100);
}

#[test]
fn full_page_is_returned_though_the_next_record_is_damaged() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 12, FIFTH);
    let (file, offset) = find(&sim, &data(3, FIFTH)).unwrap();
    sim.flip_bit(file, offset + 100, 0).unwrap();
    for max_bytes in [2 * FIFTH, 2 * FIFTH + 100] {
        assert_eq!(journal.read_blocking(1.., max_bytes).unwrap().len(), 2);
        assert_eq!(journal.disk().block_on(journal.read(1.., max_bytes)).unwrap().len(), 2);
        assert_eq!(kind(journal.read_blocking(3.., max_bytes)), Damaged);
    }
    assert_eq!(kind(journal.read_blocking(1.., usize::MAX)), Damaged);
}

#[test]
fn read_that_a_close_overtakes_at_any_point_says_closed() {
    for n in 0.. {
        let sim = machine();
        let journal = open(&sim);
        fill(&journal, 12, FIFTH);
        rest(&sim);
        let (closing, mut left) = (journal.clone(), n);
        sim.set_hook(move |sim, _| match left {
            0 => {
                sim.clear_hook();
                assert!(poll(Box::pin(closing.close())).is_none());
                sim.run_until_idle();
            }
            _ => left -= 1,
        });
        match journal.read_blocking(.., usize::MAX) {
            Ok(_) if journal.get(1).is_ok() => return assert!(n > 3),
            Ok(records) => assert_eq!(records.len(), 12),
            Err(error) => assert_eq!(error.kind(), Closed, "{error}"),
        }
    }
}

#[test]
fn visitor_sees_what_the_iterator_yields_wherever_it_breaks() {
    for options in [small(), small().mmap(false), roomy()] {
        let sim = machine();
        let journal = open_with(&sim, options);
        for index in 1..=300 {
            let record = data(index, [500, 0, 7, 300, 41, 260, 900, 1500][index as usize % 8]);
            let entry = Entry::new(&record).term(index / 70);
            let entry = if index % 3 == 0 { entry.position(index) } else { entry };
            write(&journal, Batch::new().append(entry));
        }
        let (mut reader, mut expected) = (journal.reader(..), records(&journal).into_iter());
        let mut visit = || {
            reader.visit(|seen| {
                let it = expected.next().unwrap();
                assert_eq!(
                    (seen.index(), seen.term(), seen.position(), seen.time(), seen.data()),
                    (it.index(), it.term(), it.position(), it.time(), &it.data()[..])
                );
                if seen.index() % 140 < 2 { Break(seen.index()) } else { Continue(()) }
            })
        };
        let breaks = Vec::from_iter(std::iter::from_fn(|| visit().unwrap().break_value()));
        assert_eq!((breaks, expected.len()), (vec![1, 140, 141, 280, 281], 0));
    }
}

#[test]
fn visitor_is_lent_no_truncated_record() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 200, 500);
    let mut last = 0;
    let visited = journal.reader(180..).visit(|record| {
        last = record.index();
        if last == 182 {
            write(&journal, Batch::new().truncate_after(185));
        }
        Continue::<()>(())
    });
    assert_eq!((kind(visited), last), (Truncated, 185));
}

#[test]
fn visitor_is_lent_no_damaged_record() {
    // Records are checked in threes.
    for bad in 100..103 {
        let sim = machine();
        let journal = open(&sim);
        fill(&journal, 200, 500);
        let (file, offset) = find(&sim, &data(bad, 500)).unwrap();
        sim.flip_bit(&file, offset + 9, 0).unwrap();
        let mut last = 0;
        let visited = journal.reader(90..).visit(|record| {
            last = record.index();
            Continue::<()>(())
        });
        assert_eq!((kind(visited), last), (Damaged, bad - 1));
    }
}

#[test]
fn follower_takes_many_records_and_hears_of_an_error_after_them() {
    let sim = machine();
    let journal = open_with(&sim, roomy());
    fill(&journal, 6, 10);
    let mut follow = journal.follow(1);
    let mut take = |limit| {
        let records = follow.recv_many_blocking(limit)?;
        Some(records.map(|all| Vec::from_iter(all.iter().map(Record::index))))
    };
    let taken = [0, 3, 100].map(|limit| take(limit).unwrap().unwrap());
    assert_eq!(taken, [vec![1], vec![2, 3, 4], vec![5, 6]]);
    write(&journal, Batch::new().truncate_after(5));
    assert_eq!(kind(take(100).unwrap()), Truncated);
    assert!(take(100).is_none());
}
