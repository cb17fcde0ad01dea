//! 200 stores in one process.

use std::fs;

use cairnlog::{Batch, Budget, Covers, Error, ErrorKind, Health, Io, Options, Store};
use cairnlog_journal::internal::JournalExt;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::child::{self, Child};

const STORES: usize = 200;
const MEMORY: usize = 4 << 20;

fn library_threads() -> usize {
    let names = fs::read_dir("/proc/self/task").unwrap();
    let names = names.filter_map(|task| fs::read_to_string(task.unwrap().path().join("comm")).ok());
    names.filter(|name| name.starts_with("cairnlog")).count()
}

/// Appends, rolls, snapshots, compacts and reads.
async fn work(store: Store) -> Result<(), Error> {
    let (journal, recovered) = (store.journal(), store.recover().await?);
    for n in 1..=5 {
        journal.append(&[n; 30_000]).await?;
    }
    let pending = recovered.snapshotter.begin().await?;
    fs::write(pending.dir().join("state"), "state")?;
    pending.persist(Covers::through(journal.next_index() - 4)).await?;
    let records = journal.read(.., usize::MAX).await?;
    assert_eq!(records.iter().map(|record| record.data()[0]).collect::<Vec<_>>(), [3, 4, 5]);
    Ok(())
}

async fn run(io: Io) {
    let scratch = tempfile::tempdir().unwrap();
    let budget = Budget::default().memory(MEMORY);
    let options =
        Options::default().io(io).segment_size(64 << 10).keep_snapshots(1).budget(budget.clone());
    let open = |n| tokio::spawn(Store::open(scratch.path().join(format!("{n}")), options.clone()));
    let mut stores = Vec::new();
    for opening in (0..STORES).map(open).collect::<Vec<_>>() {
        stores.push(opening.await.unwrap().unwrap());
    }

    // One has failed, and one never lets up.
    let (failed, busy) = (stores[0].journal(), stores[1].journal().clone());
    failed.fail(Error::new(ErrorKind::Io, "the device is gone"));
    let busy = tokio::spawn(async move {
        loop {
            let batch =
                Batch::new().force_compact_through(busy.next_index() - 1).append(&[0; 50_000]);
            if let Err(error) = busy.submit(batch).await {
                return error.kind();
            }
        }
    });
    for working in
        stores[2..].iter().map(|store| tokio::spawn(work(store.clone()))).collect::<Vec<_>>()
    {
        working.await.unwrap().unwrap();
        assert!(library_threads() <= 25, "{} threads", library_threads());
    }
    assert!(matches!(stores[0].health(), Health::Failed(_)) && !busy.is_finished());
    stores[1].close().await.unwrap();
    assert_eq!(busy.await.unwrap(), ErrorKind::Closed);
    assert!(budget.memory_used() <= MEMORY + (1 << 20), "{} bytes", budget.memory_used());
    for closing in stores
        .into_iter()
        .map(|store| tokio::spawn(async move { store.close().await }))
        .collect::<Vec<_>>()
    {
        _ = closing.await.unwrap();
    }
    assert_eq!(budget.memory_used(), 0);
}

#[test]
fn they_share_threads_memory_and_1024_descriptors_and_none_stops_another() {
    if child::arguments().is_none() {
        return assert!(Child::start(&[]).succeeds());
    }
    setrlimit(Resource::Nofile, Rlimit { current: Some(1024), maximum: Some(1024) }).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    [Io::Auto, Io::Blocking].into_iter().for_each(|io| runtime.block_on(run(io)));
}
