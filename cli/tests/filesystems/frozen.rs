//! Stores on a file system that has stopped, beside a store on another.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;

use cairnlog::{Batch, Covers, Options, Store};
use futures_lite::future::block_on;

use crate::shell::eventually;
use crate::volume::Kind::{Ext4, Xfs};
use crate::volume::on_each;

fn open(dir: &Path) -> Store {
    block_on(Store::open(dir, Options::default().segment_size(256 << 10).keep_snapshots(1)))
        .unwrap()
}

/// Commits small and large batches, rolls, snapshots, compacts and reads, all on library threads.
async fn work(store: &Store) -> cairnlog::Result<()> {
    let journal = store.journal();
    journal.submit(Batch::new().append(&[7; 200 << 10])).await?;
    let last = journal.append("small").await?;
    journal.read(last - 1.., usize::MAX).await?;
    let pending = store.recover_from(last + 1).await?.snapshotter.begin().await?;
    pending.persist(Covers::through(last)).await.map(drop)
}

#[test]
#[ignore = "needs root: run .ci/filesystems"]
fn stores_on_a_frozen_file_system_stop_no_store_on_another_and_go_on_when_it_thaws() {
    on_each(&[Ext4, Xfs], |volume| {
        let stuck: Vec<_> = (0..16).map(|n| open(&volume.path(&format!("m/{n}")))).collect();
        let (stop, (finish, finished)) = (AtomicBool::new(false), mpsc::channel());
        std::thread::scope(|scope| {
            for store in &stuck {
                scope.spawn(|| {
                    while !stop.load(Relaxed) {
                        block_on(work(store)).unwrap();
                    }
                });
            }
            eventually(|| stuck.iter().all(|store| store.journal().next_index() > 4));
            let frozen = volume.freeze();
            scope.spawn(|| {
                let healthy = open(&volume.path("healthy"));
                (0..20).for_each(|_| block_on(work(&healthy)).unwrap());
                let watermark = || std::fs::read(volume.path("healthy/journal/watermark")).unwrap();
                let before = watermark();
                block_on(healthy.journal().append("marked")).unwrap();
                eventually(|| watermark() != before);
                finish.send(block_on(healthy.close())).unwrap();
            });
            let outcome = finished.recv_timeout(Duration::from_secs(120));
            stop.store(true, Relaxed);
            drop(frozen);
            outcome.expect("the healthy store has waited for the frozen ones").unwrap();
        });
        stuck.iter().for_each(|store| store.close_blocking().unwrap());
        volume.ok("for store in m/[0-9]*; do cairnlog verify $store; done");
    });
}
