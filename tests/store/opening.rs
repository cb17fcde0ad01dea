//! Opening and closing.

use std::time::Duration;

use cairnlog::sim::{Fault, OpKind, Rule};
use cairnlog::{Covers, ErrorKind, Existence, Health, Store};
use cairnlog_disk::internal::SimFilesExt;

use crate::support::*;

fn refused(sim: &Sim, options: cairnlog::Options) -> ErrorKind {
    let before = sim.digest("/").unwrap();
    let error = Node::try_open(sim, options).err().expect("the open must fail");
    assert_eq!(sim.digest("/").unwrap(), before, "{error}");
    let operations = sim.operations();
    sim.advance(Duration::from_secs(24 * 3600));
    assert_eq!(sim.operations(), operations, "something keeps running after: {error}");
    error.kind()
}

#[test]
fn a_wrong_mount_is_not_an_empty_ledger() {
    let sim = Sim::new(0);
    assert_eq!(refused(&sim, options().existence(Existence::MustExist)), ErrorKind::NotFound);
    assert_eq!(refused(&sim, options().read_only(true)), ErrorKind::NotFound);
    Node::open(&sim, options().label("a").existence(Existence::MustBeNew))
        .store
        .close_blocking()
        .unwrap();
    assert_eq!(refused(&sim, options().existence(Existence::MustBeNew)), ErrorKind::AlreadyExists);
    assert_eq!(refused(&sim, options().label("b")), ErrorKind::WrongLabel);
}

#[test]
fn a_store_opened_without_its_label_still_refuses_a_strangers_snapshot() {
    let node = Node::with_log(options().label("a"), 1).after_a_power_cut(options());
    assert_eq!(kind(node.install(&leaders_snapshot(5, 1))), Some(ErrorKind::WrongLabel));
}

#[test]
fn a_store_without_a_label_refuses_a_labelled_snapshot() {
    let leader = Node::with_log(options().label("a"), 5);
    leader.snapshot(5);
    let node = Node::open(&Sim::new(0), options());
    assert_eq!(kind(node.install(&leader.chunks())), Some(ErrorKind::WrongLabel));
    assert!(node.after_a_power_cut(options()).snapshot_indexes().is_empty());
}

#[test]
fn a_missing_or_older_journal_is_damage() {
    let node = Node::with_log(options(), 10);
    let (sim, journal) = (node.sim.clone(), format!("{DIR}/journal"));
    node.store.close_blocking().unwrap();
    let files = sim.files(&journal).unwrap();
    let copy: Vec<_> = files.into_iter().map(|file| (sim.read(&file).unwrap(), file)).collect();
    let node = Node::open(&sim, options());
    node.append(11..=20, 1);
    node.snapshot(15);
    node.store.close_blocking().unwrap();

    sim.remove(&journal).unwrap();
    assert_eq!(refused(&sim, options()), ErrorKind::Damaged);
    copy.iter().for_each(|(bytes, file)| sim.write(file, bytes).unwrap());
    assert_eq!(refused(&sim, options()), ErrorKind::Damaged);
    assert_eq!(refused(&sim, options().read_only(true)), ErrorKind::Damaged);
}

#[test]
fn creation_survives_a_crash_at_any_step() {
    for fault in [Fault::PowerCut, Fault::Kill, Fault::EIO] {
        for n in 0.. {
            let sim = Sim::new(n);
            sim.fault_at(n, fault);
            drop(Node::try_open(&sim, options()));
            sim.clear_faults();
            let node = Node::open(&sim, options());
            node.append(1..=2, 1);
            node.snapshot(1);
            assert_eq!(node.after_a_power_cut(options()).recover().unwrap(), state(1..=2, 1));
            if sim.take_faults().is_empty() {
                break;
            }
        }
    }
}

#[test]
fn stray_files_in_any_directory_are_left_alone() {
    let sim = Sim::new(0);
    let dirs = ["", "journal/", "snapshots/", "pending/", "quarantine/"];
    let strays = dirs.map(|dir| {
        ["lost+found/x", ".DS_Store", "notes~"].map(|name| format!("{DIR}/{dir}{name}"))
    });
    strays.as_flattened().iter().for_each(|path| sim.write(path, "stray").unwrap());
    let node = Node::open(&sim, options().existence(Existence::MustBeNew));
    node.append(1..=30, 1);
    [10, 20, 30].into_iter().for_each(|index| _ = node.snapshot(index));
    assert_eq!(node.after_a_power_cut(options()).recover().unwrap(), state(1..=30, 1));
    assert!(strays.as_flattened().iter().all(|path| sim.read(path).unwrap() == b"stray"));
}

#[test]
fn close_frees_the_store_while_its_handles_live() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Store::open_blocking(dir.path(), options());
    let store = open().unwrap();
    store.journal().append_blocking("a").unwrap();
    let recovered = store.recover_blocking().unwrap();
    let (pending, mut listener) = (recovered.snapshotter.begin_blocking().unwrap(), store.listen());
    assert_eq!(kind(open()), Some(ErrorKind::Locked));
    store.close_blocking().unwrap();
    let second = open().unwrap();
    assert_eq!(kind(pending.persist_blocking(Covers::through(1))), Some(ErrorKind::Closed));
    assert_eq!(kind(store.journal().append_blocking("b")), Some(ErrorKind::Closed));
    assert!(listener.recv_blocking().is_none() && store.failed_blocking().is_none());
    assert!(!second.journal().open_report().unclean);
    drop(second);
    assert!(!open().unwrap().journal().open_report().unclean);
}

#[test]
fn a_reader_recovers_beside_a_writer_that_compacts() {
    let writer = Node::with_log(options().keep_snapshots(1), 30);
    writer.snapshot(10);
    let reader = Node::open(&writer.sim, options().read_only(true));
    writer.append(31..=40, 1);
    writer.snapshot(40);
    assert_eq!(reader.recover().unwrap(), state(1..=30, 1));
    assert_eq!(kind(reader.snapshotter().begin_blocking()), Some(ErrorKind::ReadOnly));
    reader.store.close_blocking().unwrap();
    writer.sim.advance(Duration::from_secs(600));
    assert_eq!((writer.names_in("snapshots"), writer.store.journal().indexes()), (1, 41..41));
}

#[test]
fn a_failed_sync_of_the_snapshots_directory_stops_the_whole_store() {
    let node = Node::with_log(options(), 10);
    node.snapshot(5);
    node.sim.inject(Rule::new(Fault::EIO).on(OpKind::SyncDir).path("store/snapshots"));
    let persisted = node.persist(&node.snapshotter(), "", Covers::through(10));
    assert_eq!(kind(persisted), Some(ErrorKind::OutcomeUnknown));
    assert!(
        node.store.failed_blocking().is_some() && matches!(node.store.health(), Health::Failed(_))
    );
    assert_eq!(kind(node.store.journal().append_blocking("more")), Some(ErrorKind::Failed));
}

#[test]
fn an_idle_store_does_no_io_but_its_scrub() {
    let day = Duration::from_secs(24 * 3600);
    for interval in [None, Some(day / 4)] {
        let node = Node::with_log(options().scrub_interval(interval), 10);
        node.snapshot(5);
        node.sim.advance(Duration::from_secs(10));
        node.sim.start_log();
        node.sim.advance(day);
        let log = node.sim.take_log();
        assert_eq!(log.is_empty(), interval.is_none());
        assert!(log.iter().all(|op| !OpKind::CHANGES.contains(&op.kind)), "{log:?}");
    }
}

#[test]
fn neither_a_snapshot_nor_a_close_waits_behind_a_submit_that_nobody_polls() {
    let node = Node::with_log(options().queue_bytes(1), 10);
    let (journal, pending) = (node.store.journal(), node.snapshotter().begin_blocking().unwrap());
    let cx = &mut std::task::Context::from_waker(std::task::Waker::noop());
    let mut appends = [(); 6].map(|()| Box::pin(journal.append(&[0; 5000])));
    assert!(appends[..3].iter_mut().all(|append| append.as_mut().poll(cx).is_pending()));
    pending.persist_blocking(Covers::through(10)).unwrap();
    assert!(appends[3..].iter_mut().all(|append| append.as_mut().poll(cx).is_pending()));
    node.store.close_blocking().unwrap();
    let outcomes = appends.map(|append| kind(node.disk.block_on(append)));
    let closed = Some(ErrorKind::Closed);
    assert_eq!(outcomes, [None, closed, closed, None, closed, closed]);
}

#[test]
fn a_listener_ends_when_the_last_handle_is_dropped() {
    let Node { store, sim, .. } = Node::with_log(options(), 1);
    let mut listener = store.listen();
    drop(store);
    assert!(listener.recv_blocking().is_none());
    drop(listener);
    Node::open(&sim, options());
}

#[test]
fn choosing_a_driver_keeps_the_disk() {
    let (sim, dir) = (cairnlog::sim::Sim::new(0), tempfile::tempdir().unwrap());
    let options = cairnlog::Options::default().disk(sim.process()).io(cairnlog::Io::Blocking);
    let store = cairnlog::Store::open_blocking(&dir, options).unwrap();
    assert_eq!(store.journal().stats().driver, cairnlog::DriverKind::Simulated);
}
