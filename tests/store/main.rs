//! The store, through its public interface.

mod damage;
mod director;
mod figures;
mod identity;
mod install;
mod metrics;
mod neighbours;
mod opening;
mod pacing;
#[path = "../members/rerun.rs"]
mod rerun;
mod retention;
mod set;
#[path = "../members/store.rs"]
mod site;
mod snapshots;
mod support;
mod threads;

#[test]
fn as_member_of_a_set() {
    rerun::as_member(&[
        "set::",
        // These go by the files of a lone store.
        "damage::a_footer",
        "damage::the_scrub_tells",
        "figures::aborts",
        "identity::a_moved_store",
        "identity::a_removed_lock",
        "opening::a_missing_or_older",
        "opening::a_wrong_mount",
        "opening::stray_files",
    ]);
}
