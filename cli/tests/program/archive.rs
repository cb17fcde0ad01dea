//! `cairnlog backup`: continuous, to a point, of a whole set, encrypted and private.

use std::os::unix::fs::PermissionsExt;

use crate::shell::*;

fn stop(shell: &Shell, mut running: Running) {
    shell.ok(&format!("kill -TERM {}", running.child.id()));
    let status = running.child.wait().unwrap();
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&status), Some(15));
}

/// Waits until the newest backup restores to `last`.
fn await_index(shell: &Shell, arguments: &str, last: u64) {
    let script = format!("cairnlog backup list {arguments} --json 2>/dev/null || echo []");
    eventually(|| {
        let listed = shell.json(&script);
        listed.as_array().unwrap().last().is_some_and(|it| it["spans"][0]["last_index"] == last)
    });
}

#[test]
fn a_follower_outlives_the_writers_and_any_point_is_restored() {
    let shell = Shell::with_log(10);
    let following = shell.start("backup create s --to b --follow --interval 50ms");
    await_index(&shell, "b", 10);
    shell.write("state/total", "55");
    shell.ok("seq 11 20 | cairnlog append s; cairnlog snapshot create s --from state --index 15 --keep 1");
    eventually(|| shell.ok("cairnlog backup list b").lines().count() == 2);
    shell.ok("seq 21 30 | cairnlog append s");
    stop(&shell, following);

    assert_says(
        &shell.ok("cairnlog backup list b"),
        &["restores index 1 to ", "restores index 16 to 30, 20"],
    );
    for (arguments, records) in
        [("--until-index 12", 1..=12), ("--until-position 25", 16..=25), ("", 16..=30)]
    {
        let script =
            format!("rm -rf r; cairnlog backup restore b --to r {arguments}; cairnlog read r");
        assert_eq!(shell.ok(&script), seq(records));
    }
    let script = "time=$(cairnlog read s --times --from 20 --to 20 | cut -f1)
                  cairnlog backup restore b --to t --until-time $time; cairnlog read t";
    assert_eq!(shell.ok(script), seq(16..=20));
    shell.ends("cairnlog backup restore b --to x --until-index 31", 1, &["the latest is 30"]);
    shell.ends(
        "cairnlog backup restore b --to x --until-time 2001-01-01T00:00:00Z",
        1,
        &["the earliest is 20"],
    );
    assert_eq!(
        shell
            .run("cairnlog backup restore b --to x --until-index 1 --until-position 1")
            .status
            .code(),
        Some(2)
    );

    assert_eq!(shell.ok("cairnlog backup delete b --keep-within 1h"), "");
    assert_eq!(shell.ok("cairnlog backup delete b --keep-within 0s").lines().count(), 1);
    shell.ends("cairnlog backup restore b --to x --until-index 12", 1, &["the earliest is 16"]);
    shell.ok("cairnlog backup verify b; test ! -e x");
}

#[test]
fn a_whole_set_is_followed_and_restored_to_a_time_or_by_the_member() {
    let shell = Shell::new();
    let lines = |seconds: std::ops::Range<u32>| -> String {
        let line = |(at, name)| {
            format!(r#"{{"store":"{name}","data":"{at}","time":"2020-01-01T00:00:0{at}Z"}}"#) + "\n"
        };
        seconds.flat_map(|at| [(at, "a"), (at, "b")]).map(line).collect()
    };
    shell.write("early", lines(1..4));
    shell.write("late", lines(4..9));
    shell.ok("cairnlog set create s; cairnlog append s early --format jsonl; cairnlog backup create s --to b");
    assert_says(
        &shell.ok("cairnlog backup list b"),
        &["a set of 2 members", "restores 2020-01-01T00:00:01Z to 20"],
    );
    let following = shell.start("backup create s --to b --follow");
    eventually(|| shell.ok("cairnlog backup list b").lines().count() == 2);
    shell.ok("cairnlog append s late --format jsonl");
    await_index(&shell, "b --store a", 8);
    stop(&shell, following);

    for last in [2, 6] {
        shell.ok(&format!("mkdir r{last}; cairnlog backup restore b --to r{last} --until-time 2020-01-01T00:00:0{last}Z"));
        let read = format!(
            "cairnlog verify r{last} >/dev/null; cairnlog read r{last} --store a; cairnlog read r{last} --store b"
        );
        assert_eq!(shell.ok(&read), seq(1..=last).repeat(2));
    }
    assert_eq!(
        shell.ok(
            "cairnlog backup restore b --to lone --store b --until-index 5; cairnlog read lone"
        ),
        seq(1..=5)
    );
    let script = "cairnlog set remove s a; cairnlog backup restore b --to s --store a; cairnlog read s --store a";
    assert_eq!(shell.ok(script), seq(1..=8));
    shell.ends("cairnlog backup restore b --to x --until-index 5", 1, &["needs a member"]);
    shell.ends("cairnlog backup restore b --to x --store c", 1, &["no backup in b has a member"]);
}

#[test]
#[cfg(all(feature = "compression", feature = "encryption"))]
fn a_key_is_private_is_read_however_it_was_saved_and_can_be_changed() {
    let shell = Shell::with_log(9);
    assert_eq!(
        shell.ok("cairnlog backup keygen k; cairnlog backup keygen new; stat -c %a k"),
        "600\n"
    );
    let key = shell.ok("cat k").trim().to_owned();
    shell.ends("cairnlog backup keygen k", 1, &["exists"]);
    shell.ok("cairnlog backup create s --to b --compress --key-file k");
    for command in [
        "list b",
        "verify b",
        "delete b --keep 0",
        "restore b --to r",
        "create s --to b",
        "create s --to b --follow",
    ] {
        for (arguments, words) in [("", "no key was given"), ("--key-file new", "another key")] {
            let output = shell.run(&format!("cairnlog backup {command} {arguments}"));
            assert_eq!(output.status.code(), Some(1), "{command}");
            assert_says(&String::from_utf8_lossy(&output.stderr), &[words]);
        }
    }
    for saved in [format!("\u{feff}{key}\r\n"), format!(" {}\n\n", key.to_uppercase())] {
        shell.write("copy", saved);
        shell.ok("chmod 600 copy; cairnlog backup verify b --key-file copy");
    }
    shell.write("copy", &key[1..]);
    assert!(
        !shell
            .ends("cairnlog backup list b --key-file copy", 1, &["64 hexadecimal"])
            .contains(&key[1..9])
    );

    let following = shell.start("backup create s --to b --follow --key-file k");
    eventually(|| shell.ok("cairnlog backup list b --key-file k").lines().count() == 2);
    shell.ok("cairnlog backup rekey b --key-file k --new-key-file new");
    // It needs the key for its next backup, and ends rather than fall behind unnoticed.
    shell.write("state/total", "1");
    shell.ok("cairnlog snapshot create s --from state --index 1");
    assert_eq!(following.finish(), Some(1));
    shell.ends("cairnlog backup list b --key-file k", 1, &["another key"]);
    assert_eq!(
        shell.ok("cairnlog backup restore b --to r --key-file new; cairnlog read r"),
        seq(1..=9)
    );
}

#[test]
fn a_copy_is_no_more_readable_than_its_source() {
    let shell = Shell::new();
    shell.ok("chmod 755 .; umask 077; mkdir state; echo pin > state/pin; seq 3 | cairnlog append s
              cairnlog snapshot create s --from state --index 1
              umask 022; mkdir in-place; cairnlog backup create s --to b; cairnlog snapshot export s --to out
              cairnlog backup restore b --to r; cairnlog backup restore b --to in-place");
    for path in ["b/objects", "b/backups", "out", "r", "in-place/journal", "in-place/snapshots"] {
        let mode = shell.path(path).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{path}");
    }
}

#[test]
fn a_restore_that_meets_a_bad_object_names_the_check_of_backups() {
    let shell = Shell::with_log(9);
    shell.ok("cairnlog backup create s --to b; rm b/objects/*");
    let said = shell.ends("cairnlog backup restore b --to r", 3, &["`cairnlog backup verify`"]);
    assert!(!said.contains("`cairnlog verify"));
}

#[test]
fn a_second_store_in_a_location_is_warned_of_and_so_is_its_pruning() {
    let shell = Shell::with_log(9);
    shell.ok("seq 3 | cairnlog append t; cairnlog backup create s --to b");
    assert_says(&shell.ok("cairnlog backup create t --to b 2>&1"), &["warning", "another store"]);
    assert_says(
        &shell.ok("cairnlog backup delete b --keep 1 2>&1"),
        &["warning", "kept the last backup"],
    );
    assert_eq!(shell.ok("cairnlog backup list b").lines().count(), 2);
}
