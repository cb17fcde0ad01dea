//! A process that has used the library forks without exec. This test has its program to itself,
//! since the child inherits whatever other tests' threads have locked.

use std::panic::catch_unwind;

use cairnlog::{Covers, Disk, ErrorKind, Io, Options, Store};
use rustix::process::{Pid, WaitOptions, waitpid};

/// Uses the ring, the pools and the timer.
fn work(store: &Store) {
    let (journal, disk) = (store.journal(), Disk::new(Io::Auto).unwrap());
    disk.block_on(journal.append("small")).unwrap();
    let last = disk.block_on(journal.append(&[7; 300 << 10])).unwrap();
    disk.block_on(disk.delay(std::time::Duration::from_millis(1)));
    let pending = store.recover_blocking().unwrap().snapshotter.begin_blocking().unwrap();
    pending.persist_blocking(Covers::through(last)).unwrap();
}

/// Whether `child` runs to its end in a forked process, within a minute.
#[allow(unsafe_code)]
fn passes_in_a_fork(child: impl FnOnce()) -> bool {
    // SAFETY: the C library keeps its allocator usable in the child, and cairnlog is to do likewise.
    let Some(pid) = Pid::from_raw(unsafe { libc::fork() }) else {
        // SAFETY: the call takes no pointer.
        unsafe { libc::alarm(60) };
        let failed = catch_unwind(std::panic::AssertUnwindSafe(child)).is_err();
        // SAFETY: it ends the child without running the parent's destructors.
        unsafe { libc::_exit(failed.into()) }
    };
    waitpid(Some(pid), WaitOptions::empty()).unwrap().unwrap().1.exit_status() == Some(0)
}

#[test]
fn child_opens_its_own_store_and_is_refused_its_parents() {
    let dir = tempfile::tempdir().unwrap();
    let open = |name| Store::open_blocking(dir.path().join(name), Options::default());
    let parents = open("parent").unwrap();
    work(&parents);
    assert!(passes_in_a_fork(|| {
        let error = parents.journal().append_blocking("child").unwrap_err();
        assert!(error.kind() == ErrorKind::Closed && error.to_string().contains("fork"), "{error}");
        _ = parents.close_blocking();
        let own = open("child").unwrap();
        work(&own);
        own.close_blocking().unwrap();
    }));
    assert_eq!(open("parent").unwrap_err().kind(), ErrorKind::Locked);
    work(&parents);
    assert_eq!(
        (parents.journal().next_index(), open("child").unwrap().journal().next_index()),
        (5, 3)
    );
}
