//! The journal, through its public interface. Tests run on the simulated disk unless they are about
//! the real one.

mod batches;
mod bounds;
mod checkpoints;
mod committing;
mod erasing;
mod failures;
mod forged;
mod histories;
mod identity;
mod intents;
mod kill;
mod opening;
mod preallocating;
mod read_only;
mod reading;
#[path = "../../../tests/members/rerun.rs"]
mod rerun;
mod set;
mod shortage;
mod space;
mod stress;
mod support;
mod times;
mod unpolled;

#[test]
fn as_member_of_a_set() {
    rerun::as_member(&[
        "set::",
        // These go by the names or the bytes of a lone journal's files.
        "bounds::budget_counts",
        "bounds::truncation_and_compaction",
        "committing::failure_in_a_spare",
        "committing::watermark_exposes",
        "failures::flipped_bit",
        "failures::idle_reader",
        "failures::open_",
        "failures::segment_cut",
        "forged::",
        "histories::commits_where",
        "histories::gap_among",
        "histories::recycled_file",
        "histories::truncation_lost",
        "identity::moved_journal",
        "opening::dropped_open",
        "opening::footer_that",
        "opening::journal_that_is_created",
        "opening::open_that_fails",
        "opening::unknown_operation",
        "opening::wrong_mount",
        "preallocating::",
        "read_only::reader_survives",
        "read_only::segment_that",
        "reading::visitor_is_lent_no_damaged",
        "space::garbage_that",
        "space::last_of_the_reserve",
        "space::log_that_is_compacted_rarely",
        "space::only_an_oversized",
        "space::segment",
        "space::space_for_an_oversized",
        "space::steady_log",
        // These set their fault before the open, and creating a member is a commit.
        "failures::later_write",
        "histories::frames_that_recovery_cut",
        "shortage::accepted_stream",
        "shortage::refresh_reaches",
        // These keep a closed handle, and with it the set open.
        "checkpoints::a_checkpoint_outlives",
        "committing::close_d",
        "committing::nothing_is_acknowledged",
        "identity::roll_and_close",
        "intents::close_lets",
        "read_only::pinned_garbage",
        "shortage::batch_whose_roll",
        "shortage::close_without",
        "unpolled::preallocation",
    ]);
}
