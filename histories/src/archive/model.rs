//! What the stores of an archive's history hold, and the check of a restored one.
//!
//! Record `n` follows from `n`, but for its term and that of the record before, which show a log that
//! is pieced together from two histories. Every third batch sets a value.

use std::time::{Duration, SystemTime};

use cairnlog::{Batch, Entry, Journal, Store};
use cairnlog_disk::sim::Sim;

use crate::dice::Dice;

fn payload(index: u64) -> Vec<u8> {
    let mut dice = Dice::seeded(index);
    let len = dice.magnitude(14);
    dice.data(len).into()
}

pub(super) fn state(last: u64) -> Vec<u8> {
    (1..=last).flat_map(payload).collect()
}

/// The time of a lone store's record. Those of a set's have the clock's.
pub(super) fn time(index: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(index)
}

/// The batch with the next record of `journal`.
pub(super) fn next_batch(journal: &Journal, term: u64, is_dated: bool, has_values: bool) -> Batch {
    let index = journal.next_index();
    let before = journal.showing(cairnlog::Visibility::Accepted).term(index - 1).unwrap_or(0);
    let data = [&before.to_le_bytes()[..], &payload(index)].concat();
    let entry = Entry::new(&data).term(term).position(index * 10);
    let batch = Batch::new().append(if is_dated { entry.time(time(index)) } else { entry });
    // Also where it stays the same, which undoes what a truncated batch has set.
    if has_values { batch.set_value("third", (index / 3).to_string()) } else { batch }
}

/// Checks that `store` has exactly the state at its last record, and gives that.
pub(super) fn check(sim: &Sim, store: &Store, has_values: bool) -> u64 {
    let (journal, recovered) = (store.journal(), store.recover_blocking().unwrap());
    let last = journal.next_index() - 1;
    let read = |snapshot: cairnlog::Snapshot| {
        assert!(snapshot.covers().last_written() <= last * 10, "it has state from later");
        sim.read(snapshot.dir().join("state")).unwrap()
    };
    let mut found = recovered.snapshot.map(read).unwrap_or_default();
    for record in recovered.replay.map(Result::unwrap) {
        let (before, payload) = record.data().split_first_chunk().unwrap();
        let term = journal.term(record.index() - 1).unwrap_or(0);
        assert_eq!(
            u64::from_le_bytes(*before),
            term,
            "record {} is of another log",
            record.index()
        );
        found.extend_from_slice(payload);
    }
    assert!(found == state(last), "it does not have the state at {last}");
    if has_values && last > 0 {
        assert_eq!(journal.value("third").unwrap(), (last / 3).to_string(), "at {last}");
    }
    last
}
