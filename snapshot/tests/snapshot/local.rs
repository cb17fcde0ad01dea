//! Taking, keeping and deleting snapshots.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cairnlog_snapshot::internal::{CoversExt, SnapshotsExt};
use cairnlog_snapshot::{Covers, ErrorKind, Event, Options, PersistOutcome, Progress, Snapshots};

use crate::support::*;

#[test]
fn a_tree_comes_back_identical_after_a_reopen() {
    let (mut node, source) = (Node::new(), tempfile::tempdir().unwrap());
    write_awkward_tree(source.path());
    let pending = node.begin_blocking().unwrap();
    pending.copy_from_blocking(&source).unwrap();
    let covers = Covers::through(591).with_term(3).with_processed(714).with_exported(591);
    let covers =
        covers.with_last_written(715).with_metadata("peers").with_records(Some(9), 600, 601);
    pending.persist_blocking(covers.clone()).unwrap();
    assert_eq!(node.names_in("snapshots"), ["591-3-714-591"]);
    assert!(node.names_in("pending").is_empty());

    node.reopen();
    let latest = node.latest().unwrap().unwrap();
    assert_eq!(format!("{:?}", latest.covers()), format!("{covers:?}"));
    let copy = node.path("work/copy");
    latest.restore_into_blocking(&copy, |name| name.starts_with("b"), quiet()).unwrap();
    assert_eq!(tree(&copy), tree(source.path()));
    let links = |name| fs::metadata(copy.join(name)).unwrap().nlink();
    assert_eq!((links("a/x"), links("b/x")), (1, 2));
    let again = latest.restore_into_blocking(&copy, |_| false, quiet());
    assert_eq!(again.unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(tree(&copy), tree(source.path()));
}

#[test]
fn two_triggers_persist_once() {
    let node = Node::new();
    let mut listener = node.listen();
    let persist = || node.begin_blocking().unwrap().persist_blocking(Covers::through(5)).unwrap();
    let both =
        std::thread::scope(|s| [s.spawn(persist), s.spawn(persist)].map(|t| t.join().unwrap()));
    assert!(
        [PersistOutcome::New, PersistOutcome::Existing]
            .iter()
            .all(|o| both.iter().any(|p| p.outcome == *o))
    );
    assert_eq!(heard(&mut listener), ["persisted 5"]);
    assert!(node.names_in("pending").is_empty());
}

#[test]
fn an_older_snapshot_gets_the_latest() {
    let node = Node::new();
    node.take(9, 1);
    let late = node.begin_blocking().unwrap().persist_blocking(Covers::through(5)).unwrap();
    assert_eq!((late.outcome, late.snapshot.id().index()), (PersistOutcome::Superseded, 9));
    assert_eq!(node.indexes(), [9]);
}

#[test]
fn clean_up_of_pending_spares_a_persist_under_way() {
    let node = Node::new();
    let slow = node.begin_blocking().unwrap();
    fs::write(slow.dir().join("state"), "kept").unwrap();
    fs::create_dir(node.path("pending/take-0123456789abcdef")).unwrap();
    node.take(1, 1);
    assert_eq!(node.names_in("pending").len(), 1);
    let slow = slow.persist_blocking(Covers::through(2)).unwrap().snapshot;
    assert_eq!(fs::read(slow.dir().join("state")).unwrap(), b"kept");
}

#[test]
fn a_reserved_snapshot_goes_only_when_it_is_let_go() {
    let node = Node::new();
    let held = node.take(1, 1);
    (2..=4).for_each(|index| drop(node.take(index, 1)));
    assert_eq!(node.indexes(), [1, 3, 4]);
    assert_eq!(node.delete_blocking(held.id()).unwrap_err().kind(), ErrorKind::Protected);
    let mut listener = node.listen();
    heard(&mut listener);
    drop(held);
    assert!(matches!(listener.recv_blocking(), Some(Event::Removed(id)) if id.index() == 1));
    assert_eq!(node.names_in("snapshots"), ["3-1-3-3", "4-1-4-4"]);
}

#[test]
fn a_smaller_keep_deletes_nothing_unasked() {
    let node = Node::with(Options::default().keep(3));
    (1..=3).for_each(|index| drop(node.take(index, 1)));
    node.close_blocking().unwrap();
    let again = Snapshots::open_blocking(node.path(""), Options::default()).unwrap();
    assert_eq!(again.list().len(), 3);
    again.retire(|id| id.index() < 3);
    disk().block_on(again.apply_retention()).unwrap();
    assert_eq!(node.names_in("snapshots"), ["3-1-3-3"]);
}

#[test]
fn only_new_files_are_hashed_also_after_a_reopen() {
    let mut node = Node::new();
    node.take_linking(2, &node.take(1, MIB), 100);
    assert_eq!(node.stats().bytes_hashed, MIB as u64 + 100);
    node.reopen();
    let third = node.take_linking(3, &node.latest().unwrap().unwrap(), 200);
    assert_eq!(node.stats().bytes_hashed, 200);
    third.verify_blocking(quiet()).unwrap();
}

#[test]
fn a_linked_file_that_was_rewritten_is_hashed_again() {
    for reopen in [false, true] {
        let mut node = Node::new();
        let state = node.take(1, 100).dir().join("state");
        fs::write(&state, noise(9, 100)).unwrap();
        let later = std::time::SystemTime::now() + std::time::Duration::from_secs(1);
        fs::File::open(&state).unwrap().set_modified(later).unwrap();
        if reopen {
            node.reopen();
        }
        let first = node.latest().unwrap().unwrap();
        let second = node.take_linking(2, &first, 0);
        second.verify_blocking(quiet()).unwrap();
        first.verify_blocking(quiet()).unwrap_err();
        assert_eq!(node.latest().unwrap().unwrap().id(), second.id());
    }
}

#[test]
fn a_symlink_or_a_socket_is_refused_by_name() {
    let node = Node::new();
    let makers: [fn(&std::path::Path); 2] = [
        |path| std::os::unix::fs::symlink("elsewhere", path).unwrap(),
        |path| drop(std::os::unix::net::UnixListener::bind(path).unwrap()),
    ];
    for make in makers {
        let pending = node.begin_blocking().unwrap();
        make(&pending.dir().join("odd"));
        let error = pending.persist_blocking(Covers::through(1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("data/odd is a"), "{error}");
        assert!(node.names_in("pending").is_empty() && node.list().is_empty());
    }
}

#[test]
fn contradictory_numbers_are_refused() {
    let node = Node::new();
    for covers in [Covers::through(5).with_exported(6), Covers::through(5).with_last_written(4)] {
        let error = node.begin_blocking().unwrap().persist_blocking(covers).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
    assert!(node.names_in("pending").is_empty());
}

#[test]
fn stray_files_are_left_alone() {
    let mut node = Node::new();
    node.take(1, 1);
    let dirs = ["", "pending", "snapshots", "snapshots/1-1-1-1", "snapshots/1-1-1-1/data"];
    let names = ["lost+found", ".DS_Store", "1-1-1-1~", "take-notes"];
    let strays = dirs.map(|dir| names.map(|name| node.path(dir).join(name))).concat();
    strays.iter().for_each(|stray| fs::create_dir(stray).unwrap());
    node.reopen();
    node.latest().unwrap().unwrap().verify_blocking(quiet()).unwrap();
    node.take(2, 1);
    assert_eq!(node.indexes(), [1, 2]);
    assert!(strays.iter().all(|stray| stray.exists()));
}

#[test]
fn close_frees_the_lock_and_aborts_while_handles_live() {
    let node = Node::new();
    let (snapshot, pending) = (node.take(1, 1), node.begin_blocking().unwrap());
    let mut listener = node.listen();
    let open = || Snapshots::open_blocking(node.path(""), Options::default());
    assert_eq!(open().unwrap_err().kind(), ErrorKind::Locked);
    node.close_blocking().unwrap();
    assert!(node.names_in("pending").is_empty());
    open().unwrap();
    assert_eq!(pending.persist_blocking(Covers::through(2)).unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(snapshot.verify_blocking(quiet()).unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(std::iter::from_fn(|| listener.recv_blocking()).count(), 1);
}

#[test]
fn a_reader_keeps_the_writer_from_deleting() {
    let node = Node::with(Options::default().keep(1));
    node.take(1, 10);
    let options = Options::default().read_only(true);
    let reader = Snapshots::open_blocking(node.path(""), options).unwrap();
    assert_eq!(reader.begin_blocking().unwrap_err().kind(), ErrorKind::ReadOnly);
    node.take(2, 10);
    reader.latest().unwrap().unwrap().verify_blocking(quiet()).unwrap();
    assert_eq!(node.indexes(), [1, 2]);
    drop(reader);
    node.take(3, 10);
    assert_eq!(node.indexes(), [3]);
}

#[test]
fn another_label_fails_the_open() {
    let node = Node::with(Options::default().label("ledger"));
    node.take(1, 1);
    node.close_blocking().unwrap();
    let opened = Snapshots::open_blocking(node.path(""), Options::default().label("audit"));
    assert_eq!(opened.unwrap_err().kind(), ErrorKind::WrongLabel);
}

#[test]
fn a_slow_listener_is_told_that_it_lagged() {
    let node = Node::with(Options::default().keep(1));
    let mut listener = node.listen();
    (1..=130).for_each(|index| drop(node.take_with(index, |_| {})));
    assert_eq!(heard(&mut listener), ["Lagged", "persisted 130"]);
}

#[test]
fn a_position_that_stands_in_for_the_index_follows_the_exporter() {
    let (node, at) = (Node::new(), Covers::processed_through(714));
    for (covers, id) in [
        (at.clone().with_exported(591), "591-1-714-591"),
        (at.with_processed(800), "800-1-800-800"),
    ] {
        let persisted = node.begin_blocking().unwrap().persist_blocking(covers).unwrap();
        assert_eq!(persisted.snapshot.id().to_string(), id);
    }
}

#[test]
fn dropping_the_last_handle_closes() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Snapshots::open_blocking(&dir, Options::default());
    let first = open().unwrap();
    let (last, mut listener) = (first.clone(), first.listen());
    let pending = first.begin_blocking().unwrap();
    drop(first);
    assert_eq!(open().unwrap_err().kind(), ErrorKind::Locked);
    drop(last);
    open().unwrap();
    assert!(listener.recv_blocking().is_none());
    assert_eq!(pending.persist_blocking(Covers::through(2)).unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn a_snapshot_with_a_lost_and_found_is_restored_into_a_mount_point() {
    for files in [&["state"][..], &["state", "lost+found/#12"]] {
        let node = Node::new();
        let snapshot = node.take_with(1, |dir| {
            fs::create_dir(dir.join("lost+found")).unwrap();
            files.iter().for_each(|name| fs::write(dir.join(name), name).unwrap());
        });
        let [mount, other, plain] = ["mount", "other", "plain"].map(|name| node.path(name));
        for dir in [mount.join("lost+found"), other.join("lost+found"), plain.clone()] {
            fs::create_dir_all(dir).unwrap();
        }
        snapshot.restore_into_blocking(&mount, |_| false, quiet()).unwrap();
        assert_eq!(tree(&mount), tree(snapshot.dir()));

        flip(&snapshot.dir().join("state"), 0);
        for to in [other, plain] {
            let before = tree(&to);
            let error = snapshot.restore_into_blocking(&to, |_| false, quiet()).unwrap_err();
            assert_eq!((error.kind(), tree(&to)), (ErrorKind::Damaged, before));
        }
    }
}

#[test]
fn progress_hears_of_the_copy_and_of_the_persist() {
    let (node, done) = (Node::new(), Arc::new(AtomicU64::new(0)));
    fs::write(node.path("source"), noise(1, 1000)).unwrap();
    let sink = done.clone();
    let progress = Progress::new(move |done, _| _ = sink.fetch_max(done, Relaxed));
    let pending = node.begin_blocking().unwrap().with_progress(progress);
    pending.copy_from_blocking(node.path("source")).unwrap();
    assert_eq!(done.load(Relaxed), 1000);
    pending.persist_blocking(Covers::through(1)).unwrap();
    assert_eq!(done.load(Relaxed), 2000);
}
