//! Backups to a directory, mostly on the simulated disk. Those to S3 are tested with the program.

mod archiving;
mod checkpoints;
mod contents;
mod crashes;
mod damage;
mod deleting;
mod encryption;
mod format;
mod latest;
mod object_stores;
mod points;
mod processor;
mod pruning;
#[path = "../members/rerun.rs"]
mod rerun;
mod resuming;
mod running;
mod sets;
#[path = "../members/store.rs"]
mod site;
mod support;

#[test]
fn as_member_of_a_set() {
    rerun::as_member(&["sets::", "object_stores::"]);
}
