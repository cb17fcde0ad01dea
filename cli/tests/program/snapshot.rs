use serde_json::json;

use crate::shell::{Shell, assert_says, noise, seq};

#[test]
fn tree_comes_out_as_it_went_in() {
    let sh = Shell::with_log(10);
    sh.write("tree/deep/er/big", noise(1, 1_500_000));
    sh.ok("mkdir tree/hollow && touch tree/empty $'tree/odd\\n\\xff'");
    assert_eq!(sh.ok("cairnlog snapshot create s --from tree --index 4"), "4-1-4-4\n");
    sh.ok("cairnlog snapshot export s --to out && diff -r tree out");
    sh.ends("cairnlog snapshot export s --to out", 1, &["out is neither absent nor"]);
    // The copy is the user's to change.
    sh.ok("echo more >> out/deep/er/big && cairnlog verify s");

    let listed = sh.json("cairnlog snapshot list s --json");
    assert_eq!((&listed[0]["files"], &listed[0]["bytes"]), (&3.into(), &1_500_000.into()));
    assert_eq!(sh.ok("cairnlog snapshot list s"), "4-1-4-4  3 files, 1.43 MiB\n");
}

#[test]
fn retention_and_compaction_follow() {
    let sh = Shell::with_log(20);
    sh.ok("for i in 2 9 10; do echo $i > f; cairnlog snapshot create s --from f --index $i; done");
    assert_eq!(sh.info("s")["snapshots"], json!(["9-1-9-9", "10-1-10-10"]));
    assert_eq!(sh.ok("cairnlog read s"), seq(10..=20));
    assert_eq!(sh.ok("cairnlog snapshot export s --to a; cat a/f"), "10\n");
    assert_eq!(sh.ok("cairnlog snapshot export s --id 9-1-9-9 --to b; cat b/f"), "9\n");

    sh.ok("cairnlog snapshot create s --from f --index 11 --keep 3");
    assert_eq!(sh.info("s")["first_index"], 10);
    sh.ok("cairnlog snapshot create s --from f --index 15 --keep 1");
    assert_eq!(sh.info("s")["snapshots"], json!(["15-1-15-15"]));
    assert_eq!(sh.info("s")["first_index"], 16);
}

#[test]
fn positions_go_into_the_id_and_the_manifest() {
    let sh = Shell::with_log(800);
    let create = "cairnlog snapshot create s --from f --index 591 --processed 714 --exported 591";
    assert_eq!(sh.ok(&format!("touch f; {create} --last-written 715")), "591-1-714-591\n");
    assert_eq!(sh.json("cairnlog snapshot list s --json")[0]["last_written"], 715);
    assert_eq!(sh.info("s")["first_index"], 592);
}

#[test]
fn refused_snapshot_leaves_nothing_behind() {
    let sh = Shell::with_log(10);
    sh.ok("mkdir tree && touch f && ln -s ../f tree/link");
    for (arguments, cause) in [
        ("--from f --index 11", "the log ends before it"),
        ("--from f --index 5 --last-written 11", "the log ends before it"),
        ("--from f --index 5 --processed 4", "is past"),
        ("--from absent --index 5", "cannot read absent"),
        ("--from tree --index 5", "tree/link"),
        ("--from . --index 5", "holds the store"),
    ] {
        sh.ends(&format!("cairnlog snapshot create s {arguments}"), 1, &[cause]);
    }
    assert_eq!(sh.ok("find s/pending s/snapshots -mindepth 1; cairnlog read s"), seq(1..=10));
    sh.ends("cairnlog snapshot export s --to out", 1, &["there is no snapshot in s"]);
}

#[test]
fn uncommitted_record_is_refused_and_not_waited_for() {
    let sh = Shell::new();
    sh.ok("seq 5 | cairnlog append s --commit-by caller; touch f");
    let create = "timeout 100 cairnlog snapshot create s --from f --index";
    sh.ends(&format!("{create} 3"), 1, &["record 3", "committed"]);
    sh.ok("cairnlog compact s --up-to 3 --force");
    sh.ends(&format!("{create} 3 --last-written 4"), 1, &["record 4", "committed"]);
    assert_eq!(sh.ok(&format!("{create} 3")), "3-1-3-3\n");
}

#[test]
fn state_that_is_not_stored_is_told_of() {
    let sh = Shell::with_log(10);
    sh.ok("echo old > f; cairnlog snapshot create s --from f --index 5; echo new > f");
    let id = sh.ends("cairnlog snapshot create s --from f --index 5", 0, &["f was not stored"]);
    assert_eq!(id, "5-1-5-5\n");
    assert_eq!(sh.ok("cairnlog snapshot export s --to out; cat out/f"), "old\n");
}

#[test]
fn snapshot_that_the_log_depends_on_is_deleted_only_by_force() {
    let sh = Shell::with_log(10);
    sh.ok("touch f; for i in 3 6; do cairnlog snapshot create s --from f --index $i; done");
    sh.ends("cairnlog snapshot delete s --id 4-1-4-4", 1, &["4-1-4-4"]);
    sh.ok("cairnlog snapshot delete s --id 3-1-3-3");
    sh.ends("cairnlog snapshot delete s --id 6-1-6-6", 1, &["depends on", "--force"]);
    assert_eq!(sh.info("s")["snapshots"], json!(["6-1-6-6"]));
    sh.ends("cairnlog snapshot delete s --id 6-1-6-6 --force", 0, &["needs a snapshot"]);
    assert_eq!(sh.info("s")["health"], "needs_snapshot");
}

#[test]
fn damaged_snapshot_is_neither_exported_nor_sent() {
    let sh = Shell::with_log(10);
    sh.ok("echo precious > f; cairnlog snapshot create s --from f --index 5");
    let file = sh.spoil("s/snapshots", "precious");
    sh.ends("cairnlog snapshot export s --to out", 3, &[&file]);
    assert!(!sh.path("out").exists());
    sh.ends("cairnlog snapshot send s > chunks", 3, &[&file]);
    sh.ends("cairnlog snapshot receive r < chunks", 1, &["the sender gave up"]);

    sh.ok(&format!("rm {file}"));
    assert_says(&sh.ok("cairnlog snapshot list s"), &["5-1-5-5", "damaged"]);
    assert_eq!(sh.info("s")["damaged_snapshots"], json!(["5-1-5-5"]));
}
