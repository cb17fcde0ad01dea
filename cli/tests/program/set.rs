use serde_json::json;

use crate::shell::{Shell, assert_says, seq};

/// A set `s` whose member `small` has the records 1 to 5, and `large` 30,000 of 200 bytes, of which
/// the older have been moved.
fn with_set() -> Shell {
    let sh = Shell::new();
    sh.ok(&format!(
        "cairnlog set create s --shared-size 4MiB; seq 5 | cairnlog append s --store small
         {LARGE} | cairnlog append s --store large"
    ));
    assert!(sh.path("s/stores/large").exists() && !sh.path("s/stores/small").exists());
    sh
}

const LARGE: &str = "seq -f r%0198.0f. 30000";

#[test]
fn list_and_info_describe_a_set_and_its_members() {
    let sh = with_set();
    sh.ok("cairnlog append s --store 'é \"empty\"' < /dev/null");
    let listed = sh.json("cairnlog set list s --json");
    let column = |key| Vec::from_iter(listed.as_array().unwrap().iter().map(|it| it[key].clone()));
    assert_eq!(column("name"), ["large", "small", "é \"empty\""]);
    assert_eq!(column("records"), [30_000, 5, 0]);
    assert_eq!(column("first_index"), [json!(1), json!(1), json!(null)]);
    assert_eq!(column("last_index"), [json!(30_000), json!(5), json!(null)]);
    assert_eq!(column("health"), ["sound"; 3]);
    assert!((6_000_000..7_000_000).contains(&listed[0]["bytes"].as_u64().unwrap()));
    assert_says(&sh.ok("cairnlog set list s"), &["large", "sound", "30000"]);

    let info = sh.info("s");
    assert_eq!([&info["records"], &info["shared_size"]], [30_005, 4 << 20]);
    assert_eq!(info["members"].as_array().unwrap().len(), 3);
    assert_eq!(sh.info("s --store small")["next_index"], 6);
    assert_says(&sh.ok("cairnlog verify s"), &["no damage", "3 members"]);
}

#[test]
fn commands_for_a_store_work_on_a_member() {
    let sh = with_set();
    sh.write("state/balance", "40");
    sh.ok(&format!(
        "cairnlog read s --store large | cmp - <({LARGE})
         cairnlog hold set s export --from 101 --store large
         cairnlog snapshot create s --store large --from state --index 200
         cairnlog snapshot send s --store large | cairnlog snapshot receive s --store follower
         cairnlog snapshot export s --store follower --to exported; diff -r state exported
         cairnlog backup create s --to vault --store large
         cairnlog backup restore vault --to s --store restored
         cairnlog backup restore vault --to lone
         cmp <(cairnlog read s --store restored) <({LARGE} | tail -n +101)
         cmp <(cairnlog read lone) <({LARGE} | tail -n +101)
         cairnlog truncate s --store small --after 3
         cairnlog compact s --store small --up-to 1 --force
         cairnlog verify s --store restored"
    ));
    assert_eq!(sh.ok("cairnlog read s --store small"), seq(2..=3));
    assert_eq!(sh.info("s --store large")["first_index"], 101);
}

#[test]
fn each_line_names_its_member_and_ack_counts_lines() {
    let sh = Shell::new();
    let lines = (1..=3000).map(|n| format!("{{\"store\":\"p{}\",\"data\":\"{n}\"}}\r\n", n % 300));
    sh.write("in", format!("\u{feff}{}", String::from_iter(lines)));
    let acknowledged = sh.ok("cairnlog set create s; cairnlog append s in --format jsonl --ack");
    assert_eq!(acknowledged.lines().last(), Some("3000"));
    assert_eq!(sh.info("s")["members"].as_array().unwrap().len(), 300);
    let expected = String::from_iter((7..3000).step_by(300).map(|n| format!("{n}\n")));
    assert_eq!(sh.ok("cairnlog read s --store p7"), expected);
}

#[test]
fn a_bad_line_is_named_and_all_before_it_are_kept() {
    for (bad, words) in [
        (r#"{"data":"x"}"#, "no `store`"),
        (r#"{"store":"../out","data":"x"}"#, "name"),
        (r#"{"store":"","data":"x"}"#, "name"),
        (r#"{"store":"a","index":9,"data":"x"}"#, "9"),
    ] {
        let sh = Shell::new();
        let good = |store| format!("{{\"store\":\"{store}\",\"data\":\"1\"}}\n");
        sh.write("in", format!("{}{}{bad}\n{}", good("a"), good("b"), good("c")));
        sh.ok("cairnlog set create s");
        let append = "cairnlog append s in --format jsonl --ack";
        assert_eq!(sh.ends(append, 1, &["line 3", words]).lines().last(), Some("2"));
        assert_eq!(sh.info("s")["records"], 2);
        assert_eq!(sh.ok("cairnlog set list s | wc -l; ls"), "2\nin\ns\n");
    }
}

#[test]
fn members_are_adopted_detached_and_removed() {
    let sh = with_set();
    sh.ok(&format!(
        "cairnlog set detach s large --to lone; cairnlog read lone | cmp - <({LARGE})
         cairnlog set adopt s back --from lone; cairnlog read s --store back | cmp - <({LARGE})
         cairnlog set remove s small; cairnlog verify s; test ! -e lone"
    ));
    assert_eq!(sh.json("cairnlog set list s --json").as_array().unwrap().len(), 1);
    sh.ends("cairnlog read s --store small", 1, &["no member \"small\""]);
}

#[test]
fn a_set_a_store_and_a_members_directory_are_not_taken_for_each_other() {
    let sh = with_set();
    sh.ok("seq 3 | cairnlog append lone");
    let before = sh.fingerprint(".");
    for (command, words) in [
        ("read s", "--store"),
        ("append s < /dev/null", "--store"),
        ("compact s --up-to 1", "--store"),
        ("read s/stores/large", "part of a set"),
        ("append s/stores/large < /dev/null", "part of a set"),
        ("append s/stores/new < /dev/null", "part of a set"),
        ("repair s/stores/large --apply --accept-loss", "part of a set"),
        ("read lone --store a", "lone store"),
        ("set create lone", "lone store"),
        ("set create s", "already"),
        ("set list lone", "lone store"),
        ("set list nowhere", "no set"),
        ("set remove nowhere a", "no set"),
    ] {
        sh.ends(&format!("cairnlog {command}"), 1, &[words]);
    }
    sh.ends("cairnlog set create t --shared-size 1MiB", 2, &["4"]);
    assert_eq!(sh.fingerprint("."), before);
}

#[test]
fn a_label_is_refused_where_it_would_guard_nothing() {
    let sh = Shell::new();
    sh.ok("cairnlog set create s; echo x | cairnlog append s --store a --label ledger");
    for command in [
        "set create t",
        "set list s",
        "set remove s a",
        "set detach s a --to d",
        "info s",
        "verify s",
        "repair s --apply",
        "backup create s --to b",
    ] {
        sh.ends(&format!("cairnlog {command} --label other"), 2, &["a set has no label"]);
    }
    sh.ends("cairnlog verify s --store a --label other", 1, &["ledger", "other"]);
    assert_eq!(sh.ok("cairnlog read s --store a --label ledger"), "x\n");
}

#[test]
fn a_member_is_followed_and_listed_beside_the_writer() {
    let sh = with_set();
    let mut writer = sh.start("append s --format jsonl --ack");
    let follower = sh.start("read s --store small --from 5 --follow");
    assert_eq!(follower.line(), "5");
    writer.send("{\"store\":\"small\",\"data\":\"6\"}\n");
    assert_eq!([writer.line(), follower.line()], ["1", "6"]);
    assert_eq!(sh.json("cairnlog set list s --json")[1]["records"], 6);
    sh.ok("cairnlog verify s");
    sh.ends("cairnlog set remove s small", 4, &[]);
}

#[test]
fn damage_in_a_members_own_files_stops_it_alone_and_is_repaired() {
    let sh = with_set();
    sh.spoil("s/stores/large", "0000100.");
    let report = sh.ends("cairnlog verify s --json", 3, &[]);
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        [&report["damage"][0]["store"], &report["members"][1]["sound"]],
        [&json!("large"), &json!(true)]
    );
    sh.ends("cairnlog read s --store large > /dev/null", 3, &["100"]);
    sh.ok("cairnlog verify s --store small; echo 6 | cairnlog append s --store small");
    sh.ok(report["remedy"].as_str().unwrap());
    assert_eq!(sh.ok("cairnlog verify s > /dev/null; cairnlog read s --store small"), seq(1..=6));
    sh.ok("cairnlog read s --store large | cmp - <(seq -f r%0198.0f. 99)");
}

#[test]
fn damage_in_the_shared_journal_names_the_member_that_has_lost_records() {
    let sh = with_set();
    sh.ok("printf 'spoiled\\nafter\\n' | cairnlog append s --store small; echo x | cairnlog append s --store other");
    sh.spoil("s/shared", "spoiled");
    let before = sh.fingerprint("s");
    sh.ends("cairnlog read s --store other", 3, &["verify"]);
    let said = sh.ends("cairnlog verify s", 3, &[]);
    assert!(said.contains("member \"small\"") && !said.contains("\"large\""), "{said}");
    sh.ends("cairnlog repair s --apply", 3, &["small"]);
    assert_eq!(sh.fingerprint("s"), before);
    sh.ok(&format!(
        "cairnlog repair s --apply --accept-loss; cairnlog verify s
         cairnlog read s --store large | cmp - <({LARGE})"
    ));
    assert_eq!(
        sh.ok("cairnlog read s --store small; cairnlog read s --store other"),
        "1\n2\n3\n4\n5\nx\n"
    );
}

#[test]
fn a_store_a_set_and_a_location_that_are_mixed_up_are_told_apart() {
    let sh = Shell::with_log(3);
    for command in ["read", "verify", "repair"] {
        sh.ends(&format!("cairnlog {command} s --store a"), 1, &["leave out --store"]);
    }
    sh.ends("cairnlog append new --store a", 1, &["`cairnlog set create`"]);
    let line = r#"echo '{"store":"a ","data":"x"}' | cairnlog append --format jsonl"#;
    sh.ends(&format!("{line} s"), 1, &["`cairnlog set create`"]);
    sh.ends(&format!("cairnlog set create set; {line} set"), 0, &["ends with a space"]);
    assert_eq!(sh.ends("cairnlog read set --store 'a '", 0, &["ends with a space"]), "x\n");
    for dir in ["s", "set"] {
        let list = format!("cairnlog backup list {dir} --json | tr -d '[:space:]'");
        assert_eq!(sh.ends(&list, 0, &["given as the backup location"]), "[]");
    }
}
