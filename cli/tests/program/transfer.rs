use serde_json::json;

use crate::shell::{Shell, noise, seq};

const MIB: u64 = 1 << 20;

/// A store `s` with a snapshot of `tree`, which takes 6 MiB.
fn leader() -> Shell {
    let sh = Shell::with_log(10);
    sh.write("tree/a", noise(1, 3 << 20));
    sh.write("tree/b", noise(2, 3 << 20));
    sh.ok("cairnlog snapshot create s --from tree --index 5");
    sh
}

/// Sends to `r` both ways, checks what it then has, and returns the bytes that this took.
fn send_counted(sh: &Shell) -> u64 {
    assert_eq!(
        sh.ok("cairnlog snapshot send s --exec 'tee wire | cairnlog snapshot receive r'"),
        ""
    );
    sh.ok("rm -rf out; cairnlog snapshot export r --to out; diff -r tree out");
    sh.path("wire").metadata().unwrap().len()
}

#[test]
fn piped_snapshot_starts_a_new_store() {
    let sh = leader();
    assert_eq!(sh.ok("cairnlog snapshot send s | cairnlog snapshot receive r"), "5-1-5-5\n");
    sh.ok("cairnlog snapshot export r --to out; diff -r tree out");
    sh.ok("cairnlog read s --format jsonl | cairnlog append r --format jsonl");
    assert_eq!(sh.ok("cairnlog read r --from 6"), seq(6..=10));
}

#[test]
fn log_that_reaches_the_snapshot_is_kept() {
    let sh = leader();
    sh.ok("seq 8 | cairnlog append r; cairnlog snapshot send s | cairnlog snapshot receive r");
    assert_eq!(sh.ok("cairnlog read r"), seq(6..=8));
}

#[test]
fn only_what_the_receiver_lacks_is_sent() {
    let sh = leader();
    assert!(send_counted(&sh) > 6 * MIB);
    assert!(send_counted(&sh) < 4096);
    sh.ok("echo new > tree/c; cairnlog snapshot create s --from tree --index 7");
    assert!(send_counted(&sh) < 4096);
    let older = "cairnlog snapshot send s --id 5-1-5-5 | cairnlog snapshot receive new";
    assert_eq!(sh.ok(older), "5-1-5-5\n");
}

#[test]
fn cut_pipe_is_resumed() {
    let sh = leader();
    let cut = "cairnlog snapshot send s | head -c 4500000 | cairnlog snapshot receive r";
    sh.ends(cut, 1, &["stream"]);
    assert_eq!(sh.info("r")["snapshots"], json!([]));
    assert!(send_counted(&sh) < 3 * MIB);
}

#[test]
fn cut_link_fails_the_sender_and_is_resumed() {
    let sh = leader();
    let link = "stdbuf -o0 head -c 4500000";
    let cut = format!("cairnlog snapshot send s --exec '{link} | cairnlog snapshot receive r'");
    sh.ends(&cut, 1, &["stream"]);
    assert!(send_counted(&sh) < 3 * MIB);
}

#[test]
fn altered_or_foreign_stream_is_refused() {
    let sh = leader();
    let mut chunks = sh.bytes("cairnlog snapshot send s");
    chunks[2 << 20] ^= 1;
    sh.write("altered", chunks);
    sh.ends("cairnlog snapshot receive r < altered", 1, &["altered"]);
    sh.ends("cairnlog snapshot receive r < tree/a", 1, &["not a snapshot stream"]);
    assert_eq!(sh.info("r")["snapshots"], json!([]));
}

#[test]
fn sender_hears_why_it_failed() {
    let sh = leader();
    let send = |command: &str| format!("cairnlog snapshot send s --exec '{command}'");
    sh.ends(&send("exit 7"), 1, &["exit status: 7"]);
    sh.ends(&send("cairnlog snapshot receive r; exit 7"), 1, &["arrived", "exit status: 7"]);
    let refusing = "cairnlog snapshot receive other --label users 2> /dev/null";
    sh.ends(&send(refusing), 1, &["refused", "users"]);
}

#[test]
fn labelled_snapshot_needs_a_store_with_its_label() {
    let sh = Shell::new();
    sh.ok("echo a | tee f | cairnlog append s --label orders");
    sh.ok("cairnlog snapshot create s --from f --index 1; cairnlog snapshot send s > chunks");
    sh.ends("cairnlog snapshot receive bare < chunks", 1, &["\"orders\"", "--label"]);
    sh.ok("cairnlog snapshot receive r --label orders --commit-by caller < chunks");
    assert_eq!(sh.json("cairnlog info r --json --label orders")["commit_by"], "caller");
}

#[test]
fn damaged_snapshot_is_replaced() {
    let sh = leader();
    sh.ok("echo precious > tree/c; cairnlog snapshot create s --from tree --index 7");
    send_counted(&sh);
    sh.spoil("r/snapshots", "precious");
    sh.ends("cairnlog verify r", 3, &[]);
    send_counted(&sh);
    sh.ok("cairnlog verify r");
}
