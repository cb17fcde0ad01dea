//! The pre-release of openraft 0.10. `raft/separate/versions` runs the same modules on the others.

mod calls;
mod conformance;
mod crash;
mod import;
mod node;
mod own;
mod reopen;
mod snapshots;
mod stored;

use cairnlog_raft::openraft::start;
use cairnlog_raft::openraft_010 as adapter;
use calls::prelude::*;

const ARCHIVES: &[&str] = &["open_raft"];

/// What a restart leaves of a committed vote for another node.
fn followers_vote(term: u64, node: u64) -> Vote {
    Vote::new(term, node)
}
