//! Times, seeking by them, and `retain`.

use crate::shell::{Shell, seq};

/// A store `s` whose record n has the position 10 n, and is of the day n of January 2020.
fn dated(arguments: &str) -> Shell {
    let shell = Shell::new();
    shell.write("in", (1..=9).map(line).collect::<String>());
    shell.ok(&format!("cairnlog append s in --format jsonl {arguments}"));
    shell
}

fn line(n: u64) -> String {
    format!("{{\"position\":{n}0,\"time\":\"2020-01-{n:02}T00:00:00Z\",\"data\":\"{n}\"}}\n")
}

#[test]
fn times_are_printed_only_if_asked_for_and_survive_a_copy_and_a_backup() {
    let shell = dated("");
    assert!(!shell.ok("cairnlog read s --format jsonl").contains("time"));
    assert_eq!(shell.ok("cairnlog read s --times --to 1"), "2020-01-01T00:00:00Z\t1\n");
    shell.ok(r#"echo '{"time":"1969-12-31 23:30:00.1234567+01:00","data":"x"}' | cairnlog append s --format jsonl"#);
    assert_eq!(shell.ok("cairnlog read s --times --last 1"), "1969-12-31T22:30:00.123456Z\tx\n");
    shell.ok("echo now | cairnlog append s; cairnlog read s --times --format jsonl | cairnlog append c --format jsonl");
    shell.ok("cairnlog backup create s --to b; cairnlog backup restore b --to r");
    let [original, copy, restored] =
        ["s", "c", "r"].map(|it| shell.ok(&format!("cairnlog read {it} --times")));
    assert_eq!([&copy, &restored], [&original; 2]);
}

#[test]
fn records_are_selected_by_time_position_and_number() {
    let shell = dated("");
    for (arguments, expected) in [
        ("--since 2020-01-03T00:00:00Z --until 2020-01-05T00:00:00Z", seq(3..=5)),
        ("--since 2020-01-08T00:00:01+01:00", seq(8..=9)),
        ("--since 2021-01-01T00:00:00Z", String::new()),
        ("--from-position 61", seq(7..=9)),
        ("--last 2", seq(8..=9)),
        ("--last 0", String::new()),
        ("--last 99 --from 7", seq(7..=9)),
        ("--last 2 --to 5", seq(4..=5)),
        ("--last 2 --until 2020-01-04T12:00:00Z", seq(3..=4)),
        ("--follow --since 2020-01-06T00:00:00Z --until 2020-01-07T00:00:00Z", seq(6..=7)),
    ] {
        assert_eq!(shell.ok(&format!("cairnlog read s {arguments}")), expected, "{arguments}");
    }
}

#[test]
fn a_follower_waits_for_what_it_seeks() {
    for seek in ["--since 2020-01-12T00:00:00Z", "--from-position 115"] {
        let shell = dated("");
        let reader = shell.start(&format!("read s --follow {seek} --until 2020-01-13T00:00:00Z"));
        shell.write("more", (10..=14).map(line).collect::<String>());
        shell.ok("sleep 0.2; cairnlog append s more --format jsonl");
        assert_eq!([reader.line(), reader.line()], ["12", "13"]);
        assert_eq!(reader.finish(), Some(0));
    }
}

#[test]
fn a_time_or_duration_that_cannot_be_read_is_refused_with_an_example() {
    let shell = dated("");
    for time in
        ["yesterday", "2020-01-03", "2020-01-03T00:00:00", "2020-02-30T00:00:00Z", "1577836800"]
    {
        shell.ends(
            &format!("cairnlog read s --since {time}"),
            2,
            &["reads like 2025-03-14T09:30:00Z"],
        );
        let value = if time.parse::<u64>().is_ok() { time.to_owned() } else { format!("{time:?}") };
        let script =
            format!(r#"echo '{{"time":{value},"data":"x"}}' | cairnlog append s --format jsonl"#);
        shell.ends(&script, 1, &["line 1", "`time`", "reads like 2025-03-14T09:30:00Z"]);
    }
    for age in ["7", "-7d", "week", "''", "99999999999999999999d"] {
        shell.ends(&format!("cairnlog retain s --age {age}"), 2, &["reads like 90s"]);
    }
    assert_eq!(shell.ok("cairnlog retain s --age 500000000000y; cairnlog read s"), seq(1..=9));
}

#[test]
fn retain_drops_and_erases_and_a_topic_stays_sound_and_can_be_backed_up() {
    let shell = dated("--stateless");
    shell.ok(r#"echo '{"time":"2020-02-01T00:00:00Z","data":"a secret"}' | cairnlog append s --format jsonl"#);
    shell.ok("seq 3 | cairnlog append s; cairnlog hold set s out --from 10");
    shell.ends("cairnlog retain s --age 7d", 0, &["kept 1 more record", "\"out\""]);
    shell.ok("grep -rq 'a secret' s; cairnlog retain s --age 7d --break-holds");
    shell.ends("grep -rq 'a secret' s", 1, &[]);
    shell
        .ok("cairnlog verify s; cairnlog backup create s --to b; cairnlog backup restore b --to r");
    for store in ["s", "r"] {
        let info = shell.info(store);
        assert_eq!(
            (&info["first_index"], &info["health"], &info["stateless"]),
            (&11.into(), &"sound".into(), &true.into())
        );
    }
    shell.ends(
        "mkdir state; cairnlog snapshot create s --from state --index 11",
        1,
        &["stateless"],
    );
}

#[test]
fn retain_never_costs_the_state() {
    let shell = dated("");
    shell.ends("cairnlog retain s --age 1d", 0, &["kept 9 more records", "no snapshot"]);
    shell.ok(
        "echo 1 > state; for i in 3 6; do cairnlog snapshot create s --from state --index $i; done",
    );
    assert_eq!(
        shell.ok("cairnlog retain s --age 1d; cairnlog verify s >&2; cairnlog read s"),
        seq(7..=9)
    );
    shell.ends("echo x | cairnlog append s --stateless", 1, &["with a state"]);
}

#[test]
fn retain_works_on_one_member_or_on_all() {
    let shell = Shell::new();
    shell.ok("cairnlog set create s; for m in a b c; do seq -f \"secret-$m-%g\" 500 | cairnlog append s --store $m --stateless; done");
    shell.ok("cairnlog retain s --store a --size 0; ! grep -rq secret-a s; grep -rq secret-b s");
    assert_eq!(
        shell.ok("cairnlog retain s --size 1KiB; grep -rl 'secret-.-44' s | wc -l || true"),
        "0\n"
    );
    assert_eq!(
        shell.ok("cairnlog verify s >&2; cairnlog read s --store c --last 1"),
        "secret-c-500\n"
    );
}

#[test]
fn a_refused_time_duration_or_size_is_told_its_fault() {
    let shell = dated("");
    for (arguments, fault) in [
        ("read s --since '2020-01-03 10:00'", "no offset"),
        ("read s --since 2020-01-03", "only a date"),
        ("read s --since 1577836800", "bare number"),
        ("read s --since '2020-01-03 10:00:00 +0100'", "with no space"),
        ("read s --since 2020-02-30T00:00:00Z", "no valid date"),
        ("retain s --age 7", "unit needed"),
        ("set create t --shared-size 4M", "and is 3.81 MiB"),
    ] {
        shell.ends(&format!("cairnlog {arguments}"), 2, &[fault]);
    }
    for time in ["'2020-01-09 00:00Z'", "2020-01-09t00:00:00z", "2020-01-09T01:00:00+0100"] {
        assert_eq!(shell.ok(&format!("cairnlog read s --since {time}")), "9\n");
    }
}
