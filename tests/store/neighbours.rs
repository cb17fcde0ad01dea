//! Long or stuck work does not hold up other work.

use std::pin::pin;
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::Duration;

use cairnlog::{Budget, Covers, Director, Progress, Store, Triggers};
use futures_lite::future;

use crate::support::*;

#[test]
fn callbacks_that_hang_cost_other_stores_only_seconds() {
    let (sim, budget) = (Sim::new(0), Budget::default());
    let disk = sim.process();
    let start = |n: u32| {
        let options = options().disk(disk.clone()).budget(budget.clone());
        let store = Store::open_blocking(format!("/{n}"), options).unwrap();
        store.journal().append_blocking("a").unwrap();
        let triggers = Triggers::default().period(None);
        let director = Director::new(store.recover_blocking().unwrap().snapshotter, triggers);
        let callback = move |_| async move {
            if n < 2 {
                future::pending::<()>().await;
            }
            Ok::<_, std::io::Error>(Covers::through(1))
        };
        let running = director.clone();
        drop(disk.spawn_task(async move { running.run(callback).await }));
        let asked = disk.spawn_task(async move { director.snapshot_now().await });
        sim.run_until_idle();
        asked
    };
    let [_first, _second, third] = [0, 1, 2].map(start);
    assert_eq!(disk.block_on(third).unwrap().unwrap().index(), 1);
    assert!((2..6).contains(&sim.now().as_secs()), "{:?}", sim.now());
}

#[test]
fn calls_that_are_set_aside_hold_up_neither_snapshots_nor_the_close() {
    let node = Node::with_log(options(), 30);
    let (older, snapshotter) = (node.snapshot(10), node.snapshotter());
    node.snapshot(20);
    let pending = snapshotter.begin_blocking().unwrap();
    let mut calls: [std::pin::Pin<&mut dyn Future<Output = ()>>; 4] = [
        pin!(async { _ = node.store.recover().await }),
        pin!(async { _ = node.store.scrub().await }),
        pin!(async { _ = node.store.delete_snapshot(older).await }),
        pin!(async { _ = pending.persist(Covers::through(25)).await }),
    ];
    for call in &mut calls {
        assert!(future::block_on(future::poll_once(call)).is_none());
    }
    node.install(&leaders_snapshot(40, 1)).unwrap();
    node.store.close_blocking().unwrap();
    assert_eq!(node.after_a_power_cut(options()).recover().unwrap(), state(1..=40, 1));
}

#[test]
fn verifies_that_do_not_get_on_hold_up_neither_an_open_nor_a_snapshot() {
    let scratch = tempfile::tempdir().unwrap();
    let checked = Store::open_blocking(scratch.path().join("checked"), options()).unwrap();
    (0..20).for_each(|_| _ = checked.journal().append_blocking(&[7; 10_000]).unwrap());
    let (gate, (arrive, arrived)) =
        (Arc::new((Mutex::new(false), Condvar::new())), mpsc::channel());
    let verify = || {
        let (gate, arrive) = (gate.clone(), arrive.clone());
        let progress = Progress::new(move |done, _| {
            if done > 0 {
                _ = arrive.send(());
                drop(gate.1.wait_while(gate.0.lock().unwrap(), |open| !*open).unwrap());
            }
        });
        future::block_on(cairnlog::verify(checked.dir(), options(), progress)).unwrap()
    };
    std::thread::scope(|scope| {
        let verifies = [(); 4].map(|()| scope.spawn(verify));
        arrived.iter().take(4).for_each(drop);
        let (dir, (finish, finished)) = (scratch.path().join("other"), mpsc::channel());
        scope.spawn(move || {
            let store = future::block_on(Store::open(dir, options())).unwrap();
            store.journal().append_blocking("a").unwrap();
            let pending = store.recover_blocking().unwrap().snapshotter.begin_blocking().unwrap();
            std::fs::write(pending.dir().join("state"), "a").unwrap();
            finish.send(pending.persist_blocking(Covers::through(1)).map(drop)).unwrap();
        });
        let outcome = finished.recv_timeout(Duration::from_secs(60));
        *gate.0.lock().unwrap() = true;
        gate.1.notify_all();
        outcome.expect("it waited for the verifies").unwrap();
        assert!(verifies.map(|it| it.join().unwrap()).iter().all(|report| report.is_sound()));
    });
}
