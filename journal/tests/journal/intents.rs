//! The hidden calls with which a store makes an install one step.

use std::pin::pin;

use cairnlog_journal::ErrorKind::{Aborted, Protected};
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{Base, Batch, Entry, Journal, Result};

use crate::support::*;

fn install() -> Batch {
    Batch::new().reset(Base::new(20, 3)).append(&data(21, FIFTH)).set_value("vote", "new")
}

fn announce(journal: &Journal, batch: Batch) -> Result<()> {
    journal.disk().block_on(async { journal.guard_install().await?.announce(b"note", batch).await })
}

fn fulfil(journal: &Journal) -> Result<()> {
    journal.disk().block_on(async { journal.guard_install().await?.fulfil().await })
}

#[test]
fn intent_is_absent_pending_or_fulfilled_after_any_crash() {
    let prepare = |sim: &_| {
        let journal = open(sim);
        fill(&journal, 9, FIFTH);
        journal
    };
    let work = |_: &_, journal: &Journal| {
        let announced = announce(journal, install()).is_ok();
        (announced, announced && fulfil(journal).is_ok())
    };
    let mut outcomes = std::collections::BTreeSet::new();
    kill_at_each_change(prepare, work, |sim, (announced, fulfilled)| {
        sim.power_cut();
        let journal = open(sim);
        let (pending, done) = (journal.intent().unwrap(), journal.value("vote").is_some());
        assert!((done || !fulfilled) && (done || pending.is_some() || !announced));
        assert_filled(&journal, if done { 21..22 } else { 1..10 }, FIFTH);
        outcomes.insert((pending.is_some(), done));
        if let Some(note) = pending {
            assert_eq!(note, "note");
            fulfil(&journal).unwrap();
            assert_filled(&journal, 21..22, FIFTH);
        }
    });
    assert_eq!(Vec::from_iter(outcomes), [(false, false), (false, true), (true, false)]);
}

#[test]
fn cancelled_or_refused_intent_changes_nothing() {
    let sim = machine();
    let journal = open(&sim);
    write(&journal, batch_of(&["1"]).commit_through(1));
    assert_eq!(kind(announce(&journal, Batch::new().truncate_after(0))), Protected);
    announce(&journal, install()).unwrap();
    journal.disk().block_on(async { journal.guard_install().await?.cancel().await }).unwrap();
    lose_unsynced(&sim);
    let journal = open(&sim);
    assert_eq!((journal.intent().unwrap(), texts(&journal)), (None, vec!["1".to_owned()]));
}

#[test]
fn intent_looks_up_the_position_of_its_base() {
    let sim = machine();
    let journal = open(&sim);
    for position in [10, 20, 30] {
        journal.append_blocking(Entry::new("x").position(position)).unwrap();
    }
    announce(&journal, Batch::new().compact_through(2)).unwrap();
    fulfil(&journal).unwrap();
    assert_eq!(journal.base(), Some(Base::new(2, 1).with_position(20)));
}

#[test]
fn submits_and_the_commit_index_wait_for_an_exclusive_step() {
    for (batch, commit, next) in [(Batch::new(), Some(2), 3), (install(), Some(20), 22)] {
        let sim = machine();
        let journal = open(&sim);
        fill(&journal, 2, 10);
        let (disk, mut append) = (journal.disk(), pin!(journal.append("waits")));
        let exclusive = disk.block_on(journal.guard_install()).unwrap();
        journal.advance_commit(2).unwrap();
        disk.block_on(exclusive.announce(b"", batch)).unwrap();
        assert!(poll(&mut append).is_none() && journal.commit_index().is_none());
        disk.block_on(exclusive.fulfil()).unwrap();
        drop(exclusive);
        assert_eq!((disk.block_on(append).unwrap(), journal.commit_index()), (next, commit));
    }
}

#[test]
fn close_lets_an_exclusive_step_end() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 5, FIFTH);
    let (disk, mut close) = (journal.disk(), pin!(journal.close()));
    let exclusive = disk.block_on(journal.guard_install()).unwrap();
    assert!(poll(&mut close).is_none());
    rest(&sim);
    disk.block_on(exclusive.announce(b"", install())).unwrap();
    disk.block_on(exclusive.fulfil()).unwrap();
    rest(&sim);
    drop(exclusive);
    disk.block_on(close).unwrap();
    assert_filled(&open(&sim), 21..22, FIFTH);
}

#[test]
fn batch_is_aborted_if_its_record_was_replaced_meanwhile() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 3, 10);
    let history = journal.history();
    write(&journal, Batch::new().truncate_after(2).append("another 3"));
    write(&journal, history.require_through(2));
    assert_eq!(refusal(&journal, history.require_through(3)), Aborted);
}
