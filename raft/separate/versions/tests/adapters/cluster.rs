//! Three real nodes in one process, each with its groups in a set and a state of its own. Each step
//! waits for its condition, with a deadline that only a hang meets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog::{Error, ErrorKind, Store, StoreSet};
use cairnlog_raft::{Groups, SnapshotChannel, options};
use tokio::io::{DuplexStream, ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt};

use super::glue::{Answer, Config, Raft, Taken};
use super::ledger::{Ledger, Page};
use super::*;

const GROUPS: u64 = 6;
/// This group's snapshots have a stream to themselves.
const APART: u64 = 0;

type Channel = SnapshotChannel<Compat<ReadHalf<DuplexStream>>, Compat<WriteHalf<DuplexStream>>>;

#[derive(Clone)]
struct Replica {
    raft: Raft,
    store: Store,
    page: watch::Receiver<Page>,
}

#[derive(Default)]
struct World {
    /// By node and group.
    replicas: Mutex<BTreeMap<(u64, u64), Replica>>,
    /// The connection to each node, and all that were ever made.
    channels: tokio::sync::Mutex<(BTreeMap<u64, Channel>, u64)>,
}

/// The network of one group, or its way to one node.
#[derive(Clone)]
pub(super) struct Route {
    world: Arc<World>,
    group: u64,
    to: u64,
}

fn halves(
    stream: DuplexStream,
) -> (Compat<ReadHalf<DuplexStream>>, Compat<WriteHalf<DuplexStream>>) {
    let (reader, writer) = tokio::io::split(stream);
    (reader.compat(), writer.compat_write())
}

impl World {
    fn replica(&self, node: u64, group: u64) -> io::Result<Replica> {
        let found = self.replicas.lock().unwrap().get(&(node, group)).cloned();
        found.ok_or(io::Error::other("it is not running"))
    }

    async fn serve(self: Arc<Self>, node: u64, mut channel: Channel) -> cairnlog::Result<()> {
        while let Some(offer) = channel.offer().await? {
            let Ok(Replica { raft, store, .. }) = self.replica(node, offer.group) else {
                channel.refuse("it is not running").await?;
                continue;
            };
            let install = |received| async move {
                let vote: Vote = rmp_serde::from_slice(&offer.note).unwrap();
                let snapshot = SnapshotData::received::<Types>(received)?;
                let answer = raft.install_full_snapshot(vote, snapshot).await;
                let answer =
                    answer.map_err(|why| Error::new(ErrorKind::Closed, why.to_string()))?;
                Ok(rmp_serde::to_vec(&answer).unwrap())
            };
            channel.accept(&store, install).await?;
        }
        Ok(())
    }

    async fn start(self: &Arc<Self>, dir: &Path, node: u64) -> Groups {
        let dir = dir.join(node.to_string());
        let set = StoreSet::open(dir.join("raft"), options().shared_size(4 << 20)).await.unwrap();
        let groups = Groups::open(&set, "tests", options()).await.unwrap();
        groups.create((0..GROUPS).filter(|&id| groups.store(id).is_none())).await.unwrap();
        let config = Config {
            // Only the test starts elections, so a slow machine changes no leader.
            enable_elect: false,
            heartbeat_interval: 400,
            election_timeout_min: 800,
            election_timeout_max: 900,
            max_in_snapshot_log_to_keep: 0,
            ..Config::default()
        };
        let config = Arc::new(config.validate().unwrap());
        for (group, store) in groups.stores() {
            let (log, ledger) = Ledger::open(&store, node, dir.join(group.to_string())).await;
            let (page, route) =
                (ledger.page.subscribe(), Route { world: self.clone(), group, to: 0 });
            let raft = Raft::new(node, config.clone(), route, log, ledger).await.unwrap();
            self.replicas.lock().unwrap().insert((node, group), Replica { raft, store, page });
        }
        groups
    }

    async fn stop(&self, nodes: impl IntoIterator<Item = Groups>) {
        let replicas = std::mem::take(&mut *self.replicas.lock().unwrap());
        for replica in replicas.into_values() {
            replica.raft.shutdown().await.unwrap();
        }
        for groups in nodes {
            groups.set().close().await.unwrap();
        }
    }

    /// Gives the state after the write, which node 1 leads.
    async fn write(&self, group: u64, amount: u64) -> u64 {
        let raft = self.replica(1, group).unwrap().raft;
        loop {
            if let Ok(written) = raft.client_write(Command { amount, ballast: String::new() }).await
            {
                return written.data;
            }
            glue::elect(&raft).await;
            let patience = Some(Duration::from_secs(1));
            _ = raft.wait(patience).current_leader(1, "node 1 leads").await;
        }
    }

    /// Writes to each group, waits until `nodes` have applied that, and gives their loads.
    async fn converge(self: &Arc<Self>, nodes: &'static [u64]) -> BTreeSet<Vec<u64>> {
        let mut tasks = tokio::task::JoinSet::new();
        for group in 0..GROUPS {
            let world = self.clone();
            tasks.spawn(async move {
                let (mut digest, mut loads) = (0, Vec::new());
                for amount in 0..5 {
                    digest = world.write(group, amount + group).await;
                }
                for &node in nodes {
                    let mut page = world.replica(node, group).unwrap().page;
                    loads.push(page.wait_for(|page| page.digest == digest).await.unwrap().loads);
                }
                loads
            });
        }
        tasks.join_all().await.into_iter().collect()
    }
}

impl Route {
    pub(super) fn to(&self, to: u64) -> Self {
        Self { to, ..self.clone() }
    }

    pub(super) fn raft(&self) -> io::Result<Raft> {
        Ok(self.world.replica(self.to, self.group)?.raft)
    }

    pub(super) async fn send_snapshot(&self, vote: Vote, taken: Taken) -> io::Result<Answer> {
        let (Replica { raft, store, .. }, data) =
            (self.world.replica(self.to, self.group)?, taken.snapshot);
        let (near, far) = tokio::io::duplex(64 << 10);
        let (near, far) = (halves(near), halves(far));
        if self.group == APART {
            let receive = adapter::receive(&store, &raft, vote, far.0, far.1);
            return Ok(tokio::try_join!(data.send(near.0, near.1), receive)?.1);
        }
        let (channels, made) = &mut *self.world.channels.lock().await;
        if !channels.get(&self.to).is_some_and(Channel::is_usable) {
            tokio::spawn(self.world.clone().serve(self.to, Channel::new(far.0, far.1)));
            channels.insert(self.to, Channel::new(near.0, near.1));
            *made += 1;
        }
        let (channel, note) =
            (channels.get_mut(&self.to).unwrap(), rmp_serde::to_vec(&vote).unwrap());
        let delivered = channel.send(self.group, &note, data.snapshot()?).await?;
        Ok(rmp_serde::from_slice(&delivered.answer).unwrap())
    }
}

async fn run(dir: &Path) {
    let world = Arc::new(World::default());
    let (first, second) = (world.start(dir, 1).await, world.start(dir, 2).await);
    for group in 0..GROUPS {
        glue::found(&world.replica(1, group).unwrap().raft, &[1, 2, 3]).await;
    }
    assert_eq!(world.converge(&[1, 2]).await, [vec![0, 0]].into());
    for group in 0..GROUPS {
        let Replica { raft, page, .. } = world.replica(1, group).unwrap();
        let applied = page.borrow().applied;
        raft.trigger().snapshot().await.unwrap();
        raft.wait(None).metrics(|metrics| metrics.purged >= applied, "it purges").await.unwrap();
    }

    let third = world.start(dir, 3).await;
    assert_eq!(world.converge(&[1, 2, 3]).await, [vec![0, 0, 1]].into());
    assert_eq!(world.channels.lock().await.1, 1, "the connections that were made");

    world.stop([first, second, third]).await;
    let nodes = [world.start(dir, 1).await, world.start(dir, 2).await, world.start(dir, 3).await];
    assert_eq!(world.converge(&[1, 2, 3]).await, [vec![0, 0, 1]].into());
    world.stop(nodes).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn late_node_gets_each_groups_snapshot_and_a_restart_loads_none() {
    let dir = tempfile::tempdir().unwrap();
    tokio::time::timeout(Duration::from_secs(180), run(dir.path())).await.expect("it hangs");
}
