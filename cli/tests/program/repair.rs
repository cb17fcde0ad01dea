//! `verify` and `repair`.

use serde_json::json;

use crate::shell::{Shell, assert_says, seq};

/// A log of 20,000 records, of which the 5,001st is `precious`.
fn long_log() -> Shell {
    let sh = Shell::new();
    sh.ok("(seq 5000; echo precious; seq 5002 20000) | cairnlog append s --segment-size 64KiB");
    sh
}

#[test]
fn sound_store_is_left_alone() {
    let sh = long_log();
    assert_says(&sh.ok("cairnlog verify s"), &["no damage"]);
    let report = sh.json("cairnlog verify s --json");
    assert_eq!((&report["sound"], &report["damage"]), (&json!(true), &json!([])));
    assert_says(&sh.ok("cairnlog repair s; cairnlog repair s --apply"), &["nothing to repair"]);
    assert_eq!(sh.info("s")["bytes"]["quarantine"], 0);
}

#[test]
fn read_stops_at_damage() {
    let sh = long_log();
    let file = sh.spoil("s/journal", "precious");
    for follow in ["", "--follow"] {
        let printed = sh.ends(&format!("cairnlog read s {follow}"), 3, &[&file, "5001", "verify"]);
        assert!(printed == seq(1..=5000));
    }
}

#[test]
fn verify_names_the_damage_its_remedy_and_the_cost() {
    let sh = long_log();
    let file = sh.spoil("s/journal", "precious");
    let words = [&file, "offset", "5001", "cairnlog repair s --apply --accept-loss", "loses data"];
    assert_says(&sh.ends("cairnlog verify s", 3, &[]), &words);

    let report = sh.ends("cairnlog verify s --json", 3, &[]);
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let found = &report["damage"][0];
    assert_eq!((&found["file"], &found["first_index"]), (&json!(file), &json!(5001)));
    assert_eq!(report["lost"], json!({"first_index": 5001, "last_index": 20000}));
    assert_eq!(report["steps"][1], json!({"kind": "lose", "text": "lose records 5001 to 20000"}));
    // Not even a closed pipe hides it.
    sh.ends("cairnlog verify s | true", 3, &[]);
}

#[test]
fn records_are_given_up_only_when_the_loss_is_accepted() {
    let sh = long_log();
    let file = sh.spoil("s/journal", "precious");
    let (before, original) = (sh.fingerprint("s"), sh.ok(&format!("cksum < {file}")));
    assert_says(&sh.ends("cairnlog repair s", 3, &[]), &["lose records 5001 to 20000"]);
    sh.ends("cairnlog repair s --apply", 3, &["--accept-loss"]);
    assert_eq!(sh.fingerprint("s"), before);

    assert_says(&sh.ok("cairnlog repair s --apply --accept-loss"), &["s/quarantine/"]);
    assert_says(&sh.fingerprint("s/quarantine"), &[original.trim()]);
    sh.ok("cairnlog verify s; echo 5001 | cairnlog append s");
    assert!(sh.ok("cairnlog read s") == seq(1..=5001));
}

#[test]
fn damage_that_a_snapshot_covers_costs_nothing() {
    let sh = long_log();
    sh.ok("touch f; for i in 10 9000; do cairnlog snapshot create s --from f --index $i; done");
    sh.spoil("s/journal", "precious");
    assert_says(&sh.ends("cairnlog verify s", 3, &[]), &["--apply`", "loses no data"]);
    sh.ok("cairnlog repair s --apply; cairnlog verify s");
    assert!(sh.ok("cairnlog read s --from 9001") == seq(9001..=20_000));
}

#[test]
fn damaged_snapshot_with_a_sound_older_one_is_set_aside() {
    let sh = Shell::with_log(10);
    sh.ok("echo old > f; cairnlog snapshot create s --from f --index 3");
    sh.ok("echo precious > f; cairnlog snapshot create s --from f --index 6");
    let file = sh.spoil("s/snapshots", "precious");
    assert_says(&sh.ends("cairnlog verify s", 3, &[]), &[&file, "loses no data"]);
    assert_says(&sh.ok("cairnlog repair s --apply"), &["quarantine snapshot 6-1-6-6"]);
    assert_eq!(sh.info("s")["snapshots"], json!(["3-1-3-3"]));
}

#[test]
fn only_snapshot_is_best_mended_by_receiving_it() {
    let sh = Shell::with_log(10);
    sh.ok("echo precious > f; cairnlog snapshot create s --from f --index 6; mv s \"it's\"");
    sh.spoil("\"it's\"", "precious");
    let words = [r"cairnlog snapshot receive 'it'\''s'", "--accept-loss"];
    assert_says(&sh.ends("cairnlog verify \"it's\"", 3, &[]), &words);
}
