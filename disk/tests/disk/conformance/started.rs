use std::sync::{Arc, Mutex};

use cairnlog_disk::{Completion, File, Open, Write};
use libc::{EBADF, EINVAL};

use crate::rig::{Reply, contents, errno, filled, start_sync, start_write, start_write_through};

on_every_driver! {
    fn more_writes_than_a_ring_holds_all_land(rig) {
        for (name, direct) in [("buffered", false), ("direct", true)] {
            let file = rig.open(name, Open::CREATE.direct(direct)).unwrap();
            let write = |n: u64| start_write(&file, filled(n as u8, 4096), n * 4096, n == 7);
            let outcomes: Vec<_> = (0..600).map(write).collect();
            outcomes.into_iter().for_each(|outcome| outcome.wait(&rig.disk).unwrap());
            start_sync(&file).wait(&rig.disk).unwrap();
            let expected: Vec<_> = (0..600).map(|n| [n as u8; 4096]).collect();
            assert!(contents(&*file) == expected.concat());
        }
    }

    fn more_chains_of_commits_than_there_are_threads_all_end(rig) {
        fn commit(file: Arc<dyn File>, left: u8, done: Completion) {
            let write = Write { buf: filled(left, 1), offset: left.into(), sync: true };
            file.clone().start_write(write, Box::new(move |written| match written {
                Ok(()) if left > 0 => commit(file, left - 1, done),
                outcome => done(outcome),
            }));
        }
        let start = |n: u8| {
            let (file, (send, reply)) = (rig.file(&n.to_string(), b""), Reply::new());
            commit(file.clone(), 3, Box::new(send));
            (file, reply)
        };
        for (file, reply) in (0..24).map(start).collect::<Vec<_>>() {
            reply.wait(&rig.disk).unwrap();
            assert_eq!(contents(&*file), [0, 1, 2, 3]);
        }
    }

    fn a_write_through_lands_or_says_why_not(rig) {
        for (name, direct) in [("buffered", false), ("direct", true)] {
            let file = rig.open(name, Open::CREATE.direct(direct)).unwrap();
            file.write_through(&filled(1, 8192), 0).unwrap();
            start_write_through(&file, filled(2, 8192), 4096).wait(&rig.disk).unwrap();
            assert!(contents(&*file) == [[1; 4096], [2; 4096], [2; 4096]].concat());
        }
        let (reader, writer) = (rig.open("direct", Open::READ).unwrap(), rig.file("f", b""));
        for (file, offset, expected) in [(reader, 0, EBADF), (writer, u64::MAX, EINVAL)] {
            assert_eq!(errno(file.write_through(&[3], offset)), expected);
            let started = start_write_through(&file, filled(3, 1), offset);
            assert_eq!(errno(started.wait(&rig.disk)), expected);
        }
    }

    fn an_empty_started_write_completes(rig) {
        let file = rig.file("f", b"");
        start_write(&file, filled(0, 0), 4096, true).wait(&rig.disk).unwrap();
        assert_eq!(contents(&*file), b"");
    }

    fn a_completion_hears_the_error(rig) {
        let (file, reader) = (rig.file("f", b"kept"), rig.open("f", Open::READ).unwrap());
        assert_eq!(errno(start_write(&reader, filled(1, 4), 0, true).wait(&rig.disk)), EBADF);
        // To io_uring, the last of these means "at the file's position".
        for offset in [1 << 63, u64::MAX] {
            let written = start_write(&file, filled(1, 4), offset, false).wait(&rig.disk);
            assert_eq!(errno(written), EINVAL);
        }
        assert_eq!(contents(&*file), b"kept");
    }

    fn a_completion_runs_later_as_a_job_and_may_start_more(rig) {
        let (file, held) = (rig.file("f", b""), Arc::new(Mutex::new(())));
        let (send, reply) = Reply::new();
        let (disk, again, wanted) = (rig.disk.clone(), file.clone(), held.clone());
        let guard = held.lock().unwrap();
        let write = Write { buf: filled(1, 10), offset: 0, sync: false };
        file.start_write(write, Box::new(move |written| {
            drop(wanted.lock().unwrap());
            again.start_sync(Box::new(move |synced| send((written.and(synced), disk.in_job()))));
        }));
        drop(guard);
        assert!(matches!(reply.wait(&rig.disk), (Ok(()), true)));
    }
}
