//! The adapters, through their public interfaces. `SEEDS=n` makes the seeded tests longer, and
//! `SEED=n` replays one.

mod channel;
mod groups;
mod healing;
mod open_raft;
mod raft_rs;
#[path = "../../../tests/members/rerun.rs"]
mod rerun;
#[path = "../../../tests/members/store.rs"]
mod site;
mod support;

#[test]
fn as_member_of_a_set() {
    rerun::as_member(&[
        // These have a set of their own.
        "channel::",
        "groups::",
        // These go by the files of a lone store.
        "healing::",
        "stored::",
        "single::damaged_entries",
        // These keep a closed handle, and with it the set open.
        "node_without_its_state",
        "single::compaction_stops",
    ]);
}
