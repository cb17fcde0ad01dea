//! Failures that other logs have had.

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::{OpKind, Sim};
use cairnlog_journal::{
    Batch, Error, ErrorKind, Existence, Journal, Progress, Result, verify_blocking,
};

use crate::support::*;

/// The error that opening the journal and reading all of it ends in.
#[track_caller]
fn damage_met(sim: &Sim) -> Error {
    let read = |journal: Journal| journal.reader(..).collect::<Result<Vec<_>>>().map(|r| r.len());
    let error = try_open(sim, small()).and_then(read).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
    error
}

/// Records 1 to 8 in two segments, left by a close or by a kill.
fn two_segments(closed: bool) -> Sim {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 8, FIFTH);
    rest(&sim);
    if closed {
        drop(journal)
    } else {
        kill(&sim, journal)
    }
    sim
}

#[test]
fn truncated_record_does_not_return_behind_a_replacement_that_fits() {
    for (replacement, closed) in [("TWO", true), ("2", true), ("TWO", false), ("2", false)] {
        let sim = machine();
        let journal = open(&sim);
        for text in ["one", "two", "three"] {
            journal.append_blocking(text).unwrap();
        }
        write(&journal, Batch::new().truncate_after(1));
        journal.append_blocking(replacement).unwrap();
        if !closed {
            sim.power_cut();
        }
        drop(journal);
        assert_eq!(texts(&open(&sim)), ["one", replacement]);
    }
}

#[test]
fn later_write_without_the_truncation_before_it_is_not_spliced() {
    let sim = machine();
    let journal = open_with(&sim, roomy());
    write(&journal, batch_of(&["one", "two", "three"]));
    let (earlier, later) = (data(2, BULK), data(3, BULK));
    let batches = [Batch::new().truncate_after(1).append(&earlier), Batch::new().append(&later)];
    cut_two_in_flight(&sim, journal, batches, |offset| offset >= BULK as u64);
    assert!(find(&sim, &earlier).is_none() && find(&sim, &later).is_some());
    assert_eq!(texts(&open(&sim)), ["one", "two", "three"]);
}

#[test]
fn segment_without_its_header_is_dropped() {
    let mut headless = 0;
    let work = |sim: &Sim, (): &()| {
        let Ok(journal) = try_open(sim, small()) else { return 1 };
        _ = try_fill(&journal, 7, FIFTH);
        journal.indexes().end
    };
    let check = |sim: &Sim, acknowledged| {
        let spares = files(sim, "spare");
        headless += spares.iter().filter(|f| !sim.read(f).unwrap().starts_with(b"CAIRN")).count();
        sim.power_cut_with(|_| true.into());
        let journal = open(sim);
        assert_filled(&journal, 1..journal.next_index().max(acknowledged), FIFTH);
        assert!(!spares.iter().any(|spare| sim.exists(spare)));
    };
    kill_at_each_change(|_| (), work, check);
    assert!(headless > 0);
}

#[test]
fn append_into_a_block_in_flight_leaves_that_write_alone() {
    let sim = machine();
    let journal = open(&sim);
    rest(&sim);
    journal.submit_blocking(batch_of(&["first"])).unwrap();
    sim.step();
    assert!(find(&sim, b"first").is_none() && !sim.unsynced().is_empty(), "it is in flight");
    let second = journal.submit_blocking(batch_of(&["second"])).unwrap();
    while find(&sim, b"first").is_none() {
        assert!(sim.step());
    }
    assert!(find(&sim, b"second").is_none());
    // The simulation panics if two writes in flight overlap.
    second.durable_blocking().unwrap();
    assert_eq!(find(&sim, b"first").unwrap().1 / 512, find(&sim, b"second").unwrap().1 / 512);
}

#[test]
fn flipped_bit_is_reported_with_its_place() {
    for (index, closed) in [(2, true), (2, false), (7, true), (7, false), (8, true), (8, false)] {
        let sim = two_segments(closed);
        let (file, start) = find(&sim, &data(index, FIFTH)).unwrap();
        sim.flip_bit(&file, start + 100, 3).unwrap();
        let error = damage_met(&sim);
        let damage = error.damage().unwrap();
        assert_eq!((damage.file(), damage.offset()), (&*file, start - 8));
        assert_eq!(damage.indexes(), Some(index..index + 1));
    }
}

#[test]
fn segment_cut_at_a_record_boundary_or_zeroed_is_reported() {
    for (index, closed) in [(5, true), (5, false), (8, true), (8, false)] {
        for zeroed in [false, true] {
            let sim = two_segments(closed);
            let (file, start) = find(&sim, &data(index, FIFTH)).unwrap();
            // The record is the last of its segment, and has a frame to itself.
            let frame = start - 8 - 48;
            match zeroed {
                true => sim.write_at(&file, &[0; FIFTH + 102], frame).unwrap(),
                false => sim.set_len(&file, frame).unwrap(),
            }
            let error = damage_met(&sim);
            let damage = error.damage().unwrap();
            assert!(damage.file() == file && (frame..start).contains(&damage.offset()), "{damage}");
            assert_eq!(damage.indexes().unwrap().start, index);
        }
    }
}

#[test]
fn append_that_finds_the_disk_full_leaves_no_trace() {
    let sim = machine();
    let journal = open(&sim);
    sim.set_capacity(Some(sim.used_space() + 3 * SEGMENT));
    assert_eq!(kind(try_fill(&journal, 100, FIFTH)), ErrorKind::DiskFull);
    let next = journal.next_index();
    assert_filled(&journal, 1..next, FIFTH);
    assert!(next > 10 && find(&sim, &data(next, FIFTH)).is_none());
    sim.set_capacity(None);
    fill(&journal, 10, FIFTH);
    sim.power_cut();
    assert_filled(&open(&sim), 1..next + 10, FIFTH);
}

#[test]
fn records_around_the_segment_size_and_the_limit_are_read_back_or_use_no_index() {
    const LIMIT: usize = 3 * SEGMENT as usize;
    let sim = machine();
    let journal = open_with(&sim, small().max_batch_bytes(LIMIT));
    let size = SEGMENT as usize;
    // The first ones are around the most that fits between a header and a footer.
    let around = (size - 8192 - 140..size - 8192 - 90).chain(size - 1..=size + 1);
    let lens: Vec<_> = around.chain([LIMIT - 1, LIMIT, 0]).collect();
    for (index, &len) in (1..).zip(&lens) {
        assert_eq!(kind(journal.append_blocking(&data(0, LIMIT + 1))), ErrorKind::TooLarge);
        assert_eq!(journal.append_blocking(&data(index, len)).unwrap(), index);
    }
    sim.power_cut();
    let found = records(&open(&sim)).into_iter().map(|record| record.into_data());
    assert!(found.eq((1..).zip(lens).map(|(index, len)| data(index, len))));
}

#[test]
fn reader_that_has_read_ahead_is_told_what_overtook_it() {
    let reset = Batch::new().reset(cairnlog_journal::Base::new(1, 2));
    let changes = [
        (Batch::new().truncate_after(1), ErrorKind::Truncated),
        (Batch::new().compact_through(2), ErrorKind::Compacted),
        (reset, ErrorKind::Reset),
    ];
    // From a map, from a sealed file, from the active file and from the cache.
    for options in [small(), small().mmap(false), roomy().cache_bytes(0), roomy()] {
        for (change, expected) in changes.clone() {
            let sim = machine();
            let journal = open_with(&sim, options.clone());
            write(&journal, batch_of(&["one", "two", "three"]));
            fill(&journal, 8, FIFTH);
            let mut reader = journal.reader(..);
            assert_eq!(reader.next().unwrap().unwrap().data(), "one");
            write(&journal, change.then(batch_of(&["new", "new"])));
            assert_eq!(kind(reader.next().unwrap()), expected);
        }
    }
}

#[test]
fn kept_record_outlives_the_compaction_of_its_segment() {
    for io in drivers() {
        let dir = tempfile::tempdir().unwrap();
        let journal = Journal::open_blocking(dir.path(), small().io(io)).unwrap();
        fill(&journal, 12, FIFTH);
        let kept = journal.get(2).unwrap();
        recycle_first_segment(&journal);
        assert!(*kept.data() == data(2, FIFTH));
    }
}

#[test]
fn record_kept_from_a_read_only_open_outlives_that_and_the_compaction_of_its_segment() {
    for reopens in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let open = |options| Journal::open_blocking(dir.path(), options).unwrap();
        let mut journal = open(small());
        fill(&journal, 12, FIFTH);
        if reopens {
            journal.close_blocking().unwrap();
        }
        let kept = open(small().read_only(true)).get(2).unwrap();
        if reopens {
            journal = open(small());
        }
        recycle_first_segment(&journal);
        assert!(*kept.data() == data(2, FIFTH));
    }
}

#[test]
fn idle_reader_keeps_no_compacted_segment_on_the_disk() {
    for mmap in [true, false] {
        let used = |with_reader: bool| {
            let sim = machine();
            let journal = open_with(&sim, small().mmap(mmap));
            fill(&journal, 50, FIFTH);
            let mut reader = journal.reader(22..);
            if with_reader {
                reader.next().unwrap().unwrap();
            }
            compact(&journal, 49);
            rest(&sim);
            assert_eq!(files(&sim, ".seg").len(), 1);
            sim.used_space()
        };
        assert_eq!(used(true), used(false));
    }
}

#[test]
fn second_writer_is_refused_before_it_changes_anything() {
    let sim = machine();
    let first = open(&sim);
    fill(&first, 3, 10);
    rest(&sim);
    let before = sim.digest(DIR).unwrap();
    assert_eq!(kind(try_open(&sim, small())), ErrorKind::Locked);
    assert_eq!(sim.digest(DIR).unwrap(), before);
    kill(&sim, first);
    assert_filled(&open(&sim), 1..4, 10);
}

#[test]
fn strays_are_left_alone_and_do_not_make_a_journal() {
    let sim = machine();
    let strays = [
        "lost+found/#12",
        ".DS_Store",
        "watermark~",
        "00000000000000000001.seg~",
        "1.seg",
        "spare-parts",
        "reserve-1",
    ];
    strays.iter().for_each(|name| sim.write(path(name), name).unwrap());
    assert_eq!(kind(try_open(&sim, small().existence(Existence::MustExist))), ErrorKind::NotFound);
    let journal = open_with(&sim, small().existence(Existence::MustBeNew));
    fill(&journal, 20, FIFTH);
    compact(&journal, 18);
    kill(&sim, journal);
    assert_filled(&open(&sim), 19..21, FIFTH);
    strays.iter().for_each(|name| assert_eq!(sim.read(path(name)).unwrap(), name.as_bytes()));
}

#[test]
fn open_reads_no_record_of_a_thousand_full_segments() {
    let sim = machine();
    fill(&open(&sim), 1000, 5 * FIFTH);
    assert_eq!(files(&sim, ".seg").len(), 1000);
    sim.start_log();
    assert_eq!(open(&sim).indexes(), 1..1001);
    let log = sim.take_log();
    assert!(!log.iter().any(|op| op.kind == OpKind::Map));
    // The last block of the last segment is read, since the next commit writes it again.
    let records = 4096..4096 + 5 * FIFTH as u64 / 4096 * 4096;
    for read in log.iter().filter(|op| op.kind == OpKind::Read && op.path != path("watermark")) {
        assert!(read.range.end <= records.start || read.range.start >= records.end, "{read}");
    }
}

#[test]
fn open_and_verify_name_the_same_records_as_lost() {
    let harms: [(fn(&Sim), _); 3] = [
        (|sim| sim.remove(segment(2)).unwrap(), 6..11),
        (|sim| [2, 3].into_iter().for_each(|seq| sim.remove(segment(seq)).unwrap()), 6..16),
        (|sim| sim.write(segment(5), "").unwrap(), 19..19),
    ];
    for (harm, lost) in harms {
        let sim = machine();
        fill(&open(&sim), 18, FIFTH);
        harm(&sim);
        assert_eq!(damage_met(&sim).damage().unwrap().indexes(), Some(lost.clone()));
        let options = small().disk(sim.process());
        let report = verify_blocking(DIR, options, Progress::default()).unwrap();
        assert_eq!(report.findings()[0].damage().indexes(), Some(lost));
    }
}
