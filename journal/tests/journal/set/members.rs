//! Members come and go, and write together.

use cairnlog_disk::sim::{Fault, OpKind, Rule};
use cairnlog_journal::ErrorKind::{Closed, Conflict, InvalidInput, Locked, NotFound};
use cairnlog_journal::internal::OptionsExt;
use cairnlog_journal::{Batch, Existence, Journal, JournalSet, Options};

use super::{
    SET, after_a_power_cut, assert_refused, assert_sound, home, member, move_all, open, options,
    segments, try_member,
};
use crate::support::{
    FIFTH, assert_filled, batch_of, fill, kill_at_each_change, kind, machine, rest, small, texts,
};

#[test]
fn batches_of_many_members_share_one_sync() {
    let sim = machine();
    // So large that no segment ends among these batches.
    let set = JournalSet::open_blocking(SET, options(&sim).tiny_shared_size(64 << 20)).unwrap();
    let members = Vec::from_iter((0..100).map(|n| member(&set, &n.to_string())));
    rest(&sim);
    let before = sim.count(OpKind::Sync);
    let accepted = members.iter().map(|it| it.submit_blocking(batch_of(&["x"])).unwrap());
    Vec::from_iter(accepted).iter().for_each(|it| it.durable_blocking().unwrap());
    assert_eq!(sim.count(OpKind::Sync) - before, 1);
    let set = after_a_power_cut(&sim);
    assert!((0..100).all(|n| texts(&member(&set, &n.to_string())) == ["x"]));
}

#[test]
fn a_joint_batch_is_whole_or_absent_and_comes_after_the_earlier_ones() {
    let mut seen = [false; 2];
    kill_at_each_change(
        open,
        |_, set| {
            let (a, b) = (try_member(set, "a")?, try_member(set, "b")?);
            a.submit_blocking(batch_of(&["earlier"]))?;
            set.write_blocking([(&a, batch_of(&["debit"])), (&b, batch_of(&["credit"]))])
        },
        |sim, written| {
            let set = after_a_power_cut(sim);
            let (a, b) = (texts(&member(&set, "a")), texts(&member(&set, "b")));
            let is_there = !b.is_empty();
            assert_eq!(a == ["earlier", "debit"], is_there, "{a:?} and {b:?}");
            assert!(is_there || written.is_err());
            seen[usize::from(is_there)] = true;
        },
    );
    assert_eq!(seen, [true; 2]);
}

#[test]
fn a_joint_batch_that_one_member_refuses_changes_none() {
    let sim = machine();
    let set = open(&sim);
    let (a, b, record) = (member(&set, "a"), member(&set, "b"), || batch_of(&["x"]));
    let late = Batch::new().expect_index(7).append("y");
    assert_eq!(kind(set.write_blocking([(&a, record()), (&b, late)])), Conflict);
    assert_refused(
        set.write_blocking([(&a, record()), (&a, record())]),
        InvalidInput,
        "two batches",
    );
    let other = JournalSet::open_blocking("/other", options(&sim)).unwrap();
    let lone = Journal::open_blocking("/lone", small().disk(sim.process())).unwrap();
    for stranger in [member(&other, "b"), lone] {
        let written = set.write_blocking([(&a, record()), (&stranger, record())]);
        assert_refused(written, InvalidInput, "is not a member");
    }
    assert_eq!(set.write_blocking([(&a, record()), (&b, record())]).unwrap(), [1..2, 1..2]);
}

#[test]
fn a_removed_member_never_comes_back_under_its_name() {
    for moves in 0..8 {
        let sim = machine();
        let set = open(&sim);
        let move_if = |bit: u8| (moves >> bit & 1 == 1).then(|| move_all(&sim, &set));
        let old = member(&set, "a");
        fill(&old, 10, FIFTH);
        old.write_blocking(Batch::new().set_value("vote", "old")).unwrap();
        move_if(0);
        set.remove_blocking("a").unwrap();
        assert!(!sim.exists(home("a")));
        assert_eq!(kind(old.append_blocking("late")), Closed);
        move_if(1);
        fill(&member(&set, "a"), 3, FIFTH + 1);
        move_if(2);
        let new = member(&after_a_power_cut(&sim), "a");
        assert_filled(&new, 1..4, FIFTH + 1);
        assert_eq!(new.value("vote"), None);
    }
}

#[test]
fn a_removal_that_is_cut_short_leaves_the_whole_member_or_no_file() {
    let prepare = |sim: &_| {
        let set = open(sim);
        fill(&member(&set, "a"), 10, FIFTH);
        move_all(sim, &set);
        set
    };
    kill_at_each_change(
        prepare,
        |_, set| set.remove_blocking("a"),
        |sim, removed| {
            let set = after_a_power_cut(sim);
            match set.journal_blocking("a", Options::default().existence(Existence::MustExist)) {
                Ok(kept) if removed.is_err() => assert_filled(&kept, 1..11, FIFTH),
                gone => assert!(kind(gone) == NotFound && !sim.exists(home("a"))),
            }
        },
    );
}

#[test]
fn a_journal_is_adopted_and_detached_with_no_segment_copied() {
    let sim = machine();
    let lone = |dir| Journal::open_blocking(dir, small().disk(sim.process()).label("l")).unwrap();
    fill(&lone("/in"), 20, FIFTH);
    let set = open(&sim);
    let never_writes_its_first = || {
        let first = "journal/00000000000000000001.seg";
        sim.inject(Rule::new(Fault::EIO).on(OpKind::Write).path(first));
    };
    never_writes_its_first();
    set.adopt_blocking("a", "/in").unwrap();
    assert!(!sim.exists("/in") && segments(&sim, "a").len() >= 4);
    fill(&member(&set, "a"), 5, FIFTH);
    move_all(&sim, &set);
    fill(&member(&set, "a"), 1, FIFTH);
    set.detach_blocking("a", "/out").unwrap();
    assert!(sim.take_faults().is_empty());
    assert_eq!(after_a_power_cut(&sim).members(), ["crowd"]);
    assert_filled(&lone("/out"), 1..27, FIFTH);
}

#[test]
fn a_journal_whose_passage_is_cut_short_is_whole_in_exactly_one_place() {
    let lone = |sim: &cairnlog_disk::sim::Sim, dir, existence| {
        Journal::open_blocking(dir, small().disk(sim.process()).existence(existence))
    };
    let prepare = |sim: &_| {
        fill(&lone(sim, "/in", Existence::Any).unwrap(), 7, FIFTH);
        open(sim)
    };
    let work = |_: &_, set: &JournalSet| {
        set.adopt_blocking("a", "/in")?;
        set.detach_blocking("a", "/out")
    };
    kill_at_each_change(prepare, work, |sim, _| {
        let set = after_a_power_cut(sim);
        let inside = set.journal_blocking("a", Options::default().existence(Existence::MustExist));
        let outside = ["/in", "/out"].map(|dir| lone(sim, dir, Existence::MustExist));
        let found = Vec::from_iter(outside.into_iter().chain([inside]).flatten());
        assert_eq!(found.len(), 1);
        assert_filled(&found[0], 1..8, FIFTH);
        assert_sound(sim);
    });
}

#[test]
fn a_reader_is_told_when_a_member_is_half_detached() {
    let prepare = |sim: &_| {
        let set = open(sim);
        fill(&member(&set, "a"), 7, FIFTH);
        set
    };
    let (work, mut refusals) = (|_: &_, set: &JournalSet| set.detach_blocking("a", "/out"), 0);
    kill_at_each_change(prepare, work, |sim, _| {
        let set = JournalSet::open_blocking(SET, options(sim).read_only(true)).unwrap();
        match try_member(&set, "a") {
            Ok(journal) => assert_filled(&journal, 1..8, FIFTH),
            Err(error) if error.kind() == NotFound => assert!(sim.exists("/out")),
            refused => {
                assert_refused(refused, Locked, "is being adopted or detached");
                refusals += 1;
            }
        }
    });
    assert!(refusals > 0);
}

#[test]
fn a_member_whose_files_cannot_be_written_stops_alone_and_loses_nothing() {
    let sim = machine();
    let set = open(&sim);
    let (bad, good) = (member(&set, "bad"), member(&set, "good"));
    sim.inject(Rule::new(Fault::EIO).on(OpKind::Write).path("stores/bad/").rate(1.0));
    fill(&bad, 15, FIFTH);
    for _ in 0..4 {
        fill(&good, 10, FIFTH);
        move_all(&sim, &set);
    }
    assert!(bad.failure().is_some() && good.failure().is_none() && set.failure().is_none());
    sim.clear_faults();
    let set = after_a_power_cut(&sim);
    move_all(&sim, &set);
    assert_filled(&member(&set, "bad"), 1..16, FIFTH);
    assert_filled(&member(&set, "good"), 1..41, FIFTH);
}

#[test]
fn a_read_only_set_hears_of_new_and_removed_members_when_it_is_refreshed() {
    let sim = machine();
    let set = open(&sim);
    fill(&member(&set, "a"), 1, 10);
    let reader = JournalSet::open_blocking(SET, options(&sim).read_only(true)).unwrap();
    let a = member(&reader, "a");
    set.remove_blocking("a").unwrap();
    fill(&member(&set, "b"), 2, 10);
    assert_filled(&a, 1..2, 10);
    assert_eq!(kind(try_member(&reader, "b")), NotFound);
    reader.refresh_blocking().unwrap();
    assert_eq!((reader.members(), kind(a.get(1))), (vec!["b".into()], Closed));
    assert_filled(&member(&reader, "b"), 1..3, 10);
}
