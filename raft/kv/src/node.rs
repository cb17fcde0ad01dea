//! One node: its store, its Raft, and what it does when its state is lost.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cairnlog_raft::cairnlog::{ErrorKind, Event, Health, SnapshotEvent, Store};
use cairnlog_raft::openraft::{StateMachine, start};
use openraft::errors::RaftError;
use openraft::{Config, SnapshotPolicy};

use crate::book::Door;
use crate::serve::{end_of_input, listen};
use crate::state::{Pairs, Types};
use crate::{Book, Result, api, heal, http, peer};

pub(crate) const FOUNDERS: [u64; 3] = [1, 2, 3];

pub(crate) type Raft = openraft::Raft<Types, StateMachine<Types, Pairs>>;

pub(crate) struct Node {
    pub(crate) id: u64,
    pub(crate) book: Book,
    pub(crate) store: Store,
    pub(crate) pairs: Pairs,
    /// Absent until the state is sound, so a node without one can neither serve nor lead.
    pub(crate) raft: OnceLock<Raft>,
}

fn config() -> Result<Config> {
    let keep = std::env::var("KEEP_ENTRIES").map_or(Ok(50), |text| text.parse());
    let config = Config {
        heartbeat_interval: 150,
        election_timeout_min: 600,
        election_timeout_max: 1200,
        enable_pre_vote: Some(true),
        // Often, so that snapshots can be seen at work.
        snapshot_policy: SnapshotPolicy::LogsSinceLast(200),
        max_in_snapshot_log_to_keep: keep.map_err(|_| "KEEP_ENTRIES is not a number")?,
        ..Config::default()
    };
    Ok(config.validate()?)
}

#[tokio::main(worker_threads = 2)]
pub(crate) async fn run(book: Book, id: u64, http_port: u16) -> Result<()> {
    let options = cairnlog_raft::options().label("cairnlog-kv").segment_size(1 << 20);
    // Often, so that healing can be seen at work.
    let options = options.scrub_interval(Duration::from_secs(2));
    let mut hung_up = std::pin::pin!(end_of_input());
    let store = tokio::select! {
        store = heal::open(&book, id, options) => store?,
        () = &mut hung_up => {
            book.withdraw(id);
            return Ok(());
        }
    };
    let node = Arc::new(Node { id, book, store, pairs: Pairs::default(), raft: OnceLock::new() });
    let outcome = tokio::select! {
        outcome = node.serve(http_port) => outcome,
        // It ends only when the store has failed.
        () = node.store.keep_healed(|| heal::peers(&node.book, id)) => Err("the store has failed".into()),
        () = hung_up => Ok(()),
    };
    node.book.withdraw(id);
    if let Some(raft) = node.raft.get() {
        raft.shutdown().await?;
    }
    let closed = node.store.close().await;
    outcome.and(Ok(closed?))
}

impl Node {
    pub(crate) fn raft(&self) -> Result<&Raft> {
        Ok(self.raft.get().ok_or_else(|| format!("node {} has no sound state yet", self.id))?)
    }

    async fn serve(self: &Arc<Self>, http_port: u16) -> Result<()> {
        listen(self, &self.book, self.id, Door::Peer, 0, peer::serve).await?;
        let answer = |node: Arc<Self>, stream| {
            http::serve(stream, move |ask| api::answer(node.clone(), ask))
        };
        let port = listen(self, &self.book, self.id, Door::Http, http_port, answer).await?;
        println!("node {} is process {}, at http://127.0.0.1:{port}", self.id, std::process::id());

        let (log, machine) = loop {
            match start(&self.store, self.pairs.clone()).await {
                Err(error) if error.kind() == ErrorKind::NeedsSnapshot => {
                    eprintln!("node {}: {error}", self.id);
                    self.fetch_snapshot().await?;
                }
                started => break started?,
            }
        };
        let network = peer::Network(self.book.clone());
        let raft = Raft::new(self.id, config()?.into(), network, log, machine).await?;
        if FOUNDERS.contains(&self.id) {
            // It is refused if the cluster exists.
            if let Err(RaftError::Fatal(error)) = raft.initialize(BTreeSet::from(FOUNDERS)).await {
                return Err(error.into());
            }
        }
        let (raft, wait) = (self.raft.get_or_init(|| raft.clone()), raft.wait(None));
        tokio::select! {
            _ = wait.metrics(|metrics| metrics.running_state.is_err(), "a failure") => {}
            _ = self.replace_damaged_snapshots(raft) => {}
        }
        Ok(raft.with_raft_state(|_| ()).await?)
    }

    /// No leader sends a snapshot to a node whose log is current, so this asks around.
    async fn fetch_snapshot(&self) -> Result<()> {
        loop {
            for other in self.book.nodes(Door::Peer)?.into_iter().filter(|&other| other != self.id)
            {
                let Health::NeedsSnapshot { through, .. } = self.store.health() else {
                    return Ok(());
                };
                if let Ok(id) = peer::fetch(self, other, through).await {
                    eprintln!("node {} has fetched snapshot {id} from node {other}", self.id);
                    return Ok(());
                }
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Damage that is found while it runs has spared the state in memory.
    async fn replace_damaged_snapshots(&self, raft: &Raft) {
        let mut events = self.store.listen();
        while let Some(event) = events.recv().await {
            if let Event::Snapshot(SnapshotEvent::Damaged { damage, .. }) = event {
                eprintln!("node {}: {damage}", self.id);
                _ = raft.trigger().snapshot().await;
            }
        }
    }
}
