//! Moving in through openraft's trait. The source is a store on another machine.

use cairnlog::{Batch, ErrorKind};

use super::adapter::{import, resume};
use super::*;

fn log() -> Vec<Id> {
    [ids(1, 2, 0..20), ids(3, 2, 20..300)].concat()
}

/// With the log committed through 280, and purged through `purged`.
fn source(sim: &Sim, purged: Option<usize>) -> Node {
    let mut node = Node::boot(sim).unwrap();
    node.save_vote(Vote::new_committed(4, 3)).unwrap();
    node.append(&log());
    node.commit(log()[280]).unwrap();
    purged.into_iter().for_each(|through| node.purge(log()[through]).unwrap());
    node
}

/// Runs two simulated machines until `work` is done.
fn on_both<T>(sims: [&Sim; 2], work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    loop {
        match work.as_mut().poll(&mut context) {
            std::task::Poll::Ready(done) => return done,
            _ => sims.iter().for_each(|sim| sim.run_until_idle()),
        }
    }
}

#[test]
fn import_is_whole_or_no_node_starts_and_can_be_made_again() {
    let there = Sim::new(0);
    let mut source = source(&there, Some(19));
    support::at_each_operation(|operation| {
        let sim = Sim::new(operation);
        let store = support::open(&sim.process(), DIR).unwrap();
        let copy = || on_both([&sim, &there], import(&store, &mut source.log));
        let succeeded = support::interrupted(&sim, operation, copy);

        let disk = sim.process();
        let store = support::open(&disk, DIR).unwrap();
        let start = || disk.block_on(resume::<Types>(&store, 1, Some(log()[250])));
        if let Err(error) = start() {
            assert!(!succeeded && error.kind() == ErrorKind::Conflict, "{error}");
            assert_eq!(on_both([&sim, &there], import(&store, &mut source.log)).unwrap(), 280);
        }
        let mut log = start().unwrap().log;
        let entries = |node: &mut Node| node.disk.block_on(node.log.try_get_log_entries(..));
        assert_eq!(
            disk.block_on(log.try_get_log_entries(..)).unwrap(),
            entries(&mut source).unwrap()
        );
        assert_eq!(
            disk.block_on(log.get_log_state()).unwrap().last_purged_log_id,
            Some(id(1, 2, 19))
        );
        assert_eq!(disk.block_on(log.read_committed()).unwrap(), Some(id(3, 2, 280)));
        assert_eq!(disk.block_on(log.read_vote()).unwrap(), Some(Vote::new_committed(4, 3)));
        let again = on_both([&sim, &there], import(&store, &mut source.log)).unwrap_err();
        assert_eq!(again.kind(), ErrorKind::AlreadyExists, "{again}");
        succeeded
    });
}

#[test]
fn state_in_memory_starts_from_an_imported_log_and_one_snapshot() {
    for purged in [None, Some(250), Some(280)] {
        let (there, sim) = (Sim::new(0), Sim::new(1));
        let (mut source, disk) = (source(&there, purged), sim.process());
        let store = support::open(&disk, DIR).unwrap();
        on_both([&sim, &there], import(&store, &mut source.log)).unwrap();
        if let Some(through) = purged {
            let (applied, state) = (log()[through], digest(0, &log()[..=through]));
            let resumed = disk.block_on(resume::<Types>(&store, 1, Some(applied))).unwrap();
            own::take(&disk, &resumed.snapshots, applied, state).unwrap();
        }
        sim.power_cut();
        let mut node = Node::boot(&sim).unwrap();
        assert_eq!(
            (node.ids().unwrap(), node.state.get()),
            (source.ids().unwrap(), source.state.get())
        );
    }
}

#[test]
fn source_that_lacks_entries_is_refused() {
    let (there, sim) = (Sim::new(0), Sim::new(1));
    let mut source = source(&there, None);
    source.store.journal().write_blocking(Batch::new().force_compact_through(9)).unwrap();
    let disk = sim.process();
    let store = support::open(&disk, DIR).unwrap();
    let error = on_both([&sim, &there], import(&store, &mut source.log)).unwrap_err();
    assert!(error.to_string().contains("246 of the entries 0..256"), "{error}");
    let error = Node::start(&disk, store).err().unwrap();
    assert!(error.to_string().contains("did not finish"), "{error}");
}
