//! Checkpoints, and the values as they were at a record.

use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{Base, Batch, ErrorKind, Journal};

use crate::support::*;

fn checkpoints(journal: &Journal) -> Vec<(String, u64)> {
    journal.holds().into_iter().filter_map(|hold| Some((hold.name, hold.checkpoint?))).collect()
}

#[test]
fn a_checkpoint_outlives_rolls_and_restarts_and_keeps_the_log() {
    let sim = machine();
    let journal = open(&sim);
    write(&journal, batch_of(&["a", "b"]).checkpoint("cp").append("c"));
    fill(&journal, 12, FIFTH);
    journal.close_blocking().unwrap();
    let journal = open(&sim);
    assert_eq!(checkpoints(&journal), [("cp".to_owned(), 2)]);
    let refused = journal.write_blocking(Batch::new().compact_through(1)).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Protected);
    assert_eq!(journal.advance_hold("cp", 5).unwrap_err().kind(), ErrorKind::InvalidInput);
    write(&journal, Batch::new().release_hold("cp").compact_through(9));
}

#[test]
fn a_checkpoint_ends_with_its_record_and_with_no_other() {
    for cut in [Batch::new().truncate_after(1), Batch::new().reset(Base::new(1, 2))] {
        let sim = machine();
        let journal = open(&sim);
        write(&journal, batch_of(&["a"]).checkpoint("stays").append("b").checkpoint("goes"));
        write(&journal, cut.append("another b"));
        assert_eq!(checkpoints(&journal), [("stays".to_owned(), 1)]);
        let replayed = open_with(&sim, small().read_only(true));
        assert_eq!(replayed.holds(), journal.holds());
    }
}

#[test]
fn a_checkpoint_needs_a_record_of_its_own_batch() {
    let sim = machine();
    let journal = open(&sim);
    write(&journal, batch_of(&["a"]));
    for batch in [Batch::new(), batch_of(&["b"]).truncate_after(1)] {
        let refused = journal.write_blocking(batch.checkpoint("cp")).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn values_at_a_record_are_those_of_its_batch_whatever_shares_its_frame() {
    for seed in 0..40 {
        let (sim, mut rng) = (machine(), fastrand::Rng::with_seed(seed));
        let journal = open(&sim);
        let mut expected = Vec::new();
        for step in 0..60 {
            let (mut batch, mut len) = (Batch::new(), expected.len());
            for _ in 0..rng.usize(1..4) {
                batch = match rng.u8(0..8) {
                    0..=3 => {
                        len += 1;
                        batch.append(&data(step, rng.usize(0..3) * rng.usize(0..4000)))
                    }
                    4 | 5 => batch.set_value(rng.u8(0..2).to_string(), step.to_string()),
                    6 => batch.remove_value("0"),
                    _ => {
                        len = len.saturating_sub(rng.usize(0..3));
                        expected.truncate(len);
                        batch.truncate_after(len as u64)
                    }
                };
            }
            // Without waiting, so that batches share frames.
            journal.submit_blocking(batch).unwrap();
            expected.resize(len, journal.values());
            if rng.u8(0..5) == 0 {
                write(&journal, Batch::new());
            }
        }
        write(&journal, Batch::new());
        for journal in [open_with(&sim, small().read_only(true)), journal] {
            let found: Vec<_> =
                journal.indexes().map(|at| journal.values_at(at).unwrap()).collect();
            assert_eq!(found, expected, "seed {seed}");
        }
    }
}
