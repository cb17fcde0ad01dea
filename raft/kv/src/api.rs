//! What clients can ask.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::watch::WatchReceiver;
use openraft::{ChangeMembers, EmptyNode, ReadPolicy};

use crate::Result;
use crate::http::{Request, Response};
use crate::node::Node;
use crate::state::Put;

const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) async fn answer(node: Arc<Node>, request: Request) -> Response {
    let answer = tokio::time::timeout(PATIENCE, route(&node, request)).await;
    let answer = answer.unwrap_or_else(|_| Err("no outcome yet; it may still happen".into()));
    answer.unwrap_or_else(|why| Response::refusal("503 Service Unavailable", why))
}

async fn route(node: &Node, Request { method, path, body }: Request) -> Result<Response> {
    if path == "/status" {
        return Ok(Response::ok(status(node)));
    }
    let raft = node.raft()?;
    let leader = raft.current_leader().await.ok_or("there is no leader yet")?;
    if leader != node.id {
        return Response::redirect(&node.book, leader, &path);
    }
    let member = path.strip_prefix("/members/").and_then(|id| id.parse::<u64>().ok());
    match (method.as_str(), path.strip_prefix("/keys/"), member) {
        ("GET", Some(key), _) => {
            raft.ensure_linearizable(ReadPolicy::ReadIndex).await?;
            let value = node.pairs.lock().get(key).map(|value| Response::ok(&value[..]));
            return Ok(value.unwrap_or_else(|| Response::refusal("404 Not Found", "no such key")));
        }
        ("PUT", Some(key), _) => {
            raft.client_write(Put { key: key.into(), value: body.into() }).await?
        }
        ("PUT", _, Some(id)) => {
            // It gets no vote until it has caught up.
            let added = raft.add_learner(id, EmptyNode {}, false).await?.log_id;
            let has_it = |matched: &_| *matched >= Some(added);
            let caught_up = |metrics: &openraft::RaftMetrics<_>| {
                metrics.replication.as_ref().is_none_or(|of| of.get(&id).is_some_and(has_it))
            };
            raft.wait(None).metrics(caught_up, "the new member catches up").await?;
            raft.change_membership(ChangeMembers::AddVoterIds(BTreeSet::from([id])), false).await?
        }
        ("DELETE", _, Some(id)) => {
            raft.change_membership(ChangeMembers::RemoveVoters(BTreeSet::from([id])), false).await?
        }
        _ => {
            return Ok(Response::refusal("404 Not Found", "try /keys/KEY, /members/ID or /status"));
        }
    };
    Ok(Response::ok(""))
}

fn status(node: &Node) -> String {
    let health = node.store.health();
    let Ok(raft) = node.raft() else { return format!("role none\nhealth {health}\n") };
    let metrics = raft.metrics().borrow_watched().clone();
    let [applied, snapshot, purged] = [metrics.last_applied, metrics.snapshot, metrics.purged]
        .map(|id| id.map_or(0, |id| id.index));
    let voters = metrics.membership_config.membership().get_joint_config();
    format!(
        "role {:?}\nhealth {health}\nterm {}\nvoters {voters:?}\napplied {applied}\n\
         snapshot {snapshot}\npurged {purged}\nchecksum {:08x}\n",
        metrics.state,
        metrics.current_term,
        node.pairs.checksum(),
    )
}
