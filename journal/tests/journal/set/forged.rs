//! A shared journal whose checksums hold, and whose contents make no sense.

use cairnlog_base::internal::tagged;
use cairnlog_disk::sim::Sim;
use cairnlog_journal::ErrorKind::{Damaged, Unsupported};
use cairnlog_journal::internal::JournalSetExt;
use cairnlog_journal::{Batch, Entry, Journal, JournalSet, Progress};

use super::{SET, assert_refused, member, move_all, open, options, try_member, with_files};
use crate::support::{fill, machine, try_fill, write};

// The offsets within an item, as `docs/internals/set-format.md` has them.
const KIND: usize = 0;
const MEMBER: usize = 1;
const SEQUENCE: usize = 8;
const OPERATIONS_LEN: usize = 16;
const BODY: usize = 24;
// Those within the entry of a member whose name has one byte.
const CARRIED: usize = 30;
const NAME: usize = 38;
const FIRST_SEGMENT: usize = 61;
const LAST_SEGMENT: usize = 69;

type Edit = fn(&mut Vec<u8>);

fn field(tag: u16, numbers: &[u64], bytes: &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    tagged::put(&mut field, tag, numbers, bytes);
    field
}

fn add_operations(change: &mut Vec<u8>, operations: Vec<u8>) {
    change[OPERATIONS_LEN] += operations.len() as u8;
    change.splice(BODY..BODY, operations);
}

/// Writes the catalogue again, with an `edit` to the entries of the first member.
fn forge_entry(shared: &Journal, edit: Edit) {
    let value = shared.value("catalogue").unwrap();
    let mut value = tagged::fields(&value).next().unwrap().unwrap();
    let [cut, start, end, members, next_id] = [(); 5].map(|()| value.number().unwrap());
    let mut batch = Batch::new();
    for mut item in shared.reader(start..end).map(|record| record.unwrap().data().to_vec()) {
        match (item[KIND], item[MEMBER]) {
            (4, 1) => edit(&mut item),
            (2 | 4, _) => {}
            _ => continue,
        }
        batch = batch.append(&item);
    }
    let copy = write(shared, batch);
    let catalogue = field(0x8412, &[cut, copy.start, copy.end, members, next_id], &[]);
    write(shared, Batch::new().set_value("catalogue", catalogue));
}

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
fn a_shared_record_with_a_position_is_damage_once_it_is_compacted() {
    let sim = machine();
    let set = open(&sim);
    let journal = member(&set, "a");
    fill(&journal, 3, 10);
    // A second copy of a member's creation changes nothing.
    let creation = set.shared().get(1).unwrap().into_data();
    write(set.shared(), Batch::new().append(Entry::new(&creation).position(7)));
    _ = try_fill(&journal, 200, 3000);
    sim.run_until_idle();
    let failure = set.failure().unwrap();
    assert!(failure.to_string().contains("have positions"), "{failure}");
}

#[test]
fn a_set_that_has_lost_its_id_is_not_given_another() {
    let sim = machine();
    let set = open(&sim);
    fill(&member(&set, "a"), 3, 10);
    write(set.shared(), Batch::new().remove_value("set"));
    assert_damaged(&sim, &set, "which set");
}

#[test]
fn an_item_that_contradicts_itself_is_damage() {
    let cases: [(Edit, &str); 6] = [
        (|it| it[OPERATIONS_LEN + 1] = 9, "malformed"),
        (|it| it[MEMBER] = 0, "malformed"),
        (|it| *it = [&[6, 1][..], &[0; BODY]].concat(), "malformed"),
        (|it| it.push(0), "contradicts itself"),
        (|it| add_operations(it, field(0x8001, &[1, 2, 0, 0], &[])), "contradicts itself"),
        (|it| add_operations(it, field(0x8005, &[1], &[])), "contradicts itself"),
    ];
    for (edit, words) in cases {
        let sim = machine();
        let set = open(&sim);
        fill(&member(&set, "a"), 3, 10);
        let mut change = last_change(set.shared());
        change[SEQUENCE] += 1;
        edit(&mut change);
        write(set.shared(), Batch::new().append(&change));
        assert_damaged(&sim, &set, words);
    }
}

#[test]
fn a_change_that_is_there_twice_is_reported_though_it_could_be_repeated() {
    let sim = machine();
    let set = open(&sim);
    write(&member(&set, "a"), Batch::new().set_value("vote", "1"));
    write(set.shared(), Batch::new().append(&last_change(set.shared())));
    assert_damaged(&sim, &set, "out of order");
    let report = JournalSet::verify_blocking(SET, options(&sim), Progress::default()).unwrap();
    assert!(!report.is_sound());
}

#[test]
fn an_item_of_a_newer_release_is_not_taken_for_damage() {
    let sim = machine();
    let set = open(&sim);
    fill(&member(&set, "a"), 1, 10);
    let mut item = last_change(set.shared());
    item[KIND] = 7;
    write(set.shared(), Batch::new().append(&item));
    set.close_blocking().unwrap();
    assert_refused(JournalSet::open_blocking(SET, options(&sim)), Unsupported, "kind 7");
    assert_refused(super::repair(&sim), Unsupported, "kind 7");
}

#[test]
fn an_entry_that_contradicts_itself_or_another_is_damage() {
    let cases: [(Edit, &str); 4] = [
        (|it| it[CARRIED] += 1, "incomplete"),
        (|it| it[NAME] = b'b', "one name"),
        (|it| it[NAME] = b'/', "contradicts itself"),
        (|it| it[FIRST_SEGMENT] = 0, "contradicts itself"),
    ];
    let sound = with_files(0);
    for (edit, words) in cases {
        let sim = sound.fork(1);
        let set = open(&sim);
        forge_entry(set.shared(), edit);
        assert_damaged(&sim, &set, words);
    }
}

#[test]
fn an_entry_that_leaves_out_a_needed_segment_is_damage_to_its_member() {
    let sim = with_files(0);
    let set = open(&sim);
    forge_entry(set.shared(), |it| it[FIRST_SEGMENT] = it[LAST_SEGMENT]);
    set.close_blocking().unwrap();
    assert_refused(try_member(&open(&sim), "a"), Damaged, "first records are missing");
}

#[test]
fn a_named_value_that_makes_no_sense_is_damage() {
    for (name, value, words) in [
        ("catalogue", field(0x8412, &[1, 1, 1, 0, 0], &[]), "malformed"),
        ("catalogue", field(0x8412, &[2, 1, 1, 0, 1], &[]), "contradict each other"),
        ("transit", field(0x8413, &[], b".."), "malformed"),
    ] {
        let sim = machine();
        let set = open(&sim);
        write(set.shared(), Batch::new().set_value(name, value));
        assert_damaged(&sim, &set, words);
    }
}
