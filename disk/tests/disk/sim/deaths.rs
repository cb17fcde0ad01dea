use std::sync::Arc;
use std::time::Duration;

use cairnlog_disk::internal::{DiskExt, SimFilesExt};
use cairnlog_disk::sim::{Config, Effect, Fault, Keep, Rule, Sim};
use cairnlog_disk::{Disk, Lane, Lock, Open};

use super::{calm, outcomes, sectors, set, with_file};
use crate::rig::{filled, p, start_sync, start_write};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn the_dead_change_nothing() {
    for die in [Sim::kill, |sim: &Sim, _: &Disk| sim.power_cut()] {
        let (sim, disk, file) = with_file(calm(), b"kept", Open::WRITE);
        let map = file.map(4).unwrap();
        die(&sim, &disk);
        let before = (sim.digest("/").unwrap(), sim.operations());
        let results = [
            disk.open(p("g"), Open::CREATE).map(drop),
            disk.remove_file(p("f")),
            disk.list(p("/")).map(drop),
            file.write_all_at(b"x", 0),
            file.set_len(0),
            file.read_at(&mut [0], 0).map(drop),
            file.try_lock(0..1, Lock::Exclusive).map(drop),
            map.populate(0..1),
            start_write(&file, filled(1, 4), 0, true).wait(&disk),
            start_sync(&file).wait(&disk),
        ];
        assert!(results.iter().all(Result::is_err) && !sim.is_alive(&disk));
        assert_eq!((sim.digest("/").unwrap(), sim.operations()), before);
        sim.process().open(p("f"), Open::WRITE).unwrap().write_all_at(b"free", 0).unwrap();
        assert_eq!(map.bytes(), b"kept");
    }
}

#[test]
fn a_kill_frees_locks_and_leaves_writes_unsynced() {
    let (sim, disk, file) = with_file(calm(), &[0; 512], Open::WRITE);
    let rival = sim.process().open(p("f"), Open::WRITE).unwrap();
    assert!(file.try_lock(0..1, Lock::Exclusive).unwrap());
    file.write_all_at(&[1; 512], 0).unwrap();
    sim.kill(&disk);
    assert!(rival.try_lock(0..1, Lock::Exclusive).unwrap());
    assert_eq!(sectors(&sim), [1]);
    sim.power_cut_with(|_| Keep::Old);
    assert_eq!(sectors(&sim), [0]);
}

#[test]
fn no_success_is_heard_after_death() {
    let (sim, disk, file) = with_file(calm(), b"", Open::WRITE);
    let landed = start_write(&file, filled(1, 512), 0, false);
    assert!(sim.step() && sectors(&sim) == [1]);
    sim.kill(&disk);
    assert!(landed.wait(&disk).is_err());
}

#[test]
fn a_late_write_keeps_its_files_lock_until_it_lands() {
    let (sim, disk, file) = with_file(calm(), &[0; 512], Open::WRITE);
    let other = disk.open(p("other"), Open::CREATE).unwrap();
    assert!([&file, &other].iter().all(|file| file.try_lock(0..1, Lock::Exclusive).unwrap()));
    start_write(&file, filled(1, 512), 0, false);
    sim.kill_with(&disk, Effect::Late(HOUR));
    drop((file, other));
    let next = sim.process();
    let is_free = |name| next.open(p(name), Open::READ).unwrap().find_lock(0..1).unwrap().is_none();
    next.sleep(HOUR / 2);
    assert_eq!((is_free("other"), is_free("f"), sectors(&sim)), (true, false, vec![0]));
    next.sleep(HOUR / 2);
    assert_eq!((is_free("f"), sectors(&sim)), (true, vec![1]));
}

#[test]
fn a_started_write_meets_each_fate_at_a_kill() {
    let found = outcomes(|seed| {
        let (sim, disk, file) = with_file(Config::new(seed), &[0; 1024], Open::WRITE.direct(true));
        sim.fault_at(0, Fault::Kill);
        start_write(&file, filled(1, 1024), 0, false).wait(&disk).unwrap_err();
        let at_once = sectors(&sim);
        sim.advance(Duration::from_millis(20));
        [at_once, sectors(&sim)].concat()
    });
    assert_eq!(found, set([[0, 0, 0, 0], [1, 0, 1, 0], [1, 1, 1, 1], [0, 0, 1, 1]].map(Vec::from)));
}

#[test]
fn the_dead_wait_for_timers_without_taking_time() {
    let sim = Sim::new(0);
    let disk = sim.process();
    let (early, _endless) = (disk.delay(HOUR), disk.delay(Duration::MAX));
    sim.kill(&disk);
    disk.block_on(early);
    disk.block_on(disk.delay(HOUR));
    disk.sleep(HOUR);
    assert!(disk.now() == 3 * HOUR && sim.now() < HOUR);
}

/// Retries for ever, and holds `token` meanwhile.
fn stubborn(disk: &Disk, token: &Arc<()>) {
    let (inner, token) = (disk.clone(), token.clone());
    drop(disk.spawn_task(async move {
        loop {
            _ = (inner.list(p("/")), &token);
            inner.delay(HOUR).await;
        }
    }));
}

#[test]
fn a_dead_retry_loop_does_not_keep_the_machine_busy() {
    let sim = Sim::new(0);
    let disk = sim.process();
    stubborn(&disk, &Arc::new(()));
    sim.kill(&disk);
    sim.advance(HOUR * 1_000_000);
    assert_eq!(disk.now(), Duration::ZERO);
}

#[test]
fn dropping_the_simulation_frees_all_its_work() {
    let (token, (sim, disk, file)) = (Arc::new(()), with_file(calm(), b"", Open::WRITE));
    let held = || (token.clone(), disk.clone());
    stubborn(&disk, &token);
    sim.run_until_idle();
    let [a, b, c, d] = [(); 4].map(|()| held());
    disk.spawn(Lane::Bulk, Box::new(move || drop(a)));
    disk.spawn_after(HOUR, Lane::Bulk, Box::new(move || drop(b)));
    file.start_sync(Box::new(move |_| drop(c)));
    sim.set_hook(move |_, _| _ = (d.0.clone(), d.1.clone()));
    drop(sim);
    assert_eq!(Arc::strong_count(&token), 1);

    assert_eq!(disk.block_on(disk.run(Lane::Read, || 1)), 1);
    stubborn(&disk, &token);
    drop((disk, Sim::new(0)));
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn a_call_fails_if_its_process_dies_while_it_is_preempted() {
    let found = outcomes(|seed| {
        let sim = Sim::new(seed);
        let (disk, other) = (sim.process(), sim.process());
        sim.inject(Rule::new(Fault::PowerCut).process(&other));
        drop(other.clone().run(Lane::Read, move || other.list(p("/"))));
        let made = disk.create_dir(p("d")).is_ok();
        assert_eq!(made, sim.is_alive(&disk));
        (made, sim.exists("d"))
    });
    assert_eq!(found, set([(true, true), (false, true), (false, false)]));
}
