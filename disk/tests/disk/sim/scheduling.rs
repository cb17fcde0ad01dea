use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_disk::internal::{ConfigExt, DiskExt, SimExt, SimFilesExt};
use cairnlog_disk::sim::{Config, Effect, Fault, Rule, Sim};
use cairnlog_disk::{Lane, Lock, Open, Write};

use super::{calm, outcomes, set, with_file};
use crate::rig::{filled, p, start_write};

const SECOND: Duration = Duration::from_secs(1);

fn order_of_three(config: Config) -> Vec<u8> {
    let ((sim, disk, file), order) =
        (with_file(config, b"", Open::WRITE), Arc::new(Mutex::new(vec![])));
    for n in 0..2 {
        let (order, write) =
            (order.clone(), Write { buf: filled(1, 1), offset: n.into(), sync: false });
        file.clone().start_write(write, Box::new(move |_| order.lock().unwrap().push(n)));
    }
    let last = order.clone();
    disk.spawn(Lane::Chore, Box::new(move || last.lock().unwrap().push(2)));
    sim.run_until_idle();
    order.lock().unwrap().clone()
}

#[test]
fn jobs_and_completions_run_in_any_order() {
    assert_eq!(outcomes(|seed| order_of_three(Config::new(seed))).len(), 6);
    assert_eq!(outcomes(|seed| order_of_three(Config::new(seed).in_order())), set([vec![2, 0, 1]]));
}

#[test]
fn a_fuzzers_bytes_make_the_choices() {
    let bytes = |seed: u64| [seed as u8 % 6, seed as u8 / 6].repeat(32);
    assert_eq!(outcomes(|seed| order_of_three(Config::new(seed).choices(&bytes(9)))).len(), 1);
    assert!(outcomes(|seed| order_of_three(Config::new(0).choices(&bytes(seed)))).len() > 2);
}

#[test]
fn other_work_runs_before_and_after_the_deed_of_a_call() {
    let found = outcomes(|seed| {
        let sim = Sim::new(seed);
        let disk = sim.process();
        let (inner, seen) = (disk.clone(), Arc::new(Mutex::new(None)));
        let report = seen.clone();
        drop(disk.run(Lane::Read, move || {
            let exists = inner.metadata(p("d")).is_ok();
            *report.lock().unwrap() = Some(exists);
        }));
        disk.create_dir(p("d")).unwrap();
        *seen.lock().unwrap()
    });
    assert_eq!(found, set([None, Some(false), Some(true)]));
}

#[test]
fn calls_that_are_allowed_under_a_mutex_never_call_back() {
    let (sim, disk, file) = with_file(Config::new(0).preemption(1.0), b"x", Open::WRITE);
    let (map, other) = (file.map(1).unwrap(), disk.open(p("f"), Open::READ).unwrap());
    let calls = Arc::new(Mutex::new(0));
    let count = || {
        let calls = calls.clone();
        move || *calls.lock().unwrap() += 1
    };
    let (hooked, synced, written) = (count(), count(), count());
    sim.set_hook(move |_, _| hooked());
    disk.spawn(Lane::Io, Box::new(count()));
    disk.spawn_after(Duration::ZERO, Lane::Io, Box::new(count()));
    file.clone().start_sync(Box::new(move |_| synced()));
    let write = Write { buf: filled(1, 1), offset: 1, sync: false };
    file.clone().start_write(write, Box::new(move |_| written()));
    _ = (disk.now(), disk.random(), disk.in_job(), file.alignment());
    drop((map, other));
    assert_eq!(*calls.lock().unwrap(), 0);
    sim.run_until_idle();
    assert_eq!(*calls.lock().unwrap(), 6);
}

#[test]
fn nesting_is_bounded() {
    let sim = Sim::with(Config::new(0).preemption(1.0));
    let disk = sim.process();
    for disk in vec![disk; 20_000] {
        drop(disk.clone().run(Lane::Bulk, move || (disk.list(p("/")), disk.sleep(SECOND))));
    }
    sim.run_until_idle();
    assert_eq!(sim.operations(), 20_000);
}

#[test]
fn timers_fire_as_time_is_advanced() {
    let sim = Sim::new(0);
    let disk = sim.process();
    let inner = disk.clone();
    drop(disk.spawn_task(async move {
        while inner.list(p("/")).is_ok() {
            inner.delay(SECOND).await;
        }
    }));
    sim.run_until_idle();
    assert_eq!(sim.operations(), 1);
    sim.advance(SECOND * 7 / 2);
    assert_eq!(sim.operations(), 4);
}

/// Three rounds of racing processes with faults, each ended by a crash.
fn busy_history(seed: u64) -> (u64, u64) {
    let sim = Sim::new(seed);
    for (fault, rate) in [(Fault::Short, 0.2), (Fault::EIO, 0.03), (Fault::Kill, 0.01)] {
        sim.inject(Rule::new(fault).rate(rate));
    }
    for round in 0..3 {
        for n in 0..6 {
            let (disk, path) = (sim.process(), format!("{round}-{n}"));
            drop(disk.clone().spawn_task(async move {
                let file = disk.open(p(&path), Open::CREATE)?;
                start_write(&file, filled(disk.random() as u8, 3000), 0, n % 2 == 0);
                disk.delay(Duration::from_micros(300)).await;
                disk.rename(p(&path), p(&(n % 3).to_string()))
            }));
        }
        sim.fault_at(seed % 40, Fault::PowerCut);
        sim.advance(SECOND);
    }
    assert_eq!(sim.panicked_tasks(), 0);
    (sim.trace(), sim.digest("/").unwrap())
}

#[test]
fn a_seed_replays_exactly_and_no_other_does() {
    let runs: Vec<_> = (0..200).map(busy_history).collect();
    let again = std::thread::spawn(|| (0..200).rev().map(busy_history).collect::<Vec<_>>());
    assert!(again.join().unwrap().iter().rev().eq(&runs));
    assert_eq!(set(runs.iter().map(|run| run.0)).len(), 200);
}

#[test]
fn a_panic_that_nobody_awaits_is_counted() {
    let sim = Sim::new(0);
    drop(sim.process().run(Lane::Bulk, || panic!("expected")));
    sim.run_until_idle();
    assert_eq!(sim.panicked_tasks(), 1);
}

#[test]
#[should_panic(expected = "seed 7: deadlock: process 1 waits")]
fn a_deadlock_panics() {
    let sim = Sim::new(7);
    sim.process().block_on(pending::<()>());
}

#[test]
#[should_panic(expected = "hang: process 1 waits")]
fn a_deadlock_beside_a_periodic_timer_panics() {
    let sim = Sim::with(calm().patience(1000));
    let disk = sim.process();
    disk.block_on(disk.clone().spawn_task({
        let disk = disk.clone();
        async move {
            loop {
                disk.delay(SECOND).await;
            }
        }
    }))
}

#[test]
#[should_panic(expected = "waits inside a job")]
fn a_wait_in_a_job_panics() {
    let sim = Sim::new(0);
    let disk = sim.process();
    drop(disk.clone().run(Lane::Bulk, move || disk.block_on(disk.delay(SECOND))));
    sim.run_until_idle();
}

#[test]
#[should_panic(expected = "two writes in flight share a block of /f: 0..1024 by process 1")]
fn overlapping_writes_panic_until_the_first_is_heard() {
    let (sim, _, file) = with_file(calm(), b"", Open::WRITE.direct(true));
    start_write(&file, filled(1, 1024), 0, false);
    sim.step();
    _ = file.write_at(&filled(2, 512), 512);
}

#[test]
#[should_panic(expected = "two writes in flight")]
fn a_write_beneath_a_late_one_panics() {
    let (sim, disk, file) = with_file(calm(), b"", Open::WRITE);
    assert!(file.try_lock(0..1, Lock::Exclusive).unwrap());
    start_write(&file, filled(0, 512), 0, false);
    sim.kill_with(&disk, Effect::Late(SECOND));
    start_write(&sim.process().open(p("f"), Open::WRITE).unwrap(), filled(1, 1), 0, false);
}

#[test]
#[should_panic(expected = "a write to 9..10 of /f, which process 1 has mapped")]
fn a_write_to_mapped_bytes_panics_even_in_a_dropped_task() {
    let (sim, disk, file) = with_file(calm(), &[0; 20], Open::WRITE);
    let _map = file.map(10).unwrap();
    file.write_all_at(b"x", 10).unwrap();
    drop(disk.run(Lane::Chore, move || file.write_at(b"x", 9)));
    sim.run_until_idle();
}

#[test]
#[should_panic(expected = "a truncation of 9..10 of /f")]
fn cutting_mapped_bytes_panics() {
    let (_sim, _, file) = with_file(calm(), &[0; 20], Open::WRITE);
    let _map = file.map(10).unwrap();
    drop(file.map(20).unwrap());
    file.set_len(10).unwrap();
    _ = file.set_len(9);
}
