//! The tests of `cairnlog_raft::raft_rs`, with the other codec.

#![allow(
    clippy::needless_update,
    clippy::useless_conversion,
    reason = "the other codec needs them"
)]

mod raft_rs;
#[path = "../../../../../tests/members/rerun.rs"]
mod rerun;
#[path = "../../../../../tests/members/store.rs"]
mod site;
#[path = "../../../../tests/adapters/support.rs"]
mod support;

#[test]
fn as_member_of_a_set() {
    rerun::as_member(&[
        "groups::",
        "stored::",
        "single::damaged_entries",
        "node_without_its_state",
        "single::compaction_stops",
    ]);
}
