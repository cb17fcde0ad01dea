#![allow(clippy::result_large_err, reason = "the errors are openraft's")]

mod calls;
#[path = "../cluster.rs"]
mod cluster;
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
mod older_trait;
mod order;
#[path = "../../../../../tests/adapters/open_raft/own.rs"]
mod own;
#[path = "../../../../../tests/adapters/open_raft/reopen.rs"]
mod reopen;
#[path = "../../../../../tests/adapters/open_raft/snapshots.rs"]
mod snapshots;
#[path = "../../../../../tests/adapters/open_raft/stored.rs"]
mod stored;

use adapter::{State, StateMachine};
use cairnlog_raft::openraft_09 as adapter;
use calls::prelude::*;

const ARCHIVES: &[&str] = &["open_raft_09"];

async fn start<S: State<Types>>(
    store: &cairnlog::Store,
    state: S,
) -> cairnlog::Result<(LogStore<Types>, StateMachine<Types, S>)> {
    adapter::start(store, 1, state).await
}

/// What a restart leaves of a committed vote for another node.
fn followers_vote(term: u64, node: u64) -> Vote {
    Vote::new_committed(term, node)
}
