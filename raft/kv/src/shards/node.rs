//! One node: its groups, its driver and its ports.

use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};

use cairnlog_raft::cairnlog::StoreSet;
use cairnlog_raft::{Groups, options};
use tokio::task;

use crate::book::Door;
use crate::driver::{Driver, Input};
use crate::peer::Peers;
use crate::serve::{end_of_input, listen};
use crate::{Book, Result, api, http, peer};

pub(crate) const FOUNDERS: [u64; 3] = [1, 2, 3];

/// The inputs that can wait for the driver. Then their senders wait.
const QUEUE: usize = 1024;

pub(crate) struct Node {
    pub(crate) id: u64,
    pub(crate) book: Book,
    pub(crate) groups: Groups,
    pub(crate) driver: SyncSender<Input>,
}

pub(crate) fn tell(driver: &SyncSender<Input>, input: Input) -> Result<()> {
    let sent = match driver.try_send(input) {
        Err(mpsc::TrySendError::Full(input)) => task::block_in_place(|| driver.send(input)).is_ok(),
        sent => sent.is_ok(),
    };
    if sent { Ok(()) } else { Err("the node is stopping".into()) }
}

#[tokio::main(worker_threads = 2)]
pub(crate) async fn run(book: Book, id: u64, http_port: u16) -> Result<()> {
    if !FOUNDERS.contains(&id) {
        return Err(format!("the nodes are {FOUNDERS:?}, and {id} is none of them").into());
    }
    let dir = book.store(id);
    std::fs::create_dir_all(&dir)?;
    let set = StoreSet::open(dir.join("raft"), options().shared_size(16 << 20)).await?;
    let groups = Groups::open(&set, "cairnlog-shards", options().segment_size(1 << 20)).await?;
    let (driver, inputs) = mpsc::sync_channel(QUEUE);
    let (peers, own) = (Peers::start(&book, id, &driver), groups.clone());
    let mut driving =
        task::spawn_blocking(move || Driver::start(id, &dir, own, peers)?.run(&inputs));
    let node = Arc::new(Node { id, book, groups, driver });
    let outcome = tokio::select! {
        outcome = &mut driving => outcome?,
        served = serve(&node, http_port) => {
            _ = tell(&node.driver, Input::Stop);
            served.and(driving.await?)
        }
    };
    node.book.withdraw(id);
    let closed = set.close().await;
    outcome.and(Ok(closed?))
}

/// Until the input ends.
async fn serve(node: &Arc<Node>, http_port: u16) -> Result<()> {
    listen(node, &node.book, node.id, Door::Peer, 0, peer::serve).await?;
    let answer = |node, stream| http::serve(stream, move |ask| api::answer(node, ask));
    let port = listen(node, &node.book, node.id, Door::Http, http_port, answer).await?;
    println!("node {} is process {}, at http://127.0.0.1:{port}", node.id, std::process::id());
    end_of_input().await;
    Ok(())
}
