//! Both adapters, through their public interfaces. `SEEDS=n` makes the seeded tests longer, and
//! `SEED=n` replays one.

#[cfg(feature = "openraft")]
mod open_raft;
#[cfg(feature = "raft-rs")]
mod raft_rs;
#[cfg(any(feature = "openraft", feature = "raft-rs"))]
#[path = "../../../tests/members/rerun.rs"]
mod rerun;
#[cfg(any(feature = "openraft", feature = "raft-rs"))]
#[path = "../../../tests/members/store.rs"]
mod site;
#[cfg(any(feature = "openraft", feature = "raft-rs"))]
mod support;

#[cfg(any(feature = "openraft", feature = "raft-rs"))]
#[test]
fn as_member_of_a_set() {
    rerun::as_member(&[
        // These go by the files of a lone store.
        "stored::",
        "single::damaged_entries",
        // These keep a closed handle, and with it the set open.
        "node_without_its_state",
        "single::compaction_stops",
    ]);
}
