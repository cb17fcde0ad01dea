//! A shared journal whose checksums hold, and whose contents make no sense.

use cairnlog_disk::sim::Sim;
use cairnlog_journal::ErrorKind::Damaged;
use cairnlog_journal::internal::JournalSetExt;
use cairnlog_journal::{Batch, Journal, JournalSet, Progress};

use super::{SET, assert_refused, member, move_all, open, options};
use crate::support::{fill, machine, write};

/// Where a change's head has the member's id, and its sequence number.
const MEMBER: usize = 1;
const SEQUENCE: usize = 8;

#[track_caller]
fn assert_damaged(sim: &Sim, set: &JournalSet, words: &str) {
    set.close_blocking().unwrap();
    assert_refused(JournalSet::open_blocking(SET, options(sim)), Damaged, words);
}

fn last_change(shared: &Journal) -> Vec<u8> {
    shared.get(shared.last_index().unwrap()).unwrap().data().to_vec()
}

#[test]
fn a_change_that_does_not_follow_from_the_others_is_damage() {
    for (edit, words) in [(None, "out of order"), (Some(SEQUENCE), ""), (Some(MEMBER), "no member")]
    {
        let sim = machine();
        let set = open(&sim);
        fill(&member(&set, "a"), 3, 10);
        let mut change = last_change(set.shared());
        edit.into_iter().for_each(|at| change[at] += 1);
        write(set.shared(), Batch::new().append(&change));
        assert_damaged(&sim, &set, words);
        let report = JournalSet::verify_blocking(SET, options(&sim), Progress::default()).unwrap();
        assert!(!report.is_sound(), "{edit:?}");
    }
}

#[test]
fn a_catalogue_that_lacks_a_member_is_damage() {
    let sim = machine();
    let set = open(&sim);
    fill(&member(&set, "a"), 3, 10);
    move_all(&sim, &set);
    let mut catalogue = set.shared().value("catalogue").unwrap().to_vec();
    let count = catalogue.len() - 16;
    assert_eq!(catalogue[count], 2);
    catalogue[count] += 1;
    write(set.shared(), Batch::new().set_value("catalogue", catalogue));
    assert_damaged(&sim, &set, "incomplete");
}

#[test]
fn a_set_that_has_lost_its_id_is_not_given_another() {
    let sim = machine();
    let set = open(&sim);
    fill(&member(&set, "a"), 3, 10);
    write(set.shared(), Batch::new().remove_value("set"));
    assert_damaged(&sim, &set, "which set");
}
