#[path = "../../../../../tests/adapters/open_raft/calls.rs"]
mod calls;
#[path = "../cluster.rs"]
mod cluster;
#[path = "../../../../../tests/adapters/open_raft/conformance.rs"]
mod conformance;
#[path = "../../../../../tests/adapters/open_raft/crash.rs"]
mod crash;
mod glue;
#[path = "../../../../../tests/adapters/open_raft/import.rs"]
mod import;
#[path = "../ledger.rs"]
mod ledger;
#[path = "../../../../../tests/adapters/open_raft/node.rs"]
mod node;
#[path = "../../../../../tests/adapters/open_raft/own.rs"]
mod own;
#[path = "../../../../../tests/adapters/open_raft/reopen.rs"]
mod reopen;
#[path = "../../../../../tests/adapters/open_raft/snapshots.rs"]
mod snapshots;
#[path = "../../../../../tests/adapters/open_raft/stored.rs"]
mod stored;

use adapter::{State, StateMachine, TypeConfig};
use cairnlog_raft::openraft_010 as adapter;
use calls::prelude::*;

/// This version's own, and those of the versions that a node may come from.
const ARCHIVES: &[&str] = &["open_raft_010", "open_raft", "open_raft_09"];

async fn start<C: TypeConfig<NodeId = u64>, S: State<C>>(
    store: &cairnlog::Store,
    state: S,
) -> cairnlog::Result<(LogStore<C>, StateMachine<C, S>)> {
    adapter::start(store, 1, state).await
}

/// What a restart leaves of a committed vote for another node.
fn followers_vote(term: u64, node: u64) -> Vote {
    Vote::new_committed(term, node)
}
