//! No caller waits for another's future to be polled.

use std::pin::pin;
use std::time::Duration;

use cairnlog_journal::Batch;
use cairnlog_journal::internal::JournalExt;

use crate::support::*;

#[test]
fn submit_that_is_set_aside_holds_up_no_other_and_goes_on_when_it_is_polled() {
    for count in [1, 100] {
        let sim = machine();
        let journal = open_with(&sim, roomy());
        let large = data(0, 2 << 20);
        // Each has to wait for a larger segment.
        let submit = || Box::pin(journal.submit(Batch::new().append(&large)));
        let mut aside: Vec<_> = std::iter::repeat_with(submit).take(count).collect();
        assert!(aside.iter_mut().all(|submit| poll(submit).is_none()));

        assert_eq!(journal.append_blocking("blocking").unwrap(), 1);
        assert_eq!(journal.disk().block_on(journal.append("async")).unwrap(), 2);
        assert!(sim.now() < Duration::from_millis(200), "{:?}", sim.now());
        let accepted = journal.disk().block_on(aside.pop().unwrap()).unwrap();
        assert_eq!(accepted.indexes(), 3..4);
        drop(aside);
        accepted.durable_blocking().unwrap();
        assert_eq!(journal.indexes(), 1..4);
    }
}

#[test]
fn blocking_append_passes_an_async_writer_on_its_own_thread() {
    let sim = machine();
    let journal = open_with(&sim, roomy().queue_bytes(0));
    journal.submit_blocking(Batch::new().append("first")).unwrap();
    // The executor that would poll this is the thread that now blocks.
    let mut waiting = pin!(journal.append("async"));
    assert!(poll(&mut waiting).is_none());
    journal.append_blocking("blocking").unwrap();
    journal.disk().block_on(waiting).unwrap();
    assert_eq!(texts(&journal), ["first", "blocking", "async"]);
}

#[test]
fn preallocation_and_read_that_are_set_aside_hold_up_neither_writes_nor_the_close() {
    let sim = machine();
    let journal = open(&sim);
    fill(&journal, 12, FIFTH);
    let (mut growing, mut reading) =
        (pin!(journal.preallocate(1 << 20)), pin!(journal.read(.., usize::MAX)));
    assert!(poll(&mut growing).is_none() && poll(&mut reading).is_none());
    fill(&journal, 12, FIFTH);
    journal.close_blocking().unwrap();
    assert_filled(&open(&sim), 1..25, FIFTH);
}

#[test]
fn preallocation_passes_a_submit_that_has_not_taken_its_spare() {
    let sim = machine();
    let journal = open_with(&sim, roomy());
    let mut aside = pin!(journal.submit(Batch::new().append(&data(1, 2 << 20))));
    assert!(poll(&mut aside).is_none());
    journal.preallocate_blocking(16 << 20).unwrap();
    journal.disk().block_on(aside).unwrap().durable_blocking().unwrap();
    assert_filled(&journal, 1..2, 2 << 20);
}
