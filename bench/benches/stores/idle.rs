//! The cost of a store that is open, with a director, and has nothing to do.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use cairnlog::{Covers, Director, Options, Store, Triggers};

use crate::usage::{Usage, cpu_seconds, device_bytes};

const STORES: u64 = 200;
/// Long enough for idle worker threads to end.
const SETTLE: Duration = Duration::from_secs(15);
const WATCH: Duration = Duration::from_secs(30);

async fn start(dir: &Path) -> Result<Store> {
    let store = Store::open(dir, Options::default()).await?;
    let director = Director::new(store.recover().await?.snapshotter, Triggers::default());
    let (running, index) = (director.clone(), store.journal().append(&[0; 256]).await?);
    let write = move |dir: std::path::PathBuf| async move {
        std::fs::write(dir.join("state"), "state").map(|()| Covers::through(index))
    };
    tokio::spawn(async move { running.run(write).await });
    director.snapshot_now().await?;
    Ok(store)
}

pub(crate) fn run(dir: &Path) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build()?;
    let before = Usage::of(dir)?;
    let stores = (0..STORES).map(|n| runtime.block_on(start(&dir.join(n.to_string()))));
    let stores = stores.collect::<Result<Vec<_>>>()?;
    std::thread::sleep(SETTLE);
    let (bytes, cpu) = (device_bytes()?, cpu_seconds());
    std::thread::sleep(WATCH);
    let (cpu, bytes) = (cpu_seconds() - cpu, device_bytes()? - bytes);
    let after = Usage::of(dir)?;
    let each = |of: fn(Usage) -> u64| (of(after) - of(before)) as f64 / STORES as f64;
    println!("{STORES} idle stores, each:");
    println!("  {:.0} KiB of memory", each(|usage| usage.memory_kib));
    println!("  {:.0} KiB of disk", each(|usage| usage.disk_kib));
    println!("  {:.1} descriptors", each(|usage| usage.descriptors));
    println!("  {:.1} maps", each(|usage| usage.maps));
    println!("together, in {WATCH:?}:");
    println!("  {} threads", after.threads - before.threads);
    println!("  {:.1} ms of CPU", cpu * 1e3);
    println!("  {bytes} bytes of I/O");
    Ok(stores.iter().try_for_each(Store::close_blocking)?)
}
