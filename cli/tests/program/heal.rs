//! `repair --from`, `repair --exec` and `serve`.

use serde_json::{Value, json};

use crate::shell::{Shell, assert_says};

const RECORDS: &str = "(seq 5000; echo precious; seq 5002 15000; echo dear; seq 15002 20000)";

/// Two stores, `s` and `peer`, with the same records in segments of different sizes.
fn replicas() -> Shell {
    let sh = Shell::new();
    sh.ok(&format!(
        "{RECORDS} | cairnlog append s --segment-size 64KiB --label ledger
         {RECORDS} | cairnlog append peer --segment-size 128KiB --label ledger"
    ));
    sh
}

#[track_caller]
fn assert_whole(sh: &Shell, store: &str) {
    sh.ok(&format!("cairnlog verify {store}; cmp <(cairnlog read {store}) <({RECORDS})"));
}

#[test]
fn a_copy_heals_one_segment_but_only_with_apply() {
    let sh = replicas();
    sh.ok("cp -a s sound");
    let peer = sh.fingerprint("peer");
    let file = sh.spoil("s/journal", "precious");
    let spoiled = sh.fingerprint("s");
    let said = sh.ends("cairnlog repair s --from peer", 3, &[]);
    assert_says(&said, &["would heal", &file, "5001", "--apply"]);
    assert_eq!(sh.fingerprint("s"), spoiled);

    let said = sh.ends("cairnlog repair s --from peer --apply -v", 0, &["rewrote 1 segment"]);
    assert_says(&said, &["healed", "5001"]);
    // The healed segment leaves out the unused blocks after its footer.
    sh.ok("for it in s/journal/*; do cmp -n $(stat -c %s $it) $it sound/${it#s/} || exit; done");
    assert_whole(&sh, "s");
    assert_eq!(sh.fingerprint("peer"), peer);
    assert_says(&sh.ok("cairnlog repair s --from peer --apply"), &["nothing to repair"]);
}

#[test]
fn two_damaged_stores_heal_each_other() {
    let sh = replicas();
    sh.spoil("s/journal", "precious");
    sh.spoil("peer/journal", "dear");
    sh.ok("rm s/journal/*1.seg
           cairnlog repair s --exec 'cairnlog serve peer' --apply
           cairnlog repair peer --exec 'cairnlog serve s' --apply");
    ["s", "peer"].iter().for_each(|store| assert_whole(&sh, store));
}

#[test]
fn a_store_is_served_beside_its_writer_and_not_healed_beside_it() {
    let sh = replicas();
    let mut writer = sh.start("append peer --ack");
    writer.send("more\n");
    writer.line();
    sh.spoil("s/journal", "precious");
    sh.ok("cairnlog repair s --exec 'cairnlog serve peer' --apply");
    assert_whole(&sh, "s");
    sh.ends("cairnlog repair peer --from s --apply", 4, &["peer"]);
}

#[test]
fn an_encrypted_backup_heals_what_it_has_and_later_records_stay() {
    let sh = Shell::new();
    sh.ok(&format!(
        "{RECORDS} > all; head -n 10000 all | cairnlog append s --segment-size 64KiB
         cairnlog backup keygen key; cairnlog backup create s --to vault --key-file key
         tail -n +10001 all | cairnlog append s"
    ));
    sh.spoil("s/journal", "precious");
    sh.ends("cairnlog repair s --from vault --apply --accept-loss", 1, &["key"]);
    sh.ok("cairnlog repair s --from vault --key-file key --apply");
    assert_whole(&sh, "s");

    sh.spoil("s/journal", "dear");
    let said =
        sh.ends("cairnlog repair s --from vault --key-file key --apply", 3, &["--accept-loss"]);
    assert_says(&said, &["cannot heal", "15001", "no source has"]);
}

#[test]
fn no_loss_is_accepted_for_a_source_that_is_mistyped_or_fails() {
    let sh = replicas();
    sh.spoil("s/journal", "precious");
    let before = sh.fingerprint("s");
    for (source, status, why) in [
        ("--from per", 1, "no store, set or backup in per"),
        ("--from .", 1, "no store, set or backup in ."),
        ("--exec 'cairnlog serve per'", 1, "per"),
        ("--exec 'echo Welcome; cairnlog serve peer'", 1, "Welcome"),
        ("--exec false", 1, "ended the stream"),
        ("--key-file key", 2, "--from"),
    ] {
        sh.ends(&format!("cairnlog repair s {source} --apply --accept-loss"), status, &[why]);
        assert_eq!(sh.fingerprint("s"), before, "{source}");
    }
    sh.ends("cairnlog repair s --exec false --exec 'cairnlog serve peer' --apply", 0, &["false"]);
    assert_whole(&sh, "s");
}

fn spoil_the_hold(sh: &Shell, journal: &str) {
    // The first is in the frame, and a second in the footer behind it.
    let file = sh.ok(&format!("grep -lF '<exporter>' {journal}/*.seg"));
    let mut bytes = std::fs::read(sh.path(file.trim())).unwrap();
    for at in Vec::from_iter(memchr::memmem::find_iter(&bytes, "<exporter>")) {
        bytes[at] ^= 1;
    }
    sh.write(file.trim(), bytes);
}

fn damage_report(sh: &Shell) -> Value {
    serde_json::from_str(&sh.ends("cairnlog verify s --json", 3, &[])).unwrap()
}

#[track_caller]
fn assert_verify_foresees_no_loss(sh: &Shell) {
    let before = sh.fingerprint("s");
    let said = sh.ends("cairnlog verify s", 3, &[]);
    assert_says(&said, &["`cairnlog repair s --apply`, which loses no data"]);
    assert!(!said.contains("loses data") && !said.contains("--from"), "{said}");
    let report = damage_report(sh);
    assert_eq!(report["remedy"], "cairnlog repair s --apply");
    assert!(!report.to_string().contains(r#""loses_data":true"#), "{report}");
    assert_eq!(sh.fingerprint("s"), before);
}

#[test]
fn verify_foresees_that_a_set_heals_without_a_source() {
    let sh = Shell::new();
    sh.ok("cairnlog set create s; seq 9 | cairnlog append s --store a
           cairnlog hold set s --store a '<exporter>' --from 7; echo 10 | cairnlog append s --store a");
    spoil_the_hold(&sh, "s/shared");
    assert_verify_foresees_no_loss(&sh);
    sh.ok("cairnlog repair s --apply; cairnlog read s --store a | cmp - <(seq 10)");
}

#[test]
fn verify_still_foresees_a_loss_that_healing_does_not_avert() {
    let sh = replicas();
    sh.ok("echo unique > f; cairnlog snapshot create s --from f --index 6
           cairnlog hold set s '<exporter>' --from 7");
    spoil_the_hold(&sh, "s/journal");
    sh.spoil("s/snapshots", "unique");
    assert_eq!(damage_report(&sh)["remedy"], "cairnlog repair s --apply --accept-loss");
}

#[test]
fn healing_is_advised_before_records_are_given_up() {
    let sh = replicas();
    sh.ok("cairnlog set create set; echo precious | cairnlog append set --store a; cp -a s same");
    for (dir, files) in [("s", "s/journal"), ("set", "set/shared")] {
        sh.spoil(files, "precious");
        let said = sh.ends(&format!("cairnlog verify {dir}"), 3, &[]);
        assert_says(&said, &[&format!("`cairnlog repair {dir} --from PATH_OR_URL --apply`")]);
        sh.ends(&format!("cairnlog repair {dir} --apply"), 3, &["first try --from"]);
    }
    sh.spoil("same/journal", "precious");
    assert_says(&sh.ends("cairnlog repair s --from same", 3, &[]), &["try another source"]);
    sh.ends("cairnlog repair s --from same --exec 'exit 7'", 1, &["(exit status: 7)"]);
}

#[test]
fn a_lost_commit_without_records_takes_no_source() {
    let sh = replicas();
    sh.ok("cairnlog hold set s '<exporter>' --from 7");
    spoil_the_hold(&sh, "s/journal");
    assert_verify_foresees_no_loss(&sh);
    let report = damage_report(&sh);
    assert_eq!(report["kept"], json!({"first_index": 1, "last_index": 20000}));
    assert_eq!([&report["lost"], &report["may_be_stale"]], [&json!(null), &json!(false)]);
    assert_eq!([&report["steps"][0]["kind"], &report["steps"][1]], [&json!("heal"), &json!(null)]);
    assert_says(&sh.ends("cairnlog repair s", 3, &[]), &["would heal"]);
    sh.ok("cairnlog repair s --apply");
    assert_whole(&sh, "s");
    assert_eq!(sh.json("cairnlog hold list s '<exporter>' --json")[0]["from"], 7);
}

#[test]
fn another_log_is_no_source() {
    let sh = replicas();
    sh.ok(&format!(
        "{RECORDS} | cairnlog append other --label other
         seq 20000 | cairnlog append fork --label ledger"
    ));
    sh.spoil("s/journal", "precious");
    let before = sh.fingerprint("s");
    for source in ["other", "fork"] {
        let said = sh.ends(&format!("cairnlog repair s --from {source} --apply"), 3, &[]);
        assert_says(&said, &["5001", "not a copy"]);
        assert_eq!(sh.fingerprint("s"), before);
        let accepting = format!("cairnlog repair s --from {source} --apply --accept-loss");
        sh.ends(&accepting, 3, &["not a copy"]);
        assert_eq!(sh.fingerprint("s"), before);
    }
}

#[test]
fn a_member_is_healed_from_a_set_its_backup_or_a_lone_store() {
    let sh = replicas();
    sh.ok(&format!(
        "for set in here there; do
           cairnlog set create $set --shared-size 4MiB
           {RECORDS} | cairnlog append $set --store a --label ledger
           seq 5 | cairnlog append $set --store b
         done
         cairnlog backup create there --to vault"
    ));
    for source in
        ["--from there", "--exec 'cairnlog serve there'", "--from vault", "--store a --from peer"]
    {
        sh.spoil("here", "precious");
        let said = sh.ok(&format!("cairnlog repair here {source} --apply"));
        assert_says(&said, &["member \"a\"", "5001"]);
        assert_whole(&sh, "here --store a");
    }
    for source in ["--exec 'cairnlog serve there --store a'", "--from there"] {
        sh.spoil("s/journal", "precious");
        let status = if source.contains("--store") { 0 } else { 1 };
        sh.ends(&format!("cairnlog repair s {source} --apply"), status, &[]);
    }
}
