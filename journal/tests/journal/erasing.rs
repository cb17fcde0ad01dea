//! After an erasure no file has a compacted record, and all others are as they were.

use cairnlog_disk::sim::{Fault, OpKind, Rule, Sim};
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{Batch, ErrorKind, Journal, Reader, Record, Result};

use crate::support::*;

const LEN: usize = 3000;

/// The records up to `last` of which any file has a part.
fn traces(sim: &Sim, last: u64) -> Vec<u64> {
    let files = sim.files("/set").unwrap().into_iter().map(|path| sim.read(path).unwrap());
    let files = Vec::from_iter(files);
    let has = |index: &u64| {
        let mark = format!("<{index}><{index}>");
        files.iter().any(|bytes| memchr::memmem::find(bytes, mark.as_bytes()).is_some())
    };
    (1..=last).filter(has).collect()
}

/// With spares, and segments that were recycled.
fn worn(sim: &Sim, through: u64) -> Journal {
    let journal = open(sim);
    for _ in 0..3 {
        fill(&journal, 40, LEN);
        compact(&journal, through.min(journal.next_index() - 30));
        rest(sim);
    }
    compact(&journal, through);
    journal
}

#[test]
fn no_file_keeps_a_compacted_record_wherever_the_log_starts() {
    for through in [1, 21, 22, 60, 100, 119, 120] {
        let sim = machine();
        let journal = worn(&sim, through);
        let (before, base) = (records(&journal), journal.base());
        assert!(traces(&sim, 120).contains(&120), "records cannot be found in the files");
        journal.erase_compacted_blocking().unwrap();
        assert_eq!(traces(&sim, through), [], "through {through}");
        lose_unsynced(&sim);
        assert_eq!(traces(&sim, through), [], "through {through}");
        let journal = open(&sim);
        assert_filled(&journal, through + 1..121, LEN);
        assert!(records(&journal).iter().map(|it| it.time()).eq(before.iter().map(|it| it.time())));
        assert_eq!(journal.base(), base);
        fill(&journal, 30, LEN);
        assert_filled(&journal, through + 1..151, LEN);
    }
}

#[test]
fn an_erasure_that_is_cut_short_loses_nothing_and_can_be_repeated() {
    let erase = |_: &Sim, journal: &Journal| journal.erase_compacted_blocking();
    kill_at_each_change(
        |sim| worn(sim, 100),
        erase,
        |sim, _| {
            sim.power_cut();
            let journal = open(sim);
            assert_filled(&journal, 101..121, LEN);
            journal.erase_compacted_blocking().unwrap();
            assert_eq!(traces(sim, 100), []);
            assert_filled(&journal, 101..121, LEN);
        },
    );
}

#[test]
fn a_failed_sync_at_the_end_of_an_erasure_fails_the_journal() {
    let mut last_failure = None;
    for nth in 0.. {
        let sim = machine();
        let journal = worn(&sim, 100);
        rest(&sim);
        sim.inject(Rule::new(Fault::EIO).on(OpKind::SyncDir).nth(nth));
        match journal.erase_compacted_blocking() {
            Ok(()) => break,
            Err(_) => last_failure = journal.failure(),
        }
    }
    assert_eq!(last_failure.unwrap().raw_os_error(), Some(5));
}

#[test]
fn a_reader_in_this_process_goes_on_and_one_in_another_is_waited_for() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 50, LEN);
    rest(&sim);
    let (mut near, far) = (journal.reader(30..), open_with(&sim, small().read_only(true)));
    let held = near.next().unwrap().unwrap();
    write(&journal, Batch::new().compact_through(25));
    assert_eq!(kind(journal.erase_compacted_blocking()), ErrorKind::Locked);
    assert_filled(&far, 1..51, LEN);
    drop(far);
    journal.erase_compacted_blocking().unwrap();
    assert_eq!(traces(&sim, 25), []);
    assert_eq!(*held.data(), data(30, LEN));
    assert!(
        near.map(Result::unwrap).map(|it| it.into_data()).eq((31..=50).map(|it| data(it, LEN)))
    );
}

/// A journal with `data` in its records 1 to 60, and one in another process whose reader is at their
/// end, so that it keeps only the last segment.
fn with_a_reader_at_the_end(
    sim: &Sim,
    data: impl Fn(u64) -> Vec<u8>,
) -> (Journal, Journal, Reader) {
    let journal = open(sim);
    (1..=60).for_each(|index| _ = journal.append_blocking(&data(index)).unwrap());
    // A member's records are then in its own segments.
    compact(&journal, 1);
    journal.erase_compacted_blocking().unwrap();
    let far = open_with(sim, small().read_only(true));
    let mut reader = far.reader(59..);
    reader.next().unwrap().unwrap();
    (journal, far, reader)
}

#[test]
fn a_reader_in_another_process_that_goes_back_is_given_no_erased_record() {
    type Read = fn(&Journal) -> Result<Record>;
    let reads: [Read; 3] = [
        |far| far.get(5),
        |far| far.reader(5..).next().unwrap(),
        |far| far.follow(5).recv_blocking().unwrap(),
    ];
    for read in reads {
        let sim = machine();
        let (journal, far, _reader) = with_a_reader_at_the_end(&sim, |index| data(index, LEN));
        compact(&journal, 10);
        // A set's reader holds up the erasure of the shared journal, which may stop it halfway.
        let erased = journal.erase_compacted_blocking();
        assert!(erased.is_ok() || crate::rerun::is_as_member(), "{erased:?}");
        match read(&far) {
            Ok(record) => assert!(erased.is_err() && *record.data() == data(5, LEN)),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Compacted),
        }
        assert_eq!(*far.get(11).unwrap().data(), data(11, LEN));
    }
}

#[test]
fn a_reader_that_goes_back_is_given_records_that_only_look_erased() {
    let data = |index| [vec![0; LEN], Vec::new(), data(index, 2 * LEN)][index as usize % 3].clone();
    let sim = machine();
    let (_journal, far, _reader) = with_a_reader_at_the_end(&sim, data);
    assert!(far.reader(..).map(|it| it.unwrap().into_data()).eq((2..=60).map(data)));
    assert!((2..=60).all(|index| *far.get(index).unwrap().data() == data(index)));
}

#[test]
fn batches_that_begin_segments_beside_an_erasure_are_all_kept() {
    for seed in 0..150 {
        let sim = Sim::new(seed);
        let journal = open(&sim);
        fill(&journal, 2, 4 * FIFTH);
        compact(&journal, 1);
        let mut erasing = Box::pin(journal.erase_compacted());
        assert!(poll(&mut erasing).is_none());
        for index in 3..=6 {
            (0..seed % 15).for_each(|_| _ = sim.step());
            journal.submit_blocking(Batch::new().append(&data(index, 4 * FIFTH))).unwrap();
        }
        journal.disk().block_on(erasing).unwrap();
        write(&journal, Batch::new());
        sim.power_cut();
        assert_filled(&open(&sim), 2..7, 4 * FIFTH);
    }
}

#[test]
fn a_log_that_starts_again_lower_beside_an_erasure_keeps_its_records() {
    for steps in 0..40 {
        let sim = Sim::new(steps);
        let journal = open(&sim);
        write(&journal, Batch::new().start_at(5));
        let it = journal.clone();
        let erasure = journal.disk().spawn_task(async move { it.erase_compacted().await });
        (0..steps / 4).for_each(|_| _ = sim.step());
        write(&journal, Batch::new().start_at(0).append(b"paid 40"));
        journal.disk().block_on(erasure).unwrap();
        kill(&sim, journal);
        assert_eq!(open(&sim).get(0).unwrap().data(), &b"paid 40"[..], "{steps}");
    }
}
