//! Committed writes a second on three openraft nodes in one process. Only the log differs between
//! the runs. `docs/performance.md` has the method and the figures.

mod cached;
mod cluster;
mod machine;
mod network;
mod raft_log_store;
#[path = "../../../bench/src/ring.rs"]
mod ring;
#[path = "../../../bench/src/turns.rs"]
mod turns;

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use cairnlog_raft::cairnlog::{Store, StoreSet};
use cairnlog_raft::openraft_010::{LogStore, resume};
use cairnlog_raft::{Groups, options};
use cluster::Cluster;
use machine::Types;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Small, so that a short run reaches the steady state in which files are recycled.
const FILE_BYTES: u64 = 16 << 20;
const WARM_UP: Duration = Duration::from_secs(3);

/// One group has a lone store, and more have a set.
async fn cairnlog(dir: &Path, node: u64, groups: usize) -> Result<Vec<LogStore<Types>>> {
    let stores = if groups == 1 {
        vec![Store::open(dir, options().segment_size(FILE_BYTES)).await?]
    } else {
        let set = StoreSet::open(dir, options().shared_size(4 * FILE_BYTES)).await?;
        Groups::open(&set, "bench", options()).await?.create(0..groups as u64).await?
    };
    let mut logs = Vec::new();
    for store in &stores {
        logs.push(resume::<Types>(store, node, None).await?.log);
    }
    Ok(logs)
}

async fn start(dir: &Path, groups: usize) -> Result<Vec<(&'static str, Cluster)>> {
    let raft_log = |wait| async move |dir: &Path, _| raft_log_store::open(dir, groups, wait);
    Ok(vec![
        (
            "cairnlog",
            Cluster::start(dir, async |dir, node| cairnlog(dir, node, groups).await).await?,
        ),
        ("raft-log, no wait", Cluster::start(dir, raft_log(Duration::ZERO)).await?),
        ("raft-log, 100 µs wait", Cluster::start(dir, raft_log(Duration::from_micros(100))).await?),
        ("raft-log, 1 ms wait", Cluster::start(dir, raft_log(Duration::from_millis(1))).await?),
        ("fjall", Cluster::start(dir, async |dir, _| cached::on_fjall(dir, groups)).await?),
        (
            "bare write and sync",
            Cluster::start(dir, async |dir, _| cached::on_ring(dir, groups)).await?,
        ),
        ("memory, not durable", Cluster::start(dir, async |_, _| Ok(cached::alone(groups))).await?),
    ])
}

fn run(args: &turns::Args) -> Result<()> {
    let (dir, runtime) = (tempfile::tempdir_in(&args.dir)?, tokio::runtime::Runtime::new()?);
    let (names, clusters): (Vec<_>, Vec<_>) =
        runtime.block_on(start(dir.path(), args.groups))?.into_iter().unzip();
    for cluster in &clusters {
        runtime.block_on(cluster.write(1024, Instant::now() + WARM_UP))?;
    }
    turns::compare(args, &names, |at, clients, deadline| {
        runtime.block_on(clusters[at].write(clients, deadline))
    })?;
    clusters.into_iter().try_for_each(|cluster| runtime.block_on(cluster.stop()))
}

fn main() -> ExitCode {
    turns::main(run)
}
