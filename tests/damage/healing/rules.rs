//! Which records are taken, and what is said of those that are not.

use cairnlog::sim::{Config, Fault, Sim};
use cairnlog::{Base, Batch, CommitBy, Entry, ErrorKind, Healer, Health, Options, Store, Unhealed};

use super::*;
use crate::support::options;

fn one(index: u64, why: Unhealed) -> Vec<(Option<Range<u64>>, Unhealed)> {
    vec![(Some(index..index + 1), why)]
}

/// A peer whose record `index` is `other`.
fn make_fork(sim: &Sim, index: u64, other: Entry<'_>) {
    let store = Store::open_blocking(PEER, replica(&sim.process())).unwrap();
    append(&store, index - 1);
    store.journal().append_blocking(other).unwrap();
    append(&store, LAST);
    store.journal().write_blocking(Batch::new().commit_through(LAST)).unwrap();
}

fn alone(committed: u64) -> Sim {
    let sim = Sim::with(Config::new(0).in_order());
    make(&sim, DIR, LAST, committed);
    sim
}

#[test]
fn one_record_is_fetched_and_its_segment_comes_out_as_it_was() {
    let sample = pair();
    for distance in [DATA, CHECKSUM, CHECKSUM + 4] {
        let (sim, before) = (sample.fork(0), contents(&sample));
        let path = flip(&sim, DIR, 100, distance);
        let healed = heal(&sim, from_peer);
        let [part] = healed.parts() else { panic!("{healed:?}") };
        assert_eq!((part.damage().indexes(), part.term()), (Some(100..101), Some(2)));
        assert_eq!(healed.rewritten(), std::slice::from_ref(&path));
        // With its two neighbours.
        assert!(healed.bytes_fetched() < 3100, "{healed:?}");
        let after = sim.read(&path).unwrap();
        assert!(before[&path].starts_with(&after) && after.len() > 50_000);
        assert_whole(&sim, LAST);
    }
}

#[test]
fn without_a_source_the_records_are_named_with_their_terms_and_can_be_handed_in() {
    let sim = alone(LAST);
    [89, 90].iter().for_each(|&index| _ = flip(&sim, DIR, index, DATA));
    let (before, healed) = (contents(&sim), heal(&sim, |_| Healer::new()));
    let named = Vec::from_iter(healed.left().iter().map(|it| (it.damage().indexes(), it.term())));
    assert_eq!(named, [(Some(89..90), Some(1)), (Some(90..91), Some(2))]);
    assert!(left(&healed)[0].1 == Unhealed::NoSource && contents(&sim) == before);

    let give = |healer: Healer<'static>, index| {
        healer.replacement(index, Entry::new(&data(index)).term(term_of(index)))
    };
    assert_eq!(left(&heal(&sim, |_| give(Healer::new(), 89))), one(90, Unhealed::Absent));
    assert!(heal(&sim, |_| give(Healer::new(), 90)).is_sound());
    assert_whole(&sim, LAST);
}

#[test]
fn a_header_a_footer_and_a_frames_header_take_no_source() {
    let sim = alone(LAST);
    let files = segments(&sim, DIR);
    sim.flip_bit(&files[0], 40, 0).unwrap();
    sim.set_len(
        &files[1],
        find(&sim, DIR, "<record 100>").1.max(sim.read(&files[1]).unwrap().len() as u64 - 4090),
    )
    .unwrap();
    flip(&sim, DIR, 150, FRAME_HEADER);
    let healed = heal(&sim, |_| Healer::new());
    assert_eq!((healed.parts().len(), healed.is_sound()), (3, true), "{healed:?}");
    assert_whole(&sim, LAST);
}

#[test]
fn a_dry_run_changes_nothing_and_says_the_same() {
    let sim = pair();
    segments(&sim, DIR)[..2].iter().for_each(|path| sim.remove(path).unwrap());
    let (before, rehearsed) = (contents(&sim), heal(&sim, |disk| from_peer(disk).dry_run(true)));
    assert!(rehearsed.is_sound() && contents(&sim) == before, "{rehearsed:?}");
    assert_eq!(heal(&sim, from_peer).parts(), rehearsed.parts());
    assert_whole(&sim, LAST);
}

#[test]
fn a_source_with_another_label_neighbour_term_or_record_is_refused() {
    let (wrong, same_size) = (data(100), data(100).replace('.', ","));
    let forks = [
        (99, Entry::new("other").term(2)),
        (101, Entry::new("other").term(2)),
        (100, Entry::new(&wrong).term(3)),
        (100, Entry::new(&same_size).term(2)),
        (100, Entry::new("shorter").term(2)),
    ];
    let sample = alone(LAST);
    flip(&sample, DIR, 100, DATA);
    for (index, other) in forks {
        let sim = sample.fork(0);
        make_fork(&sim, index, other);
        assert_eq!(left(&heal(&sim, from_peer)), one(100, Unhealed::Mismatch), "{other:?}");
        assert!(contents(&sim) == contents(&sample));
    }
    let peer = Store::open_blocking(PEER, replica(&sample.process()).label("another")).unwrap();
    append(&peer, LAST);
    peer.journal().write_blocking(Batch::new().commit_through(LAST)).unwrap();
    assert_eq!(left(&heal(&sample, from_peer)), one(100, Unhealed::Mismatch));
}

#[test]
fn a_record_that_its_source_has_not_committed_is_absent() {
    let sim = alone(LAST);
    make(&sim, PEER, LAST, 99);
    flip(&sim, DIR, 100, DATA);
    assert_eq!(left(&heal(&sim, from_peer)), one(100, Unhealed::Absent));
}

#[test]
fn a_record_that_is_not_committed_here_needs_its_checksum_a_later_record_or_a_unique_term() {
    let wipe = |sim: &Sim, index| {
        let (path, offset) = find(sim, DIR, &format!("<record {index}>"));
        sim.write_at(path, &[0; 100], offset - 8).unwrap();
    };
    let sample = alone(50);
    make(&sample, PEER, LAST, LAST);
    let harms: [&dyn Fn(&Sim); 2] =
        [&|sim| _ = flip(sim, DIR, LAST, DATA), &|sim| wipe(sim, LAST - 1)];
    for harm in harms {
        let sim = sample.fork(0);
        harm(&sim);
        assert!(heal(&sim, from_peer).is_sound());
        assert_whole(&sim, LAST);
    }
    // Under openraft another leader of that term may have written the peer's.
    wipe(&sample, LAST);
    assert_eq!(left(&heal(&sample, from_peer)), one(LAST, Unhealed::Unproven));
    assert!(heal(&sample, |disk| from_peer(disk).unique_terms(true)).is_sound());
    assert_whole(&sample, LAST);
}

#[test]
fn a_copy_from_before_a_truncation_does_not_bring_its_records_back() {
    let sim = Sim::with(Config::new(0).in_order());
    for dir in [DIR, PEER] {
        let log = Store::open_blocking(dir, options(&sim.process()).commit_by(CommitBy::Journal))
            .unwrap();
        append(&log, 10);
        if dir == DIR {
            let other = Batch::new().truncate_from(10).append(&data(10).replace('.', ","));
            log.journal().write_blocking(other).unwrap();
        }
    }
    let (path, offset) = find(&sim, DIR, "<record 10>,");
    sim.write_at(path, &[0; 100], offset - 8).unwrap();
    assert_eq!(left(&heal(&sim, from_peer)), one(10, Unhealed::Unproven));
}

#[test]
fn damage_at_a_source_is_not_taken_for_absence_and_the_next_source_makes_up_for_it() {
    let sample = pair();
    make(&sample, "/third", LAST, LAST);
    let lost = flip(&sample, DIR, 100, DATA);
    sample.remove(&lost).unwrap();
    flip(&sample, "/third", 101, DATA);
    for opens in [true, false] {
        let sim = sample.fork(0);
        flip(&sim, PEER, 100, DATA);
        if !opens {
            sim.remove(&segments(&sim, PEER)[0]).unwrap();
        }
        let healed = heal(&sim, from_peer);
        assert!(left(&healed).contains(&one(100, Unhealed::DamagedAtSource)[0]), "{healed:?}");
        assert!(healed.parts().is_empty() && !sim.exists(&lost));
        let healed = heal(&sim, |disk| from_peer(disk).copy("/third", options(disk)));
        assert!(healed.is_sound(), "{healed:?}");
        assert_whole(&sim, LAST);
    }
}

#[test]
fn what_can_be_healed_is_although_more_in_its_segment_cannot() {
    let sim = pair();
    [(DIR, 100), (DIR, 104), (PEER, 104)]
        .iter()
        .for_each(|&(dir, index)| _ = flip(&sim, dir, index, DATA));
    assert_eq!(left(&heal(&sim, from_peer)), one(104, Unhealed::DamagedAtSource));
    let store = Store::open_blocking(DIR, replica(&sim.process())).unwrap();
    assert_eq!(store.journal().get(100).unwrap().data(), &data(100));
    assert_eq!(store.journal().get(104).unwrap_err().kind(), ErrorKind::Damaged);
}

#[test]
fn a_replica_drops_what_its_peers_have_compacted_only_if_it_is_told_to() {
    let sim = pair();
    for (dir, batch) in [
        (PEER, Batch::new().force_compact_through(150)),
        (DIR, Batch::new().set_value("vote", "3")),
    ] {
        Store::open_blocking(dir, replica(&sim.process()))
            .unwrap()
            .journal()
            .write_blocking(batch)
            .unwrap();
    }
    sim.remove(flip(&sim, DIR, 100, DATA)).unwrap();
    assert!(left(&heal(&sim, from_peer)).iter().all(|(_, why)| *why == Unhealed::Absent));
    assert!(heal(&sim, |disk| from_peer(disk).or_repair(true)).is_sound());
    let store = Store::open_blocking(DIR, replica(&sim.process())).unwrap();
    let log = store.journal();
    assert_eq!((log.indexes(), log.base()), (151..LAST + 1, Some(Base::new(150, 2))));
    assert!(matches!(store.health(), Health::NeedsSnapshot { through: 150, .. }));
    assert_eq!(log.value("vote").unwrap(), "3");
}

#[test]
fn a_stand_in_does_not_lower_the_position_of_a_later_base() {
    let sim = Sim::new(0);
    let open = || Store::open_blocking(DIR, replica(&sim.process())).unwrap();
    let add = |batch: Batch, (index, position): (u64, Option<u64>)| {
        batch.append(
            position.into_iter().fold(Entry::new(&format!("<record {index}>")), Entry::position),
        )
    };
    let records = (1..).zip([Some(90), Some(100), None, Some(120)]);
    let store = open();
    store.journal().write_blocking(records.fold(Batch::new(), add)).unwrap();
    store.journal().write_blocking(Batch::new().force_compact_through(2)).unwrap();
    store.close_blocking().unwrap();
    flip(&sim, DIR, 2, 1);
    assert_eq!(left(&heal(&sim, |_| Healer::new())), []);
    let store = open();
    store.journal().write_blocking(Batch::new().force_compact_through(3)).unwrap();
    assert_eq!(store.journal().base().unwrap().position, Some(100));
}

#[test]
fn a_reader_that_goes_back_to_a_segment_is_never_given_a_stand_in() {
    let sim = pair();
    let reader = Store::open_blocking(DIR, replica(&sim.process()).read_only(true)).unwrap();
    let mut at_the_end = reader.journal().reader(LAST..);
    at_the_end.next().unwrap().unwrap();
    let writer = Store::open_blocking(DIR, replica(&sim.process())).unwrap();
    writer.journal().write_blocking(Batch::new().force_compact_through(10)).unwrap();
    writer.close_blocking().unwrap();
    flip(&sim, DIR, 5, DATA);
    assert_eq!(left(&heal(&sim, from_peer)), []);
    let read =
        reader.journal().reader(..).map(|it| it.map(|it| it.index()).map_err(|it| it.kind()));
    assert_eq!(
        Vec::from_iter(read.take(5)),
        [Ok(1), Ok(2), Ok(3), Ok(4), Err(ErrorKind::Compacted)]
    );
}

#[test]
fn a_reader_that_is_behind_a_compaction_is_never_given_a_stand_in() {
    let sim = pair();
    let writer = Store::open_blocking(DIR, replica(&sim.process())).unwrap();
    let reader = Store::open_blocking(DIR, replica(&sim.process()).read_only(true)).unwrap();
    writer.journal().write_blocking(Batch::new().force_compact_through(10)).unwrap();
    writer.close_blocking().unwrap();
    flip(&sim, DIR, 5, DATA);
    assert_eq!(left(&heal(&sim, from_peer)), [(None, Unhealed::Busy)]);
    assert!(reader.journal().get(5).is_err());
    drop(reader);
    assert!(heal(&sim, |_| Healer::new()).is_sound() && is_sound(&sim));
}

#[test]
fn a_fault_at_any_operation_leaves_each_segment_as_before_or_healed() {
    let sample = pair();
    segments(&sample, DIR)[..2].iter().for_each(|path| sample.remove(path).unwrap());
    flip(&sample, DIR, LAST, DATA);
    sample.sync_all();
    let trial = sample.fork(0);
    heal(&trial, from_peer);
    for (operation, fault) in (0..trial.operations())
        .zip([Fault::PowerCut, Fault::NoSpace, Fault::Kill].into_iter().cycle())
    {
        let sim = sample.fork(operation);
        let disk = sim.process();
        sim.fault_at(operation, fault);
        let is_done = cairnlog::heal_blocking(DIR, options(&disk), from_peer(&disk))
            .is_ok_and(|it| it.is_sound());
        sim.clear_faults();
        sim.power_cut();
        assert!(is_done || heal(&sim, from_peer).is_sound(), "{fault:?} at {operation}");
        assert_whole(&sim, LAST);
    }
}

#[test]
fn a_wrong_path_another_label_and_a_writer_are_refused() {
    let sim = pair();
    let refusal = |dir, options: Options| {
        cairnlog::heal_blocking(dir, options, Healer::new()).unwrap_err().kind()
    };
    assert_eq!(refusal("/nothing", options(&sim.process())), ErrorKind::NotFound);
    assert_eq!(refusal(DIR, options(&sim.process()).label("another")), ErrorKind::WrongLabel);
    assert_eq!(refusal(DIR, options(&sim.process()).read_only(true)), ErrorKind::ReadOnly);
    let _writer = Store::open_blocking(DIR, replica(&sim.process())).unwrap();
    assert_eq!(refusal(DIR, options(&sim.process())), ErrorKind::Locked);
    assert!(!sim.exists("/nothing"));
}

#[test]
fn a_lost_commit_is_healed_before_a_reset_to_a_lower_index() {
    for is_set in [false, true] {
        let sim = Sim::with(Config::new(0).in_order());
        let open = || {
            let options = replica(&sim.process());
            let set = is_set.then(|| StoreSet::open_blocking(DIR, options.clone()).unwrap());
            let store = set.as_ref().map(|set| set.store_blocking("only", options.clone()));
            (store.unwrap_or_else(|| Store::open_blocking(DIR, options)).unwrap(), set)
        };
        let (store, set) = open();
        append(&store, 24);
        store.journal().write_blocking(Batch::new().reset(Base::new(16, 1))).unwrap();
        append(&store, 40);
        store.journal().write_blocking(Batch::new().force_compact_through(30)).unwrap();
        store.close_blocking().unwrap();
        set.into_iter().for_each(|set| set.close_blocking().unwrap());
        flip(&sim, DIR, 19, FRAME_HEADER);
        let healed = heal(&sim, |_| Healer::new());
        assert!(healed.is_sound() && !healed.parts().is_empty() && is_sound(&sim), "{healed:?}");
        let (store, _set) = open();
        let found = store.journal().reader(..).map(|it| it.unwrap().into_data());
        assert!(found.eq((31..=40).map(data)));
    }
}

#[test]
fn over_256_missing_segments_are_left_to_a_repair() {
    let sim = Sim::with(Config::new(0).in_order());
    let store = Store::open_blocking(DIR, replica(&sim.process())).unwrap();
    (0..260).for_each(|_| _ = store.journal().append_blocking(&[7; 40_000]).unwrap());
    store.close_blocking().unwrap();
    segments(&sim, DIR)[..257].iter().for_each(|path| sim.remove(path).unwrap());
    let healed = heal(&sim, |_| Healer::new());
    assert_eq!(left(&healed), [(None, Unhealed::NeedsRepair)]);
    assert_eq!(healed.left()[0].damage().cause(), "over 256 segments are missing");
}
