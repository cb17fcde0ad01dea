//! Files whose checksums hold and whose contents are wrong. The offsets are `docs/internals/format.md`'s.

use cairnlog_disk::sim::Sim;
use cairnlog_journal::ErrorKind::Damaged;
use cairnlog_journal::{Batch, Entry};

use crate::opening::{forge, refused};
use crate::support::*;

/// A killed journal whose only frame holds `batch`, with `value` at `at` within that frame.
fn with_frame(batch: Batch, records: usize, at: u64, value: &[u8]) -> Sim {
    let sim = machine();
    let journal = open(&sim);
    write(&journal, batch);
    let end = journal.stats().log_bytes as usize;
    kill(&sim, journal);
    let seals = [(4096 + 36, [4096 + 48 + records, end]), (4096, [4096 + 4, 4096 + 48])];
    forge(&sim, &segment(1), 4096 + at, value, &seals);
    sim
}

fn hold() -> Batch {
    Batch::new().hold_from("h", 1)
}

#[test]
fn frame_that_belongs_elsewhere_is_not_applied() {
    let (salt, offset, durable, nothing) = (8, 16, 24, 0);
    for at in [salt, offset, durable, nothing] {
        let sim = with_frame(hold(), 0, at, &[1, 99]);
        assert_eq!(open(&sim).hold("h").is_some(), at == nothing, "{at}");
    }
}

#[test]
fn frame_that_makes_no_sense_is_not_taken_for_a_torn_one() {
    let append = Batch::new().append(b"x");
    for (sim, cause) in [
        (with_frame(hold(), 0, 48, &[0]), "trailer contradicts"),
        (with_frame(Batch::new().force_compact_through(3), 0, 62, &[0]), "does not follow"),
        (with_frame(append, 9, 79, &[1]), "surplus records"),
    ] {
        let message = refused(&sim, small(), Damaged);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn segment_that_does_not_join_the_one_before_is_damage() {
    let (previous_salt, first_segment, next) = (64, 108, 132);
    for (at, value, cause) in [
        (previous_salt, &[0, 0][..], "not the one that the next follows"),
        (first_segment, &[2], "first records are missing"),
        (next, &[9], "ends before the next segment begins"),
    ] {
        let sim = machine();
        let journal = open(&sim);
        fill(&journal, 3, 10);
        kill(&sim, journal);
        drop(open(&sim));
        let state_len = usize::from(sim.read(segment(2)).unwrap()[28]);
        forge(&sim, &segment(2), at, value, &[(76, [80, 80 + state_len]), (24, [28, 80])]);
        let message = refused(&sim, small(), Damaged);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn reader_does_not_go_on_past_a_segment_that_is_missing_or_does_not_join() {
    for missing in [true, false] {
        let sim = machine();
        let writer = open(&sim);
        let reader = open_with(&sim, small().read_only(true));
        fill(&writer, 7, FIFTH);
        drop(writer);
        match missing {
            true => sim.remove(segment(2)).unwrap(),
            false => forge(&sim, &segment(2), 64, &[0, 0], &[(24, [28, 80])]),
        }
        assert_eq!(kind(reader.refresh_blocking()), Damaged);
    }
}

#[test]
fn footer_of_another_segment_is_not_believed() {
    let (sim, other) = (machine(), Sim::new(2));
    for (sim, term) in [(&sim, 1), (&other, 7)] {
        open(sim).append_blocking(Entry::new(b"x").term(term)).unwrap();
    }
    sim.write_at(segment(1), &other.read(segment(1)).unwrap()[8192..12288], 8192).unwrap();
    let journal = open(&sim);
    assert_eq!((journal.term(1), journal.open_report().harmless_damage.len()), (Some(1), 1));
}
