//! Installing a snapshot that has arrived.

use cairnlog::sim::{Effect, Fault, OpKind, Rule};
use cairnlog::{Batch, Covers, ErrorKind, Event, Health, LogMatch, PersistOutcome, SnapshotEvent};

use crate::support::*;

/// A replica with the records 1 to 20 in term 1, a snapshot at 5, and a vote.
fn follower(sim: &Sim) -> Node {
    let node = Node::open(sim, replica());
    node.append(1..=20, 1);
    node.write(Batch::new().commit_through(5).set_value("vote", "old").set_value("id", "b"))
        .unwrap();
    node.snapshot(5);
    node
}

fn vote(node: &Node) -> String {
    String::from_utf8(node.store.journal().value("vote").unwrap().to_vec()).unwrap()
}

#[test]
fn a_crash_or_an_error_at_any_step_opens_as_before_or_as_after() {
    // A snapshot that the log matches, one that it differs from, and one beyond it.
    for (index, term, log) in [(15, 1, 6..21), (15, 2, 16..16), (40, 2, 41..41)] {
        let chunks = leaders_snapshot(index, term);
        let install = |node: &Node| {
            let batch = Batch::new().set_value("vote", "new");
            node.store.install_blocking(node.receive(&chunks)?, batch).map(drop)
        };
        for fault in [Fault::PowerCut, Fault::Kill, Fault::EIO] {
            at_every_operation(fault, follower, install, |sim, done| {
                let first = Node::open(sim, replica());
                let installed = vote(&first) == "new";
                // What one open has decided stays decided.
                let node = first.after_a_power_cut(replica());
                let journal = node.store.journal();
                let found = (node.recover().unwrap(), journal.indexes(), journal.commit_index());
                let before = (state(1..=5, 1), 6..21, Some(5));
                let after = (state(1..=index, term), log.clone(), Some(index));
                assert_eq!(found, if installed { after } else { before }, "{fault:?}");
                assert!((installed || !done) && installed == (vote(&node) == "new"));
                assert_eq!(journal.value("id").unwrap(), "b");
            });
        }
    }
}

#[test]
fn a_log_that_differs_is_dropped_and_goes_on_after_the_snapshot() {
    let node = follower(&Sim::new(0));
    assert!(node.install(&leaders_snapshot(15, 2)).unwrap().log_reset);
    assert_eq!((node.snapshot_indexes(), node.store.journal().term(15)), (vec![15], Some(2)));
    node.append(16..=16, 2);
    node.store.journal().advance_commit(16).unwrap();
    assert_eq!(node.recover().unwrap(), state(1..=16, 2));
}

#[test]
fn a_matching_log_is_kept_and_committed_through_the_snapshot() {
    let node = follower(&Sim::new(0));
    assert!(!node.install(&leaders_snapshot(15, 1)).unwrap().log_reset);
    assert_eq!(kind(node.write(Batch::new().truncate_after(10))), Some(ErrorKind::Protected));
    assert_eq!(node.store.journal().last_index(), Some(20));
}

#[test]
fn a_raft_library_may_judge_the_match_but_not_against_the_commit_index() {
    for (index, term, judged, reset) in [
        (15, 1, LogMatch::Differs, true),
        (15, 2, LogMatch::Matches, false),
        (40, 1, LogMatch::Matches, true),
        (8, 1, LogMatch::Differs, false),
    ] {
        let node = follower(&Sim::new(0));
        node.store.journal().advance_commit(8).unwrap();
        let received = node.receive(&leaders_snapshot(index, term)).unwrap();
        let installed = node.store.install_judged_blocking(received, judged, Batch::new());
        assert_eq!(installed.unwrap().log_reset, reset, "{index} {judged:?}");
    }
}

#[test]
fn the_same_index_again_or_an_older_one_leaves_the_records_after_it() {
    let node = follower(&Sim::new(0));
    node.install(&leaders_snapshot(100, 2)).unwrap();
    node.append(101..=200, 2);
    node.store.journal().advance_commit(200).unwrap();
    for (index, term, outcome) in [
        (100, 2, PersistOutcome::Existing),
        (90, 2, PersistOutcome::Superseded),
        (100, 3, PersistOutcome::New),
    ] {
        let installed = node.install(&leaders_snapshot(index, term)).unwrap();
        assert_eq!((installed.outcome, installed.log_reset), (outcome, false));
        assert_eq!(node.store.journal().indexes(), 101..201);
    }
}

#[test]
fn state_from_before_an_install_can_neither_be_snapshotted_nor_replayed_on() {
    for term in [1, 2] {
        let node = follower(&Sim::new(0));
        node.store.journal().advance_commit(10).unwrap();
        let mut old = node.store.recover_blocking().unwrap();
        let mut follow = node.store.recover_blocking().unwrap().replay.follow();
        old.replay.next().unwrap().unwrap();
        let pending = old.snapshotter.begin_blocking().unwrap();
        node.install(&leaders_snapshot(15, term)).unwrap();
        let kinds = [
            kind(pending.persist_blocking(Covers::through(15))),
            kind(old.snapshotter.begin_blocking()),
            kind(old.replay.next().unwrap()),
            kind(follow.recv_blocking().unwrap()),
        ];
        assert_eq!(kinds, [Some(ErrorKind::Reset); 4]);
        assert!(old.replay.next().is_none() && follow.recv_blocking().is_none());
        assert_eq!(node.recover().unwrap(), state(1..=15, term));
    }
}

#[test]
fn a_snapshot_ahead_of_its_index_leaves_the_store_catching_up() {
    let leader = Node::with_log(options(), 30);
    leader.write(Batch::new().hold_from("exporter", 22)).unwrap();
    let covers = Covers::processed_through(25).with_last_written(27);
    leader.persist(&leader.snapshotter(), &state(1..=25, 1), covers).unwrap();
    let node = follower(&Sim::new(0));
    node.install(&leader.chunks()).unwrap();
    let node = node.after_a_power_cut(replica());
    let recovered = node.store.recover_blocking().unwrap();
    let mut follow = recovered.replay.follow();
    // An old leader's records come and go beneath the state.
    node.append(22..=23, 1);
    node.write(Batch::new().truncate_after(21)).unwrap();
    node.append(22..=30, 1);
    node.store.journal().advance_commit(26).unwrap();
    assert!(matches!(node.store.health(), Health::CatchingUp { until: 27, .. }));
    assert_eq!(kind(recovered.snapshotter.begin_blocking()), Some(ErrorKind::Conflict));
    assert_eq!(follow.recv_blocking().unwrap().unwrap().index(), 26);
    node.store.journal().advance_commit(27).unwrap();
    assert!(node.store.health().is_sound());
    assert_eq!(node.recover().unwrap(), state(1..=27, 1));
}

#[test]
fn a_batch_that_is_refused_leaves_the_store_and_its_handles_as_they_were() {
    let node = follower(&Sim::new(0));
    let (snapshotter, received) = (node.snapshotter(), node.receive(&leaders_snapshot(40, 2)));
    let batch = Batch::new().expect_index(7).append("misplaced");
    let refused = node.store.install_blocking(received.unwrap(), batch);
    assert_eq!(kind(refused), Some(ErrorKind::Conflict));
    assert_eq!((node.snapshot_indexes(), node.store.journal().indexes()), (vec![5], 6..21));
    node.append(21..=21, 1);
    snapshotter.begin_blocking().unwrap();
}

#[test]
fn a_received_snapshot_goes_only_through_its_own_stores_install() {
    let (node, other) = (follower(&Sim::new(0)), follower(&Sim::new(1)));
    let received = || node.receive(&leaders_snapshot(40, 2)).unwrap();
    assert_eq!(kind(received().persist_blocking()), Some(ErrorKind::InvalidInput));
    let elsewhere = other.store.install_blocking(received(), Batch::new());
    assert_eq!(kind(elsewhere), Some(ErrorKind::InvalidInput));
    assert_eq!([node.snapshot_indexes(), other.snapshot_indexes()], [[5], [5]]);
}

#[test]
fn a_reset_breaks_the_holds_that_it_passes() {
    let node = follower(&Sim::new(0));
    node.write(Batch::new().hold_from("exporter", 8)).unwrap();
    node.install(&leaders_snapshot(40, 2)).unwrap();
    let hold = node.store.journal().hold("exporter").unwrap();
    assert_eq!((hold.from, hold.broken), (8, true));
}

#[test]
fn a_recovery_on_hearing_that_a_transfer_has_ended_is_in_step() {
    let node = follower(&Sim::new(0));
    let (mut listener, received) = (node.store.listen(), node.receive(&leaders_snapshot(40, 2)));
    let heard = async {
        while !matches!(
            listener.recv().await,
            Some(Event::Snapshot(SnapshotEvent::ReceiveEnded { .. }))
        ) {}
        node.store.recover().await.map(|recovered| recovered.replay.next_index())
    };
    let install = node.store.install(received.unwrap(), Batch::new());
    let (next, installed) = node.disk.block_on(futures_lite::future::zip(heard, install));
    assert_eq!((next.unwrap(), installed.unwrap().outcome), (41, PersistOutcome::New));
}

fn install_with_vote(node: &Node, chunks: &[cairnlog::Chunk]) -> cairnlog::Result<()> {
    let batch = Batch::new().set_value("vote", "new");
    node.store.install_blocking(node.receive(chunks)?, batch).map(drop)
}

#[test]
fn a_damaged_snapshot_is_not_taken_for_the_copy_that_was_to_replace_it() {
    let chunks = leaders_snapshot(5, 1);
    let damaged = |sim: &Sim| {
        let node = follower(sim);
        sim.remove(state_file(node.store.snapshots()[0].id())).unwrap();
        node
    };
    let install = |node: &Node| install_with_vote(node, &chunks);
    at_every_operation(Fault::PowerCut, damaged, install, |sim, _| {
        let node = Node::open(sim, replica());
        assert_eq!(node.recover().is_ok(), vote(&node) == "new");
    });
}

#[test]
fn another_snapshot_of_the_same_id_does_not_finish_an_install() {
    let node = follower(&Sim::new(0));
    let at_rename = Rule::new(Fault::PowerCut).on(OpKind::Rename);
    node.sim.inject(at_rename.path("receive-").effect(Effect::None));
    install_with_vote(&node, &leaders_snapshot(15, 1)).unwrap_err();
    let other = Node::with_log(options(), 15);
    other.persist(&other.snapshotter(), "other", Covers::through(15)).unwrap();
    for file in other.sim.files(format!("{DIR}/snapshots")).unwrap() {
        node.sim.write(&file, other.sim.read(&file).unwrap()).unwrap();
    }
    assert_eq!(vote(&Node::open(&node.sim, replica())), "old");
}

#[test]
fn a_log_that_starts_after_a_snapshot_is_not_taken_for_the_whole_history() {
    for has_records in [false, true] {
        let node = Node::open(&Sim::new(0), options());
        node.write(Batch::new().start_at(41)).unwrap();
        if has_records {
            node.append(41..=42, 1);
        }
        let id = node.install(&leaders_snapshot(40, 1)).unwrap().snapshot.id();
        let node = node.after_a_power_cut(options());
        assert_eq!(node.recover().unwrap(), state(1..=if has_records { 42 } else { 40 }, 1));
        assert_eq!(kind(node.store.delete_snapshot_blocking(id)), Some(ErrorKind::Protected));
        node.sim.flip_bit(state_file(id), 0, 0).unwrap();
        assert_eq!(kind(node.recover()), Some(ErrorKind::NeedsSnapshot));
    }
}

#[test]
fn a_snapshot_that_leaves_a_gap_before_the_log_is_not_recovered_from() {
    let node = Node::open(&Sim::new(0), options());
    node.write(Batch::new().start_at(50).append("a").commit_through(50)).unwrap();
    node.install(&leaders_snapshot(40, 1)).unwrap();
    assert_eq!(node.recover().unwrap(), "a");
}

#[test]
fn an_installs_batch_compacts_no_further_than_its_snapshot() {
    let node = Node::with_log(options().auto_compact(false), 30);
    let install = |through| {
        let received = node.receive(&leaders_snapshot(20, 1)).unwrap();
        kind(node.store.install_blocking(received, Batch::new().compact_through(through)))
    };
    assert_eq!(install(21), Some(ErrorKind::Protected));
    assert_eq!(kind(node.write(Batch::new().compact_through(1))), Some(ErrorKind::Protected));
    assert_eq!((install(20), node.store.journal().first_index()), (None, Some(21)));
}

#[test]
fn preallocated_space_gives_way_to_a_snapshot_that_arrives() {
    let leader = Node::with_log(options(), 1);
    leader.persist(&leader.snapshotter(), &"x".repeat(1 << 20), Covers::through(1)).unwrap();
    let (chunks, follower) = (leader.chunks(), Node::open(&Sim::new(0), replica()));
    follower.store.journal().preallocate_blocking(2 << 20).unwrap();
    follower.sim.set_capacity(Some(follower.sim.used_space() + (100 << 10)));
    assert_eq!(kind(follower.receive(&chunks)), Some(ErrorKind::DiskFull));
    follower.sim.advance(std::time::Duration::from_secs(1));
    follower.install(&chunks).unwrap();
}

#[test]
fn a_spare_that_cannot_be_opened_for_a_moment_does_not_fail_the_store() {
    let chunks = leaders_snapshot(100, 2);
    // Each commit takes a block, so with some count the install's second batch begins a segment.
    for commits in 0..16 {
        let node = follower(&Sim::new(0));
        (21..21 + commits).for_each(|index| node.append(index..=index, 1));
        let received = node.receive(&chunks).unwrap();
        node.sim.advance(std::time::Duration::from_secs(1));
        node.sim.inject(Rule::new(Fault::EIO).on(OpKind::Open).path("spare-").times(1));
        let batch = Batch::new().set_value("vote", vec![7; 8000]);
        let refusal = kind(node.store.install_blocking(received, batch));
        assert!(matches!(refusal, None | Some(ErrorKind::Io)), "{commits}: {refusal:?}");
        assert!(node.store.journal().failure().is_none(), "{commits}");
    }
}
