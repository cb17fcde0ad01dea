//! The second copy of the named values, and what a lost commit costs without it.

use std::time::Duration;

use cairnlog::sim::{Config, Sim};
use cairnlog::{Batch, Store, StoreSet, Unhealed};

use super::*;

const COVERED_AFTER: Duration = Duration::from_secs(1);

/// Zeroes the block that has `text`.
fn lose_block(sim: &Sim, text: &str) {
    let (path, offset) = find(sim, DIR, text);
    sim.write_at(path, &[0; 4096], offset / 4096 * 4096).unwrap();
}

/// A replica that has voted for `vote` and taken more records, and loses its power `later`.
fn voter(vote: &str, later: Duration) -> Sim {
    let sim = Sim::with(Config::new(0).in_order());
    make(&sim, PEER, 20, 20);
    let store = Store::open_blocking(DIR, replica(&sim.process())).unwrap();
    store.journal().write_blocking(Batch::new().set_value("vote", "node-1")).unwrap();
    append(&store, 10);
    sim.advance(COVERED_AFTER);
    store.journal().write_blocking(Batch::new().set_value("vote", vote)).unwrap();
    append(&store, 20);
    store.journal().write_blocking(Batch::new().commit_through(20)).unwrap();
    sim.advance(later);
    sim.power_cut();
    sim
}

#[test]
fn a_vote_outlives_its_block_once_a_second_has_passed() {
    // The longer one does not fit beside the watermark.
    for vote in ["node-3".to_owned(), format!("node-3{}", "!".repeat(5000))] {
        let sim = voter(&vote, COVERED_AFTER);
        lose_block(&sim, "node-3");
        let healed = heal(&sim, from_peer);
        assert!(healed.is_sound(), "{healed:?}");
        assert_whole(&sim, 20);
        let store = Store::open_blocking(DIR, replica(&sim.process())).unwrap();
        assert_eq!(store.journal().value("vote").unwrap(), vote);
    }
}

#[test]
fn before_that_nothing_is_healed_and_the_report_says_why() {
    let sim = voter("node-3", Duration::ZERO);
    lose_block(&sim, "node-3");
    let before = contents(&sim);
    assert_eq!(left(&heal(&sim, from_peer)), [(None, Unhealed::MayHaveChangedValues)]);
    assert!(contents(&sim) == before);
}

#[test]
fn a_copy_that_is_damaged_too_is_not_used() {
    let sim = voter("node-3", COVERED_AFTER);
    lose_block(&sim, "node-3");
    let (path, mut bytes) =
        ("/data/journal/watermark", sim.read("/data/journal/watermark").unwrap());
    while let Some(at) = bytes.windows(6).position(|it| it == b"node-3") {
        bytes[at + 5] = b'2';
    }
    sim.write_at(path, &bytes, 0).unwrap();
    assert_eq!(left(&heal(&sim, from_peer)), [(None, Unhealed::MayHaveChangedValues)]);
}

#[test]
fn a_vote_is_covered_within_a_second_under_load_too() {
    let sim = Sim::new(3);
    let store = Store::open_blocking(DIR, replica(&sim.process()).segment_size(1 << 20)).unwrap();
    store.journal().write_blocking(Batch::new().set_value("vote", "node-3")).unwrap();
    let (voted, disk) = (sim.now(), sim.process());
    // Some batch is always on its way.
    while sim.now() - voted < COVERED_AFTER {
        store.journal().submit_blocking(Batch::new().append("x")).unwrap();
        disk.block_on(disk.delay(Duration::from_micros(300)));
    }
    sim.power_cut();
    assert!(sim.read("/data/journal/watermark").unwrap().windows(6).any(|it| it == b"node-3"));
}

#[test]
fn a_lost_truncation_in_the_last_segment_is_named_and_left() {
    let sim = pair();
    let store = Store::open_blocking(DIR, replica(&sim.process())).unwrap();
    store.journal().append_blocking("doomed").unwrap();
    store
        .journal()
        .write_blocking(Batch::new().truncate_after(LAST).append("<record 201>"))
        .unwrap();
    store.close_blocking().unwrap();
    flip(&sim, DIR, 201, FRAME_HEADER);
    assert_eq!(left(&heal(&sim, from_peer)), [(None, Unhealed::MayHaveTruncated)]);
}

#[test]
fn the_votes_of_many_members_outlive_the_block_that_had_them_and_their_creation() {
    let sim = Sim::with(Config::new(0).in_order());
    let (disk, names) = (sim.process(), Vec::from_iter((0..60).map(|it| format!("group-{it}"))));
    let set = StoreSet::open_blocking(DIR, replica(&disk)).unwrap();
    for name in &names {
        let vote = Batch::new().set_value("vote", format!("<vote of {name}>"));
        set.store_blocking(name, replica(&disk)).unwrap().journal().write_blocking(vote).unwrap();
        // Each adds to the copy, which is begun anew now and then.
        sim.advance(COVERED_AFTER);
    }
    set.remove_blocking("group-59").unwrap();
    sim.advance(COVERED_AFTER);
    sim.power_cut();
    lose_block(&sim, "<vote of group-20>");
    let healed = heal(&sim, |_| Healer::new());
    assert!(healed.is_sound() && is_sound(&sim), "{healed:?}");
    let (disk, set) =
        (sim.process(), StoreSet::open_blocking(DIR, replica(&sim.process())).unwrap());
    assert_eq!(set.members().len(), 59);
    for name in &names[..59] {
        let vote = set.store_blocking(name, replica(&disk)).unwrap().journal().value("vote");
        assert_eq!(vote.unwrap(), format!("<vote of {name}>"));
    }
}

#[test]
fn a_member_whose_removal_is_lost_does_not_come_back() {
    let sim = Sim::with(Config::new(0).in_order());
    let disk = sim.process();
    let set = StoreSet::open_blocking(DIR, replica(&disk)).unwrap();
    let [kept, _] = ["kept", "gone"].map(|name| set.store_blocking(name, replica(&disk)).unwrap());
    kept.journal().write_blocking(Batch::new().set_value("filler", [1; 5000])).unwrap();
    kept.journal().write_blocking(Batch::new().set_value("vote", "node-3")).unwrap();
    set.remove_blocking("gone").unwrap();
    let (path, offset) = find(&sim, DIR, "node-3");
    let end = sim.read(&path).unwrap().iter().rposition(|&byte| byte != 0).unwrap() as u64;
    kept.journal().write_blocking(Batch::new().set_value("filler", [2; 5000])).unwrap();
    set.close_blocking().unwrap();
    sim.write_at(path, &vec![0; (end - offset) as usize], offset).unwrap();
    assert_eq!(left(&heal(&sim, |_| Healer::new())), [(None, Unhealed::MayHaveChangedValues)]);
}

#[test]
fn the_last_footer_is_rebuilt_without_a_second_copy_and_from_none_that_is_behind() {
    for is_behind in [false, true] {
        let sim = pair();
        let (watermark, last) = (format!("{DIR}/journal/watermark"), segments(&sim, DIR).len());
        let store = Store::open_blocking(DIR, replica(&sim.process())).unwrap();
        store.journal().write_blocking(Batch::new().set_value("vote", "node-1")).unwrap();
        sim.advance(COVERED_AFTER);
        let earlier = sim.read(&watermark).unwrap();
        store.journal().write_blocking(Batch::new().set_value("vote", "node-3")).unwrap();
        store.close_blocking().unwrap();
        for annex in [128..4096, 4096 + 128..8192] {
            let bytes =
                if is_behind { earlier[annex.clone()].to_vec() } else { vec![0; annex.len()] };
            sim.write_at(&watermark, &bytes, annex.start as u64).unwrap();
        }
        let (path, vote) = find(&sim, DIR, "node-3");
        assert!(segments(&sim, DIR)[last - 1..].contains(&path));
        sim.flip_bit(&path, vote.next_multiple_of(4096) + 8, 0).unwrap();
        assert!(!is_sound(&sim));
        assert_eq!(left(&heal(&sim, from_peer)), []);
        assert_whole(&sim, LAST);
        let store = Store::open_blocking(DIR, replica(&sim.process())).unwrap();
        assert_eq!(store.journal().value("vote").unwrap(), "node-3");
    }
}
