use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, DriverKind, Io, Lane};

use crate::rig::{Reply, Rig, p};

const LANES: [Lane; 8] = {
    use Lane::*;
    [Io, Commit, Read, Chore, Bulk, Scan, Lookup, Task]
};
const MOMENT: Duration = Duration::from_millis(10);

on_every_driver! {
    fn every_lane_runs_jobs_but_not_within_the_call(rig) {
        assert!(!rig.disk.in_job());
        for lane in LANES {
            let (held, (send, reply)) = (Arc::new(Mutex::new(false)), Reply::new());
            let (disk, wanted) = (rig.disk.clone(), held.clone());
            let mut returned = held.lock().unwrap();
            rig.disk.spawn(lane, Box::new(move || send(*wanted.lock().unwrap() && disk.in_job())));
            *returned = true;
            drop(returned);
            assert!(reply.wait(&rig.disk));
        }
    }

    fn more_jobs_than_threads_all_run(rig) {
        let tasks: Vec<_> = (0..300).map(|n| rig.disk.run(LANES[n % 8], move || n)).collect();
        assert!(tasks.into_iter().map(|task| rig.disk.block_on(task)).eq(0..300));
    }

    fn a_dropped_task_runs_on(rig) {
        let (disk, (send, reply)) = (rig.disk.clone(), Reply::new());
        drop(rig.disk.spawn_task(async move {
            disk.delay(MOMENT).await;
            send(disk.run(Lane::Bulk, || 42).await);
        }));
        assert_eq!(reply.wait(&rig.disk), 42);
    }

    fn a_panic_reaches_the_waiter_and_spares_the_lane(rig) {
        for lane in [Lane::Io, Lane::Task] {
            let task = rig.disk.run(lane, || panic!("expected"));
            let panic = catch_unwind(AssertUnwindSafe(|| rig.disk.block_on(task))).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&"expected"));
            assert_eq!(rig.disk.block_on(rig.disk.run(lane, || 1)), 1);
        }
    }

    fn a_timer_is_neither_early_nor_held_up_by_a_later_one(rig) {
        let (never, late) = Reply::new();
        rig.disk.spawn_after(Duration::from_secs(3600), Lane::Chore, Box::new(|| never(())));
        drop(rig.disk.delay(Duration::MAX));
        let (start, disk, (send, reply)) = (rig.disk.now(), rig.disk.clone(), Reply::new());
        rig.disk.spawn_after(MOMENT, Lane::Chore, Box::new(move || send(disk.now())));
        assert!(reply.wait(&rig.disk) >= start + MOMENT);
        rig.disk.block_on(rig.disk.delay(Duration::ZERO));
        assert!(!late.has_come());
    }

    fn sleep_takes_its_time_in_a_job_too(rig) {
        let (start, disk) = (rig.disk.now(), rig.disk.clone());
        rig.disk.sleep(MOMENT);
        rig.disk.block_on(rig.disk.run(Lane::Commit, move || disk.sleep(MOMENT)));
        assert!(rig.disk.now() >= start + 2 * MOMENT);
    }

    fn random_numbers_do_not_repeat(rig) {
        let numbers: BTreeSet<_> = (0..100).map(|_| rig.disk.random()).collect();
        assert_eq!((numbers.len(), numbers.iter().fold(0, |all, n| all | n)), (100, u64::MAX));
    }
}

#[test]
fn each_driver_says_what_it_is() {
    for (io, kind) in [(Io::Uring, DriverKind::Uring), (Io::Blocking, DriverKind::Blocking)] {
        if let Some(rig) = Rig::real(io) {
            assert_eq!((rig.disk.kind(), rig.disk.process_id()), (kind, std::process::id()));
        }
    }
    let best = Disk::new(Io::Uring).map_or(DriverKind::Blocking, |disk| disk.kind());
    assert_eq!(Disk::new(Io::Auto).unwrap().kind(), best);
    let sim = cairnlog_disk::sim::Sim::new(0);
    let (a, b) = (sim.process(), sim.process());
    assert!(a.kind() == DriverKind::Simulated && a.process_id() != b.process_id());
    assert!(a.list(p("/")).unwrap().is_empty());
}
