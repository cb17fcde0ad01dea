//! A shared journal that has lost records which the peers no longer have.

use cairnlog::sim::Fault;
use cairnlog::{Base, Health};

use super::*;

/// Each member's records, five to a commit. The peer has compacted `behind` through `compacted`.
fn sets(compacted: u64) -> Sim {
    let sim = Sim::with(Config::new(0).in_order());
    for dir in [DIR, PEER] {
        let disk = sim.process();
        let set = StoreSet::open_blocking(dir, replica(&disk)).unwrap();
        let [behind, level] =
            ["behind", "level"].map(|name| set.store_blocking(name, replica(&disk)).unwrap());
        for first in (1..=LAST).step_by(5) {
            for store in [&behind, &level] {
                let add = |batch: Batch, index| {
                    batch.append(Entry::new(&data(index)).term(term_of(index)))
                };
                let mut batch = (first..first + 5).fold(Batch::new(), add);
                if first == 101 {
                    batch = batch.set_value("vote", "3");
                }
                store.journal().write_blocking(batch.commit_through(first + 4)).unwrap();
            }
        }
        if dir == PEER {
            behind.journal().write_blocking(Batch::new().force_compact_through(compacted)).unwrap();
        }
        set.close_blocking().unwrap();
    }
    sim
}

/// Takes the records from 101 on, and the votes with them: two of `behind`, or the commits of both.
fn spoil(sim: &Sim, takes_both: bool) {
    let (path, offset) = find(sim, DIR, "<record 101>");
    match takes_both {
        true => sim.write_at(path, &[0; 8000], offset - 200),
        false => sim.write_at(path, &[0; 1500], offset),
    }
    .unwrap();
}

fn or_repair(disk: &Disk) -> Healer<'static> {
    from_peer(disk).or_repair(true)
}

#[track_caller]
fn assert_goes_on_after(sim: &Sim, compacted: u64) {
    assert!(is_sound(sim));
    let disk = sim.process();
    let set = StoreSet::open_blocking(DIR, replica(&disk)).unwrap();
    let [behind, level] =
        ["behind", "level"].map(|name| set.store_blocking(name, replica(&disk)).unwrap());
    assert_has_all(&level, LAST);
    let log = behind.journal();
    assert_eq!(log.base(), Some(Base::new(compacted, 2)));
    assert!(log.reader(..).map(|it| it.unwrap().into_data()).eq((compacted + 1..=LAST).map(data)));
    assert!(
        matches!(behind.health(), Health::NeedsSnapshot { through, .. } if through == compacted)
    );
    assert_eq!([log, level.journal()].map(|it| it.value("vote").unwrap()), ["3", "3"]);
}

#[test]
fn a_member_drops_what_its_peers_have_compacted_and_keeps_its_vote_and_all_later_records() {
    for (compacted, takes_both) in [(102, false), (102, true), (150, false), (150, true)] {
        let sim = sets(compacted);
        spoil(&sim, takes_both);
        assert!(left(&heal(&sim, from_peer)).iter().any(|(_, why)| *why == Unhealed::Absent));
        let healed = heal(&sim, or_repair);
        assert!(healed.is_sound(), "{compacted} {takes_both}: {healed:?}");
        assert_goes_on_after(&sim, compacted);
    }
}

#[test]
fn nothing_is_dropped_while_another_member_lacks_records_that_are_not_compacted() {
    let sim = sets(150);
    spoil(&sim, true);
    let disk = sim.process();
    StoreSet::open_blocking(PEER, replica(&disk)).unwrap().remove_blocking("level").unwrap();
    let before = contents(&sim);
    assert!(!heal(&sim, or_repair).is_sound() && contents(&sim) == before);
}

#[test]
fn a_power_cut_while_a_member_drops_them_leaves_no_placeholder() {
    let sample = sets(102);
    spoil(&sample, true);
    sample.sync_all();
    let trial = sample.fork(0);
    assert!(heal(&trial, or_repair).is_sound());
    for operation in (0..trial.operations()).step_by(5) {
        let sim = sample.fork(operation);
        let disk = sim.process();
        sim.fault_at(operation, Fault::PowerCut);
        _ = cairnlog::heal_blocking(DIR, crate::support::options(&disk), or_repair(&disk));
        sim.clear_faults();
        sim.power_cut();
        assert!(heal(&sim, or_repair).is_sound(), "after a cut at {operation}");
        assert_goes_on_after(&sim, 102);
    }
}
