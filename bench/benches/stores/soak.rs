//! A thousand cycles of appending, reading, snapshotting, compacting, sending and scrubbing.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use cairnlog::{Batch, Budget, Covers, Director, Options, ReplicatorOptions, Store, Triggers};

use crate::usage::Usage;

const CYCLES: u64 = 1000;
const ROW: u64 = 100;
const RECORDS: u64 = 2048;
const RECORD: [u8; 1024] = [7; 1024];

fn cycle(n: u64, store: &Store, director: &Director) -> Result<()> {
    let journal = store.journal();
    let first = journal.next_index();
    for _ in 0..RECORDS / 64 {
        journal.write_blocking((0..64).fold(Batch::new(), |batch, _| batch.append(&RECORD)))?;
    }
    let read = journal.reader(first..).try_fold(0, |count, record| record.map(|_| count + 1))?;
    ensure!(read == RECORDS, "read {read} records");
    journal.advance_hold("exporter", first + RECORDS / 2)?;
    director.snapshot_now_blocking()?;
    if n.is_multiple_of(10) {
        ensure!(store.scrub_blocking()?.is_empty(), "the scrub found damage");
    }
    Ok(())
}

/// Prints the most that was used in each hundred cycles.
fn watch(dir: &Path, store: &Store, director: &Director) -> Result<()> {
    println!("cycles  disk KiB  memory KiB  descriptors  maps  threads");
    for row in 0..CYCLES / ROW {
        let cycles = row * ROW + 1..=(row + 1) * ROW;
        let seen = cycles.map(|n| cycle(n, store, director).and_then(|()| Usage::of(dir)));
        let seen = seen.collect::<Result<Vec<_>>>()?;
        let most = |of: fn(&Usage) -> u64| seen.iter().map(of).max().unwrap_or(0);
        println!(
            "{:6}  {:8}  {:10}  {:11}  {:4}  {:7}",
            (row + 1) * ROW,
            most(|usage| usage.disk_kib),
            most(|usage| usage.memory_kib),
            most(|usage| usage.descriptors),
            most(|usage| usage.maps),
            most(|usage| usage.threads),
        );
    }
    Ok(())
}

pub(crate) fn run(dir: &Path) -> Result<()> {
    // A small cache, so that reads go through maps.
    let options = Options::default().segment_size(1 << 20).cache_bytes(256 << 10);
    let options = options.budget(Budget::default().scrub_rate(1 << 30));
    let leader = Store::open_blocking(dir.join("leader"), options.clone())?;
    let follower = Store::open_blocking(dir.join("follower"), options)?;
    leader.journal().write_blocking(Batch::new().hold_from("exporter", 1))?;
    let director = Director::new(leader.recover_blocking()?.snapshotter, Triggers::default());
    let journal = leader.journal().clone();
    let write = move |dir: &Path| {
        let last = journal.next_index() - 1;
        let state = last.to_le_bytes().repeat(32 << 10);
        std::fs::write(dir.join("state"), state).map(|()| Covers::through(last))
    };
    let (near, far) = UnixStream::pair()?;
    for stream in [&near, &far] {
        stream.set_read_timeout(Some(Duration::from_millis(5)))?;
        stream.set_write_timeout(Some(Duration::from_millis(5)))?;
    }
    let replica = leader.replicator(ReplicatorOptions::default()).follower("follower");
    std::thread::scope(|scope| {
        scope.spawn(|| director.run_blocking(write));
        scope.spawn(|| replica.run_blocking(|| Ok((&near, &near))));
        scope.spawn(|| follower.replicate_from_blocking(&far, &far));
        let watched = watch(dir, &leader, &director);
        let [taken, installed] = [&leader, &follower].map(|it| it.stats().snapshots.persisted);
        println!("{taken} snapshots taken, {installed} installed on the follower");
        let closed = leader.close_blocking().and(follower.close_blocking());
        watched.and(closed.map_err(Into::into))
    })
}
