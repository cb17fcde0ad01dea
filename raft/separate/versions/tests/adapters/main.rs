//! The tests of the openraft adapter on the released versions of openraft, and real clusters.

#![allow(clippy::duplicate_mod, reason = "the same tests run on each version")]

mod open_raft_010;
mod open_raft_09;
#[path = "../../../../../tests/members/rerun.rs"]
mod rerun;
#[path = "../../../../../tests/members/store.rs"]
mod site;
#[path = "../../../../tests/adapters/support.rs"]
mod support;

#[test]
fn as_member_of_a_set() {
    // The last keeps a closed handle, and with it the set open.
    rerun::as_member(&["cluster::", "glue::", "stored::", "node_without_its_state"]);
}
