//! `verify` and the scrub beside a writer.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_journal::internal::{JournalExt, Scrub};
use cairnlog_journal::{Batch, Damage, Progress, verify_blocking};

use crate::support::*;

#[test]
fn verify_reports_nothing_whenever_a_writer_commits_rolls_compacts_or_reopens() {
    for seed in 0..60 {
        let Writer { sim, disk, journal } = sample(seed);
        let (mut rng, mut journal) = (fastrand::Rng::with_seed(seed), Some(journal));
        sim.set_hook(move |sim, op| {
            if op.process == disk.process_id() || rng.u8(..3) > 0 {
                return;
            }
            let open = journal.get_or_insert_with(|| open(&disk).unwrap());
            let (data, last) = (vec![7; rng.usize(..40_000) >> rng.u8(..8)], open.next_index() - 1);
            match rng.u8(..10) {
                0 => journal.take().unwrap().close_blocking().unwrap(),
                1 => _ = open.write_blocking(Batch::new().force_compact_through(last)).unwrap(),
                2 => sim.advance(Duration::from_secs(1)),
                3..6 => _ = open.submit_blocking(Batch::new().append(&data)).unwrap(),
                _ => (0..2).for_each(|_| _ = open.append_blocking(&data).unwrap()),
            }
        });
        for _ in 0..4 {
            assert_eq!(verify(&sim).findings(), [], "seed {seed}");
        }
        sim.clear_hook();
    }
}

#[test]
fn progress_ends_at_the_size_of_the_files() {
    let (sim, _) = sample(0).close();
    let heard = Arc::new(Mutex::new((0, 0)));
    let last = Arc::clone(&heard);
    let progress = Progress::new(move |done, total| *last.lock().unwrap() = (done, total));
    let bytes = verify_blocking(DIR, options(&sim.process()), progress).unwrap().bytes_checked();
    assert_eq!(bytes, (1..=4).map(|n| sim.read(segment(n)).unwrap().len() as u64).sum());
    assert_eq!(*heard.lock().unwrap(), (bytes, bytes));
}

/// The damage that the rest of a pass finds, a frame at a time.
fn finish(writer: &Writer, scrub: &mut Scrub) -> Vec<Damage> {
    let steps = std::iter::from_fn(|| writer.disk.block_on(scrub.step(1)).transpose());
    steps.filter_map(Result::err).map(|error| error.damage().unwrap().clone()).collect()
}

#[test]
fn the_scrub_finds_a_flip_beneath_the_cache_in_any_written_byte_of_a_sealed_segment() {
    let writer = sample(0);
    assert_eq!(finish(&writer, &mut writer.journal.scrub()), []);
    let bytes = writer.sim.read(segment(2)).unwrap();
    for offset in (0..bytes.len() as u64).filter(|&at| bytes[at as usize] != 0) {
        writer.sim.flip_bit_beneath_cache(segment(2), offset, 1).unwrap();
        let found = finish(&writer, &mut writer.journal.scrub());
        let [damage] = &found[..] else { panic!("{offset}: {found:?}") };
        assert!(damage.file() == segment(2) && damage.offset() <= offset, "{offset}: {damage}");
        assert_eq!(damage.indexes().is_none(), damage.cause().contains("footer"), "{damage}");
        writer.sim.flip_bit_beneath_cache(segment(2), offset, 1).unwrap();
    }
}

#[test]
fn the_scrub_goes_on_behind_damage() {
    let writer = sample(0);
    for text in ["two", "three", "eight"] {
        spoil(&writer.sim, text);
    }
    writer.sim.remove(segment(2)).unwrap();
    let found = finish(&writer, &mut writer.journal.scrub());
    let found = Vec::from_iter(found.iter().map(|damage| damage.indexes().unwrap()));
    assert_eq!(found, [2..3, 3..4, 5..7, 8..9]);
}

#[test]
fn the_scrub_lets_no_compacted_damage_hide_later_damage_in_its_frame() {
    let mut writer = Writer::new(0);
    writer.write(Batch::new().append("first").append("second").append("third").append("fourth"));
    writer.write(Batch::new().force_compact_through(2));
    writer.roll();
    ["first", "third"].into_iter().for_each(|text| spoil(&writer.sim, text));
    let found = finish(&writer, &mut writer.journal.scrub());
    assert_eq!(Vec::from_iter(found.iter().map(Damage::indexes)), [Some(1..4)]);
}

#[test]
fn the_scrub_names_the_records_of_a_frame_that_it_cannot_read() {
    for (word, lost) in [("first", 1..3), ("third", 3..4), ("fourth", 4..6)] {
        let mut writer = Writer::new(0);
        writer.write(Batch::new().append("first").append("second"));
        writer.write(Batch::new().set_value("vote", "a"));
        writer.append("third");
        writer.write(Batch::new().append("fourth").append("fifth"));
        writer.roll();
        // In the header of the frame that starts with it.
        let (path, offset) = find(&writer.sim, word);
        writer.sim.flip_bit(path, offset - 30, 0).unwrap();
        let found = finish(&writer, &mut writer.journal.scrub());
        assert_eq!(Vec::from_iter(found.iter().map(Damage::indexes)), [Some(lost)]);
    }
}

#[test]
fn the_scrub_takes_no_compaction_truncation_or_close_for_damage() {
    for n in 0..40 {
        let writer = sample(0);
        let (mut scrub, journal, mut left) = (writer.journal.scrub(), writer.journal.clone(), n);
        writer.sim.set_hook(move |sim, _| {
            if left == 0 {
                let batch = Batch::new().truncate_after(7).force_compact_through(7);
                let clone = journal.clone();
                drop(journal.disk().spawn_task(async move { clone.write(batch).await.unwrap() }));
                sim.advance(Duration::from_secs(1));
            }
            left -= 1;
        });
        writer.disk.block_on(scrub.step(1)).unwrap();
        writer.sim.advance(Duration::from_secs(1));
        assert_eq!(finish(&writer, &mut scrub), []);
        writer.sim.clear_hook();
        writer.sim.advance(Duration::from_secs(1));
        assert!(n > 10 || !writer.sim.exists(segment(1)), "the scrub held a segment");
    }
    let writer = sample(0);
    let mut scrub = writer.journal.scrub();
    writer.disk.block_on(scrub.step(1)).unwrap();
    writer.journal.close_blocking().unwrap();
    assert_eq!(writer.disk.block_on(scrub.step(1)).unwrap(), None);
}
