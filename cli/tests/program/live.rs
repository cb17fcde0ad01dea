//! Commands beside a writer in another process.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use cairnlog::{Batch, Covers, Options, Store};

use crate::shell::{Shell, eventually, seq};

const LIVE: [&str; 8] = [
    "read s",
    "info s",
    "verify s",
    "repair s",
    "hold list s",
    "snapshot list s",
    "snapshot export s --to out",
    "snapshot send s",
];

fn with_snapshot() -> Shell {
    let sh = Shell::with_log(10);
    sh.ok("echo state > f && cairnlog snapshot create s --from f --index 5");
    sh
}

#[test]
fn live_commands_change_no_file() {
    let sh = with_snapshot();
    let before = sh.fingerprint("s");
    for command in LIVE {
        sh.bytes(&format!("cairnlog {command}"));
    }
    assert_eq!(sh.fingerprint("s"), before);
}

#[test]
fn beside_a_writer_live_commands_work_and_others_get_status_4() {
    let sh = with_snapshot();
    let mut writer = sh.start("append s --ack");
    writer.send("11\n");
    assert_eq!(writer.line(), "11");
    for command in LIVE {
        sh.bytes(&format!("cairnlog {command}"));
    }
    assert_eq!(sh.ok("cairnlog read s"), seq(6..=11));
    for command in [
        "append s f",
        "truncate s --after 7",
        "compact s --up-to 7 --force",
        "repair s --apply",
        "hold release s h",
        "snapshot create s --from f --index 7",
        "snapshot delete s --id 5-1-5-5",
        "snapshot receive s",
    ] {
        sh.ends(&format!("cairnlog {command}"), 4, &[&writer.child.id().to_string()]);
    }
    assert_eq!(writer.finish(), Some(0));
    assert_eq!(sh.ok("cairnlog read s"), seq(6..=11));
}

#[test]
fn follower_survives_compactions_and_keeps_no_snapshot() {
    let sh = with_snapshot();
    let follower = sh.start("read s --follow --to 30010");
    assert_eq!(follower.line(), "6");
    for last in [10_010, 20_010, 30_010] {
        sh.ok(&format!("seq {} {last} | cairnlog append s --segment-size 64KiB", last - 9999));
        let id = sh.ok(&format!("cairnlog snapshot create s --from f --index {last} --keep 1"));
        assert_eq!(sh.ok("ls s/snapshots"), id);
        assert_eq!(sh.info("s")["records"], 0);
    }
    for index in 7..=30_010 {
        assert_eq!(follower.line(), index.to_string());
    }
    assert_eq!(follower.finish(), Some(0));
}

#[test]
fn follower_lets_go_of_the_segments_that_it_has_read() {
    let sh = Shell::with_log(20_000);
    let follower = sh.start("read s --follow");
    while follower.line() != "20000" {}
    let first_segment = sh.ok("ls s/journal/*.seg | head -1");
    sh.ok("cairnlog compact s --up-to 20000 --force");
    eventually(|| {
        sh.run("cairnlog append s").status.success() && !sh.path(first_segment.trim()).exists()
    });
}

#[test]
fn follower_reports_a_truncation_of_what_it_printed() {
    let sh = Shell::with_log(3);
    let follower = sh.start("read s --follow --from 3 2>&1");
    assert_eq!(follower.line(), "3");
    sh.ok("cairnlog truncate s --after 1");
    assert!(follower.line().contains("truncated"));
    assert_eq!(follower.finish(), Some(1));
}

#[test]
fn stalled_read_survives_a_compaction() {
    let sh = Shell::with_log(100_000);
    let mut reader = sh.command("exec cairnlog read s").stdout(Stdio::piped()).spawn().unwrap();
    let (mut stdout, mut text) = (BufReader::new(reader.stdout.take().unwrap()), String::new());
    stdout.read_line(&mut text).unwrap();
    sh.ok("cairnlog compact s --up-to 100000 --force; seq 20000 | cairnlog append s");
    stdout.read_to_string(&mut text).unwrap();
    assert!(reader.wait().unwrap().success());
    assert!(text == seq(1..=100_000));
}

#[test]
fn live_commands_work_while_a_service_snapshots_and_compacts() {
    let sh = with_snapshot();
    let options = Options::default().segment_size(64 << 10).keep_snapshots(1);
    let store = Store::open_blocking(sh.path("s"), options).unwrap();
    let snapshotter = store.recover_blocking().unwrap().snapshotter;
    let round = LIVE.map(|command| format!("cairnlog {command} > /dev/null; ")).concat();
    let mut commands = sh.command(&format!("for _ in 1 2 3 4; do {round} rm -r out; done"));
    let mut commands = commands.spawn().unwrap();
    while commands.try_wait().unwrap().is_none() {
        let batch = (0..20).fold(Batch::new(), |batch, _| batch.append(&[b'x'; 1000]));
        let last = store.journal().write_blocking(batch).unwrap().end - 1;
        let pending = snapshotter.begin_blocking().unwrap();
        pending.copy_from_blocking(sh.path("f")).unwrap();
        pending.persist_blocking(Covers::through(last - 5)).unwrap();
    }
    assert!(commands.wait().unwrap().success());
}
