//! What a set takes on the disk, and a disk that is full.

use cairnlog_disk::sim::{Fault, OpKind, Rule};
use cairnlog_journal::ErrorKind::DiskFull;
use cairnlog_journal::{Batch, JournalSet};

use super::{
    SHARED_SIZE, after_a_power_cut, assert_sound, member, move_all, open, segments, try_member,
};
use crate::support::{FIFTH, assert_filled, compact, fill, kind, machine, rest, try_fill, write};

#[test]
fn a_member_that_never_compacts_keeps_no_others_records_on_the_disk() {
    let sim = machine();
    let set = open(&sim);
    let slow = member(&set, "slow");
    let used = [(); 12].map(|()| {
        fill(&slow, 1, 100);
        move_all(&sim, &set);
        sim.used_space()
    });
    assert!(used[11] <= used[2] + SHARED_SIZE, "{used:?}");
    assert_filled(&slow, 1..13, 100);
}

#[test]
fn compaction_frees_a_members_own_segments() {
    let sim = machine();
    let set = open(&sim);
    let a = member(&set, "a");
    fill(&a, 40, FIFTH);
    move_all(&sim, &set);
    let before = segments(&sim, "a").len();
    compact(&a, 38);
    rest(&sim);
    assert!(before > 5 && segments(&sim, "a").len() <= 2);
    assert_filled(&member(&after_a_power_cut(&sim), "a"), 39..41, FIFTH);
}

#[test]
fn a_full_disk_refuses_records_until_a_member_is_compacted_or_removed() {
    let frees: [fn(&JournalSet); 2] = [
        |set| {
            let large = member(set, "large");
            compact(&large, large.next_index() - 1);
        },
        |set| set.remove_blocking("large").unwrap(),
    ];
    for (free, restarts) in frees.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let sim = machine();
        let mut set = open(&sim);
        fill(&member(&set, "small"), 2, FIFTH);
        move_all(&sim, &set);
        sim.set_capacity(Some(sim.used_space() + 8 * SHARED_SIZE));
        assert_eq!(kind(try_fill(&member(&set, "large"), 1000, FIFTH)), DiskFull);
        rest(&sim);
        let end = member(&set, "large").next_index();
        if restarts {
            set = after_a_power_cut(&sim);
        }
        assert_filled(&member(&set, "large"), 1..end, FIFTH);
        free(&set);
        rest(&sim);
        fill(&member(&set, "small"), 60, FIFTH);
        assert_filled(&member(&after_a_power_cut(&sim), "small"), 1..63, FIFTH);
        assert_sound(&sim);
    }
}

#[test]
fn writers_wait_for_a_mover_that_lags() {
    let sim = machine();
    let set = open(&sim);
    let a = member(&set, "a");
    write(&a, Batch::new().set_value("vote", "1"));
    let no_descriptor = Rule::new(Fault::Error(24)).on(OpKind::Open).path("stores/a/");
    sim.inject(no_descriptor.rate(1.0));
    let refused = try_fill(&a, 200, FIFTH).unwrap_err();
    assert_eq!(refused.raw_os_error(), Some(24), "{refused}");
    assert!(set.stats().shared.log_bytes < 2 * SHARED_SIZE);
    sim.clear_faults();
    let end = a.next_index();
    fill(&try_member(&set, "a").unwrap(), 50, FIFTH);
    assert_filled(&a, 1..end + 50, FIFTH);
}
