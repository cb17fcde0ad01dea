//! From submit to acknowledgement: order, backpressure, dropped futures, failure and close.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_disk::sim::{Config, Fault, Keep, OpKind, Rule, Sim, Unsynced};
use cairnlog_journal::ErrorKind::{Closed, Failed, OutcomeUnknown};
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{Batch, Budget, Journal};

use crate::support::*;

#[test]
fn waiting_batches_share_one_write_and_one_sync() {
    let sim = machine();
    let journal = open(&sim);
    let batch = || batch_of(&["x"]).set_value("vote", "y");
    let all: Vec<_> = (0..100).map(|_| journal.submit_blocking(batch()).unwrap()).collect();
    assert!(!all[0].is_durable() && all[99].indexes() == (100..101));
    sim.start_log();
    all[99].durable_blocking().unwrap();
    let kinds: Vec<_> = sim.take_log().iter().map(|op| op.kind).collect();
    assert_eq!(kinds, [OpKind::Write, OpKind::Sync]);
}

#[test]
fn commit_that_is_written_through_survives_whatever_its_size_and_leader() {
    // The last is written in several pieces.
    for (len, leads) in [10, BULK, 5 << 19].into_iter().flat_map(|len| [(len, true), (len, false)])
    {
        let sim = machine();
        let options = roomy().write_through(true);
        let journal = open_with(&sim, options.clone());
        fill(&journal, 1, len);
        rest(&sim);
        sim.start_log();
        let batch = Batch::new().append(&data(2, len));
        match leads {
            true => drop(write(&journal, batch)),
            false => journal.submit_blocking(batch).unwrap().durable_blocking().unwrap(),
        }
        let is_through =
            |op: &cairnlog_disk::sim::Op| op.kind == OpKind::Sync && !op.range.is_empty();
        assert_eq!(sim.take_log().iter().any(is_through), len <= BULK);
        lose_unsynced(&sim);
        assert_filled(&open_with(&sim, options), 1..3, len);
    }
}

#[test]
fn callbacks_come_in_order_even_after_one_panics() {
    for seed in 0..10 {
        let sim = Sim::new(seed);
        let journal = open_with(&sim, roomy().segment_size(1 << 20));
        let heard = Arc::new(Mutex::new(Vec::new()));
        for index in 1..=30 {
            let batch = Batch::new().append(&data(index, [10, BULK][index as usize % 2]));
            let heard = Arc::clone(&heard);
            journal.submit_blocking(batch).unwrap().on_durable(move |outcome| {
                heard.lock().unwrap().push(outcome.map(|()| index).ok());
                if index == 7 {
                    std::panic::resume_unwind(Box::new("quietly"));
                }
            });
            (0..seed).for_each(|_| _ = sim.step());
        }
        journal.close_blocking().unwrap();
        assert_eq!(*heard.lock().unwrap(), (1..=30).map(Some).collect::<Vec<_>>());
    }
}

#[test]
fn full_queue_holds_submits_back_in_their_order() {
    let sim = machine();
    let journal = open_with(&sim, roomy().queue_bytes(25_000));
    let large = || Batch::new().append(&data(0, FIFTH));
    journal.submit_blocking(large().then(large())).unwrap();
    let (mut first, mut second) = (pin!(journal.submit(large())), pin!(journal.append("small")));
    assert!(poll(&mut first).is_none() && poll(&mut second).is_none());
    assert_eq!((journal.next_index(), journal.stats().queued_batches), (3, 1));
    let (second, first) = journal.disk().block_on(futures_lite::future::zip(second, first));
    assert_eq!((first.unwrap().indexes(), second.unwrap()), (3..4, 4));
}

#[test]
fn journals_keep_to_a_shared_budget_and_give_it_back_when_idle() {
    let (sim, budget) = (machine(), Budget::default().memory(200_000).descriptors(4).maps(4));
    let options = roomy().budget(budget.clone()).disk(sim.process());
    let open = |n| Journal::open_blocking(format!("/{n}"), options.clone()).unwrap();
    let journals: Vec<_> = (0..3).map(open).collect();
    for journal in journals.iter().cycle().take(300) {
        journal.submit_blocking(Batch::new().append(&data(0, FIFTH))).unwrap();
        // Each may queue 64 KiB whatever the others do.
        assert!(budget.memory_used() <= 200_000 + 3 * (64 << 10));
    }
    rest(&sim);
    assert_eq!(budget.memory_used(), 0);
}

#[test]
fn dropped_future_appends_all_or_nothing() {
    let sim = machine();
    let journal = open_with(&sim, small().queue_bytes(0));
    assert!(poll(pin!(journal.append("accepted"))).is_none());
    assert!(poll(pin!(journal.append("waiting for the queue"))).is_none());
    rest(&sim);
    assert!(poll(pin!(journal.append(&data(0, BULK)))).is_none(), "it waits for space");
    journal.append_blocking("next").unwrap();
    lose_unsynced(&sim);
    assert_eq!(texts(&open(&sim)), ["accepted", "next"]);
}

#[test]
fn nothing_is_acknowledged_after_a_failed_write_or_sync() {
    let faults = [
        (OpKind::Write, ".seg"),
        (OpKind::Sync, ".seg"),
        (OpKind::Write, "watermark"),
        (OpKind::Sync, "watermark"),
        (OpKind::Rename, ".seg"),
        (OpKind::SyncDir, DIR),
    ];
    for (operation, file) in faults {
        let sim = machine();
        let journal = open(&sim);
        let (mut failed, mut follow) = (pin!(journal.failed()), journal.follow(100));
        assert!(poll(&mut failed).is_none());
        sim.inject(Rule::new(Fault::EIO).on(operation).path(file));
        let error =
            (0..20).find_map(|_| (sim.run_until_idle(), try_fill(&journal, 1, FIFTH)).1.err());
        assert!([OutcomeUnknown, Failed].contains(&error.unwrap().kind()));
        assert_eq!(poll(&mut failed).unwrap().unwrap().raw_os_error(), Some(5));
        assert_eq!(kind(journal.append_blocking("x")), Failed);
        assert_eq!(kind(follow.recv_blocking().unwrap()), Failed);
        assert_eq!(kind(journal.close_blocking()), Failed);
        let acknowledged = journal.indexes().end;
        let journal = open(&sim);
        assert!(journal.open_report().unclean);
        assert_filled(&journal, 1..journal.next_index().max(acknowledged), FIFTH);
    }
}

#[test]
fn failure_in_a_spare_costs_only_that_file() {
    for operation in [OpKind::Create, OpKind::Allocate, OpKind::Write, OpKind::Sync] {
        let sim = machine();
        let journal = open(&sim);
        sim.inject(Rule::new(Fault::EIO).on(operation).path("spare"));
        fill(&journal, 4, FIFTH);
        rest(&sim);
        assert_eq!(sim.take_faults().len(), 1);
        fill(&journal, 10, FIFTH);
        journal.close_blocking().unwrap();
        assert!(files(&sim, "spare").is_empty());
    }
}

#[test]
fn close_drains_and_frees_the_lock_while_clones_live() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 7, FIFTH);
    let (clone, record, mut follow) = (journal.clone(), journal.get(1).unwrap(), journal.follow(9));
    let mut reader = journal.reader(..);
    reader.next().unwrap().unwrap();
    let accepted = journal.submit_blocking(Batch::new().append(&data(8, FIFTH))).unwrap();
    journal.close_blocking().unwrap();
    assert!(accepted.is_durable() && clone.failed_blocking().is_none());
    assert_eq!(kind(clone.append_blocking("x")), Closed);
    assert_eq!(kind(clone.get(1)), Closed);
    assert_eq!(kind(reader.next().unwrap()), Closed);
    assert_eq!(kind(follow.recv_blocking().unwrap()), Closed);
    clone.close_blocking().unwrap();
    let operations = sim.operations();
    rest(&sim);
    assert_eq!(sim.operations(), operations);
    let journal = open(&sim);
    assert!(!journal.open_report().unclean && *record.data() == data(1, FIFTH));
    assert_filled(&journal, 1..9, FIFTH);
}

#[test]
fn watermark_exposes_a_lost_commit_after_a_second() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 1, 10);
    sim.advance(Duration::from_secs(1));
    lose_unsynced(&sim);
    sim.write_at(segment(1), &[0; 200], 4096).unwrap();
    let error = try_open(&sim, small()).unwrap_err();
    assert_eq!(error.damage().unwrap().indexes(), Some(1..2));
}

#[test]
fn padded_commits_survive_a_device_that_spoils_what_it_rewrites() {
    let survives = |pad| {
        let sim = Sim::with(Config::new(1).in_order().spoil(Some(4096)));
        let journal = open_with(&sim, small().pad_commits(pad));
        journal.append_blocking("acknowledged").unwrap();
        rest(&sim);
        journal.submit_blocking(batch_of(&["in flight"])).unwrap();
        sim.step();
        sim.power_cut_with(|item| match item {
            Unsynced::Sector { .. } => Keep::Spoiled,
            _ => Keep::New,
        });
        try_open(&sim, small()).is_ok_and(|journal| texts(&journal) == ["acknowledged"])
    };
    assert_eq!([survives(true), survives(false)], [true, false]);
}

#[test]
fn close_does_not_wait_for_a_submit_that_nobody_polls() {
    // One waits for the queue, and the other for a segment.
    for (queue_bytes, len) in [(0, 10), (usize::MAX, BULK)] {
        let sim = machine();
        let journal = open_with(&sim, small().queue_bytes(queue_bytes));
        journal.submit_blocking(batch_of(&["accepted"])).unwrap();
        let mut waiting = pin!(journal.submit(Batch::new().append(&data(0, len))));
        assert!(poll(&mut waiting).is_none());
        journal.advance_commit(1).unwrap();
        journal.close_blocking().unwrap();
        assert_eq!(kind(poll(&mut waiting).unwrap()), Closed);
        let journal = open(&sim);
        assert_eq!((journal.indexes(), journal.commit_index()), (1..2, Some(1)));
    }
}
