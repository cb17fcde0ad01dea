//! Three nodes on one runtime, with the groups' leaders spread over them, and their clients.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::storage::RaftLogStorage;
use openraft::{Config, EmptyNode, SnapshotPolicy};
use tokio::task::JoinSet;

use crate::Result;
use crate::machine::{Machine, Raft, Types, Write};
use crate::network::Network;
use crate::turns::WRITE_BYTES;

/// Each node keeps from about this many entries, in all groups together, to twice as many.
const KEPT_ENTRIES: u64 = 40_000;

pub(crate) struct Cluster {
    leaders: Arc<[Raft]>,
    replicas: Vec<Raft>,
}

fn config(groups: usize) -> Result<Arc<Config>> {
    let kept = KEPT_ENTRIES.div_ceil(groups as u64);
    let config = Config {
        // Nobody fails, and a cluster must cost nothing during the others' turns.
        enable_tick: false,
        heartbeat_interval: 60_000,
        election_timeout_min: 3_000_000,
        election_timeout_max: 3_600_000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(kept),
        max_in_snapshot_log_to_keep: kept,
        ..Config::default()
    };
    Ok(Arc::new(config.validate()?))
}

impl Cluster {
    /// `open` gives a node's log for each group, in a new directory within `dir`. Returns once each
    /// group has its leader.
    pub(crate) async fn start<L: RaftLogStorage<Types>>(
        dir: &Path,
        open: impl AsyncFn(&Path, u64) -> Result<Vec<L>>,
    ) -> Result<Self> {
        let (mut networks, mut replicas) = (Vec::<Network>::new(), Vec::new());
        for node in 0..3 {
            let logs = open(&tempfile::tempdir_in(dir)?.keep(), node).await?;
            let config = config(logs.len())?;
            networks.resize_with(logs.len(), Network::default);
            for (log, network) in logs.into_iter().zip(&networks) {
                let raft =
                    Raft::new(node, config.clone(), network.clone(), log, Machine::default())
                        .await?;
                replicas.push(network.0[node as usize].get_or_init(|| raft).clone());
            }
        }
        let mut leaders = Vec::new();
        for group in 0..networks.len() {
            let leader = replicas[group % 3 * networks.len() + group].clone();
            leader.initialize(BTreeMap::from([0, 1, 2].map(|node| (node, EmptyNode {})))).await?;
            leader
                .wait(Some(Duration::from_secs(30)))
                .applied_index_at_least(Some(1), "it leads")
                .await?;
            leaders.push(leader);
        }
        Ok(Self { leaders: leaders.into(), replicas })
    }

    /// Each client has one write under way, to a random group, until the deadline. Gives the latency
    /// of each write.
    pub(crate) async fn write(&self, clients: usize, deadline: Instant) -> Result<Vec<Duration>> {
        let client = |leaders: Arc<[Raft]>| async move {
            let mut latencies = Vec::new();
            while latencies.is_empty() || Instant::now() < deadline {
                let mut data = vec![0; WRITE_BYTES];
                fastrand::fill(&mut data);
                let sent = Instant::now();
                leaders[fastrand::usize(..leaders.len())].client_write(Write(data)).await?;
                latencies.push(sent.elapsed());
            }
            Result::Ok(latencies)
        };
        let tasks = JoinSet::from_iter((0..clients).map(|_| client(self.leaders.clone())));
        Ok(tasks.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    /// Fails if any replica did, since two would have gone on without it.
    pub(crate) async fn stop(self) -> Result<()> {
        for replica in &self.replicas {
            replica.with_raft_state(|_| ()).await?;
        }
        for replica in self.replicas {
            replica.shutdown().await?;
        }
        Ok(())
    }
}
