use std::sync::{Arc, Mutex};

use cairnlog_disk::{Open, Write};
use libc::{EBADF, EINVAL};

use crate::rig::{Reply, contents, errno, filled, start_sync, start_write};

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
