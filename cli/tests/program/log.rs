//! `read`, `truncate`, `compact`, `hold` and `info`.

use cairnlog::{Batch, Options, Store};
use serde_json::json;

use crate::shell::{Shell, assert_says, seq};

#[test]
fn bounds_are_inclusive() {
    let sh = Shell::with_log(10);
    assert_eq!(sh.ok("cairnlog read s --from 3 --to 5"), seq(3..=5));
    assert_eq!(sh.ok("cairnlog read s --from 9 --to 18446744073709551615"), seq(9..=10));
    assert_eq!(sh.ok("cairnlog read s --to 1 --follow"), "1\n");
    assert_eq!(sh.ok("cairnlog read s --from 11; cairnlog read s --from 5 --to 4 --follow"), "");
}

#[test]
fn reading_below_the_first_index_names_it() {
    let sh = Shell::with_log(10);
    sh.ok("cairnlog compact s --up-to 6 --force");
    for follow in ["", "--follow"] {
        let script = format!("cairnlog read s --from 6 {follow}");
        assert_eq!(sh.ends(&script, 1, &["the first index is 7"]), "");
    }
    assert_eq!(sh.ok("cairnlog read s"), seq(7..=10));
}

#[test]
fn truncated_indexes_are_used_again() {
    let sh = Shell::with_log(20_000);
    sh.ok("cairnlog truncate s --after 99999 && cairnlog truncate s --after 2");
    assert_eq!(sh.ok("echo new | cairnlog append s --ack"), "3\n");
    assert_eq!(sh.ok("cairnlog read s"), "1\n2\nnew\n");
    assert_eq!(sh.ok("cairnlog truncate s --after 0 && cairnlog read s"), "");
}

#[test]
fn truncation_stops_at_a_snapshot() {
    let sh = Shell::with_log(10);
    sh.ok("echo state > f && cairnlog snapshot create s --from f --index 5");
    sh.ends("cairnlog truncate s --after 4", 1, &["index 5", "committed"]);
    assert_eq!(sh.ok("cairnlog read s"), seq(6..=10));
}

#[test]
fn compaction_without_a_snapshot_needs_force() {
    let sh = Shell::with_log(20_000);
    let segments = sh.info("s")["segments"].as_u64();
    sh.ends("cairnlog compact s --up-to 19000", 1, &["no snapshot covers", "--force"]);
    assert_eq!(sh.info("s")["first_index"], 1);
    sh.ends("cairnlog compact s --up-to 19000 --force", 0, &["needs a snapshot"]);
    assert_eq!(sh.ok("cairnlog read s"), seq(19_001..=20_000));
    assert!(sh.info("s")["segments"].as_u64() < segments);
}

#[test]
fn hold_keeps_compaction_back_until_it_is_released() {
    let sh = Shell::with_log(10);
    sh.ok("echo state > f && cairnlog hold set s audit --from 3");
    sh.ok("cairnlog snapshot create s --from f --index 8 --exported 8");
    sh.ends("cairnlog compact s --up-to 8", 1, &["\"audit\"", "from 3 on"]);
    assert_eq!(sh.ok("cairnlog hold list s"), "audit  from 3, 8 records behind\n");
    assert_says(sh.info("s")["compaction_blocker"].as_str().unwrap(), &["audit"]);

    sh.ends("cairnlog hold release s audi", 1, &["no hold \"audi\""]);
    assert_eq!(sh.ok("cairnlog hold release s audit && cairnlog hold list s"), "");
    assert_eq!(sh.info("s")["compactable_through"], 8);
    sh.ends("cairnlog compact s --up-to 9", 1, &["snapshot"]);
    assert_eq!(sh.ok("cairnlog compact s --up-to 8 && cairnlog read s"), seq(9..=10));
}

#[test]
fn forced_compaction_tells_of_the_hold_that_it_breaks() {
    let sh = Shell::with_log(10);
    sh.ok("cairnlog hold set s slow --from 2 && cairnlog hold set s fast --from 9");
    sh.ends("cairnlog compact s --up-to 5 --force", 0, &["\"slow\" is now broken"]);
    assert_eq!(sh.json("cairnlog hold list s slow --json")[0]["broken"], true);
    let fast = json!([{"name": "fast", "from": 9, "lag": 2, "broken": false}]);
    assert_eq!(sh.json("cairnlog hold list s fast --json"), fast);
}

#[test]
fn info_shows_what_an_application_wrote() {
    let sh = Shell::new();
    let store = Store::open_blocking(sh.path("s"), Options::default().label("orders")).unwrap();
    let batch = Batch::new().append("a").append("b").append("c").hold_from("export", 2);
    let batch = batch.set_value("vote", "node-3").set_value("raw", b"\xff");
    store.journal().write_blocking(batch).unwrap();
    store.close_blocking().unwrap();
    sh.ok("echo state > f && cairnlog snapshot create s --from f --index 1");

    let info = sh.info("s");
    let expected = json!({
        "first_index": 2, "last_index": 3, "next_index": 4, "records": 2, "segments": 1,
        "snapshots": ["1-1-1-1"], "label": "orders", "health": "sound",
        "values": {"vote": {"data": "node-3"}, "raw": {"data_base64": "/w=="}},
        "holds": [{"name": "export", "from": 2, "lag": 2, "broken": false}],
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&info[key], value, "{key}");
    }
    let on_disk = sh.ok("cat s/snapshots/*/manifest s/snapshots/*/data/f | wc -c");
    assert_eq!(info["bytes"]["snapshots"].to_string(), on_disk.trim());
    let words = ["orders", "vote: node-3", r"raw: \xff", "export: from 2", "1-1-1-1", "journal/"];
    assert_says(&sh.ok("cairnlog info s"), &words);
}

#[test]
fn uncommitted_records_can_be_left_out() {
    let sh = Shell::new();
    sh.ok("seq 3 | cairnlog append s --commit-by caller");
    assert_eq!(sh.ok("cairnlog read s --committed"), "");
    assert_eq!(sh.ok("cairnlog read s"), seq(1..=3));
}

#[test]
fn closed_pipe_ends_quietly() {
    let sh = Shell::with_log(50_000);
    sh.ok("seq 200000 > f && cairnlog snapshot create s --from f --index 1");
    for command in ["read s", "read s --format jsonl", "read s -f --from 50000", "snapshot send s"]
    {
        let ended = sh.run(&format!("cairnlog {command} --io blocking | head -c1"));
        assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(0), &b""[..]), "{command}");
    }
}
