//! Backups to a directory, mostly on the simulated disk. Those to S3 are tested with the program.

mod checkpoints;
mod contents;
mod crashes;
mod damage;
mod deleting;
mod format;
mod processor;
#[path = "../members/rerun.rs"]
mod rerun;
mod running;
#[path = "../members/store.rs"]
mod site;
mod support;

#[test]
fn as_member_of_a_set() {
    rerun::as_member(&[]);
}
