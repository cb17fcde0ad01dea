use std::io::Write;
use std::thread;

use crate::shell::{Shell, noise, seq};

#[test]
fn lines_keep_every_byte() {
    let sh = Shell::new();
    let text = b"\xef\xbb\xbfplain\ncarriage\r\n\n\xff\xfe\0\n  \n\nlast";
    sh.write("in", text);
    assert_eq!(sh.ok("cairnlog append s in"), "");
    assert_eq!(sh.bytes("cairnlog read s"), [&text[..], b"\n"].concat());
    assert_eq!(sh.info("s")["records"], 7);
}

#[test]
fn lines_that_straddle_reads_stay_whole_on_both_drivers() {
    let sh = Shell::new();
    sh.write("in", [noise(1, 3 << 20), vec![b'\n']].concat());
    sh.ok("cairnlog append a in --segment-size 1MiB && cairnlog read a | cmp - in");
    sh.ok("cat in | cairnlog append b - --io blocking && cairnlog read b | cmp - in");
    assert_eq!(sh.json("cairnlog info b --json --io blocking")["io"], "blocking");
}

#[test]
fn empty_input_makes_an_empty_store() {
    let sh = Shell::new();
    assert_eq!(sh.ok("cairnlog append deep/s --ack && cairnlog read deep/s"), "");
    let info = sh.info("deep/s");
    assert!(info["first_index"].is_null() && info["last_index"].is_null());
    assert_eq!((&info["next_index"], &info["records"]), (&1.into(), &0.into()));
}

#[test]
fn term_defaults_to_the_last_records() {
    let sh = Shell::new();
    sh.ok("echo a | cairnlog append s; echo b | cairnlog append s --term 7");
    sh.ok("echo c | cairnlog append s");
    let terms = sh.ok("cairnlog read s --format jsonl | cut -d, -f2");
    assert_eq!(terms, "\"term\":1\n\"term\":7\n\"term\":7\n");
}

#[test]
fn segments_keep_to_their_size() {
    let sh = Shell::with_log(50_000);
    assert!(sh.info("s")["segments"].as_u64().unwrap() > 8);
    assert_eq!(sh.ok("find s/journal -type f -size +64k -name '*.seg'"), "");
}

#[test]
fn record_larger_than_a_segment_is_stored() {
    let sh = Shell::new();
    sh.write("in", format!("before\n{}\nafter\n", "x".repeat(5 << 20)));
    sh.ok("cairnlog append s in --segment-size 64KiB && cairnlog read s | cmp - in");
}

#[test]
fn endless_line_is_refused() {
    let sh = Shell::new();
    for (format, first) in [("lines", "a"), ("jsonl", r#"{"data":"a"}"#)] {
        let append = format!("cairnlog append {format} --format {format} --max-record-size 1MiB");
        let words = ["line 2 of stdin", "1048576 bytes", "the last index stored is 1"];
        sh.ends(&format!("(echo '{first}'; cat /dev/zero) | {append}"), 1, &words);
        assert_eq!(sh.ok(&format!("cairnlog read {format}")), "a\n");
    }
}

#[test]
fn record_limit_is_exact() {
    let sh = Shell::new();
    sh.ends(r"printf '1234\n12345\n1\n' | cairnlog append s --max-record-size 4", 1, &["line 2"]);
    sh.ok("printf abcd | cairnlog append s --max-record-size 4");
    assert_eq!(sh.ok("cairnlog read s"), "1234\nabcd\n");
}

#[test]
fn utf16_lines_are_stored_with_a_warning() {
    let sh = Shell::new();
    sh.write("in", b"\xff\xfea\0\n");
    sh.ends("cairnlog append s in && cairnlog read s | cmp - in", 0, &["warning", "UTF-16"]);
}

#[test]
fn what_has_arrived_is_committed_without_waiting_for_more() {
    let sh = Shell::new();
    let mut writer = sh.start("append s --ack");
    writer.send("one\ntw");
    assert_eq!(writer.line(), "1");
    assert_eq!(sh.ok("cairnlog read s"), "one\n");
    writer.send("o\n");
    assert_eq!(writer.line(), "2");
    assert_eq!(writer.finish(), Some(0));
    assert_eq!(sh.ok("cairnlog read s"), "one\ntwo\n");
}

#[test]
fn acks_rise_to_the_last_index() {
    let acks = Shell::with_log(5).ok("seq 30000 | cairnlog append s --ack --segment-size 64KiB");
    let acks: Vec<u64> = acks.lines().map(|ack| ack.parse().unwrap()).collect();
    assert!(acks.is_sorted_by(|earlier, later| earlier < later), "{acks:?}");
    assert_eq!(acks.last(), Some(&30_005));
}

#[test]
fn kill_loses_nothing_that_was_acknowledged() {
    let sh = Shell::new();
    let mut stored = 0;
    for (round, io) in ["auto", "blocking"].into_iter().cycle().take(6).enumerate() {
        let mut writer = sh.start(&format!("append s --ack --segment-size 64KiB --io {io}"));
        let mut stdin = writer.child.stdin.take().unwrap();
        let mut chunks = (stored + 1..).step_by(50).map(|first| seq(first..=first + 49));
        let feeder = thread::spawn(move || {
            chunks.try_for_each(|chunk| stdin.write_all(chunk.as_bytes())).unwrap_err()
        });
        let seen = std::iter::repeat_with(|| writer.line()).take(round + 1).last();
        writer.child.kill().unwrap();
        feeder.join().unwrap();
        let acknowledged: u64 = writer.lines.iter().last().or(seen).unwrap().parse().unwrap();
        drop(writer);

        sh.ok("cairnlog verify s && cairnlog append s");
        stored = sh.info("s")["last_index"].as_u64().unwrap();
        assert!(stored >= acknowledged, "{acknowledged} was acknowledged, {stored} is there");
        sh.ok(&format!("cairnlog read s | cmp - <(seq {stored})"));
    }
}

#[test]
fn closed_ack_pipe_is_quiet_but_no_success() {
    let ended = Shell::new().run("yes | cairnlog append s --ack --io blocking | head -1");
    assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(1), &b""[..]));
}
